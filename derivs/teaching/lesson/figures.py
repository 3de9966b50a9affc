"""The four figures of part 2. Each is drawn once; the page projects its own marks onto them."""

from base64 import b64encode
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from derivs.plots.loss_grid import COLORMAP, LEVEL_EXPONENT, LossGrid
from derivs.plots.style import GREY, INK, panels
from derivs.teaching.lesson import hill
from derivs.trainer import Fit

# In inches. At this width, 10-point text is 16 pixels high in a figure that is 370 pixels wide.
SQUARE_SIZE, STRIP_SIZE, DPI = (3.2, 2.75), (3.2, 1.3), 240
BIAS_LABEL, WEIGHT_LABEL, LOSS_LABEL = r"$\theta_1 = b$", r"$\theta_2 = w$", "$J$"
CURVE_X = np.linspace(hill.x.min() - 0.3, hill.x.max() + 0.3, 40)
LOSS_LIMITS = (0.3, 50)  # from below the minimum to the losses of a diverging run


class Background(NamedTuple):
    """An image and its size in pixels, with the [low, high] of each axis.

    `projection` takes homogeneous coordinates on the axes to homogeneous pixel coordinates.
    """

    image: str
    size: tuple[int, int]
    projection: np.ndarray
    limits: list[list[float]]


def draw_surface(loss_grid: LossGrid, optimum: Fit) -> Background:
    figure = Figure(figsize=SQUARE_SIZE)
    # Seen from the front, b grows to the right and w grows upward, as in the contours.
    axes: Any = figure.add_axes(
        (0.0, 0.09, 0.94, 0.92), projection="3d", computed_zorder=False, elev=50, azim=-72
    )
    norm = PowerNorm(1 / LEVEL_EXPONENT)
    axes.plot_surface(*loss_grid, rcount=31, ccount=31, cmap=COLORMAP, norm=norm, ec="#2b5d7a40", lw=0.3)
    axes.plot(*optimum.theta, optimum.loss, "x", color=INK, zorder=3)
    xlim, ylim = hill.CORNERS.T
    axes.set(xlabel=BIAS_LABEL, ylabel="$w$", zlabel=LOSS_LABEL, xlim=xlim, ylim=ylim)
    axes.set(xticks=[-4, -2, 0, 2, 4], yticks=[-2, 0, 2, 4], zticks=[2, 4], zlim=(0, loss_grid.loss.max()))
    axes.tick_params(pad=-2)
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.labelpad = -3
        axis.set_rotate_label(False)
    return _render_figure(figure, axes)


def draw_contours(loss_grid: LossGrid, optimum: Fit) -> Background:
    figure, (axes,) = panels(inches=SQUARE_SIZE)
    loss_grid.draw_contours(axes)
    axes.plot(*optimum.theta, "x", color=INK)
    # With equal scales, a batch step is seen to leave its contour at a right angle.
    axes.set(xlabel=BIAS_LABEL, ylabel=WEIGHT_LABEL, aspect="equal")
    return _render_figure(figure, axes)


def draw_losses(optimum: Fit) -> Background:
    """The vertical coordinate is log₁₀ J."""
    figure, (axes,) = panels(inches=STRIP_SIZE)
    axes.axhline(np.log10(optimum.loss), color=GREY, linestyle="dashed", linewidth=1)
    axes.set(xlabel="step", xlim=(-1, hill.STEPS + 1), ylim=np.log10(LOSS_LIMITS))
    axes.set_yticks([0, 1], ["1", "10"])
    axes.set_ylabel(LOSS_LABEL, rotation=0, labelpad=8)
    return _render_figure(figure, axes)


def draw_samples() -> Background:
    figure, (axes,) = panels(inches=STRIP_SIZE)
    axes.plot(hill.x, hill.y, "o", color=INK, markersize=3.5)
    axes.set(xlabel="$x$", xlim=CURVE_X[[0, -1]], ylim=(-0.15, 1.15), yticks=[0, 1])
    axes.set_ylabel("$y$", rotation=0, labelpad=8)
    return _render_figure(figure, axes)


def _render_figure(figure: Figure, axes: Any) -> Background:
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.print_png(png := BytesIO())
    width, height = canvas.get_width_height()
    flip_vertically = np.array([[1, 0, 0], [0, -1, height], [0, 0, 1]])
    projection = flip_vertically @ axes.transData.get_affine().get_matrix()
    limits = [axes.get_xlim(), axes.get_ylim()]
    if axes.name == "3d":
        projection = projection @ axes.get_proj()[[0, 1, 3]]  # Row 2 is the depth.
        limits.append(axes.get_zlim())
    image = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    return Background(image, (width, height), projection, np.array(limits).tolist())
