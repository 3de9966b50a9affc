"""For each form, a right derivative is verified, and a planted mistake is caught and located."""

from collections import namedtuple
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse

import derivs
from derivs import domains

pytestmark = pytest.mark.usefixtures("skip_repair")

RNG = np.random.default_rng(0)
A, V = RNG.normal(size=(4, 3)), np.array([0.3, -1.2, 0.8])
SPD = A.T @ A + np.eye(3)


def assert_both_verdicts(check, f, make, *args, names, **options):
    """`make(1)` is the right derivative. `make(2)` doubles one part of it, which the report must name."""
    right = check(f, make(1), *args, **options)
    assert right, right
    wrong = check(f, make(2), *args, **options)
    assert wrong.verdict == "wrong", wrong
    assert names in wrong.diagnosis.message, wrong
    return right


def test_nested_structures_with_settings_left_alone():
    def f(params):
        assert (params["power"], params["name"]) == (3, "cube")
        first, (second, bias) = params["layers"]
        return np.sum(first ** params["power"]) + np.sum(np.sin(second)) * bias

    def make(k):
        def df(params):
            first, (second, bias) = params["layers"]
            return {"layers": [3 * first**2, (k * np.cos(second) * bias, np.sum(np.sin(second)))]}

        return df

    params = {"name": "cube", "layers": [V, (A, 0.5)], "power": 3}
    assert (
        "jax"
        in assert_both_verdicts(derivs.check, f, make, params, names='params["layers"][1][0]').references
    )


def test_dictionaries_keep_their_order():
    def f(p):
        z, a = p.values()
        return z * np.sin(a)

    assert derivs.check(
        f, lambda p: {"a": p["z"] * np.cos(p["a"]), "z": np.sin(p["a"])}, {"z": 1.0, "a": 2.0}
    )


@dataclass(frozen=True)
class Line:
    slope: np.ndarray
    offset: float


@jax.tree_util.register_pytree_node_class
class Registered:
    def __init__(self, slope, offset):
        self.slope, self.offset = slope, offset

    def tree_flatten(self):
        return (self.slope, self.offset), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(Line, "p.offset"), (namedtuple("Pair", "slope offset"), "p.offset"), (Registered, "p[1]")],
)
def test_other_containers(kind, name):
    def make(k):
        return lambda p: kind(V * p.offset, k * (V @ p.slope))

    assert_both_verdicts(derivs.check, lambda p: (V @ p.slope) * p.offset, make, kind(V + 1, 0.7), names=name)


def test_diagnosis_names_missing_leaf():
    report = derivs.check(lambda p: p["a"] * p["b"], lambda p: {"a": p["b"]}, {"a": 1.0, "b": 2.0})
    assert report.diagnosis.kind == "shape"
    assert 'p["b"]' in report.diagnosis.message


@pytest.mark.parametrize("wrt", [(0, 2), ("w", "b"), [0, -1]])
def test_several_arguments(wrt):
    def make(k):
        return lambda w, X, b: (X.T @ np.cos(X @ w + b), k * np.cos(X @ w + b).sum())

    assert_both_verdicts(
        derivs.check,
        lambda w, X, b: np.sin(X @ w + b).sum(),
        make,
        V,
        A,
        0.5,
        wrt=wrt,
        names="for b is 2 times",
    )


def test_value_and_gradient_together():
    assert derivs.check(lambda x: (x @ x, 2 * x), True, V)
    assert derivs.check(lambda x: (x @ x, x), True, V).diagnosis.kind == "scale"
    with pytest.raises(derivs.InputError, match="pair"):
        derivs.check(lambda x: x @ x, True, V)


