"""What training records and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from derivs import manual
from derivs.errors import InputError
from derivs.trainer.inputs import get_column_names, parse_features
from derivs.trainer.objective import Point


class Status(StrEnum):
    CONVERGED = "converged"
    UNFINISHED = "unfinished"
    DIVERGED = "diverged"
    SEPARABLE = "separable"
    STALLED = "stalled"


class ConvergenceWarning(UserWarning):
    """Training ended without reaching an optimum."""


_MESSAGES = {
    Status.CONVERGED: "converged in {}",
    Status.UNFINISHED: "did not converge in {}. Raise max_iter or, for descent, standardise the features",
    Status.DIVERGED: "diverged: the loss is not decreasing after {}. Lower the learning rate, or omit it",
    Status.SEPARABLE: "has no finite optimum: the data is (partly) separable. Set l2, such as 1 / rows",
    Status.STALLED: "stalled at the loss's rounding error after {}. Raise tol, or check X for extreme values",
}


@dataclass
class Run:
    """A solver's options, and the points that it has reached."""

    max_iter: int
    tol: float | None
    rng: np.random.Generator
    callback: Callable[[int, float], object] | None = None
    points: list[Point] = field(default_factory=list)

    def record_point(self, point: Point) -> bool:
        """Return whether `max_iter` steps have been taken."""
        self.points.append(point)
        if self.callback:
            self.callback(len(self.points) - 1, point.loss)
        return len(self.points) > self.max_iter


@dataclass(frozen=True, eq=False)
class History:
    """One entry for the start and one for each step. A row of `theta` is the bias, then the weights."""

    loss: np.ndarray
    theta: np.ndarray
    gradient_norm: np.ndarray

    def __len__(self) -> int:
        return len(self.loss)


@dataclass(eq=False, repr=False)
class Fit:
    """A fitted model and how it was reached. `classes` holds the labels that stand for 0 and for 1."""

    history: History
    status: Status
    method: str
    l2: float
    classes: np.ndarray
    names: tuple[str, ...] | None = None
    redundant: int = 0

    def __post_init__(self) -> None:
        self.theta, self.loss = self.history.theta[-1], float(self.history.loss[-1])
        self.bias, self.weights = float(self.theta[0]), self.theta[1:]
        self.steps, self.converged = len(self.history) - 1, self.status is Status.CONVERGED
        steps = "1 step" if self.steps == 1 else f"{self.steps} steps"
        self.message = "Training " + _MESSAGES[self.status].format(steps)
        if self.redundant and self.converged:
            self.message += f". Of the columns, {self.redundant} could be left out as constant or collinear"

    def probability(self, X: ArrayLike) -> np.ndarray:
        """P(y = classes[1]) for each row of `X`."""
        return manual.sigmoid(self._compute_logits(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The more probable label for each row of `X`."""
        return self.classes[(self._compute_logits(X) > 0).astype(int)]

    def _compute_logits(self, X: ArrayLike) -> np.ndarray:
        features, names = parse_features(X), get_column_names(X)
        if features.shape[1] != len(self.weights):
            raise InputError(f"X has {features.shape[1]} columns. Pass the {len(self.weights)} of training")
        if names and self.names and names != self.names:
            raise InputError(f"X has other columns than in training. Pass these, in order: {self.names}")
        return features @ self.weights + self.bias

    def __repr__(self) -> str:
        return f"<Fit of {len(self.weights)} weights by {self.method}, loss {self.loss:.6g}. {self.message}>"
