"""Gather what a diagnosis rests on: the same entries compared at the failing input and at fresh ones."""

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.sample import draw_proportional_steps, has_special_values
from derivs.checker.deciding.failure import Failure
from derivs.checker.deciding.locate import locate_entries
from derivs.checker.diagnosis.table import (
    MAX_CELL_COUNT,
    SHORT_STEP_COUNT,
    Columns,
    Table,
    make_short_steps,
    tabulate,
)
from derivs.checker.references import differences
from derivs.checker.references.cache import TraceCache
from derivs.checker.sampling.values import ValueSampler

MAX_SINGLE_ENTRY_COUNT = (
    64  # Finite differences cover this many entries one by one. Of more, they take a sample.
)
SAMPLED_ENTRY_COUNT = 6  # Entries sampled from each leaf that has more faults.
MAX_LOCATED_COUNT = 4  # Faults that are located one after another in a leaf whose sample is clean.
NEARBY_STEPS = np.array(
    [[0.03], [-0.018]]
)  # Relative steps to two inputs that probably share the faulty branch.
FRESH_INPUT_COUNT = 5  # Ordinary inputs on which a cause is tested, besides two beside the failing one.


class Survey:
    """`tables` starts with the failure's own input. `ordinary` are those near the example."""

    def __init__(self, failure: Failure, traces: TraceCache, rng: np.random.Generator) -> None:
        assert failure.entries is not None
        self.failure, self.entry = failure, int(failure.entries[0])
        self.traces = traces
        self.steps = differences.make_steps() if failure.noise else make_short_steps(failure.step)
        sample = failure.sample
        sampler = ValueSampler(sample.inputs, sample.bound.example)
        self.is_large = sample.x.size > tolerances.LARGE_ENTRY_COUNT
        self._trusts_autodiff = traces.name in failure.references and traces.has_formula
        first = self._choose_columns(rng)
        self.columns = first.columns
        xs = np.tile(sample.x, (2, 1))
        near = xs + sample.inputs.project_tangents(
            xs, NEARBY_STEPS * draw_proportional_steps(sample.inputs, xs, rng)
        )
        ordinary = sampler.draw_ordinary(FRESH_INPUT_COUNT, rng)
        if self.is_large:
            near, ordinary = near[:1], ordinary[1:2]
        self.ordinary = self._tabulate_all(ordinary)
        self.tables = [first, *self._tabulate_all(near), *self.ordinary]

    def _tabulate_all(self, xs: np.ndarray) -> list[Table]:
        return [table for x in xs if (table := self.tabulate_at(x, self.columns))]

    def tabulate_at(self, x: np.ndarray, columns: Columns) -> Table | None:
        sample = self.failure.sample.move_to(x)
        if sample is None or sample.jacobian is None:
            return None
        if len(columns) > MAX_SINGLE_ENTRY_COUNT * 2 or (
            self._trusts_autodiff and not has_special_values(x[None])[0]
        ):
            return tabulate(sample, columns, self.traces, None)
        steps = differences.make_steps() if len(columns) == 1 and not self.is_large else self.steps
        return tabulate(
            sample,
            columns,
            self.traces if self._trusts_autodiff else None,
            steps,
            self.failure.noise,
            self.failure.bias,
        )

    def _tabulate_failure(self, columns: Columns) -> Table:
        return self.tabulate_at(self.failure.sample.x, columns) or tabulate(
            self.failure.sample, columns, None, self.steps
        )

    def _choose_columns(self, rng: np.random.Generator) -> Table:
        sample = self.failure.sample
        n, m = sample.x.size, sample.y.size
        gradient = self._trusts_autodiff and m == 1 and sample.is_dense and sample.inputs.is_free
        if (n <= MAX_SINGLE_ENTRY_COUNT and n * m <= MAX_CELL_COUNT) or gradient:
            return self._tabulate_failure(Columns(np.arange(n)))
        table = self._tabulate_failure(self._make_columns([self.entry]))
        wrong_rests = self._find_wrong_rests(table)
        if not wrong_rests:
            return table
        count = max(min(SAMPLED_ENTRY_COUNT, MAX_CELL_COUNT // (m * len(wrong_rests))), 1)
        sampled = [rng.choice(np.r_[table.columns.rests[k].span], count) for k in wrong_rests]
        table = self._tabulate_failure(self._make_columns(np.concatenate([table.columns.entries, *sampled])))
        few = table.wrong[:, : len(table.columns.entries)].any(0).sum() <= 1
        for _ in range(MAX_LOCATED_COUNT * bool(few)):
            if not (wrong_rests := self._find_wrong_rests(table)):
                break
            k = len(table.columns.entries) + wrong_rests[0]
            row = int(np.argmax(table.wrong[:, k]))
            gap = table.actual[row, k] - table.claimed[row, k]
            more = locate_entries(
                sample,
                table.columns.make_rest_step(sample, k),
                row,
                gap,
                self.steps[:SHORT_STEP_COUNT][-1],
                self.traces,
            )
            table = self._tabulate_failure(self._make_columns([*table.columns.entries, more[0]]))
        return table

    def _make_columns(self, entries: np.ndarray | list[int]) -> Columns:
        chosen = np.unique(entries)
        layout = self.failure.sample.inputs
        left = np.ones(layout.size, bool)
        left[chosen] = False
        return Columns(chosen, tuple(leaf for leaf in layout.leaves if left[leaf.span].any()))

    @staticmethod
    def _find_wrong_rests(table: Table) -> list[int]:
        return np.flatnonzero(table.wrong[:, len(table.columns.entries) :].any(0)).tolist()
