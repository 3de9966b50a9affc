"""The lexer: characters to flat tokens with their offsets."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from derivs.expressions.syntax import lexicon
from derivs.expressions.tree import ParseLimitError

# Limits, each several times what a full page of aligned formulas needs.
MAX_TOKENS = 20_000
MAX_NESTING = 40
RUNAWAY_MACRO = r"\RunawayMacro"  # what the preprocessor substitutes for an expansion that does not end


class Token(NamedTuple):
    """A number, name, function, sign or piece of text; or a group, whose `text` is its opening bracket."""

    kind: str
    text: str
    offset: int
    items: tuple["Token", ...] = ()

    def is_sign(self, *texts: str) -> bool:
        return self.kind == "sign" and self.text in texts

    def is_group(self, *openers: str) -> bool:
        return self.kind == "group" and self.text in openers


_CODED = rf"(?:{'|'.join(lexicon.CODED_FUNCTIONS)})(?=\()"
_KNOWN = f"(?:{'|'.join(lexicon.FUNCTIONS)})"
# Other functions of programs, whose names only hold a known one: atan2, relu6, log_softmax. ln2 is a number.
COMPOUND = rf"(?:(?!ln|log|sqrt){_KNOWN}\d{{1,2}}|[a-z]{{3,12}}_{_KNOWN})"
_LEXEME = re.compile(
    rf"(?P<module>{lexicon.MODULE}) | (?P<function>{_CODED}) | (?P<name>{COMPOUND}(?=\()) |"
    rf"(?P<letters>(?:(?!{_CODED})[A-Za-z])+) |"
    r"""(?P<skip>\s+|\\\s|[\u200b-\u200d\u2060-\u2064\ufeff]|(?<![\d\\])%[^\n]*)
      | (?P<sign>\\(?:begin|end)\s*\{[A-Za-z*]+\}|\\\\(?:\[[-\d.]+\w\w\])?|\\[A-Za-z]+|\\.|\#\d|\.{3,})
      | (?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|\.[0-9]+)
      | (?P<pair>[:<>!=+-]=|=[:>]|\.\*|(?<![\^_])\*\*)
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_KEPT_AS_TYPED = "…ℓ′" + "".join(lexicon.BLACKBOARD.values())


def scan_tokens(text: str, offset: int = 0) -> list[Token]:
    """Return the flat tokens of a formula that starts at `offset` in its document."""
    if RUNAWAY_MACRO in text:
        raise ParseLimitError("a macro exceeds the expansion limit. Check whether it is recursive")
    tokens = list(islice(_scan_lexemes(text, offset), MAX_TOKENS + 1))
    if len(tokens) > MAX_TOKENS:
        raise ParseLimitError(f"the formula is longer than the limit of {MAX_TOKENS:,} tokens. Split it")
    return tokens


def _scan_lexemes(text: str, offset: int) -> Iterator[Token]:
    for match in _LEXEME.finditer(text):
        kind, position = match.lastgroup or "skip", offset + match.start()
        if kind == "other":
            yield from _scan_character(match[0], position)
        elif kind not in ("skip", "module"):
            lexeme = match[0][:2] if match[0].startswith("\\\\") else match[0]
            yield Token(kind.replace("pair", "sign"), "…" if lexeme.startswith("...") else lexeme, position)


def _scan_character(character: str, position: int) -> Iterator[Token]:
    """Scan one character, which may be a superscript, subscript, full-width or bold form of another."""
    form = unicodedata.decomposition(character)
    plain = character if character in _KEPT_AS_TYPED + "≠" else unicodedata.normalize("NFKD", character)
    if form.startswith(("<super>", "<sub>")):
        yield Token("script", "^" if form.startswith("<super>") else "_", position)
    if plain.isascii() and plain.isdigit():
        yield Token("number", plain, position)
    elif plain[0].isalpha():
        title = unicodedata.name(plain[0], "")
        is_symbol = title.startswith(("LATIN", "GREEK")) or plain in _KEPT_AS_TYPED
        bold = lexicon.BOLD if "BOLD" in unicodedata.name(character, "") else ""
        yield Token("name" if is_symbol else "text", plain + bold, position)
    else:
        yield Token("sign", plain, position)


def split_tokens(items: Collection[Token], *signs: str) -> list[list[Token]]:
    """Return the runs of tokens between the given `signs`."""
    runs: list[list[Token]] = [[]]
    for token in items:
        if token.is_sign(*signs):
            runs.append([])
        else:
            runs[-1].append(token)
    return runs


def flatten_tokens(items: Collection[Token]) -> Iterator[Token]:
    """Yield every token that is not a group, at any depth."""
    for token in items:
        if token.kind == "group":
            yield from flatten_tokens(token.items)
        else:
            yield token
