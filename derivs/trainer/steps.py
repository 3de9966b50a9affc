"""Compute the step −H⁻¹∇J from the cheapest approximation of H that keeps progress fast."""

from itertools import pairwise
from typing import Any

import numpy as np

from derivs.trainer import conditioning, hessian
from derivs.trainer.objective import Objective, Point

CHEAP_COST, CHEAP_ROWS = 1e6, 200  # Up to these rows · columns², or rows of wide data, H takes under 1 ms.
MAX_REUSE_DECREMENT = 0.05  # Further from the optimum, H changes too much in one step to be reused.
MIN_PENALTY_SHARE = 1e-3  # of H's diagonal, for the L2 term alone to give a useful bound on the decrement
MEMORY, SLOW_RATIO, GROWTH = 6, 0.35, 5  # points for L-BFGS; what 2 slow steps leave; a sample's growth


class StepSolver:
    """Takes H from its diagonal, or from a sample of rows that grows while progress is slow."""

    def __init__(self, objective: Objective, size: int, rng: np.random.Generator, diagonal: bool = False):
        self.objective, self.rng, X = objective, rng, objective.X
        self.wide = (rows := X - objective.shift, rows @ rows.T) if objective.is_wide() else None
        self.is_cheap = X.size * X.shape[1] <= CHEAP_COST or (self.wide and len(X) <= CHEAP_ROWS)
        self.is_diagonal = diagonal and not self.is_cheap
        self.bases: list[np.ndarray] = []
        self.points: list[Point] = []  # the latest ones since H was factored
        self.sample = objective
        self._draw_sample(size)
        self.solve: Any = None
        if self.is_diagonal:
            self.solve, self.penalty_share = hessian.factor_diagonal(self.sample)

    def compute_step(self, point: Point, tol: float) -> tuple[np.ndarray, float]:
        """The step, and the decrement √(∇JᵀH⁻¹∇J). A decrement within `tol` is never from an earlier H."""
        if self.solve and not self.is_cheap and (decrement := self._reuse_hessian(point, tol)) is not None:
            self.points = [*self.points, point][-MEMORY:]
            return -self._solve_lbfgs(point.gradient), decrement
        self.points, self.is_diagonal = [point], False
        self.solve = hessian.factor_wide(self.objective, point.theta, *self.wide) if self.wide else None
        while not (solve := self.solve or hessian.factor_dense(self.sample, point.theta, self.bases)):
            self.bases = conditioning.compute_basis(self.objective) if self.sample is self.objective else []
            self._draw_sample(GROWTH * len(self.sample.y))
        self.solve, step = solve, -solve(point.gradient)
        return step, np.sqrt(abs(step @ point.gradient))

    def discard_hessian(self) -> bool:
        """Make the next step use H of all rows. Return False if the last step did so already."""
        was_approximate = self.is_diagonal or len(self.points) > 1 or self.sample is not self.objective
        self.solve, self.sample = None, self.objective
        return was_approximate

    def _draw_sample(self, size: int) -> None:
        self.sample, row_count = self.objective, len(self.objective.y)
        self.decrements: list[float] = []
        if size <= row_count / 2 and not self.is_cheap:
            self.sample = self.objective.select_rows(np.sort(self.rng.choice(row_count, size, replace=False)))

    def _reuse_hessian(self, point: Point, tol: float) -> float | None:
        """The decrement according to the present H, or None if H must be factored again."""
        self.decrements.append(decrement := np.sqrt(abs(point.gradient @ self.solve(point.gradient))))
        rows, columns = self.objective.X.shape  # The next H costs this many gradients, by measurement:
        cost = min(60, min(1, GROWTH * len(self.sample.y) / rows) * columns / 40 + columns**2 / rows / 6)
        if (
            len(self.decrements) > 2 + cost * self.is_diagonal
            and decrement > SLOW_RATIO * self.decrements[-3]
        ):
            self._draw_sample(GROWTH * len(self.sample.y))
            return None
        if not self.is_diagonal:
            return decrement if tol < decrement < MAX_REUSE_DECREMENT else None
        if self.penalty_share >= MIN_PENALTY_SHARE:
            return decrement / np.sqrt(self.penalty_share)
        return 2 * decrement if 2 * decrement > tol else None  # Curvature is lower than at θ = 0.

    def _solve_lbfgs(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, corrected by how ∇J changed between the points (Nocedal and Wright, section 7.2)."""
        pairs = [(b.theta - a.theta, b.gradient - a.gradient) for a, b in pairwise(self.points)]
        shares = []
        for step, change in reversed(pairs):
            shares.append(step @ gradient / (step @ change))
            gradient = gradient - shares[-1] * change
        result = self.solve(gradient)
        if self.is_diagonal and pairs:  # The diagonal is from θ = 0, and curvature falls with the loss.
            step, change = pairs[-1]
            result *= min(step @ change / (change @ self.solve(change)), np.log(2) / self.points[-1].loss)
        for step, change in pairs:
            result += (shares.pop() - change @ result / (step @ change)) * step
        return result
