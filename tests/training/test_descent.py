"""Batch and stochastic descent take the textbook's steps, and say how they ended."""

import numpy as np
import pytest

import derivs
from derivs import manual
from derivs.data import breast_cancer
from derivs.trainer import ConvergenceWarning
from tests.training.problems import compute_loss, make_gaussian, standardize

METHODS = ["newton", "batch", "sgd"]


def test_train_methods_reach_same_loss():
    X, y, _ = breast_cancer()
    newton, batch, sgd = (derivs.train(standardize(X), y, method, l2=1 / len(y)) for method in METHODS)
    assert batch.loss == pytest.approx(newton.loss, abs=1e-9)
    assert sgd.loss == pytest.approx(newton.loss, abs=1e-9)


@pytest.mark.parametrize("options", [{"method": "batch"}, {"method": "sgd", "batch_size": 10_000}])
def test_learning_rate_gives_textbook_update(options):
    X, y = make_gaussian()
    fit = derivs.train(X, y, learning_rate=0.3, l2=0.1, max_iter=5, tol=0, **options)
    theta = np.zeros(5)
    assert len(fit.history) == 6
    for recorded in fit.history.theta:
        assert recorded == pytest.approx(theta, abs=1e-14)
        theta = theta - 0.3 * (
            manual.gradient(theta, np.c_[np.ones(len(X)), X], y) + 0.1 * np.r_[0, theta[1:]]
        )


def test_sgd_updates_once_per_sample():
    X, y = np.array([[1.0], [2.0]]), np.array([0, 1])
    fit = derivs.train(X, y, "sgd", batch_size=1, learning_rate=0.5, l2=1e-12, max_iter=1, tol=0)
    ends = []
    for order in ([0, 1], [1, 0]):
        theta = np.zeros(2)
        for row in order:
            theta = theta - 0.5 * manual.gradient(theta, np.array([[1, X[row, 0]]]), y[[row]])
        ends.append(pytest.approx(theta))
    assert fit.theta in ends


@pytest.mark.parametrize("method", METHODS)
def test_history_records_loss_and_gradient_at_each_theta(method):
    X, y = make_gaussian()
    X, seen = X + np.array([0, 0, 0, 500]), []
    fit = derivs.train(X, y, method, l2=0.1, max_iter=2, tol=0, callback=lambda *step: seen.append(step))
    history, design = fit.history, np.c_[np.ones(len(X)), X]
    assert seen == list(enumerate(history.loss))
    assert history.loss[0] == pytest.approx(np.log(2))
    for theta, loss, norm in zip(history.theta, history.loss, history.gradient_norm, strict=True):
        assert loss == pytest.approx(compute_loss(theta, X, y, 0.1))
        assert norm == pytest.approx(
            np.linalg.norm(manual.gradient(theta, design, y) + 0.1 * np.r_[0, theta[1:]])
        )


def test_seed_sets_row_order():
    first, again, other = (
        derivs.train(*make_gaussian(), "sgd", max_iter=3, tol=0, seed=s) for s in (1, 1, 2)
    )
    assert np.array_equal(first.history.theta, again.history.theta)
    assert not np.allclose(first.theta, other.theta)


@pytest.mark.parametrize(("method", "rate"), [("batch", 20), ("batch", 1e4), ("sgd", 1e5), ("sgd", 1e300)])
@pytest.mark.parametrize("l2", [0, 0.01])
def test_descent_reports_divergence(method, rate, l2):
    with pytest.warns(ConvergenceWarning, match="diverged.*Lower the learning rate"):
        fit = derivs.train(*make_gaussian(), method, learning_rate=rate, l2=l2, max_iter=200)
    assert fit.status == "diverged"
    assert np.isfinite(fit.theta).all()


@pytest.mark.parametrize("method", ["batch", "sgd"])
@pytest.mark.parametrize("third", [0.0, 0.5], ids=["wholly", "with ties"])
def test_descent_detects_separation_despite_small_gradient(method, third):
    X = [[-1.0], [third], [0.5], [1.0]]
    with pytest.warns(ConvergenceWarning, match="separable"):
        derivs.train(X, [0, 0, 1, 1], method, tol=0.01)
    assert derivs.train(X, [1, 0, 0, 1], method, tol=0.01).converged


def test_descent_does_not_converge_early_in_tiny_units():
    X, y = make_gaussian()
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        derivs.train(X * 1e-9, y, "batch", learning_rate=1, max_iter=200)


@pytest.mark.parametrize("method", ["batch", "sgd"])
def test_descent_detects_separation_with_many_features(method):
    X, y = make_gaussian(1500, 210)
    options = {"method": method, "tol": 0.02, "batch_size": 500}
    assert derivs.train(X, y, **options).converged
    X[:, 0] = y * (X[:, 0] > 1)
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert derivs.train(X, y, **options).status == "separable"


def test_descent_decides_separation_beyond_newton_feature_limit():
    X, y = make_gaussian(20, 20_000)
    options = {"method": "batch", "max_iter": 1, "tol": 0}
    assert derivs.train(np.r_[X, X], np.r_[y, 1 - y], **options).status != "separable"
    with pytest.warns(ConvergenceWarning, match="separable"):
        derivs.train(np.r_[X, X[:1]], np.r_[y, 1 - y[:1]], **options)
