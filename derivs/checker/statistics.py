"""The counts of a run, and the rule that turns them into `verified` or `inconclusive`."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from derivs.checker import tolerances
from derivs.checker.calling.sample import Sample
from derivs.checker.deciding.failure import Failure, Outcome
from derivs.checker.types import Agreement, Note, RunConfig, SkipReason
from derivs.verdict import Verdict

CALLS_PER_REQUIRED_INPUT = 40  # `max_calls` lowers the number of inputs that `verified` needs, at this rate.

MAX_REPEATED_ENTRY_COUNT = 1_000_000  # A larger input covers as many values as a whole search does.

MAX_LOSSY_COUNT = 3  # Inputs at which df loses most digits, whose multiples are probed too.


@dataclass
class RunStatistics:
    tried: int = 0
    inside: int = 0  # inputs at which f is finite
    decided: int = 0
    dismissed: int = 0
    ordinary_balance: int = 0  # decided minus dismissed inputs, among those of the example's scale
    resolutions: list[float] = field(default_factory=list)
    zero_resolutions: list[float] = field(default_factory=list)
    skips: Counter[SkipReason] = field(default_factory=Counter)
    noted_resolutions: dict[Note, list[float]] = field(default_factory=dict)
    lossy_samples: list[tuple[float, Sample]] = field(default_factory=list)  # by resolution
    distances: dict[str, float] = field(default_factory=dict)
    first_sample: Sample | None = None
    failure: Failure | None = None
    provisional: Failure | None = None  # a failure that is still being located
    has_pending_mismatch: bool = False  # A limit ended the run during an examination.

    @property
    def is_wrong(self) -> bool:
        return self.failure is not None and self.failure.verdict == Verdict.WRONG

    def record_failure(self, failure: Failure) -> None:
        """`wrong` outranks `unstable`, and otherwise the first failure stays."""
        if self.failure is None or (failure.verdict == Verdict.WRONG and not self.is_wrong):
            self.failure = failure

    def record_provisional(self, failure: Failure) -> None:
        self.provisional = failure

    def record_input(self, sample: Sample | None, outcomes: Sequence[Outcome], is_ordinary: bool) -> None:
        """One dismissed probe leaves its input undecided, whatever the other probes found."""
        self.tried += 1
        if sample is None:
            return
        self.inside += 1
        self.first_sample = self.first_sample or sample
        skips = [outcome for outcome in outcomes if isinstance(outcome, SkipReason)]
        agreements = [outcome for outcome in outcomes if isinstance(outcome, Agreement)]
        dismissals = [skip for skip in skips if skip.is_dismissal]
        if any(isinstance(outcome, Failure) for outcome in outcomes):
            self.decided += 1
        elif dismissals or not agreements:
            self.skips.update((dismissals or skips)[:1])
            self.dismissed += bool(dismissals)
            self.ordinary_balance -= bool(dismissals) and is_ordinary
        else:
            self.decided += 1
            self.ordinary_balance += is_ordinary
            best = min(agreements, key=lambda agreement: (agreement.is_zero, agreement.resolution))
            (self.zero_resolutions if best.is_zero else self.resolutions).append(best.resolution)
            for agreement in agreements:
                if agreement.note:
                    self.noted_resolutions.setdefault(agreement.note, []).append(agreement.resolution)
                if agreement.note is Note.LOSSY_DF and not agreement.is_zero:
                    candidates = [*self.lossy_samples, (agreement.resolution, sample)]
                    self.lossy_samples = heapq.nlargest(MAX_LOSSY_COUNT, candidates, key=itemgetter(0))

    def record_distances(self, distances: dict[str, float]) -> None:
        for name, distance in distances.items():
            self.distances[name] = max(distance, self.distances.get(name, 0.0))

    def get_required_count(self, config: RunConfig, is_cut_short: bool) -> int:
        """The number of decided inputs that `verified` needs. A short run needs fewer."""
        count = min(tolerances.MIN_DECIDED_COUNT, (config.max_examples if is_cut_short else self.tried) // 4)
        if self.first_sample and self.first_sample.x.size > MAX_REPEATED_ENTRY_COUNT:
            return 1
        if config.max_calls is not None:
            count = min(count, config.max_calls // CALLS_PER_REQUIRED_INPUT)
        return max(count, 1)

    def get_resolution(self) -> float:
        """A relative error that would have been visible at several inputs, or at all if there are few."""
        resolutions = sorted(self.resolutions or self.zero_resolutions)
        if not resolutions:
            return float("inf")
        # An error as small as f's noise would be attributed to the noise, wherever it showed.
        by_jumps = sorted(self.noted_resolutions.get(Note.JUMPS, []))
        resolutions = by_jumps if len(by_jumps) >= tolerances.MIN_DECIDED_COUNT else resolutions
        return max(
            [resolutions[: tolerances.MIN_DECIDED_COUNT][-1], *self.noted_resolutions.get(Note.SOLVER, [])]
        )

    def is_sufficient(self, config: RunConfig, is_cut_short: bool) -> bool:
        required = max(
            self.get_required_count(config, is_cut_short), tolerances.MIN_DECIDED_FRACTION * self.inside
        )
        # Agreement where the derivative is zero says nothing about inputs where it may not be.
        is_vacuous = not self.resolutions and (
            self.dismissed > tolerances.MIN_DECIDED_FRACTION * self.decided
            or self.skips[SkipReason.UNRESOLVED] > self.decided
        )
        is_doubtful = (
            self.dismissed > tolerances.MAX_DISMISSED_RATIO * self.decided or self.ordinary_balance < 0
        )
        return self.decided >= required and not (self.has_pending_mismatch or is_vacuous or is_doubtful)
