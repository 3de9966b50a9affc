"""What an agreement is worth: the relative error that would have been visible."""

from typing import Any

import numpy as np

from derivs.checker.tolerances import FLOAT64_EPS, MAX_DECIDABLE_RTOL, MISMATCH_FACTOR, ZERO_GRADIENT_ATOL
from derivs.checker.types import Agreement, SkipReason


def compute_resolutions(
    sensitivity: Any, claimed: Any, largest_term: Any, scale: Any, magnitude: Any, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """The relative resolution of each comparison, and the absolute one where the derivative is zero.

    The first covers both a factor on the whole derivative and an error in its largest entry. Each is
    infinite where it decides nothing.
    """
    is_decisive = sensitivity < MAX_DECIDABLE_RTOL * np.abs(claimed)
    relative = np.where(is_decisive, sensitivity / np.fmin(np.abs(claimed), largest_term), np.inf)
    # A small claim beside a large f is unresolved, and only a claim of exactly 0 is measured against f.
    unit = np.maximum(1, magnitude * (scale == 0))
    atol = ZERO_GRADIENT_ATOL * unit * eps / FLOAT64_EPS
    is_zero = (sensitivity <= MISMATCH_FACTOR * atol) & (
        np.abs(claimed) <= MISMATCH_FACTOR * atol / MAX_DECIDABLE_RTOL
    )
    return relative, np.where(is_zero, sensitivity / unit, np.inf)


def summarize_rows(
    relative: np.ndarray, absolute: np.ndarray, min_rtol: float
) -> list[Agreement | SkipReason]:
    """The outcome of each probe, from the best resolved of its rows."""
    outcomes: list[Agreement | SkipReason] = []
    for best_relative, best_absolute in zip(relative.min(1).tolist(), absolute.min(1).tolist(), strict=True):
        if best_relative < np.inf:
            outcomes.append(Agreement(max(best_relative, min_rtol)))
        elif best_absolute < np.inf:
            outcomes.append(Agreement(max(best_absolute, min_rtol), is_zero=True))
        else:
            outcomes.append(SkipReason.UNRESOLVED)
    return outcomes
