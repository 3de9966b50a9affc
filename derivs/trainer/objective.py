"""The function that training minimises: the verified formulas, applied to one block of rows at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from derivs import manual
from derivs.manual_claims import Gradient

BLOCK_ENTRIES, BLOCK_ROWS = 2**20, 2**14  # A block of 8 MB, and its vectors z and dz, stay in the CPU cache.
ARMIJO_FACTOR = 1e-4  # the usual sufficient decrease (Nocedal and Wright, Numerical Optimization, 3.1)
LOSS_RTOL = 1e-10  # the rounding error of the loss, for features that cancel to six digits
MAX_FEATURES = 4000  # A Hessian of this size takes 128 MB, and seconds to factor.
MAX_WIDE_RANGE = 1e8  # times √l2. A column with a wider range swamps the L2 term in X·Xᵀ.


class Point(NamedTuple):
    theta: np.ndarray
    loss: float
    gradient: np.ndarray


class Objective(NamedTuple):
    """Mean loss plus the L2 term, on the rows X − shift."""

    X: np.ndarray
    y: np.ndarray
    l2: float
    user_gradient: Gradient | None = None
    shift: Any = np.float64(0)

    def select_rows(self, rows: Any) -> "Objective":
        return self._replace(X=self.X[rows], y=self.y[rows])

    def iter_blocks(self, entries: int = BLOCK_ENTRIES) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        length = min(BLOCK_ROWS, max(entries // (1 + self.X.shape[1]), self.X.shape[1]))
        for start in range(0, len(self.y), length):
            X = np.asarray(self.X[start : start + length], dtype=float)
            yield X - self.shift if self.shift.ndim else X, self.y[start : start + length].astype(float)

    def evaluate(self, theta: np.ndarray) -> Point:
        b, w = theta[0], theta[1:]
        loss = manual.l2_penalty(w, self.l2) if self.l2 else 0.0
        gradient = np.concatenate([[0.0], manual.l2_gradient(w, self.l2)])
        for X, y in self.iter_blocks():
            J, dw, db = manual.propagate(w, b, X, y)
            dtheta = np.concatenate([[db], dw])
            if self.user_gradient is not None:
                with jax.enable_x64():  # A gradient written in JAX would otherwise run in float32.
                    dtheta = np.ravel(np.asarray(self.user_gradient(theta, add_ones(X), y)))
            loss += J * (len(y) / len(self.y))
            gradient += dtheta * (len(y) / len(self.y))
        return Point(theta, float(loss), gradient)

    def compute_margins(self, theta: np.ndarray) -> np.ndarray:
        """Each row's z, signed so that a correct prediction is positive."""
        return np.concatenate([(2 * y - 1) * (X @ theta[1:] + theta[0]) for X, y in self.iter_blocks()])

    def is_wide(self) -> bool:
        """Whether H is better inverted through a rows × rows matrix."""
        has_few_rows = len(self.y) < self.X.shape[1] and len(self.y) <= MAX_FEATURES
        return has_few_rows and np.ptp(self.X * 1.0, axis=0).max() < MAX_WIDE_RANGE * np.sqrt(self.l2)

    def is_separated(self, point: Point) -> bool:
        """With no penalty, a total loss well under log 2 means that every margin is positive."""
        return not self.l2 and point.loss * len(self.y) < np.log(2) / 2

    def search_line(self, start: Point, step: np.ndarray) -> Point | None:
        """Backtrack along `step` until the loss decreases. Return None if the step shrinks to nothing."""
        while 0 < (expected := -start.gradient @ step) < np.inf and np.any(start.theta + step != start.theta):
            point = self.evaluate(start.theta + step)
            # The derivative along the step stays accurate when the decrease is lost in rounding error.
            limit = expected / 2 if point.loss <= (1 + LOSS_RTOL) * start.loss else 0
            if start.loss - point.loss >= ARMIJO_FACTOR * expected or point.gradient @ step <= limit:
                return point
            step = step / 4
        return None


def add_ones(X: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones((len(X), 1)), X], axis=1)
