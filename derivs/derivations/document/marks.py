"""Find the links that a `slip`, `claim`, `condition` or `skip` comment refers to."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from derivs.derivations.document.definitions import Link
from derivs.derivations.document.model import Document
from derivs.derivations.document.scanner import Span

_MAX_SKIPPED_FORMULAS = 8  # formulas without an = that may stand between a mark and its own


class Mark(NamedTuple):
    word: str
    offset: int
    links: list[Link]


def read_marks(document: Document) -> Iterator[Mark]:
    """A mark refers to the `=` signs on its own line, or else to those of the next formula."""
    text = document.text.text
    for word, comment in document.marks:
        on_line = _slice_links(document, text.rfind("\n", 0, comment.start) + 1, text.find("\n", comment.end))
        links = [link for link in on_line if link.role != "definition"]
        yield Mark(word, comment.start, links or _list_next_links(document, comment))


def _list_next_links(document: Document, comment: Span) -> list[Link]:
    """Return the links of the next formula, and of the rest of any chain that starts in it."""
    formulas = document.text.formulas
    first = bisect_left(formulas, comment.start, key=lambda formula: formula.end)
    formula = next(
        (each for each in formulas[first : first + _MAX_SKIPPED_FORMULAS] if "=" in each.content), None
    )
    if formula is None:
        return []
    start = max(formula.start, comment.start)
    low, high = (
        bisect_left(document.chains, offset, key=lambda chain: chain.offset)
        for offset in (start, formula.end)
    )
    end = max([formula.end, *(chain.sides[-1].offset + 1 for chain in document.chains[low:high])])
    return _slice_links(document, start, end)


def _slice_links(document: Document, start: int, end: int) -> list[Link]:
    links = document.defined.links
    low, high = (bisect_left(links, offset, key=lambda link: link.right.offset) for offset in (start, end))
    return links[low:high]