def test_complex_numbers():
    z = V + 1j * V[::-1]
    assert_both_verdicts(
        derivs.check, lambda z: np.sum(np.abs(z) ** 2), lambda k: lambda z: 2 * k * z, z, names="z is 2 times"
    )
    assert_both_verdicts(
        derivs.check, lambda z: z**3, lambda k: lambda z: 3 * k * z**2, z, names="z is 2 times"
    )
    assert_both_verdicts(
        derivs.check, lambda t: np.exp(1j * t), lambda k: lambda t: k * 1j * np.exp(1j * t), V, names="t is 2"
    )
    assert (
        derivs.check(lambda z: np.sum(np.abs(z) ** 2), lambda z: 2 * z.conj(), z).diagnosis.kind
        == "conjugate"
    )
    assert derivs.check(np.conj, np.ones_like, z).verdict == "wrong"


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_jacobians(kind):
    def make(k):
        def df(x):
            below = -np.ones(x.size - 1)
            below[6] *= k
            return kind(sparse.diags_array([2 * x, below], offsets=[0, -1]))

        return df

    assert_both_verdicts(
        derivs.check, lambda x: x**2 - np.append(0, x[:-1]), make, RNG.normal(size=300), names="df[7]/dx[6]"
    )


def test_structured_outputs():
    def make(k):
        return lambda x: {"square": 2 * x, "total": k * np.ones(3)}

    assert_both_verdicts(
        derivs.check, lambda x: {"square": x**2, "total": x.sum()}, make, V, names='f["total"]'
    )


def test_hessian():
    def make(k):
        return lambda x: optimize.rosen_hess(x) * np.where(np.arange(9).reshape(3, 3) == 1, k, 1)

    assert_both_verdicts(derivs.check_hessian, optimize.rosen_der, make, V, names="df[0]/dx[1]")
    assert derivs.check_hessian(lambda x: A[:3] @ x, lambda x: A[:3], V).diagnosis.kind == "asymmetric"
    with pytest.raises(derivs.InputError, match="must be the gradient"):
        derivs.check_hessian(optimize.rosen, optimize.rosen_hess, V)


def test_hessian_vector_product():
    def make(k):
        return lambda x, p: optimize.rosen_hess_prod(x, p * [1, 1, k])

    assert_both_verdicts(derivs.check_hvp, optimize.rosen_der, make, V, names="[1:3, 2]")


def layer(x):
    return np.tanh(A @ x)


def differentiate_tanh(x):
    return 1 - layer(x) ** 2


def test_vjp():
    assert_both_verdicts(
        derivs.check_vjp,
        layer,
        lambda k: lambda x, u: A.T @ (differentiate_tanh(x) * u) * [1, k, 1],
        V,
        names="x[1]",
    )


def test_jvp():
    assert_both_verdicts(
        derivs.check_jvp,
        layer,
        lambda k: lambda x, v: differentiate_tanh(x) * (A @ (v * [1, k, 1])),
        V,
        names="[:, 1]",
    )


def test_products_must_be_linear():
    clipped = derivs.check_vjp(layer, lambda x, u: A.T @ (differentiate_tanh(x) * u.clip(-5, 5)), V)
    assert clipped.diagnosis.kind == "nonlinear"
    assert derivs.check_jvp(layer, lambda x, v: differentiate_tanh(x) * (A @ np.abs(v)), V).verdict == "wrong"
    assert derivs.check_vjp(np.sin, lambda x, u: np.cos(x), V).diagnosis.kind == "nonlinear"


def test_check_vjp_detects_missing_transpose():
    assert derivs.check_vjp(lambda x: A[:3] @ x, lambda x, u: A[:3] @ u, V).verdict == "wrong"


def test_large_products_need_no_jacobian():
    x = np.random.default_rng(1).normal(size=200_000)
    assert derivs.check_vjp(np.sin, lambda x, u: np.cos(x) * u, x, max_examples=2)
    assert derivs.check_jvp(np.sin, lambda x, v: np.cos(x) * v, x, max_examples=2)
    assert derivs.check(np.sin, np.cos, x, max_examples=2)


def guarded(f, inside):
    """f, which notes every call outside the set."""

    def checked(x):
        if isinstance(x, np.ndarray) and not inside(x):
            checked.outside_calls.append(x)
        return f(x)

    checked.outside_calls = []
    return checked


