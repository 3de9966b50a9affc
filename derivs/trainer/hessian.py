"""Three ways to factor the Hessian H. Each returns a function that multiplies a gradient by H⁻¹."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_solve

from derivs import manual
from derivs.trainer.conditioning import OFFSET_RTOL
from derivs.trainer.objective import BLOCK_ENTRIES, Objective, add_ones

MIN_PIVOT, DAMPING = 1e-3, 1e-13  # For H with a unit diagonal: a sign of collinearity; its rounding error.


def factor_dense(objective: Objective, theta: np.ndarray, bases: list[np.ndarray]) -> Callable | None:
    """By Cholesky, in the coordinates of `compute_basis` if given. None if the columns need those."""
    hessian = manual.l2_hessian(theta, objective.l2)
    hessian[0, 0] = 0  # The bias is not penalised.
    if bases:
        hessian, theta = bases[0].T @ hessian @ bases[0], bases[1] @ theta
    for X, y in objective.iter_blocks(BLOCK_ENTRIES // 16):  # small blocks, since each is copied twice
        design = add_ones(X) @ bases[0] if bases else add_ones(X)
        hessian += manual.hessian(theta, design, y) * (len(y) / len(objective.y))
    scale = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(float).tiny))
    unit = np.linalg.cholesky(hessian / scale / scale[:, None] + DAMPING * np.eye(len(scale))).T
    solve = partial(cho_solve, (unit * scale, False), check_finite=False)
    if bases:
        return lambda gradient: bases[0] @ solve(gradient @ bases[0])
    is_regular = unit.diagonal().min() > MIN_PIVOT and np.all(scale[1:] > OFFSET_RTOL * abs(objective.shift))
    return solve if is_regular else None


def factor_wide(objective: Objective, theta: np.ndarray, X: np.ndarray, gram: np.ndarray) -> Callable:
    """By the Woodbury identity, from the shifted rows `X` and `gram` = X·Xᵀ, which is smaller than H."""
    curvatures, l2 = manual.sigmoid_derivative(X @ theta[1:] + theta[0]) / len(X), objective.l2
    total = curvatures.sum()
    mix = np.sqrt(curvatures)[:, None] * (np.eye(len(X)) - curvatures / total)  # H = (mix·X)ᵀ(mix·X) + l2·I
    inner = mix @ gram @ mix.T + l2 * np.eye(len(X))

    def solve(dw: np.ndarray) -> np.ndarray:
        return (dw - np.linalg.solve(inner, mix @ (X @ dw)) @ mix @ X) / l2

    return partial(_solve_centered, solve, curvatures @ X / total, total)


def factor_diagonal(objective: Objective) -> tuple[Callable, float]:
    """From H's diagonal at θ = 0 alone. Also returns the least share of it that is the L2 term's."""
    mean, variance = (
        objective.X.mean(axis=0, dtype=float) - objective.shift,
        objective.X.var(axis=0, dtype=float),
    )
    center = mean * (mean**2 * len(objective.y) > 9 * variance)  # A mean within 3 standard errors is noise.
    diagonal = np.where(variance > 0, variance, 1) / 4 + objective.l2
    return partial(_solve_centered, lambda dw: dw / diagonal, center, 1 / 4), objective.l2 / diagonal.max()


def _solve_centered(
    solve: Callable, center: np.ndarray, curvature: float, gradient: np.ndarray
) -> np.ndarray:
    """Centring the columns decouples the bias, whose `curvature` is given, from the weights."""
    weights = solve(gradient[1:] - center * gradient[0])
    return np.concatenate([[gradient[0] / curvature - center @ weights], weights])
