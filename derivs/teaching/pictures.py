"""The pictures of the course, drawn from the formulas in `manual`."""

import numpy as np
from matplotlib.figure import Figure

from derivs import manual
from derivs.plots.style import BLUE, GREEN, GREY, INK, ORANGE, panels
from derivs.teaching.lesson import hill

CURVE_POINTS = 300


def plot_sigmoid(at: float = 1.0) -> Figure:
    """The sigmoid with its tangent at one point, and the slope of that tangent at every point."""
    figure, (left, right) = panels(2, inches=(4.6, 3.3))
    z, point = np.linspace(-7, 7, CURVE_POINTS), np.array(at)
    activation, derivative = manual.sigmoid(point), manual.sigmoid_derivative(point)
    left.plot(z, manual.sigmoid(z), color=GREEN, linewidth=2.5)
    left.plot(at + np.array([-2, 2]), activation + derivative * np.array([-2, 2]), color=BLUE)
    left.set(title=r"$a = \sigma(z)$")
    right.plot(z, manual.sigmoid_derivative(z), color=BLUE, linewidth=2.5)
    right.set(title=r"$\sigma'(z) = a\,(1 - a)$")
    for axes, value in ((left, activation), (right, derivative)):
        axes.plot(at, value, "o", color=INK)
        axes.annotate(
            f"slope {derivative:.3f}", (at, float(value)), (10, -4), textcoords="offset points", color=BLUE
        )
        axes.set(xlabel="$z$")
        axes.grid(alpha=0.25)
    return figure


def plot_sample_loss() -> Figure:
    """One sample's loss for each label, against the prediction and against the score."""
    figure, (left, right) = panels(2, inches=(4.6, 3.3))
    z = np.linspace(-5, 5, CURVE_POINTS)
    for label, color, dashes in ((1, ORANGE, "solid"), (0, BLUE, "dashed")):
        loss = manual.logit_loss(z, np.array(label))
        for axes, across in ((left, manual.sigmoid(z)), (right, z)):
            axes.plot(across, loss, color=color, linestyle=dashes, linewidth=2.5, label=f"$y = {label}$")
    for axes, name in ((left, "the prediction $a$"), (right, "the score $z$")):
        axes.set(xlabel=name, ylabel="the loss $L$")
        axes.legend(loc="upper center")
        axes.grid(alpha=0.25)
    return figure


def plot_descents(method: str = "batch") -> Figure:
    """The lesson's three runs of "batch" or "stochastic" descent, side by side."""
    settings = [setting for setting in hill.SETTINGS if setting.method == method]
    figure, row = panels(len(settings), inches=(3.7, 3.3), aspect="equal")
    loss_grid, best = hill.compute_loss_grid(), hill.fit_optimum()
    for axes, setting in zip(row, settings, strict=True):
        path = hill.run_descent(setting).theta
        loss_grid.draw_contours(axes)
        axes.plot(*path.T, ".-", color=ORANGE, linewidth=1.2, markersize=4)
        axes.plot(*path[0], "o", color="white", markeredgecolor=INK)
        axes.plot(*best.theta, "x", color=INK)
        axes.set(title=f"α = {setting.rate:g}: {setting.regime}", xlabel=r"$\theta_1$", ylabel=r"$\theta_2$")
    return figure


def plot_step_triangle(rate: float = 1.5, start: float = -0.2) -> Figure:
    """One step of descent in the lesson's θ₂ alone, from A to B. None of the triangle's sides is α."""
    figure, (axes,) = panels(inches=(7.6, 3.5), aspect="equal")
    bias = hill.fit_optimum().bias

    def compute_cost(weight: float) -> float:
        return float(manual.cost(np.array([bias, weight]), hill.X, hill.y))

    derivative = manual.gradient(np.array([bias, start]), hill.X, hill.y)[1]
    a, b = (np.array([weight, compute_cost(weight)]) for weight in (start, start - rate * derivative))
    corner, (run, rise) = np.array([a[0], b[1]]), b - a
    weights = np.linspace(min(a[0], b[0]) - 0.25, max(a[0], b[0]) + 0.9, CURVE_POINTS)
    axes.plot(weights, [compute_cost(weight) for weight in weights], color=GREY, linewidth=2.5)
    for ends, color, text, offset, side in (
        ((corner, b), BLUE, f"Δθ = −α·d = {run:.2f}", (0, -16), "center"),
        ((a, corner), GREEN, f"ΔJ = {rise:.2f}", (-8, 0), "right"),
        ((a, b), ORANGE, f"hypotenuse = {np.hypot(run, rise):.2f}", (8, 6), "left"),
    ):
        axes.plot(*np.transpose(ends), color=color, linewidth=2.5)
        middle = tuple(np.mean(ends, axis=0))
        axes.annotate(
            _typeset_minus(text), middle, offset, textcoords="offset points", color=color, ha=side, size=12
        )
    for name, point in (("A", a), ("B", b)):
        axes.plot(*point, "o", color=INK)
        axes.annotate(name, tuple(point), (6, 8), textcoords="offset points", size=12)
    axes.set(
        title=_typeset_minus(f"α = {rate:g}, and the slope at A is d = {derivative:.2f}"),
        xlabel="θ",
        ylabel="J",
    )
    axes.margins(x=0.08, y=0.15)
    return figure


def _typeset_minus(text: str) -> str:
    return text.replace("-", "−")
