"""From a failure to the faulty statement and, where one passes a full check, an edit of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.calling.problem import Problem
from derivs.checker.calling.sample import Sample
from derivs.checker.deciding.failure import Failure
from derivs.checker.repair import execution, guards, probes
from derivs.checker.repair.analysis import Analysis, find_kernel_callers
from derivs.checker.repair.candidates import CandidateGenerator
from derivs.checker.repair.edits import Edit
from derivs.checker.repair.execution import Codes, Runner, Subject
from derivs.checker.repair.instability import locate_instability
from derivs.checker.repair.locate import Locator
from derivs.checker.repair.probes import Probe
from derivs.checker.repair.sandbox import Sandbox
from derivs.checker.repair.source import Statement
from derivs.checker.reporting.location import Location
from derivs.verdict import Verdict

LOCATOR_TIME_FRACTION = 0.25  # No more edits are tried in this last part, which is kept for the locator.
MAX_CANDIDATE_COUNT = 4_000  # that are run. Planted faults in passes of 30 lines need a few hundred.
MAX_CONFIRMATION_COUNT = 8  # Each that fails adds a probe, which rejects the edits like it.
TIE_COST = 0.11  # Edits that differ by less are equally likely, and the adjoints choose between them.
MAX_ALTERNATIVE_COUNT = 4  # Of edits that pass, the one with the fewest assumptions is shown.

_REASONS = {
    Verdict.VERIFIED: "With this change the derivative is verified.",
    Verdict.UNSTABLE: "With this change the derivative is correct, but unstable at some extreme inputs.",
    Verdict.INCONCLUSIVE: "A change here removes the mismatch, but the result could not be verified.",
}


class Confirmation(NamedTuple):
    """The outcome of a full check of the edited function."""

    verdict: Verdict
    failure: Failure | None = None
    assumptions: tuple[str, ...] = ()


Confirm = Callable[[Problem], Confirmation]


@dataclass(frozen=True)
class Repair:
    location: Location | None = None
    suggestion: str | None = None


def find_repair(
    problem: Problem, failure: Failure, samples: Sequence[Sample], confirm: Confirm, rng: np.random.Generator
) -> Repair:
    """`samples` are other inputs at which the fault may show, with the least degenerate first."""
    subject = Subject(problem)
    probe_at_failure = probes.convert_failure(failure) or probes.create_empty_probe(failure.sample, rng)
    complete = execution.create_complete_runner(subject, probe_at_failure)
    if not complete.functions:
        return Repair()
    if failure.verdict == Verdict.UNSTABLE:
        forward = Runner(subject, [], subject.call_f, is_forward=True)
        analysis = Analysis(probe_at_failure, complete, forward, rng)
        is_safe = analysis.matches_source() and not find_kernel_callers(complete, probe_at_failure)
        return Repair(locate_instability(analysis) if is_safe else None)
    screens, primary = [probe_at_failure], None
    for sample in (*samples, failure.sample):
        screens.append(probe := probes.measure_probe(sample, rng))
        if not probe.accepts(complete.run_edited(probe, {})):
            primary = screens.pop()
            break
    if primary is None and probe_at_failure.accepts(complete.run_edited(probe_at_failure, {})):
        return Repair()  # The fault is in a property, such as linearity, that one call does not show.
    return RepairSearch(subject, primary or probe_at_failure, screens, confirm, rng).run()


class RepairSearch:
    """df fails at `primary`, where it is analyzed. A candidate must also pass at all `screens`."""

    def __init__(
        self,
        subject: Subject,
        primary: Probe,
        screens: list[Probe],
        confirm: Confirm,
        rng: np.random.Generator,
    ) -> None:
        self._subject, self._primary, self._screens, self._confirm, self._rng = (
            subject,
            primary,
            screens,
            confirm,
            rng,
        )
        self._complete = execution.create_complete_runner(subject, primary)
        self._forward = execution.create_forward_runner(subject, primary)
        self._tried: set[tuple[Statement, tuple[int, int], str]] = set()
        self._confirmation_count = 0
        self._budget = primary.sample.signature.budget
        self._reserved_seconds = LOCATOR_TIME_FRACTION * self._budget.get_seconds_left()
        self._results: list[tuple[Edit, Confirmation]] = []  # edits in which a full check found nothing wrong

    def run(self) -> Repair:
        runner = execution.create_replay_runner(self._complete, self._primary) or self._complete
        kernel_callers = find_kernel_callers(self._complete, self._primary)
        if any(function in kernel_callers for function in runner.functions):
            return Repair()
        analysis = Analysis(self._primary, runner, self._forward, self._rng)
        if not analysis.matches_source():
            return Repair()
        locator = Locator(analysis)
        with suppress(BudgetExceeded):
            for each, batch in self._generate_batches(analysis, may_edit_forward=not kernel_callers):
                had_result = bool(self._results)
                if self._search_batch(each.runner, batch, locator if each is analysis else None):
                    break
                if had_result or self._is_exhausted:
                    break
        if self._results:
            edit, confirmation = min(self._results, key=lambda result: _rank_confirmation(result[1]))
            location = edit.statement.function.create_location(*edit.lines, _REASONS[confirmation.verdict])
            return Repair(
                location, None if confirmation.verdict == Verdict.INCONCLUSIVE else edit.format_lines()
            )
        # The locator changes values inside f.
        return Repair(None if find_kernel_callers(self._forward, self._primary) else locator.locate_fault())

    @property
    def _is_exhausted(self) -> bool:
        if self._budget.get_seconds_left() < self._reserved_seconds:
            return True
        return len(self._tried) >= MAX_CANDIDATE_COUNT or self._confirmation_count >= MAX_CONFIRMATION_COUNT

    def _generate_batches(
        self, analysis: Analysis, may_edit_forward: bool
    ) -> Iterator[tuple[Analysis, list[Edit]]]:
        """The backward pass first. A rule's forward pass may also be at fault, in what it saves."""
        backward = CandidateGenerator(analysis, analysis.statements).generate_batches(includes_terms=True)
        yield analysis, next(backward)
        yield analysis, next(backward)
        if may_edit_forward and len(self._complete.functions) > len(analysis.runner.functions):
            whole = Analysis(self._primary, self._complete, self._forward, self._rng)
            saving = [
                each
                for each in whole.statements
                if each.function not in analysis.runner.functions and each.saves_state
            ]
            for batch in CandidateGenerator(whole, saving).generate_batches(includes_terms=False):
                yield whole, batch
        for batch in backward:
            yield analysis, batch

    def _search_batch(self, runner: Runner, batch: list[Edit], locator: Locator | None) -> bool:
        """Whether the search is over."""
        tied: list[Edit] = []
        for edit in (*batch, None):
            if tied and (edit is None or edit.cost > tied[0].cost + TIE_COST):
                if locator and len({each.statement for each in tied}) > 1:
                    tied.sort(key=lambda each: locator.holds_true_values(each.statement))
                if any(map(self._confirm_edit, tied)):
                    return True
                tied = []
            if edit is None or self._is_exhausted:
                break
            if self._screen_edit(runner, edit):
                tied.append(edit)
        return False

    def _screen_edit(self, runner: Runner, edit: Edit) -> bool:
        key = (edit.statement, edit.span, edit.replacement)
        if key in self._tried:
            return False
        self._tried.add(key)
        codes = edit.compile_codes()
        return (
            bool(codes)
            and self._primary.accepts(runner.run_edited(self._primary, codes))
            and self._passes_screens(codes)
        )

    def _passes_screens(self, codes: Codes) -> bool:
        """An edit that changes f would make the forward pass fit the backward one."""
        if not all(probe.accepts(self._complete.run_edited(probe, codes)) for probe in self._screens):
            return False
        if not any(id(function.code) in codes for function in self._forward.functions):
            return True
        return all(
            execution.is_same_result(
                self._forward.run_edited(probe, codes), self._forward.run_edited(probe, {}), probe
            )
            for probe in (self._primary, *self._screens)
        )

    def _confirm_edit(self, edit: Edit) -> bool:
        """Whether the search is over. It goes on after a number that may hold at one shape only."""
        codes = edit.compile_codes()
        if self._confirmation_count >= MAX_CONFIRMATION_COUNT or not self._passes_screens(
            codes
        ):  # A confirmation may have added a screen.
            return False
        self._confirmation_count += 1
        with guards.block_side_effects():
            confirmation = self._confirm(self._subject.copy_problem(Sandbox(self._subject.packages, codes)))
        if confirmation.verdict == Verdict.WRONG:
            if confirmation.failure and (probe := probes.convert_failure(confirmation.failure)):
                self._screens.append(probe)
            return False
        self._results.append((edit, confirmation))
        return (
            not (confirmation.assumptions and edit.changes_number)
            or len(self._results) >= MAX_ALTERNATIVE_COUNT
        )


def _rank_confirmation(confirmation: Confirmation) -> tuple[int, int]:
    return list(_REASONS).index(confirmation.verdict), len(confirmation.assumptions)
