"""A formula in a document against a Python function."""

import numpy as np
import pytest

from derivs import InputError, check_formula

DOCUMENT = r"""Let $X \in \mathbb{R}^{m \times n}$ have the rows $x^{(i)}$,
with $y \in \mathbb{R}^m$ and $\theta \in \mathbb{R}^n$.
$$J(\theta) = \frac{1}{2m} \sum_{i=1}^m (\theta^T x^{(i)} - y^{(i)})^2$$
$$\frac{\partial J}{\partial \theta_j} = \frac1m \sum_{i=1}^m (\theta^T x^{(i)} - y^{(i)}) x^{(i)}_j$$
$$\nabla J = \frac1m X^T(X\theta - y) = 0$$
With $a = 1/(1+e^{-z})$, $\frac{da}{dz} = a(1-a)$.
"""
DATA = (r"\theta", "X", "y")


def compute_gradient(theta, X, y):
    return X.T @ (X @ theta - y) / len(y)


@pytest.mark.parametrize(
    ("left", "function", "arguments"),
    [
        (r"J(\theta)", lambda theta, X, y: np.mean((X @ theta - y) ** 2) / 2, DATA),
        (r"\nabla J", compute_gradient, DATA),
        (r"\frac{\partial J}{\partial \theta_j}", compute_gradient, DATA),
        ("da/dz", lambda a: a * (1 - a), ["a"]),
        ("da/dz", lambda z: 0.25 / np.cosh(z / 2) ** 2, ["z"]),
    ],
)
def test_check_formula_verifies_code_and_detects_sign(write_document, left, function, arguments):
    step = check_formula(write_document(DOCUMENT), left, function, *arguments)
    assert step, str(step)
    negated = check_formula(write_document(DOCUMENT), left, lambda *values: -function(*values), *arguments)
    assert (negated.verdict, negated.diagnosis.kind, negated.line) == ("wrong", "sign", step.line)


def test_check_formula_detects_wrong_size(write_document):
    step = check_formula(
        write_document(DOCUMENT),
        r"\nabla J",
        lambda t, X, y: compute_gradient(t, X, y) * len(y) / len(t),
        *DATA,
    )
    assert step.verdict == "wrong"


def test_check_formula_reports_exception(write_document):
    step = check_formula(write_document(DOCUMENT), r"\nabla J", compute_gradient, "X")
    assert not step
    assert "TypeError" in step.reason


@pytest.mark.parametrize(
    ("left", "function", "argument", "cause"),
    [
        ("K", compute_gradient, "X", r"no formula that starts `K =`.*J\(θ\)"),
        ("(", compute_gradient, "X", "cannot read"),
        ("a", 3, "X", "callable"),
        ("a", compute_gradient, np.ones(2), "as text"),
    ],
)
def test_check_formula_names_cause_of_bad_input(write_document, left, function, argument, cause):
    with pytest.raises(InputError, match=cause):
        check_formula(write_document(DOCUMENT), left, function, argument)
