"""The value of f(x), whether the document defines f, defines it as a quantity, or leaves it undefined."""

from collections.abc import Sequence

from derivs.derivations.document.definitions import Definition
from derivs.derivations.document.notation import (
    get_family,
    get_head,
    get_letter,
    get_shape_key,
    list_free_indices,
    split_name,
    strip_bold,
)
from derivs.derivations.document.targets import get_squared_name
from derivs.derivations.evaluation.lookup import find_definition
from derivs.derivations.evaluation.names import evaluate_body, evaluate_hidden_inputs
from derivs.derivations.evaluation.point import evaluate_arbitrary
from derivs.derivations.evaluation.scope import Argument, Indices, Scope
from derivs.derivations.evaluation.state import State
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import UnsupportedError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import apply_builtin, mp
from derivs.expressions.syntax.factors import get_signature
from derivs.expressions.syntax.lexicon import BOLD
from derivs.expressions.tree import Node, call, get_base, is_name, list_symbols, symbol

_ACTIVATION_LETTERS = "σφψg"  # act elementwise by default


def evaluate_call(state: State, head: Node, arguments: Sequence[Node], scope: Scope) -> Value:
    name, upper, lower = state.resolve_indices(head, scope)
    index = upper + lower
    match = (
        None if strip_bold(name) in scope.arguments else find_definition(state, name, index, scope, arguments)
    )
    if match is None:
        return _evaluate_undefined(state, head, index, arguments, scope)
    definition = match.definition
    if definition.parameters is None:
        return _evaluate_named_quantity(state, head, arguments, scope)
    key = (definition, index, tuple(arguments), *scope.indices.items())
    if key not in scope.name_values:
        bound, inner = _bind_parameters(
            state, definition, _order_arguments(state, definition, arguments), scope
        )
        value = evaluate_body(state, bound, index, inner.bind_indices(match.indices).enter_call(definition))
        scope.name_values[key] = state.select_entry(value, index[len(definition.indices) :])
    return scope.name_values[key]


def _evaluate_named_quantity(state: State, head: Node, arguments: Sequence[Node], scope: Scope) -> Value:
    """After a = …, a(x) only says that a depends on x. If it does not, a(x) is a product."""
    sources = state.context.get_source_families(head)
    if len(arguments) == 1 and not (
        is_name(arguments[0]) and get_family(get_letter(arguments[0])) in sources
    ):
        return _evaluate_as_product(state, head, arguments[0], scope)
    if not all(map(is_name, arguments)):
        raise UnsupportedError(f"{to_text(head)} is defined without parameters. Define it with them")
    indexed = {strip_bold(get_letter(each)): Argument(each, scope) for each in arguments if each.args}
    return state.evaluate(head, scope.bind_arguments(indexed))


def _evaluate_as_product(state: State, head: Node, argument: Node, scope: Scope) -> Value:
    state.add_guess(f"{to_text(head)}(…) was taken for a product. Write · if it is one")
    return state.evaluate(Node("multiply", (head, argument)), scope)


def _order_arguments(state: State, definition: Definition, arguments: Sequence[Node]) -> Sequence[Node]:
    """Writers omit, add and swap arguments. Those that are names can be matched by name."""
    parameters = definition.parameters or ()
    is_swapped = set(parameters) == set(arguments) and parameters != tuple(arguments)
    if len(parameters) != len(arguments) or (is_swapped and state.interpretation.choose_flag("order", False)):
        return [next((a for a in arguments if get_base(a) == get_base(p)), p) for p in parameters]
    return arguments


def _bind_parameters(
    state: State, definition: Definition, arguments: Sequence[Node], scope: Scope
) -> tuple[Definition, Scope]:
    bindings: dict[str, Argument] = {}
    indices: dict[str, int] = {}
    for parameter, argument in zip(definition.parameters or (), arguments, strict=True):
        if parameter == argument:
            continue
        if not parameter.args:
            bindings |= dict.fromkeys(_list_aliases(parameter, definition), Argument(argument, scope))
        elif (root := get_squared_name(parameter)) and not root.args:
            bindings[root.name] = Argument(call("sqrt", argument), scope)
        elif (
            is_name(argument)
            and get_shape_key(argument) == get_shape_key(parameter)
            and list_free_indices(parameter)
        ):
            _, upper, lower = state.resolve_indices(argument, scope)
            _, own_upper, own_lower = split_name(parameter)
            indices |= {
                own.name: value for own, value in zip(own_upper + own_lower, upper + lower, strict=True)
            }
        else:
            placeholder = symbol(to_text(parameter))
            bindings[strip_bold(placeholder.name)] = Argument(argument, scope)
            definition = definition.substitute(parameter, placeholder)
    return definition, scope.bind_arguments(bindings).bind_indices(indices)


def _list_aliases(parameter: Node, definition: Definition) -> list[str]:
    """In f(x) = θ^T X, whose body has no x, the X is the parameter."""
    name = strip_bold(parameter.name)
    bodies = [set(map(strip_bold, list_symbols(body))) for body in definition.bodies]
    is_swapped = any(name.swapcase() in names and name not in names for names in bodies)
    return (
        [name, name.swapcase()]
        if is_swapped and symbol(name.swapcase()) not in (definition.parameters or ())
        else [name]
    )


