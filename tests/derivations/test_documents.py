"""Whole documents, as written and as people save them. The documents and their labels are model-written."""

import json
import re
from functools import cache
from pathlib import Path

import nbformat
import pytest

import derivs
from derivs.expressions.syntax.lexicon import GREEK

DIRECTORY = Path(__file__).parent / "documents"
LABELS = json.loads((DIRECTORY / "labels.json").read_text("utf-8"))


def transform_formulas(change):
    return lambda text: re.sub(r"\$\$?[^$]+\$\$?", lambda formula: change(formula[0]), text)


ENCODINGS = {
    "crlf and a byte-order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "non-breaking spaces": lambda text: re.sub(r"(?<=[^#]) ", "\u00a0", text),
    "minus signs and Greek letters": transform_formulas(
        lambda text: re.sub(r"\\([a-z]+)", lambda m: GREEK.get(m[1], m[0]), text).replace("-", "−")
    ),
    "full-width punctuation": lambda text: re.sub(
        r"(?<!\\)[(),=+;:]", lambda m: chr(ord(m[0]) + 0xFEE0), text
    ),
    "brackets for dollars": lambda text: re.sub(
        r"\$([^$]+)\$", r"\\(\1\\)", re.sub(r"\$\$([^$]+)\$\$", r"\\[\1\\]", text)
    ),
}


def list_line_verdicts(proofread_text):
    return [(step.line, step.verdict) for step in proofread_text]


@cache
def get_baseline(name):
    return list_line_verdicts(derivs.proofread(DIRECTORY / name))


@pytest.mark.parametrize("name", LABELS)
def test_proofread_decides_every_step(name):
    wrong = [line for line, verdict in get_baseline(name) if verdict == "wrong"]
    assert all(verdict != "inconclusive" for _, verdict in get_baseline(name))
    assert next(iter(wrong), None) == LABELS[name]["first_wrong_line"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_proofread_ignores_encoding(proofread_text, encoding):
    for name in sorted(LABELS)[10:]:
        text = (DIRECTORY / name).read_text("utf-8")
        assert list_line_verdicts(proofread_text(ENCODINGS[encoding](text))) == get_baseline(name), name


def test_proofread_finds_name_before_full_width_sign(list_verdicts):
    assert list_verdicts(r"$FL＝p^2$，$\frac{d\,FL}{dp}＝2p$") == ["verified"]


def test_proofread_isolates_chapters(proofread_text):
    whole = proofread_text(
        "\n".join("#" + (DIRECTORY / name).read_text("utf-8") for name in sorted(LABELS)[6:])
    )
    apart = [verdict for name in sorted(LABELS)[6:] for _, verdict in get_baseline(name)]
    assert [step.verdict for step in whole if not step] == [v for v in apart if v != "verified"]


def test_proofread_uses_definitions_of_earlier_chapter(list_verdicts):
    assert list_verdicts("# Model\n$J = w^2$\n# Slope\nFor the real $w$, $\\frac{dJ}{dw} = w$.") == ["wrong"]


def test_proofread_identifies_repairing_step():
    error, repair = [step for step in derivs.proofread(DIRECTORY / "sigmoid_zh.md") if not step]
    assert (error.line, error.repairs, repair.line, repair.repairs) == (6, None, 7, 6)


@pytest.mark.parametrize(
    ("text", "change"),
    [
        (r"$f(x) = (x+1)^2$. $f(x) = x^2 - 2x + 1$", "with the other sign before 2*x"),
        (r"$f(x) = (x+1)^2$. $f(x) = x^2 + x + 1$", "with x doubled"),
        (r"$\frac{d}{dx} (x^3 + x) = 3x + 1$", "with one x squared"),
        (r"$S = \sum_{i=0}^n a_i = \sum_{i=1}^n a_i$", "with i starting at 0"),
    ],
)
def test_proofread_names_correcting_edit(proofread_text, text, change):
    (step,) = proofread_text(text)
    assert (step.verdict, step.diagnosis.kind) == ("wrong", "term")
    assert step.reason == f"the right side would be true {change}"


def test_counterexample_reproduces_values(proofread_text):
    (step,) = proofread_text("Now $\\frac{d}{dx} x^3 = -3x^2$.")
    x = step.counterexample["x"]
    assert (step.line, step.column, step.diagnosis.kind) == (1, 23, "sign")
    assert step.values == pytest.approx((3 * x**2, -3 * x**2))
    assert (step.left, step.right) == ("d/dx[x^3]", "-3*x^2")


def test_proofread_names_missing_symmetry(proofread_text):
    (step,) = proofread_text(r"Let $A \in \mathbb{R}^{n \times n}$. Then $\nabla_x x^T A x = 2Ax$.")
    assert step.verdict == "wrong"
    assert "true if A were symmetric" in step.reason


def test_proofread_counts_notebook_lines_within_cells(proofread_text):
    cells = [
        nbformat.v4.new_markdown_cell("$f(x) = x^2$"),
        nbformat.v4.new_code_cell("print('$1 = 2$')"),
        nbformat.v4.new_markdown_cell("So\n\n$f'(x) = 3x$"),
    ]
    (step,) = proofread_text(nbformat.writes(nbformat.v4.new_notebook(cells=cells)), "page.ipynb")
    assert (step.cell, step.line, step.column, step.verdict) == (3, 3, 8, "wrong")
    assert step.location.endswith("page.ipynb:cell 3:3:8")


def test_proofread_skips_latex_comments_and_listings(proofread_text):
    text = r"""\documentclass{article}
\newcommand{\R}{\mathbb{R}} % $1 = 2$
\begin{document} It costs \$5, and \verb|$2 = 3$| is 100\% code.
\begin{verbatim} $3 = 4$ \end{verbatim}
    \begin{eqnarray*} f(x) &=& x^2 \\ % = 7
      f'(x) &=& 2x \\[2mm] &=& x + x + x \end{eqnarray*}
\end{document}"""
    assert list_line_verdicts(proofread_text(text, "page.tex")) == [(6, "verified"), (6, "wrong")]


def test_proofread_skips_code_prices_and_comments(proofread_text):
    text = """It costs $5 or $6, and `$1 = 2$` is code. <!-- $2 = 3$ -->

```sh
echo $a = $b; $4 = 5$
```

    $5 = 6$

For $20 you get $ (x+1)^2 = x^2 + 2x + 1 $.

```math
2 + 2 = 5
```

> $$ 3 \\cdot 3
> = 9 $$
"""
    assert list_line_verdicts(proofread_text(text)) == [(9, "verified"), (12, "wrong"), (16, "verified")]
