"""Choose the method for a sample in narrow floats: comparison with float64, or integration."""

import numpy as np

from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.deciding import integral, precision
from derivs.checker.deciding.failure import Failure, Outcome
from derivs.checker.references.cache import TraceCache
from derivs.checker.tolerances import FLOAT64_EPS
from derivs.checker.types import Agreement, ContractViolation, SkipReason
from derivs.verdict import Verdict


def has_autodiff(sample: Sample, traces: TraceCache) -> bool:
    return sample.signature.wide_f is not None and traces.can_differentiate(sample)


def _align_cotangent(sample: Sample) -> Sample | None:
    """The sample with a cotangent that follows the output.

    A term that projects the cotangent on the output, as in a softmax or a norm, is small for a random one.
    """
    cotangent, outputs = sample.bound.cotangent, sample.raw_outputs
    if cotangent is None or cotangent.size == 1:
        return None
    standardized = (outputs / (outputs.std() or 1.0)).clip(-3, 3)
    aligned = (
        cotangent / 2 + np.round(16 * standardized) / 16
    )  # Multiples of 1/64 below 4 are exact in 16 bits.
    return evaluate_sample(sample.bound.with_cotangent(aligned), sample.x)


def probe_16_bit(sample: Sample, traces: TraceCache, rng: np.random.Generator, is_ordinary: bool) -> Outcome:
    if isinstance(sample.error, ContractViolation):
        return Failure(Verdict.WRONG, sample.error.kind, sample)

    def probe(each: Sample) -> Outcome:
        if has_autodiff(each, traces):
            return precision.PrecisionCheck(each, traces, rng).decide()
        return integral.probe_by_integration(each, is_ordinary, rng)

    first = probe(sample)
    aligned = _align_cotangent(sample) if is_ordinary and not isinstance(first, Failure) else None
    second = probe(aligned) if aligned else first
    if isinstance(second, Failure) or (isinstance(second, SkipReason) and second.is_dismissal):
        return second
    if isinstance(first, Agreement) and isinstance(second, Agreement):
        return min(first, second, key=lambda agreement: agreement.resolution)
    return second if isinstance(first, SkipReason) and not first.is_dismissal else first


def is_explained_by_rounding(sample: Sample, traces: TraceCache, rng: np.random.Generator) -> bool:
    """Whether a float32 mismatch needs no examination, since f is inaccurate or the whole vectors agree."""
    signature = sample.signature
    if signature.wide_f is None:
        return False
    if not precision.is_forward_accurate(sample, sample):
        return True
    # Far from the example most gaps are rounding, which whole vectors show at less cost.
    if (
        signature.df_eps == FLOAT64_EPS
        or precision.has_moderate_size(sample)
        or not has_autodiff(sample, traces)
    ):
        return False
    return not isinstance(precision.PrecisionCheck(sample, traces, rng).decide(), Failure)
