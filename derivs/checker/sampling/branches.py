"""Inputs on, between and beyond the thresholds of the branch conditions in f and df.

Each condition has a margin whose sign selects the branch. The margins are solved for zero along a few lines
through the example. Two roots that are close together enclose a region which random inputs would miss.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from derivs.checker.calling.sample import Sample
from derivs.checker.references.autodiff import ClaimTrace
from derivs.checker.references.cache import TraceCache
from derivs.checker.sampling.values import ValueSampler
from derivs.checker.types import Untraceable

LINE_COUNT = 3
SECANT_STEP_COUNT = 4  # A linear margin is solved by the first step.
SAME_ROOT_RTOL = 1e-11  # Roots that differ by less are the same threshold, rounded in two ways.
MAX_MARGIN_COUNT = 100_000
MAX_CONSTANT_MULTIPLE = (
    100.0  # A root beyond the sampled range counts only if the code has a constant near it.
)

Margins = Callable[[float], np.ndarray]


def sample_branches(
    sample: Sample, traces: TraceCache, sampler: ValueSampler, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` inputs in the domain."""
    compute_margins = _trace_margins(sample, traces, rng)
    if not 0 < compute_margins(sample.x).size <= MAX_MARGIN_COUNT:
        return np.empty((0, sample.x.size))
    xs = []
    for index, start in enumerate(sampler.fold_inside(sampler.draw_near_example(LINE_COUNT, rng))):
        step = sampler.scale * rng.uniform(0.5, 1, start.size)
        if index:  # The other lines move one entry each.
            step *= np.arange(start.size) == rng.integers(start.size)
        direction = sample.inputs.project_tangents(start[None], step[None])[0]

        def compute_along(
            t: float, start: np.ndarray = start, direction: np.ndarray = direction
        ) -> np.ndarray:
            return compute_margins(start + t * direction)

        xs.append(
            [start + t * direction for t in _choose_positions(compute_along, -(-count // LINE_COUNT), rng)]
        )
    candidates = np.array([x for line in xs for x in line]).reshape(-1, sample.x.size)
    limit = max(sampler.max_size, MAX_CONSTANT_MULTIPLE * np.abs(sampler.constants).max())
    candidates = candidates[np.abs(candidates).max(1) <= limit]
    return candidates[sample.inputs.contains(candidates)][:count] if len(candidates) else candidates


def _trace_margins(
    sample: Sample, traces: TraceCache, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    sources: list[Callable[[np.ndarray], list[np.ndarray]]] = []
    if reference := traces.reference:
        sources.append(lambda x: reference.trace.compute_margins(reference.get_leaves(sample.bound, x)))
    with suppress(Untraceable):
        claim = ClaimTrace(sample, sample.draw_direction(rng))
        sources.append(lambda x: claim.trace.compute_margins(claim.get_leaves(x)))
    return lambda x: np.concatenate([[], *(np.ravel(margin) for source in sources for margin in source(x))])


def _choose_positions(compute_margins: Margins, count: int, rng: np.random.Generator) -> list[float]:
    """The narrowest intervals first, then the regions beyond the outermost roots, then roots at random."""
    ends = [compute_margins(t) for t in (0.0, 1.0, -1.0)]
    if len({end.size for end in ends}) > 1:
        return []
    # A margin such as |x| - c has a root on each side.
    roots = np.concatenate(
        [side * ends[0] / (ends[0] - end) for side, end in zip((1, -1), ends[1:], strict=True)]
    )
    indices = np.flatnonzero(np.isfinite(roots))
    indices = indices[np.argsort(roots[indices])]
    is_distinct = np.diff(roots[indices], prepend=-np.inf) > SAME_ROOT_RTOL * (1 + np.abs(roots[indices]))
    indices = indices[is_distinct]
    if not indices.size:
        return []

    def solve(position: int) -> float:
        index = indices[position]
        return _refine_root(compute_margins, index % ends[0].size, roots[index], ends[0])

    positions = []
    intervals = np.argsort(np.diff(roots[indices]))
    for interval in (
        *intervals[: count // 4 + 1],
        *rng.permutation(intervals[count // 4 + 1 :])[: count // 4],
    ):
        positions.append((solve(interval) + solve(interval + 1)) / 2)
    for position, side in ((0, -1), (-1, 1)):
        root = solve(position)
        positions.append(root + side * max(abs(root), 1.0) * rng.uniform(0.05, 0.5))
    positions += map(solve, rng.permutation(len(indices))[: count // 5])
    return [t for t in positions if np.isfinite(t)][:count]


def _refine_root(compute_margins: Margins, index: int, t: float, at_zero: np.ndarray) -> float:
    previous_t, previous = 0.0, at_zero[index]
    for _ in range(SECANT_STEP_COUNT):
        margins = compute_margins(t)
        if margins.size != at_zero.size or not abs(margins[index]) > SAME_ROOT_RTOL * abs(at_zero[index]):
            break
        if margins[index] == previous or not np.isfinite(margins[index]):
            break
        t, previous_t, previous = (
            t - margins[index] * (t - previous_t) / (margins[index] - previous),
            t,
            margins[index],
        )
    return float(t)
