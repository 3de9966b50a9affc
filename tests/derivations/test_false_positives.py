"""No false positives: what is not a claim is not a step, and what is not understood is inconclusive."""

import pytest

from derivs import InputError

NOT_STEPS = [
    r"$z = wx + b$ and $\hat y = a = \sigma(z)$",
    r"$\theta = \theta - \alpha g$, $w \leftarrow w - g$, $b := b - g$, $J += x$",
    r"$\theta^{(t+1)} = \theta^{(t)} - \alpha g$",
    r"$f(x) = x^2 - x$, so we set $f'(x) = 0$, and $2x = 1$, and $x = 1/2$.",
    r"Suppose that $Av = \lambda v$, with $\sum_i p_i = 1$ and $U^TU = I$, for $i = 1, \dots, n$.",
    r"$w(t+1) = w(t) - \eta g$ and $\hat\theta = \arg\min_\theta J$, so $\hat\theta = 2x$",
    r"$J = x^2 + y$. Hence, if we divide by $y$, $J = x^2/y + 1$.",
    r"$J = x^2$. With a penalty, $J = x^2 + \lambda w^2$.",
    r"$x = (x_1, \dots, x_n)$, $e^x \approx 1 + x$ and $p \propto e^{-x}$",
]
# A document, a phrase of the reason, and a declaration with which it is verified.
UNDECIDED = [
    (r"$L = (a - y)^2$, $\frac{dL}{dw} = 2(a-y)x$", "depends on w", "a = wx"),
    (r"$g'(z) = g(z)(1 - g(z))$", "nothing defines g", r"g(z) = 1/(1+e^{-z})"),
    (
        r"$\frac{d}{dx} log_sigmoid(x) = 1/(1+e^x)$",
        "defines log_sigmoid",
        r"log_sigmoid(x) = -\log(1+e^{-x})",
    ),
    (r"$S = p \sum_i t_i - t_j = p - t_j$", "t: simplex", "t: simplex"),
    (r"$\nabla_x x^T \Sigma x = 2 \Sigma x$", "Σ: symmetric", r"\Sigma: symmetric"),
    (r"$y = wx$, $E = (y - w)^2$, $\frac{\partial E}{\partial w} = -2(y - w)$", "fixed", "y: constant"),
    (r"$f(x) = \max(0, x)$ and $f'(x) = x^0$", "some regions", "x > 0"),
    (r"$\log\frac{p}{1-p} = z$ and $q = \frac{1}{1+e^{-z}} = r + 0$", "nothing ties r", "r = p"),
]


@pytest.mark.parametrize("text", NOT_STEPS)
def test_proofread_skips_definitions_updates_and_conditions(proofread_text, text):
    assert len(proofread_text(text)) == 0, str(proofread_text(text))


@pytest.mark.parametrize(("text", "reason", "declaration"), UNDECIDED)
def test_proofread_decides_step_after_declaration(proofread_text, list_verdicts, text, reason, declaration):
    (step,) = proofread_text(text)
    assert step.verdict == "inconclusive"
    assert reason in step.reason
    assert list_verdicts(f"<!-- derivs: {declaration} -->\n{text}") == ["verified"]


@pytest.mark.parametrize(
    "text",
    [
        r"$Av = \lambda v$",
        r"$x^2 = 2x + 3$",
        r"$f_t = \tanh(a)$, $c_t = f_t c_{t-1}$, $\frac{\partial c_t}{\partial a} = c_{t-1}(1-f_t^2)$",
        r"$\frac{d}{dx} \mathrm{gd}\, x = \mathrm{sech}\, x$",
        r"$f(x) = \text{arccot}^2 x$, $f'(x) = -\frac{2\,\text{arccot}\,x}{1+x^2}$",
        r"$f(x) = \text{Ei}\, x$, $f'(x) = e^x/x$",
        r"$\frac{d}{dx} exp10(x) = 10^x \ln 10$",
        r"$V = \mathbb{E}[(x - \mu)^2] = \mathbb{E}[x^2] - \mu^2$",
        r"$\ell = -\frac{(x-\mu)^2}{2} - \log Z = -\frac{(x-\mu)^2}{2}$, up to a constant",
        r"$\frac{\partial a}{\partial z} = \mathrm{ReLU}'(z)$",
        r"$\sigma = \sqrt{q}$ and $\mathbf{dq} = \mathbf{dr} \odot q / \sigma$, $uq = q + u\sigma$",
        r"$S = \sum_i x_i = \sum_{i \in A} x_i + \sum_{i \in B} x_i$",
        r"If $a^2 + b^2 = 1$, then $N = (a + b)^2 = 1 + 2ab$.",
        r"$f(x) = x^3$, $f'(x) = 3 \quad x^2$",
        r"$w_i = e^{x_i}$ and $J = \sum_i w_i x_i^2$. In matrix form, $J = x^T W x$.",
        r"$\hat w = argmin_w \frac12 (w - y)^2 = argmin_w (w - y)^2$",
        r"$y_k = z_k^2$ and $\frac{\partial y_{k=i}}{\partial z_i} = 2z_{k=i}$",
        r"$o_j = \tanh u_j$, $u_k = \sum_j w_{kj} o_j$, $\frac{\partial u_k}{\partial o_j} = w_{kj}$",
        r"$c = 0.33 \cdot 3 + 0.67 \cdot 3.01 = 2.98$",
    ],
)
def test_proofread_does_not_report_possibly_true_step(proofread_text, text):
    assert all(step.verdict != "wrong" for step in proofread_text(text)), str(proofread_text(text))
    assert all(step.reason for step in proofread_text(text) if not step)


