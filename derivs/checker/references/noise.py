"""Measure the noise of an f that only approximates a smooth function, as a rounded value or a solver does.

Such an f has a local derivative of its own, which is not that of the function it stands for. Both
measurements need the irregularity to recur, since a single jump or kink is part of a function's definition.
"""

from dataclasses import dataclass, field
from math import comb

import numpy as np

from derivs.checker.calling.sample import Sample
from derivs.checker.references.differences import MAX_STEP, STEP_RATIO, Line
from derivs.checker.tolerances import (
    AGREEMENT_FACTOR,
    MAX_DECIDABLE_RTOL,
    MISMATCH_FACTOR,
    NEGLIGIBLE_FRACTION,
)

DIFFERENCE_ORDER = 4  # Each halving divides this difference by 16 where f is smooth, and by 2 at a kink.
MAX_HALVING_COUNT = 48  # Down to about one ulp of the input.
PERSISTENT_HALVING_COUNT = 12  # A difference that survives this many halvings is a jump.
QUIET_HALVING_COUNT = 4  # Evenly spaced jumps can cancel at a few consecutive scales.
EXAMPLE_MULTIPLES = (1.0, -0.6, 3.1)  # Where f is flat around the sample, it shows its jumps towards these.

NODE_COUNT = 32  # Enough to separate two irregularities from a smooth trend.
NODE_STEP = 1e-6  # For the local derivative at a node: between jumps, and accurate to 1e-9.
SURVEY_EXTENTS = (3.0, 0.4)  # In step lengths: the width of a typical domain, and a range that resolves f.
SMALL_INPUT_EXTENT = 5.0  # In multiples of an input near 0, where a solver may stop after its first step.
MAX_BREAK_MULTIPLE = 30.0  # A solver's error is at most this many times the change that one more step makes.

CONFIRMED_JUMP_COUNT = 3
CONFIRMED_BIAS_COUNT = 20


@dataclass
class NoiseHistory:
    """What earlier examinations have measured. It saves calls of f, and widens no error bound."""

    jump_count: int = 0
    solver_gaps: list[float] = field(default_factory=list)  # relative

    @property
    def has_jumps(self) -> bool:
        return self.jump_count >= CONFIRMED_JUMP_COUNT

    def has_explained(self, relative_gap: float) -> bool:
        """Whether many larger gaps came from a solver, so that this one may be left undecided."""
        return len(self.solver_gaps) >= CONFIRMED_BIAS_COUNT and relative_gap <= max(self.solver_gaps)


def measure_jump_size(line: Line, smooth_step: float, rng: np.random.Generator) -> float:
    """The size of small jumps that recur in f, or 0. Along `line`, f is smooth within `smooth_step`."""
    sample = line.sample
    nearby = min(STEP_RATIO**4 * smooth_step, MAX_STEP) / MAX_STEP
    targets = [nearby * line.direction] if nearby < 1 else []
    targets += [line.direction, sample.draw_direction(rng)]
    centered_count = len(targets)
    targets += [multiple * sample.bound.example - sample.x for multiple in EXAMPLE_MULTIPLES]
    for index, direction in enumerate(targets):
        survey = Line(sample, direction, line.rows)
        low, high = (-MAX_STEP, MAX_STEP) if index < centered_count else _clip_to_domain(survey, 0.0, 1.0)
        values = np.array([survey.evaluate(t) for t in np.linspace(low, high, 2 * DIFFERENCE_ORDER + 1)])
        if not np.isfinite(values).all() or not np.ptp(values):
            continue
        max_size = max(NEGLIGIBLE_FRACTION * np.ptp(values), MAX_DECIDABLE_RTOL * abs(line.evaluate(0.0)))
        size, position = _find_jump(survey, low, high)
        # Where f is 0 by cancellation, a smaller jump is the rounding of its values further away.
        if MISMATCH_FACTOR * sample.signature.f_eps * np.ptp(values) < size < max_size:
            margin = (high - low) * 1e-9
            sides = ((low, position - margin), (position + margin, high))
            if second_size := next(filter(None, (_find_jump(survey, *side)[0] for side in sides)), 0.0):
                return float(max(size, min(second_size, max_size)))
    return 0.0


def _clip_to_domain(line: Line, low: float, high: float) -> tuple[float, float]:
    """The largest part of [low, high] around 0, by halving, at whose ends f is finite."""

    def clip(end: float) -> float:
        return next((end / 1.5**k for k in range(12) if np.isfinite(line.evaluate(end / 1.5**k))), 0.0)

    return clip(low), clip(high)


