"""What raw data needs: column scales, a basis without collinear directions, and a test for separation."""

import numpy as np
from scipy.optimize import linprog

from derivs.trainer.objective import Objective, add_ones

SCALING_ROWS = 128  # enough to estimate a column's median and spread to about a tenth
RANK_RTOL = 1e-9  # Along a smaller singular value the gradient has fewer than seven correct digits.
OFFSET_RTOL = 1e-12  # Variation below this fraction of a column's offset is rounding error.
OVERLAP_ATOL = 1e-7  # Classes that overlap by less, in standardised units, count as separated.
SATURATED_MARGIN = 15  # Beyond it a(1 − a) < 3e-7, so a row hardly constrains θ.


def compute_scaling(objective: Objective) -> tuple[np.ndarray, np.ndarray]:
    """The median and spread of each column of [1, X − shift]. Outliers do not affect them."""
    rows = objective.X[:: max(1, len(objective.y) // SCALING_ROWS)].astype(float)
    median = np.sort(rows, axis=0)[len(rows) // 2]
    spread = np.median(np.abs(rows - median), axis=0)
    if (rare := spread == 0).any():
        spread[rare] = np.subtract(objective.X.max(axis=0), objective.X.min(axis=0), dtype=float)[rare]
    scale = np.maximum(spread, np.maximum(OFFSET_RTOL / RANK_RTOL * np.abs(median), np.sqrt(objective.l2)))
    return np.append(0, median - objective.shift), np.append(1, np.where(scale > 0, scale, 1))


def _normalize_rows(X: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardised rows of unit length, so that one huge row cannot make the columns look collinear."""
    rows = (add_ones(X) - center) / scale
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _compute_svd(objective: Objective, center: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nonzero singular values of the rows and the penalty, all right singular vectors, and the scales."""
    triangle = np.diag(np.sqrt(objective.l2 * len(objective.y)) / scale)[1:]
    for X, _ in objective.iter_blocks():
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, _normalize_rows(X, center, scale)]), "r"))
    # A 0/1 column with rounding noise gets a tiny scale, and would dominate the rows. Correct its scale.
    norms = np.linalg.norm(triangle, axis=0)
    excess = np.maximum(norms / (norms[0] or 1), 1)
    _, values, vectors = np.linalg.svd(triangle / excess)
    return values[values > RANK_RTOL * values.max(initial=0)], vectors, scale * excess


def compute_basis(objective: Objective) -> list[np.ndarray]:
    """B and its left inverse, where [1, X]·B has orthogonal columns. B omits directions that change no z."""
    center, scale = compute_scaling(objective)
    values, vectors, scale = _compute_svd(objective, center, scale)
    vectors = vectors[: len(values)]
    basis = vectors.T / values / scale[:, None]
    basis[0] -= center @ basis
    return [basis, (vectors * scale + np.outer(vectors[:, 0], center)) * values[:, None]]


def has_separating_direction(objective: Objective, theta: np.ndarray) -> bool:
    """Whether some direction raises a margin and lowers none. Near the infimum such rows are saturated."""
    if objective.l2 or not (saturated := objective.compute_margins(theta) > SATURATED_MARGIN).any():
        return False
    center, scale = compute_scaling(objective)
    values, vectors, scale = _compute_svd(objective.select_rows(~saturated), center, scale)
    blocks = objective.select_rows(saturated).iter_blocks()
    gains = np.vstack([(2 * y - 1)[:, None] * _normalize_rows(X, center, scale) for X, y in blocks])
    gains = gains @ vectors[len(values) :].T
    gains = gains[np.linalg.norm(gains, axis=1) > OVERLAP_ATOL]
    gains /= np.linalg.norm(gains, axis=1, keepdims=True)
    # A separating direction in the unit box gains about 1 on some row, and any other at most 0 in all.
    return gains.size > 0 and linprog(-gains.sum(axis=0), -gains, 0 * gains[:, 0], bounds=(-1, 1)).fun < -0.01
