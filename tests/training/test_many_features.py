"""Where a Hessian is expensive, Newton's method starts from its diagonal."""

import numpy as np
import pytest

import derivs
from derivs import manual
from derivs.trainer import ConvergenceWarning
from tests.training.problems import compute_loss, draw_labels, fit_peer, make_gaussian

ROWS, COLUMNS = 4000, 60


@pytest.mark.parametrize(("rows", "columns", "l2"), [(ROWS, COLUMNS, 0), (300, 300, 0.1), (100, 600, 0.01)])
def test_newton_avoids_full_hessian_for_independent_columns(rows, columns, l2, monkeypatch):
    X, y = make_gaussian(rows, columns)
    X = X * np.linspace(0.5, 2, columns) + 3
    seen, hessian = [], manual.hessian
    monkeypatch.setattr(manual, "hessian", lambda theta, X, y: seen.append(len(y)) or hessian(theta, X, y))
    fit = derivs.train(X, y, l2=l2)
    assert fit.converged
    assert sum(seen) < rows / 4
    assert np.all(np.diff(fit.history.loss) <= 1e-15)
    np.testing.assert_allclose(fit.weights, fit_peer(X, y, l2)[1:], atol=1e-6)


def test_newton_follows_direction_with_tiny_gradient():
    X, _ = make_gaussian(ROWS, COLUMNS)
    y = draw_labels(X, np.append(0.5, np.full(COLUMNS - 1, 0.1)))
    least = compute_loss(fit_peer(X, y), X, y)
    X[:, 0] = X[:, 1] + 2e-8 * X[:, 0]
    assert derivs.train(X, y).loss == pytest.approx(least, abs=1e-7)


def test_newton_counts_repeated_column():
    X, y = make_gaussian(ROWS, COLUMNS)
    fit = derivs.train(np.column_stack([X, X[:, 0]]), y)
    assert fit.redundant == 1
    assert fit.weights[0] == pytest.approx(fit.weights[-1])


@pytest.mark.parametrize("tol", [None, 0.1])
def test_newton_detects_one_sided_flag(tol):
    X, y = make_gaussian(ROWS, COLUMNS)
    X[:, 0] = y * (X[:, 0] > 0)
    with pytest.warns(ConvergenceWarning):
        assert derivs.train(X, y, tol=tol).status == "separable"


def test_newton_respects_max_iter():
    with pytest.warns(ConvergenceWarning):
        fit = derivs.train(*make_gaussian(ROWS, COLUMNS), max_iter=2)
    assert (fit.steps, fit.status) == (2, "unfinished")


def test_newton_recovers_when_diagonal_step_fails():
    X, y = make_gaussian(1500, 120)
    expected = derivs.train(np.delete(X, 17, axis=0), np.delete(y, 17))
    X[17, 0] = 1e20 * np.sign(expected.weights[0]) * (2 * y[17] - 1)
    assert derivs.train(X, y).theta == pytest.approx(expected.theta, abs=1e-5)
