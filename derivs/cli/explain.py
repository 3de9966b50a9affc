"""`derivs explain`, and the options that say which formulas `lesson` and `quiz` teach."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from derivs.errors import InputError
from derivs.output import spare
from derivs.verdict import exit_status


def add_formula_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for formulas. It receives `formulas`, `at`, `wrt` and `split`."""

    @click.argument("formulas", required=False)
    @click.option(
        "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Read the formulas from a file."
    )
    @click.option("--at", multiple=True, metavar="NAME=VALUE,...", help="The values of the inputs.")
    @click.option(
        "--wrt", multiple=True, metavar="NAME,...", help="The inputs to go back to.  [default: all]"
    )
    @click.option(
        "--split/--no-split",
        default=None,
        help="Name the result of every operation.  [default: if there is just one formula]",
    )
    @wraps(command)
    def run(formulas: str | None, file: Any, at: tuple[str, ...], wrt: tuple[str, ...], **rest: Any) -> None:
        if file and formulas is not None:
            raise InputError("there are formulas both as an argument and in --file. Give them one way")
        if file:
            spare(file, *(value for value in rest.values() if isinstance(value, Path)))
        command(
            formulas=_read_file(file) if file else formulas,
            at=",".join(at),
            wrt=",".join(wrt) or None,
            **rest,
        )

    return run


def _read_file(file: Any) -> str:
    from derivs.teaching.reading import MAX_CHARACTERS

    try:
        return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8") from error


@click.command("explain")
@add_formula_options
@click.option("--svg", type=click.Path(path_type=Path), metavar="FILE", help="Also draw the graph.")
def command(svg: Path | None, **options: Any) -> None:
    """Walk the chain rule, forward and back.

    FORMULAS are definitions in plain text or LaTeX, separated by semicolons or new lines. With none, the
    walk goes through logistic regression on one sample.

    \b
      derivs explain "z = w*x + b; L = z^2" --at w=1,x=2,b=0
    """
    from derivs.teaching import explain

    explanation = explain(**options)
    if svg:
        explanation.save(svg)
    explanation.show()
    click.get_current_context().exit(exit_status([explanation.verdict]))
