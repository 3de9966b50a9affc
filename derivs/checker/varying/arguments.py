"""The variations "flags" and "arguments": other values of the arguments that are not differentiated."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from derivs.checker.frontends import to_numpy
from derivs.checker.sampling import options
from derivs.checker.sampling.calls import Argument, convert_arrays
from derivs.checker.sampling.dimensions import CONTROL_COUNT
from derivs.checker.varying.observation import Observation, Severity, get_severity
from derivs.checker.varying.probe import Probe
from derivs.checker.varying.prober import Prober, are_outputs_equal

MAX_ARGUMENT_COUNT = 8  # Arguments of each kind that are varied one by one.


def _probe_with(prober: Prober, argument: Argument, value: Any) -> Probe:
    return prober.probe(prober.call.replace({argument: value}))


def _probe_first_accepted(prober: Prober, argument: Argument, values: Iterable[Any]) -> tuple[Probe, Any]:
    for value in values:
        probe = _probe_with(prober, argument, value)
        if not probe.is_rejected:
            return probe, value
    return prober.probe(None), None


def search_flags(prober: Prober) -> Iterator[Observation]:
    constants = prober.call.constants
    flags = [each for each in constants if options.is_flag(each)][:MAX_ARGUMENT_COUNT]
    has_failure = False
    for flipped in [[flag] for flag in flags] + [flags] * (len(flags) > 1):
        if has_failure and len(flipped) > 1:
            break
        changes = {flag: type(flag.value)(not flag.value) for flag in flipped}
        probe = prober.probe(prober.call.replace(changes))
        trigger = " and ".join(f"{flag.name} is {not flag.value}" for flag in flipped)
        if probe.has_passed:
            prober.passing_options[trigger] = changes
        elif probe.has_failed:
            has_failure = True
            assumption = " or ".join(f"{flag.name} is {bool(flag.value)}" for flag in flipped)
            is_fault = prober.is_rule and probe.is_silent and not _is_gradient_option(prober, flipped, probe)
            yield Observation(probe, get_severity(is_fault), assumption, trigger)
    for argument in [each for each in constants if type(each.value) is str][:MAX_ARGUMENT_COUNT]:
        yield from _search_choices(prober, argument)
    for mask in [each for each in constants if each.array is not None and each.array.dtype == bool]:
        if mask.numbers.all() or not mask.numbers.any():
            array = mask.numbers.copy()
            array.flat[-1] = not array.flat[-1]
            if (probe := _probe_with(prober, mask, mask.convert(array))).has_failed:
                assumption, trigger = (
                    f"{mask.name} is all {mask.numbers.all()}",
                    f"{mask.name} contains {array.flat[-1]}",
                )
                yield Observation(
                    probe, get_severity(prober.is_rule and probe.is_silent), assumption, trigger
                )


def _is_gradient_option(prober: Prober, flags: list[Argument], probe: Probe) -> bool:
    """A flag that the example omits and that changes only the gradient, such as `scale_grad_by_freq`."""
    is_omitted = any(flag.path[0] >= len(prober.problem.args) for flag in flags)
    return is_omitted and are_outputs_equal(prober.evaluate_forward(probe.args), prober.example_outputs)


def _search_choices(prober: Prober, argument: Argument) -> Iterator[Observation]:
    """A string is a flag if the rule's own code branches on it, and not merely passes it to a library."""
    named_choices = options.find_named_choices(argument.name, prober.problem.reachable)
    seen = [prober.example_outputs]
    for choice in options.list_choices(argument.value, named_choices):
        outputs = prober.evaluate_forward(prober.call.replace({argument: choice}))
        if choice not in named_choices and any(are_outputs_equal(outputs, each) for each in seen):
            continue  # The code does not know this value, and takes the branch of another.
        seen.append(outputs)
        probe, trigger = _probe_with(prober, argument, choice), f"{argument.name} is {choice!r}"
        if probe.has_passed:
            prober.passing_options[trigger] = {argument: choice}
        elif probe.has_failed:
            severity = get_severity(prober.is_rule and probe.is_silent and bool(named_choices))
            assumption = f"{argument.name} is not {choice!r}"
            yield Observation(probe, severity, assumption, trigger)


def search_arguments(prober: Prober) -> Iterator[Observation]:
    constants = prober.call.constants
    for argument in [each for each in constants if options.get_float(each) is not None][:MAX_ARGUMENT_COUNT]:
        yield from _search_float(prober, argument)
    yield from _search_arrays(prober)
    if prober.is_opaque or prober.is_explicit:
        return  # Opaque code may take an integer as a size, and an optional array as a pointer.
    for argument in [each for each in constants if each.is_integer][:MAX_ARGUMENT_COUNT]:
        yield from _search_integer(prober, argument)
    if prober.is_rule and not prober.is_jax:
        for argument in [each for each in constants if each.value is None][:MAX_ARGUMENT_COUNT]:
            yield from _search_optional(prober, argument)


