"""The numbers behind a verdict: a few entries side by side, and more on request for plots."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.budget import Budget
from derivs.checker.calling.isolation import isolate
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis import index_format
from derivs.checker.diagnosis.survey import Survey
from derivs.checker.diagnosis.table import MAX_CELL_COUNT, Columns, Table, make_short_steps, tabulate
from derivs.checker.references import differences
from derivs.checker.references.cache import TraceCache
from derivs.checker.tolerances import LARGE_ENTRY_COUNT
from derivs.errors import InputError

SHOWN_COUNT = 5
MAPPED_COUNT = 1024  # Input entries that `measure_gaps` covers.


@dataclass(frozen=True)
class Entry:
    """One entry of the derivative. `actual` is the best reference. The others are NaN if they took no part.

    `jax` is the value by autodiff, in whichever framework.
    """

    name: str
    claimed: float
    actual: float
    jax: float
    differences: float
    error: float


def list_failure_entries(failure: Failure) -> list[Entry]:
    """What the examination has already measured, which needs no further call."""
    sample, entries, pair = failure.sample, failure.entries, failure.vectors
    if pair and pair.layout:
        gaps = np.nan_to_num(np.abs(pair.claimed - pair.expected), nan=np.inf)
        worst = np.argsort(-gaps, kind="stable")[
            : min(SHOWN_COUNT, np.count_nonzero(gaps > gaps.max() / 100) or 1)
        ]
        names = map(pair.layout.format_entry, worst.tolist())
        return [
            Entry(name, float(pair.claimed[i]), float(pair.expected[i]), np.nan, np.nan, np.nan)
            for name, i in zip(names, worst, strict=True)
        ]
    if failure.direction is None or failure.expected is None:
        return []
    name, length = "along a direction", 1.0
    if entries is not None and np.array_equal(failure.direction, sample.make_axis(entries)):
        name = " + ".join(
            index_format.format_entry(sample.signature, failure.row, entry) for entry in entries[:SHOWN_COUNT]
        )
        length = sample.get_step_lengths()[entries[0]]
    claimed, value, error = (
        np.array([sample.apply_claim(failure.direction)[failure.row], *failure.expected]) / length
    ).tolist()
    return [Entry(name, claimed, value, np.nan, value, error)]


def tabulate_failure_entries(failure: Failure, traces: TraceCache, survey: Survey | None) -> list[Entry]:
    """The failing entry with each reference apart, and other wrong entries too."""
    sample, entries = failure.sample, failure.entries
    if (
        entries is None
        or len(entries) > 1
        or failure.direction is None
        or not np.array_equal(failure.direction, sample.make_axis(entries))
    ):
        return list_failure_entries(failure)
    entry, others = int(entries[0]), np.arange(sample.x.size if sample.x.size <= SHOWN_COUNT else 0)
    if survey and survey.failure.sample.signature is sample.signature:
        is_faulty = np.any([table.wrong for table in survey.tables], axis=(0, 1))[
            : len(survey.columns.entries)
        ]
        others = survey.columns.entries[is_faulty][: SHOWN_COUNT + 1]
    columns = Columns(np.array([entry, *others[others != entry]]))
    steps = make_short_steps(failure.step) if sample.x.size > LARGE_ENTRY_COUNT else differences.make_steps()
    table, first = tabulate(sample, columns, traces, steps, failure.noise, failure.bias), (failure.row, 0)
    if failure.expected and "high precision" in failure.references:
        table.actual[first] = failure.expected.value / sample.get_step_lengths()[entry]
    wrong_cells = zip(*np.nonzero(table.wrong | ~np.isfinite(table.claimed)), strict=True)
    cells = [first, *islice((cell for cell in wrong_cells if cell != first), SHOWN_COUNT - 1)]
    return [_make_entry(table, *cell) for cell in cells]


def _make_entry(table: Table, row: int, column: int) -> Entry:
    name = index_format.format_entry(table.sample.signature, row, table.columns.entries[column])
    arrays = (table.claimed, table.actual, table.by_autodiff, *table.by_differences)
    return Entry(name, *(float(array[row, column]) for array in arrays))


class Probe:
    """Calls the user's functions again at one input, for plots. It holds no trace, and is not pickled."""

    def __init__(self, sample: Sample, row: int = 0, entry: int = 0) -> None:
        signature, problem = sample.signature, sample.signature.problem
        eps = signature.df_eps if signature.wide_f else signature.f_eps
        self._signature = replace(
            signature, budget=Budget(), f=problem.f, df=problem.df, wide_f=None, is_compiled=False, f_eps=eps
        )
        self._args, self._cotangent, self._x = sample.bound.args, sample.bound.cotangent, sample.x
        self._row, self._entry = row, entry

    def _evaluate(self) -> Sample:
        sample = evaluate_sample(
            BoundFunction(self._signature, self._args).with_cotangent(self._cotangent), self._x
        )
        if sample is None or sample.error is not None:
            raise InputError("the report compares no entries. Print it to see why, and fix that first")
        return sample

    def measure_steps(self) -> tuple[Entry, np.ndarray, np.ndarray]:
        """The report's first entry, step sizes, and the plain central difference at each."""
        with isolate(self._signature.problem.reachable):
            sample = self._evaluate()
            length = sample.get_step_lengths()[self._entry]
            line = differences.Line(sample, sample.make_axis(self._entry), self._row)
            extrapolation = line.extrapolate()
            claimed, value, error = (
                np.array([line.evaluate_claim(0.0), *extrapolation.smoothed]) / length
            ).tolist()
        name = index_format.format_entry(self._signature, self._row, self._entry)
        entry = Entry(name, claimed, value, np.nan, value, error)
        return entry, extrapolation.steps * length, extrapolation.central_differences / length

    def measure_gaps(self) -> dict[str, np.ndarray]:
        """Relative gaps by leaf, in the shape of its derivative: 0 within error, NaN if not measured."""
        size, rows = self._x.size, self._signature.rows
        if size * rows.size > 10 * MAX_CELL_COUNT:
            return {}
        entries = np.unique([self._entry, *np.linspace(0, size - 1, MAPPED_COUNT).astype(int)])
        gaps = np.full((rows.size, size), np.nan)
        with isolate(self._signature.problem.reachable):
            table = tabulate(self._evaluate(), Columns(entries), None, differences.make_steps())
            gaps[:, entries] = np.where(table.gap <= table.allowed, 0.0, table.relative_gap)
            gaps[:, entries] = np.where(np.isfinite(table.claimed), gaps[:, entries], 1.0)
        outer = self._signature.plain_shape if rows.size > 1 else ()
        outer = (rows.size,) if outer is None else outer
        stacks = {leaf.name: leaf.take_stack(gaps) for leaf in self._signature.inputs.leaves}
        return {name: stack.reshape((*outer, *stack.shape[1:])) for name, stack in stacks.items()}
