"""On many rows Newton's method takes the Hessian from a sample. The optimum is the same, for less work."""

import tracemalloc

import numpy as np
import pytest

import derivs
from derivs import manual
from tests.training.problems import compute_loss, draw_labels, fit_peer, make_gaussian

ROWS, COLUMNS = 60_000, 24


def make_plain():
    return make_gaussian(ROWS, COLUMNS)


def make_with_columns(columns):
    X, _ = make_plain()
    X[:, : columns.shape[1]] = columns
    return X, draw_labels(X, np.linspace(-0.5, 0.5, COLUMNS))


def make_rare_flags():
    return make_with_columns(np.random.default_rng(3).random((ROWS, 8)) < 30 / ROWS)


def make_rare_baseline():
    """The dummies add up to 1 in all but a few rows."""
    category = np.random.default_rng(3).choice(4, ROWS, p=[0.0005, 0.3, 0.3, 0.3995])
    return make_with_columns(category[:, None] == np.arange(1, 4))


def make_sorted():
    X, y = make_plain()
    return X[np.argsort(y)], np.sort(y)


PROBLEMS = {
    "plain": make_plain,
    "rare flags": make_rare_flags,
    "rare baseline": make_rare_baseline,
    "heavy tails": lambda: make_with_columns(np.random.default_rng(3).lognormal(0, 2, (ROWS, 6)) / 10),
    "rare class": lambda: make_gaussian(ROWS, COLUMNS, bias=-8),
    "strong signal": lambda: make_gaussian(ROWS, COLUMNS, strength=30),
    "sorted": make_sorted,
}


@pytest.mark.parametrize("l2", [0, 1e-3])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_newton_reaches_minimum_with_sampled_hessians(problem, l2, monkeypatch):
    X, y = PROBLEMS[problem]()
    rows, hessian = [], manual.hessian
    monkeypatch.setattr(manual, "hessian", lambda theta, X, y: rows.append(len(y)) or hessian(theta, X, y))
    fit = derivs.train(X, y, l2=l2)
    assert fit.converged
    assert fit.loss == pytest.approx(compute_loss(fit.theta, X, y, l2), abs=1e-14)
    assert fit.loss == pytest.approx(compute_loss(fit_peer(X, y, l2), X, y, l2), abs=1e-8)
    assert fit.steps <= 15
    assert 0 < sum(rows) < (ROWS if problem in ("plain", "sorted") else 4 * ROWS)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1, 1e7)])
def test_newton_fits_rare_feature_in_any_units(unit, offset):
    X, y = make_rare_flags()
    fit = derivs.train(X * unit + offset, y, tol=1e-7)
    assert fit.weights * unit == pytest.approx(fit_peer(X, y)[1:], abs=1e-4)


def test_newton_handles_outliers_outside_sample():
    X, y = make_plain()
    random = np.random.default_rng(4)
    X[random.choice(ROWS, 12, replace=False)] = 300 * random.normal(size=(12, COLUMNS))
    fit = derivs.train(X, y)
    assert fit.loss == pytest.approx(compute_loss(fit_peer(X, y), X, y), abs=1e-8)
    assert fit.steps <= 25


def test_newton_matches_peer_with_many_features():
    X, y = make_gaussian(3000, 150)
    assert derivs.train(X, y).theta == pytest.approx(fit_peer(X, y), abs=1e-6)


@pytest.mark.parametrize("change", [np.asarray, lambda X: X + 1e6, lambda X: X.astype(np.float32)])
def test_newton_allocates_less_than_one_copy(change):
    X, y = make_gaussian(200_000, 32)
    X = change(X)
    X.flags.writeable = False
    derivs.train(X[:100], y[:100], l2=1)  # so that imports and verification are not counted
    tracemalloc.start()
    try:
        derivs.train(X, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes
