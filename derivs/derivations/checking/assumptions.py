"""Assumptions under which a failing step might hold, and how well the document supports each."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

from derivs.derivations.document import keywords
from derivs.derivations.document.chains import MAX_CONTEXT_LENGTH, Chain
from derivs.derivations.document.declarations import INPUT_PROPERTIES
from derivs.derivations.document.notation import get_family, get_letter, split_name, strip_bold
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.evaluation.point import Assumption
from derivs.expressions.printing import to_text
from derivs.expressions.tree import (
    Node,
    get_default_parse,
    has_derivative,
    is_constant,
    is_name,
    list_symbols,
    number,
    symbol,
    walk,
)

_MAX_NAMES = 6  # of each kind; bounds the number of retries
_CONVENTIONAL_LETTERS = {"symmetric": "ΣΛHKQS", "orthogonal": "QUVR", "diagonal": "DΛ"}
_PROSE_RADIUS = 1500  # characters on each side that may say what is held fixed: half a page
_CHAIN_RADIUS = 6  # chains before the step that are searched for the condition of a case
_PHRASES = {"simplex": "sums to one", "binary": "is 0 or 1", "unit": "has length 1"}


class Support(IntEnum):
    STATED = 0  # the step is verified if it holds under the assumption
    PLAUSIBLE = 1  # the step is inconclusive, unless an edit shows that it needs no assumption
    NONE = 2  # the assumption only explains the error


class Hypothesis(NamedTuple):
    assumptions: tuple[Assumption, ...]
    phrase: str
    support: Support
    remedy: str = ""


def list_hypotheses(context: StepContext, chain: Chain | None, free_names: set[str]) -> list[Hypothesis]:
    """`free_names` holds the families of the free symbols that the step is known to depend on."""
    found = [*(_iterate_cases(context, chain) if chain else ()), *_iterate_fixed_quantities(context)]
    for each in _iterate_constraints(context, free_names):
        found += [each] if each.support != Support.NONE or each.assumptions[0].kind == "symmetric" else []
    if len(context.indices) > len(context.unsummed_indices):
        support = Support.STATED if "einstein" in context.document.conventions else Support.NONE
        found.append(Hypothesis((Assumption("einstein"),), "the repeated index is summed", support))
    return sorted(found, key=lambda hypothesis: hypothesis.support)


def _iterate_cases(context: StepContext, chain: Chain) -> Iterator[Hypothesis]:
    """Yield the conditions written beside the step, such as "if i = j", and then the unwritten ones."""
    stated = _list_adjacent_conditions(context, chain)
    for condition in stated:
        yield Hypothesis((Assumption("given", condition=condition),), to_text(condition), Support.STATED)
    is_in_prose = keywords.CASES.search(keywords.normalize_prose(chain.before + chain.after)) is not None
    support = Support.PLAUSIBLE if is_in_prose and not stated else Support.NONE
    for first, second in combinations(context.indices[:4], 2):
        for relation in "=≠":
            condition = Node("compare", (symbol(first), symbol(second)), relation)
            assumptions = (Assumption("given", condition=condition),)
            yield Hypothesis(assumptions, to_text(condition), support, "Write that condition beside it")


def _list_adjacent_conditions(context: StepContext, chain: Chain) -> list[Node]:
    """Return the condition that ends the chain's line or precedes it, or else the nearest on each side."""
    chains, index, locate = context.document.chains, chain.number, context.document.text.locate
    before = [each for each in chains[max(0, index - _CHAIN_RADIUS) : index] if _is_case(context, each)][-1:]
    after = [each for each in chains[index + 1 : index + 3] if _is_case(context, each)][:1]
    is_adjacent = bool(before) and all(len(each.sides) == 1 for each in chains[before[0].number + 1 : index])
    if after and locate(after[0].offset)[:3] == locate(chain.sides[-1].offset)[:3]:
        before = before if is_adjacent and after[0].before.strip(" ,") else []
    elif is_adjacent and keywords.get_last_clause(before[0].before).strip(" ,;"):
        after = []
    return [
        Node("compare", (each.sides[0].tree, each.sides[1].tree), each.sides[1].relation)
        for each in before + after
    ]


