"""Train logistic regression with the formulas of `derivs.manual`, once they are verified."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from derivs.errors import InputError
from derivs.manual_claims import Gradient, verify_gradient
from derivs.trainer import descent, inputs, newton
from derivs.trainer.fit import ConvergenceWarning, Fit, History, Run, Status
from derivs.trainer.objective import MAX_FEATURES, Objective

__all__ = ["ConvergenceWarning", "Fit", "History", "Status", "train"]

DEFAULT_MAX_ITER = {"newton": newton.MAX_ITER, "batch": 10_000, "sgd": 1000}  # several times a typical fit


def train(
    X: ArrayLike,
    y: ArrayLike,
    method: str = "newton",
    *,
    l2: float = 0.0,
    gradient: Gradient | None = None,
    learning_rate: float | None = None,
    batch_size: int = 32,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    callback: Callable[[int, float], object] | None = None,
) -> Fit:
    """Minimise mean loss + `l2`/2·‖weights‖² over the rows of `X`. The greater label in `y` stands for 1.

    `method` is "newton", "batch" or "sgd". Descent chooses a `learning_rate` unless given one, "sgd" takes
    `batch_size` rows at a time, and `seed` sets the order and sampling of rows.
    `gradient(theta, X, y)` replaces ours, for an X whose first column is ones. It must pass `derivs.verify`.
    `callback(step, loss)` is called at the start and after each step.
    A fit that misses `tol` within `max_iter` steps emits a `ConvergenceWarning`, unless `tol` is 0.
    """
    if not isinstance(method, str) or method not in DEFAULT_MAX_ITER:
        raise InputError(f"method is {method!r}. Pass one of {', '.join(map(repr, DEFAULT_MAX_ITER))}")
    for name, function in (("gradient", gradient), ("callback", callback)):
        if function is not None and not callable(function):
            raise InputError(f"{name} is {function!r}. Pass a function, or leave it out")
    rate = None if learning_rate is None else inputs.parse_number("learning_rate", learning_rate, True)
    batch_size = inputs.parse_count("batch_size", batch_size, minimum=1)
    max_steps = inputs.parse_count("max_iter", DEFAULT_MAX_ITER[method] if max_iter is None else max_iter)
    tol = None if tol is None else inputs.parse_number("tol", tol)
    run = Run(max_steps, tol, np.random.default_rng(inputs.parse_count("seed", seed)), callback)
    features = inputs.parse_features(X)
    classes, is_positive = inputs.parse_labels(y, len(features))
    objective = Objective(features, is_positive, inputs.parse_number("l2", l2), gradient)
    if method == "newton" and features.shape[1] > MAX_FEATURES and not objective.is_wide():
        raise InputError(
            f"X has {features.shape[1]} columns, and Newton's method takes at most {MAX_FEATURES}. "
            f"Standardise them, and use the method 'batch' or, with up to {MAX_FEATURES} rows, an l2 above 0"
        )
    verify_gradient(gradient)
    with np.errstate(all="ignore"):  # A step that overflows is rejected, or reported as divergence.
        if method == "newton":
            status, redundant = newton.minimize(objective, run)
        else:
            status, redundant = (
                descent.minimize(objective, run, rate, batch_size if method == "sgd" else 0),
                0,
            )
    thetas, losses, gradients = map(np.array, zip(*run.points, strict=True))
    history = History(losses, thetas, np.hypot.reduce(gradients, axis=1))
    fit = Fit(history, status, method, objective.l2, classes, inputs.get_column_names(X), redundant)
    if not (fit.converged or (tol == 0 and status in (Status.UNFINISHED, Status.STALLED))):
        warnings.warn(fit.message, ConvergenceWarning, stacklevel=2)
    return fit
