"""Check an opaque 16-bit function: its change over a long step against the integral of the claim.

The five nodes lie on a lattice that the dtype represents exactly, so only the outputs are rounded. The
integral is Boole's rule, and its distance from Simpson's rule bounds the quadrature error.
"""

from typing import NamedTuple

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.compare import Comparison, Estimate, compare_estimates
from derivs.checker.deciding.failure import Failure, Outcome, VectorPair
from derivs.checker.deciding.precision import MAX_BIAS_ULPS
from derivs.checker.types import Agreement, SkipReason
from derivs.verdict import Verdict

BOOLE_WEIGHTS = np.array([7, 32, 12, 32, 7]) * 4 / 90
SIMPSON_WEIGHTS = np.array([1, 4, 2, 4, 1]) / 3
INNER_SIMPSON_WEIGHTS = (
    np.array([-1, 34, 114, 34, -1]) / 90
)  # the quartic's integral over the middle two cells
BFLOAT16_SPACING, FLOAT16_SPACING = 1 / 4, 1 / 8  # Of a leaf's scale: long enough to average out rounding.
ROUNDING_SIGMA_ULPS = 0.6  # The standard deviation of an output that a few operations have rounded.


class Integral(NamedTuple):
    claimed: float
    change: float
    comparison: Comparison


def _round_down(sizes: np.ndarray) -> np.ndarray:
    """The largest powers of 2 that do not exceed these positive numbers."""
    return np.ldexp(0.5, np.frexp(sizes)[1])