def _evaluate_undefined(
    state: State, head: Node, index: Indices, arguments: Sequence[Node], scope: Scope
) -> Value:
    name, document, choose_flag = get_letter(head), state.context.document, state.interpretation.choose_flag
    if len(arguments) == 1 and get_signature(head) in document.variables:
        is_called = strip_bold(name) in state.context.hidden or name in state.context.unknowns
        if choose_flag(
            ("factor", name), not is_called and "arbitrary" not in state.context.get_properties(name)
        ):
            return _evaluate_as_product(state, head, arguments[0], scope)
    inputs = [state.evaluate(argument, scope) for argument in arguments]
    if (value := _evaluate_standard_function(state, name, inputs)) is not None:
        return value
    return evaluate_arbitrary_call(state, name, index, inputs, scope)


def _evaluate_standard_function(state: State, name: str, inputs: list[Value]) -> Value | None:
    """Evaluate σ as the sigmoid, Γ as the gamma function and 𝓝(x; μ, σ²) as the normal density."""
    conventions, choose_flag = state.context.document.conventions, state.interpretation.choose_flag
    if strip_bold(name) in state.context.hidden:
        return None
    if len(inputs) == 1 and (name == "σ" or ("sigmoid" in conventions and name in tuple("gfφSs"))):
        is_stated = name == "σ" and "sigmoid" in conventions
        if choose_flag(("sigmoid", name), name == "σ", is_fallback=is_stated):
            if not is_stated:
                state.add_guess(f"nothing defines {name}. Define it")
            return arrays.apply_function("sigmoid", inputs, state.interpretation)
    if any(map(arrays.get_shape, inputs)):
        return None
    if name == "Γ" and len(inputs) == 1:
        state.add_guess("Γ was taken for the gamma function. Define it")
        return apply_builtin("factorial", inputs[0] - 1)
    if name in ("𝓝", "N") and len(inputs) == 3:
        state.add_guess(f"{name} was taken for the normal density. Define it")
        x, mean, variance = inputs
        return apply_builtin("exp", -((x - mean) ** 2) / (2 * variance)) / apply_builtin(
            "sqrt", 2 * mp.pi * variance
        )
    return None


def evaluate_arbitrary_call(
    state: State, name: str, index: Indices, inputs: list[Value], scope: Scope
) -> Value:
    """What holds for a function with no special property holds for the function that is meant."""
    heads = [get_head(use) for use in state.context.uses if use.kind == "apply" and get_letter(use) == name]
    if index and not all(head.args for head in heads):
        index = ()  # g stands for g^{[l]}
    entries = tuple(entry for value in inputs for entry in arrays.list_entries(value))
    key, parameters = evaluate_label_parameters(
        state, name, name.partition("_")[2] + name.partition("^")[2], scope
    )
    if "arbitrary" not in state.context.get_properties(name):
        if scope.perturbations:
            state.add_guess(f"nothing defines {name}. Define it, or declare `{name}: arbitrary`")
        state.trace.arbitrary_calls.add((key, *index, *map(complex, entries)))
    state.evaluator.budget.spend(len(entries) + 4)
    is_activation = name[0] in _ACTIVATION_LETTERS
    if len(inputs) == 1 < len(entries) and state.interpretation.choose_flag(
        ("elementwise", name), is_activation
    ):
        return arrays.map_elementwise(lambda x: evaluate_arbitrary((key, index), (x, *parameters)), inputs[0])
    entries += parameters + evaluate_hidden_inputs(state, name, index, scope)
    if not state.context.shapes.has_arrays:
        return evaluate_arbitrary((key, index), entries)
    ranks = (0, 1, 2) if BOLD not in name else (2, 1, 0) if name[0].isupper() else (1, 0, 2)
    lengths = [len(state.point.span)] * state.interpretation.choose(("rank", name, "call"), ranks)
    state.trace.guessed_shapes.append(name)
    values = [
        evaluate_arbitrary((key, index + (k,) * bool(lengths)), entries)
        for k in range(len(state.point.span) ** len(lengths))
    ]
    return state.build_array(values, lengths)


def evaluate_label_parameters(
    state: State, name: str, label: str, scope: Scope
) -> tuple[str, tuple[Value, ...]]:
    """Return `name` without the step's variables in its label, and the values of those variables.

    p_θ and p are then one function, of which only the first varies with θ.
    """
    key, values = strip_bold(name), list[Value]()
    for variable in state.context.variables:
        letter = strip_bold(get_letter(variable))
        if letter and not letter.isascii():
            key = key[0] + key[1:].replace(letter, "").rstrip("_^")
            inner = scope if letter in label else state.root
            values += arrays.list_entries(state.evaluate(symbol(get_letter(variable)), inner))
    return key, tuple(values)


def evaluate_opaque(state: State, node: Node, scope: Scope) -> Value:
    """Evaluate an uninterpreted subexpression as an arbitrary function of its bound and varying symbols."""
    error, *symbols = node.args
    names = [strip_bold(each.name) for each in symbols]
    state.add_guess(f"`{node.name[:60]}` could not be parsed: {error.name}" if error.name else "")
    bindings = tuple((scope.indices.get(name), scope.outcomes.get(name)) for name in names)
    varying = {
        strip_bold(get_letter(variable)) for variable in state.context.variables
    } | scope.arguments.keys()
    values = [state.evaluate(each, scope) for each in symbols if strip_bold(each.name) in varying]
    inputs = tuple(entry for value in values for entry in arrays.list_entries(value))
    key = (node.name, bindings, state.point.number)
    ranks = (0, 1, 2) if state.context.shapes.has_arrays else (0,)
    if any(each.name != name for each, name in zip(symbols, names, strict=True)):
        ranks = (1, 2, 0)
    lengths = [len(state.point.span)] * state.interpretation.choose(("rank", node.name), ranks)
    return state.build_array(
        [evaluate_arbitrary((key, k), inputs) for k in range(len(state.point.span) ** len(lengths))], lengths
    )
