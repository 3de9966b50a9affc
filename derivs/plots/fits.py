"""Pictures of a fit: its loss, its path, and the boundary that it ends with."""

from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from derivs import manual
from derivs.errors import InputError
from derivs.plots.loss_grid import GRID_LINES, LossGrid, Plane, make_grid
from derivs.plots.style import BLUE, GREY, INK, ORANGE, add_legend_below, panels, plain
from derivs.trainer import Fit, Status
from derivs.trainer.inputs import parse_features
from derivs.trainer.objective import add_ones

# More rows than this add nothing that the eye can see, so a seeded sample is drawn.
MAX_ROWS = 2000
# Beyond this many steps, the markers of a curve run together, and the first steps need more room.
MARKED_STEPS = 60
# A loss that spans this factor gets a logarithmic axis.
WIDE_RANGE = 30
# Each pass of the power method shrinks the other directions; the picture needs no more than a good one.
POWER_ITERATIONS = 20
_STATUS_TITLES = {
    Status.CONVERGED: "converged at {loss}",
    Status.UNFINISHED: "stopped at {loss}, before converging",
    Status.STALLED: "stalled at {loss}",
    Status.DIVERGED: "the steps overshoot",
    Status.SEPARABLE: "no minimum, as the data is separable",
}
_PROBABILITY = LinearSegmentedColormap.from_list("probability", ["#b9d9ee", "white", "#f7cfb0"])


class _Rows(NamedTuple):
    """The rows that are drawn, their labels as 0 and 1, and a note if they are only some of the data."""

    X: np.ndarray
    y: np.ndarray
    note: str

    @classmethod
    def sample(cls, fit: Fit, X: ArrayLike, y: ArrayLike) -> Self:
        count = len(_require_fit(fit).probability(X))
        labels = np.ravel(y)
        if not count or len(labels) != count or not np.isin(labels, fit.classes).all():
            raise InputError(f"y needs one of the labels {fit.classes.tolist()} for each of X's {count} rows")
        kept = np.random.default_rng(0).permutation(count)[:MAX_ROWS]
        note = f" ({MAX_ROWS:,} of {count:,} rows)" if count > MAX_ROWS else ""
        return cls(parse_features(X)[kept].astype(float), 1.0 * (labels[kept] == fit.classes[1]), note)


def loss_curve(fit: Fit) -> Figure:
    """The loss at the start and after each step."""
    figure, (axes,) = panels()
    _draw_loss(axes, _require_fit(fit))
    return figure


def descent_path(fit: Fit, X: ArrayLike, y: ArrayLike) -> Figure:
    """The steps over the contours of the loss. Past two weights, in the plane where the path moves most."""
    figure, (axes,) = panels()
    _draw_path(axes, fit, _Rows.sample(fit, X, y))
    return figure


def decision_boundary(fit: Fit, X: ArrayLike, y: ArrayLike) -> Figure:
    """The rows, and where the prediction changes. Past two features, the boundary is seen edge on."""
    figure, (axes,) = panels()
    _draw_boundary(axes, fit, _Rows.sample(fit, X, y))
    return figure


def fit_summary(fit: Fit, X: ArrayLike, y: ArrayLike) -> Figure:
    """The loss curve and, if the model has any weights, the path and the boundary beside it."""
    rows = _Rows.sample(fit, X, y)
    if not len(fit.weights):
        return loss_curve(fit)
    figure, (loss, path, boundary) = panels(3)
    _draw_loss(loss, fit)
    _draw_path(path, fit, rows)
    _draw_boundary(boundary, fit, rows)
    return figure


def _require_fit(fit: Fit) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"fit is of type {type(fit).__name__}. Pass what derivs.train returns")
    return fit


def _get_feature_names(fit: Fit) -> list[str]:
    if not len(fit.weights):
        raise InputError("the model has no weights, so this picture has no axes. Use loss_curve")
    numbered = [f"x{j + 1}" for j in range(len(fit.weights))]
    return [plain(name, number) for name, number in zip(fit.names or numbered, numbered, strict=True)]


def _compute_bounds(points: np.ndarray, margin: float) -> np.ndarray:
    """The lower and upper corners of a box round the points."""
    low, high = points.min(axis=0), points.max(axis=0)
    pad = margin * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    return np.array([low - pad, high + pad])


