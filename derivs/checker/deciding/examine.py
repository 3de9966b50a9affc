"""Examine one mismatch. Each stage measures an error bound of one side, and the sides are compared again.

A failure is a gap that survives every stage. A gap that a measured error explains is an agreement at the
coarser resolution, or undecided if that resolution is useless.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.sample import Sample
from derivs.checker.compare import Comparison, Estimate, compare_estimates
from derivs.checker.deciding import claim_error
from derivs.checker.deciding.failure import Failure, Mismatch, Outcome
from derivs.checker.deciding.locate import locate_entries
from derivs.checker.deciding.precision import has_moderate_size
from derivs.checker.deciding.resolution import compute_resolutions, summarize_rows
from derivs.checker.references import differences, noise
from derivs.checker.references.cache import TraceCache
from derivs.checker.references.differences import Line
from derivs.checker.types import Agreement, ContractViolation, Note, SkipReason
from derivs.verdict import Verdict

FINE_STEP = 1e-9  # One step of this length tells a wrong claim from a sawtooth with a short period.


def examine_mismatch(
    mismatch: Mismatch,
    traces: TraceCache,
    history: noise.NoiseHistory,
    rng: np.random.Generator,
    on_failure: Callable[[Failure], None] = lambda failure: None,
) -> Outcome:
    """`on_failure` receives a failure before it is located, in case a limit ends the examination."""
    line, sample = mismatch.line, mismatch.line.sample
    if isinstance(sample.error, ContractViolation):
        return Failure(Verdict.WRONG, sample.error.kind, sample)
    if not np.isfinite(line.evaluate_claim(0.0)).all():
        row = np.asarray(line.rows)[np.argmin(np.isfinite(line.evaluate_claim(0.0)))]
        return examine_non_finite(sample, int(row), rng)
    traces.load(sample.bound, sample.x, is_fresh=True)
    row = 0 if mismatch.is_from_autodiff else _find_worst_row(line)
    dense = LineExamination(line.select_rows(row), traces, history, rng)
    if mismatch.is_from_autodiff:
        gap = float(dense.by_autodiff.value - dense.claim.value)
        entries = locate_entries(sample, mismatch.step, dense.row, gap, None, traces)
        return _examine_entries(dense, entries)

    outcome = dense.decide()
    is_single = np.count_nonzero(mismatch.step) == 1
    if isinstance(outcome, Failure):
        on_failure(outcome)
    elif is_single or outcome is SkipReason.QUANTIZED or not dense.has_small_gap():
        return outcome
    entries = dense.locate(mismatch.step)
    if (
        is_single
        and isinstance(outcome, Failure)
        and np.array_equal(line.direction, sample.make_axis(entries))
    ):
        return replace(outcome, entries=entries)
    by_entry = _examine_entries(dense, entries)
    if isinstance(by_entry, Failure):
        return by_entry
    if isinstance(outcome, Failure):
        # An error that is spread over many entries may be invisible in each.
        is_invisible = by_entry is SkipReason.UNRESOLVED or (
            isinstance(by_entry, Agreement) and not by_entry.note
        )
        return replace(outcome, entries=entries[:1]) if is_invisible else SkipReason.UNCONFIRMED
    return outcome if isinstance(outcome, Agreement) and by_entry is not SkipReason.UNCONFIRMED else by_entry


def _examine_entries(dense: "LineExamination", entries: np.ndarray) -> Outcome:
    """Examine the first entry and then, if it is one of a tie, all of them together."""
    sample = dense.sample
    outcome: Outcome = SkipReason.UNRESOLVED
    for group in (entries[:1], entries) if len(entries) > 1 else (entries,):
        axis = Line(sample, sample.make_axis(group), dense.row)
        outcome = LineExamination(
            axis, dense.traces, dense.history, dense.rng, dense.known_jump_size
        ).decide()
        if isinstance(outcome, Failure):
            return replace(outcome, entries=group)
    return outcome


def _find_worst_row(line: Line) -> int:
    if np.size(line.rows) == 1:
        return 0
    claim, extrapolation = _estimate_claim(line), line.extrapolate()
    comparison = compare_estimates(
        claim, extrapolation.by_step, tolerances.FORMULA_RTOL * np.abs(claim.value)
    )
    fine = compare_estimates(claim, extrapolation.fine, tolerances.FORMULA_RTOL * np.abs(claim.value))
    severity = np.where(fine.differs, 2 + np.tanh(fine.gap / fine.sensitivity), comparison.differs.any(0))
    return int(
        np.argmax(severity - np.nan_to_num(np.tanh(fine.sensitivity / np.abs(claim.value)), nan=1.0) / 2)
    )


def _estimate_claim(line: Line) -> Estimate:
    """The claim with the rounding error of a well-conditioned formula."""
    sample, eps = line.sample, line.sample.signature.df_eps
    # The residue of a cancellation is as large as the rounding of the largest entries in its row.
    lengths = np.minimum(sample.get_step_lengths(), np.abs(line.direction).max())
    size = np.maximum(sample.sum_terms(line.direction), sample.sum_terms(lengths) / np.sqrt(sample.x.size))
    error = tolerances.CLAIM_ROUNDING_ULPS * eps * size[line.rows] + differences.get_underflow_limit(eps)
    return Estimate(line.evaluate_claim(0.0), error)


def refute_quickly(mismatch: Mismatch, steps: np.ndarray, traces: TraceCache) -> Failure | None:
    """A failure if the gap is gross, from the values at `steps` that the screen has cached and one more call.

    It stands only if `max_calls` or `time_budget` ends the full examination.
    """
    line = mismatch.line.select_rows(0)
    claim, expected = _estimate_claim(line), line.extrapolate(steps).fine
    gap = abs(claim.value - expected.value)
    # A smaller gap may be a solver's bias, unless f is a formula or a float32 kernel.
    min_rtol = (
        tolerances.MAX_DECIDABLE_RTOL
        if line.sample.signature.f_eps > tolerances.FLOAT64_EPS
        else tolerances.NEGLIGIBLE_FRACTION
    )
    if traces.has_formula and compare_estimates(traces.estimate_by_autodiff(line), expected).agrees:
        min_rtol = tolerances.MAX_SCREEN_RESOLUTION
    is_gross = gap > min_rtol * max(abs(claim.value), abs(expected.value))
    variation = abs((line.evaluate_claim(steps[-1]) + line.evaluate_claim(-steps[-1])) / 2 - claim.value)
    if not (is_gross and compare_estimates(claim.add_error(variation), expected).differs):
        return None
    failure = Failure(
        Verdict.WRONG, "gap", line.sample, int(line.rows), None, line.direction, expected, ("differences",)
    )
    if line.sample.signature.f_eps > tolerances.FLOAT64_EPS:
        return failure
    fine = (line.evaluate(FINE_STEP) - line.evaluate(0.0)) / FINE_STEP
    return None if abs(fine - claim.value) < tolerances.NEGLIGIBLE_FRACTION * gap else failure


class LineExamination:
    """The claimed derivative of one row along one direction, compared with every reference."""

    def __init__(
        self,
        line: Line,
        traces: TraceCache,
        history: noise.NoiseHistory,
        rng: np.random.Generator,
        jump_size: float | None = None,
    ) -> None:
        self.line, self.traces, self.history, self.rng = line, traces, history, rng
        self._is_isolated = False  # whether the claim is correct on both sides of the sample
        self._unrounded_claim: Estimate | None = None
        self.sample, self.row = line.sample, int(line.rows)
        self.known_jump_size = jump_size
        self.claim = _estimate_claim(line)
        self.scale = float(self.sample.sum_terms(line.direction)[self.row])
        self.by_autodiff = traces.estimate_by_autodiff(line)
        self.reference = Estimate(np.nan, np.inf)
        self.is_exact = False  # whether the reference comes from high precision
        self.bias = 0.0
        self.note: Note | None = None

    @cached_property
    def extrapolation(self) -> differences.Extrapolation:
        return self.line.extrapolate()

    @property
    def is_generic(self) -> bool:
        return self.traces.has_formula and bool(np.isfinite(self.by_autodiff.value))

    def compare(self, reference: Estimate | None = None) -> Comparison:
        atol = self.traces.min_rtol * abs(self.claim.value)
        # No gap is reported that f's own rounding would hide over a whole step length.
        atol += tolerances.MISMATCH_FACTOR * self.sample.signature.f_eps * self.sample.magnitude[self.row]
        return compare_estimates(self.claim, self.reference if reference is None else reference, atol)

    def _find_central_step(self) -> float:
        """The step at which a plain central difference is closest to the reference."""
        misses = np.abs(self.extrapolation.central_differences - self.reference.value)
        misses = np.nan_to_num(misses, nan=np.inf)
        return float(self.extrapolation.steps[1:][np.maximum(misses[1:], misses[:-1]).argmin()])

    def decide(self) -> Outcome:
        if skip_reason := self._estimate_reference():
            return skip_reason
        if not self.compare().differs:
            return self._conclude(SkipReason.UNRESOLVED if self.note == Note.JUMPS else None)
        for explanation in self._widen_error_bounds():
            if not self.compare().differs:
                return self._conclude(explanation)
        rounding = self._measure_rounding()
        self._unrounded_claim = unrounded = self.claim
        self.claim = self.claim.add_error(rounding)
        if self.compare().differs:
            return self._make_failure(Verdict.WRONG, "gap")
        if self._is_unstable(unrounded):
            return self._make_failure(Verdict.UNSTABLE, "cancellation")
        self.note = Note.LOSSY_DF
        return self._conclude(SkipReason.UNRESOLVED)

    def _estimate_reference(self) -> SkipReason | None:
        """Set `reference` to the most accurate estimate, unless the references contradict each other."""
        self.reference = by_differences = self.extrapolation.fine
        first = self.compare()
        if not first.agrees and self._is_on_jump():
            return SkipReason.NOT_DIFFERENTIABLE
        if first.agrees and self.compare(self.extrapolation.by_step).differs.any() and self._omits_jumps():
            return SkipReason.QUANTIZED
        is_confirmed = self.is_generic and compare_estimates(self.by_autodiff, by_differences).agrees
        reference = self.traces.reference
        if first.agrees and is_confirmed and not self.compare(self.by_autodiff).differs:
            return None
        is_refuted = is_confirmed and first.differs and self.by_autodiff.value
        is_kink = by_differences.error > tolerances.MAX_DECIDABLE_RTOL * self.scale and first.agrees
        is_worthwhile = reference and (reference.trace.is_small or not (is_refuted or is_kink))
        exact = self.traces.estimate_in_high_precision(self.line) if is_worthwhile else None
        if exact is not None and not (exact.error > by_differences.error and first.agrees):
            self.reference, self.is_exact = exact, True
            if not self.compare().differs:
                if first.differs:
                    self.note = Note.LOSSY_F
                elif (
                    abs(self.by_autodiff.value - exact.value)
                    > tolerances.MAX_DECIDABLE_RTOL * abs(exact.value) + tolerances.ZERO_GRADIENT_ATOL
                ):
                    self.note = Note.AUTODIFF
                return None
            # High precision alone refutes nothing, since rounding can select another branch than it does.
            gap = self.compare().gap
            has_support = (
                first.differs
                or abs(self.by_autodiff.value - exact.value) <= tolerances.NEGLIGIBLE_FRACTION * gap
            )
            candidates = (by_differences, self.extrapolation.smoothed)
            is_contradicted = all(compare_estimates(exact, each, gap / 100).differs for each in candidates)
            return None if has_support and not is_contradicted else SkipReason.UNCONFIRMED
        if is_confirmed and (self.by_autodiff.value or first.agrees):
            return None
        if first.agrees:
            return None
        by_long_steps = self.compare(self.extrapolation.coarse)
        if (
            first.differs
            and by_long_steps.agrees
            and (self.history.has_jumps or self._agrees_with_autodiff())
        ):
            self.reference, self.note = self.extrapolation.coarse, Note.JUMPS
        elif jump_size := self._measure_jump_size():
            smoothed = self.line.extrapolate(noise=jump_size)
            self.reference, self.note = smoothed.fine, Note.JUMPS
            if self.compare().differs and not first.differs:
                return SkipReason.QUANTIZED
            if self.compare().differs and self.compare(smoothed.coarse).agrees:
                return SkipReason.NOISE  # f may have larger jumps than those that were found.
            self.history.jump_count += not self.compare().differs and not first.agrees
        return SkipReason.UNRESOLVED if self.compare().differs and self._may_be_sawtooth() else None

    def _is_on_jump(self) -> bool:
        """Whether f changes by the same amount across each of the shortest steps."""
        shortest = slice(differences.STEP_COUNT - 3, differences.STEP_COUNT)
        changes = (2 * self.extrapolation.central_differences * self.extrapolation.steps)[shortest]
        rounding = tolerances.MISMATCH_FACTOR * self.sample.estimate_rounding(self.line.direction)[self.row]
        return bool(max(np.ptp(changes) / tolerances.MAX_DECIDABLE_RTOL, rounding) < abs(changes[-1]))

    def _omits_jumps(self) -> bool:
        """Whether f has small jumps, across which it differs from a claim that matches it between them."""
        jump_size = self._measure_jump_size()
        return bool(jump_size and self.compare(self.line.extrapolate(noise=jump_size).fine).differs)

    def _agrees_with_autodiff(self) -> bool:
        return bool(self.compare(self.by_autodiff).agrees)

    def _may_be_sawtooth(self) -> bool:
        """Whether the claim may be the derivative between jumps that are too close together to resolve.

        That is so if f has jumps and autodiff agrees with the claim, or if f is noisy even at the shortest
        step, by less than the claim says that it rises there.
        """
        # A cancellation quantizes f, which is then constant over the short steps only.
        is_plateau = self.reference.value == 0 and np.nan_to_num(self.extrapolation.central_differences).any()
        if (self.known_jump_size or is_plateau) and self._agrees_with_autodiff():
            return True
        index, extrapolation = differences.STEP_COUNT - 3, self.extrapolation
        step = extrapolation.steps[differences.STEP_COUNT - 1]
        finest_noise = extrapolation.by_step.error[index] * step
        # Where f is 0 by cancellation, its rounding is that of its values further along the line.
        extent = np.nan_to_num(np.abs(extrapolation.central_differences), posinf=0.0).max(
            where=extrapolation.steps > 1e-2, initial=0.0
        )
        rounding = self.sample.estimate_rounding(self.line.direction)[self.row]
        rounding += tolerances.CLAIM_ROUNDING_ULPS * self.sample.signature.f_eps * extent
        is_noisy = tolerances.MISMATCH_FACTOR * rounding < finest_noise and extrapolation.step > 1e3 * step
        return bool(is_noisy and finest_noise < self.compare().gap * step)

    def has_small_gap(self) -> bool:
        """Whether the gap exceeds the error bounds, though not the tolerance of a whole direction."""
        atol = tolerances.SCREEN_RTOL * self.scale / self.sample.x.size
        return bool(compare_estimates(self._unrounded_claim or self.claim, self.reference, atol).differs)

    def locate(self, step: np.ndarray) -> np.ndarray:
        gap = float(self.reference.value - self.claim.value)
        autodiff_agrees = abs(
            self.by_autodiff.value - self.reference.value
        ) < tolerances.NEGLIGIBLE_FRACTION * abs(gap)
        has_ties = np.unique(np.abs(step[step != 0])).size < np.count_nonzero(step)
        step_size = (
            None if self.is_generic and autodiff_agrees and not has_ties else self._find_central_step()
        )
        return locate_entries(self.sample, step, self.row, gap, step_size, self.traces)

    def _measure_jump_size(self) -> float:
        if self.known_jump_size is None:
            is_affordable = self.sample.x.size <= tolerances.LARGE_ENTRY_COUNT
            self.known_jump_size = (
                noise.measure_jump_size(self.line, float(self.extrapolation.step), self.rng)
                if is_affordable
                else 0.0
            )
        return self.known_jump_size

    def _widen_error_bounds(self) -> Iterator[SkipReason]:
        """Add one measured error at a time, and yield the skip reason in case it explains the gap."""
        line, sample, gap = self.line, self.sample, float(self.compare().gap)
        size = claim_error.measure_unsaturated_size(sample, line.direction, self.row)
        self.claim = self.claim.add_error(tolerances.CLAIM_ROUNDING_ULPS * sample.signature.df_eps * size)
        yield SkipReason.UNRESOLVED

        negligible = tolerances.NEGLIGIBLE_FRACTION * gap
        beside = claim_error.evaluate_claim_pairs(line, self._nearby_step)
        is_continuous = np.abs(beside.mean(1) - self.claim.value).max() <= negligible
        self._is_isolated = not is_continuous and np.abs(beside - self.reference.value).max() <= negligible
        if self._is_isolated:
            # Only the sample itself is off, which is an error only if f is differentiable there.
            if not (
                claim_error.has_limit(line, self.rng) and claim_error.is_f_smooth(sample, self.row, self.rng)
            ):
                self.reference = self.reference.add_error(np.inf)
            yield SkipReason.NOT_DIFFERENTIABLE
        else:
            # Within this distance the gap adds up to less than f's noise, so f shows only the claim's mean.
            f_noise = sample.signature.f_eps * sample.magnitude[self.row] * tolerances.AGREEMENT_FACTOR
            f_noise = max(f_noise, 0.0 if self.is_exact else self.reference.error * self.extrapolation.step)
            distance = min(tolerances.MISMATCH_FACTOR * f_noise / gap, differences.MAX_STEP)
            if distance and not self._is_noisy(negligible):
                variation = abs(claim_error.extrapolate_claim(line, distance) - self.claim.value)
                variation = variation if is_continuous else max(variation, np.ptp(beside))
                self.reference = self.reference.add_error(
                    np.nan_to_num(variation, nan=np.inf) / tolerances.AGREEMENT_FACTOR
                )
            yield SkipReason.UNRESOLVED

        is_small = gap < tolerances.NEGLIGIBLE_FRACTION * max(
            abs(self.claim.value), sample.magnitude[self.row]
        )
        if is_small and not self.traces.has_formula and sample.x.size <= tolerances.LARGE_ENTRY_COUNT:
            relative_gap = gap / max(abs(self.claim.value), sample.magnitude[self.row])
            if self.history.has_explained(relative_gap):
                self.reference = self.reference.add_error(np.inf)
                yield SkipReason.UNRESOLVED
            self.bias = noise.measure_solver_bias(line, gap, self._measure_jump_size(), self.rng)
            if gap <= tolerances.AGREEMENT_FACTOR * self.bias:
                self.history.solver_gaps.append(relative_gap)
            self.reference = self.reference.add_error(self.bias)
            self.note = Note.SOLVER if self.bias else self.note
            yield SkipReason.NOISE

    @cached_property
    def _nearby_step(self) -> float:
        return claim_error.get_nearby_step(self.line, float(self.extrapolation.step))

    @cached_property
    def _rerounding(self) -> float:
        return claim_error.measure_rerounding(self.line, self.rng)

    @cached_property
    def _scatter(self) -> float:
        return claim_error.measure_scatter(self.line, self._nearby_step)

    def _is_noisy(self, size: float) -> bool:
        return self._rerounding > size or self._scatter > size

    def _measure_rounding(self) -> float:
        traced = claim_error.measure_traced_rounding(self.line, self._is_isolated, self.rng)
        return max(0.0 if self._is_isolated else self._rerounding, self._scatter, traced or 0.0)

    def _is_unstable(self, claim: Estimate) -> bool:
        """Whether rounding leaves df no digits, in a term that matters, where f is accurate and smooth."""
        sample, by_differences, step = self.sample, self.extrapolation.fine, self.extrapolation.step
        gap = abs(claim.value - self.reference.value)
        terms = sample.jacobian[self.row] * sample.get_step_lengths() if sample.is_dense else self.scale
        norm = np.linalg.norm(terms)
        is_accurate = by_differences.error * step <= np.sqrt(sample.signature.f_eps) * (
            sample.magnitude[self.row] + abs(by_differences.value) * step
        )
        return bool(
            gap > tolerances.NEGLIGIBLE_FRACTION * abs(self.reference.value)
            and gap > tolerances.MIN_UNSTABLE_RTOL * norm
            and is_accurate
            and (sample.signature.df_eps == tolerances.FLOAT64_EPS or has_moderate_size(sample))
            and compare_estimates(claim, by_differences).differs
            and claim_error.is_f_smooth(sample, self.row, self.rng)
        )

    def _conclude(self, explanation: SkipReason | None) -> Agreement | SkipReason:
        """The outcome where the sides do not differ. `explanation` is the error that was needed for that."""
        comparison, sample = self.compare(), self.sample
        if not comparison.agrees:
            if np.isfinite(comparison.sensitivity):
                return SkipReason.UNCONFIRMED
            return explanation or SkipReason.NOT_DIFFERENTIABLE
        if (
            explanation is None
            and not self.is_exact
            and self.is_generic
            and self.compare(self.by_autodiff).differs
        ):
            if not compare_estimates(self.by_autodiff, self.reference).differs:
                is_kink = self.reference.error > tolerances.MAX_DECIDABLE_RTOL * self.scale
                return SkipReason.NOT_DIFFERENTIABLE if is_kink else SkipReason.UNCONFIRMED
            self.note = Note.AUTODIFF
        largest_term = (
            np.abs(sample.jacobian[self.row] * self.line.direction).max() if sample.is_dense else self.scale
        )
        resolutions = compute_resolutions(
            np.full((1, 1), comparison.sensitivity),
            self.claim.value,
            largest_term,
            self.scale,
            sample.magnitude[self.row],
            sample.signature.f_eps,
        )
        (outcome,) = summarize_rows(*resolutions, self.traces.min_rtol)
        if isinstance(outcome, Agreement):
            return replace(outcome, note=self.note)
        return explanation or outcome

    def _make_failure(self, verdict: Verdict, symptom: str) -> Failure:
        gap = abs(self.claim.value - self.reference.value)
        autodiff_agrees = (
            abs(self.by_autodiff.value - self.reference.value) <= tolerances.NEGLIGIBLE_FRACTION * gap
        )
        references = [self.traces.reference.trace.name] if autodiff_agrees and self.traces.reference else []
        if (
            not self.is_exact
            or compare_estimates(Estimate(self.claim.value), self.extrapolation.fine).differs
        ):
            references.append("differences")
        if self.is_exact:
            references.append("high precision")
        is_autodiff_wrong = np.isfinite(self.by_autodiff.value) and not autodiff_agrees
        notes = ("Autodiff is wrong at this input too.",) if is_autodiff_wrong else ()
        return Failure(
            verdict,
            symptom,
            self.sample,
            self.row,
            direction=self.line.direction,
            expected=self.reference,
            references=tuple(references),
            step=float(self.extrapolation.step),
            noise=self.known_jump_size or 0.0,
            bias=self.bias / (abs(self.reference.value) or 1.0),
            notes=notes,
        )


def examine_non_finite(sample: Sample, row: int, rng: np.random.Generator) -> Failure | SkipReason:
    """df raised or is not finite. That is a failure if f is differentiable there."""
    entries, direction = None, sample.draw_direction(rng)
    if hasattr(sample.jacobian, "shape"):
        gradient = sample.jacobian[row] if sample.is_dense else sample.jacobian[[row]].toarray()[0]
        entries = np.flatnonzero(~np.isfinite(gradient))[:1]
        if not entries.size:
            return SkipReason.UNRESOLVED  # Every entry is finite, and only their sum overflowed.
        direction = sample.make_axis(entries)
    line = Line(sample, direction, row)
    if not claim_error.is_f_smooth(sample, row, rng):
        return SkipReason.NOT_DIFFERENTIABLE
    expected = line.extrapolate().fine
    atol = tolerances.MAX_SCREEN_RESOLUTION * max(1.0, sample.magnitude[row]) / 3
    if not (
        expected.error <= differences.SIGNIFICANT_RTOL * abs(expected.value) + atol
        and claim_error.has_limit(line, rng)
    ):
        return SkipReason.NOT_DIFFERENTIABLE
    verdict = Verdict.WRONG if _fails_at_ordinary_sizes(sample, rng) else Verdict.UNSTABLE
    symptom = "non-finite" if sample.error is None else "raises"
    return Failure(verdict, symptom, sample, row, entries, direction, expected, ("differences",))


def _fails_at_ordinary_sizes(sample: Sample, rng: np.random.Generator) -> bool:
    """Whether df is still not finite with the same signs, at sizes where nothing should overflow."""
    signs = np.where(sample.x < 0, -1.0, 1.0) * rng.uniform(0.5, 1, sample.x.size)
    moved = [sample.move_to(sample.inputs.fold(size * signs[None])[0]) for size in (1.0, 1e-2, 1e-4)]
    is_finite = [np.isfinite(each.apply_claim(each.get_step_lengths())).all() for each in moved if each]
    return bool(is_finite) and not any(is_finite)
