"""`derivs train`: fit a table, and report the coefficients and the held-out accuracy."""

from __future__ import annotations

import json
import warnings
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from derivs.errors import InputError
from derivs.output import printable, replacing, spare
from derivs.verdict import Verdict, exit_status

if TYPE_CHECKING:
    from derivs.tables import Table
    from derivs.tables.holdout import HeldOut
    from derivs.trainer import Fit

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
FILE = click.Path(dir_okay=False, path_type=Path)
COLUMNS: dict[str, Any] = {"metavar": "COLUMN", "multiple": True}


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", metavar="COLUMN", required=True, help="The column to predict, with two labels.")
@click.option("--positive", metavar="LABEL", help="The label that stands for 1. By default the later one.")
@click.option("--ignore", **COLUMNS, help="Leave out this column, such as an ID. Repeatable.")
@click.option("--categorical", **COLUMNS, help="Give each value in this column a weight. Repeatable.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where it is ambiguous.")
@click.option("--thousands", type=click.Choice([",", ".", " ", "'"]), help="The mark between thousands.")
@click.option("--encoding", default="utf-8", help="The file's text encoding.")
@click.option("--method", type=click.Choice(["newton", "batch", "sgd"]), default="newton")
@click.option("--l2", type=float, default=0.0, help="Add L2/2 times the squared weights to the mean loss.")
@click.option("--learning-rate", type=float, help="The step size of descent. By default it is chosen.")
@click.option("--batch-size", type=int, default=32, help="The rows in one step of sgd.")
@click.option("--max-iter", type=int, help="The limit on steps, or on passes over the rows for sgd.")
@click.option("--tol", type=float, help="The tolerance on the Newton decrement or the gradient's norm.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    help="The fraction of rows that a second fit is tested on, or 0 for none.",
)
@click.option("--seed", type=int, default=0, help="Chooses the held-out rows, and the order for sgd.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("-o", "--output", type=FILE, help="Write the result to this file, as JSON.")
@click.option("--plot", type=FILE, help="Draw the fit in this .png, .svg or .pdf file.")
def command(
    data: Path,
    target: str,
    holdout: float,
    as_json: bool,
    output: Path | None,
    plot: Path | None,
    **options: Any,
) -> None:
    """Fit logistic regression to a CSV file.

    The coefficients come from all rows, in the columns' own units. The exit status is 3 if the fit
    did not converge.
    """
    _check_destinations(data, output, plot)
    with ExitStack() as files:
        temporary_paths = {path: files.enter_context(replacing(path)) for path in (output, plot) if path}
        try:
            table, fit, held_out = _fit_table(data, target, holdout, options)
        except MemoryError as error:
            raise InputError(
                f"memory ran out while fitting {data}. Leave columns out with --ignore, or use fewer rows"
            ) from error
        result = json.dumps(_build_result(target, table, fit, held_out), indent=2)
        if output:
            temporary_paths[output].write_text(result + "\n", encoding="utf-8")
        if plot:
            _draw_fit(table, fit, temporary_paths[plot])
    if as_json:
        click.echo(result)
    else:
        _print_report(target, table, fit, held_out)
    raise SystemExit(exit_status([] if fit.converged else [Verdict.INCONCLUSIVE]))


def _check_destinations(data: Path, output: Path | None, plot: Path | None) -> None:
    if plot and plot.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"cannot tell the format of {plot}. End its name with {', '.join(PICTURE_SUFFIXES)}")
    spare(data, output, plot)
    if output and plot and output.resolve() == plot.resolve():
        raise InputError(f"--output and --plot both name {plot}. Give each its own file")


def _fit_table(
    data: Path, target: str, fraction: float, options: dict[str, Any]
) -> tuple[Table, Fit, HeldOut | None]:
    """Read and train, showing progress if stderr is a terminal."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from derivs.tables import Notation, read_table
    from derivs.tables.holdout import hold_out
    from derivs.trainer import ConvergenceWarning, train

    decimal, thousands = options.pop("decimal"), options.pop("thousands")
    notation = (
        Notation(decimal or ("," if thousands == "." else "."), thousands) if decimal or thousands else None
    )
    read_options = {name: options.pop(name) for name in ("positive", "ignore", "categorical", "encoding")}
    console = Console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description} {task.fields[step]}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reading", total=None, step="")
        options["callback"] = lambda step, loss: progress.update(task, step=f"step {step}, loss {loss:.8g}")
        table = read_table(data, target, notation=notation, **read_options)
        progress.update(task, description="Training")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the report says it
            fit = train(table.X, table.y, **options)
        progress.update(task, description="Training without the held-out rows")
        return table, fit, hold_out(table.X, table.y, fraction, **options)


def _draw_fit(table: Table, fit: Fit, path: Path) -> None:
    """The plots, with the table's own names for its columns and labels."""
    import numpy as np

    from derivs import plots
    from derivs.plots.fonts import can_draw

    if undrawable := [text for text in (*table.names, *table.classes) if not can_draw(printable(text))]:
        click.echo(
            f"No installed font can draw {printable(undrawable[0])}. The plot numbers such names.", err=True
        )
    named = replace(fit, classes=np.array(table.classes), names=tuple(table.names))
    plots.fit_summary(named, table.X, named.classes[table.y.astype(int)]).savefig(path)


def _build_result(target: str, table: Table, fit: Fit, held_out: HeldOut | None) -> dict[str, Any]:
    return {
        "target": target,
        "negative": table.classes[0],
        "positive": table.classes[1],
        "rows": len(table.y),
        "method": fit.method,
        "l2": fit.l2,
        "converged": fit.converged,
        "status": fit.status,
        "message": fit.message,
        "steps": fit.steps,
        "loss": fit.loss,
        "bias": fit.bias,
        "weights": dict(zip(table.names, fit.weights.tolist(), strict=True)),
        "held_out": held_out and asdict(held_out),
    }


def _print_report(target: str, table: Table, fit: Fit, held_out: HeldOut | None) -> None:
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as Grid

    from derivs.trainer import Status

    no, yes = table.classes
    grid = Grid(Column("feature", overflow="fold"), Column("coefficient", justify="right"), box=None)
    for name, value in zip(["(bias)", *table.names], fit.theta, strict=True):
        grid.add_row(printable(name), f"{value:.6g}")
    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as coefficients:
        console.print(grid)
    rows, ones = len(table.y), table.y.sum()
    click.echo(printable(f"Log-odds of {target} = {yes} ({ones} of {rows} rows), against {target} = {no}"))
    if fit.status is Status.SEPARABLE:
        click.echo(
            "The data is separable, wholly or in part, so there is no finite optimum.\n"
            f"The coefficients below are arbitrary. Add a penalty, such as --l2 {1 / rows:.2g}"
        )
    else:
        click.echo(f"{fit.message}. Loss {fit.loss:.6g}")
    click.echo(f"\n{coefficients.get()}")
    click.echo(f"Held-out accuracy: {held_out or 'not measured, as no rows were held out'}")