def _draw_loss(axes: Axes, fit: Fit) -> None:
    loss = fit.history.loss
    axes.plot(loss, color=BLUE, linewidth=2, marker="o" if fit.steps <= MARKED_STEPS else "", markersize=4)
    if loss.max() / WIDE_RANGE > loss.min() > 0:
        axes.set_yscale("log")
    if fit.steps > MARKED_STEPS:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(0, fit.steps)
        axes.xaxis.set_major_formatter("{x:,.0f}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(alpha=0.25)
    axes.set(
        title="Loss: " + _STATUS_TITLES[fit.status].format(loss=f"{fit.loss:.4g}"),
        xlabel="passes over the rows" if fit.method == "sgd" else "steps",
        ylabel="mean loss + L2 term" if fit.l2 else "mean loss",
    )


def _choose_plane(fit: Fit) -> tuple[Plane, list[str], str]:
    """A plane through the final parameters, the names of its axes, and a title that says which plane."""
    names = ["bias", *(f"weight of {name}" for name in _get_feature_names(fit))]
    if len(names) <= 3:
        plane = Plane(np.append(fit.theta[:-2], [0, 0]), np.eye(len(names))[-2:])
        return plane, names[-2:], "Path" if len(names) == 2 else "Path, at the final bias"
    # The two rows of zeros leave the directions as they are, and make sure that there are two.
    offsets = np.vstack([fit.history.theta - fit.theta, np.zeros((2, len(names)))])
    directions = np.linalg.svd(offsets, full_matrices=False).Vh[:2]
    directions *= np.where(directions @ offsets[0] > 0, -1, 1)[:, None]
    return (
        Plane(fit.theta, directions),
        ["main direction of travel", "second direction"],
        "Path, in its main plane",
    )


def _draw_path(axes: Axes, fit: Fit, rows: _Rows) -> None:
    plane, names, title = _choose_plane(fit)
    path = plane.project(fit.history.theta)
    corners = _compute_bounds(path, margin=0.35)
    filled = LossGrid.compute(plane, corners, add_ones(rows.X), rows.y, fit.l2).draw_contours(axes)
    axes.figure.colorbar(filled, ax=axes, label="loss", format="%.3g")
    axes.plot(
        *path.T, color=ORANGE, linewidth=1.8, marker="o" if fit.steps <= MARKED_STEPS else "", markersize=4
    )
    axes.plot(*path[0], "o", color="white", markeredgecolor=INK, markersize=9, label="start")
    axes.plot(*path[-1], "*", color=INK, markersize=13, label="end")
    add_legend_below(axes)
    axes.set(title=title + rows.note, xlabel=names[0], ylabel=names[1])


def _draw_boundary(axes: Axes, fit: Fit, rows: _Rows) -> None:
    names = _get_feature_names(fit)
    if len(names) == 1:
        points, names = (
            np.column_stack([rows.X, rows.y]),
            [*names, f"probability of {plain(fit.classes[1], '1')}"],
        )
        low, high = _compute_bounds(rows.X, margin=0.05)
        x = np.linspace(low, high, 4 * GRID_LINES)
        axes.plot(x, manual.sigmoid(x @ fit.weights + fit.bias), color=INK, linewidth=2)
        _draw_probability(axes, _compute_bounds(points, margin=0.05), np.append(fit.weights, 0), fit.bias)
    elif len(names) == 2:
        points = rows.X
        _draw_probability(axes, _compute_bounds(points, margin=0.05), fit.weights, fit.bias)
    else:
        z = rows.X @ fit.weights + fit.bias
        points, names = (
            np.column_stack([z, _project_residual(rows.X, z)]),
            ["z = w·x + b", "widest other direction"],
        )
        _draw_probability(axes, _compute_bounds(points, margin=0.05), np.array([1, 0]), 0)
    for side, (color, marker) in enumerate([(BLUE, "o"), (ORANGE, "^")]):
        label = f"y = {plain(fit.classes[side], str(side))}"
        axes.plot(*points[rows.y == side].T, marker, color=color, ms=5, mew=0, alpha=0.7, label=label)
    add_legend_below(axes)
    axes.set(title="Decision boundary" + rows.note, xlabel=names[0], ylabel=names[1])


def _draw_probability(axes: Axes, corners: np.ndarray, weights: np.ndarray, bias: float) -> None:
    """Tint the panel by probability, with a dashed line where that is 1/2."""
    u, v = make_grid(corners)
    z = weights[0] * u + weights[1] * v + bias
    axes.contourf(u, v, manual.sigmoid(z), levels=np.linspace(0, 1, 11), cmap=_PROBABILITY)
    if z.min() < 0 < z.max():
        axes.contour(u, v, z, levels=[0], colors=GREY, linestyles="dashed")


def _project_residual(X: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Each row's coordinate along the main axis of what z leaves unexplained in the standardised features."""
    known = add_ones(z[:, None] / (np.abs(z).max() or 1))
    standard = X / np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)
    rest = standard - known @ np.linalg.lstsq(known, standard)[0]
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    for _ in range(POWER_ITERATIONS):
        direction = rest.T @ (rest @ direction)
        direction /= np.linalg.norm(direction) or 1
    return rest @ direction
