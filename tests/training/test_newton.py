"""Newton's method finds the optimum of raw and awkward data, and says when there is none."""

import numpy as np
import pytest
from sklearn import datasets

import derivs
from derivs.data import breast_cancer
from derivs.trainer import ConvergenceWarning
from tests.training.problems import compute_loss, draw_labels, fit_peer, make_gaussian


def load_wine():
    X, y = datasets.load_wine(return_X_y=True)
    return X, y == 1


def load_iris():
    X, y = datasets.load_iris(return_X_y=True)
    return X[50:], y[50:] == 2


@pytest.mark.parametrize(("load", "l2"), [(breast_cancer, 1 / 569), (load_wine, 0.01), (load_iris, 0.0)])
def test_newton_matches_scikit_learn_on_raw_data(load, l2):
    X, y, *_ = load()
    fit = derivs.train(X, y, l2=l2)
    assert fit.converged
    assert fit.theta == pytest.approx(fit_peer(X, y, l2), rel=0, abs=1e-6)


def test_breast_cancer_matches_scikit_learn_copy():
    X, y, names = breast_cancer()
    original = datasets.load_breast_cancer()
    assert np.array_equal(X, original.data)
    assert np.array_equal(y, 1 - original.target)
    assert names == [name.replace(" ", "_") for name in original.feature_names]


