"""From a run's statistics and its failure to the Report."""

from typing import Any

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.problem import Problem
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.diagnosis.vectors import get_dtype_name
from derivs.checker.explain import Explanation
from derivs.checker.reporting import reproducer
from derivs.checker.reporting.evidence import Probe
from derivs.checker.reporting.report import REFERENCE_NAMES, Report
from derivs.checker.runner import CheckRunner
from derivs.checker.types import SkipReason
from derivs.verdict import Verdict

_NOUNS = {
    "check_vjp": "the VJP",
    "check_layer": "the backward pass",
    "check_jvp": "the JVP",
    "check_hessian": "the symmetric derivative",
    "check_hvp": "the Hessian-vector product",
}


def build_report(
    runner: CheckRunner, explanation: Explanation | None, obstacle: Diagnosis | None, is_cut_short: bool
) -> Report:
    """`obstacle` is what ended the search without a failure, if anything did."""
    statistics, problem = runner.statistics, runner.problem
    failure = explanation.failure if explanation else None
    diagnosis = (
        explanation.diagnosis if explanation else obstacle or _explain_insufficiency(runner, is_cut_short)
    )
    verdict = failure.verdict if failure else Verdict.INCONCLUSIVE if diagnosis else Verdict.VERIFIED
    used = {*statistics.distances, *(failure.references if failure else ())}
    fields: dict[str, Any] = {"resolution": statistics.get_resolution()}
    if explanation:
        fields |= _describe_failure(runner, explanation)
    elif statistics.first_sample:
        fields["probe"] = Probe(statistics.first_sample)
    return Report(
        verdict=verdict,
        headline=_write_headline(problem, verdict, failure),
        diagnosis=diagnosis,
        references=tuple(name for name in REFERENCE_NAMES if name in used),
        tried=statistics.tried,
        decided=statistics.decided,
        distances=statistics.distances,
        notes=tuple(_write_notes(runner, failure, used, is_cut_short)),
        cut_short=is_cut_short or bool(explanation and explanation.is_cut_short),
        seed=runner.config.seed,
        **fields,
    )


def _describe_failure(runner: CheckRunner, explanation: Explanation) -> dict[str, Any]:
    problem, failure = runner.problem, explanation.failure
    sample, resolution = failure.sample, runner.statistics.get_resolution()
    bound = sample.bound
    if failure.expected and tolerances.MISMATCH_FACTOR * failure.expected.error < abs(failure.expected.value):
        visible = float(tolerances.MISMATCH_FACTOR * failure.expected.error / abs(failure.expected.value))
        floor = (
            runner.get_calibration(bound).traces.min_rtol
            + tolerances.CLAIM_ROUNDING_ULPS * sample.signature.df_eps
        )
        resolution = min(resolution, max(visible, floor))
    args = bound.args if problem.inputs is not None else bound.build_counterexample(sample.x)
    shown = problem.positions if problem.inputs is None else range(len(args))
    is_example = np.array_equal(sample.x, bound.example)
    entry = 0 if failure.entries is None else int(failure.entries[0])
    return {
        "resolution": resolution,
        "counterexample": args[: len(args) - problem.hidden_arg_count],
        "searched": {problem.get_argument_name(position): args[position] for position in shown},
        "reproduce": reproducer.write_reproducer(problem, args, is_example, runner.config),
        "replay": explanation.replay,
        "location": explanation.repair.location,
        "suggestion": explanation.repair.suggestion,
        "evidence": tuple(explanation.entries),
        "probe": Probe(sample, failure.row, entry),
    }


def _write_headline(problem: Problem, verdict: Verdict, failure: Failure | None) -> str:
    f = reproducer.get_label(problem.given[0], problem.scope, "f")
    if len(problem.given) == 1 or problem.given[1] is True:
        subject, role = f"the {'rule' if len(problem.given) == 1 else 'gradient'} of {f}", "its derivative"
    else:
        subject = reproducer.get_label(problem.given[1], problem.scope, "df")
        role = f"{_NOUNS.get(problem.entry, 'the derivative')} of {f}"
    dtype = get_dtype_name(failure.sample.signature.df_eps) if failure else ""
    return {
        Verdict.VERIFIED: f"{subject} is {role}",
        Verdict.WRONG: f"{subject} is not {role}",
        Verdict.UNSTABLE: f"{subject} is {role} in exact arithmetic, but is unstable in {dtype}",
        Verdict.INCONCLUSIVE: f"cannot tell whether {subject} is {role}",
    }[verdict]


