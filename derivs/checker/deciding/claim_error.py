"""Error bounds of the claim: how far df's own rounding, or a nearby singularity, can move its value."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.sample import Sample, draw_proportional_steps
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.ir.trace import Perturbation
from derivs.checker.references import differences
from derivs.checker.references.autodiff import ClaimTrace
from derivs.checker.references.differences import Line
from derivs.checker.types import Untraceable

NEARBY_STEP = 1e-5  # Relative. float32 rounds differently this far away, and curvature is still 1e-10.
STEP_FROM_ZERO = 1e-9  # The smallest magnitude that is sampled.
INNER_FRACTION = 0.37  # The second pair of neighbors lies at this fraction of the step.
REROUNDING_ULPS = (64, -64, 19, -19)  # Steps that change nothing but the rounding errors.
NOISE_SAMPLE_COUNT = 40  # Enough to see noise that takes the same value nine times in ten.
PERTURBATION_COUNT = 3
MIN_PERTURBATION_EPS = 8 * tolerances.FLOAT64_EPS  # A finer grid cannot be shifted within float64.

SATURATION_RATIO = 3.0  # Between consecutive inputs on the way from a saturated input to the origin.
SATURATION_STEP_COUNT = 14  # Enough to bring 1e6 down to 1.
MAX_PLATEAU_GROWTH = 1.5  # A derivative that grows by less than this in one such step is not saturated.


def measure_unsaturated_size(sample: Sample, direction: np.ndarray, row: Any) -> float:
    """The size that the derivative has before it saturates, whose rounding error it may carry.

    `sigmoid(z) - 1` is 0 at z = 40, where the derivative is 4e-18. The unsaturated size is where the
    derivative stops growing on the way to the origin. A singular derivative never does, and gets 0.
    """
    previous = sample.sum_terms(direction)[row]
    for power in range(1, SATURATION_STEP_COUNT):
        moved = sample.move_to(sample.x / SATURATION_RATIO**power)
        if moved is None or moved.jacobian is None:
            break
        size = moved.sum_terms(direction)[row]
        if 0 < size < MAX_PLATEAU_GROWTH * previous:
            return float(previous)
        previous = size
    return 0.0


def get_nearby_lengths(sample: Sample) -> np.ndarray:
    sizes = np.abs(sample.x)
    relative_step = max(NEARBY_STEP, 4 * sample.signature.df_eps)
    # Small entries, and their products, put kinks close to the zeros.
    from_zero = STEP_FROM_ZERO * sizes[sizes > 0].min(initial=1.0) ** 2
    if sample.signature.df_eps > tolerances.FLOAT64_EPS:
        from_zero = max(from_zero, sample.signature.df_eps**2)
    return np.minimum(
        np.where(sizes == 0, from_zero, relative_step * sizes), relative_step * sample.get_step_lengths()
    )


def get_nearby_step(line: Line, smooth_step: float = differences.MAX_STEP) -> float:
    """A step to just beside the sample, well within the `smooth_step` over which f is smooth."""
    is_moving = line.direction != 0
    lengths = get_nearby_lengths(line.sample)[is_moving]
    return float(min((lengths / np.abs(line.direction[is_moving])).max(), smooth_step / 100))


def evaluate_claim_pairs(line: Line, step: float) -> np.ndarray:
    """The claim on both sides of the sample: a row at `step`, and a closer one."""
    return np.array(
        [[line.evaluate_claim(side * t) for side in (1, -1)] for t in (step, INNER_FRACTION * step)]
    )


def extrapolate_claim(line: Line, step: float) -> float:
    """The claim at the sample as extrapolated from `step` away, which misses any narrower feature."""
    far, near = evaluate_claim_pairs(line, step).mean(1)
    return float(near + (near - far) * INNER_FRACTION**2 / (1 - INNER_FRACTION**2))


def _evaluate_claims(
    sample: Sample, xs: Iterable[np.ndarray], row: Any, *directions: np.ndarray
) -> np.ndarray:
    moved = map(sample.move_to, xs)
    return np.array([[each.apply_claim(v)[row] if each else np.nan for v in directions] for each in moved])


def measure_rerounding(line: Line, rng: np.random.Generator) -> float:
    """How far the claim moves at inputs a few ulps away, with the same zeros and ties."""
    sample = line.sample
    step = sample.project(draw_proportional_steps(sample.inputs, sample.x[None], rng)[0])
    xs = (sample.x + ulps * sample.signature.df_eps * step for ulps in REROUNDING_ULPS)
    claims = _evaluate_claims(sample, xs, line.rows, line.direction)
    return float(np.nan_to_num(np.abs(claims - line.evaluate_claim(0.0)), nan=0.0).max())


def measure_scatter(line: Line, step: float) -> float:
    """The size of the claim's jumps beside the sample, if they go both up and down as rounding errors do."""
    if line.sample.x.size > tolerances.LARGE_ENTRY_COUNT:
        return 0.0
    ts = step * np.sqrt(np.arange(1, NOISE_SAMPLE_COUNT + 1) / NOISE_SAMPLE_COUNT)
    jumps = np.nan_to_num(np.diff([line.evaluate_claim(t) for t in ts]), nan=0.0)
    return float(max(min(jumps.max(), -jumps.min()), 0.0))


