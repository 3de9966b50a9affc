"""Compare a derivative that was computed in narrow floats with its float64 value.

One entry in 16 bits has too few digits to decide anything, so whole vectors are compared. The error bound
is the spread of the float64 reference when each of its intermediates is perturbed like a narrow float.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.layout import Layout
from derivs.checker.calling.sample import Sample, draw_proportional_steps, evaluate_sample
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.deciding import claim_error
from derivs.checker.deciding.failure import Failure, Outcome, VectorPair
from derivs.checker.ir.trace import Perturbation
from derivs.checker.references.autodiff import AutodiffReference, ClaimTrace
from derivs.checker.references.cache import TraceCache
from derivs.checker.references.differences import Line, get_underflow_limit
from derivs.checker.types import Agreement, SkipReason, Untraceable
from derivs.verdict import Verdict

# Multiples of the reference's spread. Correct operators reach 4 at large scales, and 2 at the example's.
UNSTABLE_SPREAD_FACTOR = 10.0
WRONG_SPREAD_FACTOR = 4.0
# Roundings of shared scalars do not average out over a sum. Three of them add up to this many eps.
MAX_BIAS_ULPS = 1.25
CONFIRMATION_COUNT = 2  # Nearby inputs at which a mismatch must recur, since rounding can create a tie.
CONFIRMATION_ULPS = 3.0
# Beyond this multiple of the example, saturation makes the rounding errors of correct kernels unpredictable.
MAX_SIZE_MULTIPLE = 4.0


class VectorComparison(NamedTuple):
    is_inaccurate: bool  # by more than the conditioning explains
    is_biased: bool  # by more than independent rounding errors add up to
    resolution: float


def compare_vectors(
    pair: VectorPair, layout: Layout, eps: float, atol: np.ndarray | float = 0.0
) -> VectorComparison:
    """Compare each leaf by its norm, by its worst entry, and by its sum along the signs of the reference."""
    is_inaccurate, is_biased, resolutions = False, False, []
    atols = np.broadcast_to(atol + get_underflow_limit(eps), pair.expected.shape)
    for leaf in layout.leaves:
        expected, gaps = pair.expected[leaf.span], (pair.claimed - pair.expected)[leaf.span]
        errors = np.hypot(pair.error[leaf.span], eps / 2 * expected)

        if not leaf.size:
            continue
        differs = partial(_differs_in_norm, gaps, expected, errors, atols[leaf.span])
        is_inaccurate |= differs(_get_norm, UNSTABLE_SPREAD_FACTOR) or differs(
            _get_largest, UNSTABLE_SPREAD_FACTOR
        )
        total = np.abs(expected).sum()
        shared_error = abs(pair.error[leaf.span].mean()) if leaf.size == 1 else 0.0
        bias = Estimate(gaps @ np.sign(expected), max(_get_norm(errors) / 2, shared_error))
        projection = compare_estimates(
            bias, Estimate(0.0), MAX_BIAS_ULPS * eps * total + atols[leaf.span].sum()
        )
        is_biased |= bool(projection.differs) or differs(_get_norm, WRONG_SPREAD_FACTOR)
        if _get_norm(expected) > _get_norm(errors):  # A gradient of 0 has no relative error.
            resolutions.append(float(projection.sensitivity / total))
    return VectorComparison(is_inaccurate, is_biased, max(resolutions, default=np.inf))


def _differs_in_norm(
    gaps: np.ndarray,
    expected: np.ndarray,
    errors: np.ndarray,
    atols: np.ndarray,
    norm: Callable[[np.ndarray], float],
    factor: float,
) -> bool:
    """Whether the gaps exceed `factor` times the errors, in this norm."""
    atol = tolerances.MIN_UNSTABLE_RTOL * norm(expected) + norm(atols)
    error = factor * norm(errors) / tolerances.MISMATCH_FACTOR
    return bool(compare_estimates(Estimate(norm(gaps), error), Estimate(0.0), atol).differs)


def _get_largest(vector: np.ndarray) -> float:
    return float(np.abs(vector).max())


def _get_norm(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector))


class PrecisionCheck:
    """The claim at a narrow sample against float64.

    With `wide`, a function whose formula is checked separately, the float64 value is that of df itself, and
    only the accuracy is in question. Otherwise it comes from autodiff, and the formula is in question too.
    """

    def __init__(
        self, sample: Sample, traces: TraceCache, rng: np.random.Generator, wide: BoundFunction | None = None
    ) -> None:
        self.sample, self.traces, self.rng, self.wide = sample, traces, rng, wide
        signature = sample.signature
        self.eps, self.is_gradient = (
            signature.df_eps,
            signature.rows.size == 1 and signature.problem.form != "jvp",
        )
        self.is_gradient &= sample.inputs.is_free
        self.layout = signature.inputs if self.is_gradient else signature.rows
        self.direction = np.ones(sample.x.size) if self.is_gradient else sample.draw_direction(rng)

    def _get_claim(self, sample: Sample) -> np.ndarray:
        if self.is_gradient and sample.jacobian is not None:
            return sample.jacobian[0] if sample.is_dense else sample.jacobian.toarray()[0]
        return np.full(self.layout.size, np.nan) if self.is_gradient else sample.apply_claim(self.direction)

    def _widen(self, sample: Sample) -> Sample | None:
        return evaluate_sample(self.wide, sample.x) if self.wide else sample

    def _differentiate(self, sample: Sample, perturbation: Perturbation | None = None) -> np.ndarray:
        derivatives = self.traces.compute_derivatives([sample], self.direction[None], 1, perturbation)
        if self.is_gradient:
            return (
                np.full(self.layout.size, np.nan)
                if derivatives.gradients is None
                else derivatives.gradients[0]
            )
        return derivatives.estimate.value[0]

    def _measure_spread(self, wide: Sample, expected: np.ndarray, count: int) -> np.ndarray:
        perturbations = [Perturbation.draw(self.eps, self.rng) for _ in range(count)]
        center = self._differentiate(wide) if self.wide else expected
        if np.isfinite(center).all():
            deviations = [self._differentiate(wide, perturbation) - center for perturbation in perturbations]
            return np.sqrt(np.mean(np.square(deviations), axis=0))
        # Only the inputs can be perturbed, so a rounding of the largest entry is allowed too.
        moved = (evaluate_sample(wide.bound, perturbation.apply(wide.x)) for perturbation in perturbations)
        deviations = [self._get_claim(each) - expected for each in moved if each]
        return np.abs([np.zeros(expected.size), *deviations]).max(0) + self.eps * np.abs(expected).max()

    def _pair_vectors(self, sample: Sample, wide: Sample, spread_count: int) -> VectorPair:
        expected = self._get_claim(wide) if self.wide else self._differentiate(wide)
        is_needed = spread_count and np.isfinite(expected).all()
        spread = self._measure_spread(wide, expected, spread_count) if is_needed else np.zeros(expected.size)
        return VectorPair(self._get_claim(sample), expected, spread)

    def _differs(self, pair: VectorPair, atol: np.ndarray | float = 0.0) -> bool:
        comparison = compare_vectors(pair, self.layout, self.eps, atol)
        return comparison.is_inaccurate or (comparison.is_biased and not self.wide)

    def decide(self, wide: Sample | None = None) -> Outcome:
        """`wide` is the float64 sample at the same input, if the caller has it."""
        sample, wide = self.sample, wide or self._widen(self.sample)
        if wide is None or not is_forward_accurate(sample, wide):
            return SkipReason.UNRESOLVED
        pair = self._pair_vectors(sample, wide, spread_count=0 if self.wide else 1)
        if not np.isfinite(pair.expected).all() or not np.isfinite(pair.error).all():
            return SkipReason.NOT_DIFFERENTIABLE
        if not np.isfinite(pair.claimed).all():
            return self._examine_non_finite(wide, pair)
        if not self._differs(pair):
            resolution = compare_vectors(pair, self.layout, self.eps).resolution
            if not pair.expected.any():
                return Agreement(self.eps, is_zero=True)
            return (
                Agreement(resolution)
                if resolution < tolerances.MAX_DECIDABLE_RTOL_16_BIT
                else SkipReason.UNRESOLVED
            )
        return self._examine_gap(wide)

    def _make_line(self, wide: Sample, pair: VectorPair) -> Line:
        """The line along which the gap is largest."""
        gaps = np.nan_to_num(pair.claimed - pair.expected, nan=1.0)
        if not self.is_gradient:
            return Line(wide, self.direction, int(np.abs(gaps).argmax()))
        return Line(wide, wide.get_step_lengths() * gaps / np.abs(gaps).max(), 0)

    def _compute_harmless_gap(self, wide: Sample, line: Line, pair: VectorPair) -> np.ndarray | float:
        """A rounding of the unsaturated derivative and, where only accuracy is in question, of f's value."""
        size = claim_error.measure_unsaturated_size(wide, line.direction, line.rows)
        excess = max(size - 2 * wide.sum_terms(line.direction)[line.rows], 0.0)
        atol = (
            tolerances.AGREEMENT_FACTOR
            * self.eps
            * excess
            / (np.abs(line.direction).sum() if self.is_gradient else 1.0)
        )
        if not self.wide:
            return atol
        lengths = wide.get_step_lengths() if self.is_gradient else np.ones(1)
        atol = atol + self.eps * wide.magnitude / lengths / np.sqrt(wide.signature.outputs.size)
        # The residue of a cancellation is harmless beside the rest of the gradient.
        return atol + tolerances.MIN_UNSTABLE_RTOL * _get_norm(pair.expected) / np.sqrt(pair.expected.size)

    def _examine_gap(self, wide: Sample) -> Outcome:
        pair = self._pair_vectors(self.sample, wide, claim_error.PERTURBATION_COUNT)
        line = self._make_line(wide, pair)
        atol = self._compute_harmless_gap(wide, line, pair)
        is_moderate = has_moderate_size(wide)
        is_lost = _get_norm(pair.claimed) < tolerances.NEGLIGIBLE_FRACTION * _get_norm(pair.expected)
        if not self._differs(pair, atol) or (self.wide and not (is_moderate or is_lost)):
            return SkipReason.UNRESOLVED
        for _ in range(CONFIRMATION_COUNT):
            steps = draw_proportional_steps(wide.inputs, wide.x[None], self.rng)[0]
            moved = self.sample.move_to(wide.x + wide.project(CONFIRMATION_ULPS * self.eps * steps))
            moved_wide = moved and self._widen(moved)
            if not (moved and moved_wide and self._differs(self._pair_vectors(moved, moved_wide, 2), atol)):
                return SkipReason.UNRESOLVED
        by_differences = line.extrapolate().fine
        if self.is_gradient:
            claimed, expected = pair.claimed @ line.direction, pair.expected @ line.direction
        else:
            claimed, expected = pair.claimed[line.rows], pair.expected[line.rows]
        is_confirmed = compare_estimates(
            Estimate(expected), by_differences, tolerances.NEGLIGIBLE_FRACTION * abs(claimed - expected)
        ).agrees
        if not (is_confirmed and compare_estimates(Estimate(claimed), by_differences).differs):
            return SkipReason.NOT_DIFFERENTIABLE

        if self.wide and self._matches_own_forward(pair, atol):
            return SkipReason.UNRESOLVED
        exact = self._evaluate_formula()
        if exact is None and not (is_moderate or is_lost):
            return SkipReason.UNRESOLVED
        is_formula_correct = bool(self.wide) if exact is None else not self._differs_in_formula(exact, pair)
        if not is_formula_correct:
            return self._make_failure(Verdict.WRONG, "precision", pair)
        is_inaccurate = compare_vectors(pair, self.layout, self.eps, atol).is_inaccurate and (
            is_moderate or is_lost
        )
        return (
            self._make_failure(Verdict.UNSTABLE, "precision", pair)
            if is_inaccurate
            else SkipReason.UNRESOLVED
        )

    def _matches_own_forward(self, pair: VectorPair, atol: np.ndarray | float) -> bool:
        """Whether the claim fits the narrow f, which differs from the wide one if it reads `finfo(dtype)`."""
        sample, no_perturbation = self.sample, Perturbation(0.0, 1.0)
        try:
            reference = AutodiffReference(sample.bound, sample.x, is_shared=False)
            estimate, gradients = reference.compute_derivatives(
                [sample], self.direction[None], 1, no_perturbation
            )
        except Untraceable:
            return False
        expected = gradients[0] if self.is_gradient and gradients is not None else estimate.value[0]
        is_valid = expected.shape == pair.expected.shape and np.isfinite(expected).all()
        return bool(is_valid) and not self._differs(VectorPair(pair.claimed, expected, pair.error), atol)

    def _evaluate_formula(self) -> np.ndarray | None:
        """The narrow code's own operations, replayed in float64."""
        try:
            result = ClaimTrace(self.sample, self.direction).evaluate_exactly(self.sample.x)
        except Untraceable:
            return None
        if result is None or self.sample.signature.problem.form == "jvp":
            return result
        exact = result[0] if self.is_gradient else result @ self.direction
        return exact if np.isfinite(exact).all() else None

    @staticmethod
    def _differs_in_formula(exact: np.ndarray, pair: VectorPair) -> bool:
        return _get_norm(exact - pair.expected) > _get_norm(exact - pair.claimed) / 2

    def _examine_non_finite(self, wide: Sample, pair: VectorPair) -> Outcome:
        line = self._make_line(wide, pair)
        largest = (
            np.abs(pair.expected).max()
            + UNSTABLE_SPREAD_FACTOR * np.abs(self._measure_spread(wide, pair.expected, 1)).max()
        )
        if not largest < get_largest_float(self.eps) / 2:
            return SkipReason.UNRESOLVED  # The true derivative overflows too.
        if not claim_error.is_f_smooth(wide, int(line.rows), self.rng):
            return SkipReason.NOT_DIFFERENTIABLE
        if self.sample.error is not None:
            return Failure(Verdict.WRONG, getattr(self.sample.error, "kind", "raises"), self.sample)
        return self._make_failure(Verdict.UNSTABLE, "non-finite", pair)

    def _make_failure(self, verdict: Verdict, symptom: str, pair: VectorPair) -> Failure:
        reference = self.traces.reference
        names = (reference.trace.name, "differences") if reference else ("differences",)
        pair = VectorPair(pair.claimed, pair.expected, pair.error, self.layout, not self.is_gradient)
        return Failure(verdict, symptom, self.sample, references=names, vectors=pair)


