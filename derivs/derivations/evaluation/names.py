"""The value of a name: from an argument, a definition or a convention, or else drawn at random."""

from collections.abc import Collection, Hashable
from functools import lru_cache, reduce
from itertools import product

from derivs.derivations.document.declarations import INPUT_PROPERTIES
from derivs.derivations.document.definitions import Definition
from derivs.derivations.document.notation import (
    build_name,
    get_differential_base,
    get_family,
    get_letter,
    get_shape_key,
    iterate_uses,
    list_free_indices,
    strip_bold,
)
from derivs.derivations.evaluation.lookup import Match, find_definition
from derivs.derivations.evaluation.point import Assumption, evaluate_arbitrary
from derivs.derivations.evaluation.scope import STEP, Argument, Indices, Scope
from derivs.derivations.evaluation.state import State, get_owner
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import InterpretationError, UnsupportedError
from derivs.expressions.reals import mp
from derivs.expressions.syntax.lexicon import ACCENTS
from derivs.expressions.tree import EMPTY, Node, is_name, number, symbol

_LOSS_LETTERS = "LJEC𝓛ℓlf"  # scalars, where nothing defines them


@lru_cache(maxsize=4096)
def build_indexed_name(name: str, upper: Indices, lower: Indices) -> Node:
    return build_name(name, [number(k) for k in upper], [number(k) for k in lower])


def evaluate_name_node(state: State, node: Node, scope: Scope) -> Value:
    if is_name(node):
        return evaluate_name(state, *state.resolve_indices(node, scope), scope)
    index = tuple(state.evaluate_integer(each, scope) for each in node.args[1:])
    return state.select_entry(state.evaluate(node.args[0], scope), index)


def evaluate_name(state: State, name: str, upper: Indices, lower: Indices, scope: Scope) -> Value:
    owner, index = get_owner(name, upper, scope), upper + lower
    if isinstance(owner, Argument):
        return _perturb(state, evaluate_argument(state, owner, lower, scope), [owner], lower, scope)
    is_bound = strip_bold(name) in scope.outcomes
    if not index and name in scope.indices and not is_bound:
        return mp.mpf(scope.indices[name])
    if not is_bound and (match := find_definition(state, name, index, scope)):
        return _evaluate_definition(state, match, name, upper, lower, scope)
    value = None
    if base := get_differential_base(name):
        value = _evaluate_differential_name(state, base, upper, lower, scope)
    elif not (upper or is_bound or (name, upper, lower) in state.trace.samples):
        value = _evaluate_convention(state, name, lower, scope)
    if value is None:
        value = draw_free_name(state, name, upper, lower, scope)
    if not scope.perturbations:
        return value
    shares_entries = (index or arrays.get_shape(value)) and not state.context.is_defined(name.swapcase())
    return _perturb(
        state, value, [owner, strip_bold(name).swapcase()] if shares_entries else [owner], index, scope
    )


def _perturb(state: State, value: Value, owners: Collection[Hashable], index: Indices, scope: Scope) -> Value:
    for perturbation in scope.perturbations:
        if perturbation.owner in owners:
            perturbation.was_read = True
            if perturbation.index is None:
                state.trace.free_names.add(get_family(f"d{perturbation.owner}"))
                value = value + _draw_direction(state, str(perturbation.owner), index, value) * STEP
            elif perturbation.index[: len(index)] == index:
                position = tuple(k - state.origin for k in perturbation.index[len(index) :])
                value = arrays.perturb_entry(value, position, STEP)
    return value


def _draw_direction(state: State, name: str, index: Indices, value: Value) -> Value:
    """Draw the differential of `name`, in the shape of its `value`."""
    positions = arrays.list_positions(value)
    entries = [
        state.point.get_entry("d" + name, index + tuple(k + state.origin for k in each)) for each in positions
    ]
    return arrays.make_array(entries, *value.shape) if arrays.get_shape(value) else entries[0]


def list_independent_names(state: State) -> list[str]:
    """Return the names that move in a differential, without those that are defined from the others."""
    context = state.context
    moving = set(context.moving_names)
    return [
        name for name in context.moving_names if not (context.get_sources(symbol(name)) - {name}) & moving
    ]


