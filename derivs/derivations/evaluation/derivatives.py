"""Derivatives and differentials, as difference quotients in high precision.

One mechanism serves a variable, a defined quantity and a whole expression: perturb it wherever it is
read, and measure the change in the operand.
"""

from derivs.derivations.document.notation import get_family, get_letter, iterate_uses, strip_bold
from derivs.derivations.evaluation.calls import evaluate_call
from derivs.derivations.evaluation.names import evaluate_name, list_independent_names
from derivs.derivations.evaluation.point import Assumption
from derivs.derivations.evaluation.scope import STEP, Argument, Perturbation, Scope
from derivs.derivations.evaluation.state import State, get_owner
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import InterpretationError, UnsupportedError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import LimitError
from derivs.expressions.tree import (
    EMPTY,
    Node,
    get_base,
    get_default_parse,
    is_name,
    number,
    replace_argument,
    symbol,
)

_MAX_ARGUMENT_OPTIONS = 3  # interpretations of a bare ∇
MAX_ORDER = 4  # each order costs 21 of the 110 digits


class LayoutError(UnsupportedError):
    """A derivative has three or more axes, and so no standard layout."""


def evaluate_derivative(state: State, node: Node, scope: Scope) -> Value:
    value = _differentiate(state, node, scope)
    is_hessian = node.name == "∇" and len(node.args) == 3 and arrays.get_rank(value) == 2
    is_plain = is_hessian and all(part.kind != "transpose" for part in state.context.nodes)
    if is_plain and state.interpretation.choose_flag("Laplacian", False, is_fallback=True):
        return value.trace()
    return value


def _differentiate(state: State, node: Node, scope: Scope) -> Value:
    operand, variable, *others = node.args
    context = state.context
    if variable.kind == "ambiguous":
        variable = state.interpretation.choose(variable.name or variable, variable.args)
    if variable == EMPTY and is_name(operand):
        parameters = next(
            (each.parameters for each in context.get_definitions(get_letter(operand))[:1]), None
        )
        operand = Node("apply", (operand, *parameters)) if parameters else operand
        node = replace_argument(node, 0, operand)
    if (
        operand.kind == "apply"
        and is_name(operand.args[0])
        and (slots := _choose_slots(state, operand, variable))
    ):
        return _differentiate_by_slots(state, node, slots, scope)
    if variable == EMPTY:
        options = context.list_implicit_variables(get_default_parse(operand))
        variable = state.interpretation.choose(("variable", operand), options)
        others = [variable] * len(others)
    inner = Node("derivative", (operand, *others), node.name) if others else operand
    names = [use for use in iterate_uses(variable) if use != symbol("e")]
    if not is_name(variable) and variable.kind != "apply" and len(names) == 1 and is_name(names[0]):
        return _differentiate_through(state, inner, variable, names[0], scope)
    if not others and (source := _find_common_source(state, operand, variable)):
        return _differentiate_through(state, operand, variable, source, scope)
    is_direct = Assumption("direct") in state.assumptions
    through = _find_direct_path(state, get_default_parse(operand), variable) if is_direct else None
    return _compute_quotients(state, inner, variable, scope, through)


def _find_common_source(state: State, operand: Node, variable: Node) -> Node | None:
    """Return the z through which to take dL/dp, where L and p are both defined from z."""
    context = state.context
    if not (is_name(variable) and context.is_defined(get_letter(variable))):
        return None
    if get_family(get_letter(variable)) in context.get_source_families(operand):
        return None
    free = {name for name in context.get_sources(variable) if not context.is_defined(name)} - {"e", "π"}
    is_inverse = is_name(operand) and get_letter(operand) in context.get_sources(variable)
    is_scalar = not (variable.args or context.shapes.has_arrays)
    if is_inverse and (operand.args or not is_scalar):
        raise UnsupportedError(
            f"{to_text(variable)} is defined from {to_text(operand)}. Invert the definition"
        )
    if is_inverse and len(free) > 1:
        state.add_guess(
            f"nothing says what is held fixed as {to_text(variable)} varies. Define {to_text(operand)}"
        )
    is_shared = len(free) == 1 and free <= context.get_sources(operand) and is_scalar
    if (is_inverse or is_shared) and state.interpretation.choose_flag(("through", variable), True):
        return operand if is_inverse else symbol(*free)
    return None


