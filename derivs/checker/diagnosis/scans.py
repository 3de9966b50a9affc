"""Move one entry of a failing input along its axis, to learn where the claim fails."""

from dataclasses import asdict

import numpy as np

from derivs.checker import tolerances
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis import index_format, regions
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.diagnosis.survey import Survey
from derivs.checker.diagnosis.table import Columns, Table
from derivs.checker.sampling.values import extract_constants

RESAMPLING_FACTORS = (
    1,
    0.93,
    0.81,
)  # Rounding errors come and go, so the worst at these multiples of a value counts.


def _replace_entry(x: np.ndarray, entry: int, value: float) -> np.ndarray:
    changed = x.copy()
    changed[entry] = value
    return changed


def find_wrong_region(failure: Failure, survey: Survey) -> tuple[Diagnosis | None, list[Table]]:
    """Where a false formula applies, if that has an edge; and the tables that were made on the way."""
    assert failure.entries is not None
    entry, sample = int(failure.entries[0]), failure.sample
    scanned: list[Table] = []
    usual = abs(sample.apply_claim(sample.make_axis(entry))[failure.row]) / sample.get_step_lengths()[entry]

    def make_severity(x: np.ndarray) -> regions.Severity:
        def severity(value: float) -> float:
            table = survey.tabulate_at(_replace_entry(x, entry, value), Columns(np.array([entry])))
            if table is None:
                return np.nan
            scanned.append(table)
            size = max(abs(table.claimed[failure.row, 0]), abs(table.actual[failure.row, 0]))
            gap, allowed = table.gap[failure.row, 0], table.allowed[failure.row, 0]
            if (
                gap <= allowed
                and allowed > tolerances.MAX_DECIDABLE_RTOL * size + tolerances.ZERO_GRADIENT_ATOL
            ):
                return np.nan
            return (
                gap / (allowed + tolerances.ZERO_GRADIENT_ATOL * max(size, usual)) if gap else 0.0
            )  # a tail has no edge

        return severity

    if not sample.inputs.is_free or len(failure.entries) > 1:
        tied = index_format.format_list([sample.inputs.format_entry(e) for e in failure.entries])
        message = (
            f"It is wrong where these are tied: {tied}. Is the derivative counted once for each of them?"
        )
        return Diagnosis("region", message) if len(failure.entries) > 1 else None, []
    problem = sample.signature.problem
    region = regions.find_region(
        make_severity(sample.x), sample.x[entry], extract_constants(problem.reachable), sharply=True
    )
    if region is None:
        return None, []
    along = scanned.copy()
    general = bool(survey.ordinary) and all(
        region.holds(make_severity(t.sample.x)) for t in survey.ordinary[:2]
    )
    where = region.describe(sample.inputs.format_entry(entry))
    given = "" if general or sample.x.size == 1 else ", with the other entries as below"
    return Diagnosis("region", f"It is wrong only where {where}{given}.", asdict(region)), along


def find_unstable_region(failure: Failure, survey: Survey | None, entry: int) -> regions.Region | None:
    """Where df has no digits or, with no survey, where it is not finite."""
    sample, row = failure.sample, failure.row

    def non_finite(value: float) -> float:
        near = sample.move_to(_replace_entry(sample.x, entry, value))
        if near is None:
            return np.nan
        return 0.0 if np.isfinite(near.apply_claim(near.get_step_lengths())).all() else np.inf

    def lost_digits(value: float) -> float:
        assert survey
        xs = (_replace_entry(sample.x, entry, value * factor) for factor in RESAMPLING_FACTORS)
        tables = (table for x in xs if (table := survey.tabulate_at(x, Columns(np.array([survey.entry])))))
        gaps = [table.relative_gap[row, 0] if table.wrong[row, 0] else 0.0 for table in tables]
        return max(gaps, default=np.nan) / tolerances.NEGLIGIBLE_FRACTION

    if not sample.inputs.is_free:
        return None
    return regions.find_region(lost_digits if survey else non_finite, sample.x[entry], [], sharply=False)
