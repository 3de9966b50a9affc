"""The lesson's optimisation problem: logistic regression with θ = (θ₁, θ₂) = (b, w), so a = σ(w·x + b)."""

from typing import NamedTuple

import numpy as np

from derivs import manual
from derivs.plots.loss_grid import LossGrid, Plane
from derivs.trainer import Fit, train
from derivs.trainer.objective import add_ones

# Made up. The labels overlap, so there is a minimum; x is off centre, so the contours are tilted.
x = np.array([-1.6, -1.2, -0.8, -0.5, -0.2, 0.1, 0.4, 0.7, 1.0, 1.3, 1.6, 1.9, 2.2, 2.5, 2.8, 3.2])
y = np.array([0, 0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 1.0])
X = add_ones(x[:, None])

START = np.array([3.0, -1.5])
CORNERS = np.array([[-4.5, -2.5], [4.0, 4.5]])
STEPS = 3 * len(y)


class Setting(NamedTuple):
    method: str
    regime: str
    rate: float


# Batch descent cannot settle once α passes 2 / the greatest curvature at the minimum, which is 5.5 here.
SETTINGS = (
    Setting("batch", "too small", 0.1),
    Setting("batch", "good", 1.5),
    Setting("batch", "oscillating", 8),
    Setting("stochastic", "too small", 0.1),
    Setting("stochastic", "good", 0.4),
    Setting("stochastic", "oscillating", 1.5),
)
# One sample's prediction and loss, for the page to evaluate. The loss is `manual.logit_loss`.
PREDICTION, SAMPLE_LOSS = "sigmoid(w*x + b)", "z = w*x + b; L = softplus(z) - y*z"


class Run(NamedTuple):
    """At each step: θ, the loss on all rows, and the rows and the gradient that the next step uses."""

    setting: Setting
    theta: np.ndarray
    loss: np.ndarray
    rows: np.ndarray
    gradient: np.ndarray


def select_batches(method: str) -> np.ndarray:
    """The indices of the rows that each step uses."""
    if method == "batch":
        return np.tile(np.arange(len(y)), (STEPS + 1, 1))
    rng = np.random.default_rng(1)
    epochs = [rng.permutation(len(y)) for _ in range(STEPS // len(y) + 1)]
    return np.concatenate(epochs)[: STEPS + 1, None]


def run_descent(setting: Setting, start: np.ndarray = START) -> Run:
    """θ ← θ − α·gradient, with α fixed. The trainer starts only from 0, and records only whole passes."""
    rows = select_batches(setting.method)
    thetas, gradients = [start], []
    for batch in rows:
        gradients.append(manual.gradient(thetas[-1], X[batch], y[batch]))
        thetas.append(thetas[-1] - setting.rate * gradients[-1])
    theta = np.array(thetas[:-1])
    return Run(
        setting, theta, np.array([manual.cost(point, X, y) for point in theta]), rows, np.array(gradients)
    )


def fit_optimum() -> Fit:
    return train(x[:, None], y)


def compute_loss_grid() -> LossGrid:
    return LossGrid.compute(Plane(np.zeros(2), np.eye(2)), CORNERS, X, y)
