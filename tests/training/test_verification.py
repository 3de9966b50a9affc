"""Training verifies the gradient that it will use, and `derivs demo` shows the whole job."""

import re
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import derivs
from derivs import manual, manual_claims
from derivs.claims import claims_in
from derivs.cli import main
from tests.training.problems import make_gaussian

X, y = make_gaussian()


def compute_gradient(theta, X, y):
    return X.T @ (1 / (1 + np.exp(-X @ theta)) - y) / len(y)


def compute_bias_separately(theta, X, y):
    """Right only where the first column is ones."""
    error = expit(X @ theta) - y
    return np.append(error.mean(), X[:, 1:].T @ error / len(y))


@dataclass
class CountingGradient:
    """Unhashable, as every dataclass that can change is."""

    calls: int = 0

    def __call__(self, theta, X, y):
        self.calls += 1
        return manual.gradient(theta, X, y)


@pytest.mark.parametrize("method", ["newton", "batch", "sgd"])
@pytest.mark.parametrize("gradient", [compute_gradient, compute_bias_separately])
def test_train_accepts_correct_gradient(gradient, method):
    fit = derivs.train(X, y, method, l2=0.01, gradient=gradient)
    assert fit.theta == pytest.approx(derivs.train(X, y, l2=0.01).theta, abs=1e-4)


def test_train_runs_jax_gradient_in_float64(monkeypatch):
    monkeypatch.setattr(derivs, "verify", lambda *args, **options: None)  # it would compile for each shape
    gradient = jax.jit(lambda theta, X, y: X.T @ (jax.nn.sigmoid(X @ theta) - y) / len(y))
    assert derivs.train(X, y, gradient=gradient).theta == pytest.approx(derivs.train(X, y).theta, abs=1e-12)


def test_train_verifies_gradient_once():
    gradient, options = CountingGradient(), {"learning_rate": 0.1, "l2": 0.1, "max_iter": 5, "tol": 0}
    derivs.train(X, y, "batch", gradient=gradient, **options)
    assert gradient.calls > 100
    gradient.calls = 0
    derivs.train(X, y, "batch", gradient=gradient, **options)
    assert gradient.calls == 6


@pytest.mark.parametrize(
    "gradient",
    [
        lambda theta, X, y: compute_gradient(theta, X, y) * len(y),
        lambda theta, X, y: compute_gradient(theta, X, y)[1:],
        lambda theta, X, y: compute_gradient(theta, X[:1000], y[:1000]),
        lambda theta, X, y: compute_gradient(theta, X, y) + 0.01 * theta,
    ],
    ids=["sum", "no bias", "first rows only", "penalised"],
)
def test_train_rejects_wrong_gradient(gradient):
    with pytest.raises(derivs.VerificationError, match="WRONG"):
        derivs.train(X, y, gradient=gradient)


def test_train_does_not_cache_failed_verification():
    def compute_negated(theta, X, y):
        return -compute_gradient(theta, X, y)

    for _ in range(2):
        with pytest.raises(derivs.VerificationError, match="WRONG"):
            derivs.train(X, y, gradient=compute_negated)


def test_train_verifies_builtin_gradient(monkeypatch):
    right = manual.propagate

    def propagate(w, b, X, y):
        J, dw, db = right(w, b, X, y)
        return J, dw, 2 * db

    monkeypatch.setattr(manual, "propagate", propagate)
    with pytest.raises(derivs.VerificationError, match="WRONG"):
        derivs.train(X, y)


@settings(derandomize=True, deadline=None, max_examples=2)
@given(st.floats(0.1, 1))
def test_train_works_inside_property_test(l2):
    assert derivs.train(X, y, l2=l2, gradient=CountingGradient()).converged


def test_demo_verifies_and_trains():
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    opening = result.stdout.partition("\n2. ")[0]
    assert len(re.findall(r"verified  \S+ =", opening)) == len(claims_in(manual_claims))
    assert max(map(len, opening.splitlines())) <= 80 and opening.count("\n") < 24
    distances = re.findall(r"gap from .*: (\S+)", opening)
    assert len(distances) == 2
    assert np.array(distances, dtype=float).max() < 1e-4
    assert "WRONG" in result.stdout
    assert "Wolberg" in result.stdout
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", result.stdout)[1]) > 90


def test_demo_fails_on_wrong_formula(monkeypatch):
    monkeypatch.setattr(manual.l2_gradient, "__code__", (lambda w, l2: 2 * l2 * w).__code__)
    claims = [claim for name, claim in claims_in(manual_claims).items() if name.startswith(("l2", "sigmoid"))]
    monkeypatch.setattr(manual_claims, "__derivs_claims__", claims)
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Held-out" not in result.stdout