def _evaluate_differential_name(
    state: State, base: str, upper: Indices, lower: Indices, scope: Scope
) -> Value | None:
    """Evaluate dx: the differential of x's definition, or else a free direction in the shape of x."""
    name = build_indexed_name(base, upper, lower)
    if not any(node.kind == "differential" for node in state.context.nodes):
        is_known = any(get_letter(use) == base for use in state.context.uses) or state.context.is_defined(
            base
        )
        if not (is_known and state.interpretation.choose_flag("differentials", True)):
            return None
    if base not in list_independent_names(state):
        return state.evaluate(Node("differential", (name,)), scope)
    state.trace.free_names.add(get_family("d" + base))
    state.add_guess(f"d{base} was taken for the differential of {base}. Define it if it is not")
    return _draw_direction(state, strip_bold(base), upper + lower, state.evaluate(name, scope))


def evaluate_argument(state: State, argument: Argument, lower: Indices, scope: Scope) -> Value:
    if argument.value is not None:
        return argument.value
    if (argument, lower) not in scope.name_values:
        outer = argument.scope.set_perturbations(scope.perturbations)
        if scope.outcomes != outer.outcomes:
            outer = outer.bind_outcomes(scope.outcomes)
        if is_name(argument.tree):
            name, upper, own = state.resolve_indices(argument.tree, outer)
            value = evaluate_name(state, strip_bold(name) if lower else name, upper, own + lower, outer)
        else:
            value = state.select_entry(state.evaluate(argument.tree, outer), lower)
        scope.name_values[argument, lower] = value
    return scope.name_values[argument, lower]


def _evaluate_definition(
    state: State, match: Match, name: str, upper: Indices, lower: Indices, scope: Scope
) -> Value:
    definition, index, count = match.definition, upper + lower, len(match.definition.indices)
    if count > len(index):
        return _assemble_entries(state, name, upper, lower, count - len(index), scope)
    if not count and upper:
        return _evaluate_per_sample(state, definition, name, upper, lower, scope)
    # After C = f(z^l), the l in C may be the step's own, even where δ^l = ∂C/∂z^l is used for l + 1.
    own = {i: state.root.indices[i] for i in definition.open_indices if i in state.root.indices}
    moved = {
        i: k
        for i, k in own.items()
        if scope.indices.get(i) != k and i not in state.notation.summation_indices
    }
    if moved and state.interpretation.choose_flag("own index", True):
        scope = scope.bind_indices(moved)
    key = (definition, index[:count], *(scope.indices.get(each) for each in definition.open_indices))
    if key not in scope.name_values:
        value = _open_definition(state, definition, name, index[:count], scope.bind_indices(match.indices))
        scope.name_values[key] = _perturb(state, value, [strip_bold(name)], index[:count], scope)
    if not count and len(index) > arrays.get_rank(scope.name_values[key]):
        return _evaluate_per_sample(state, definition, name, upper, lower, scope)
    return state.select_entry(scope.name_values[key], index[count:])


def _open_definition(state: State, definition: Definition, name: str, index: Indices, scope: Scope) -> Value:
    """Evaluate a definition, inside which its own name is free."""
    perturbations = tuple(each for each in scope.perturbations if each.through in (None, name))
    state.open_names.add((name, index))
    try:
        return evaluate_body(state, definition, index, scope.set_perturbations(perturbations))
    finally:
        state.open_names.discard((name, index))


def evaluate_body(state: State, definition: Definition, index: Indices, scope: Scope) -> Value:
    """A definition that could not be parsed is an arbitrary function of its arguments."""
    state.trace.defined_names.add(definition.name)
    if definition.bodies:
        return state.evaluate(
            state.interpretation.choose(("body", definition.offset), definition.bodies), scope
        )
    state.add_guess(f"the definition of {definition.name} could not be parsed: {definition.error}")
    values = [evaluate_argument(state, argument, (), scope) for argument in scope.arguments.values()]
    if not values:
        return draw_free_name(state, definition.name, (), index, scope)
    return evaluate_arbitrary(
        (definition.name, index), tuple(e for value in values for e in arrays.list_entries(value))
    )


