"""The lesson page. Python owns the formulas and the layout; the page's script evaluates them as data."""

import json
from html import escape
from importlib.resources import files
from string import Template

from derivs.teaching import drawing, mathml
from derivs.teaching.explanation import Explanation
from derivs.teaching.lesson import figures, hill
from derivs.teaching.lesson.export import export_descent, export_evaluation
from derivs.teaching.lesson.slides import build_slides
from derivs.teaching.notation import strip_braces

__all__ = ["render_page"]

GRAPH_VIEWPORT = (1240, 380)  # the pixels that the graph has on a screen of 1280 × 720
SCRIPTS = ("evaluator.js", "player.js", "graph.js", "descent.js", "page.js")


def render_page(explanation: Explanation) -> str:
    """One HTML document, which needs no other file."""
    evaluation, optimum, loss_grid = (
        explanation.evaluation,
        hill.fit_optimum(),
        hill.compute_loss_grid(),
    )
    backgrounds = {
        "surface": figures.draw_surface(loss_grid, optimum),
        "contours": figures.draw_contours(loss_grid, optimum),
        "losses": figures.draw_losses(optimum),
        "samples": figures.draw_samples(),
    }
    data = {"graph": export_evaluation(evaluation), "descent": export_descent(backgrounds, optimum.loss)}
    return Template(_read_asset("page.html")).substitute(
        {name: _render_background(background) for name, background in backgrounds.items()},
        style=Template(_read_asset("page.css")).substitute(
            value=drawing.VALUE,
            local=drawing.LOCAL,
            gradient=drawing.GRADIENT,
            ink=drawing.INK,
            grey=drawing.GREY,
        ),
        script="\n".join(map(_read_asset, SCRIPTS)),
        inputs="\n".join(map(_render_input, evaluation.chain.inputs)),
        graph=drawing.render_svg(evaluation, GRAPH_VIEWPORT),
        slides="\n".join(slide.render_html() for slide in build_slides(explanation)),
        row_count=len(hill.y),
        min_loss=f"{optimum.loss:.3f}",
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
    )


def _read_asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _render_input(name: str) -> str:
    label = escape(strip_braces(name))
    return (
        f'<div data-input="{escape(name)}"><math>{mathml.render_name(name)}</math>'
        f'<input type="text" aria-label="{label}" autocomplete="off" spellcheck="false">'
        f'<input type="range" aria-label="Drag {label}" autocomplete="off"></div>'
    )


def _render_background(background: figures.Background) -> str:
    width, height = background.size
    return (
        f'<svg viewBox="0 0 {width} {height}" aria-hidden="true">'
        f'<image width="{width}" height="{height}" href="{background.image}"/>'
        '<path class="preview"/><path class="trail"/><circle class="ball" r="15"/></svg>'
    )
