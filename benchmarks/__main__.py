"""Time derivs beside its peers, and print the figures that are in docs/benchmarks.md."""

from importlib import import_module

import click

from benchmarks.timing import Row

PARTS = ("checking", "forms", "auditing", "training", "proofreading", "teaching")


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def cells(row: Row) -> list[str]:
    if row.peer is None or row.peer_seconds is None:
        return [row.work, duration(row.seconds), "", "", ""]
    ratio = row.peer_seconds / row.seconds
    target = "" if row.target is None else f"{row.target:g}×" + ", **missed**" * (ratio < row.target)
    peer = f"{row.peer}, {duration(row.peer_seconds)}"
    return [row.work, duration(row.seconds), peer, f"{ratio:.3g}×", target]


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts: tuple[str, ...]) -> None:
    click.echo("| Work | derivs | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for part in parts or PARTS:
        for row in import_module(f"benchmarks.{part}").rows():
            click.echo(f"| {' | '.join(cells(Row(*row)))} |")


main()
