"""Find what an interpretation guessed. A mismatch that rests on a guess needs an edit to corroborate it."""

import math
import re

from derivs.derivations.checking.comparison import RTOL, Outcome, Sample, Status
from derivs.derivations.document.declarations import INPUT_PROPERTIES
from derivs.derivations.document.notation import get_family, get_letter, iterate_uses, list_free_indices
from derivs.derivations.evaluation.context import StepContext, has_branches
from derivs.expressions import arrays
from derivs.expressions.printing import to_text
from derivs.expressions.tree import (
    EMPTY,
    Node,
    has_derivative,
    is_constant,
    is_name,
    list_symbols,
    symbol,
    walk,
)

# Where a document computes with rounded decimals, a relative gap below this may be their effect.
ROUNDING_RTOL = 0.05


def find_obstacle(context: StepContext, sample: Sample) -> str:
    """Return a reason why not even an edit can corroborate the mismatch, or ""."""
    for obstacle in (obstacle for trace in sample.traces for obstacle in trace.obstacles):
        return obstacle
    if len(sample.values) < 2:
        return ""
    left, right = sample.values
    if arrays.get_rank(left) == arrays.get_rank(right) == 1 and sample.compute_gap([left, right.T]) <= RTOL:
        return "one side is a row and the other the same column. Transpose one of them"
    # Definitions of one name often differ by a convention, such as a sign or a factor of 1/2.
    if (stale := _find_stale_definition(sample)) and _are_proportional(sample):
        return stale
    drawn = [key for trace in sample.traces for key in trace.samples]
    bare = {
        name
        for name, upper, lower in drawn
        if not (upper or lower)
        and 0
        in context.shapes.get_ranks(symbol(name))[
            : 1 + (set(sample.state.root.indices) > set(list_free_indices(context.trees[0])))
        ]
    }
    for total in (
        node for node in context.nodes if node.kind == "sum" and node.args[1] not in walk(node.args[0])
    ):
        indexed = {get_letter(use) for use in context.uses if is_name(use) and total.args[1] in walk(use)}
        bare |= indexed.intersection(list_symbols(total.args[0]))
    for name in sorted(bare.intersection(name for name, upper, lower in drawn if upper or lower)):
        return f"{name} has an index in one place and none in another. Write it one way"
    for name in sorted(map(get_letter, context.variables)):
        is_symmetric = {"symmetric", "positive definite"} & set(context.get_properties(name))
        if is_symmetric and any(node.name in ("diag", "⊙") for node in context.nodes):
            return f"the derivative may vary both {name}_ij and {name}_ji. Write it for independent entries"
    if {"min", "max"} <= {node.name for node in context.step_nodes if node.kind == "optimum"}:
        return "a minimum and a maximum may be meant as equivalent problems. Write ⇔ if they are"
    has_decimals = any(re.fullmatch(r"\d*\.\d\d+", node.name) for node in context.nodes)
    if has_decimals and sample.compute_gap(sample.values) < ROUNDING_RTOL:
        return "the sides differ by little, which may be rounding. Write ≈ if it is"
    conventions = context.document.conventions
    if "bare log" in conventions and any(node.name == "log" for node in context.nodes):
        small, large = sorted(float(arrays.compute_max_norm(value)) for value in sample.values)
        if math.isclose(small, large * math.log(2)) or math.isclose(large, small * math.log(10)):
            return "log may be to base 2 or 10. Write the base, or ln"
    return ""


def _find_stale_definition(sample: Sample) -> str:
    names = [name for trace in sample.traces for name in trace.stale_names]
    return (
        f"{names[0]} has several definitions, and it is not clear which applies. Repeat it" if names else ""
    )


def _are_proportional(sample: Sample) -> bool:
    """Whether the sides differ by a simple constant factor."""
    left, right = sample.values
    factors = [1, 2, 4, *(scale * size for size in sample.state.sizes.values() for scale in (1, 2))]
    pairs = [
        pair
        for k in factors
        for sign in (1, -1)
        for pair in ([left * k * sign, right], [left, right * k * sign])
    ]
    return any(sample.compute_gap(pair) <= RTOL for pair in pairs)


def find_guess(context: StepContext, outcome: Outcome, is_anchored: bool) -> str:
    """Return the first guess behind a mismatch, with how to state it, or "" if nothing was guessed.

    `is_anchored` says whether decided steps lead from a derivative to this step's left side.
    """
    sample = outcome.sample
    assert sample
    left, right = sample.traces
    for guess in filter(
        None, [find_obstacle(context, sample), _find_stale_definition(sample), *left.guesses, *right.guesses]
    ):
        return guess
    for variable in (*left.unread_variables, *right.unread_variables):
        return f"nothing says how it depends on {variable}. Define the quantities in between"
    for name in context.unknowns:
        # One undefined loss, differentiated through defined layers, can be checked.
        variables = {get_family(get_letter(variable)) for variable in context.unknowns[name]}
        is_upstream = all(name in context.list_differentiated_names(tree) for tree in context.trees)
        if len(context.unknowns) > 1 or len(variables) > 1 or not is_upstream:
            return f"nothing defines {name}. Define it"
    for name in _list_unlinked_names(context, sample, is_anchored):
        return f"nothing ties {name} to the other side. Define it, or declare `{name}: constant`"
    if calls := left.arbitrary_calls ^ right.arbitrary_calls:
        name = min(str(call[0]) for call in calls)
        return f"nothing defines {name}. Define it, or declare `{name}: arbitrary`"
    for name in (name for name in map(get_letter, context.uses) if get_family(name) in sample.free_names):
        if re.fullmatch("(?!d)[A-Za-z][a-z]+", name) and not _is_input(context, name):
            return f"{name} may be a function. Define it, or declare `{name}: constant`"
        if not (context.code or is_anchored) and any(
            each.is_value and each.offset <= context.offset and not is_constant(*each.bodies[:1] or [EMPTY])
            for each in context.get_definitions(name)
        ):
            return (
                f"it may rest on the solution that the document finds for {name}. Repeat it as a definition"
            )
        if "special" in context.get_properties(name):
            return f"it may rest on what the prose says of {name}. Define {name} so that it has that property"
    for node in (node for node in context.step_nodes if node.kind == "opaque" and node.args[0].name):
        return f"`{node.name[:60]}` could not be parsed: {node.args[0].name}"
    has_literal = not context.code and any(node.kind == "matrix" for node in context.step_nodes)
    if has_literal and not has_derivative(context.trees[0]):
        return "the sides differ, but the layout of a written-out array may be loose. Check it entry by entry"
    if "other base" in context.document.conventions and any(node.name == "log" for node in context.nodes):
        return "log may be to base 2 or 10. Write the base, or ln"
    return _find_shape_guess(outcome, sample) or _find_region_guess(context, outcome)