def _choose_slots(state: State, call: Node, variable: Node) -> list[int]:
    """Return the indices of the arguments that the derivative refers to, if it is one of the function itself.

    It is in a bare ∇f(x, y), in ∂f(a)/∂x where f is defined as f(x), and optionally in ∂f(g(w), w)/∂w.
    """
    arguments, context = call.args[1:], state.context
    if variable == EMPTY:
        options = [list(range(len(arguments)))] * (len(arguments) > 1) + [[k] for k in range(len(arguments))]
        return state.interpretation.choose(("arguments", call), options[:_MAX_ARGUMENT_OPTIONS] or [[]])
    family = get_family(get_letter(variable))
    dependent = [k for k, argument in enumerate(arguments) if family in context.get_source_families(argument)]
    if variable in arguments and len(dependent) > 1:
        is_undefined = not context.is_defined(get_letter(call))
        if state.interpretation.choose_flag("one argument", is_undefined):
            return [arguments.index(variable)]
    for definition in context.get_definitions(get_letter(call))[:1]:
        parameters = definition.parameters or ()
        if variable in parameters and len(parameters) == len(arguments) and not dependent:
            return [parameters.index(variable)]
    return []


def _create_parameter(scope: Scope) -> Node:
    return symbol("·" * (len(scope.perturbations) + 1))


def _differentiate_by_slots(state: State, node: Node, slots: list[int], scope: Scope) -> Value:
    """Differentiate a function at its arguments, whatever those depend on."""
    (head, *arguments), order = node.args[0].args, len(node.args) - 1
    if len(set(node.args[1:])) > 1:
        raise UnsupportedError(
            "a mixed derivative at a point is not supported. Use the function's own variables"
        )
    parameter, chosen = _create_parameter(scope), tuple(arguments[k] for k in slots)
    if len(slots) > 1 and any(arrays.get_shape(state.evaluate(argument, scope)) for argument in chosen):
        raise InterpretationError("it is not clear which argument ∇ refers to. Write it as a subscript")
    for entry, k in enumerate(slots):
        arguments[k] = Node("sub", (parameter, number(entry + state.origin))) if len(slots) > 1 else parameter
    inner = scope.bind_arguments(
        {parameter.name: Argument(Node("matrix", chosen) if len(slots) > 1 else chosen[0], scope)}
    )
    operand = Node("apply", (head, *arguments))
    operand = Node("derivative", (operand, *[parameter] * (order - 1)), node.name) if order > 1 else operand
    return _compute_quotients(state, operand, parameter, inner)


def _differentiate_through(state: State, operand: Node, variable: Node, name: Node, scope: Scope) -> Value:
    """Differentiate with respect to σ², log σ or x^T, where the operand may hold σ or x in any form."""
    if variable.kind == "transpose":
        return arrays.transpose(_compute_quotients(state, operand, name, scope))
    if arrays.get_shape(state.evaluate(name, scope)):
        return _compute_quotients(state, operand, variable, scope)
    numerator, denominator = (_compute_quotients(state, tree, name, scope) for tree in (operand, variable))
    return arrays.divide(numerator, denominator, state.interpretation)


def _find_direct_path(state: State, operand: Node, variable: Node) -> str | None:
    """Return the one definition that a partial derivative in the strict sense looks into."""
    name = get_letter(operand) if is_name(operand) or operand.kind == "apply" else ""
    bodies = [
        body for definition in state.context.get_definitions(name)[:1] for body in definition.bodies[:1]
    ]
    families = {get_family(get_letter(use)) for body in bodies or [operand] for use in iterate_uses(body)}
    return name if get_family(get_letter(variable)) in families else None


def evaluate_prime(state: State, node: Node, scope: Scope) -> Value:
    operand = node.args[0]
    if node.name == "argument":  # as in tanh'(z)
        parameter = _create_parameter(scope)
        body, argument = _replace_innermost(operand, parameter)
        inner = scope.bind_arguments({parameter.name: Argument(argument, scope)})
        return _compute_quotients(state, body, parameter, inner, is_elementwise=True)
    if arrays.get_shape(value := state.evaluate(operand, scope)) and state.interpretation.choose_flag(
        "prime", True
    ):
        state.add_guess(f"the prime on {to_text(operand)} was taken for a transpose. Write ^T if it is one")
        return arrays.transpose(value)
    if is_name(operand) and not state.context.is_defined(get_base(operand).name):
        state.trace.obstacles.append(f"nothing defines {to_text(operand)}, so its prime has no meaning here")
        name, upper, lower = state.resolve_indices(operand, scope)
        return evaluate_name(state, name + "'", upper, lower, scope)
    variable = EMPTY
    if operand.kind == "apply":
        variable = state.interpretation.choose(
            ("variable", operand), state.context.list_implicit_variables(operand)
        )
    return _differentiate(state, Node("derivative", (operand, variable), "d"), scope)


def _replace_innermost(primed: Node, parameter: Node) -> tuple[Node, Node]:
    """Return a built-in call under its primes with `parameter` as its argument, and the old argument."""
    if primed.kind != "prime":
        return primed._replace(args=(parameter,)), primed.args[0]
    body, argument = _replace_innermost(primed.args[0], parameter)
    return primed._replace(args=(body,)), argument


