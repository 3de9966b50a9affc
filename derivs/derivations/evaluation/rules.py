"""The rule for each kind of node that a document adds, and those for sums, cases, matrices and limits."""

import operator
from collections.abc import Callable, Iterator

from derivs.derivations.document.notation import (
    get_letter,
    iterate_uses,
    list_free_indices,
    split_name,
    strip_bold,
)
from derivs.derivations.evaluation import calls, derivatives, measures, names
from derivs.derivations.evaluation.integrals import integrate
from derivs.derivations.evaluation.point import Assumption, hash_key
from derivs.derivations.evaluation.scope import Argument, Scope
from derivs.derivations.evaluation.state import State
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import InterpretationError, UnsupportedError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import DomainError, LimitError, mp
from derivs.expressions.tree import EMPTY, Node, is_name, list_symbols, symbol, walk

# A limit is evaluated at these distances from its point, and has converged if the values agree to this rtol.
_LIMIT_DISTANCES, _LIMIT_RTOL = (mp.mpf(10) ** -14, mp.mpf(10) ** -18), 1e-11
_RELATIONS: dict[str, Callable[[Value, Value], bool]] = {
    "=": operator.eq,
    "≠": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "≤": operator.le,
    "≥": operator.ge,
}


def evaluate_side(state: State, tree: Node, scope: Scope) -> Value:
    if Assumption("einstein") in state.assumptions:
        tree = _sum_repeated_indices(tree, state.context.unsummed_indices)
    try:
        return state.evaluate(tree, scope)
    except RecursionError:  # calls and derivatives take more Python frames than most nodes
        raise LimitError("its definitions nest deeper than Python's limit") from None
    except ZeroDivisionError:
        raise DomainError("it divides by zero") from None


def _sum_repeated_indices(tree: Node, unsummed: set[str]) -> Node:
    if tree.kind in ("add", "subtract", "negate", "ambiguous"):
        return tree._replace(args=tuple(_sum_repeated_indices(argument, unsummed) for argument in tree.args))
    for name in list_free_indices(tree):
        if name not in unsummed and sum(node == symbol(name) for node in walk(tree)) > 1:
            tree = Node("sum", (tree, symbol(name), EMPTY, EMPTY, EMPTY))
    return tree


def _evaluate_ambiguous(state: State, node: Node, scope: Scope) -> Value:
    return state.evaluate(state.interpretation.choose(node.name or node, node.args), scope)


def _evaluate_product(state: State, node: Node, scope: Scope) -> Value:
    sign, factors = node.name, list[Node]()
    while (
        node.kind == "multiply"
        and node.name == sign
        and not (factors and scope.is_perturbed_expression(node))
    ):
        node, last = node.args
        factors.append(last)
    values = [state.evaluate(factor, scope) for factor in [node, *factors[::-1]]]
    return arrays.multiply(values, sign, state.interpretation)


def _evaluate_power(state: State, node: Node, scope: Scope) -> Value:
    if node.args[0] == symbol("e") and node.args[1].kind != "number":
        return arrays.apply_function("exp", [state.evaluate(node.args[1], scope)], state.interpretation)
    return state.evaluator.apply_operator(node, scope)


def check_condition(state: State, condition: Node, scope: Scope) -> bool:
    truth = _evaluate_condition(state, condition, scope)
    if arrays.get_shape(truth):
        raise InterpretationError("a condition compares arrays")
    return bool(truth)


def _evaluate_condition(state: State, condition: Node, scope: Scope) -> Value:
    """Return 1 or 0 for each entry."""
    if condition.kind == "indicator":
        condition = condition.args[0]
    if condition.name == "∈":
        return _evaluate_membership(state, condition, scope)
    if condition.kind != "compare" or condition.name not in _RELATIONS:
        raise UnsupportedError(f"the condition `{to_text(condition)}` is not supported")
    left, right = condition.args
    if right.kind == "compare":  # as in 0 < x < 1
        first = _evaluate_condition(state, condition._replace(args=(left, right.args[0])), scope)
        return arrays.multiply_elementwise(first, _evaluate_condition(state, right, scope))
    relation = _RELATIONS[condition.name]
    sides = state.evaluate(left, scope), state.evaluate(right, scope)
    return arrays.map_elementwise(lambda a, b: mp.mpf(relation(a.real, b.real)), *sides)


