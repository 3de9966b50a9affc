"""Finite differences with error bounds.

f is evaluated on both sides of x at a geometric sequence of steps. Consecutive central differences are
extrapolated to step zero (Richardson), and their disagreement is the error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from derivs.checker.calling.sample import Sample
from derivs.checker.compare import Estimate
from derivs.checker.tolerances import AGREEMENT_FACTOR, FLOAT32_EPS

STEP_RATIO = 3.7  # Not a whole number, which would stay in phase with a periodic function.
MAX_STEP = 0.7  # As a fraction of the direction, so that it stays clear of a domain boundary at 1.
STEP_COUNT = 23  # From MAX_STEP down to 2e-13, which is a thousand ulps of x.
MAX_STEP_COUNT = 45  # Down to 1e-25, for a singularity that lies 1e-20 away.
SIGNIFICANT_RTOL = 1e-3  # An estimate with three digits is not an accident of noise.


class Extrapolation(NamedTuple):
    """`fine` is the best estimate that all shorter steps confirm, and `step` is where it was found.

    `coarse` is the best significant estimate that they contradict: a staircase, such as a rounded value, is
    flat at short steps and sloped at long ones. `by_step` has the estimate at each step.
    """

    fine: Estimate
    coarse: Estimate
    step: np.ndarray
    by_step: Estimate
    steps: np.ndarray
    central_differences: np.ndarray

    @property
    def smoothed(self) -> Estimate:
        """The estimate for an f whose small jumps are noise."""
        has_coarse = np.isfinite(self.coarse.error)
        return Estimate(
            *(np.where(has_coarse, c, f)[()] for c, f in zip(self.coarse, self.fine, strict=True))
        )


def make_steps(count: int = STEP_COUNT, largest: float = MAX_STEP) -> np.ndarray:
    return largest / STEP_RATIO ** np.arange(count)


def get_underflow_limit(eps: float) -> float:
    """The size below which floats of this precision lose digits, or are flushed to 0."""
    return float(np.finfo(np.float32 if eps >= FLOAT32_EPS else np.float64).smallest_normal)


def extrapolate_differences(
    f: Callable[[float], np.ndarray],
    center: np.ndarray,
    steps: np.ndarray,
    eps: float,
    noise: np.ndarray | float,
) -> Extrapolation:
    """The derivative of f at 0, where it is `center`. `eps` is f's precision and `noise` its known noise."""
    ahead, behind = (np.array([f(side * step) for step in steps]) for side in (1, -1))
    h = steps.reshape(-1, *[1] * np.ndim(center))
    central = (ahead - behind) / (2 * h)
    once = _remove_term(central, 2)
    values = _remove_term(once, 4)
    # Half the difference of the one-sided derivatives. It vanishes with the step, except at a kink.
    kink = _remove_term(_remove_term(((ahead - center) + (behind - center)) / (2 * h), 1), 3)
    rounding = eps * np.maximum(np.abs(ahead), np.abs(behind))[2:] + noise + get_underflow_limit(eps)
    errors = _propagate_noise(np.abs(np.diff(once, axis=0)) + np.abs(kink) + rounding / h[2:], h[2:])

    values = np.where(np.isfinite(errors), values, 0.0)
    lower = _accumulate_from_finest(np.maximum, values - AGREEMENT_FACTOR * errors)
    upper = _accumulate_from_finest(np.minimum, values + AGREEMENT_FACTOR * errors)
    is_confirmed = lower <= upper
    is_significant = errors < SIGNIFICANT_RTOL * np.abs(values)
    fine, index = _select_best(values, np.where(is_confirmed, errors, np.inf))
    coarse, _ = _select_best(values, np.where(~is_confirmed & is_significant, errors, np.inf))
    return Extrapolation(fine, coarse, steps[index], Estimate(values, errors), steps, central)


def _remove_term(series: np.ndarray, power: int) -> np.ndarray:
    """Eliminate the term in step**power from each pair of consecutive steps."""
    return series[1:] + (series[1:] - series[:-1]) / (STEP_RATIO**power - 1)


