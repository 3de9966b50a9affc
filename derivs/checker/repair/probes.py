"""Inputs with the true derivative along some directions, on which a candidate is screened in one call."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.deciding.failure import Failure
from derivs.checker.references.differences import Line, make_steps
from derivs.checker.tolerances import FORMULA_RTOL, MISMATCH_FACTOR

# Up to this many entries, the derivative for each one is measured, which locates faults more sharply.
MAX_AXIS_COUNT = 150
DIRECTIONS_PER_LEAF = 3  # above that size
MAX_BUDGET_FRACTION = 0.1  # of the remaining time and calls, for the references of one probe
JITTER = 0.2  # The relative change of the example that breaks its ties and short decimals.


@dataclass(frozen=True, eq=False)
class Probe:
    """The measurements are the derivatives of all rows along each direction, as a flat vector.

    `groups` has the index of the input leaf for each measurement. One that is not known has infinite error.
    """

    sample: Sample
    directions: np.ndarray
    expected: Estimate
    groups: np.ndarray

    @property
    def bound(self) -> BoundFunction:
        return self.sample.bound

    def build_df_args(self) -> list[Any]:
        is_jvp = self.sample.signature.problem.form == "jvp"
        return self.bound.build_df_args(self.sample.x, self.directions[0] if is_jvp else None)

    def measure_result(self, result: Any) -> np.ndarray:
        """The measurements that a result of df claims. Raises ContractViolation."""
        signature = self.sample.signature
        if signature.problem.form == "jvp":
            return signature.flatten_value(result)
        return np.asarray(self.bound.convert_to_matrix(result) @ self.directions.T).T.ravel()

    def find_mismatches(self, claimed: np.ndarray) -> np.ndarray:
        atol = FORMULA_RTOL * np.abs(self.expected.value)
        differs = compare_estimates(Estimate(claimed), self.expected, atol).differs
        return differs | ~np.isfinite(claimed)

    def accepts(self, claimed: np.ndarray | None) -> bool:
        return claimed is not None and not self.find_mismatches(claimed).any()

    @property
    def weights(self) -> np.ndarray:
        """For each measurement, the reciprocal of the largest gap that is accepted."""
        size = np.abs(self.expected.value).max()
        return 1 / (MISMATCH_FACTOR * self.expected.error + FORMULA_RTOL * (size or 1.0))


def _create_probe(sample: Sample, directions: np.ndarray, expected: Estimate, groups: np.ndarray) -> Probe:
    is_known = np.isfinite(expected.value) & np.isfinite(expected.error)
    value = np.where(is_known, expected.value, 0.0)
    # df's own rounding is not known. A quarter of its digits is ample, and a full check follows the screen.
    rounding = sample.signature.df_eps**0.75 * np.abs(value).max()
    return Probe(
        sample, directions, Estimate(value, np.where(is_known, expected.error + rounding, np.inf)), groups
    )


def convert_failure(failure: Failure) -> Probe | None:
    """The one derivative that a check has established, which needs no further calls."""
    if failure.expected is None or failure.direction is None or np.ndim(failure.expected.value):
        return None
    value, error = np.full((2, failure.sample.y.size), np.nan)
    value[failure.row], error[failure.row] = failure.expected
    groups = np.zeros(value.size, int)
    return _create_probe(failure.sample, failure.direction[None], Estimate(value, error), groups)


def create_empty_probe(sample: Sample, rng: np.random.Generator) -> Probe:
    """It accepts any result of the right shape."""
    unknown = np.full(sample.y.size, np.nan)
    return _create_probe(
        sample, sample.draw_direction(rng)[None], Estimate(unknown, unknown), np.zeros(unknown.size, int)
    )


def measure_probe(sample: Sample, rng: np.random.Generator) -> Probe:
    """The references are finite differences, since a trace could share a fault with df at a kink."""
    signature, budget = sample.signature, sample.signature.budget
    steps = make_steps(4, largest=signature.f_eps ** (1 / 6))  # The extrapolation is of order 6.
    start = time.monotonic()
    sample.bound.evaluate(sample.x)
    now = time.monotonic()
    call_limit = min((budget.deadline - now) / max(now - start, 1e-6), budget.max_calls - budget.call_count)
    if signature.problem.form == "jvp":
        pairs = [(0, sample.draw_direction(rng))]
    else:
        pairs = _choose_directions(sample, MAX_BUDGET_FRACTION * call_limit / (2 * len(steps)), rng)
    estimates = [Line(sample, direction).extrapolate(steps).fine for _, direction in pairs]
    expected = Estimate(*(np.ravel(part) for part in zip(*estimates, strict=True)))
    groups = np.repeat([group for group, _ in pairs], sample.y.size)
    return _create_probe(sample, np.array([direction for _, direction in pairs]), expected, groups)


def _choose_directions(
    sample: Sample, max_count: float, rng: np.random.Generator
) -> list[tuple[int, np.ndarray]]:
    """Directions that each move one leaf, with its index."""
    entries = [np.arange(leaf.span.start, leaf.span.stop) for leaf in sample.inputs.leaves]
    if sample.x.size <= min(MAX_AXIS_COUNT, max_count):
        return [(group, sample.make_axis(entry)) for group, each in enumerate(entries) for entry in each]
    repeat_count = int(np.clip(max_count / len(entries), 1, DIRECTIONS_PER_LEAF))
    return [
        (group, sample.project(sample.make_axis(each) * rng.uniform(-1, 1, sample.x.size)))
        for group, each in enumerate(entries)
        for _ in range(repeat_count)
    ]


def draw_generic_sample(bound: BoundFunction, rng: np.random.Generator) -> Sample | None:
    """An input near the example, without the zeros and ties at which different formulas coincide."""
    inputs, example = bound.signature.inputs, bound.example
    sizes = np.where(example == 0, np.abs(example).max() or 1.0, np.abs(example))
    step = inputs.limit_steps(example[None], sizes[None]) * JITTER * rng.uniform(-1, 1, example.size)
    x = example + inputs.project_tangents(example[None], step)[0]
    return evaluate_sample(bound, x if inputs.contains(x[None])[0] else example)
