"""The course is proofread strictly, tied to `manual`, and illustrated by the product."""

import re
import runpy
from pathlib import Path

import pytest

import derivs
from derivs import manual

NOTES = Path(__file__).parents[2] / "notes"
COURSE = sorted(NOTES.glob("[0-9]_*.md"))
SAMPLE = r"\begin{pmatrix} w_1 \\ w_2 \end{pmatrix}", "b", r"\begin{pmatrix} x_1 \\ x_2 \end{pmatrix}", "y"
DATA = r"\theta", "X", "y"


def make_weight_derivative(index):
    return lambda w, b, x, y: manual.sample_weight_gradient(w.ravel(), b, x.ravel(), y)[index]


def compute_bias_derivative(w, b, x, y):
    return manual.sample_bias_gradient(w.ravel(), b, x.ravel(), y)


TIES = [
    ("1_sigmoid.md", r"\sigma(z)", manual.sigmoid, ["z"]),
    ("1_sigmoid.md", r"\sigma'(z)", manual.sigmoid_derivative, ["z"]),
    ("2_cost.md", "L(a, y)", manual.loss, ["a", "y"]),
    ("2_cost.md", r"P(\theta)", manual.likelihood, DATA),
    ("2_cost.md", r"J(\theta)", manual.cost, DATA),
    ("3_one_sample.md", r"\frac{\partial L}{\partial a}", manual.loss_derivative, ["a", "y"]),
    ("3_one_sample.md", r"\frac{\partial L}{\partial z}", manual.logit_loss_derivative, ["z", "y"]),
    ("3_one_sample.md", r"\frac{\partial L}{\partial w_1}", make_weight_derivative(0), SAMPLE),
    ("3_one_sample.md", r"\frac{\partial L}{\partial w_2}", make_weight_derivative(1), SAMPLE),
    ("3_one_sample.md", r"\frac{\partial L}{\partial b}", compute_bias_derivative, SAMPLE),
    ("4_many_samples.md", r"\frac{\partial J}{\partial \theta_j}", manual.gradient_loop, DATA),
    ("4_many_samples.md", r"\nabla_\theta J", manual.gradient, DATA),
    ("5_descent.md", "J", manual.cost, DATA),
    ("5_descent.md", r"\nabla_\theta J", manual.gradient, DATA),
    ("7_slips.md", r"\sigma'(z)", manual.sigmoid_derivative, ["z"]),
]


def rewrite_note(note, directory, pattern, replacement):
    """A copy of the note, with each match of the pattern replaced."""
    text, changes = re.subn(pattern, replacement, note.read_text("utf-8"))
    assert changes
    (directory / note.name).write_text(text, "utf-8")
    return directory / note.name


def test_index_lists_all_notes():
    listed = re.findall(r"\((\d_\w+\.md)\)", (NOTES / "README.md").read_text("utf-8"))
    assert listed == [note.name for note in COURSE] and len(COURSE) == 7


@pytest.mark.parametrize("note", COURSE, ids=lambda note: note.stem)
def test_proofread_verifies_every_step(note):
    steps = derivs.proofread(note)
    assert steps.exit_status(strict=True) == 0, str(steps)


@pytest.mark.parametrize("note", COURSE[:6], ids=lambda note: note.stem)
def test_proofread_finds_planted_error(note, tmp_path):
    last = r"(?s)\A(.*\n[^\n>.]*(?:\$\$[^\n$]*|&)= )"  # the last = of the displayed formulas
    assert derivs.proofread(rewrite_note(note, tmp_path, last, r"\g<1>1 + ")).exit_status(strict=True) != 0


def test_proofread_finds_unmarked_deliberate_errors(tmp_path):
    marked = [step.line for step in derivs.proofread(COURSE[-1]) if step.deliberate]
    unmarked = derivs.proofread(rewrite_note(COURSE[-1], tmp_path, "<!-- derivs: slip -->", ""))
    assert [step.line for step in unmarked if step.verdict == "wrong"] == marked
    assert len(marked) == 9


@pytest.mark.parametrize(("note", "left", "function", "arguments"), TIES)
def test_final_formulas_match_manual(note, left, function, arguments):
    step = derivs.check_formula(NOTES / note, left, function, *arguments)
    assert step, str(step)
    planted = derivs.check_formula(NOTES / note, left, lambda *values: 1.001 * function(*values), *arguments)
    assert planted.verdict == "wrong"


def test_draw_writes_exactly_the_linked_pictures(tmp_path):
    runpy.run_path(str(NOTES / "draw.py"))["draw_pictures"](tmp_path)
    shown = {name for note in COURSE for name in re.findall(r"\(pictures/(.+?)\)", note.read_text("utf-8"))}
    assert (
        shown
        == {file.name for file in tmp_path.iterdir()}
        == {file.name for file in NOTES.glob("pictures/*")}
    )
    for graph in tmp_path.glob("*.svg"):
        assert graph.read_text("utf-8") == (NOTES / "pictures" / graph.name).read_text("utf-8")
