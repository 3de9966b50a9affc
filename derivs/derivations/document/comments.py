"""The comment that declares what cannot be inferred: `<!-- derivs: A: symmetric; slip -->`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from derivs.derivations.document import keywords
from derivs.derivations.document.chains import Chain, ChainBuilder
from derivs.derivations.document.scanner import ScannedText, Span
from derivs.errors import InputError

MARKS = ("slip", "claim", "condition", "skip")  # apply to one formula
CONVENTIONS = ("einstein", "denominator layout", "numerator layout")  # apply to the document
WORDS = (*keywords.RANKS, *keywords.PROPERTIES, "constant")  # apply to names


class Comments(NamedTuple):
    marks: list[tuple[str, Span]]
    conventions: set[str]
    chains: list[Chain]  # definitions, memberships and bounds, and the names that `words` describes
    words: list[tuple[Chain, list[str]]]


def read_comments(text: ScannedText) -> Comments:
    comments = Comments([], set(), [], [])
    for comment in text.comments:
        for clause in _split_clauses(comment):
            phrase = " ".join(clause.content.split())
            if phrase in MARKS:
                comments.marks.append((phrase, comment))
            elif phrase in CONVENTIONS:
                comments.conventions.add(phrase)
            else:
                _read_declaration(clause, text, comments)
    return comments


def _split_clauses(comment: Span) -> Iterator[Span]:
    """Yield the parts between semicolons, other than those inside brackets."""
    for match in re.finditer(r"(?:\([^()\n]{0,80}\)|[^;；\n])+", comment.content):
        if match[0].strip():
            yield comment._replace(content=match[0], offset=comment.offset + match.start())


def _read_declaration(clause: Span, text: ScannedText, comments: Comments) -> None:
    names, description = [*re.split(r"[:：](?!=)", clause.content.replace("$", " "), maxsplit=1), ""][:2]
    words = re.findall(
        "|".join([*sorted(WORDS, key=len, reverse=True), r"[^\s,]+"]), " ".join(description.split())
    )
    builder = ChainBuilder()
    builder.add_formula(
        clause._replace(content=re.sub(r"(?<=\s)in(?=\s)", "∈ ", names)), text, "", stands_alone=False
    )
    is_relation = any(len(chain.sides) > 1 for chain in builder.chains)
    if not builder.chains or not set(words) <= set(WORDS) or not (words or is_relation):
        raise make_comment_error(text, clause.offset, f"`{clause.content.strip()[:60]}` is not understood")
    for chain in builder.chains:
        chain.is_in_comment = True
        comments.chains.append(chain)
        comments.words.append((chain, words))


def make_comment_error(text: ScannedText, offset: int, cause: str) -> InputError:
    position = text.locate(offset)
    return InputError(
        f"{position.file}, line {position.line}: in the derivs comment, {cause}. Write a formula, "
        f"one of ({', '.join(MARKS + CONVENTIONS)}), or `name: ` and some of ({', '.join(WORDS)})"
    )