def _list_unlinked_names(context: StepContext, sample: Sample, is_anchored: bool) -> list[str]:
    """Return the symbols that appear on the right or vanish from the left. Prose may define them."""
    left, right = sample.traces
    earlier = [*context.earlier_sides, context.trees[0]]
    uses = [use for tree in earlier for use in iterate_uses(tree)]
    called = {get_letter(use) for use in uses if use.kind == "apply"}
    parameters = {
        get_letter(p)
        for name in called
        for each in context.get_definitions(name)
        for p in each.parameters or ()
    }
    values = {family for use in uses if use.kind != "apply" for family in context.get_source_families(use)}
    placeholders = {name for name in called | parameters if get_family(name) not in values}
    written = set(list_symbols(*context.build_closure(earlier))) - placeholders
    written -= context.document.notation.summation_indices
    linked = {
        get_family(name) for name in written - sample.state.sizes.keys() if not context.is_defined(name)
    }
    families = sorted(right.free_names - left.free_names - linked)
    if not has_derivative(context.trees[0]) and not is_anchored:
        families += sorted(left.free_names - right.free_names)
    symbols = list_symbols(*context.closure)
    names = [next((name for name in symbols if get_family(name) == family), family) for family in families]
    known_sizes = written | context.document.declared.sizes | context.document.defined.bounds
    sizes = [
        use.name for use in context.uses if use.name in sample.state.sizes and use.name not in known_sizes
    ]
    # N_1 is not known to be related to N or N_2, unless the left also has a general N_i or an array N.
    earlier_uses = [use for tree in context.build_closure(earlier) for use in iterate_uses(tree)]
    general = {
        get_family(get_letter(use))
        for use in earlier_uses
        if not _is_numbered(use) and use.name not in sample.state.sizes
    }
    numbered = [
        use for use in iterate_uses(context.trees[1]) if _is_numbered(use) and use not in earlier_uses
    ]
    entries = [
        to_text(use)
        for use in numbered
        if get_family(get_letter(use)) not in general and not context.is_defined(get_letter(use))
    ]
    return [name for name in names if not _is_input(context, name)] + sizes + entries


def _is_numbered(use: Node) -> bool:
    return use.kind == "sub" and all(index.kind == "number" for index in use.args[1:])


def _is_input(context: StepContext, name: str) -> bool:
    """Whether the document declares `name` as data, or gives it an initial value, as in v_0 = 0."""
    properties = set(context.get_properties(name))
    definitions = context.get_definitions(name)
    has_initial_value = any(
        each.is_value and each.indices and context.is_in_section(each.offset) for each in definitions
    )
    is_data = bool(properties & INPUT_PROPERTIES) and get_family(name) in context.document.defined.inputs
    return "constant" in properties or has_initial_value or is_data


def _find_shape_guess(outcome: Outcome, sample: Sample) -> str:
    left = sample.values[0]
    guessed = ", ".join(dict.fromkeys(name for trace in sample.traces for name in trace.guessed_shapes))
    if outcome.status == Status.UNEQUAL_SHAPES:
        is_list_for_scalar = sample.state.context.trees[1].name == "list" and not arrays.get_shape(left)
        if guessed and not is_list_for_scalar:
            shapes = " and ".join(map(arrays.describe_shape, sample.values))
            return f"the sides seem to be {shapes}. Declare the shape of {guessed}"
    elif guessed and outcome.interpretation.choices:
        return f"the sides differ for the shapes that were guessed. Declare the shape of {guessed}"
    return ""


def _find_region_guess(context: StepContext, outcome: Outcome) -> str:
    """A step that holds at the first points may be meant for positive values, or for one branch."""
    claimed = context.trees[1]
    holds_in_part = any(is_constant(claimed) or not sample.is_zero for sample in outcome.agreeing)
    assert outcome.sample
    is_negative = outcome.sample.state.point.intervals[0][0] < 0
    if not holds_in_part or has_branches(walk(claimed), ()):
        return ""
    if context.has_branches:
        return "it holds in some regions and not in others. Write its condition beside it"
    if (
        is_negative
        and len(context.indices) < 2
        and outcome.sample.state.point.number == 2 + (len(outcome.agreeing) > 2)
    ):
        return "it holds for positive values, but not for all. Declare the ranges, as in `x > 0`"
    return ""
