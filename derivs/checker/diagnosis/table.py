"""The claim beside the best reference, entry by entry, for the diagnosis and for the report."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.layout import Layout, Leaf
from derivs.checker.calling.sample import Sample, draw_dense_steps, has_special_values
from derivs.checker.compare import Comparison, Estimate, compare_estimates
from derivs.checker.references import differences
from derivs.checker.references.cache import TraceCache

MAX_CELL_COUNT = 2_000_000  # Entries of the directions, or of f's values, that are held at one time.
SHORT_STEP_COUNT = 6  # Enough once a good step is known: one estimate, and three to confirm it.


@dataclass(frozen=True)
class Columns:
    """Single `entries` of the input, then one random direction through the rest of each leaf in `rests`."""

    entries: np.ndarray
    rests: tuple[Leaf, ...] = ()

    def __len__(self) -> int:
        return len(self.entries) + len(self.rests)

    def get_leaf_indices(self, layout: Layout) -> np.ndarray:
        """The index of the leaf that each column lies in."""
        starts = [*self.entries, *(leaf.start for leaf in self.rests)]
        return np.searchsorted([leaf.span.stop for leaf in layout.leaves], starts, side="right")

    def make_direction(self, sample: Sample, column: int) -> tuple[np.ndarray, float]:
        """The column as a step in the domain, with its length."""
        if column < len(self.entries):
            return sample.make_axis(self.entries[column]), sample.get_step_lengths()[self.entries[column]]
        return sample.project(self.make_rest_step(sample, column)), 1.0

    def make_rest_step(self, sample: Sample, column: int) -> np.ndarray:
        span, step = self.rests[column - len(self.entries)].span, np.zeros(sample.x.size)
        step[span] = draw_dense_steps(sample.inputs, sample.x[None], np.random.default_rng(0))[0, span]
        step[self.entries] = 0
        return step


@dataclass(frozen=True)
class Table:
    """Each array has a row for each output and a column for each of `columns`."""

    sample: Sample
    columns: Columns
    claimed: np.ndarray
    actual: np.ndarray
    error: np.ndarray
    by_autodiff: np.ndarray
    by_differences: Estimate

    @cached_property
    def _comparison(self) -> Comparison:
        largest = np.nan_to_num(np.abs(self.claimed), posinf=0).max(1, keepdims=True)
        rounding = (
            tolerances.CLAIM_ROUNDING_ULPS
            / 3
            * self.sample.signature.df_eps
            * (largest + np.abs(self.actual))
        )
        return compare_estimates(Estimate(self.claimed, rounding), Estimate(self.actual, self.error))

    @property
    def gap(self) -> np.ndarray:
        return self._comparison.gap

    @cached_property
    def allowed(self) -> np.ndarray:
        """The gap that the error bounds explain. It is infinite where the reference has no value."""
        return np.nan_to_num(self._comparison.sensitivity, nan=np.inf)

    @cached_property
    def wrong(self) -> np.ndarray:
        is_single = np.arange(len(self.columns)) < len(self.columns.entries)
        return self.gap > self.allowed + tolerances.SCREEN_RTOL * np.abs(self.actual) * is_single

    @cached_property
    def relative_gap(self) -> np.ndarray:
        size = np.maximum(np.abs(self.claimed), np.abs(self.actual))
        return np.where(self.gap == 0, 0.0, self.gap / size)


def make_short_steps(largest: float) -> np.ndarray:
    return differences.make_steps(SHORT_STEP_COUNT, min(largest, 1e-2))


def tabulate(
    sample: Sample,
    columns: Columns,
    traces: TraceCache | None,
    steps: np.ndarray | None,
    noise: float = 0.0,
    bias: float = 0.0,
) -> Table:
    """Compare by finite differences at `steps`, and by autodiff wherever they confirm it.

    Without steps only autodiff is used, which suits inputs off any kink once it has been confirmed elsewhere.
    `noise` is the size of f's small jumps, and `bias` the relative error of its local derivative.
    """
    has_entries = sample.is_dense and sample.inputs.is_free
    gradient = None
    if traces and has_entries and not columns.rests and steps is None:
        gradient = traces.compute_derivatives([sample], sample.x[None]).gradients
    if gradient is not None:
        claimed, by_autodiff = sample.jacobian[:, columns.entries], gradient[:, columns.entries]
        value = error = np.full((1, len(columns)), np.nan)
    else:
        chunk_size = max(
            MAX_CELL_COUNT // max(sample.x.size, sample.y.size * 20 * (0 if steps is None else len(steps))), 1
        )
        chunks = [
            range(len(columns))[start : start + chunk_size] for start in range(0, len(columns), chunk_size)
        ]
        parts = [_measure_columns(sample, columns, chunk, traces, steps, noise) for chunk in chunks]
        claimed, by_autodiff, value, error = np.concatenate(parts, axis=1).mT
        if has_entries:  # One NaN must not spread to every column.
            claimed[:, : len(columns.entries)] = sample.jacobian[:, columns.entries]
    by_differences = Estimate(value, error + bias * np.abs(value))
    is_kink = has_special_values(sample.x[None])[0] & (
        error > tolerances.MAX_DECIDABLE_RTOL * np.abs(claimed - by_autodiff)
    )
    is_refuted = np.abs(by_autodiff - value) > tolerances.AGREEMENT_FACTOR * error
    uses_autodiff = np.isfinite(by_autodiff) & ~is_refuted & ~is_kink
    autodiff_error = (
        tolerances.AGREEMENT_FACTOR
        * sample.signature.f_eps
        * (np.abs(by_autodiff) + sample.magnitude[:, None])
    )
    actual, best_error = (
        np.where(uses_autodiff, by_autodiff, value),
        np.where(uses_autodiff, autodiff_error, by_differences.error),
    )
    return Table(sample, columns, claimed, actual, best_error, by_autodiff, by_differences)


def _measure_columns(
    sample: Sample,
    columns: Columns,
    chunk: range,
    traces: TraceCache | None,
    steps: np.ndarray | None,
    noise: float,
) -> np.ndarray:
    """The claim, autodiff, finite differences and their error, each with a row for each column."""
    directions, lengths = map(np.array, zip(*(columns.make_direction(sample, k) for k in chunk), strict=True))
    claimed = np.array([sample.apply_claim(v) for v in directions])
    by_autodiff = value = error = np.full(claimed.shape, np.nan)
    if traces:
        by_autodiff = traces.compute_derivatives([sample] * len(directions), directions).estimate.value
    if steps is not None:
        value, error = differences.extrapolate_directions(sample, directions, steps, noise)
    return np.array([claimed, by_autodiff, value, error]) / lengths[:, None]
