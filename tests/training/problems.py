"""Seeded problems, and scikit-learn's answer to them."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from derivs import manual


def draw_labels(X, weights, bias=0.3, seed=1):
    return (np.random.default_rng(seed).random(len(X)) < manual.sigmoid(X @ weights + bias)).astype(int)


def make_gaussian(rows=400, columns=4, bias=0.3, strength=2.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return X, draw_labels(X, random.normal(size=columns) * strength / np.sqrt(columns), bias)


def standardize(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def fit_peer(X, y, l2=0.0):
    C = 1 / (l2 * len(y)) if l2 else np.inf
    model = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(X, y)
    return np.append(model.intercept_, model.coef_)


def compute_loss(theta, X, y, l2=0.0):
    """Independent of `manual`, so that it can serve as a reference."""
    z = X @ theta[1:] + theta[0]
    return np.mean(np.logaddexp(0, z) - y * z) + l2 / 2 * theta[1:] @ theta[1:]
