"""An evaluated chain as tables for a terminal. Every cell is a `Text`, so none is read as markup."""

from collections.abc import Iterator

from rich import box
from rich.table import Column, Table
from rich.text import Text

from derivs.expressions import to_text
from derivs.teaching.evaluation import Evaluation
from derivs.teaching.notation import format_number, format_point, join_words, strip_braces, use_indicators

VALUE, LOCAL, GRADIENT = "green", "blue", "dark_orange3"


def build_tables(evaluation: Evaluation) -> Iterator[Table | Text]:
    chain = evaluation.chain
    yield _make_text("Forward, from ", "bold") + _make_text(
        format_point({name: evaluation.values[name] for name in chain.inputs})
    )
    yield _build_forward_table(evaluation)
    yield _make_text("Backward: multiply along each link, and add at each fork", "bold")
    yield _build_backward_table(evaluation)
    if kinked := [link.label for link in chain.links if evaluation.describe_kink(link)]:
        yield _make_text(
            f"In {join_words(kinked)}, the mean of the slopes on either side stands in for a derivative.\n"
        )
    yield _make_text("Totals", "bold")
    yield _build_totals_table(evaluation)


def _make_text(text: str, style: str = "") -> Text:
    return Text(strip_braces(text), style)


def _create_table(*headers: str) -> Table:
    columns = (Column(header, overflow="fold") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, header_style="dim", collapse_padding=True)


def _build_forward_table(evaluation: Evaluation) -> Table:
    table = _create_table("name", "formula", "value")
    for name, tree in evaluation.chain.definitions.items():
        table.add_row(
            _make_text(name),
            _make_text(to_text(tree)),
            _make_text(format_number(evaluation.values[name]), VALUE),
        )
    return table


def _build_backward_table(evaluation: Evaluation) -> Table:
    chain, table = (
        evaluation.chain,
        _create_table("link", "local derivative", "value", "× arriving", "= passed back"),
    )
    for link in chain.links:
        fork, total = chain.list_links_to(link.source), chain.format_total(link.source)
        contribution = format_number(evaluation.compute_contribution(link))
        table.add_row(
            _make_text(link.label),
            _make_text(to_text(use_indicators(link.derivative))),
            _make_text(format_number(evaluation.local_derivatives[link]), LOCAL),
            _make_text(format_number(evaluation.gradients[link.result]), GRADIENT),
            _make_text(
                f"{total} = {contribution}" if len(fork) == 1 else f"{contribution} to {link.source}",
                GRADIENT,
            ),
        )
        if len(fork) > 1 and link == fork[-1]:
            contributions = " + ".join(
                format_number(evaluation.compute_contribution(branch)) for branch in fork
            ).replace("+ -", "- ")
            added = _make_text(f"{total} = {format_number(evaluation.gradients[link.source])}", GRADIENT)
            table.add_row(_make_text(f"fork at {link.source}"), _make_text(contributions), "", "", added)
    return table


def _build_totals_table(evaluation: Evaluation) -> Table:
    table = _create_table("derivative", "along the paths", "value")
    for name in evaluation.chain.wrt:
        paths = " + ".join("·".join(link.label for link in path) for path in evaluation.list_paths(name))
        value = _make_text(format_number(evaluation.gradients[name]), GRADIENT)
        table.add_row(
            _make_text(evaluation.chain.format_total(name)),
            _make_text(paths or "too long to write out"),
            value,
        )
    return table
