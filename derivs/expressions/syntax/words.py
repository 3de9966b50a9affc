"""Classify runs of letters as names, functions or products of single letters."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.tokens import Token

_FUNCTION = re.compile("(" + "|".join(sorted(lexicon.FUNCTIONS, key=len, reverse=True)) + ")")
_CALLED = re.compile(r"(?<![\\A-Za-z])([a-z]{3,}(?=\()|[A-Z]{2,}(?=\([^()]{1,60},))")
_ON_THE_LEFT = re.compile(
    r"^[ \t&]*([A-Z]{2,}|[A-Z][a-z]{2,})(?:_\w)?(?:\([^=]{1,60}\))?[\s&]{0,20}=", re.MULTILINE
)


def split_letters(token: Token, words: Collection[str]) -> Iterator[Token]:
    """Split a run into names and functions: `ylog` is y and log, `wx` is w and x, `loss` is one name."""
    run = token.text
    if run in words or run in lexicon.SHORT_WORDS:
        yield token._replace(kind="name")
    elif run in lexicon.GREEK and (len(run) > 2 or run == "pi"):
        yield token._replace(kind="name", text=lexicon.GREEK[run])
    elif run in lexicon.CONNECTIVES:
        yield token._replace(kind="text")
    elif len(run) > 2 and run[1:] in words and (run[0].isupper() or run[1].isupper()):
        yield from (Token("name", run[0], token.offset), Token("name", run[1:], token.offset + 1))
    elif _is_word(run):
        yield token._replace(kind="name")
    else:
        position = token.offset
        for piece in _FUNCTION.split(run):
            if piece in lexicon.FUNCTIONS:
                yield Token("function", lexicon.FUNCTIONS[piece], position)
            else:
                yield from (Token("name", letter, position + k) for k, letter in enumerate(piece))
            position += len(piece)


def _is_word(run: str) -> bool:
    if run in lexicon.FUNCTIONS or re.search("log|exp|tanh|^.?(sin|cos|tan|ln)[^t]?$", run):
        return False
    return len(run) >= 4 and run[1:].islower() and any(vowel in run for vowel in "aeiou")


def find_called_words(text: str) -> set[str]:
    """Return the runs that are called like one function, as in rms(x) and CE(y, p)."""
    runs = _CALLED.findall(text)
    return {run for run in runs if run not in lexicon.GREEK and (_is_word(run) or not _FUNCTION.search(run))}


def find_document_words(formulas: str) -> set[str]:
    """Return the multi-letter names. `FL = …` defines one if F or L never occurs outside it."""
    formulas = unicodedata.normalize("NFKC", formulas)
    bare = re.sub(r"\\[A-Za-z]+", " ", formulas)
    letters, runs = Counter(bare), Counter(re.findall("[A-Z]+", bare))
    defined = {
        run
        for run in _ON_THE_LEFT.findall(formulas)
        if run not in lexicon.FUNCTIONS
        and (not run.isupper() or any(letters[letter] == runs[run] * run.count(letter) for letter in run))
    }
    return find_called_words(formulas) | defined | set(re.findall(r"_(in)\b(?!\^)", formulas))


def find_formula_words(text: str) -> set[str]:
    """Return the multi-letter names of one formula. Outside LaTeX a subscript is a whole run, as in h_in."""
    is_latex = "\\" in text or "{" in text
    return find_called_words(text) | set(() if is_latex else re.findall(r"_([A-Za-z]{2,})\b", text))
