"""The loss over a plane of parameters, and its contours."""

from typing import NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.contour import ContourSet

from derivs import manual

# Enough lines across a panel for contours to look smooth.
GRID_LINES = 61
CONTOURS = 14
# The loss rises as the square of the distance, so a power near 2 spaces the contours evenly.
LEVEL_EXPONENT = 2.5
# Pale where the loss is low, and never so dark that a path cannot be seen on it.
COLORMAP = ListedColormap(colormaps["GnBu"](np.linspace(0.03, 0.8, 256)))


def make_grid(corners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The two coordinates of evenly spaced points in the box with these lower and upper corners."""
    return np.meshgrid(*np.linspace(corners[0], corners[1], GRID_LINES).T)


class Plane(NamedTuple):
    """The parameters origin + u·directions[0] + v·directions[1]."""

    origin: np.ndarray
    directions: np.ndarray

    def project(self, theta: np.ndarray) -> np.ndarray:
        return (theta - self.origin) @ self.directions.T


class LossGrid(NamedTuple):
    u: np.ndarray
    v: np.ndarray
    loss: np.ndarray

    @classmethod
    def compute(
        cls, plane: Plane, corners: np.ndarray, X: np.ndarray, y: np.ndarray, l2: float = 0.0
    ) -> Self:
        """The loss between two opposite corners. X's first column is ones."""
        u, v = make_grid(corners)
        # z is linear in θ, so the rows are multiplied out once, whatever the number of features.
        basis = np.vstack([plane.origin, plane.directions])
        logits, loss = basis @ X.T, np.empty_like(u)
        for line in range(GRID_LINES):
            coefficients = np.column_stack([np.ones(GRID_LINES), u[line], v[line]])
            loss[line] = manual.logit_loss(coefficients @ logits, y).mean(axis=1)
            if l2:
                loss[line] += [manual.l2_penalty(theta[1:], l2) for theta in coefficients @ basis]
        return cls(u, v, loss)

    def compute_levels(self) -> BoundaryNorm:
        """Levels that crowd towards the lowest point."""
        low = self.loss.min()
        span = np.ptp(self.loss) or 1.0
        return BoundaryNorm(low + span * np.linspace(0, 1, CONTOURS + 1) ** LEVEL_EXPONENT, COLORMAP.N)

    def draw_contours(self, axes: Axes) -> ContourSet:
        levels = self.compute_levels()
        filled = axes.contourf(*self, levels=levels.boundaries, norm=levels, cmap=COLORMAP)
        axes.contour(filled, colors="#2b5d7a", linewidths=0.5, alpha=0.5)
        return filled
