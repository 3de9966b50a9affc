"""Measure a model's accuracy on rows of the table that were held out of training."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from derivs.trainer import ConvergenceWarning, train
from derivs.trainer.inputs import parse_number


@dataclass(frozen=True)
class HeldOut:
    """`baseline` is the accuracy of always predicting the majority class."""

    rows: int
    accuracy: float
    baseline: float
    converged: bool

    def __str__(self) -> str:
        return (
            f"{self.accuracy:.1%} of {self.rows} row{'s' * (self.rows != 1)}, by a fit to the other rows"
            f"{'' if self.converged else ' that did not converge'}. "
            f"Always predicting the majority class gets {self.baseline:.1%}"
        )


def hold_out(X: np.ndarray, y: np.ndarray, fraction: float, seed: int = 0, **options: Any) -> HeldOut | None:
    """Train without `fraction` of each class and test on it. None if that comes to no rows."""
    fraction = parse_number("holdout", fraction)
    rng = np.random.default_rng(seed)
    held = np.zeros(len(y), dtype=bool)
    for members in (np.flatnonzero(y == y[0]), np.flatnonzero(y != y[0])):
        held[rng.permutation(members)[: min(round(fraction * len(members)), len(members) - 1)]] = True
    if not held.any():
        return None
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = train(X[~held], y[~held], seed=seed, **options)
    first = float(np.mean(y[held] == y[0]))
    accuracy = float(np.mean(fit.predict(X[held]) == y[held]))
    return HeldOut(int(held.sum()), accuracy, max(first, 1 - first), fit.converged)
