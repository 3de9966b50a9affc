"""LaTeX projects: includes, root files, macros, and the position at which each step was typed."""

from pathlib import Path

import pytest

import derivs
from derivs import InputError

CLASS = "\\documentclass{article}\n"
MACRO = r"\newcommand{\slope}{\frac{d}{dx}}"
STEP = r"\[ \slope x^2 = 2x \]"


def list_positions(path):
    return [(Path(step.file).name, step.line, step.column, step.verdict) for step in derivs.proofread(path)]


@pytest.fixture
def root_file(write_document):
    write_document(MACRO, "book/notation.sty")
    write_document(f"Text.\n{STEP}", "book/chapters/one.tex")
    text = CLASS + "\\usepackage{amsmath,notation}\n\\include{chapters/one}\n$\\slope x^3 = 3x$"
    return write_document(text, "book/main.tex")


def test_proofread_reports_file_of_included_step(root_file):
    assert list_positions(root_file) == [("one.tex", 2, 15, "verified"), ("main.tex", 4, 13, "wrong")]


def test_proofread_finds_root_of_chapter(root_file):
    assert list_positions(root_file.parent / "chapters/one.tex") == [("one.tex", 2, 15, "verified")]


@pytest.mark.parametrize(
    ("preamble", "formula"),
    [
        (r"\newcommand{\pow}[2][2]{#2^{#1}}", r"\[ \pow{x} x = \pow[3]{x} \]"),
        (r"\DeclarePairedDelimiter{\size}{\lvert}{\rvert}", r"\[ \size*{x}^2 = \size[\big]{x^2} \]"),
        (r"\DeclarePairedDelimiterX{\both}[2]{(}{)}{#1 + #2}", r"\[ \both{a}{b}^2 = a^2 + 2ab + b^2 \]"),
        (r"\NewDocumentCommand{\sq}{s O{2} m}{\IfBooleanT{#1}{-}#3^{#2}}", r"\[ \sq*{x} x = -\sq[3]{x} \]"),
        (r"\def\be{\begin{equation}} \def\ee{\end{equation}}", r"\be (x+1)^2 = x^2 + 2x + 1 \ee"),
        (r"\newenvironment{eq}{\[}{\]}", r"\begin{eq} (x+1)^2 = x^2 + 2x + 1 \end{eq}"),
        (r"\let\oldsin\sin \renewcommand{\sin}{2\oldsin}", r"\[ \frac{d}{dx} (\sin x) = 2 \cos x \]"),
        (r"\usepackage{physics}", r"\[ \pdv[2]{x} (x^3 y) = \pdv{(3 x^2 y)}{x} \]"),
        (r"\usepackage{bm}", r"\[ \nabla_{\bm x} \norm{\bm x}^2 = 2 \bm x \]"),
        ("\\newcommand{\\half}{% a comment\n\\frac12}", r"\[ \frac{d}{dx} (\half x^2) = x \]"),
    ],
)
def test_proofread_expands_macro(list_verdicts, preamble, formula):
    assert list_verdicts(f"{CLASS}{preamble}\n{formula}", "main.tex") == ["verified"]


def test_proofread_locates_step_inside_macro_argument(write_document):
    text = CLASS + "\\newcommand{\\eq}[1]{\\[#1\\]}\n\\eq{(x+1)^2\n  = x^2 + 2x + 1}"
    assert list_positions(write_document(text, "main.tex")) == [("main.tex", 4, 3, "verified")]


@pytest.mark.parametrize("name", ["../outside", "{outside}", "link", ".hidden/macros"])
def test_proofread_does_not_read_outside_project(write_document, tmp_path, name):
    outside = write_document(MACRO + STEP, "outside.tex")
    write_document(MACRO + STEP, "paper/.hidden/macros.tex")
    (tmp_path / "paper/link.tex").symlink_to(outside)
    text = CLASS + rf"\input{{{name.format(outside=outside)}}}" + STEP
    (step,) = derivs.proofread(write_document(text, "paper/main.tex"))
    assert step.verdict == "inconclusive"


def test_proofread_reads_parent_directory_of_work_tree(write_document, tmp_path):
    (tmp_path / ".git").mkdir()
    write_document(MACRO, "macros.tex")
    assert derivs.proofread(write_document(CLASS + r"\input{../macros}" + STEP, "paper/main.tex"))


def test_proofread_refuses_include_cycle(write_document):
    write_document(r"\input{main}", "other.tex")
    with pytest.raises(InputError, match="includes itself"):
        derivs.proofread(write_document(CLASS + r"\input{other}", "main.tex"))


def test_proofread_refuses_exponential_includes(write_document, monkeypatch):
    monkeypatch.setattr("derivs.derivations.sources.loading.MAX_INCLUDES", 50)
    for level in range(12):
        write_document(rf"\input{{{level + 1}}}" * 3, f"{level}.tex")
    with pytest.raises(InputError, match="limit of 50 files"):
        derivs.proofread(write_document(CLASS + r"\input{0}", "main.tex"))


@pytest.mark.parametrize("definition", [r"\def\a{\a}", r"\def\a#1{#1\a{#1#1}}"])
def test_proofread_refuses_runaway_macro(proofread_text, definition):
    refused, following = proofread_text(CLASS + definition + r"$x + 0 = \a x$ and $2 + 2 = 4$", "main.tex")
    assert "expansion limit" in refused.reason
    assert following.verdict == "verified"
