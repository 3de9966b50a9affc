"""The outcome at one varied call, and two central differences that settle most calls in five evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.sample import Sample, draw_dense_steps
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.deciding.failure import Failure
from derivs.checker.deciding.probes import align_step
from derivs.checker.types import ContractViolation

# The steps of the central differences, in units of eps**(1/3). The second suits a float64 function that is
# noisy, or a narrower one that is sharply curved.
WIDE_STEPS, NARROW_STEPS = (1.0, 16.0), (1.0, 0.25)


class Status(Enum):
    REJECTED = auto()  # The forward pass raises, or is not finite.
    UNDECIDED = auto()
    PASSED = auto()
    MISMATCH = auto()
    NON_FINITE = auto()
    ERROR = auto()  # The derivative raises, or has the wrong shape.


@dataclass(frozen=True)
class Probe:
    """`claimed` and `expected` are derivatives along `direction`. `failure` is set once it is confirmed."""

    status: Status
    args: tuple[Any, ...] = ()
    failure: Failure | None = None
    sample: Sample | None = None
    direction: np.ndarray | None = None
    claimed: Any = np.nan
    expected: Any = np.nan
    violation: ContractViolation | None = None  # if two results of the user's code contradict each other

    @property
    def is_rejected(self) -> bool:
        return self.status is Status.REJECTED

    @property
    def has_passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def is_silent(self) -> bool:
        """Whether it has failed, and nothing would tell the caller so."""
        return self.status in (Status.MISMATCH, Status.NON_FINITE)

    @property
    def has_failed(self) -> bool:
        return self.is_silent or self.status is Status.ERROR

    def lacks_factor(self, factor: float, powers: Sequence[float] = (1, -1, 2, -2, 0.5, -0.5)) -> bool:
        """Whether the true derivative is the claimed one times a power of `factor`."""
        atol = tolerances.MAX_DECIDABLE_RTOL * np.abs(self.expected).max()
        return any(np.abs(self.claimed * factor**power - self.expected).max() < atol for power in powers)


def screen_sample(sample: Sample, rng: np.random.Generator) -> Probe | None:
    """The outcome, if central differences leave no doubt."""
    if sample.error is not None:
        return Probe(Status.ERROR, sample.bound.args, sample=sample)
    eps, args = max(sample.signature.f_eps, sample.signature.df_eps), sample.bound.args
    step = draw_dense_steps(sample.inputs, sample.x[None], rng)[0]
    direction = sample.project(align_step(sample, step))
    claimed, scale = sample.apply_claim(direction), np.nan_to_num(sample.sum_terms(direction), posinf=0.0)
    claim = Estimate(claimed, tolerances.CLAIM_ROUNDING_ULPS * eps * scale)
    noise, estimates = sample.estimate_rounding(direction), []
    for step_size in eps ** (1 / 3) * np.array(WIDE_STEPS if eps == tolerances.FLOAT64_EPS else NARROW_STEPS):
        ahead, behind = (sample.bound.evaluate(sample.x + side * step_size * direction) for side in (1, -1))
        estimates.append(Estimate((ahead - behind) / (2 * step_size), noise / step_size))
        comparison = compare_estimates(
            claim, estimates[-1], max(tolerances.OPAQUE_RTOL, step_size**2) * scale
        )
        if comparison.agrees.all():
            is_resolved = (comparison.sensitivity < tolerances.NEGLIGIBLE_FRACTION * scale).any()
            return Probe(Status.PASSED if is_resolved else Status.UNDECIDED, args, sample=sample)
    first, second = estimates
    disagreement = np.abs(first.value - second.value)
    size = np.maximum(scale, np.abs(first.value)).max()
    floor = tolerances.AGREEMENT_FACTOR * (first.error + second.error) + tolerances.OPAQUE_RTOL * size
    if not (disagreement <= tolerances.MAX_DECIDABLE_RTOL * np.abs(first.value) + floor).all():
        return None
    if not np.isfinite(claimed).all():
        return Probe(Status.NON_FINITE, args, sample=sample)
    bend = np.abs(ahead - 2 * sample.y + behind) / (2 * step_size)  # as large as the gap at a kink
    atol = tolerances.OPAQUE_RTOL * size + 2 * bend
    if not compare_estimates(claim, first.add_error(disagreement), atol).differs.any():
        return None
    return Probe(Status.MISMATCH, args, None, sample, direction, claimed, first.value)
