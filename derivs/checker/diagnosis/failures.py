"""Diagnose a df that gives no usable numbers: it raises, overflows, cancels, or has the wrong form."""

import os
import sysconfig
import traceback
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis import scans
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.diagnosis.survey import Survey
from derivs.checker.diagnosis.table import Columns, make_short_steps, tabulate
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.verdict import Verdict


def diagnose_instability(failure: Failure, survey: Survey | None) -> Diagnosis:
    """df raises, is not finite, or has lost its digits: say which, and in what range."""
    sample = failure.sample
    column = int(failure.entries[0]) if failure.entries is not None else 0
    largest = int(np.argmax(np.abs(sample.x)))
    overflows = failure.symptom != "cancellation" and abs(sample.x[largest]) > 1

    entries = dict.fromkeys((largest, column) if overflows else (column, largest))
    entry, region = next(
        ((e, found) for e in entries if (found := scans.find_unstable_region(failure, survey, e))),
        (column, None),
    )
    where = (
        f" where {region.describe(sample.inputs.format_entry(entry))}" if region else " at the input below"
    )
    details = asdict(region) if region else {}
    if failure.symptom == "raises":
        error = sample.error
        return Diagnosis(
            "raises",
            f"It raises{where}, although f is accurate there.\n{_format_origin(sample)}{error}",
            details,
        )
    if failure.symptom == "cancellation":
        return Diagnosis(
            "cancellation",
            f"Rounding leaves it with no correct digits{where}, although f is accurate there.",
            details,
        )
    kind = "overflow" if overflows and failure.verdict == Verdict.UNSTABLE else "non-finite"
    hint = " Does an intermediate value overflow?" * (kind == "overflow")
    return Diagnosis(kind, f"It is NaN or infinite{where}, although f is accurate there.{hint}", details)


def _format_origin(sample: Sample) -> str:
    """The last line of the user's own code that ran before df raised."""
    assert sample.error and sample.error.__cause__
    libraries = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]))
    frames = traceback.extract_tb(sample.error.__cause__.__traceback__)
    own = [each for each in frames if not each.filename.startswith(tuple(f + os.sep for f in libraries))]
    return f"{Path(own[-1].filename).name}:{own[-1].lineno}: " if own else ""


def diagnose_violation(sample: Sample) -> Diagnosis:
    assert isinstance(sample.error, ContractViolation)
    kind, message = sample.error.kind, str(sample.error)
    message = message[0].upper() + message[1:] + ("" if message.endswith("?") else ".")
    if kind == "shape" and _is_correct_when_transposed(sample.bound):
        return Diagnosis("transposed", f"{message} It is transposed, and otherwise correct.")
    return Diagnosis(kind, message)


def _is_correct_when_transposed(bound: BoundFunction) -> bool:
    sample = evaluate_sample(bound, bound.example)
    if sample is None or bound.signature.problem.form == "jvp":
        return False
    try:
        jacobian = bound.convert_to_matrix(bound.call_df(sample.x)[1], allow_transpose=True)
    except (UserCodeError, ContractViolation):
        return False
    sample = replace(sample, jacobian=jacobian, error=None)
    table = tabulate(sample, Columns(np.arange(0), sample.inputs.leaves), None, make_short_steps(1e-3))
    return bool(np.isfinite(table.actual).all() and not table.wrong.any())
