"""Find the formulas, `derivs:` comments and headings in a preprocessed text."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from derivs.derivations.sources.loading import LoadedText
from derivs.expressions.syntax.words import find_document_words

_ENVIRONMENTS = (
    "equation|align|alignat|flalign|aligned|gather|multline|eqnarray|displaymath|split|dmath|IEEEeqnarray"
)
_SHARED = rf"""
    (?P<environment>\\begin\{{(?:{_ENVIRONMENTS})\*?\}})
  | (?P<escaped>\\\$|\\%) | (?P<dollars>\$\$) | (?P<dollar>\$)
"""
_MARKDOWN = re.compile(
    r"(?P<comment><!--) | (?P<quoted>\$`) | (?P<code>`+) | (?P<bracket>\\{1,2}[\[(]) |" + _SHARED, re.VERBOSE
)
_LATEX = re.compile(r"(?P<remark>%) | (?P<row>\\\\) | (?P<bracket>\\[\[(]) |" + _SHARED, re.VERBOSE)
_DECLARATION = re.compile(r"(?:<!--|%)\s*derivs\s*[:：](.*?)(?:-->)?\Z", re.DOTALL)
_HEADING = re.compile(r"^#{1,6}\s|\\(?:chapter|(?:sub)*section)\*?\{", re.MULTILINE)
_QUOTE = re.compile(r"^[ \t*-]{0,12}>(?: ?>){0,8}", re.MULTILINE)
_CLOSERS = {"comment": "-->", "remark": "\n", "quoted": "`$", "escaped": "", "row": ""}
_MAX_LINE_LENGTH = 2000  # characters searched for the start of a formula's line


class Span(NamedTuple):
    """A formula or a comment. `start` and `end` include its delimiters, and `offset` locates `content`."""

    start: int
    end: int
    content: str
    offset: int


class ScannedText:
    """`prose` is the text with formulas, code and comments blanked out, so that offsets agree."""

    def __init__(self, loaded: LoadedText) -> None:
        self.text, self.locate = loaded.mapped.join(), loaded.mapped.locate
        self.formulas: list[Span] = []
        self.comments: list[Span] = []
        self._prose = list(self.text)
        self._closer_offsets: dict[str, int] = {}
        pattern, offset = _LATEX if loaded.is_latex else _MARKDOWN, 0
        for boundary in loaded.boundaries:
            while match := pattern.search(self.text, offset, boundary):
                offset = self._scan_delimited(match, boundary)
            offset = boundary
        self.prose = "".join(self._prose)
        self.words = find_document_words("\n".join(formula.content for formula in self.formulas))
        self.headings = [match.start() for match in _HEADING.finditer(self.prose)]
        self.chapters = [
            start for start in self.headings if re.match(r"#\s|\\chap", self.prose[start : start + 5])
        ]

    def get_section(self, offset: int) -> int:
        return bisect_right(self.headings, offset)

    def get_chapter(self, offset: int) -> int:
        return bisect_right(self.chapters, offset)

    def start_chapters(self, offsets: Iterable[int]) -> None:
        """Count the sections that contain `offsets` as chapters, whatever the level of their headings."""
        sections = {self.get_section(offset) for offset in offsets} - {0}
        self.chapters = sorted({*self.chapters, *(self.headings[section - 1] for section in sections)})

    def _scan_delimited(self, match: re.Match[str], boundary: int) -> int:
        """Record the formula, code or comment that `match` opens, and return the offset to continue from."""
        kind, start, body = match.lastgroup or "", match.start(), match.end()
        closer = _CLOSERS.get(kind, match[0].replace("begin", "end").replace("[", "]").replace("(", ")"))
        stop = self._find_closer(closer, body) if closer else -1
        is_inline = kind in ("dollar", "code", "quoted")
        if not 0 <= stop < boundary or (is_inline and 0 <= self._find_closer("\n\n", body) < stop):
            return body
        end = stop + len(closer)
        if kind in ("comment", "remark", "code"):
            self._add_comment(start, end - (kind == "remark"))
        elif kind == "dollar" and _is_price(self.text, start, stop):
            return body
        else:
            self._add_formula(start, end, *((start, end) if kind == "environment" else (body, stop)))
        return end

    def _find_closer(self, closer: str, start: int) -> int:
        """Find the next unescaped `closer`. The result is cached, so a missing one is searched for once."""
        if 0 <= self._closer_offsets.get(closer, 0) < start or closer not in self._closer_offsets:
            pattern = {"\n\n": r"\n[^\S\n]*\n", "$": r"(?<!\\)\$"}.get(closer, re.escape(closer))
            match = re.compile(pattern).search(self.text, start)
            self._closer_offsets[closer] = match.start() if match else -1
        return self._closer_offsets[closer]

    def _add_formula(self, start: int, end: int, body: int, stop: int) -> None:
        _blank(self._prose, start, end)
        content = list(self.text[body:stop])
        if _QUOTE.match(self.text, self.text.rfind("\n", max(0, start - _MAX_LINE_LENGTH), start) + 1):
            for quote in _QUOTE.finditer(self.text, body, stop):
                _blank(content, quote.start() - body, quote.end() - body)
        for comment in re.finditer(r"(?<![\\\d])%.*|<!--.{0,500}?-->", self.text[body:stop]):
            self._add_comment(body + comment.start(), body + comment.end())
            _blank(content, *comment.span())
        self.formulas.append(Span(start, end, "".join(content), body))

    def _add_comment(self, start: int, end: int) -> None:
        _blank(self._prose, start, end)
        if match := _DECLARATION.match(self.text[start:end]):
            self.comments.append(Span(start, end, match[1], start + match.start(1)))


def _is_price(text: str, start: int, stop: int) -> bool:
    """In "$5 or $6", "$5 for $x$" and "5$ or 6$", the first dollar sign opens no formula."""
    content = text[start + 1 : stop]
    has_math = re.search(r"[\\=^_]", content) is not None
    if content[:1].isdigit():
        return text[stop + 1 : stop + 2].isdigit() or (content[-1].isspace() and not has_math)
    return text[start - 1 : start].isdigit() and not content[:1].isalpha() and not has_math


def _blank(characters: list[str], start: int, end: int) -> None:
    characters[start:end] = [character if character == "\n" else " " for character in characters[start:end]]