def _find_jump(line: Line, low: float, high: float) -> tuple[float, float]:
    """The size and position of a jump, found by zooming in on the largest high-order difference."""
    ts, sizes = np.linspace(low, high, 2 * DIFFERENCE_ORDER + 1), []
    sample = line.sample
    rounding = sample.estimate_rounding(line.direction)[line.rows]
    for _ in range(MAX_HALVING_COUNT):
        values = np.array([line.evaluate(t) for t in ts])
        differences = np.abs(np.diff(values, DIFFERENCE_ORDER)) / comb(
            DIFFERENCE_ORDER - 1, DIFFERENCE_ORDER // 2
        )
        start = int(np.nan_to_num(differences, posinf=0.0).argmax())
        floor = MISMATCH_FACTOR * (rounding + sample.signature.f_eps * np.abs(values).max())
        sizes.append(differences[start] if differences[start] > floor else 0.0)
        if len(sizes) >= QUIET_HALVING_COUNT and not any(sizes[-QUIET_HALVING_COUNT:]):
            return 0.0, 0.0
        kept = ts[start : start + DIFFERENCE_ORDER + 1]
        ts = np.insert(kept, range(1, len(kept)), (kept[1:] + kept[:-1]) / 2)
        recent = sizes[-PERSISTENT_HALVING_COUNT:]
        # A steep continuous ramp looks like a jump until the nodes resolve it, so the zoom goes well beyond.
        if len(sizes) > 3 * PERSISTENT_HALVING_COUNT and 0 < max(recent) < AGREEMENT_FACTOR * min(recent):
            return float(sizes[-1]), float(ts[DIFFERENCE_ORDER])
    return 0.0, 0.0


def measure_solver_bias(line: Line, gap: float, jump_size: float, rng: np.random.Generator) -> float:
    """The error of f's local derivative that comes from a solver, or 0 if that does not explain `gap`.

    A solver's error is locally smooth, but changes abruptly wherever the solver takes another step. So the
    gap between f's local derivative and the claim is sampled across the domain. A wrong formula gives a gap
    that is as smooth as the claim. A gap is the solver's if it is comparable to those abrupt changes.
    """
    sample = line.sample
    lengths = np.maximum(np.abs(sample.x), 1.0)
    scale = lengths.max(where=line.direction != 0, initial=1) / np.abs(line.direction).max()
    directions = [scale * line.direction]
    if sample.x.size > 1:  # Any entry may be the one that decides when the solver stops.
        directions.append(sample.draw_direction(rng))
    size = SMALL_INPUT_EXTENT * np.abs(sample.x).max()
    for extent in (*SURVEY_EXTENTS, size) if 0 < size < min(SURVEY_EXTENTS) else SURVEY_EXTENTS:
        for direction in directions:
            low, high = _clip_to_domain(Line(sample, direction, line.rows), -extent, extent)
            ts = np.linspace(low, high, NODE_COUNT)
            nodes = (sample.move_to(sample.x + t * direction) for t in ts)
            claims, gaps = np.array([_measure_local_gap(node, line, jump_size) for node in nodes]).T
            if gap <= MAX_BREAK_MULTIPLE * _measure_irregularity(claims, gaps):
                return gap / AGREEMENT_FACTOR
    return 0.0


def _measure_local_gap(node: Sample | None, line: Line, jump_size: float) -> tuple[float, float]:
    if node is None:
        return np.nan, np.nan
    step = NODE_STEP * min(1.0, (node.get_step_lengths() / np.abs(line.direction)).min())
    local = Line(node, line.direction, line.rows)
    ahead, center, behind = (local.evaluate(t) for t in (step, 0.0, -step))
    gap = (ahead - behind) / (2 * step) - local.evaluate_claim(0.0)
    error = (
        node.estimate_rounding(line.direction)[line.rows] + jump_size + abs(ahead - 2 * center + behind) / 10
    ) / step
    return float(local.evaluate_claim(0.0)), float(gap) if abs(gap) > AGREEMENT_FACTOR * error else 0.0


def _measure_irregularity(claims: np.ndarray, gaps: np.ndarray) -> float:
    """The second largest abrupt change in the gaps that the claim's own changes do not explain."""

    def compute_changes(series: np.ndarray) -> np.ndarray:
        differences = np.abs(np.diff(series, DIFFERENCE_ORDER))
        return differences / comb(DIFFERENCE_ORDER - 1, DIFFERENCE_ORDER // 2)

    if np.count_nonzero(np.nan_to_num(gaps)) < NODE_COUNT / 3:
        return 0.0  # A solver is inexact almost everywhere, and a wrong branch only in its own region.
    windows = np.lib.stride_tricks.sliding_window_view(np.abs([claims, gaps]), DIFFERENCE_ORDER + 1, axis=1)
    claim_sizes, gap_sizes = windows.max(2)
    changes = compute_changes(gaps)
    is_abrupt = changes > NEGLIGIBLE_FRACTION * gap_sizes / 2
    is_abrupt &= changes / gap_sizes > MISMATCH_FACTOR * np.nan_to_num(compute_changes(claims) / claim_sizes)
    changes = np.where(is_abrupt & (gap_sizes < np.nanmax(claim_sizes)), changes, 0.0)
    largest = int(changes.argmax())
    changes[max(largest - DIFFERENCE_ORDER, 0) : largest + DIFFERENCE_ORDER + 1] = 0
    return float(changes.max())
