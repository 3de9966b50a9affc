"""Move a failing input to few, short numbers at which the fault is still clear."""

from collections.abc import Callable, Iterator

import numpy as np

from derivs.checker import tolerances
from derivs.checker.deciding.claim_error import get_nearby_step
from derivs.checker.deciding.failure import Failure
from derivs.checker.references import differences

MAX_ATTEMPT_COUNT = 80  # Enough for every entry of a small input. A large one is simplified in blocks.
CLEAR_RELATIVE_GAP = (
    0.01  # A relative gap that shows in the first three digits. Shrinking may give up any more than that.
)
MIN_ERROR_MULTIPLE = (
    1e3  # The gap must stay this many times the reference's error, which also keeps it off kinks.
)


def shrink_failure(
    failure: Failure, confirm: Callable[[np.ndarray], Failure | None], rng: np.random.Generator
) -> Failure:
    """The same fault at a simpler input, where `confirm` finds it too, or else the failure as it was."""
    sample = failure.sample
    if sample.x.size > tolerances.LARGE_ENTRY_COUNT or failure.vectors or sample.signature.is_16_bit:
        return failure
    measure_gap = _make_gap_function(failure, rng)
    x, level = sample.x, measure_gap(sample.x)
    if level < CLEAR_RELATIVE_GAP and failure.symptom == "gap":
        scaled = sample.inputs.fold(x * 10.0 ** np.array([1, -1, 2, -2, 3, -3])[:, None])
        for candidate in scaled[np.abs(scaled).max(1) <= max(1e3, np.abs(x).max())]:
            if level < CLEAR_RELATIVE_GAP and (better := measure_gap(candidate)) > 3 * level:
                x, level = candidate, better
    history, attempts_left = [x], MAX_ATTEMPT_COUNT
    for block in _list_blocks(x.size):
        for candidate in (
            sample.inputs.fold(np.array(list(_list_simplifications(history[-1], block))))
            if attempts_left
            else ()
        ):
            if not attempts_left or _measure_complexity(candidate) >= _measure_complexity(history[-1]):
                continue
            attempts_left -= 1
            if measure_gap(candidate) > min(level / 2, CLEAR_RELATIVE_GAP):
                history.append(candidate)
                break
    for x in history[::-1][:3]:
        confirmed = None if x is sample.x else confirm(x)
        if confirmed and (confirmed.verdict, confirmed.symptom) == (failure.verdict, failure.symptom):
            return confirmed
    return failure


def _make_gap_function(failure: Failure, rng: np.random.Generator) -> Callable[[np.ndarray], float]:
    """A quick measure of the fault at another input: the relative gap, or 0 if it is gone or unclear."""
    sample, row = failure.sample, failure.row
    weights = rng.uniform(0.5, 1, sample.x.size)
    smooth_before: list[bool] = []
    at_first = (
        1.0 if failure.entries is None else abs(sample.apply_claim(sample.make_axis(failure.entries))[row])
    )
    negligible = tolerances.FLOAT64_EPS * min(1.0, at_first)

    def measure_gap(x: np.ndarray) -> float:
        near = sample.move_to(x)
        if near is None or type(near.error) is not type(sample.error):
            return 0.0
        dense = near.project(weights * near.get_step_lengths())
        v = dense if failure.entries is None else near.make_axis(failure.entries)
        claimed = near.apply_claim(v)[row]
        if np.isfinite(claimed) != (failure.symptom in ("gap", "cancellation")):
            return 0.0
        estimate = differences.extrapolate_directions(
            near, np.array([v, dense]), differences.make_steps(), failure.noise
        )
        (derivative, dense_derivative), (error, dense_error) = (part[:, row] for part in estimate)
        smooth = bool(
            dense_error * MIN_ERROR_MULTIPLE
            <= max(abs(dense_derivative), abs(claimed), tolerances.ZERO_GRADIENT_ATOL * MIN_ERROR_MULTIPLE)
        )
        if failure.symptom == "gap":  # On the edge of a faulty branch, the claim jumps.
            line = differences.Line(near, v, row)
            jump = max(abs(line.evaluate_claim(side * get_nearby_step(line)) - claimed) for side in (1, -1))
            smooth &= not jump > tolerances.NEGLIGIBLE_FRACTION * abs(claimed - derivative)
        smooth_before.append(smooth)
        if smooth_before[0] and not smooth:
            return 0.0
        if not np.isfinite(claimed):
            return 1.0
        gap = abs(claimed - derivative)
        return (
            gap / max(abs(claimed), abs(derivative)) if gap > MIN_ERROR_MULTIPLE * error + negligible else 0.0
        )

    return measure_gap


def _list_blocks(size: int) -> Iterator[slice]:
    """All entries, then halves, quarters and so on down to single ones."""
    width = size
    for _ in range(6):
        yield from (slice(start, start + width) for start in range(0, size, width))
        if width == 1:
            return
        width = 1 if size <= 8 else -(-width // 2)


def _list_simplifications(x: np.ndarray, block: slice) -> Iterator[np.ndarray]:
    part = x[block]
    for option in (0.0, 1.0, np.sign(part), *(_round_digits(part, digits) for digits in (1, 2, 3, 5))):
        candidate = x.copy()
        candidate[block] = option
        yield candidate + 0.0  # no negative zeros


def _round_digits(x: np.ndarray, digits: int) -> np.ndarray:
    decimals = digits - 1 - np.floor(np.log10(np.abs(np.where(x == 0, 1, x))))
    return np.where(
        decimals >= 0, np.round(x * 10**decimals) / 10**decimals, np.round(x / 10**-decimals) * 10**-decimals
    )


def _measure_complexity(x: np.ndarray) -> int:
    """Roughly the effort of reading the numbers."""
    digits = sum(np.count_nonzero(x != _round_digits(x, digits)) for digits in (1, 2, 3, 5))
    marks = (x != 0, (x != 0) & (x != 1), np.abs(x) % 1 + (np.abs(x) > 1))
    return int(digits + sum(map(np.count_nonzero, marks)))