def _describe_limit(runner: CheckRunner) -> str:
    config = runner.config
    return (
        f"time_budget={config.time_budget:g} s"
        if runner.budget.has_calls_left
        else f"max_calls={config.max_calls}"
    )


def describe_interruption(runner: CheckRunner) -> Diagnosis:
    location = ""
    if runner.budget.latest_input:
        bound, x = runner.budget.latest_input
        args, problem = bound.build_counterexample(x), runner.problem
        values = (
            f"{problem.get_argument_name(i)} = {reproducer.abbreviate(args[i])}" for i in problem.positions
        )
        location = f" at {', '.join(values)}"
    advice = "If it never returns there, exclude such inputs with `domain`. If it is slow, raise time_budget"
    return Diagnosis("time", f"A call{location} was still running after {_describe_limit(runner)}. {advice}.")


def _explain_insufficiency(runner: CheckRunner, is_cut_short: bool) -> Diagnosis | None:
    """Why the decided inputs do not make a pass, if they do not."""
    statistics, config = runner.statistics, runner.config
    if statistics.is_sufficient(config, is_cut_short):
        return None
    counts = f"{statistics.decided:,} of {config.max_examples:,} inputs decided"
    if is_cut_short and (statistics.has_pending_mismatch or not statistics.dismissed):
        pending = ", and a mismatch not yet confirmed" if statistics.has_pending_mismatch else ""
        return Diagnosis(
            "time",
            f"Stopped at {_describe_limit(runner)}, with {counts}{pending}. "
            "Raise it, or give a smaller example.",
        )
    if statistics.inside < statistics.get_required_count(config, is_cut_short):
        share = "almost every" if statistics.inside else "every"
        advice = "Give an example at which it works, and a `domain` or `inputs` that stays there"
        return Diagnosis("outside", f"f raises or is not finite at {share} input tried. {advice}.")
    reasons = [reason for reason, _ in statistics.skips.most_common()]
    dismissals = sorted(
        (reason for reason in reasons if reason.is_dismissal),
        key=lambda reason: reason is not SkipReason.QUANTIZED,
    )
    reason = (dismissals or reasons or [SkipReason.UNRESOLVED])[0].value
    return Diagnosis(
        "undecided", f"Too few inputs could be decided: {reason}{'' if reason.endswith('?') else '.'}"
    )


def _write_notes(
    runner: CheckRunner, failure: Failure | None, used: set[str], is_cut_short: bool
) -> list[str]:
    statistics, notes = runner.statistics, []
    refusal = next(
        filter(None, (calibration.traces.refusal for calibration in runner.calibrations.values())), None
    )
    if refusal and not used & {"jax", "torch"}:
        traced = "the reference" if runner.problem.reference else "f"
        notes.append(f"Autodiff could not trace {traced}, since {refusal}.")
    if failure:
        notes += failure.notes
        sample = failure.sample
        if failure.verdict == Verdict.UNSTABLE:
            notes.append("If such inputs cannot occur, exclude them with `domain`.")
        if sample.bound.cotangent is not None:
            notes.append(
                f"The cotangent was {reproducer.abbreviate(sample.bound.build_df_args(sample.x)[-1])}."
            )
        if not sample.inputs.is_free:
            notes.append("Steps stay in the domain, so other entries move with the one named.")
    else:
        notes += [note.value for note in statistics.noted_resolutions]
        if outside := statistics.tried - statistics.inside:
            notes.append(
                f"At {outside:,} input{'s' * (outside > 1)} f raised or was not finite: outside its domain."
            )
    if is_cut_short:
        counts = f"{statistics.tried:,} of {runner.config.max_examples:,}"
        notes.append(f"The search stopped at {_describe_limit(runner)}, after {counts} inputs.")
    return notes
