"""The formulas keep their digits in the tails, judged by the textbook forms in high precision."""

import mpmath
import numpy as np
import pytest

from derivs import manual

LOGITS = [-1000.0, -700.0, -40.0, -1.0, -1e-9, 0.0, 1e-9, 1.0, 40.0, 700.0, 1000.0]


def compute_reference(z, y):
    with mpmath.workdps(600):
        a = 1 / (1 + mpmath.exp(-z))
        loss = -y * mpmath.log(a) - (1 - y) * mpmath.log(1 - a)
        return [float(value) for value in (a, a * (1 - a), loss, a - y)]


def approx_exact(value):
    return pytest.approx(value, rel=1e-15, abs=0)


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize("z", LOGITS)
def test_formulas_keep_full_precision(z, y):
    a, derivative, loss, dz = compute_reference(z, y)
    problem = np.array([z]), np.ones((1, 1)), np.array([y])
    assert manual.sigmoid(z) == approx_exact(a)
    assert manual.sigmoid_derivative(z) == approx_exact(derivative)
    assert manual.cost(*problem) == approx_exact(loss)
    assert manual.log_likelihood(*problem) == approx_exact(-loss)
    assert manual.gradient(*problem) == approx_exact([dz])
    assert manual.hessian(*problem)[0] == approx_exact([derivative])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_formulas_accept_any_label_dtype(dtype):
    theta, X, y = np.array([0.5, -1.0]), np.array([[1.0, 2.0], [1.0, -3.0]]), np.array([0.0, 1.0])
    for formula in (manual.cost, manual.gradient, manual.likelihood, manual.log_likelihood):
        assert formula(theta, X, y.astype(dtype)) == approx_exact(formula(theta, X, y))
    assert manual.loss(0.25, y.astype(dtype)) == approx_exact([-np.log(0.75), -np.log(0.25)])
    assert manual.loss_derivative(0.25, y.astype(dtype)) == approx_exact([4 / 3, -4])


def test_formulas_return_scalars_for_scalars():
    values = [manual.sigmoid(0.5), manual.sigmoid_derivative(0.5)]
    values += [manual.logit_loss(0.5, 1), manual.logit_loss_derivative(0.5, 1)]
    assert all(isinstance(value, float) for value in values)
