"""Run the variations after a search over values has passed, and apply the policy to what they observe."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.calling.problem import Problem
from derivs.checker.deciding.failure import Failure
from derivs.checker.runner import CheckRunner
from derivs.checker.sampling import options
from derivs.checker.sampling.calls import Argument
from derivs.checker.search import ExampleSearch
from derivs.checker.types import VARIATIONS, ContractViolation, UserCodeError
from derivs.checker.varying import arguments, indices, layouts, order, shapes, state
from derivs.checker.varying.observation import Observation, Severity
from derivs.checker.varying.passes import Passes
from derivs.checker.varying.prober import Prober

# If the search over values has used up `time_budget`, the variations get this fraction of it on top.
OVERTIME_FRACTION = 0.25
GENERIC_DRAW_COUNT = 2  # Attempts to draw values at which f is differentiable.

_BY_ARGUMENTS: dict[str, Callable[[Prober], Iterator[Observation]]] = {
    "flags": arguments.search_flags,
    "arguments": arguments.search_arguments,
    "indices": indices.search_indices,
    "shapes": shapes.search_shapes,
}
# These keep the values of the call, so they stay within `inputs`.
_BY_PASSES: dict[str, Callable[[Passes], Iterator[Observation]]] = {
    "state": state.search_state,
    "layouts": layouts.search_layouts,
    "order": order.search_order,
}
assert {*_BY_ARGUMENTS, *_BY_PASSES} == set(VARIATIONS)


@dataclass(frozen=True)
class VariedFailure:
    failure: Failure
    variation: str
    observation: Observation


@dataclass
class VariationResult:
    """`unfinished` are the variations that a limit stopped, or that found no call to start from."""

    assumptions: dict[str, None] = field(default_factory=dict)
    varied_failure: VariedFailure | None = None
    unfinished: list[str] = field(default_factory=list)
    is_cut_short: bool = False


class VariedCallSearch(ExampleSearch):
    """Shrinks the values of a varied call. Nothing is stored, since the same variations find it again."""

    def shrink(self, failure: Failure) -> Failure:
        is_exact = self.runner.problem.inputs is not None or failure.sample.error or failure.vectors
        return failure if is_exact else super().shrink(failure)

    def encode_replay(self, failure: Failure) -> None:
        return None


def _select_variations(runner: CheckRunner) -> list[str]:
    config, inputs = runner.config, runner.problem.inputs
    if config.vary is not None:
        return [name for name in (*_BY_PASSES, *_BY_ARGUMENTS) if name in config.vary]
    if config.max_examples == 1 and not isinstance(inputs, list):
        return []
    return [*_BY_PASSES, *(_BY_ARGUMENTS if inputs is None else ())]


def search_variations(runner: CheckRunner, is_cut_short: bool) -> VariationResult:
    result = VariationResult(unfinished=_select_variations(runner))
    if not result.unfinished:
        return result
    if is_cut_short:
        runner.budget.restart(OVERTIME_FRACTION * runner.config.time_budget)
    try:
        prober = _make_prober(runner)
        while prober and result.unfinished and not result.varied_failure:
            _run_variation(result.unfinished[0], prober, result)
            del result.unfinished[0]
    except BudgetExceeded:
        result.is_cut_short = True
    finally:
        if runner.problem.torch_rule and not result.varied_failure:
            runner.problem.torch_rule.forget_outputs()
    return result


def _run_variation(name: str, prober: Prober, result: VariationResult) -> None:
    for observation in _observe(name, prober):
        severity, probe = observation.severity, observation.probe
        if severity is Severity.FAULT or (severity is Severity.MISMATCH and prober.is_explicit):
            if failure := prober.confirm_failure(probe):
                result.varied_failure = VariedFailure(failure, name, observation)
                return
        elif observation.assumption:
            result.assumptions[observation.assumption] = None


def _observe(name: str, prober: Prober) -> Iterator[Observation]:
    if name in _BY_ARGUMENTS:
        yield from _BY_ARGUMENTS[name](prober)
    elif sample := prober.evaluate_sample(prober.call.args):
        # These need `autograd.grad`, which reentrant checkpointing does not support.
        with suppress(UserCodeError, ContractViolation):
            yield from _BY_PASSES[name](Passes(prober, sample))


def _make_prober(runner: CheckRunner) -> Prober | None:
    """A prober that starts from a call which passes, and whose values hide as little as possible."""
    problem, first = runner.problem, runner.statistics.first_sample
    if first is None:
        return None
    bound: BoundFunction = first.bound
    if problem.inputs is not None:
        samples = [each.sample for each in runner.calibrations.values() if each.sample]
        bound = max(samples, key=lambda sample: sample.x.size, default=first).bound
    prober = Prober(runner, runner.get_calibration(bound), bound.args)
    is_exact = problem.inputs is not None or runner.config.max_examples == 1
    if not is_exact and prober.call.entry_count <= tolerances.LARGE_ENTRY_COUNT:
        for _ in range(GENERIC_DRAW_COUNT):
            searched = (each for each in prober.call.arguments if each.is_searched and not each.is_fixed)
            generic = prober.call.replace({each: _draw_generic(prober, each) for each in searched})
            if prober.probe(generic).has_passed:
                prober.start_from(generic)
                break
    defaults = () if problem.inputs is not None else _get_defaults(problem, len(bound.args))
    if defaults and prober.probe((*prober.call.args, *defaults)).has_passed:
        prober.start_from((*prober.call.args, *defaults))
    return prober


def _draw_generic(prober: Prober, argument: Argument) -> Any:
    """An example of zeros or ones would hide a missing factor or term at the varied calls."""
    if argument.array is not None:
        return argument.convert(prober.resizer.draw_array(argument, argument.shape))
    if isinstance(argument.value, int | float) and argument.value in (0, 1):
        return options.list_floats(argument.value)[0]
    return argument.value


def _get_defaults(problem: Problem, given_count: int) -> tuple[Any, ...]:
    """The simple default values that follow the example's arguments, where f and df have the same ones."""
    if problem.hidden_arg_count or problem.reference or problem.entry not in ("check", "check_rule"):
        return ()
    functions = [
        getattr(each, "forward", getattr(each, "fun", each)) for each in problem.given if callable(each)
    ]
    try:
        signatures = [inspect.signature(function).parameters for function in functions]
    except (TypeError, ValueError):
        return ()
    defaults = []
    for name in problem.names[given_count:]:
        values = [
            parameters[name].default if name in parameters else inspect.Parameter.empty
            for parameters in signatures
        ]
        is_simple = all(type(value) in (bool, int, float, str, type(None)) for value in values)
        if not (is_simple and len(set(values)) == 1):
            break
        defaults.append(values[0])
    return tuple(defaults)
