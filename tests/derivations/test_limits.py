"""A document is data: what is too large is refused for that step."""

import re
from itertools import pairwise

import pytest

import derivs
from derivs import InputError
from derivs.derivations.sources.text import MAX_CHARACTERS

NAMES = [rf"\mathrm{{v{a}{b}}}" for a in "bcdfghjkmp" for b in "bcdfghjkmpqrstvw"]
TOO_LARGE = {
    "a huge sum": r"$S = \sum_{i=1}^{10^9} x_i = x + 0$",
    "nested sums": "$S = " + "".join(rf"\sum_{{{i}=1}}^{{900}}" for i in "ijk") + " x = x + 0$",
    "a tower of powers": "$9^{9^{9^{9^9}}} = 9 + 0$",
    "a huge factorial": "$(10^{100})! = 1 + 0$",
    "a long number": "$" + "7" * 5000 + " = 1 + 0$",
    "deep brackets": "$" + "(" * 3000 + "x" + ")" * 3000 + " = x + 0$",
    "deep calls": "$" + r"\sin" * 3000 + " x = x + 0$",
    "nested products": "$S = " + "a(" * 30 + "x+1" + ")" * 30 + " = x + 0$",
    "nested derivatives": "$S = " + r"\frac{d}{dx}(" * 19 + "x" + ")y" * 19 + " = x + 0$",
    "nested limits": "$S = " + "[" * 18 + "x" + "]_0^1" * 18 + " = x + 0$",
    "a long side": "$" + "x+" * 3000 + "x = x + 0$",
    "a macro that doubles": r"\newcommand{\a}{\a\a} $\a = x$",
    "a high derivative": "$f(x) = e^x$, $f''''''''(x) = f(x)$",
    "a long run of definitions": "".join(f"${b} = 2{a}$, " for a, b in pairwise(NAMES))
    + f"$2{NAMES[-1]} = x + x$",
    "a power of a matrix": r"$A \in \mathbb{R}^{n \times n}$, $B = A^{9999} = A^T + 0$",
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_proofread_refuses_oversized_step_and_continues(proofread_text, name):
    refused, following = proofread_text(TOO_LARGE[name] + "\n\n$2 + 2 = 4$")
    assert (refused.verdict, following.verdict) == ("inconclusive", "verified")
    assert re.search("limit|more than", refused.reason), refused.reason


def test_proofread_refuses_oversized_document(proofread_text):
    with pytest.raises(InputError, match="limit of 2,000,000 characters"):
        proofread_text("x" * MAX_CHARACTERS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("page.md", "é".encode("latin-1"), "not UTF-8"),
        ("page.ipynb", b"{", "not a notebook"),
        ("page.ipynb", b'{"nbformat": 4, "cells": 3}', "not a notebook"),
    ],
)
def test_proofread_names_cause_of_invalid_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        derivs.proofread(tmp_path / name)


def test_proofread_rejects_non_file(tmp_path):
    for path, cause in ((tmp_path, "not a file"), (tmp_path / "none.md", "not a file"), (3, "by its path")):
        with pytest.raises(InputError, match=cause):
            derivs.proofread(path)