def _accumulate_from_finest(ufunc: np.ufunc, series: np.ndarray) -> np.ndarray:
    return ufunc.accumulate(series[::-1])[::-1]


def _propagate_noise(errors: np.ndarray, h: np.ndarray) -> np.ndarray:
    """Noise in f that shows at one step is present at every longer one, even where it cancels by chance."""
    is_usable = np.isfinite(errors)
    noise = np.where(is_usable, errors * h, 0.0)
    noise[-1] = noise[-2:].max(0)  # The last step has no shorter one to confirm it.
    return np.where(is_usable, _accumulate_from_finest(np.maximum, noise) / h, np.inf)


def _select_best(values: np.ndarray, errors: np.ndarray) -> tuple[Estimate, np.ndarray]:
    index = errors.argmin(0)
    value, error = (np.take_along_axis(series, index[None], 0)[0] for series in (values, errors))
    return Estimate(np.where(np.isfinite(error), value, np.nan)[()], error), index


class Line:
    """f and the claim along `x + t * direction`, for the given `rows`. An integer row gives scalars.

    Values are cached, and are NaN outside the domain.
    """

    def __init__(self, sample: Sample, direction: np.ndarray, rows: Any = slice(None)) -> None:
        self.sample, self.direction, self.rows = sample, direction, rows
        self._values = {0.0: sample.y[rows]}
        self._claims = {0.0: sample.apply_claim(direction)[rows]}

    def select_rows(self, rows: int | np.ndarray) -> "Line":
        """The line for some of these rows, by their position among them."""
        selected = Line(self.sample, self.direction, np.arange(self.sample.y.size)[self.rows][rows])
        selected._values = {t: value[rows] for t, value in self._values.items()}
        selected._claims = {t: claim[rows] for t, claim in self._claims.items()}
        return selected

    def evaluate(self, t: float) -> np.ndarray:
        if t not in self._values:
            sample, x = self.sample, self.sample.x + t * self.direction
            is_inside = abs(t) <= MAX_STEP or sample.inputs.contains(x[None])[0]
            self._values[t] = (sample.bound.evaluate(x) if is_inside else sample.y * np.nan)[self.rows]
        return self._values[t]

    def evaluate_claim(self, t: float) -> np.ndarray:
        if t not in self._claims:
            moved = self.sample.move_to(self.sample.x + t * self.direction)
            self._claims[t] = (
                moved.apply_claim(self.direction)[self.rows] if moved else self._values[0.0] * np.nan
            )
            if moved and (moved.signature.is_widened or moved.signature.wide_f is None):
                self._values.setdefault(t, moved.y[self.rows])
        return self._claims[t]

    def extrapolate(self, steps: np.ndarray | None = None, noise: float = 0.0) -> Extrapolation:
        """By default the steps go down to the scale of the smallest entry that moves."""
        sample = self.sample
        if steps is None:
            extra_count = -np.log(sample.get_relative_step(self.direction)) / np.log(STEP_RATIO)
            steps = make_steps(int(min(STEP_COUNT + extra_count, MAX_STEP_COUNT)))
        known_noise = sample.estimate_rounding(self.direction)[self.rows] + noise
        return extrapolate_differences(
            self.evaluate, self.evaluate(0.0), steps, sample.signature.f_eps, known_noise
        )


def extrapolate_directions(
    sample: Sample, directions: np.ndarray, steps: np.ndarray, noise: float = 0.0
) -> Estimate:
    """The derivative of every row along each direction. With `noise`, f's small jumps are smoothed over."""
    return extrapolate_differences(
        lambda t: np.array([sample.bound.evaluate(sample.x + t * v) for v in directions]),
        np.tile(sample.y, (len(directions), 1)),
        steps,
        sample.signature.f_eps,
        np.array([sample.estimate_rounding(v) for v in directions]) + noise,
    ).fine