SAME_MODEL = {
    "tiny and huge units": lambda X: X * [1e-100, 1e-8, 1e8, 1e100],
    "timestamps": lambda X: X + np.array([1.7e9, 0, -1e6, 300]),
    "repeated": lambda X: np.c_[X, X[:, 0], -3 * X[:, 1]],
    "a total of offset columns": lambda X: np.c_[X + 1e6, (X + 1e6).sum(axis=1)],
    "nearly collinear": lambda X: np.c_[X[:, :3], X[:, 0] + 1e-7 * X[:, 3]],
    "constants": lambda X: np.c_[X, np.zeros(len(X)), np.ones(len(X)), np.full(len(X), 1e9 + 0.1)],
    "constant but for rounding": lambda X: np.c_[X, (X[:, 0] + 0.3) - X[:, 0]],
    "columns contiguous": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("rows", [400, 30_000])
@pytest.mark.parametrize("change", SAME_MODEL)
def test_newton_is_invariant_to_column_transforms(change, rows):
    X, y = make_gaussian(rows)
    theta, changed = fit_peer(X, y), SAME_MODEL[change](X)
    fit = derivs.train(changed, y, tol=1e-7)
    assert fit.converged
    assert fit.redundant == changed.shape[1] - X.shape[1]
    assert fit.probability(changed) == pytest.approx(
        derivs.manual.sigmoid(X @ theta[1:] + theta[0]), abs=1e-6
    )


def test_newton_splits_duplicate_weight_and_zeroes_constant():
    X, y = make_gaussian()
    fit, theta = derivs.train(np.c_[X, X[:, 0], np.full(len(X), 7.0)], y), fit_peer(X, y)
    assert fit.theta == pytest.approx([theta[0], theta[1] / 2, *theta[2:], theta[1] / 2, 0], abs=1e-9)
    assert "2 could be left out" in fit.message


def test_newton_is_invariant_to_twelve_digit_offset():
    X, y = make_gaussian()
    whole = np.round(4 * X)
    assert derivs.train(whole + 1e12, y).weights == pytest.approx(fit_peer(whole, y)[1:], abs=1e-9)


def test_newton_fits_uncentered_polynomial():
    t = np.random.default_rng(0).uniform(-15, 15, (500, 1))
    y, powers = draw_labels(t, [0.1]), np.arange(1, 4)
    best = compute_loss(fit_peer(t**powers, y), t**powers, y)
    assert derivs.train((t + 2000) ** powers, y).loss == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("size", [1e6, 1e12, 1e20])
def test_newton_ignores_correctly_classified_outlier(size):
    X, y = make_gaussian()
    theta = fit_peer(X, y)
    fit = derivs.train(np.r_[X, [[size * np.sign(theta[1]), 0, 0, 0]]], np.r_[y, 1])
    assert fit.converged
    assert fit.theta == pytest.approx(theta, abs=1e-6)


def test_newton_does_not_converge_with_extreme_outlier():
    X, y = make_gaussian()
    with pytest.warns(ConvergenceWarning, match="extreme values"):
        derivs.train(np.r_[X, [[1e100 * np.sign(fit_peer(X, y)[1]), 0, 0, 0]]], np.r_[y, 1])


def test_newton_fits_wide_data():
    X, y = make_gaussian(rows=20, columns=60)
    X = X * np.geomspace(0.01, 100, 60) + 5
    fit = derivs.train(X, y, l2=0.1)
    assert fit.theta == pytest.approx(fit_peer(X, y, 0.1), abs=1e-8)
    assert fit.history.loss == pytest.approx([compute_loss(theta, X, y, 0.1) for theta in fit.history.theta])
    assert fit.history.gradient_norm[0] == pytest.approx(
        np.linalg.norm((0.5 - y) @ np.c_[np.ones(20), X] / 20)
    )


@pytest.mark.parametrize("unit", [1e7, 1e20])
def test_newton_fits_wide_data_with_huge_column(unit):
    """From a unit of 1e5 on, its weight is too small for the penalty to matter."""
    X, y = make_gaussian(rows=20, columns=60)
    modest, huge = (X * np.r_[np.ones(59), size] for size in (1e5, unit))
    assert derivs.train(huge, y, l2=0.1).weights[:-1] == pytest.approx(
        fit_peer(modest, y, 0.1)[1:-1], abs=1e-7
    )


def test_newton_accepts_any_feature_count_with_penalty():
    X, y = make_gaussian(rows=10, columns=5000)
    fit = derivs.train(X, y, l2=1)
    assert fit.converged
    assert fit.loss == pytest.approx(derivs.train(X, y, "batch", l2=1).loss, abs=1e-10)


def test_newton_fits_log_odds_without_features():
    assert derivs.train(np.empty((4, 0)), [0, 1, 1, 1], l2=5).bias == pytest.approx(np.log(3))


def make_one_sided_flag(rows):
    X, y = make_gaussian(rows)
    flag = np.zeros(rows)
    flag[np.flatnonzero(y)[:3]] = 1
    return np.c_[X, flag], y


def make_mixed_flag(rows):
    X, y = make_one_sided_flag(rows)
    return X @ np.random.default_rng(2).normal(size=(5, 5)) + 10, y


def make_saturated_flag(rows):
    """Their loss is below rounding whatever the flag's weight."""
    X, y = make_gaussian(rows, strength=40)
    z = X @ fit_peer(X, y, l2=1e-6)[1:]
    return np.c_[X, z >= np.sort(z)[-3]], y


def make_mixed_saturated_flag():
    X, y = make_saturated_flag(2000)
    return X @ np.random.default_rng(2).normal(size=(5, 5)), y


SEPARABLE = {
    "a flag on rows that are certain anyway": lambda: make_saturated_flag(30_000),
    "that flag mixed into every column": make_mixed_saturated_flag,
    "two points": lambda: ([[0.0], [1.0]], [0, 1]),
    "breast cancer": lambda: breast_cancer()[:2],
    "wide": lambda: make_gaussian(rows=10, columns=30),
    "ties on the boundary": lambda: ([[1.0], [2.0], [3.0], [3.0], [4.0]], [0, 0, 0, 1, 1]),
    "a flag in one class only": lambda: make_one_sided_flag(400),
    "the flag in many rows": lambda: make_one_sided_flag(30_000),
    "the flag mixed into every column": lambda: make_mixed_flag(400),
    "the mixed flag in many rows": lambda: make_mixed_flag(30_000),
    "many rows": lambda: make_gaussian(30_000, strength=1e9),
}


@pytest.mark.parametrize("problem", SEPARABLE)
def test_newton_reports_separable_data(problem):
    X, y = SEPARABLE[problem]()
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*separable.*l2"):
        fit = derivs.train(X, y)
    assert fit.status == "separable"
    assert not fit.converged
    assert np.isfinite(fit.theta).all()
    assert derivs.train(X, y, l2=1 / len(y)).converged


def test_newton_converges_with_slight_overlap():
    X, y = np.array([[1.0], [2.0], [3.0001], [3.0], [4.0]]), np.array([0, 0, 0, 1, 1])
    assert derivs.train(X, y).theta == pytest.approx(fit_peer(X, y), rel=1e-5)


def test_newton_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 steps. Raise max_iter"):
        fit = derivs.train(*make_gaussian(), max_iter=2)
    assert (fit.status, len(fit.history)) == ("unfinished", 3)


def test_newton_converges_on_wide_data_with_tiny_penalty():
    X, y = make_gaussian(300, 400)
    X[7] *= 100
    fit = derivs.train(X + 3 * X[:, :1], y, l2=1e-6)
    assert fit.converged
    assert fit.loss <= compute_loss(fit_peer(X + 3 * X[:, :1], y, 1e-6), X + 3 * X[:, :1], y, 1e-6) + 1e-12


@pytest.mark.parametrize("category_count", [3, 20])
def test_newton_ignores_rounding_noise_in_one_hot_columns(category_count):
    X, y = make_gaussian(1000)
    rng = np.random.default_rng(3)
    X = np.c_[X, np.eye(category_count)[rng.integers(category_count, size=len(X))]]
    fit = derivs.train(X + 1e-16 * rng.normal(size=X.shape), y)
    assert (fit.status, fit.redundant) == ("converged", 1)
    assert fit.loss == pytest.approx(compute_loss(fit_peer(X[:, :-1], y), X[:, :-1], y), abs=1e-12)
