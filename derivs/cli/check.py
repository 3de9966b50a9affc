"""`derivs check`: run the claims that files or modules declare."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

import click

from derivs.errors import InputError
from derivs.output import printable
from derivs.verdict import exit_status

if TYPE_CHECKING:
    from derivs.claims import Claim


@click.command("check", short_help="Check the derivatives that files or modules declare.")
@click.argument("targets", nargs=-1, metavar="[FILE_OR_MODULE]...")
@click.option("--json", "as_json", is_flag=True, help="Print the reports as JSON.")
@click.option("--max-examples", type=click.IntRange(min=1), help="Inputs to try for each claim.")
@click.option("--seed", type=click.IntRange(min=0), help="Ask for other inputs.")
def command(targets: tuple[str, ...], as_json: bool, max_examples: int | None, seed: int | None) -> None:
    """Check every derivative that is declared with derivs.claim in the given files or modules.

    They are imported, so their code runs. Of a directory, only files that mention derivs and a claim are.
    With none given, the formulas of derivs.manual are checked.
    """
    out, rows, reports = sys.stdout, [], []
    with redirect_stdout(sys.stderr), redirect_stdout_descriptor() if as_json else nullcontext():
        for target, name, claim in _declared(targets or ("derivs.manual",)):
            row: dict[str, object] = {"file": target, "line": claim.line, "name": name}
            try:
                reports.append(claim.check(max_examples=max_examples, seed=seed))
                row |= reports[-1].to_dict() if as_json else {"verdict": reports[-1].verdict}
            except InputError as error:
                row["error"] = str(error)
                click.echo(printable(f"Error: {target}:{claim.line}: {error}"), err=True)
            rows.append(row)
            if not as_json:
                click.echo(printable(f"{row.get('verdict', 'error'):<13} {target}:{claim.line}  {name}"), out)
    if as_json:
        click.echo(json.dumps({"claims": rows}, indent=2))
    else:
        click.echo("".join(f"\n{report}\n" for report in reports if not report))
        click.echo(f"{sum(map(bool, reports))} of {len(rows)} verified")
    sys.exit(2 if len(reports) < len(rows) else exit_status(report.verdict for report in reports))


@contextmanager
def redirect_stdout_descriptor() -> Iterator[None]:
    """A program that the user's code starts writes past `sys.stdout`, and must not spoil the JSON either."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _declared(targets: tuple[str, ...]) -> list[tuple[str, str, "Claim"]]:
    """Each claim, with its file and its name."""
    from derivs.claims import claims_in
    from derivs.loading import expand, load

    found = []
    for target in map(_with_claims, targets):
        claims = [(file, *named) for file in expand(target) for named in claims_in(load(file)).items()]
        if not claims:
            advice = (
                "Add one with derivs.claim(f, df, example). For the modules of a package, give its directory"
            )
            raise InputError(f"{target} declares no derivatives. {advice}")
        found += claims
    return found


def _with_claims(target: str) -> str:
    """The formulas of derivs.manual are declared beside it, to keep that file plain."""
    return "derivs.manual_claims" if target == "derivs.manual" else target
