"""Find the definition that a use of a name refers to."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from derivs.derivations.document.definitions import Definition
from derivs.derivations.document.notation import get_shape_key, strip_bold
from derivs.derivations.evaluation.scope import Indices, Scope
from derivs.derivations.evaluation.state import State
from derivs.expressions.tree import EMPTY, Node, is_name

_MAX_CANDIDATES = 3  # earlier definitions of one name that are tried, nearest first


class Match(NamedTuple):
    definition: Definition
    indices: dict[str, int]  # the values of the definition's own indices


def find_definition(
    state: State, name: str, index: Indices, scope: Scope, arguments: Sequence[Node] | None = None
) -> Match | None:
    """`arguments` are those of a call. A definition never applies inside itself."""
    if not state.context.get_definitions(name) or ("free", name, EMPTY) in state.assumptions:
        return None
    if ("one step", name, EMPTY) in state.assumptions and state.recurrence_starts.setdefault(
        name, index[:1]
    ) != index[:1]:
        return None
    key = (name, index, None if arguments is None else (tuple(arguments), scope.open_calls))
    if key not in state.trace.matches:
        state.trace.matches[key] = _look_up(state, name, index, scope, arguments)
    match = state.trace.matches[key]
    if not match or (name, index[: len(match.definition.indices)]) not in state.open_names:
        return match
    if match.definition.indices and not match.definition.is_value:  # as where o_j is an input of o_k
        state.add_guess(f"{name} depends on itself. Give each layer its own name")
    return None


def _look_up(
    state: State, name: str, index: Indices, scope: Scope, arguments: Sequence[Node] | None
) -> Match | None:
    matches = _list_matches(state, name, index, arguments is not None)
    if arguments is not None:
        matches = [
            match
            for match in matches
            if match.definition not in scope.open_calls and match.definition.accepts(arguments)
        ]
        matches = [
            match for match in matches if len(match.definition.parameters or arguments) == len(arguments)
        ] or matches
        matches.sort(key=lambda match: _get_keys(match.definition.parameters or ()) != _get_keys(arguments))
    return _choose_match(state, name, index, matches)


def _get_keys(arguments: Sequence[Node]) -> list[bool]:
    return ["_" in get_shape_key(node) or "^" in get_shape_key(node) for node in arguments if is_name(node)]


def _choose_match(state: State, name: str, index: Indices, matches: list[Match]) -> Match | None:
    """The default is the nearest definition before the step. An older one, or none, may be meant."""
    context = state.context
    for match in matches:
        definition = match.definition
        if (
            definition.is_value
            and (index or context.is_in_section(definition.offset))
            and context.is_in_scope(definition)
        ):
            if state.interpretation.choose_flag("stated values", False):
                return match
            break
    general = [match for match in matches if not match.definition.is_value]
    if not general:
        return None
    first = general[0].definition
    options: list[Match | None] = [
        m for m in general[:_MAX_CANDIDATES] if m.definition.offset <= context.offset
    ]
    if not options:
        options = [general[0], None] if context.is_in_scope(first) else [None, general[0]]
    elif not context.is_in_section(first.offset):
        options.append(None)
    chosen = state.interpretation.choose(("definition", name, len(index), first.offset), options)
    if chosen and not (
        context.code or chosen.definition.is_self_contained or context.is_in_section(chosen.definition.offset)
    ):
        state.add_guess(f"it fails with the definition of {name} from another section. Repeat it here")
    if chosen and len(general) > 1 and not (chosen is options[0] and context.is_in_section(first.offset)):
        state.trace.stale_names.append(name)
    return chosen


def _list_matches(state: State, name: str, index: Indices, is_call: bool) -> list[Match]:
    key = (name, index, is_call)
    if key not in state.lookups:
        distinct: dict[Hashable, Match] = {}
        for definition in state.context.get_definitions(name):
            if match := _match_indices(state, definition, name, index, is_call):
                distinct.setdefault(definition.content_hash, match)
        state.lookups[key] = list(distinct.values())
    return state.lookups[key]


def _match_indices(
    state: State, definition: Definition, name: str, index: Indices, is_call: bool
) -> Match | None:
    patterns = definition.indices
    missing_count = len(patterns) - len(index)
    if missing_count > 0 and (
        is_call or missing_count > 2 or any(each.kind == "number" for each in patterns)
    ):
        return None
    if (
        definition.name != name
        and not (index or patterns or is_call)
        and strip_bold(name) in state.notation.sizes
    ):
        return None  # a length h, beside a bold h
    if name == "π" != definition.name and not is_call:
        return None  # the number, beside a policy π_θ
    is_entry_of_function = definition.parameters is not None and missing_count and not is_call
    if is_entry_of_function and not state.interpretation.choose_flag(("entry of", name), False):
        return None
    bindings: dict[str, int] = {}
    for pattern, value in zip(patterns, index, strict=False):
        if pattern.kind in ("add", "subtract") and pattern.args[0].kind == "symbol":  # as in h_{t+1} = …
            shift = state.evaluate_integer(pattern.args[1], state.root)
            pattern, value = pattern.args[0], value - shift if pattern.kind == "add" else value + shift
        elif pattern.kind != "symbol" or pattern.name in state.notation.final_indices:
            if pattern.args or state.evaluate_integer(pattern, state.root) != value:
                return None
            continue
        # A recurrence, as from one layer to the next, starts from free values just outside the span.
        is_inside = state.has_distinct_sizes or 0 <= value <= state.point.span.stop
        if bindings.setdefault(pattern.name, value) != value or not is_inside:
            return None
    return Match(definition, bindings)