def test_proofread_continues_after_parse_error(list_verdicts):
    text = r"$$f(x) = x^2 = \frobnicate{x} = (x \\ f'(x) = 3x$$"
    assert list_verdicts(text) == ["inconclusive", "inconclusive", "wrong"]


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("Let $A$ be symmetric.", "verified"),
        ("设 $A$ 是对称矩阵。", "verified"),
        ("Sei $A$ eine symmetrische Matrix.", "verified"),
        ("Let $A = A^T$.", "verified"),
        ("All matrices here are symmetric.", "verified"),
        ("The matrix $A$ need not be symmetric.", "wrong"),
        ("The result is symmetric.", "wrong"),
        ("Some matrices are symmetric, but let $A$ be an arbitrary matrix.", "wrong"),
        ("Let $B$ be symmetric, and $A$ any matrix.", "wrong"),
    ],
)
def test_proofread_attaches_keywords_to_their_symbol(list_verdicts, words, verdict):
    assert list_verdicts(words + "\n\n" + r"$$\nabla_x x^T A x = 2Ax$$")[-1] == verdict


def test_proofread_sums_repeated_index_only_if_declared(list_verdicts):
    text = r"$f = \sum_i a_i x_i^2$, $\sum_j x_j \frac{\partial f}{\partial x_j} = 2 a_i x_i^2$"
    assert list_verdicts(text) == ["wrong"]
    assert list_verdicts("<!-- derivs: einstein -->" + text) == ["verified"]


def test_proofread_enforces_declared_layout(list_verdicts):
    text = r"$\nabla_X \mathrm{tr}(AX) = A$"
    assert list_verdicts(text) == ["verified"]
    assert list_verdicts("<!-- derivs: denominator layout -->" + text) == ["wrong"]


def test_proofread_enforces_layout_shown_by_formula(list_verdicts):
    entry = r"$(\nabla_X f)_{ij} = \frac{\partial f}{\partial X_{ij}}$. "
    assert list_verdicts(entry + r"$\nabla_X \mathrm{tr}(AX) = A$")[-1] == "wrong"


def test_slip_mark_passes_only_if_error_is_detected(proofread_text):
    caught = proofread_text("<!-- derivs: slip -->\n$$\\frac{d}{dx} x^2 = x = 2x$$")
    assert [(step.verdict, step.failed) for step in caught] == [("wrong", False)] * 2
    assert caught.exit_status(strict=True) == 0
    for missed in ("$\\frac{d}{dx} x^2 = 2x$", "$z = x$", "No formula."):
        assert proofread_text("<!-- derivs: slip -->\n" + missed).exit_status() == 1


def test_slip_mark_covers_one_error(proofread_text):
    steps = proofread_text("% derivs: slip\n\\[ \\frac{d}{dx} x^2 = x = 3x \\]", "page.tex")
    assert [step.failed for step in steps] == [False, True]


def test_marks_override_role(list_verdicts):
    assert list_verdicts("$x^2 = 2x + 3$ <!-- derivs: claim -->") == ["wrong"]
    for mark in ("condition", "skip"):
        assert list_verdicts(f"$\\frac{{d}}{{dx}} x^2 = x$ <!-- derivs: {mark} -->") == []


@pytest.mark.parametrize("comment", ["slipp", "A: symetric", "x + 1: vector", r"f(x) = \oops"])
def test_proofread_rejects_invalid_comment(proofread_text, comment):
    with pytest.raises(InputError, match=r"page\.md, line 2: in the derivs comment"):
        proofread_text(f"\n<!-- derivs: {comment} -->")
