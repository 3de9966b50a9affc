"""The one comparison. Every agreement and every mismatch is decided here."""

from typing import Any, NamedTuple

import numpy as np

from derivs.checker.tolerances import AGREEMENT_FACTOR, MISMATCH_FACTOR


class Estimate(NamedTuple):
    """Values with their error bounds. A NaN value or an infinite error carries no information."""

    value: Any
    error: Any = 0.0

    def add_error(self, error: Any) -> "Estimate":
        return Estimate(self.value, self.error + error)


class Comparison(NamedTuple):
    """`agrees` and `differs` are both false where a gap is undecided.

    `sensitivity` is the smallest gap that would have counted as a difference.
    """

    gap: Any
    agrees: Any
    differs: Any
    sensitivity: Any


def compare_estimates(first: Estimate, second: Estimate, atol: Any = 0.0) -> Comparison:
    """Compare entry by entry. `atol` is a gap that is not reported, however exact both sides are."""
    gap = np.abs(first.value - second.value)
    error = first.error + second.error
    sensitivity = MISMATCH_FACTOR * error + atol
    agrees = (gap <= AGREEMENT_FACTOR * error + atol) & np.isfinite(error)
    return Comparison(gap, agrees, gap > sensitivity, sensitivity)
