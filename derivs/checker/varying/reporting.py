"""Add the assumptions, or the trigger of a failure at a varied call, to a report."""

from dataclasses import replace

from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.reporting import reproducer
from derivs.checker.reporting.report import Report
from derivs.checker.runner import CheckRunner
from derivs.checker.types import VARIATIONS
from derivs.checker.varying.search import VariationResult, VariedFailure


def annotate_report(report: Report, runner: CheckRunner, result: VariationResult) -> Report:
    if result.varied_failure:
        return _describe_trigger(report, runner, result.varied_failure)
    notes = report.notes
    if result.unfinished:
        reason = "time_budget or max_calls ran out" if result.is_cut_short else "no input could be decided"
        notes += (f"These variations were not completed, since {reason}: {', '.join(result.unfinished)}.",)
    is_cut_short = report.cut_short or result.is_cut_short
    return replace(report, assumptions=tuple(result.assumptions), notes=notes, cut_short=is_cut_short)


def _describe_trigger(report: Report, runner: CheckRunner, varied: VariedFailure) -> Report:
    assert report.diagnosis and report.counterexample is not None
    problem, config, observation = runner.problem, runner.config, varied.observation
    lines = [f"The example itself passes. It fails only when {observation.trigger}."]
    if observation.composition:
        lines.append(f"For example, with f for the function:  {observation.composition}")
    details = report.diagnosis.details | {"variation": varied.variation, "trigger": observation.trigger}
    diagnosis = Diagnosis(report.diagnosis.kind, "\n".join([*lines, report.diagnosis.message]), details)

    others = tuple(name for name in (config.vary or VARIATIONS) if name != varied.variation)
    rejection = "" if observation.composition is not None else "reject such a call in the forward pass, or "
    remedy = f"If that restriction is deliberate, {rejection}leave {varied.variation!r} out of vary."
    remedy = remedy if others else remedy.replace(f"leave {varied.variation!r} out of vary", "set vary=()")

    args = report.counterexample
    shown = {problem.get_argument_name(position): value for position, value in enumerate(args)}
    # The reproducer's own call does not have the strides or the order of passes, so it must vary them again.
    needs_variation = observation.composition is not None
    is_pasteable = reproducer.is_short(args) and not problem.hidden_arg_count and report.verdict == "wrong"
    if is_pasteable:
        vary = (varied.variation,) if needs_variation else None
        reproduce = reproducer.write_reproducer(problem, args, True, replace(config, vary=vary))
    else:
        reproduce = reproducer.write_reproducer(problem, None, False, config)
    notes = tuple(note for note in report.notes if "`domain`" not in note)
    return replace(
        report,
        diagnosis=diagnosis,
        notes=(*notes, remedy),
        reproduce=reproduce,
        searched=report.searched | shown,
    )
