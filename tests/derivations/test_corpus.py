"""Short derivations on many topics, and true lines in loose notation. Both sets are model-labelled."""

import re
from pathlib import Path

import nbformat
import pytest


def read_sections(file, mark):
    text = (Path(__file__).parent / file).read_text("utf-8")
    _, *parts = re.split(rf"^{mark} (.*)\n", text, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


DOCUMENTS = read_sections("corpus.txt", "@@")
UNDECIDED = ("softplus_identity.md", "trace_ls.md")  # one step each: an inverse function, an undefined J
IDENTITIES = {
    title: lines.strip().splitlines() for title, lines in read_sections("identities.txt", "##").items()
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_proofread_reports_first_false_line(proofread_text, name):
    cells = DOCUMENTS[name].split("----\n")
    marked = [
        (k + 1, cell.count("\n", 0, cell.index("⚑")) + 1) for k, cell in enumerate(cells) if "⚑" in cell
    ]
    cells = [cell.replace("⚑", "") for cell in cells]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_markdown_cell, cells)))
    steps = proofread_text(nbformat.writes(notebook) if name.endswith(".ipynb") else cells[0], name)
    assert [(step.cell or 1, step.line) for step in steps if step.verdict == "wrong"][:1] == marked, str(
        steps
    )
    undecided = [step for step in steps if step.verdict == "inconclusive"]
    assert len(steps) > len(undecided) == (name in UNDECIDED)


@pytest.mark.parametrize("text", IDENTITIES["verified"])
def test_proofread_verifies_identity(proofread_text, text):
    assert proofread_text(text).exit_status(strict=True) == 0, str(proofread_text(text))


@pytest.mark.parametrize("text", IDENTITIES["not reported"])
def test_proofread_does_not_report_undecidable_identity(proofread_text, text):
    assert all(step or (step.verdict == "inconclusive" and step.reason) for step in proofread_text(text)), (
        str(proofread_text(text))
    )
