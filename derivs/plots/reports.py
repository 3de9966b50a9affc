"""Pictures of a report: how finite differences close in on one entry, and which entries are wrong."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator

from derivs.errors import InputError
from derivs.plots.style import BLUE, ORANGE, panels, plain

if TYPE_CHECKING:  # the checker imports JAX, which the plots of a fit should not wait for
    from derivs.checker.reporting.evidence import Probe
    from derivs.checker.reporting.report import Report

# The colours run from a gap that rounding could nearly make, to one as large as the derivative.
LEAST_GAP = 1e-9
AGREES, UNMEASURED = "#e3f1f9", "#b6bdc7"
# More panels than this cannot be read, so the leaves with the most wrong entries are drawn.
MAX_LEAVES, LEAVES_IN_A_ROW = 12, 4
# A longer side is drawn in blocks, each with its worst entry, so that none is lost between pixels.
MAX_CELLS = 128
# Cells are square until one side is this many times the other.
MAX_ASPECT = 12


def error_against_step(report: "Report") -> Figure:
    """How far a central difference is from the claimed derivative, at each step, for the first entry shown.

    A right derivative gives a V. A wrong one gives a flat floor, and the V is drawn against the reference.
    """
    entry, steps, differences = _get_probe(report).measure_steps()
    curves = [(entry.claimed, "from yours", ORANGE, "o-")]
    if not report:
        curves.append((entry.actual, "from the reference", BLUE, ".--"))
    figure, (axes,) = panels()
    # A gap of exactly 0 has no place on a logarithmic axis, so it is drawn at the rounding of the derivative.
    floor = np.spacing(abs(entry.actual) if 0 < abs(entry.actual) < math.inf else 1)
    for value, label, colour, style in (curve for curve in curves if math.isfinite(curve[0])):
        gaps = np.maximum(np.abs(differences - value), floor)
        axes.plot(steps, gaps, style, color=colour, markersize=4, label=f"{label} ({value:.6g})")
    if not any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
        raise InputError("no finite difference could be compared at this input. Print the report to see why")
    axes.set(xscale="log", yscale="log", xlabel="step", ylabel="distance of the central difference")
    axes.set_title(f"{report.verdict.capitalize()}: {plain(entry.name)}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    axes.grid(alpha=0.25)
    return figure


def wrong_entries(report: "Report") -> Figure:
    """A map of the relative error in each entry of the derivative, with a panel for each array."""
    gaps = {name: gap for name, gap in _get_probe(report).measure_gaps().items() if gap.size}
    if not gaps:
        raise InputError("the derivative has too many entries to map. Check it at a smaller example")
    worst = sorted(gaps, key=lambda name: -np.count_nonzero(gaps[name] > 0))[:MAX_LEAVES]
    names = [name for name in gaps if name in worst]
    figure, row = panels(len(names), inches=(3.2 if len(names) > 1 else 5.4, 3.2), across=LEAVES_IN_A_ROW)
    images = [_draw_map(axes, name, gaps[name]) for axes, name in zip(row, names, strict=True)]
    figure.colorbar(images[0], ax=row, label="relative error")
    key = [Patch(color=AGREES, label="agrees"), Patch(color=UNMEASURED, label="not measured")]
    figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False)
    if len(names) < len(gaps):
        figure.suptitle(f"The worst {len(names)} of {len(gaps)} arrays")
    return figure


def _get_probe(report: "Report") -> "Probe":
    if not hasattr(report, "evidence"):
        raise InputError(f"report is of type {type(report).__name__}. Pass what derivs.check returns")
    if report.probe is None:
        raise InputError("the report compares no entries, or was unpickled. Print it to see why")
    return report.probe


def _draw_map(axes: Axes, name: str, gaps: np.ndarray) -> AxesImage:
    """The last axis runs across, and any others run down."""
    cells = np.atleast_2d(gaps).reshape(-1, gaps.shape[-1] if gaps.ndim else 1)
    rows, columns = cells.shape
    for axis, length in enumerate((rows, columns)):
        cells = np.fmax.reduceat(cells, np.arange(0, length, math.ceil(length / MAX_CELLS)), axis=axis)
    # 0 has no logarithm, so an entry that agrees is moved to just under the scale.
    shades = colormaps["YlOrRd"].with_extremes(under=AGREES, bad=UNMEASURED)
    image = axes.imshow(
        np.where(cells == 0, LEAST_GAP / 2, np.clip(cells, LEAST_GAP, 1)),
        cmap=shades,
        norm=LogNorm(LEAST_GAP, 1),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="equal" if max(rows, columns) <= MAX_ASPECT * min(rows, columns) else "auto",
        interpolation="nearest",
    )
    for side, length in ((axes.xaxis, columns), (axes.yaxis, rows)):
        side.set_major_locator(MaxNLocator(6, integer=True) if length > 1 else NullLocator())
    wrong, measured = np.count_nonzero(gaps > 0), np.count_nonzero(gaps >= 0)
    axes.set_title(f"{plain(name)}\n{wrong:,} wrong of {measured:,} measured", fontsize="medium")
    return image
