"""`derivs proofread`: check each step of written derivations."""

import json
from functools import partial

import click

from derivs.output import printable


@click.command("proofread")
@click.argument("files", nargs=-1, required=True, type=click.Path())
@click.option("--json", "as_json", is_flag=True, help='Print every step as JSON: {"steps": [...]}.')
@click.option("--strict", is_flag=True, help="Fail, with status 3, if any step is undecided.")
@click.option("--all", "show_all", is_flag=True, help="List the verified steps too.")
def command(files: tuple[str, ...], as_json: bool, strict: bool, show_all: bool) -> None:
    """Find the false steps in written derivations.

    Each = in FILES (.md, .tex or .ipynb) is tested at random values. Exit status: 0 if some steps are
    verified and none is wrong, 1 if one is wrong, 2 for bad input, 3 if none could be decided.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from derivs.derivations.document.model import read_document
    from derivs.derivations.proofreading import check_document
    from derivs.derivations.steps import Step, Steps

    documents = [(file, read_document(file)) for file in files]  # a bad file stops the run before any work
    console = Console(stderr=True)
    all_steps: list[Step] = []
    for file, document in documents:
        for warning in document.loaded.warnings:
            click.echo(printable(warning), err=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task(escape(printable(file)), total=len(document.defined.links))
            steps = check_document(document, partial(progress.advance, task))
        all_steps.extend(steps)
        if not len(steps):
            cause = "no steps found: each = is a definition, an update or a condition"
            cause = cause if document.text.formulas else "no formulas found. Put maths between $ signs"
            click.echo(printable(f"{file}: {cause}"), err=as_json)
        for step in steps:
            if not as_json and (show_all or not step or step.failed):
                click.echo(f"{step}\n")
    result = Steps(all_steps)
    if as_json:  # `default` formats complex values
        click.echo(json.dumps({"steps": [step.as_dict() for step in result]}, indent=1, default=str))
    elif all_steps:
        click.echo(result.summary())
    raise SystemExit(result.exit_status(strict))