def measure_traced_rounding(line: Line, is_isolated: bool, rng: np.random.Generator) -> float | None:
    """df's rounding error according to its trace, or None if that is unavailable or differs from df.

    If the claim `is_isolated` from its neighbors, other rounding errors merely leave the sample, and only
    higher precision can tell whether rounding is the cause.
    """
    sample, claimed = line.sample, line.evaluate_claim(0.0)
    try:
        claim_trace = ClaimTrace(sample, line.direction)
    except Untraceable:
        return None

    def apply(result: Any) -> float:
        if result is None:
            return np.nan
        return float(
            (result if sample.signature.problem.form == "jvp" else result @ line.direction)[line.rows]
        )

    replayed = apply(claim_trace.evaluate(sample.x))
    eps = 2 * max(claim_trace.trace.eps, sample.signature.df_eps)
    perturbations = [
        Perturbation.draw(max(eps, MIN_PERTURBATION_EPS), rng) for _ in range(PERTURBATION_COUNT)
    ]
    perturbed = [apply(claim_trace.evaluate(sample.x, perturbation)) for perturbation in perturbations]
    spread = np.abs(np.array(perturbed) - replayed).max() * eps / perturbations[0].eps
    # The trace counts only if it gives df's value, to within the rounding errors that it predicts.
    atol = tolerances.FORMULA_RTOL * abs(claimed)
    if not compare_estimates(Estimate(claimed), Estimate(replayed, np.nan_to_num(spread)), atol).agrees:
        return None
    exact = apply(claim_trace.evaluate_exactly(sample.x))
    if np.isfinite(exact):
        return abs(exact - float(claimed))
    return float(spread) if np.isfinite(spread) and not is_isolated else None


def is_f_smooth(sample: Sample, row: int, rng: np.random.Generator) -> bool:
    """Whether f has a derivative along a random direction, and so no kink, jump or pole at the sample."""
    line = Line(sample, sample.draw_direction(rng), row)
    value, error = line.extrapolate().fine
    atol = tolerances.MAX_SCREEN_RESOLUTION * max(1.0, sample.magnitude[row]) / 3
    step = get_nearby_step(line)
    beside = np.abs([line.evaluate(step), line.evaluate(-step)]).max()
    is_pole = tolerances.MAX_DECIDABLE_RTOL * abs(sample.y[row]) > beside > 0
    return bool(error <= differences.SIGNIFICANT_RTOL * abs(value) + atol) and not is_pole


def has_limit(line: Line, rng: np.random.Generator) -> bool:
    """Whether the claim converges as the sample is approached from all sides, or is not finite around it.

    If it does not, f has a kink that the line misses, and the claim at the sample is a convention.
    """
    sample, lengths = line.sample, get_nearby_lengths(line.sample)
    offsets = [*rng.normal(size=(4, sample.x.size)), rng.uniform(0.5, 1, sample.x.size)]
    if sample.is_dense and np.isfinite(sample.jacobian[line.rows]).all():
        offsets.append(np.copysign(offsets[-1], sample.jacobian[line.rows]))  # where a subgradient is active
    directions = (line.direction, sample.draw_direction(copy.deepcopy(rng)))

    def evaluate_around(fraction: float) -> np.ndarray:
        steps = (side * fraction * sample.project(lengths * offset) for offset in offsets for side in (1, -1))
        return _evaluate_claims(sample, (sample.x + step for step in steps), line.rows, *directions)

    far, near = evaluate_around(1.0), evaluate_around(tolerances.MAX_DECIDABLE_RTOL)
    if not np.isfinite(near).all():
        return True
    atol = (tolerances.FORMULA_RTOL + tolerances.CLAIM_ROUNDING_ULPS * sample.signature.df_eps) * np.abs(
        near
    ).max(0)
    return bool(
        (np.ptp(near, axis=0) <= np.maximum(tolerances.NEGLIGIBLE_FRACTION * np.ptp(far, axis=0), atol)).all()
    )
