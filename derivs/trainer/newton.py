"""Newton's method, θ ← θ − H⁻¹∇J. The loss and gradient come from all rows, so the optimum is exact."""

import numpy as np
from scipy.linalg import orth

from derivs.trainer.conditioning import RANK_RTOL, SATURATED_MARGIN, has_separating_direction
from derivs.trainer.fit import Run, Status
from derivs.trainer.objective import MAX_FEATURES, Objective, Point
from derivs.trainer.steps import StepSolver

MAX_ITER = 100  # Typical data takes under 15 steps, and separable data about 30.
TOL, LARGE_TOL = 1e-6, 1e-4  # On large data, 1e-4 is already a small part of a standard error.
LARGE_ROWS, LARGE_ROWS_PER_COLUMN = 20_000, 150  # From here a start from a sample pays, by measurement.
# Rows to sample, for each column: k of them give H within about 2/√k. Three show that it has full rank.
SAMPLE_ROWS, TRIAL_ROWS, RANK_ROWS = 40, 30, 3
SAMPLE_FRACTION, MIN_SAMPLE_SIZE = 0.04, 300  # H of 4% of the rows costs less than ∇J of all.
TRIAL_STEPS, TRIAL_TOL = 3, 0.1  # The sample's optimum is itself about this far from the true one.
MAX_OFFSET = 30  # times a column's range. A column further from 0 is centred, or X·w would cancel.


def minimize(objective: Objective, run: Run) -> tuple[Status, int]:
    """Return the final status, and the number of redundant columns."""
    row_count, size = len(objective.y), objective.X.shape[1] + 1
    rows = objective.X[:: max(1, row_count // 16)].astype(float)
    if (is_far := np.abs(rows[0]) > MAX_OFFSET * np.ptp(rows, axis=0)).any():
        objective = objective._replace(shift=rows[0] * is_far)
    theta, is_large = np.zeros(size), row_count >= max(LARGE_ROWS, LARGE_ROWS_PER_COLUMN * size)
    if is_large:  # A rough fit to the sample gives the start.
        solver = StepSolver(objective, max(int(SAMPLE_FRACTION * row_count), SAMPLE_ROWS * size), run.rng)
        sample, trial = solver.sample, Run(TRIAL_STEPS, TRIAL_TOL, run.rng)
        _iterate(StepSolver(sample, TRIAL_ROWS * size, run.rng), sample.evaluate(theta), trial, TRIAL_TOL)
        start = objective.evaluate(trial.points[-1].theta)
    else:
        solver = StepSolver(objective, max(MIN_SAMPLE_SIZE, RANK_ROWS * size), run.rng, diagonal=True)
    start = start if is_large and start.loss < np.log(2) else objective.evaluate(theta)
    status = _iterate(solver, start, run, (LARGE_TOL if is_large else TOL) if run.tol is None else run.tol)
    for theta, _, gradient in run.points:  # Convert from the rows X − shift to the rows X.
        theta[0] -= np.sum(objective.shift * theta[1:])
        gradient[1:] += objective.shift * gradient[0]
    return status, size - len(solver.bases[1]) if solver.bases else 0


def _iterate(solver: StepSolver, point: Point, run: Run, tol: float) -> Status:
    objective, recorded, is_last = solver.objective, np.inf, False
    while True:
        if objective.is_separated(point):
            run.record_point(point)
            return Status.SEPARABLE
        step, decrement = solver.compute_step(point, max(tol, TOL))
        # Updates from the diagonal alone are small, so a tenfold decrease counts as one step.
        if not solver.is_diagonal or decrement <= max(tol, recorded / 10):
            is_last, recorded = run.record_point(point), decrement
        if decrement <= max(tol, TOL):
            if all(has_separating_direction(rows, point.theta) for rows in (solver.sample, objective)):
                return Status.SEPARABLE
            # An outlier can make the decrement tiny far from the optimum. Its z then still changes by 1.
            depths = np.maximum(solver.sample.compute_margins(point.theta) / SATURATED_MARGIN, 1)
            change = np.max(np.abs(solver.sample.compute_margins(step)) / depths)
            if decrement <= tol and change <= min(np.sqrt(tol), 0.1):
                if solver.is_cheap and not is_last:  # One more step doubles the correct digits.
                    run.record_point(objective.evaluate(point.theta + step))
                return Status.CONVERGED
        if is_last:
            return Status.UNFINISHED if decrement > tol else Status.STALLED
        if lower := objective.search_line(point, step):
            point = lower
        elif not solver.discard_hessian():
            return Status.STALLED


def is_separable(objective: Objective) -> bool:
    """Descent cannot tell slow progress from a loss with no minimum, so Newton's method decides."""
    if objective.l2:
        return False
    if objective.X.shape[1] > max(MAX_FEATURES, len(objective.y)):  # Only the columns' span affects z.
        objective = Objective(orth(objective.X.astype(float), RANK_RTOL), objective.y, 0)
    return minimize(objective, Run(MAX_ITER, None, np.random.default_rng(0)))[0] is Status.SEPARABLE