def _evaluate_per_sample(
    state: State, definition: Definition, name: str, upper: Indices, lower: Indices, scope: Scope
) -> Value:
    """Evaluate z^{(i)} where only z = w^T x is defined: names indexed elsewhere take the index."""
    state.add_guess(f"{name} is defined without the indices that it has here. Define it with them")
    own, rest = (upper, lower) if upper else (lower, ())
    uses = [use for tree in state.context.build_closure(definition.bodies[:1]) for use in iterate_uses(tree)]
    bare = [use.name for use in uses if use.kind == "symbol" and not state.context.is_defined(use.name)]
    indexed = {each: build_indexed_name(each, upper, () if upper else lower) for each in bare}
    arguments = {
        strip_bold(each): Argument(node, scope)
        for each, node in indexed.items()
        if get_shape_key(node) in state.notation.shape_keys
    }
    if not arguments or len(own) > 1:
        return _perturb(
            state, draw_free_name(state, name, upper, lower, scope), [strip_bold(name)], own + rest, scope
        )
    value = _open_definition(state, definition, name, (), scope.bind_arguments(arguments))
    return state.select_entry(_perturb(state, value, [strip_bold(name)], own, scope), rest)


def _assemble_entries(
    state: State, name: str, upper: Indices, lower: Indices, axis_count: int, scope: Scope
) -> Value:
    """Build a vector or a matrix whose entries are defined one by one."""
    is_array = state.context.shapes.get_ranks(build_indexed_name(name, upper, lower))[0] > 0
    problem = f"{name} is defined only with indices. Write them here too"
    if not state.interpretation.choose_flag(("whole", name), is_array):
        state.add_guess(problem)
        return _perturb(
            state, draw_free_name(state, name, upper, lower, scope), [strip_bold(name)], upper + lower, scope
        )
    span = state.get_span()
    entries = [
        evaluate_name(state, name, upper, lower + index, scope) for index in product(span, repeat=axis_count)
    ]
    if any(map(arrays.get_shape, entries)):
        raise InterpretationError(problem)
    return state.build_array(entries, [len(span)] * axis_count)


def _evaluate_convention(state: State, name: str, index: Indices, scope: Scope) -> Value | None:
    """Return the standard value of e, π, i, δ_ij, I, 1, e_i, x̄ or a size, or None for any other name."""
    context, shapes, choose_flag = state.context, state.context.shapes, state.interpretation.choose_flag
    match strip_bold(name).partition("_")[0], len(index):
        case "e" | "π", 0 if len(name) == 1 and not shapes.get_ranks(symbol(name))[0]:
            if symbol(name) not in context.variables:
                return +mp.e if name == "e" else +mp.pi
        case "i" | "j", 0 if len(name) == 1 and choose_flag(
            "imaginary", "imaginary" in context.document.conventions
        ):
            return mp.j
        case "i" | "j", 0 if len(name) == 1:
            state.add_guess(f"{name} may be the imaginary unit or an index")
        case "∞", _:
            raise UnsupportedError("∞ is supported only as a limit")
        case "δ" | "I", 2:
            return mp.mpf(index[0] == index[1])
        case "I", 0 | 1 if shapes.has_arrays:
            return arrays.make_identity(len(_choose_span(state, name)))
        case "𝟙", _:
            length = len(_choose_span(state, name))
            if choose_flag(("matrix of ones", name, index), False):
                return state.build_array([mp.one] * length**2, [length, length])
            return state.build_array([mp.one] * length, [length])
        case "e", 1 if shapes.has_arrays and choose_flag("basis vectors", True):
            state.add_guess("e with an index was taken for a basis vector. Define it")
            return state.build_array(
                [mp.mpf(k == index[0]) for k in state.get_span()], [len(state.get_span())]
            )
        case barred, 0 if ACCENTS[r"\bar"] in barred:
            return _evaluate_mean(state, name.replace(ACCENTS[r"\bar"], ""), scope)
    return mp.mpf(state.get_size(name)) if not index and context.is_size(name) else None


def _choose_span(state: State, name: str) -> range:
    """I and 1 take whichever of the step's lengths fits."""
    axes = state.context.shapes.axes if state.has_distinct_sizes else []
    return state.get_span(state.interpretation.choose(("length of", name), axes or [EMPTY]))