def has_moderate_size(sample: Sample) -> bool:
    """Whether each leaf is about as large as the example's, or as 1, at most."""
    spans = (leaf.span for leaf in sample.inputs.leaves if leaf.size)
    example = sample.bound.example
    return all(
        _get_largest(sample.x[span]) <= MAX_SIZE_MULTIPLE * max(_get_largest(example[span]), 1.0)
        for span in spans
    )


def get_largest_float(eps: float) -> float:
    return float(np.finfo(np.float16 if eps == tolerances.FLOAT16_EPS else np.float32).max)


def is_forward_accurate(sample: Sample, wide: Sample) -> bool:
    """Whether the narrow f keeps half of its digits. Where it does not, its derivative is not compared."""
    exact = wide.wide_outputs
    gap = np.abs(sample.raw_outputs - exact).max()
    return bool(gap <= np.sqrt(sample.signature.df_eps) * np.abs(exact).max())


def compare_forward(sample: Sample, traces: TraceCache, rng: np.random.Generator) -> Failure | None:
    """A failure if f's value differs from that of `reference=` by more than rounding explains."""
    signature, expected, eps = sample.signature, sample.wide_outputs, sample.signature.df_eps
    atol = tolerances.CLAIM_ROUNDING_ULPS * tolerances.FLOAT64_EPS * np.abs(expected).max()

    def differs(error: np.ndarray) -> bool:
        pair = VectorPair(sample.raw_outputs, expected, error)
        if signature.is_16_bit:
            comparison = compare_vectors(pair, signature.outputs, eps)
            return comparison.is_inaccurate or comparison.is_biased
        rounding = error.max() + eps * np.abs(expected).max() + atol
        rtol = tolerances.OPAQUE_RTOL
        return bool(
            compare_estimates(
                Estimate(pair.claimed), Estimate(expected, rounding), rtol * np.abs(expected)
            ).differs.any()
        )

    if not differs(np.zeros(expected.size)):
        return None
    deviations = []
    for _ in range(claim_error.PERTURBATION_COUNT):
        perturbation = Perturbation.draw(max(2 * eps, claim_error.MIN_PERTURBATION_EPS), rng)
        x = perturbation.apply(sample.x)
        deviations.append(sample.bound.evaluate_outputs(x) - expected)
        if traces.reference and traces.reference.trace.is_exact:
            outputs = traces.reference.trace.evaluate(
                traces.reference.get_leaves(sample.bound, sample.x), perturbation
            )
            deviations.append(signature.outputs.join(outputs) - expected)
    error = np.sqrt(np.mean(np.square(deviations), axis=0))
    if not differs(error):
        return None
    pair = VectorPair(sample.raw_outputs, expected, error, signature.outputs, is_output=True)
    return Failure(Verdict.WRONG, "forward", sample, vectors=pair)
