"""What all pictures share: colours, the figure, and labels made from users' text."""

import math
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from derivs.output import printable
from derivs.plots.fonts import can_draw, find_fallback_families

# From Okabe and Ito's palette, whose colours stay distinct for colour-blind readers.
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#007a5a"
INK, GREY = "#1c2430", "#667080"
PANEL_INCHES = (5.4, 4.5)
# Characters that fit along one side of a panel.
MAX_LABEL_LENGTH = 32


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot, and whose text falls back to any font that it needs."""

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text):
            families = [*text.get_fontfamily(), *find_fallback_families(text.get_text())]
            text.set_fontfamily(list(dict.fromkeys(families)))
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(png := BytesIO(), format="png")
        return png.getvalue()


def panels(
    count: int = 1, inches: tuple[float, float] = PANEL_INCHES, across: int = 3, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A new figure and its panels, each of `inches`, in rows of `across`. `options` go to each panel."""
    rows, columns = math.ceil(count / across), min(count, across)
    figure = NotebookFigure(figsize=(inches[0] * columns, inches[1] * rows), dpi=130, layout="constrained")
    cells = figure.add_gridspec(rows, columns, wspace=0.07)
    made = [figure.add_subplot(cells[index], **options) for index in range(count)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, made


def add_legend_below(axes: Axes) -> None:
    """Under the panel and its label, where it can hide no data."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)


def plain(text: object, fallback: str | None = None) -> str:
    """A user's text as a short label that matplotlib will not read as maths.

    If no installed font can draw it, it is `fallback`, or else has its characters spelled out.
    """
    line = printable(text).replace("\n", " ")
    if not can_draw(line):
        line = fallback or "".join(c if can_draw(c) else ascii(c)[1:-1] for c in line)
    return (line if len(line) <= MAX_LABEL_LENGTH else line[: MAX_LABEL_LENGTH - 1] + "…").replace("$", r"\$")
