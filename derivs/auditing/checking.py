"""Check the recordings of one rule, and reduce them to one result."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from derivs.auditing.exemptions import detect_exemption, detect_random_forward
from derivs.auditing.recorder import Cotangents, Recording, RuleLog
from derivs.auditing.replay import Replay, copy_to_numpy, pack_outputs
from derivs.auditing.results import FAILURES, RuleResult, get_severity
from derivs.auditing.rule import Rule
from derivs.auditing.structure import impose_structures
from derivs.checker.calling.isolation import isolate
from derivs.checker.calling.user_state import find_reachable
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.reporting.report import Report
from derivs.domains import Domain
from derivs.verdict import Verdict

Outcome = tuple[str, Report]  # a status of the table, and its report
MIN_ENTRY_COUNT = 4  # of a recorded cotangent. Fewer could hide a fault by chance, as a scalar 1 does.

# Kinds of failure in a backward pass that the program did not run, each with the assumption that excludes it.
_USAGE_ASSUMPTIONS = {
    "needs-grad": "the same arguments require gradients",
    "undefined-cotangent": "the same outputs receive cotangents",
}


def check_log(rule: Rule, log: RuleLog, options: dict[str, Any]) -> RuleResult:
    """The result for the worst signature. `options` are passed to `check_rule`."""
    results = []
    for signature_log in log.signatures.values():
        if recordings := signature_log.get_recordings():
            results.append(_check_signature(rule, list(log.callers), recordings, options))
            if results[-1].status in FAILURES:
                break
    omissions = "; ".join(log.omissions) or "it was traced, but never executed"
    if not results:
        return RuleResult.from_report(
            rule, list(log.callers), *_skip_check(rule, "unrecorded", f"Not recorded: {omissions}.")
        )
    worst = max(results, key=lambda result: get_severity(result.status))
    if log.omissions and worst.status == Verdict.VERIFIED:
        return replace(worst, cause=f"{worst.cause} Some calls were not recorded: {omissions}.".lstrip())
    return worst


def _check_signature(
    rule: Rule, callers: list[str], recordings: Sequence[Recording], options: dict[str, Any]
) -> RuleResult:
    """Any failure decides. Else one verified recording suffices, since another may lie on a kink."""
    used_outputs = set().union(*(recording.cotangents for recording in recordings))
    outcomes: list[Outcome] = []
    for recording in recordings:
        status, report = _check_recording(rule, recording, used_outputs, options)
        if status in FAILURES:
            return RuleResult.from_report(rule, [recording.caller], status, report)
        if status in ("surrogate", "random"):
            return RuleResult.from_report(rule, callers, status, report)
        outcomes.append((status, report))
        if report.cut_short:  # The other recordings would take as long.
            break
    return RuleResult.from_report(rule, callers, *min(outcomes, key=lambda outcome: get_severity(outcome[0])))


def _check_recording(rule: Rule, recording: Recording, used_outputs: set[int], options: Any) -> Outcome:
    try:
        with isolate():
            replay = recording.load_replay()
        with isolate(find_reachable(replay.function, replay.leaves)), replay.restore_settings():
            return _check_replay(rule, replay, used_outputs, recording.cotangents, options)
    except Exception as error:  # The call worked in the program, so it depends on context that has ended.
        if type(error).__name__ == "UnexpectedTracerError":
            return _skip_check(rule, "unrecorded", "Not recorded: it closes over a traced value.")
        message = f"Running the call again raised {type(error).__name__}: {error}"
        return _skip_check(rule, Verdict.INCONCLUSIVE, message)


def _check_replay(
    rule: Rule, replay: Replay, used_outputs: set[int], cotangents: Cotangents, options: Any
) -> Outcome:
    if not replay.differentiated:
        return _skip_check(rule, Verdict.INCONCLUSIVE, "Its forward pass reads no differentiated argument.")
    values = replay.compute_outputs(replay.get_primals())
    if not values:
        return _skip_check(rule, Verdict.INCONCLUSIVE, "It has no floating-point output.")
    if exemption := detect_random_forward(replay, values, repeat_count=1):
        return _skip_check(rule, *exemption)
    domains, assumptions = impose_structures(replay)
    report = replay.check(domains, None, **options)
    if not report and not (report.cut_short and report.verdict == Verdict.INCONCLUSIVE):
        replay.deadline = time.monotonic() + options["time_budget"]
        if exemption := detect_exemption(replay, values):
            return _skip_check(rule, *exemption)
        all_outputs = set(range(len(values)))
        used = replay.complete_used_outputs(used_outputs) or all_outputs
        usage = [f"output {index} is not differentiated" for index in sorted(all_outputs - used)]
        if report.diagnosis and report.diagnosis.kind in _USAGE_ASSUMPTIONS and not options["vary"]:
            usage.append(_USAGE_ASSUMPTIONS[report.diagnosis.kind])
        if usage:
            report = replay.check(domains, lambda ys: pack_outputs([ys[i] for i in sorted(used)]), **options)
            assumptions += usage
    is_recorded_input_only = options["max_examples"] == 1 and not options["vary"]
    may_be_invariant = report.verdict == Verdict.WRONG and is_recorded_input_only
    if may_be_invariant and (projected := _check_recorded_cotangents(replay, domains, cotangents, options)):
        report = projected
        assumptions.append("the cotangent is that of this loss: other cotangents give a wrong gradient")
    if report.verdict in FAILURES and report.diagnosis and report.diagnosis.kind == "raises":
        # Either the program never ran this backward pass, or it did and the exception is due to the replay.
        return _skip_check(rule, Verdict.INCONCLUSIVE, report.diagnosis.message)
    return report.verdict, _add_assumptions(report, assumptions + replay.assumptions)


def _check_recorded_cotangents(
    replay: Replay, domains: dict[int, Domain], cotangents: Cotangents, options: dict[str, Any]
) -> Report | None:
    """A rule for dual potentials or for a basis is right only for the cotangents of an invariant loss.

    Cotangents with zeros or equal entries, as from `sum().backward()`, hide faults and are not used.
    """
    if not cotangents or any(value is None for value in cotangents.values()):
        return None
    weights = {index: copy_to_numpy(value) for index, value in cotangents.items()}
    entries = np.concatenate([value.ravel() for value in weights.values()])
    if (
        np.iscomplexobj(entries)
        or not entries.all()
        or len(np.unique(entries)) < max(entries.size, MIN_ENTRY_COUNT)
    ):
        return None

    def project_outputs(outputs: list[Any]) -> Any:
        return sum((outputs[i] * replay.convert_array(u, outputs[i])).sum() for i, u in weights.items())

    return replay.check(domains, project_outputs, **options)


def _add_assumptions(report: Report, assumptions: list[str]) -> Report:
    return replace(report, assumptions=tuple(dict.fromkeys([*report.assumptions, *assumptions])))


def _skip_check(rule: Rule, status: str, message: str) -> Outcome:
    report = Report(
        verdict=Verdict.INCONCLUSIVE,
        headline=f"{rule.name} was not checked",
        diagnosis=Diagnosis("replay" if status == Verdict.INCONCLUSIVE else status, message),
        references=(),
        resolution=math.inf,
        tried=0,
        decided=0,
        distances={},
        notes=(),
        cut_short=False,
        seed=0,
    )
    return status, report
