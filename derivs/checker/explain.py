"""The stage after the verdict: shrink the failure, diagnose it, and collect the evidence."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis.diagnose import NO_CAUSE, diagnose_failure
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.diagnosis.survey import Survey
from derivs.checker.repair.search import Repair
from derivs.checker.reporting.evidence import Entry, list_failure_entries, tabulate_failure_entries
from derivs.checker.runner import CheckRunner, Stream
from derivs.checker.search import Search
from derivs.checker.suggest import suggest_repair
from derivs.checker.types import CalibrationError

_CUT_SHORT = Diagnosis(
    "unknown", "The diagnosis was cut short by time_budget or max_calls. The evidence is below."
)


@dataclass(frozen=True)
class Explanation:
    failure: Failure
    diagnosis: Diagnosis
    entries: list[Entry]
    replay: dict[str, Any] | None
    is_cut_short: bool = False
    repair: Repair = field(default_factory=Repair)


def explain_failure(failure: Failure, runner: CheckRunner, search: Search) -> Explanation:
    """Shrinking and diagnosis each get a further half of the time budget, and the repair what they leave."""
    budget, seconds = runner.budget, runner.config.time_budget
    start = time.monotonic()
    explanation, larger = _shrink_and_diagnose(failure, runner, search)
    budget.restart(min(seconds / 2, seconds - (time.monotonic() - start)))
    return replace(explanation, repair=suggest_repair(failure, larger, runner))


def _shrink_and_diagnose(
    failure: Failure, runner: CheckRunner, search: Search
) -> tuple[Explanation, Failure | None]:
    """Also returns the same fault at a call with more entries, if there is one."""
    budget, seconds = runner.budget, runner.config.time_budget / 2
    shrunk, larger, is_cut_short = failure, None, False
    try:
        budget.restart(seconds)
        # Calls that are limited go to the diagnosis, which says more than a simpler input does.
        shrunk = failure if runner.config.max_calls is not None else search.shrink(failure)
    except (BudgetExceeded, CalibrationError):
        is_cut_short = True
    explanation = Explanation(
        shrunk, NO_CAUSE, list_failure_entries(shrunk), search.encode_replay(shrunk), is_cut_short
    )
    try:
        budget.restart(seconds)
        is_same_call = failure.sample.bound.args is shrunk.sample.bound.args
        diagnosis, survey = _diagnose(shrunk, failure if is_same_call else shrunk, runner)
        explanation = replace(explanation, diagnosis=diagnosis)
        if larger := search.find_larger_failure(shrunk):
            other = _diagnose(larger, larger, runner)[0]
            explanation = replace(explanation, diagnosis=diagnosis if other.kind == diagnosis.kind else other)
        traces = runner.get_calibration(shrunk.sample.bound).traces
        return replace(explanation, entries=tabulate_failure_entries(shrunk, traces, survey)), larger
    except (BudgetExceeded, CalibrationError):
        diagnosis = _CUT_SHORT if explanation.diagnosis is NO_CAUSE else explanation.diagnosis
        return replace(explanation, diagnosis=diagnosis, is_cut_short=True), larger


def _diagnose(shrunk: Failure, found: Failure, runner: CheckRunner) -> tuple[Diagnosis, Survey | None]:
    """The survey is made around the failure as it was found, since a shrunk input is degenerate."""
    survey = None
    if found.symptom in ("gap", "cancellation") and found.entries is not None and shrunk.entries is not None:
        survey = Survey(
            found, runner.get_calibration(found.sample.bound).traces, runner.make_rng(Stream.SURVEY)
        )
    return diagnose_failure(shrunk, survey), survey