def _evaluate_membership(state: State, condition: Node, scope: Scope) -> Value:
    """The only set of a step contains everything. Several sets are random subsets, none of them empty."""
    state.add_guess(f"the set in {to_text(condition)} was taken to be arbitrary. Write the range")
    element, members = condition.args
    sets = [node.args[1] for node in state.context.nodes if node.name == "∈" and node.kind == "compare"]
    if len(set(sets)) == 1 and not members.args:
        return mp.one
    label = get_letter(members) if is_name(members) or members.kind == "apply" else to_text(members)
    index = [scope.indices[name] for name in list_symbols(members) if name in scope.indices]
    position = scope.indices.get(get_letter(element), scope.indices.get(strip_bold(get_letter(element)), 0))
    return mp.mpf((position + hash_key(label, *index, state.point.number)) % len(measures.OUTCOMES) > 0)


def _evaluate_cases(state: State, node: Node, scope: Scope) -> Value:
    for value, condition in zip(node.args[::2], node.args[1::2], strict=True):
        if condition == EMPTY or check_condition(state, condition, scope):
            return state.evaluate(value, scope)
    raise DomainError("none of its cases applies")


def _iterate_range(state: State, node: Node, scope: Scope) -> Iterator[Scope]:
    """Yield a scope for each value of the index of a sum, a product or a vector."""
    body, index, low, high, condition = node.args
    if index == EMPTY:
        index = state.interpretation.choose(
            ("index", node), [*map(symbol, list_free_indices(body))] or [EMPTY]
        )
    if index == EMPTY:
        raise UnsupportedError("a sum or product names no index. Write its range")
    if (
        low == high == EMPTY
        and condition.name in ("", "∈")
        and index.name not in "ijk"
        and _is_value(index, node, state)
    ):
        scopes: Iterator[Scope] = measures.iterate_outcomes([index.name], scope)
    else:
        if high == EMPTY:
            span = state.get_span(_find_extent(state, body, index))
        else:
            span = range(state.origin if low == EMPTY else 0, state.evaluate_integer(high, scope) + 1)
        start = span.start if low == EMPTY else state.evaluate_integer(low, scope)
        if start > span.stop:
            state.add_guess("a sum or product may run backwards. State the order of its bounds")
        scopes = (scope.bind_indices({index.name: k}) for k in range(start, span.stop))
    return (inner for inner in scopes if condition == EMPTY or check_condition(state, condition, inner))


def _is_value(index: Node, series: Node, state: State) -> bool:
    """Whether `series` runs over the values of a variable, as in Σ_x p(x), and not over an index."""
    key = ("is value", id(series))
    if key not in state.lookups:
        is_compared = any(node.kind == "indicator" for node in walk(series))
        uses = [use for tree in state.context.build_closure(series.args[:1]) for use in iterate_uses(tree)]
        state.lookups[key] = [not is_compared and any(get_letter(use) == index.name for use in uses), series]
    return state.lookups[key][0]


def _find_extent(state: State, body: Node, index: Node) -> Node:
    """Return the declared upper bound of `index`, which matters only where the sizes are distinct."""
    for node in filter(is_name, walk(body)) if state.has_distinct_sizes else ():
        name, upper, lower = split_name(node)
        if index in upper + lower:
            extent = state.context.shapes.get_extent(name, (upper + lower).index(index))
            if extent != EMPTY:
                return extent
    return EMPTY


def _evaluate_series(state: State, node: Node, scope: Scope) -> Value:
    if node.args[1] == EMPTY and not list_free_indices(node.args[0]):
        state.add_guess("a sum or product names no index. Write its range")
        terms = arrays.list_entries(state.evaluate(node.args[0], scope))
    else:
        terms = [state.evaluate(node.args[0], inner) for inner in _iterate_range(state, node, scope)]
    return (
        measures.sum_values(terms) if node.kind == "sum" else arrays.multiply(terms, "", state.interpretation)
    )


