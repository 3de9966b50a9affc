"""A verified step is sensitive to its terms, and a wrong step is corroborated."""

import pytest

from derivs.derivations.proofreading import INTERNAL_ERROR, Proofreader, proofread


@pytest.mark.parametrize(
    "text",
    [
        r"$$\frac{d}{dx} \sqrt{x^2} = 1$$",
        r"$$\frac{d}{dx} \min(\max(x, 0), 600) = \mathbb{1}[x > 0]$$",
        r"$$\frac{d}{dx} \max(2x, 7) = 2 \cdot \mathbb{1}[x > 7]$$",
        r"$c = 2t$. $$\frac{\partial c}{\partial x} u + v = \frac{\partial c}{\partial x} w + v$$",
    ],
)
def test_proofread_does_not_verify_partly_true_step(list_verdicts, text):
    assert list_verdicts(text) in (["wrong"], ["inconclusive"])


def test_proofread_samples_every_class_of_one_hot_label(list_verdicts):
    text = r"Let $y \in \mathbb{R}^6$ be one-hot. $S = \sum_{j=1}^6 y_j o_j = \sum_{j=1}^5 y_j o_j - y_6 o_6$"
    assert list_verdicts(text) == ["wrong"]


def test_proofread_reports_edit_in_details(proofread_text):
    (step,) = proofread_text(r"$V = \mathbb{E}[(X + c)^2] = \mathbb{E}[X^2] - 2c\mathbb{E}[X] + c^2$")
    assert step.verdict == "wrong"
    assert step.diagnosis.details == {"side": "right", "old": "E[X^2] - 2*c*E[X]", "new": "E[X^2] + 2*c*E[X]"}


@pytest.mark.parametrize(
    "text",
    [
        "# Fit\n$J = w^2$, or else $J = w^2/2$.\n## Later\n$\\frac{dJ}{dw} = 4w$",
        r"$V = \mathbb{E}[XY] = \mathbb{E}[X] \mathbb{E}[Y]$",
        r"$V = \mathbb{E}[f(x)] + \mathbb{E}[\epsilon] = \mathbb{E}[f(x)]$",
        r"$\pi = \frac{N_1}{N} = \frac{N_1}{N_1 + N_2}$",
        r"$$\frac{da}{dz} = a(1 - a)$$",
        "$$w x + b = 1$$\n$$w x + b = -1$$",
    ],
    ids=[
        "stale definition",
        "independence",
        "zero mean",
        "numbered names",
        "undefined",
        "parallel equations",
    ],
)
def test_proofread_does_not_report_uncorroborated_mismatch(list_verdicts, text):
    assert "wrong" not in list_verdicts(text)


def test_proofread_reports_dropped_term_that_next_step_restores(proofread_text):
    text = r"$$V = \mathbb{E}[(X + Y)^2] = \mathbb{E}[X^2] + \mathbb{E}[Y^2] = \mathbb{E}[X^2 + 2XY + Y^2]$$"
    assert [(step.verdict, step.repairs) for step in proofread_text(text)] == [("wrong", None), ("wrong", 1)]


def test_proofread_ignores_unparsed_definition_that_step_does_not_need(list_verdicts):
    text = r"$u = \frobnicate{x}$. $$S = (u + 1)^2 = u^2 + 2u + 1 = u (u - 2) + 1$$"
    assert list_verdicts(text) == ["verified", "wrong"]


def test_proofread_uses_earlier_result(proofread_text):
    text = "$$\\frac{da}{dz} = a(1-a)$$\n$$g = \\frac{1}{a} \\frac{da}{dz} = 1 - a$$"
    assert [step.reason for step in proofread_text(text) if step] == ["given the result on line 1"]


def test_proofread_uses_stated_condition(proofread_text):
    (step,) = proofread_text(r"If $a^2 + b^2 = 1$, then $N = (a + b)^2 = 1 + 2ab$.")
    assert (step.verdict, step.reason) == ("verified", "given the equation on line 1")


def test_proofread_confines_internal_error_to_one_chain(write_document, monkeypatch):
    check_chain = Proofreader.check_chain
    monkeypatch.setattr(
        Proofreader,
        "check_chain",
        lambda self, links: check_chain(self, links if links[0].chain.number else None),
    )
    first, second = proofread(write_document(r"$\frac{d}{dx} x^2 = 2x$ and $\frac{d}{dx} x^3 = 3x^2$"))
    assert first.reason.startswith(INTERNAL_ERROR)
    assert second.verdict == "verified"
