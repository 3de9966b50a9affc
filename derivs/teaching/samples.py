"""Points at which to compare two formulas over a chain, and the rounding error at each."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from derivs.checker.diagnosis.patterns import Mismatch
from derivs.errors import InputError
from derivs.expressions import Node
from derivs.teaching.chain import Chain, evaluate_tree

# Inputs are drawn from these in turn: probabilities first, and last of all beyond any likely kink.
RANGES = ((0, 1), (-1, 1), (0, 4), (-4, 4), (-30, 30), (0, 1000))
# Points at which every value is finite: eight from each range are drawn, and eight in all are needed.
SAMPLE_COUNT, MIN_SAMPLES, MAX_DRAWS = 48, 8, 600
SIMPLE_SAMPLE_COUNT = 18
# Each result is perturbed by 10,000 times its rounding error, and the resulting change is tolerated.
PERTURBATION, PERTURBATION_COUNT = 1e-12, 3
# The difference that is always allowed, for a constant typed to about ten digits.
RTOL = 1e-9
# Formulas are evaluated to 110 digits, so terms that cancel can leave this much where the answer is 0.
ATOL = 1e-90


@dataclass(frozen=True)
class Sample:
    chain: Chain
    inputs: dict[str, float]

    @cached_property
    def values(self) -> dict[str, float]:
        """The value of every name, with dz for the output's derivative by z."""
        return self._evaluate(None)

    @cached_property
    def perturbed_values(self) -> list[dict[str, float]]:
        results = self.chain.definitions
        factor_rows = 1 + PERTURBATION * np.random.default_rng(0).normal(
            size=(PERTURBATION_COUNT, len(results))
        )
        return [self._evaluate(dict(zip(results, factors, strict=True))) for factors in factor_rows.tolist()]

    def _evaluate(self, factors: Mapping[str, float] | None) -> dict[str, float]:
        values = self.chain.forward(self.inputs, factors)
        totals = self.chain.backward(values)[1]
        return {self.chain.get_shorthand(name): total for name, total in totals.items()} | values

    def compare(self, claimed: Node, actual: Node) -> Mismatch | None:
        """The two values and the difference allowed between them, unless either has none here."""
        first, second = evaluate_tree(claimed, self.values), evaluate_tree(actual, self.values)
        allowed = RTOL * abs(second) + ATOL
        if abs(first - second) > allowed:
            for values in self.perturbed_values:
                allowed += abs(evaluate_tree(claimed, values) - first) + abs(
                    evaluate_tree(actual, values) - second
                )
        return (
            Mismatch(np.array(first), np.array(second), allowed) if math.isfinite(first + allowed) else None
        )


def is_within_tolerance(comparison: Mismatch) -> bool:
    return bool(abs(comparison.claimed - comparison.actual) <= comparison.allowed)


def draw_samples(chain: Chain, point: Mapping[str, float]) -> tuple[Sample, ...]:
    """Random points, which miss every kink and coincidence. Some are near `point`."""
    found = tuple(islice(_filter_finite(chain, _draw_points(chain, point)), SAMPLE_COUNT))
    if len(found) < MIN_SAMPLES:
        raise InputError(
            "the formulas and their slopes have values at too few points. Give a good one with --at"
        )
    return found


def draw_simple_samples(chain: Chain, point: Mapping[str, float]) -> tuple[Sample, ...]:
    """Points that a student can work out by hand, starting from `point`. None is on a kink."""
    rounded = ({name: round(value, 1) for name, value in drawn.items()} for drawn in _draw_points(chain, {}))
    first = next(rounded) | dict(point)
    zeroed = (first | {name: 0.0} for name in islice(point, SIMPLE_SAMPLE_COUNT))
    candidates = [first, *zeroed, *islice(rounded, SIMPLE_SAMPLE_COUNT)]
    return tuple(
        p
        for p in _filter_finite(chain, candidates)
        if not any(chain.find_kink(link, p.values) for link in chain.links)
    )


def _draw_points(chain: Chain, point: Mapping[str, float]) -> Iterator[dict[str, float]]:
    rng = np.random.default_rng(0)
    for low, high in islice(cycle(RANGES), MAX_DRAWS):
        drawn = {name: float(rng.uniform(low, high)) for name in chain.inputs}
        yield drawn
        if point and (low, high) == (-1, 1):
            spread = 10.0 ** -rng.integers(1, 4)
            yield drawn | {name: at + spread * drawn[name] * (abs(at) or 1) for name, at in point.items()}


def _filter_finite(chain: Chain, points: Iterable[dict[str, float]]) -> Iterator[Sample]:
    candidates = (Sample(chain, inputs) for inputs in points)
    return (sample for sample in candidates if all(map(math.isfinite, sample.values.values())))