def _evaluate_mean(state: State, name: str, scope: Scope) -> Value | None:
    layouts = [
        (upper, lower)
        for upper, lower in ((0, 1), (1, 0))
        if get_shape_key(build_indexed_name(name, (1,) * upper, (1,) * lower)) in state.notation.shape_keys
    ]
    if not layouts or not state.interpretation.choose_flag(("mean", name), True):
        return None
    if "mean" not in state.context.document.conventions:
        state.add_guess(f"the bar on {name} was taken for a mean. Define it")
    span, (upper, lower) = state.get_span(state.context.shapes.get_extent(name, 0)), layouts[0]
    values = [evaluate_name(state, name, (k,) * upper, (k,) * lower, scope) for k in span if k]
    return reduce(arrays.add, values) / len(values)


def draw_free_name(state: State, name: str, upper: Indices, lower: Indices, scope: Scope) -> Value:
    index, context, shapes = upper + lower, state.context, state.context.shapes
    outcome = scope.outcomes.get(strip_bold(name)) or scope.outcomes.get(get_family(name))
    if (name, upper, lower) in state.trace.samples and name not in context.unknowns and not outcome:
        return state.trace.samples[name, upper, lower]
    is_unknown = name in context.unknowns and (name, index) not in state.open_names
    if (
        is_unknown
        and name[0] not in _LOSS_LETTERS
        and state.interpretation.choose_flag(("constant", name), False)
    ):
        is_unknown = False  # as in ∂b/∂w = 0
    node = build_indexed_name(name, upper, lower)
    declared, ranks, key = shapes.get_declared(node), shapes.get_ranks(node), get_shape_key(node)
    if Assumption("scalars") in state.assumptions or (
        is_unknown and not declared and name[0] in _LOSS_LETTERS
    ):
        ranks = (0,)
    rank = state.interpretation.choose(
        ("rank", key),
        ranks,
        is_fallback=not ranks[0] or bool(declared) or (name != strip_bold(name) and not lower),
    )
    is_scalar = not rank and INPUT_PROPERTIES & set(context.get_properties(name))
    is_shown = declared or name != strip_bold(name) or key in shapes.inner_product_operands
    if (len(ranks) > 1 and not is_scalar) or (rank and not is_shown):
        state.trace.guessed_shapes.append(name)
    axes = declared.axes if declared and len(declared.axes) == rank else (EMPTY,) * rank
    spans = [
        state.get_span(shapes.get_extent(name, len(index) + k) if axis == EMPTY else axis)
        for k, axis in enumerate(axes)
    ]
    if is_unknown:
        inputs = evaluate_hidden_inputs(state, name, index, scope)
        state.evaluator.budget.spend(len(inputs) * 3**rank)
        entries = [evaluate_arbitrary((strip_bold(name), index + more), inputs) for more in product(*spans)]
    else:
        point = state.point.get_outcome(outcome) if outcome else state.point
        entries = [point.get_entry(name, index + more) for more in product(*spans)]
    value = state.build_array(entries, [len(span) for span in spans], bool(declared and declared.is_row))
    state.trace.free_names.add(get_family(name))
    if not outcome:
        state.trace.samples.setdefault((name, upper, lower), value)
    return value


def evaluate_hidden_inputs(state: State, name: str, index: Indices, scope: Scope) -> tuple[Value, ...]:
    """Evaluate what an undefined `name` depends on: the variables that the step differentiates it by.

    Of a recurrence such as z^l, it depends on the last member, through which the earlier ones act.
    """
    context = state.context
    if name not in context.unknowns or (name, index) in state.open_names:
        return ()
    inputs: list[Value] = []
    state.open_names.add((name, index))
    try:
        for variable in context.unknowns[name]:
            letters = [i for i in list_free_indices(variable) if not context.is_size(i) and i != "L"]
            indices = dict(state.root.indices)
            if letters and not index and context.is_recurrent(get_letter(variable)):
                indices[letters[0]] = state.get_span()[-1]
                letters = letters[1:]
            if index:
                letters = [i for i in letters if i not in indices]
            for values in product(state.get_span() if letters else (), repeat=len(letters)):
                inner = scope.bind_indices(indices | dict(zip(letters, values, strict=True)))
                inputs += arrays.list_entries(state.evaluate(variable, inner))
    finally:
        state.open_names.discard((name, index))
    return tuple(inputs)
