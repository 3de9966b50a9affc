"""Expectations, densities, integrals over a whole domain and optima, on a finite sample space.

Each bound or random variable takes three random values, its outcomes. An identity that holds for every
measure, such as linearity, the product rule or the log-derivative trick, holds for this one. A property of a
particular distribution does not, so a mismatch here is never conclusive by itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from derivs.derivations.document.notation import get_letter, list_event_values, strip_bold
from derivs.derivations.evaluation.calls import evaluate_label_parameters
from derivs.derivations.evaluation.lookup import find_definition
from derivs.derivations.evaluation.point import evaluate_arbitrary
from derivs.derivations.evaluation.scope import Scope
from derivs.derivations.evaluation.state import State
from derivs.expressions import arrays, reals
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import InterpretationError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import mp
from derivs.expressions.tree import EMPTY, Node, get_base, is_constant, is_name, list_symbols, walk

OUTCOMES = (1, 2, 3)  # with two, every function of a variable would be affine in it
_MIXTURE_COMPONENTS = (0, 1)  # two make all variables dependent
_MAX_BOUND_VARIABLES = 3  # more would take 81 or more evaluations of the body, so they share outcomes
_MODEL_GUESS = "it was tested for an arbitrary distribution, and may rest on a property of this one"


def iterate_outcomes(names: Sequence[str], scope: Scope) -> Iterator[Scope]:
    """Yield a scope for each combination of outcomes. A name used as a subscript counts its outcomes."""
    names = [strip_bold(name) for name in names]
    is_joint = len(names) > _MAX_BOUND_VARIABLES
    for outcomes in (
        [(k,) * len(names) for k in OUTCOMES] if is_joint else product(OUTCOMES, repeat=len(names))
    ):
        bindings = dict(zip(names, outcomes, strict=True))
        yield scope.bind_outcomes({name: (k,) for name, k in bindings.items()}).bind_indices(bindings)


def sum_values(values: Iterable[Value]) -> Value:
    return reduce(arrays.add, values, mp.zero)


def integrate_over_domain(state: State, node: Node, scope: Scope) -> Value:
    state.add_guess(_MODEL_GUESS)
    return sum_values(
        state.evaluate(node.args[0], inner) for inner in iterate_outcomes([node.args[1].name], scope)
    )


def evaluate_expectation(state: State, node: Node, scope: Scope) -> Value:
    state.add_guess(_MODEL_GUESS)
    scopes, weights = _build_distribution(state, node, scope)
    total = mp.fsum(weights)

    def compute_mean(values: Iterable[Value]) -> Value:
        return sum_values(value * weight for value, weight in zip(values, weights, strict=True)) / total

    operands = node.args[0].args if node.args[0].kind == "row" else node.args[:1]
    columns = [[state.evaluate(operand, inner) for inner in scopes] for operand in operands]
    if node.name == "E" and len(columns) == 1:
        return compute_mean(columns[0])
    centered = [
        [value - mean for value in column]
        for column, mean in zip(columns, map(compute_mean, columns), strict=True)
    ]
    pairs = zip(centered[0], centered[-1], strict=True)
    return compute_mean(arrays.multiply([a, arrays.transpose(b)], "", state.interpretation) for a, b in pairs)


def _build_distribution(state: State, node: Node, scope: Scope) -> tuple[list[Scope], list[Value]]:
    """Return the outcomes of an expectation and their weights, which need not be normalized."""
    body, variables, distribution, conditions = node.args
    expectations = [each for each in state.context.nodes if each.kind == "expectation"]
    subscripts = {each.args[1:3] for each in expectations if each.args[1].args}
    if not variables.args and distribution == EMPTY and len(subscripts) == 1:
        variables, distribution = subscripts.pop()  # the subscript is often written only once
    sources = {strip_bold(name) for name in (*state.context.get_sources(body), *list_symbols(body))}
    names = [strip_bold(name) for name in list_symbols(variables)]
    if sources.isdisjoint(names):  # as in E_q, whose subscript names the distribution
        density = _find_density(state, None, names[0]) if len(names) == 1 and distribution == EMPTY else None
        if density is None:
            return _build_implicit_distribution(
                state, node, to_text(variables) + to_text(distribution), scope
            )
        names = _list_event_names(density)
    elif distribution.kind == "probability":
        density = distribution
    else:
        density = _find_density(state, names, get_letter(distribution) if is_name(distribution) else "")
    scopes = list(iterate_outcomes(names, scope))
    if density and not conditions.args and state.interpretation.choose_flag("density of expectation", True):
        weights = [state.evaluate(density, inner) for inner in scopes]
        if not any(map(arrays.get_shape, weights)):
            return scopes, weights
    has_rivals = len(subscripts) > len({subscript[0] for subscript in subscripts})
    label = get_letter(distribution)[:1] if has_rivals else ""
    draw = state.point.draw_uniform
    return scopes, [mp.fprod(draw((name, label), inner.outcomes[name]) for name in names) for inner in scopes]


def _list_event_names(density: Node) -> list[str]:
    return [strip_bold(get_letter(value)) for value in list_event_values(density)]


def _find_density(state: State, names: list[str] | None, head: str) -> Node | None:
    """Find the density in the step that has the letter of `head` and is over `names`, if they are given."""
    for node in state.context.nodes:
        has_letter = node.kind == "probability" and get_letter(node).startswith(head[:1])
        if has_letter and (names is None or sorted(names) == sorted(_list_event_names(node))):
            return node
    return None


def _build_implicit_distribution(
    state: State, node: Node, key: str, scope: Scope
) -> tuple[list[Scope], list[Value]]:
    """Without a bound variable, the random symbols are those that never occur outside an expectation.

    A conditioning variable depends only on the first of two outcomes, which a conditional expectation fixes.
    """
    context = state.context
    expectations = [each for each in context.nodes if each.kind == "expectation"]
    conditioning = {strip_bold(name) for each in expectations for name in list_symbols(each.args[3])}
    given = [strip_bold(name) for name in list_symbols(node.args[3])]
    free = {strip_bold(name) for name in context.get_sources(node.args[0]) if not context.is_defined(name)}
    free = {name for name in free if not context.is_size(name)} - {"e", "π", "I"} - scope.indices.keys()
    random = free - context.nonrandom_names
    if not any(
        set(map(strip_bold, context.get_sources(each.args[0]))) - context.nonrandom_names
        for each in expectations
    ):
        random = {name for name in free if name.isupper()} or free  # as in X - E[X]
    capitals = {name for name in random if name[0].isupper()}
    if (
        capitals
        and capitals != random
        and state.interpretation.choose_flag("only capitals are random", False)
    ):
        random = capitals
    if not conditioning:
        outcomes: list[tuple[int, ...]] = [(k,) for k in OUTCOMES]
    elif given:
        outcomes = [(scope.outcomes.get(given[0], (0,))[0], k) for k in OUTCOMES]
    else:
        outcomes = list(product(OUTCOMES[:2], OUTCOMES))
    scopes = [
        scope.bind_outcomes(
            dict.fromkeys(sorted(random - conditioning), outcome)
            | dict.fromkeys(() if given else sorted(conditioning), outcome[:1])
        )
        for outcome in outcomes
    ]
    return scopes, [state.point.draw_uniform(("weight", key), outcome) for outcome in outcomes]


class Event(NamedTuple):
    """A variable takes a value. `support` holds all the values over which its density sums to 1."""

    variable: tuple
    value: tuple[Value, ...]
    support: list[tuple[Value, ...]]


def _split_event(event: Node) -> tuple[Node, Node]:
    is_equation = event.kind == "compare" and event.name == "="
    return (event.args[0], event.args[1]) if is_equation else (event, event)


def evaluate_probability(state: State, node: Node, scope: Scope) -> Value:
    """Evaluate p(A | B) as J(A, B)/J(B), unless the document defines it.

    J is a mixture of product distributions, so it obeys the product rule, Bayes' rule and marginalization.
    """
    call, *arguments = node.args
    name, upper, lower = state.resolve_indices(call.args[0], scope)
    if find_definition(state, name, upper + lower, scope, call.args[1:]):
        return state.evaluate(call, scope)
    state.add_guess(_MODEL_GUESS)
    head = name.partition("⟨")[0]
    event_count = len(node.name.partition(";")[0]) + 1
    label = head[1:] + "".join(list_symbols(*arguments[event_count:]))
    key, parameters = evaluate_label_parameters(state, {"P": "p", "Pr": "p"}.get(head, head), label, scope)
    events = [_evaluate_event(state, argument, scope) for argument in arguments[:event_count]]
    conditions = events[node.name.index("|") + 1 :] if "|" in node.name[: event_count - 1] else []
    state.evaluator.budget.spend(4 * len(events))

    def compute_joint(selected: list[Event]) -> Value:
        total = mp.zero
        for component in _MIXTURE_COMPONENTS:
            term = mp.mpf(1) / len(_MIXTURE_COMPONENTS)
            for variable, value, support in {event[:2]: event for event in selected}.values():
                factor = (key, upper + lower, component, variable)
                term *= evaluate_arbitrary(factor, value + parameters)
                term /= mp.fsum(evaluate_arbitrary(factor, each + parameters) for each in support) or 1
            total += term
        return total

    return compute_joint(events) / compute_joint(conditions)


def _evaluate_event(state: State, event: Node, scope: Scope) -> Event:
    subject, value = _split_event(event)
    if value.kind == "compare" or value.kind == "opaque":  # an event such as x > 0, which is not modelled
        names = [strip_bold(name) for name in list_symbols(value)]
        return Event(
            (to_text(value), *((scope.indices.get(n), scope.outcomes.get(n)) for n in names)), (), []
        )
    entries = tuple(arrays.list_entries(state.evaluate(value, scope)))
    is_counted = subject.name in scope.indices and subject.name not in scope.outcomes
    if not is_name(subject) or is_counted:
        variable: tuple = ()
    else:
        name, upper, lower = state.resolve_indices(subject, scope)
        variable = (strip_bold(name).lower(), *upper, *lower)
    if is_name(value) and (
        strip_bold(get_letter(value)) in scope.outcomes or not all(map(mp.isint, entries))
    ):
        scopes = iterate_outcomes([get_base(value).name], scope)
        return Event(
            variable, entries, [tuple(arrays.list_entries(state.evaluate(value, inner))) for inner in scopes]
        )
    is_binary = (is_constant(value) and entries[0] in (0, 1)) or "binary" in state.context.get_properties(
        get_letter(subject)
    )
    return Event(variable, entries, [(mp.mpf(k),) for k in ((0, 1) if is_binary else state.point.span)])


def evaluate_optimum(state: State, node: Node, scope: Scope) -> Value:
    """Evaluate a minimum over the outcomes. For an argmin, evaluate a fingerprint of the objective instead.

    The fingerprint is invariant under a shift and a positive scale, and optionally a logarithm or a square.
    """
    state.add_guess("an optimum was compared through its objective only")
    body, variables = node.args
    names, sources = list_symbols(variables), sorted(state.context.get_sources(body))
    if set(map(strip_bold, names)).isdisjoint(map(strip_bold, sources)):
        names = [
            name for name in sources if not (state.context.is_defined(name) or state.context.is_size(name))
        ]
    scopes = [next(iterate_outcomes([], scope))] if not names else list(iterate_outcomes(names[:1], scope))
    scopes = [
        inner.bind_outcomes(dict.fromkeys(map(strip_bold, names), (k,))) for k, inner in enumerate(scopes, 1)
    ]
    values = [state.evaluate(body, inner) for inner in scopes]
    if node.name == "variation":
        return arrays.subtract(values[0], values[-1])
    if any(arrays.get_shape(value) or isinstance(value, mp.mpc) for value in values):
        raise InterpretationError("the objective of an optimum is not a real number")
    if node.name in ("min", "max"):
        return min(values) if node.name == "min" else max(values)
    operators = {each.name for each in walk(body) if each.kind == "call"}
    transforms = ["identity", *(["log"] if "log" not in operators else []), "square"]
    match state.interpretation.choose(
        ("objective", node.args[0] in walk(state.context.trees[0])), transforms
    ):
        case "log":
            values = [reals.apply_builtin("log", value) for value in values]
        case "square":
            values = [value * value for value in values]
    changes = [(value - values[0]) * (1 if node.name == "argmin" else -1) for value in values[1:]]
    if not any(changes):
        raise InterpretationError(f"nothing says how the objective depends on {to_text(variables)}")
    return mp.fdot(changes, (1, mp.e)) / mp.sqrt(mp.fdot(changes, changes))
