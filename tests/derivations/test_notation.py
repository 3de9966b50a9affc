"""Each kind of notation: the correct document is verified, and every planted error is detected."""

import re
from pathlib import Path

import pytest

_, *SECTIONS = re.split(
    r"^## (.*)\n", (Path(__file__).parent / "notation.txt").read_text("utf-8"), flags=re.M
)
DOCUMENTS = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))
PLACEHOLDER = re.compile("«(.*?)»")


def fill_correct(text):
    return PLACEHOLDER.sub(lambda placeholder: placeholder[1].split("¦")[0], text)


def iterate_planted_errors():
    for title, document in DOCUMENTS.items():
        for placeholder in PLACEHOLDER.finditer(document):
            for error in placeholder[1].split("¦")[1:]:
                text = (
                    fill_correct(document[: placeholder.start()])
                    + error
                    + fill_correct(document[placeholder.end() :])
                )
                yield pytest.param(
                    text, document.count("\n", 0, placeholder.start()) + 1, id=f"{title}: {error}"
                )


@pytest.mark.parametrize("title", DOCUMENTS)
def test_proofread_verifies_correct_document(proofread_text, title):
    steps = proofread_text(fill_correct(DOCUMENTS[title]))
    assert steps.exit_status(strict=True) == 0, str(steps)


@pytest.mark.parametrize(("text", "line"), list(iterate_planted_errors()))
def test_proofread_reports_planted_error_first(proofread_text, text, line):
    steps = proofread_text(text)
    assert [step.line for step in steps if step.verdict == "wrong"][:1] == [line], str(steps)
