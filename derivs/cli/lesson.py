"""`derivs lesson`."""

from pathlib import Path
from typing import Any

import click

from derivs.cli.explain import add_formula_options
from derivs.output import printable, replacing
from derivs.verdict import exit_status


@click.command("lesson")
@add_formula_options
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="lesson.html",
    show_default=True,
    metavar="FILE",
)
def command(output: Path, **options: Any) -> None:
    """Write the interactive lesson, as one offline page.

    It steps through the chain rule at inputs that students can edit, then runs gradient descent from a start
    and at a rate that they choose. FORMULAS, as for `derivs explain`, replace those of the first part.
    """
    from derivs.teaching import explain
    from derivs.teaching.lesson import render_page

    with replacing(output) as temporary_path:
        explanation = explain(**options)
        temporary_path.write_text(render_page(explanation), encoding="utf-8")
    click.echo(f"Wrote {printable(output)}. Open it in a browser.")
    if status := exit_status([explanation.verdict]):
        click.echo(explanation.confirmation, err=True)
        click.get_current_context().exit(status)