@pytest.mark.parametrize(
    ("domain", "inside", "f", "df", "x"),
    [
        ("positive", lambda x: (x > 0).all(), lambda x: np.sum(np.log(x)), lambda x: 1 / x, np.abs(V)),
        (
            (2, 3),
            lambda x: (abs(x - 2.5) < 0.5).all(),
            lambda x: np.sum(np.abs(x)),
            np.ones_like,
            2.5 + V / 4,
        ),
        (
            domains.unit_interval,
            lambda x: (abs(x - 0.5) < 0.5).all(),
            lambda x: np.sum(np.log(x * (1 - x))),
            lambda x: 1 / x - 1 / (1 - x),
            np.abs(V) / 2,
        ),
        (
            domains.simplex,
            lambda x: (x > 0).all() and abs(x.sum() - 1) < 1e-9,
            lambda x: x @ np.log(x),
            np.log,  # the missing + 1 is along no step that stays in the simplex
            np.array([0.2, 0.3, 0.5]),
        ),
        (domains.symmetric, lambda x: (x == x.T).all(), lambda x: np.trace(x @ x), lambda x: 2 * x, SPD - 2),
        (
            domains.positive_definite,
            lambda x: (x == x.T).all() and np.linalg.eigvalsh(x).min() > 0,
            lambda x: 2 * np.log(np.diag(np.linalg.cholesky(x))).sum(),
            np.linalg.inv,
            SPD,
        ),
    ],
)
def test_steps_stay_in_the_domain(domain, inside, f, df, x):
    f = guarded(f, inside)
    assert_both_verdicts(
        derivs.check, f, lambda k: lambda x: k * df(x), x, domain=domain, names="2 times too large"
    )
    assert not f.outside_calls


@pytest.mark.parametrize(
    "domain",
    [{"scale": "positive"}, {1: (0, np.inf)}, (None, domains.positive), {"scale": {"s": "positive"}}],
)
def test_domains_by_argument_and_leaf(domain):
    def f(x, scale):
        return np.sum(x * np.abs(scale["s"]))

    def df(x, scale):
        return np.full(3, scale["s"]), {"s": x.sum()}

    assert derivs.check(f, df, V, {"s": 2.0}, wrt=(0, 1), domain=domain)
    assert not derivs.check(f, df, V, {"s": 2.0}, wrt=(0, 1))


def test_jax_arrays_in_float32():
    x = jnp.asarray(V, jnp.float32)
    assert_both_verdicts(
        derivs.check,
        lambda x: jnp.sin(x.at[0].mul(1.0)),
        lambda k: lambda x: k * jnp.cos(x),
        x,
        names="2 times",
    )


def test_reference_ignores_stop_gradient():
    def f(x):
        return jnp.sum(x * jax.lax.stop_gradient(x))

    assert derivs.check(f, jax.grad(f), V).diagnosis.kind == "scale"


def test_check_vjp_accepts_one_element_tuple():
    assert_both_verdicts(
        derivs.check_vjp, np.sin, lambda k: lambda x, u: (k * u * np.cos(x),), V, names="x is 2 times"
    )


def test_check_infers_wrt_from_one_derivative_per_argument():
    assert derivs.check(lambda a, b: a @ b, lambda a, b: (b, a), V, V + 1)
    report = derivs.check(lambda a, n, b: n * a @ b, lambda a, n, b: (n * b, None, a), V, 2, V + 1)
    assert "for b is 2 times too small" in report.diagnosis.message


def test_check_accepts_prng_key_argument():
    def f(x, key):
        return jnp.sum(x**2 * jax.random.normal(key, x.shape))

    def make(k):
        return lambda x, key: k * jax.grad(f)(x, key)

    report = assert_both_verdicts(
        derivs.check, f, make, V, jax.random.key(0), names="x is 2 times", max_examples=10
    )
    assert "jax" in report.references


def test_compilation_preserves_overflow():
    def differentiate_tanh(z):
        return jax.lax.cond(True, lambda: jnp.exp(z) / jnp.exp(jnp.logaddexp(0, z)), lambda: z)

    assert (
        derivs.check(lambda z: jnp.logaddexp(0, z), differentiate_tanh, jnp.asarray(V)).verdict == "unstable"
    )