def _make_lattice(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """A center near the sample and a spacing, such that `center + k * spacing` is exact for |k| <= 2."""
    eps, x = sample.signature.df_eps, sample.x
    spacing = np.empty(x.size)
    for leaf in sample.inputs.leaves:
        scale = np.sqrt(np.mean(np.square(x[leaf.span]))) if x[leaf.span].any() else 1.0
        spacing[leaf.span] = 2.0 ** np.round(np.log2(scale))
    spacing *= FLOAT16_SPACING if eps == tolerances.FLOAT16_EPS else BFLOAT16_SPACING
    spacing = _round_down(sample.inputs.limit_steps(x[None], 4 * spacing[None])[0] / 4)
    ulps = eps * _round_down(np.abs(x) + 2 * spacing)
    return np.round(x / ulps) * ulps, np.maximum(spacing, 2 * ulps)


def _integrate(center: Sample, step: np.ndarray) -> Integral | None:
    nodes = [center.move_to(center.x + k * step) if k else center for k in range(-2, 3)]
    samples = [node for node in nodes if node and node.error is None]
    if len(samples) < len(nodes):
        return None
    eps = center.signature.df_eps
    values, claims = (
        np.array([node.y for node in samples]),
        np.array([node.apply_claim(step) for node in samples]),
    )
    # Many rows are summed along the signs of the claim, so that their rounding errors average out.
    weights = np.ones(1) if center.y.size == 1 else np.sign(BOOLE_WEIGHTS @ claims)
    cotangent = 1 if center.bound.cotangent is None else center.bound.cotangent
    terms = [cotangent * samples[end].raw_outputs for end in (0, 4)]
    values, claims = values @ weights, claims @ weights
    claimed, change = float(BOOLE_WEIGHTS @ claims), float(values[4] - values[0])
    sigma = ROUNDING_SIGMA_ULPS * eps * np.linalg.norm(terms) / np.sqrt(2)
    if center.signature.wide_f is not None:
        sigma = 0.0
    term_sizes = np.abs(center.jacobian * step) if center.is_dense else np.abs(claims[2:3])
    sigma = np.hypot(sigma, 2 * ROUNDING_SIGMA_ULPS * eps * np.linalg.norm(term_sizes))
    # A wrong claim leaves a residual that grows with the step, and noise leaves one that does not.
    inner_residual = values[3] - values[1] - INNER_SIMPSON_WEIGHTS @ claims
    noise = abs((change - claimed) / 2 - inner_residual)
    quadrature = 2 * abs(claimed - SIMPSON_WEIGHTS @ claims)
    bias = MAX_BIAS_ULPS * eps * 4 * term_sizes.sum()
    # The bound is a worst case and not an estimate, so all that it covers counts as agreement.
    atol = np.linalg.norm([6 * sigma, quadrature, bias, noise])
    return Integral(claimed, change, compare_estimates(Estimate(claimed), Estimate(change), atol))


def probe_by_integration(sample: Sample, is_ordinary: bool, rng: np.random.Generator) -> Outcome:
    """Integrate through each leaf along the signs of its claimed gradient, and then along random signs."""
    if not np.isfinite(sample.apply_claim(np.ones(sample.x.size))).all():
        return _examine_non_finite(sample, is_ordinary, rng)
    x, spacing = _make_lattice(sample)
    center = evaluate_sample(sample.bound, x) if is_ordinary else None
    if center is None or center.error is not None:
        return SkipReason.UNRESOLVED
    random_signs = rng.choice([-1.0, 1.0], x.size)
    signs = np.sign(center.jacobian[0]) if center.is_dense and center.y.size == 1 else np.zeros(x.size)
    signs = np.where(signs == 0, random_signs, signs)
    resolutions = []
    for leaf in (*sample.inputs.leaves, None):
        step = np.zeros(x.size)
        span = leaf.span if leaf else slice(None)
        step[span] = (spacing * (signs if leaf else random_signs))[span]
        step = center.project(step)
        # A shorter step may stay inside f's domain, or resolve its curvature.
        integral = _integrate(center, step)
        if integral is None or (
            leaf
            and integral.comparison.sensitivity
            > tolerances.MAX_DECIDABLE_RTOL_16_BIT * abs(integral.claimed)
            > 0
        ):
            step /= 4
            integral = _integrate(center, step)
        if integral is None:
            return SkipReason.UNRESOLVED
        if integral.comparison.differs:
            if not _recurs(center, step, integral):
                return SkipReason.UNCONFIRMED
            pair = VectorPair(
                np.array([integral.claimed]),
                np.array([integral.change]),
                np.array([integral.comparison.sensitivity]),
            )
            entries = np.array([leaf.start]) if leaf else None
            return Failure(
                Verdict.WRONG, "integral", sample, entries=entries, references=("differences",), vectors=pair
            )
        if leaf and integral.claimed:
            resolutions.append(float(integral.comparison.sensitivity / abs(integral.claimed)))
    if not resolutions:
        return Agreement(sample.signature.df_eps, is_zero=True)
    return (
        Agreement(max(resolutions))
        if max(resolutions) < tolerances.MAX_DECIDABLE_RTOL_16_BIT
        else SkipReason.UNRESOLVED
    )


def _recurs(center: Sample, step: np.ndarray, first: Integral) -> bool:
    """Whether half the step has about half the gap, as a wrong claim does and curvature or noise does not."""
    second = _integrate(center, step / 2)
    if second is None:
        return False
    ratio = 2 * (second.change - second.claimed) / (first.change - first.claimed)
    return bool(0.6 < ratio < 1.6 and second.comparison.gap > second.comparison.sensitivity / 2)


def _examine_non_finite(sample: Sample, is_ordinary: bool, rng: np.random.Generator) -> Outcome:
    """With no reference, NaN is a failure only if it persists away from the sample's zeros and ties."""
    scale = np.abs(sample.x).mean() or 1.0
    for _ in range(2):
        factors = 1 + tolerances.NEGLIGIBLE_FRACTION * rng.uniform(-0.5, 0.5, sample.x.size)
        moved = sample.move_to(
            sample.x + sample.project(np.where(sample.x == 0, scale, sample.x) * (factors - 1))
        )
        claim = moved.apply_claim(np.abs(sample.x) + scale) if moved else None
        if claim is None or not (np.isnan(claim).any() or (is_ordinary and np.isinf(claim).any())):
            return SkipReason.NOT_DIFFERENTIABLE
    if sample.error is not None:
        return Failure(Verdict.WRONG, "raises", sample)
    return Failure(Verdict.UNSTABLE, "non-finite", sample)
