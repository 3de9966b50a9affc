"""Decide samples. The runner owns the budget, the random streams, the calibrations and the statistics."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling import compiling
from derivs.checker.calling.bound import BoundFunction, get_signature_key
from derivs.checker.calling.budget import Budget, BudgetExceeded
from derivs.checker.calling.problem import Problem
from derivs.checker.calling.sample import (
    Sample,
    draw_cotangent,
    draw_dense_steps,
    draw_proportional_steps,
    evaluate_sample,
    has_special_values,
)
from derivs.checker.deciding import examine, narrow, precision, probes, properties
from derivs.checker.deciding.calibration import (
    Calibration,
    calibrate,
    require_deterministic,
    require_inside_domain,
)
from derivs.checker.deciding.failure import Failure, Mismatch, Outcome
from derivs.checker.deciding.screen import Screen, get_wide_steps
from derivs.checker.forms.plain import WrtImplied, infer_wrt
from derivs.checker.references.cache import TraceCache
from derivs.checker.statistics import RunStatistics
from derivs.checker.types import Agreement, ContractViolation, Note, RunConfig, SkipReason
from derivs.verdict import Verdict

PROPORTIONAL_FRACTION = 0.3  # The fraction of probes whose steps are proportional to the entries.
MAX_AUTODIFF_EXAMINATIONS = 12  # Fruitless examinations of mismatches that only autodiff shows.
GRACE_FRACTION = 0.25  # Of time_budget, by which an examination that has begun may overrun it.
PROPERTY_INPUT_COUNT = 3  # A violated property shows at almost any ordinary input.


class Stream(IntEnum):
    """Each use of randomness has its own stream, so that none depends on how much another has drawn."""

    COTANGENT, CALIBRATION, PROBES, SHRINKING, SURVEY, SEARCH, BRANCHES, NATIVE, VARIATIONS = range(9)
    REPAIR = 100


class CheckRunner:
    def __init__(self, problem: Problem, config: RunConfig, budget: Budget) -> None:
        self.problem, self.config, self.budget = problem, config, budget
        self.statistics = RunStatistics()
        self.calibrations: dict[Hashable, Calibration] = {}
        self._by_signature: dict[Any, Calibration] = {}
        self._deterministic: set[Any] = set()
        self._autodiff_examination_count = 0
        self._property_input_count = 0

    def make_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, *stream])

    def get_calibration(self, bound: BoundFunction) -> Calibration:
        return self._by_signature[bound.signature]

    def bind(self, args: tuple[Any, ...], is_lazy: bool = False) -> BoundFunction:
        """Raises CalibrationError if f cannot be evaluated at this call.

        With `is_lazy`, the call has its own calibration, and is traced only if there is a mismatch.
        """
        key = object() if is_lazy else get_signature_key(args)
        if key not in self.calibrations:
            count = 1 if is_lazy else self.config.max_examples
            traces = TraceCache(self.problem.inputs is not None, self.config.max_examples == 1, is_lazy)
            calibration = calibrate(
                self.problem, args, self.budget, traces, count, self.make_rng(Stream.CALIBRATION)
            )
            error = calibration.sample and calibration.sample.error
            if isinstance(error, ContractViolation) and (
                implied := infer_wrt(self.problem, args, error.result)
            ):
                raise WrtImplied(implied)
            self.calibrations[key] = self._by_signature[calibration.signature] = calibration
            if calibration.sample:
                return calibration.sample.bound
        bound = BoundFunction(self.calibrations[key].signature, args)
        require_inside_domain(bound)
        return self.draw_cotangent(bound, 0)

    def bind_varied(self, problem: Problem, args: tuple[Any, ...]) -> BoundFunction | None:
        """A call with a calibration of its own, which no other call shares. None if f is not finite there."""
        rng = self.make_rng(Stream.CALIBRATION)
        calibration = calibrate(problem, args, self.budget, TraceCache(is_lazy=True), 1, rng)
        self._by_signature[calibration.signature] = calibration
        return calibration.sample.bound if calibration.sample else None

    def draw_cotangent(self, bound: BoundFunction, index: int) -> BoundFunction:
        """For a VJP, the function with the cotangent of this index. The first is that of the calibration."""
        if self.problem.form != "vjp":
            return bound
        first = self.get_calibration(bound).sample
        if index == 0 and first:
            return bound.with_cotangent(first.bound.cotangent)
        return bound.with_cotangent(
            draw_cotangent(bound.signature.outputs.size, self.make_rng(Stream.COTANGENT, index))
        )

    def probe_input(
        self,
        bound: BoundFunction,
        x: np.ndarray,
        statistics: RunStatistics | None = None,
        is_brief: bool = False,
    ) -> Failure | None:
        """Probe one input until each of its entries, or each leaf of a large input, is resolved.

        With `is_brief` there is one probe, and no test of properties or of the native dtype.
        """
        is_counted, statistics = statistics is None, statistics or self.statistics
        first, rng = self.get_calibration(bound).sample, self.make_rng(Stream.PROBES)
        is_first = first and first.bound is bound and np.array_equal(first.x, x)
        sample = first if is_first else evaluate_sample(bound, x)
        if sample is None:
            statistics.record_input(None, [], is_ordinary=True)
            return None
        step = probes.align_step(sample, draw_dense_steps(sample.inputs, sample.x[None], rng)[0])
        outcomes: list[Outcome] = []
        try:
            outcomes += self._decide([sample], step[None], statistics, rng, is_ordinary=True)
            if not isinstance(outcomes[0], Agreement):
                self._require_deterministic(sample, statistics)
            if not (
                statistics.is_wrong
                or is_brief
                or sample.signature.is_16_bit
                or probes.is_resolved(sample, step, outcomes[0], self.get_calibration(bound).traces.min_rtol)
            ):
                steps = probes.split_step(sample, step, rng)
                outcomes += self._decide([sample] * len(steps), steps, statistics, rng) if len(steps) else []
        finally:
            if outcomes or statistics.failure:
                statistics.record_input(sample, outcomes or [statistics.failure], is_ordinary=True)  # type: ignore[list-item]
        if is_brief:
            return statistics.failure
        self._check_properties([sample], statistics, is_counted)
        self.check_native_precision(bound, sample.x[None], statistics)
        return statistics.failure

    def probe_batch(
        self,
        inputs: Sequence[tuple[BoundFunction, np.ndarray]],
        rng: np.random.Generator,
        is_ordinary: bool = False,
    ) -> None:
        """Probe inputs of one signature, each along a direction or two."""
        statistics = self.statistics
        samples = [evaluate_sample(bound, x) for bound, x in inputs]
        inside = [sample for sample in samples if sample]
        outcomes: dict[Sample | None, list[Outcome]] = defaultdict(list)
        if inside:
            layout, signature = inside[0].inputs, inside[0].signature
            xs = np.array([sample.x for sample in inside])
            steps, proportional = draw_dense_steps(layout, xs, rng), draw_proportional_steps(layout, xs, rng)
            is_special = has_special_values(xs) & (not signature.is_16_bit)
            if is_ordinary or signature.f_eps > tolerances.FLOAT64_EPS:
                steps = np.array(list(map(probes.align_step, inside, steps)))
            if not is_ordinary:
                is_proportional = ~is_special & (rng.random(len(xs)) < PROPORTIONAL_FRACTION)
                steps = np.where(is_proportional[:, None], proportional, steps)
            twice = np.flatnonzero(is_special & xs.any(1))
            probed = inside + [inside[i] for i in twice]
            results = self._decide(
                probed, np.concatenate([steps, proportional[twice]]), statistics, rng, is_ordinary
            )
            for sample, outcome in zip(probed, results, strict=True):
                outcomes[sample].append(outcome)
        for each in samples:
            statistics.record_input(each, outcomes[each], is_ordinary)
        if is_ordinary or self.problem.inputs is not None:
            self._check_properties(inside, statistics, is_counted=True)

    def check_native_precision(
        self, bound: BoundFunction, xs: np.ndarray, statistics: RunStatistics | None = None
    ) -> None:
        """Run a function whose formula is checked in float64 in the dtype of its example too."""
        statistics, calibration = statistics or self.statistics, self.get_calibration(bound)
        if calibration.native is None or statistics.failure:
            return
        native, rng = (
            BoundFunction(calibration.native, bound.args).with_cotangent(bound.cotangent),
            self.make_rng(Stream.NATIVE),
        )
        if len(xs) > 1 and (first := evaluate_sample(native, native.example)) and first.error is None:
            signature = compiling.compile_signature(calibration.native, bound.args, first, len(xs))
            native = BoundFunction(signature, bound.args).with_cotangent(bound.cotangent)
        self._by_signature[native.signature] = calibration
        for sample in filter(None, (evaluate_sample(native, x) for x in xs)):
            outcome = precision.PrecisionCheck(sample, calibration.traces, rng, bound).decide()
            if isinstance(outcome, Failure):
                statistics.record_failure(outcome)
                break

    def _decide(
        self,
        samples: list[Sample],
        steps: np.ndarray,
        statistics: RunStatistics,
        rng: np.random.Generator,
        is_ordinary: bool = False,
    ) -> list[Outcome]:
        """The outcome of each probe. Failures are recorded at once, so that none is lost to a limit."""
        signature, traces = samples[0].signature, self.get_calibration(samples[0].bound).traces
        if self.problem.reference is not None and is_ordinary:
            for sample in samples:
                if failure := precision.compare_forward(sample, traces, rng):
                    statistics.record_failure(failure)
                    return [failure] * len(samples)
        if signature.is_16_bit:
            return [self._decide_16_bit(sample, traces, statistics, rng, is_ordinary) for sample in samples]
        is_single = samples[0] is samples[-1] or self.problem.inputs is not None
        result = Screen(samples, steps, traces).run(
            len(samples) if is_single else self.config.max_examples, is_ordinary
        )
        statistics.record_distances(result.distances)
        if result.is_autodiff_wrong:
            statistics.noted_resolutions.setdefault(Note.AUTODIFF, [])
        return [
            self._examine(outcome, traces, statistics, rng, is_ordinary)
            if isinstance(outcome, Mismatch)
            else outcome
            for outcome in result.outcomes
        ]

    def _examine(
        self,
        mismatch: Mismatch,
        traces: TraceCache,
        statistics: RunStatistics,
        rng: np.random.Generator,
        is_ordinary: bool,
    ) -> Outcome:
        sample, earlier = mismatch.line.sample, statistics.failure
        is_finite = np.isfinite(mismatch.line.evaluate_claim(0.0)).all()
        is_capped = (
            mismatch.is_from_autodiff and self._autodiff_examination_count >= MAX_AUTODIFF_EXAMINATIONS
        )
        if statistics.is_wrong or (earlier and not is_finite and earlier.symptom != "cancellation"):
            return SkipReason.UNRESOLVED  # It would add nothing to the verdict.
        if (is_capped and statistics is self.statistics) or narrow.is_explained_by_rounding(
            sample, traces, rng
        ):
            return SkipReason.UNRESOLVED
        provisional = None
        try:
            if is_ordinary and is_finite and self.budget.max_calls < np.inf:
                provisional = examine.refute_quickly(mismatch, get_wide_steps(sample.signature), traces)
            self._require_deterministic(sample, statistics)
            if statistics.is_wrong:
                return SkipReason.UNRESOLVED
            history = self.get_calibration(sample.bound).history
            with self.budget.extend_deadline(GRACE_FRACTION * self.config.time_budget):
                outcome = examine.examine_mismatch(
                    mismatch, traces, history, rng, statistics.record_provisional
                )
        except BudgetExceeded:
            statistics.has_pending_mismatch = True
            if provisional := statistics.provisional or provisional:
                statistics.record_failure(provisional)
            raise
        finally:
            statistics.provisional = None
        if isinstance(outcome, Failure):
            statistics.record_failure(outcome)
        else:
            self._autodiff_examination_count += mismatch.is_from_autodiff
        return outcome

    def _decide_16_bit(
        self,
        sample: Sample,
        traces: TraceCache,
        statistics: RunStatistics,
        rng: np.random.Generator,
        is_ordinary: bool,
    ) -> Outcome:
        if statistics.is_wrong:
            return SkipReason.UNRESOLVED
        outcome = narrow.probe_16_bit(sample, traces, rng, is_ordinary)
        if isinstance(outcome, Agreement):
            statistics.record_distances(
                {traces.name if narrow.has_autodiff(sample, traces) else "differences": 0.0}
            )
        if isinstance(outcome, Failure):
            statistics.record_failure(outcome)
            self._require_deterministic(sample, statistics)
        return outcome

    def _require_deterministic(self, sample: Sample, statistics: RunStatistics) -> None:
        if sample.signature not in self._deterministic and sample.error is None:
            self._deterministic.add(sample.signature)
            try:
                require_deterministic(sample)
            except ContractViolation as violation:
                statistics.failure = Failure(
                    Verdict.WRONG, violation.kind, replace(sample, jacobian=None, error=violation)
                )

    def _check_properties(
        self, samples: Sequence[Sample], statistics: RunStatistics, is_counted: bool
    ) -> None:
        """A violated property says more than the gap that it causes, unless the gap names an entry."""
        if is_counted:
            samples = samples[: max(PROPERTY_INPUT_COUNT - self._property_input_count, 0)]
            self._property_input_count += len(samples)
        violation = next(filter(None, map(properties.find_violation, samples)), None)
        is_explained = statistics.is_wrong and statistics.failure and statistics.failure.symptom == "state"
        if (
            violation
            and not is_explained
            and not (statistics.is_wrong and violation.symptom == properties.SYMMETRIC.kind)
        ):
            statistics.failure = violation