def _search_float(prober: Prober, argument: Argument) -> Iterator[Observation]:
    old = options.get_float(argument)
    assert old is not None
    values = (options.convert_number(argument, number) for number in options.list_floats(old))
    probe, value = _probe_first_accepted(prober, argument, values)
    if probe.has_passed and old == 0:  # 0 turns a feature off, as a flag does.
        prober.passing_options[f"{argument.name} is not 0"] = {argument: value}
    elif probe.has_failed:
        new = float(to_numpy(value).item())
        is_fault = (
            old == 1
            and probe.is_silent
            and (
                (prober.is_rule and argument.array is None)
                or probe.lacks_factor(new)
                or prober.has_same_claim(probe)
            )
        )
        yield Observation(
            probe, get_severity(is_fault), f"{argument.name} is {old:g}", f"{argument.name} is not {old:g}"
        )


def _search_integer(prober: Prober, argument: Argument) -> Iterator[Observation]:
    old = int(argument.value)
    values = (type(argument.value)(number) for number in options.list_integers(old))
    probe, new = _probe_first_accepted(prober, argument, values)
    if probe.has_failed:
        is_fault = old == 1 and new == 2 and probe.is_silent and probe.lacks_factor(new, powers=(1, -1))
        severity = Severity.FAULT if is_fault else Severity.ADVISORY
        yield Observation(probe, severity, f"{argument.name} is {old}", f"{argument.name} is not {old}")


def _search_optional(prober: Prober, argument: Argument) -> Iterator[Observation]:
    """In place of None: a float, then weights and masks in the shapes that the call suggests."""
    template = next((each for each in prober.call.arrays if each.is_searched), None)
    if template is None:
        return
    leading = list(dict.fromkeys(each.shape[-2] for each in prober.call.arrays if len(each.shape) > 1))
    shapes = [template.shape[-1:], template.shape[:1], template.shape]
    if leading:  # the shape of an attention mask
        shapes.append((leading[0], leading[-1]))
    weights = [
        template.convert(prober.rng.uniform(0.5, 1.5, shape)).detach() for shape in dict.fromkeys(shapes)
    ]
    for value in [options.FLOAT_FACTOR, *weights, *(each >= each.median() for each in weights)]:
        outputs = prober.evaluate_forward(prober.call.replace({argument: value}))
        if outputs is not None and not are_outputs_equal(outputs, prober.example_outputs):
            if (probe := _probe_with(prober, argument, value)).is_silent:
                yield Observation(probe, Severity.ADVISORY, f"{argument.name} is None", "")
            return


def _search_arrays(prober: Prober) -> Iterator[Observation]:
    """Draw the constant arrays without their structure, and name the weakest one that the claim needs."""
    call, resizer = prober.call, prober.resizer
    arrays = [
        each for each in call.constants if each.shape and each.numbers.size > 1 and not each.is_index_array
    ]

    def draw_unstructured(argument: Argument) -> np.ndarray:
        if argument.numbers.dtype == bool:
            return prober.rng.permutation(argument.numbers.ravel()).reshape(argument.shape)
        return resizer.draw_array(argument, argument.shape, ())

    drawn = {argument: draw_unstructured(argument) for argument in arrays}
    if len(arrays) > 1 and prober.probe(call.replace(convert_arrays(drawn))).has_passed:
        return
    unexplained: dict[str, Probe] = {}
    for argument in arrays[:MAX_ARGUMENT_COUNT]:
        structures = resizer.get_structures(argument)
        # If the forward pass rejects arbitrary values, it may accept those with part of the structure.
        prefixes = (
            resizer.draw_array(argument, argument.shape, structures[: n + 1]) for n in range(len(structures))
        )
        candidates = (argument.convert(array) for part in ([drawn[argument]], prefixes) for array in part)
        probe, _ = _probe_first_accepted(prober, argument, candidates)
        if not probe.has_failed:
            continue
        for subset in [[each] for each in structures] + [structures] * (len(structures) > 1):
            draws = (resizer.draw_array(argument, argument.shape, subset) for _ in range(CONTROL_COUNT))
            if all(_probe_with(prober, argument, argument.convert(array)).has_passed for array in draws):
                condition = f"{argument.name} {subset[-1].description}"
                yield Observation(probe, Severity.MISMATCH, condition, f"it does not hold that {condition}")
                break
        else:
            unexplained[argument.name] = probe
    if unexplained:
        (first, probe), *others = unexplained.items()
        subject = " and ".join(filter(None, [", ".join(list(unexplained)[:-1]), list(unexplained)[-1]]))
        assumption = f"{subject} {'keep their' if others else 'keeps its'} values"
        yield Observation(probe, Severity.MISMATCH, assumption, f"{first} has other values")