def _is_case(context: StepContext, chain: Chain) -> bool:
    """Whether `chain` is a condition such as i ≠ j or z > 0 on the step's names, and not a range."""
    if len(chain.sides) != 2:
        return False
    left, right = chain.sides
    following = context.document.chains[chain.number + 1 : chain.number + 2]
    is_range = any(each.before.strip() == "," and is_constant(each.sides[0].tree) for each in following)
    is_on_indices = right.relation in ("=", "≠") and bool(
        {left.tree.name, right.tree.name} & set(context.indices)
    )
    names = set(list_symbols(left.tree, right.tree))
    is_relevant = bool(names) and names <= set(list_symbols(*context.closure))
    return is_relevant and not is_range and (is_on_indices or right.relation in tuple("<>≤≥"))


def _iterate_constraints(context: StepContext, free_names: set[str]) -> Iterator[Hypothesis]:
    free = [use for use in context.uses if is_name(use) and not context.is_defined(get_letter(use))]
    free = [use for use in free if get_family(get_letter(use)) in free_names]
    if (
        0 in context.shapes.literal_indices and "x" in free_names
    ):  # the convention that gives a bias its input
        yield Hypothesis((Assumption("leading one", "x"),), "x_0 = 1", Support.STATED)
    is_matrix = {use: len(split_name(use)[2]) == 2 or context.shapes.get_ranks(use)[0] == 2 for use in free}
    matrices = list(dict.fromkeys(get_letter(use) for use in free if is_matrix[use]))
    for name in matrices[:_MAX_NAMES]:
        for word, letters in _CONVENTIONAL_LETTERS.items():
            yield _build_constraint(context, name, word, name[0] in letters)
    if len(matrices) > 1:
        every = [_build_constraint(context, name, "symmetric", name[0] in "ΣS") for name in matrices]
        assumptions = tuple(each.assumptions[0] for each in every)
        yield Hypothesis(
            assumptions,
            "all the matrices are symmetric",
            max(each.support for each in every),
            every[0].remedy,
        )
    for name, use in list({get_letter(use): use for use in free}.items())[:_MAX_NAMES]:
        is_undeclared = not {*INPUT_PROPERTIES, "class"} & set(context.get_properties(name))
        has_range = not use.args and context.document.declared.ranges.get_before(
            strip_bold(name), context.offset
        )
        is_label = is_undeclared and not has_range and get_family(name)[0] in "ytpqπrzγ"
        if use.args or context.shapes.get_ranks(use) != (0,):
            yield _build_constraint(
                context, name, "simplex", is_label or "binary" in context.get_properties(name)
            )
            yield _build_constraint(context, name, "one-hot", is_label)
            yield from _iterate_true_classes(context, name, is_label)
            yield _build_constraint(context, name, "unit", is_undeclared and get_family(name) in "uvqe")
        if is_undeclared and get_family(name)[0] in "ytz" and not context.has_branches:
            yield _build_constraint(context, name, "binary", is_label)
            yield _build_constraint(context, name, "±1", is_label)


def _iterate_true_classes(context: StepContext, name: str, is_label: bool) -> Iterator[Hypothesis]:
    """In -Σ y_i log p_i = -log p_k, the index k is where the one-hot y has its 1."""
    one_hot = _build_constraint(context, name, "one-hot", is_label)
    support = Support.STATED if "one-hot" in context.get_properties(name) else one_hot.support
    for index in context.indices[:_MAX_NAMES]:
        if index not in "ij" or "true class" in context.document.conventions:
            condition = Node(
                "compare", (Node("sub", (symbol(strip_bold(name)), symbol(index))), number(1)), "="
            )
            assumptions = (*one_hot.assumptions, Assumption("given", condition=condition))
            yield Hypothesis(
                assumptions, f"{name} is one-hot with {to_text(condition)}", support, one_hot.remedy
            )


