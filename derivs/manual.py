"""Logistic regression and its derivatives, written out by hand in plain NumPy.

The chain runs  z = w·x + b  →  a = σ(z)  →  L(a, y),  and the cost J is the mean of L over the samples.

X has one row for each of m samples, and y holds their labels, 0 or 1. The parameters come in two forms:
weights w with a bias b, or one vector θ = (b, w) for an X whose first column is all ones.

Each docstring gives the textbook formula. Where that would overflow or cancel in floating point,
the code is an equal expression that does not, and a comment says why.
"""

import numpy as np

Array = np.ndarray  # Functions that act entry by entry take plain numbers too.


# One link of the chain at a time


def sigmoid(z: Array) -> Array:
    """a = σ(z) = 1 / (1 + e^(−z))"""
    # For z < 0 use the equal form e^z / (1 + e^z). The exponent is then never positive, so cannot overflow.
    e = np.exp(-np.abs(z))
    return np.where(z >= 0, 1, e) / (1 + e)


def sigmoid_derivative(z: Array) -> Array:
    """da/dz = a(1 − a)"""
    # It is even in z, so take the side where a ≤ 1/2 and 1 − a does not cancel.
    a = sigmoid(-np.abs(z))
    return a * (1 - a)


def loss(a: Array, y: Array) -> Array:
    """L(a, y) = −y·log(a) − (1 − y)·log(1 − a),  for 0 < a < 1"""
    return -(y * np.log(a) + (1 - y) * np.log1p(-a))


def loss_derivative(a: Array, y: Array) -> Array:
    """dL/da = −y/a + (1 − y)/(1 − a)"""
    return -(y / a) + (1 - y) / (1 - a)


def loss_derivative_as_one_fraction(a: Array, y: Array) -> Array:
    """dL/da = (a − y) / (a(1 − a))"""
    return (a - y) / (a * (1 - a))


# Two links together: a(1 − a) cancels


def logit_loss(z: Array, y: Array) -> Array:
    """L(σ(z), y) = log(1 + e^z) − y·z"""
    # For z ≥ 0 use log(1 + e^z) = z + log(1 + e^(−z)), which cannot overflow.
    return np.where(z >= 0, z, 0) - y * z + np.log1p(np.exp(-np.abs(z)))


def logit_loss_derivative(z: Array, y: Array) -> Array:
    """dz = dL/da · da/dz = a − y"""
    # For z ≥ 0 use the equal form (1 − y) − (1 − a), which does not cancel when a rounds to 1.
    tail = sigmoid(-np.abs(z))  # the smaller of a and 1 − a
    return np.where(z >= 0, 1 - y, tail) - np.where(z >= 0, tail, y)


# One sample


def sample_loss(w: Array, b: Array, x: Array, y: Array) -> Array:
    """L(σ(w·x + b), y)"""
    return logit_loss(x @ w + b, y)


def sample_weight_gradient(w: Array, b: Array, x: Array, y: Array) -> Array:
    """dw = x·dz"""
    return x * logit_loss_derivative(x @ w + b, y)


def sample_bias_gradient(w: Array, b: Array, x: Array, y: Array) -> Array:
    """db = dz"""
    return logit_loss_derivative(x @ w + b, y)


# All samples, in θ form, with hᵢ = σ(θ·xᵢ)


def likelihood(theta: Array, X: Array, y: Array) -> Array:
    """P(y | X, θ) = Πᵢ hᵢ^yᵢ · (1 − hᵢ)^(1 − yᵢ)"""
    z = X @ theta
    return np.prod(sigmoid(z) ** y * sigmoid(-z) ** (1 - y))


def log_likelihood(theta: Array, X: Array, y: Array) -> Array:
    """ℓ(θ) = Σᵢ yᵢ·log(hᵢ) + (1 − yᵢ)·log(1 − hᵢ)"""
    # log σ(z) = −log(e⁰ + e^(−z)), which stays finite where σ(z) rounds to 0.
    z = X @ theta
    return -np.sum(y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z))


def log_likelihood_gradient(theta: Array, X: Array, y: Array) -> Array:
    """∇ℓ = Xᵀ(y − h)"""
    return X.T @ -logit_loss_derivative(X @ theta, y)


def total_cost(theta: Array, X: Array, y: Array) -> Array:
    """m·J(θ) = Σᵢ L(hᵢ, yᵢ)"""
    return np.sum(logit_loss(X @ theta, y))


def total_gradient(theta: Array, X: Array, y: Array) -> Array:
    """m·∇J = Xᵀ(h − y)"""
    return X.T @ logit_loss_derivative(X @ theta, y)


def cost(theta: Array, X: Array, y: Array) -> Array:
    """J(θ) = (1/m) Σᵢ L(hᵢ, yᵢ)"""
    return total_cost(theta, X, y) / len(y)


def gradient(theta: Array, X: Array, y: Array) -> Array:
    """∇J = (1/m) Xᵀ(h − y)"""
    return total_gradient(theta, X, y) / len(y)


def gradient_loop(theta: Array, X: Array, y: Array) -> Array:
    """∂J/∂θⱼ = (1/m) Σᵢ (hᵢ − yᵢ)·xᵢⱼ"""
    m, n = X.shape
    sums = [0.0] * n
    for i in range(m):
        dz = logit_loss_derivative(X[i] @ theta, y[i])
        for j in range(n):
            sums[j] += dz * X[i, j]
    return np.stack(sums) / m


def hessian(theta: Array, X: Array, y: Array) -> Array:
    """∇²J = (1/m) Xᵀ·diag(h(1 − h))·X"""
    # As RᵀR it is exactly symmetric, and half the work. The labels have dropped out.
    R = X * np.sqrt(sigmoid_derivative(X @ theta))[:, None]
    return R.T @ R / len(y)


# All samples, in (w, b) form, with aᵢ = σ(w·xᵢ + b)


def propagate(w: Array, b: Array, X: Array, y: Array) -> tuple[Array, Array, Array]:
    """J = (1/m) Σᵢ L(aᵢ, yᵢ),  dw = (1/m) Xᵀ(a − y),  db = (1/m) Σᵢ (aᵢ − yᵢ)"""
    m = len(y)
    z = X @ w + b
    dz = logit_loss_derivative(z, y)
    return np.sum(logit_loss(z, y)) / m, X.T @ dz / m, np.sum(dz) / m


def propagate_loop(w: Array, b: Array, X: Array, y: Array) -> tuple[Array, Array, Array]:
    """J = (1/m) Σᵢ L(aᵢ, yᵢ),  dwⱼ = (1/m) Σᵢ (aᵢ − yᵢ)·xᵢⱼ,  db = (1/m) Σᵢ (aᵢ − yᵢ)"""
    m, n = X.shape
    J, dw, db = 0.0, [0.0] * n, 0.0
    for i in range(m):
        z = X[i] @ w + b
        dz = logit_loss_derivative(z, y[i])
        J += logit_loss(z, y[i])
        for j in range(n):
            dw[j] += dz * X[i, j]
        db += dz
    return J / m, np.stack(dw) / m, db / m


# The L2 term, which covers the weights and leaves the bias free


def l2_penalty(w: Array, l2: float) -> Array:
    """R(w) = (λ/2)·‖w‖²"""
    return l2 / 2 * np.sum(w * w)


def l2_gradient(w: Array, l2: float) -> Array:
    """∇R = λ·w"""
    return l2 * w


def l2_hessian(w: Array, l2: float) -> Array:
    """∇²R = λ·I"""
    return l2 * np.eye(len(w))