def _evaluate_matrix(state: State, node: Node, scope: Scope) -> Value:
    blocks: list[Value] = []
    for part in node.args:
        if part.kind == "vector":
            blocks += [state.evaluate(part.args[0], inner) for inner in _iterate_range(state, part, scope)]
        else:
            blocks.append(state.evaluate(part, scope))
    heights = {len(block) if arrays.get_shape(block) else 1 for block in blocks}
    value = arrays.stack_blocks(blocks, is_horizontal=node.kind == "row" and len(heights) == 1)
    is_list = node.name == "list" and arrays.get_rank(value) == 1
    return value.T if is_list and state.interpretation.choose_flag("a list is a column", False) else value


def _evaluate_body_at(state: State, node: Node, value: Value, scope: Scope) -> Value:
    """Evaluate the body of a limit, an integral or an evaluation bar with its variable at `value`."""
    return state.evaluate(
        node.args[0], scope.bind_arguments({strip_bold(node.args[1].name): Argument(EMPTY, scope, value)})
    )


def _evaluate_at(state: State, node: Node, scope: Scope) -> Value:
    return _evaluate_body_at(state, node, state.evaluate(node.args[2], scope), scope)


def _evaluate_limit(state: State, node: Node, scope: Scope) -> Value:
    end = _evaluate_endpoint(state, node.args[2], scope)
    points = [mp.sign(end) / distance if mp.isinf(end) else end + distance for distance in _LIMIT_DISTANCES]
    coarse, fine = (_evaluate_body_at(state, node, point, scope) for point in points)
    if arrays.compute_max_norm(arrays.subtract(coarse, fine)) > _LIMIT_RTOL * (
        1 + arrays.compute_max_norm(fine)
    ):
        raise UnsupportedError("a limit does not converge numerically")
    return fine


def _evaluate_integral(state: State, node: Node, scope: Scope) -> Value:
    """Integrals that all share their limits are first compared for an arbitrary measure, which is cheaper."""
    context = state.context
    limits = {each.args[2:] for each in context.nodes if each.kind == "integral"}
    has_domain = all(
        any(each.kind in ("integral", "expectation") for each in walk(*context.build_closure([tree])))
        for tree in context.trees
    )
    is_shared = (
        len(limits) == 1
        and has_domain
        and not set(list_symbols(*node.args[2:])) & set(list_symbols(*context.variables))
    )
    if node.args[2] == EMPTY or (is_shared and state.interpretation.choose_flag("arbitrary measure", True)):
        return measures.integrate_over_domain(state, node, scope)

    def evaluate_integrand(x: Value) -> Value:
        value = _evaluate_body_at(state, node, x, scope)
        if arrays.get_shape(value):
            raise UnsupportedError("the integral of an array is not supported")
        return value

    return integrate(evaluate_integrand, *(_evaluate_endpoint(state, end, scope) for end in node.args[2:]))


def _evaluate_endpoint(state: State, node: Node, scope: Scope) -> Value:
    if symbol("∞") in (node, *node.args):
        return -mp.inf if node.kind == "negate" else mp.inf
    value = state.evaluate(node, scope)
    if arrays.get_shape(value) or isinstance(value, mp.mpc):
        raise InterpretationError("the endpoint of an integral or a limit is not a real number")
    return value


def _evaluate_code(state: State, node: Node, scope: Scope) -> Value:
    assert state.context.code
    return state.context.code([state.evaluate(argument, scope) for argument in node.args])


RULES: dict[str, Callable[[State, Node, Scope], Value]] = {
    **dict.fromkeys(["symbol", "sub", "sup"], names.evaluate_name_node),
    **dict.fromkeys(["sum", "product"], _evaluate_series),
    **dict.fromkeys(["matrix", "row"], _evaluate_matrix),
    **dict.fromkeys(["indicator", "compare"], _evaluate_condition),
    "ambiguous": _evaluate_ambiguous,
    "multiply": _evaluate_product,
    "power": _evaluate_power,
    "cases": _evaluate_cases,
    "at": _evaluate_at,
    "limit": _evaluate_limit,
    "integral": _evaluate_integral,
    "code": _evaluate_code,
    "opaque": calls.evaluate_opaque,
    "apply": derivatives.evaluate_apply,
    "derivative": derivatives.evaluate_derivative,
    "differential": derivatives.evaluate_differential,
    "prime": derivatives.evaluate_prime,
    "expectation": measures.evaluate_expectation,
    "probability": measures.evaluate_probability,
    "optimum": measures.evaluate_optimum,
}