def _build_constraint(context: StepContext, name: str, word: str, is_conventional: bool) -> Hypothesis:
    declared = context.document.declared
    words = {word, {"symmetric": "positive definite", "simplex": "one-hot"}.get(word, word)}
    implied = words | ({"simplex"} if word == "one-hot" else set())
    is_denied = any(
        context.is_in_section(offset)
        for each in implied
        for offset in declared.denied.get_before(each, context.offset)
    )
    is_general = is_denied or "arbitrary" in context.get_properties(name)
    is_stated_later = (
        words & set(declared.properties.get_after(strip_bold(name), context.offset)) and not is_denied
    )
    is_next = words & set(
        declared.properties.get_before(strip_bold(name), context.offset + MAX_CONTEXT_LENGTH)
    )
    is_mentioned = bool(words & declared.general_properties) and not is_general
    is_conventional = is_conventional and not is_general
    if (is_stated_later and is_next) or (is_mentioned and (is_conventional or word == "symmetric")):
        support = Support.STATED
    else:
        support = Support.PLAUSIBLE if is_conventional or is_mentioned or is_stated_later else Support.NONE
    phrase = f"{name} {_PHRASES.get(word, f'is {word}')}"
    return Hypothesis((Assumption(word, name),), phrase, support, f"If so, declare `{name}: {word}`")


def _iterate_fixed_quantities(context: StepContext) -> Iterator[Hypothesis]:
    """A partial derivative may hold a defined quantity fixed."""
    if not any(map(has_derivative, context.closure)):
        return
    defined = [
        name
        for name in dict.fromkeys(map(get_letter, filter(is_name, context.uses)))
        if context.is_defined(name)
    ]
    differentiated, aggregates = _list_varying_names(context, defined)
    if defined and any(node.kind == "derivative" and node.name != "d" for node in context.nodes):
        is_graph = len(set(map(get_family, defined)) & context.document.defined.differentiated) > 1
        support = Support.STATED if is_graph else Support.NONE if aggregates else Support.PLAUSIBLE
        phrase, remedy = (
            "∂ holds the other named quantities fixed",
            "If so, declare those quantities `constant`",
        )
        yield Hypothesis((Assumption("direct"),), phrase, support, remedy)
    for name in defined[:_MAX_NAMES]:
        if context.is_recurrent(name):
            support = Support.NONE if get_default_parse(context.trees[0]).name == "d" else Support.PLAUSIBLE
            phrase, remedy = (
                f"the earlier {name} is held fixed",
                f"If so, give the earlier {name} a name of its own",
            )
            yield Hypothesis((Assumption("one step", name),), phrase, support, remedy)
        support = Support.NONE if name in differentiated | aggregates else Support.PLAUSIBLE
        yield Hypothesis(
            (Assumption("free", name),),
            f"{name} is held fixed",
            support,
            f"If so, declare `{name}: constant`",
        )


def _list_varying_names(context: StepContext, defined: list[str]) -> tuple[set[str], set[str]]:
    """Return the names that are not plausibly held fixed, unless the prose says so.

    The first set holds those under a total derivative or differentiated nearby. The second holds means and
    normalizers, unless the document follows a separate path through one of them.
    """
    document, offset = context.document, context.offset
    if keywords.FIXING.search(document.text.prose[max(0, offset - _PROSE_RADIUS) : offset + _PROSE_RADIUS]):
        return set(), set()
    differentiated = {
        name
        for name in defined
        if any(
            map(context.is_in_section, document.defined.operand_offsets.get_around(strip_bold(name), offset))
        )
    }
    left = get_default_parse(context.trees[0])
    if left.kind == "derivative" and left.name == "d":
        differentiated |= {
            name for name in defined if get_family(name) not in "yt"
        }  # a label may share a letter
    operands = {
        get_letter(get_default_parse(node.args[0])) for node in context.nodes if node.kind == "derivative"
    }
    aggregates = {
        name
        for name in set(defined) - operands
        for definition in context.get_definitions(name)[:1]
        if context.is_in_section(definition.offset) and not (definition.indices or definition.parameters)
        if any(node.kind == "sum" for node in walk(*definition.bodies))
    }
    return differentiated, set() if set(
        map(get_family, aggregates)
    ) & document.defined.differentiated else aggregates
