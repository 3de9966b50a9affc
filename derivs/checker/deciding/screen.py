"""The cheap first pass over many probes. It accepts a probe or passes it on, and never rejects one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling import linear
from derivs.checker.calling.bound import CallSignature
from derivs.checker.calling.sample import Sample, has_special_values
from derivs.checker.compare import Comparison, Estimate, compare_estimates
from derivs.checker.deciding.failure import Mismatch
from derivs.checker.deciding.resolution import compute_resolutions, summarize_rows
from derivs.checker.references import differences
from derivs.checker.references.autodiff import Derivatives
from derivs.checker.references.cache import TraceCache
from derivs.checker.references.differences import Line
from derivs.checker.types import Agreement, SkipReason

# In units of eps**(1/3), which balances truncation against rounding. The shorter steps are tried in turn
# where curvature or a nearby kink spoils the longer one.
CENTRAL_STEPS = (1.0, 3e-3, 1e-5)
MAX_EXAMINED_ROW_COUNT = 32  # An examination keeps all its values, so it follows only the worst rows.
LONG_STEP_COUNT = 6  # The steps that resolve a derivative which f's rounding hides at the central step.


def get_wide_steps(signature: CallSignature) -> np.ndarray:
    """Three steps around 1e-2, which cost 6 calls and span the jumps of a quantized term."""
    first = 3 if signature.f_eps == tolerances.FLOAT64_EPS else 2
    return differences.make_steps()[first : first + 3]


@dataclass(frozen=True)
class ScreenResult:
    outcomes: list[Agreement | SkipReason | Mismatch]
    distances: dict[str, float]  # the largest relative gap from each reference that agreed anywhere
    is_autodiff_wrong: bool


class Screen:
    """A probe is a sample and a step. Arrays have a row for each probe, and a column for each output."""

    def __init__(self, samples: Sequence[Sample], steps: np.ndarray, traces: TraceCache) -> None:
        self.samples, self.steps, self.traces = samples, steps, traces
        self.signature = signature = samples[0].signature
        self.xs, self.ys = np.array([s.x for s in samples]), np.array([s.y for s in samples])
        self.magnitudes = np.array([sample.magnitude for sample in samples])
        self.directions = signature.inputs.project_tangents(self.xs, steps)
        claimed, self.scale, self.largest_term, moved, term_count = _apply_claims(
            samples, self.xs, self.directions
        )
        self.claim = Estimate(claimed, tolerances.CLAIM_ROUNDING_ULPS * signature.df_eps * self.scale)
        self.noise = signature.f_eps * (self.magnitudes + np.nan_to_num(moved, posinf=0.0))
        self.noise += differences.get_underflow_limit(signature.df_eps)
        # An error in one entry must not be lost among the others, so the tolerance refers to one term.
        moving_count = np.count_nonzero(self.directions, axis=1).clip(1)
        self.mean_term = self.scale / np.minimum(term_count, moving_count)[:, None]
        self.atol = tolerances.SCREEN_RTOL * self.mean_term
        self.differences = Estimate(np.full(claimed.shape, np.nan), np.full(claimed.shape, np.inf))
        self.is_kink = np.zeros(claimed.shape, bool)
        self.lines: dict[int, Line] = {}

    def run(self, expected_count: int, is_ordinary: bool) -> ScreenResult:
        """`is_ordinary` probes have the example's scale. They also take long steps."""
        reference = (
            None if self.traces.is_lazy else self.traces.load(self.samples[0].bound, self.samples[0].x)
        )
        probes = np.flatnonzero(np.isfinite(self.claim.value).all(1))
        missing = np.full(self.ys.shape, np.nan)
        autodiff = Derivatives(Estimate(missing, missing), None)
        if reference and (reference.trace.is_batched or is_ordinary):
            autodiff = self.traces.compute_derivatives(self.samples, self.directions, expected_count)
        by_autodiff = compare_estimates(self.claim, autodiff.estimate, self.atol)

        is_trusted = np.zeros(len(self.samples), bool)
        is_limited = self.signature.budget.max_calls < np.inf  # Long steps can also confirm a failure.
        if is_ordinary and (is_limited or expected_count > 1 or not self.traces.has_formula):
            self._extrapolate(probes, get_wide_steps(self.signature))
        else:
            is_trusted = self._take_central_differences(probes, by_autodiff)
            agrees = self._compare().agrees
            is_coarse = (
                tolerances.AGREEMENT_FACTOR * self.differences.error
                > tolerances.MAX_SCREEN_RESOLUTION * self.mean_term
            )
            is_blurred = agrees.all(1) & is_coarse.all(1) & ~by_autodiff.agrees.all(1)
            is_blurred &= (self.differences.error > tolerances.ZERO_GRADIENT_ATOL).any(1)
            self._extrapolate(np.flatnonzero(is_blurred), differences.make_steps(LONG_STEP_COUNT))
        return self._collect(autodiff, by_autodiff, is_trusted, is_ordinary)

    def _compare(self) -> Comparison:
        return compare_estimates(self.claim, self.differences, self.atol)

    def _extrapolate(self, probes: np.ndarray, steps: np.ndarray) -> None:
        for probe in probes.tolist():
            line = self.lines[probe] = Line(self.samples[probe], self.directions[probe])
            if len(steps) < LONG_STEP_COUNT and self.signature.budget.max_calls < np.inf:
                for side in (1, -1):  # They cost no further call of f now, and may have to confirm a failure.
                    line.evaluate_claim(side * steps[-1])
            value, error = line.extrapolate(steps).fine
            is_better = error < self.differences.error[probe]
            self.differences.value[probe, is_better] = value[is_better]
            self.differences.error[probe, is_better] = error[is_better]

    def _take_central_differences(self, probes: np.ndarray, by_autodiff: Comparison) -> np.ndarray:
        """Fill in `differences` and `is_kink`, and return the probes for which autodiff alone suffices."""
        is_trusted = np.zeros(len(self.samples), bool)
        previous = None
        for relative_step in CENTRAL_STEPS:
            if not probes.size:
                break
            step = relative_step * self.signature.f_eps ** (1 / 3)
            samples, offsets = [self.samples[i] for i in probes.tolist()], step * self.directions[probes]
            ahead, behind = (
                np.array([sample.bound.evaluate(x) for sample, x in zip(samples, xs, strict=True)])
                for xs in (self.xs[probes] + offsets, self.xs[probes] - offsets)
            )
            central = Estimate((ahead - behind) / (2 * step), self.noise[probes] / step)
            bend = np.abs(ahead - 2 * self.ys[probes] + behind) / (2 * step)
            claim = Estimate(self.claim.value[probes], self.claim.error[probes])
            comparison = compare_estimates(claim, central, self.atol[probes])
            is_open = ~self._compare().agrees[probes] & ~self.is_kink[probes]
            is_converged = np.zeros(len(probes), bool)
            if previous is not None:
                last_value, last_gap, last_bend = previous
                # A shorter step may not agree merely because it is too noisy to show the gap.
                is_open &= ~(comparison.sensitivity > last_gap)
                is_kink = (np.abs(bend - last_bend) < bend / 10) & (comparison.gap <= 1.5 * bend)
                self.is_kink[probes] |= is_open & is_kink & ~comparison.agrees
                is_converged = (is_open & (np.abs(central.value - last_value) < comparison.gap / 4)).any(1)
            self.differences.value[probes] = np.where(is_open, central.value, self.differences.value[probes])
            self.differences.error[probes] = np.where(is_open, central.error, self.differences.error[probes])
            is_pending = (is_open & ~comparison.agrees & ~self.is_kink[probes]).any(1) & ~is_converged
            if previous is None:
                is_trusted[probes] = self._trust_autodiff(probes, is_pending, by_autodiff, offsets, ahead)
                is_pending &= ~is_trusted[probes]
            previous = central.value[is_pending], comparison.gap[is_pending], bend[is_pending]
            probes = probes[is_pending]
        return is_trusted

    def _trust_autodiff(
        self,
        probes: np.ndarray,
        is_pending: np.ndarray,
        by_autodiff: Comparison,
        offsets: np.ndarray,
        ahead: np.ndarray,
    ) -> np.ndarray:
        """Agreement with JAX suffices off a kink, for a formula whose change over the step matches f's."""
        reference = self.traces.reference
        is_trusted = is_pending & by_autodiff.agrees[probes].all(1)
        if not (reference and reference.trace.is_batched and self.traces.has_formula and is_trusted.any()):
            return np.zeros(len(probes), bool)
        is_trusted &= ~has_special_values(self.xs[probes])
        if is_trusted.any():
            chosen = probes[is_trusted]
            samples = [self.samples[i] for i in chosen.tolist()]
            is_trusted[is_trusted] = reference.matches_f(
                samples, self.xs[chosen] + offsets[is_trusted], ahead[is_trusted]
            )
        return is_trusted

    def _find_autodiff_mismatches(self, autodiff: Derivatives, comparison: Comparison) -> np.ndarray:
        """Where autodiff differs from the claim along the direction, or in any one entry of a gradient."""
        differs = comparison.differs.copy()
        if autodiff.gradients is not None and self.signature.inputs.is_free:
            pairs = zip(self.samples, autodiff.gradients, strict=True)
            terms = (
                np.array([s.jacobian[0] if s.is_dense else gradient for s, gradient in pairs])
                * self.directions
            )
            expected = Estimate(autodiff.gradients * self.directions, autodiff.estimate.error)
            by_entry = compare_estimates(
                Estimate(terms, self.claim.error), expected, tolerances.FORMULA_RTOL * np.abs(terms)
            )
            differs |= by_entry.differs.any(1, keepdims=True)
        return differs & np.isfinite(comparison.gap)

    def _collect(
        self, autodiff: Derivatives, by_autodiff: Comparison, is_trusted: np.ndarray, is_ordinary: bool
    ) -> ScreenResult:
        by_differences = self._compare()
        agrees = by_differences.agrees
        if is_ordinary and not self.traces.has_formula:  # Long steps confirm nothing if their error is large.
            is_float32 = self.signature.f_eps > tolerances.FLOAT64_EPS
            rtol = tolerances.MAX_DECIDABLE_RTOL if is_float32 else tolerances.MAX_SCREEN_RESOLUTION
            limit = np.maximum(rtol * self.scale.max(1, keepdims=True), tolerances.ZERO_GRADIENT_ATOL)
            agrees = agrees & (
                by_differences.sensitivity <= limit + tolerances.MISMATCH_FACTOR * self.claim.error
            )
        is_open = ~(agrees | self.is_kink | is_trusted[:, None])
        refutes_autodiff = (
            agrees
            & compare_estimates(
                autodiff.estimate, self.differences.add_error(self.claim.error), self.atol
            ).differs
        )
        is_doubted = self._find_autodiff_mismatches(autodiff, by_autodiff) & ~refutes_autodiff & ~self.is_kink

        sensitivity = np.where(agrees, by_differences.sensitivity, np.inf)
        if self.traces.has_formula:
            sensitivity = np.where(
                by_autodiff.agrees & ~self.is_kink, np.fmin(by_autodiff.sensitivity, sensitivity), sensitivity
            )
        resolutions = compute_resolutions(
            sensitivity,
            self.claim.value,
            self.largest_term,
            self.scale,
            self.magnitudes,
            self.signature.f_eps,
        )
        outcomes: list[Agreement | SkipReason | Mismatch] = list(
            summarize_rows(*resolutions, self.traces.min_rtol)
        )
        for probe in np.flatnonzero(self.is_kink.any(1)).tolist():
            if outcomes[probe] is SkipReason.UNRESOLVED:
                outcomes[probe] = SkipReason.NOT_DIFFERENTIABLE
        for probe in np.flatnonzero((is_open | is_doubted).any(1)).tolist():
            is_from_autodiff = not is_open[probe].any()
            comparison, mask = (by_autodiff, is_doubted) if is_from_autodiff else (by_differences, is_open)
            severity = np.nan_to_num(comparison.gap[probe] / comparison.sensitivity[probe], nan=np.inf)
            rows = np.flatnonzero(mask[probe])
            rows = rows[np.argsort(-severity[rows], kind="stable")[:MAX_EXAMINED_ROW_COUNT]]
            line = self.lines.get(probe) or Line(self.samples[probe], self.directions[probe])
            outcomes[probe] = Mismatch(line.select_rows(rows), self.steps[probe], is_from_autodiff)

        is_sharp = by_differences.sensitivity < tolerances.MAX_SCREEN_RESOLUTION * self.scale
        distances = {}
        if by_autodiff.agrees.any() and self.traces.reference:
            is_counted = by_autodiff.agrees & (
                by_autodiff.sensitivity < tolerances.MAX_SCREEN_RESOLUTION * self.scale
            )
            distances[self.traces.reference.trace.name] = float(
                (by_autodiff.gap / self.scale)[is_counted].max(initial=0.0)
            )
        if agrees.any():
            distances["differences"] = float(
                (by_differences.gap / self.scale)[agrees & is_sharp].max(initial=0.0)
            )
        is_gross = (
            by_autodiff.gap
            > tolerances.MAX_DECIDABLE_RTOL * self.scale
            + tolerances.ZERO_GRADIENT_ATOL * np.maximum(self.magnitudes, 1)
        )
        return ScreenResult(outcomes, distances, bool((refutes_autodiff & is_gross).any()))


def _apply_claims(
    samples: Sequence[Sample], xs: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each probe and row: the claim, the sum and the largest of its terms' sizes, and the sum of
    |J x| over the entries that move. Last, for each probe, the number of terms in a row.
    """
    moved_xs = np.abs(xs * (directions != 0))
    if all(sample.is_dense for sample in samples):
        jacobians = np.array([sample.jacobian for sample in samples])
        terms, sizes = jacobians * directions[:, None], np.abs(jacobians)
        term_count = (np.count_nonzero(jacobians, axis=(1, 2)) / jacobians.shape[1]).clip(1)
        claimed = terms.sum(2)
        np.abs(terms, out=terms)
        return claimed, terms.sum(2), terms.max(2), (sizes @ moved_xs[..., None])[..., 0], term_count
    results = []
    for sample, v, moved in zip(samples, directions, moved_xs, strict=True):
        scale, term_count = sample.sum_terms(v), linear.count_terms_per_row(sample.jacobian)
        results.append(
            (sample.apply_claim(v), scale, scale / term_count, sample.sum_terms(moved), term_count)
        )
    return tuple(map(np.array, zip(*results, strict=True)))
