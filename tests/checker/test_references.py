"""Each reference against values known in closed form, or against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from scipy import special

import derivs
from derivs.checker.calling.isolation import isolate
from derivs.checker.ir import high_precision, numpy_rules
from derivs.checker.ir.program import Program
from derivs.checker.references import differences

M = np.random.default_rng(0).uniform(0.2, 0.9, size=(3, 3))


@pytest.fixture(autouse=True)
def float64():
    with isolate():
        yield


def extrapolate(f):
    return differences.extrapolate_differences(
        lambda t: np.array([f(t)]), np.array([f(0.0)]), differences.make_steps(), 2.2e-16, np.zeros(1)
    )


@pytest.mark.parametrize(
    ("f", "derivative", "accuracy"),
    [
        (lambda t: np.exp(1 + t), np.e, 1e-11),
        (lambda t: np.sin(2.0**20 * (0.3 + t)) / 2**20, np.cos(2.0**20 * 0.3), 1e-6),
        (lambda t: 1e9 + np.sin(1 + t), np.cos(1), 1e-4),
        (lambda t: float(np.sin(np.float32(1 + t))), np.cos(1), 1e-4),
        (lambda t: abs(t + 1e-8), 1.0, 1e-9),
    ],
)
def test_extrapolation_bounds_its_error(f, derivative, accuracy):
    value, error = extrapolate(f).smoothed
    assert abs(value - derivative) <= 4 * error
    assert error < accuracy


def test_extrapolation_includes_kink_in_error():
    value, error = extrapolate(lambda t: max(t, 0.0)).smoothed
    assert value - error <= 1e-9
    assert value + error >= 1 - 1e-9


PROGRAMS = [
    lambda x: jnp.einsum("ij,kj->ik", x, x**2).T[::-1, 1:] / jnp.sqrt(x.sum(0))[:2],
    lambda x: jnp.pad(jnp.where(x > 0.5, jnp.log1p(x), jnp.arcsin(x)), 1).cumsum(1).max(0),
    lambda x: jnp.concatenate([x[0, ::2], x[np.array([2, 0]), 1], jnp.stack([x.prod(), x.min()])]),
    lambda x: jax.nn.softmax(x.at[1].set(2.0)) * jnp.eye(3) + jax.nn.sigmoid(x) ** x - jnp.clip(x, 0.3, 0.6),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_numpy_and_high_precision_run_programs_as_jax_does(f):
    for function in (f, jax.jacrev(f)):
        (ours,) = numpy_rules.compile_program(Program(jax.make_jaxpr(function)(M)))(M)
        np.testing.assert_allclose(ours, jax.jit(function)(M), rtol=1e-12, atol=1e-14)
    (exact,) = high_precision.compile_program(Program(jax.make_jaxpr(f)(M)))(M)
    np.testing.assert_allclose(exact.astype(float), jax.jit(f)(M), rtol=1e-12)


def filled(x):
    out = np.zeros(3)
    for i in range(3):
        out[i] += x[i, i] ** 2
    out[out > 1e9] = 0
    return out


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.slogdet(x + 2 * np.eye(3))[1],
        lambda x: scipy.linalg.solve(x + 2 * np.eye(3), np.ones(3)),
        lambda x: special.logsumexp(x, axis=1) * special.expit(x[0]) + special.softmax(x).ravel()[:3],
        lambda x: special.gammaln(x) + special.erf(x) + special.xlogy(x, x) + special.log_expit(x),
        lambda x: float(np.asarray(x, dtype=float).var()),
        lambda x: np.array([x[0, 0], 1.0]).dot(np.add.reduce(x)[:2]),
        filled,
    ],
)
def test_plain_numpy_is_traced(f):
    asarray = np.asarray
    steps = 1e-5 * np.eye(M.size).reshape(-1, *M.shape)

    def doubled(x):
        columns = np.stack([(f(x + step) - f(x - step)) / 1e-5 for step in steps], axis=-1)
        return columns.reshape(np.shape(f(x)) + x.shape)

    report = derivs.check(f, doubled, M, max_examples=1)
    assert "jax" in report.references, report
    assert report.verdict == "wrong"
    assert np.asarray is asarray