def evaluate_apply(state: State, node: Node, scope: Scope) -> Value:
    """Evaluate f(u), or f'(u), which is the derivative of f at u whatever u depends on."""
    head, *arguments = node.args
    if head.kind == "ambiguous":
        head = state.interpretation.choose(head.name or head, head.args)
    if is_name(head):
        return evaluate_call(state, head, arguments, scope)
    if head.kind != "prime":
        raise UnsupportedError(
            f"`{to_text(node)}` is not supported: it may be an inverse, an iterate or a power"
        )
    if len(arguments) > 1:
        state.add_guess(f"the prime in {to_text(node)} does not say which argument it refers to")
    parameter = _create_parameter(scope)
    inner = scope.bind_arguments({parameter.name: Argument(arguments[0], scope)})
    operand = Node("apply", (head.args[0], parameter, *arguments[1:]))
    return _compute_quotients(state, operand, parameter, inner, is_elementwise=True)


def evaluate_differential(state: State, node: Node, scope: Scope) -> Value:
    """Evaluate d(u), the derivative of u along the differentials that the step uses."""
    _require_order(scope)
    state.add_guess("a differential varies only the names whose own differential is in the step")
    perturbed = scope
    for name in list_independent_names(state):
        perturbed = perturbed.add_perturbation(Perturbation(strip_bold(name), None))
    return (
        arrays.subtract(state.evaluate(node.args[0], perturbed), state.evaluate(node.args[0], scope)) / STEP
    )


def _require_order(scope: Scope) -> None:
    if sum(each.index is not None for each in scope.perturbations) >= MAX_ORDER:
        raise LimitError(f"derivatives nest deeper than the limit of {MAX_ORDER}")


def _compute_quotients(
    state: State,
    operand: Node,
    variable: Node,
    scope: Scope,
    through: str | None = None,
    is_elementwise: bool = False,
) -> Value:
    _require_order(scope)
    point, primal = state.evaluate(variable, scope), state.evaluate(operand, scope)
    quotients, was_read = [], False
    for position in arrays.list_positions(point):
        perturbation = Perturbation(None, position, (variable, point), through)
        if is_name(variable):
            name, upper, lower = state.resolve_indices(variable, scope)
            index = upper + lower + tuple(k + state.origin for k in position)
            perturbation = Perturbation(get_owner(name, upper, scope), index, None, through)
        inner = scope.add_perturbation(perturbation)
        quotients.append(arrays.subtract(state.evaluate(operand, inner), primal) / STEP)
        was_read = was_read or (inner.perturbations[-1].was_read and _may_depend(state, operand, variable))
    if not was_read and not any(arrays.compute_max_norm(quotient) for quotient in quotients):
        state.trace.unread_variables.append(to_text(variable))
        state.trace.has_unread_name |= is_name(operand)
    return _arrange_quotients(state, quotients, point, primal, is_elementwise)


def _may_depend(state: State, operand: Node, variable: Node) -> bool:
    """Perturbed scopes are shared within a side, so `was_read` alone may stem from another derivative."""
    sources = state.context.get_sources(operand)
    is_in_label = any(strip_bold(get_letter(variable)) in name[1:] for name in sources)
    return (
        is_in_label
        or bool(sources & state.context.unknowns.keys())
        or get_family(get_letter(variable)) in map(get_family, sources)
    )


def _arrange_quotients(
    state: State, quotients: list[Value], point: Value, primal: Value, is_elementwise: bool
) -> Value:
    """Lay out the quotients, one for each entry of the variable, in numerator or denominator layout."""
    choose, conventions = state.interpretation.choose, state.context.document.conventions
    if not arrays.get_shape(point):
        return quotients[0]
    if not arrays.get_shape(primal):
        layouts = ["numerator layout" in conventions]
        if arrays.get_rank(point) == 1 or len(conventions & {"numerator layout", "denominator layout"}) != 1:
            layouts = [False, True]
        gradient = arrays.make_array(quotients, *point.shape)
        return gradient.T if choose(("layout", arrays.get_rank(point)), layouts) else gradient
    columns = [arrays.list_entries(quotient) for quotient in quotients]
    is_diagonal = point.shape == primal.shape and not any(
        entry for j, column in enumerate(columns) for i, entry in enumerate(column) if i != j
    )
    has_matrix = arrays.get_rank(point) == 2 or arrays.get_rank(primal) == 2
    if is_diagonal and (
        has_matrix or choose(("diagonal", is_elementwise), (is_elementwise, not is_elementwise))
    ):
        return arrays.make_array([column[j] for j, column in enumerate(columns)], *point.shape)
    if has_matrix:
        shapes = f"{arrays.describe_shape(primal)} by {arrays.describe_shape(point)}"
        raise LayoutError(f"the derivative of {shapes} has no standard layout. Write it for one entry")
    transposed = arrays.make_array([entry for column in columns for entry in column], point.size, primal.size)
    return transposed if choose("Jacobian", (False, True)) else transposed.T
