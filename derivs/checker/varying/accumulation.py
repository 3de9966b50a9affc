"""Part of the variation "shapes": a 16-bit accumulator shows only in a long sum of terms with one sign."""

from collections.abc import Iterator

import numpy as np

from derivs.checker.sampling import dimensions
from derivs.checker.sampling.dimensions import Dimension
from derivs.checker.statistics import RunStatistics
from derivs.checker.types import CalibrationError
from derivs.checker.varying.observation import Observation, get_severity
from derivs.checker.varying.passes import Passes
from derivs.checker.varying.probe import Probe, Status
from derivs.checker.varying.prober import Prober

# A sum of ones stops growing at 256 in bfloat16, and at 2,048 in float16.
ROW_COUNT = 4096
MAX_ENTRY_COUNT = 2**21
MAX_DIMENSION_COUNT = 2


def search_accumulation(prober: Prober, candidates: list[Dimension]) -> Iterator[Observation]:
    """Lengthen each dimension that some gradient is summed over, and use a cotangent of ones."""
    searched = {each for each in prober.call.arguments if each.is_searched}
    summed = [each for each in candidates if searched - {axis.argument for axis in each.axes}]
    summed.sort(key=lambda dimension: max(axis.position for axis in dimension.axes))
    for dimension in summed[:MAX_DIMENSION_COUNT]:
        sizes = {dimension: -(-ROW_COUNT // dimension.size) * dimension.size}
        if dimensions.count_entries(prober.call, sizes) > MAX_ENTRY_COUNT or dimension.size >= ROW_COUNT:
            continue
        arrays = prober.resizer.draw_arrays(sizes)
        if arrays is None:
            continue
        arrays = {
            each: np.abs(x) if each.is_searched and each.domain.free else x for each, x in arrays.items()
        }
        args = prober.resizer.build_args(sizes, arrays)
        bound = prober.bind_calibrated(args) if prober.accepts(args) else None
        if bound is None:
            continue
        if bound.cotangent is not None:
            bound = bound.with_cotangent(np.ones(bound.cotangent.size))
        statistics = RunStatistics()
        try:
            if prober.runner.get_calibration(bound).native:
                prober.runner.check_native_precision(bound, bound.example[None], statistics)
            else:
                prober.runner.probe_input(bound, bound.example, statistics, is_brief=True)
        except CalibrationError:
            continue
        failure = statistics.failure
        if failure and failure.verdict == "unstable":
            trigger = f"{dimension} is {sizes[dimension]:,} and the cotangent is all ones"
            assumption = f"{dimension} is too short for a 16-bit sum over it to lose accuracy"
            severity = get_severity(_has_custom_rule(prober))
            yield Observation(Probe(Status.MISMATCH, args, failure), severity, assumption, trigger)


def _has_custom_rule(prober: Prober) -> bool:
    """Some of PyTorch's own CPU kernels accumulate in 16 bits, which a caller can only know about."""
    if not prober.problem.torch_rule:
        return True
    from derivs.checker.varying.torch_passes import has_custom_backward

    sample = prober.evaluate_sample(prober.call.args)
    return sample is None or has_custom_backward(Passes(prober, sample).run_forward(sample.x).value)
