"""Gradient descent, θ ← θ − α·∇J, with the gradient of all rows or of one batch at a time."""

import numpy as np

from derivs.trainer import newton
from derivs.trainer.conditioning import compute_scaling
from derivs.trainer.fit import Run, Status
from derivs.trainer.objective import LOSS_RTOL, Objective, Point

TOL, PLAIN_SGD_TOL = 1e-6, 1e-3  # SGD without variance reduction needs thousands of passes to do better.
DIVERGED_LOSS, DIVERGED_STEPS = 10 * np.log(2), 10  # ten times the initial loss, for ten steps in a row
RATE_GROWTH, RATE_CUT = 1.1, 0.5  # after a pass that lowers or raises the loss: recover slowly, cut fast


def minimize(objective: Objective, run: Run, learning_rate: float | None, batch_size: int) -> Status:
    """Run batch descent, or stochastic descent if `batch_size` is above 0."""
    tol = (PLAIN_SGD_TOL if batch_size and learning_rate else TOL) if run.tol is None else run.tol
    center, scale = compute_scaling(objective)
    # The default rate is 1 / the trace of the Hessian at θ = 0, which bounds the curvature everywhere.
    mean_square = sum(np.vdot(X, X) for X, _ in objective.iter_blocks()) / len(objective.y)
    rate = learning_rate or 1 / ((1 + mean_square) / 4 + objective.l2)
    point = objective.evaluate(np.zeros(len(scale)))
    while np.isfinite(point.loss) and np.isfinite(point.gradient).all():
        is_last = run.record_point(point)
        standardized = (point.gradient - center * point.gradient[0]) / scale
        if objective.is_separated(point):
            return Status.SEPARABLE
        if max(np.linalg.norm(point.gradient), np.linalg.norm(standardized)) <= tol:
            return Status.SEPARABLE if newton.is_separable(objective) else Status.CONVERGED
        recent = np.array([earlier.loss for earlier in run.points[-DIVERGED_STEPS:]])
        oscillates = learning_rate and not batch_size and np.any(np.diff(recent) > LOSS_RTOL * recent[1:])
        if recent.min() > DIVERGED_LOSS or (is_last and oscillates):
            break
        if is_last:
            return Status.SEPARABLE if newton.is_separable(objective) else Status.UNFINISHED

        if batch_size:
            point = _run_epoch(objective, run, rate, batch_size, svrg=not learning_rate and len(recent) > 1)
            rate = min(rate * (RATE_GROWTH if point.loss < recent[-1] else RATE_CUT), learning_rate or np.inf)
        elif learning_rate:
            point = objective.evaluate(point.theta - rate * point.gradient)
        elif lower := objective.search_line(point, -rate * point.gradient):
            step, change, point = lower.theta - point.theta, lower.gradient - point.gradient, lower
            rate = step @ change / (change @ change) if step @ change > 0 else rate  # Barzilai and Borwein
        else:
            return Status.STALLED
    return Status.DIVERGED


def _run_epoch(objective: Objective, run: Run, rate: float, size: int, svrg: bool) -> Point:
    start, order = run.points[-1], run.rng.permutation(len(objective.y))
    theta = start.theta
    for first in range(0, len(order), size):
        batch = objective.select_rows(order[first : first + size])
        gradient = batch.evaluate(theta).gradient
        if svrg:  # Subtract the sampling error that this batch had at the start (Johnson and Zhang, 2013).
            gradient -= batch.evaluate(start.theta).gradient - start.gradient
        theta = theta - rate * len(batch.y) / min(size, len(order)) * gradient  # A short batch weighs less.
    return objective.evaluate(theta)
