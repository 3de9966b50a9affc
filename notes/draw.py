"""Draw the pictures of the notes again: `python notes/draw.py [FOLDER]`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import derivs
from derivs import manual
from derivs.teaching import pictures
from derivs.teaching.lesson.hill import START, X, y


def plot_error_against_step(factor: float) -> Figure:
    """Central differences against the gradient of the lesson's cost, times a factor."""
    report = derivs.check(
        manual.cost, lambda *args: factor * manual.gradient(*args), START, X, y, max_examples=1
    )
    return derivs.plots.error_against_step(report)


def draw_pictures(output_directory: Path) -> None:
    derivs.explain().save(output_directory / "one_sample.svg")
    derivs.explain("u = x^2; f = u*(x + 1)", "x=2").save(output_directory / "fork.svg")
    figures = {
        "sigmoid": pictures.plot_sigmoid(),
        "loss": pictures.plot_sample_loss(),
        "batch": pictures.plot_descents("batch"),
        "stochastic": pictures.plot_descents("stochastic"),
        "triangle": pictures.plot_step_triangle(),
        "steps_right": plot_error_against_step(1),
        "steps_wrong": plot_error_against_step(1.01),
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"{name}.png", dpi=100)


if __name__ == "__main__":
    draw_pictures(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("pictures"))
