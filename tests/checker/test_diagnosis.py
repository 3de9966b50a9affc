"""Each kind of mistake is planted, and must be named and located."""

from functools import wraps

import numpy as np
import pytest

import derivs

pytestmark = pytest.mark.usefixtures("skip_repair")

RNG = np.random.default_rng(0)
X, Y, A = RNG.normal(size=(8, 3)), RNG.normal(size=8), RNG.normal(size=(3, 3))
W = np.array([0.3, -1.2, 0.8])


def opaque(f):
    """The same function, in a form that JAX cannot trace."""
    return wraps(f)(lambda x, *rest: f(np.frombuffer(x.tobytes()).reshape(x.shape), *rest))


@pytest.fixture(params=[lambda f: f, opaque], ids=["traced", "opaque"])
def wrap(request):
    return request.param


def loss(w, X, y):
    return np.mean((X @ w - y) ** 2)


def gradient(w, X, y):
    return 2 * X.T @ (X @ w - y) / len(y)


@pytest.mark.parametrize(
    ("corrupt", "kind", "words"),
    [
        (lambda g, w: -g, "sign", "wrong sign"),
        (lambda g, w: 8 * g, "scale", "8 times too large. X has 8 rows"),
        (lambda g, w: g / 2, "scale", "2 times too small"),
        (lambda g, w: g * 8 / 7, "scale", "n against n - 1"),
        (lambda g, w: g * 1.0001, "scale", "0.01% too large"),
        (lambda g, w: g * [1, 1.5, 1], "entries", "w[1]"),
        (lambda g, w: g + np.eye(3)[2], "entries", "w[2]"),
        (lambda g, w: g[[1, 0, 2]], "swapped", "w[0:2]"),
        (lambda g, w: g - 0.01 * w, "missing-term", "lacks 0.01 * w"),
        (lambda g, w: g[:, None], "shape", "(3, 1), not (3,)"),
        (lambda g, w: None, "shape", "None"),
        (lambda g, w: 0 * g, "zero", "is zero"),
        (lambda g, w: g + np.arange(1, 4), "missing-term", "does not depend on the input"),
        (lambda g, w: g * [2, 3, 5], "missing-factor", "weights"),
        (lambda g, w: g * (2 + np.cos(w[0])), "missing-factor", "chain rule"),
        (lambda g, w: g + 1e-4 * np.cos(w), "unknown", "small terms"),
        (lambda g, w: g + np.sin(w.sum()), "unknown", "No simple cause"),
    ],
)
def test_gradient_mistakes(wrap, corrupt, kind, words):
    report = derivs.check(wrap(loss), lambda w, X, y: corrupt(gradient(w, X, y), w), W, X, Y)
    assert (report.verdict, report.diagnosis.kind) == ("wrong", kind), report
    assert words in report.diagnosis.message


@pytest.mark.parametrize(
    ("f", "df", "x"),
    [
        (lambda x: np.tanh(A @ x), lambda x: (A / np.cosh(A @ x)[:, None] ** 2).T, W),
        (lambda x: X @ x, lambda x: X.T, W),
        (lambda M: np.sum(A * M**2), lambda M: (2 * A * M).T, A + 1),
        (lambda M: np.sum(M**2), lambda M: 2 * M.T, X),
    ],
)
def test_transposed(wrap, f, df, x):
    assert derivs.check(wrap(f), df, x).diagnosis.kind == "transposed"


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (lambda x: x > 2.5, "] > 2.5"),
        (lambda x: x < 0, "] < 0"),
        (lambda x: x < -40, "] < -40"),
        (lambda x: np.abs(x) > 7, "]| > 7"),
        (lambda x: np.abs(x) < 1e-4, "]| < 0.0001"),
        (lambda x: (x > 4) & (x < 4.5), "4 < x["),
        (lambda x: x == 0, "] = 0 exactly"),
    ],
)
def test_region_and_its_boundary(wrap, faulty, words):
    report = derivs.check(wrap(lambda x: np.sum(x + x**3)), lambda x: 1 + 3 * x**2 + faulty(x), W)
    assert report.diagnosis.kind == "region", report
    assert words in report.diagnosis.message
    assert faulty(report.counterexample[0]).any()


def test_region_in_a_saturating_function(wrap):
    report = derivs.check(wrap(np.tanh), lambda x: np.where(x > 2.5, 0, 1 - np.tanh(x) ** 2), W)
    assert "] > 2.5" in report.diagnosis.message


def test_diagnosis_names_factor_on_active_branch(wrap):
    report = derivs.check(wrap(lambda x: np.maximum(x, 0) ** 2), lambda x: np.maximum(x, 0), W)
    assert report.diagnosis.kind == "scale"


@pytest.mark.parametrize(("where", "words"), [(np.s_[2], "x[2, :]"), (np.s_[1:4, 1:], "x[1:4, 1:3]")])
def test_rows_and_blocks(wrap, where, words):
    def df(x):
        g = np.cos(x)
        g[where] += 1
        return g

    report = derivs.check(wrap(lambda x: np.sum(np.sin(x))), df, X)
    assert report.diagnosis.kind == "entries"
    assert words in report.diagnosis.message


def test_ties_counted_twice(wrap):
    report = derivs.check(wrap(np.max), lambda x: 1.0 * (x == x.max()), W)
    assert report.verdict == "wrong"
    assert "tied" in report.diagnosis.message
    assert derivs.check(wrap(np.max), lambda x: (x == x.max()) / np.sum(x == x.max()), W)


def test_overflow_is_unstable_with_its_range(wrap):
    report = derivs.check(wrap(lambda z: np.logaddexp(0, z)), lambda z: np.exp(z) / (1 + np.exp(z)), W)
    assert (report.verdict, report.diagnosis.kind) == ("unstable", "overflow")
    assert "> 710" in report.diagnosis.message


@pytest.mark.parametrize("hide", [lambda f: f, opaque])
def test_cancellation_is_unstable(wrap, hide):
    def compute_derivative(x):
        return (x * np.exp(x) - np.exp(x) + 1) / x**2

    report = derivs.check(
        wrap(lambda x: np.expm1(x) / x), hide(compute_derivative), np.abs(W), domain=(0, 10)
    )
    assert (report.verdict, report.diagnosis.kind) == ("unstable", "cancellation"), report
    assert report.diagnosis.details["high"] < 1e-6


def test_check_rejects_formula_invalid_for_negative_inputs(wrap):
    report = derivs.check(wrap(lambda x: x * np.log(x * x)), lambda x: 2 * np.log(x) + 2, np.abs(W))
    assert (report.verdict, report.diagnosis.kind) == ("wrong", "non-finite")


def test_wrong_outranks_unstable():
    def compute_derivative(z):
        return np.exp(z) / (1 + np.exp(z)) * np.where(z < -3, 2, 1)

    assert (
        derivs.check(lambda z: np.logaddexp(0, z), compute_derivative, np.array([800.0, 1.0])).verdict
        == "wrong"
    )


def test_shrinking_gives_few_short_numbers(wrap):
    x = RNG.normal(size=6)
    (found,) = derivs.check(wrap(lambda x: np.sum(x**3)), lambda x: 2 * x**2, x).counterexample
    assert sorted(found) == [0, 0, 0, 0, 0, 1]


def test_shrinking_stays_off_kinks(wrap):
    (found,) = derivs.check(wrap(lambda x: np.sum(np.abs(x))), lambda x: 2 * np.sign(x), W).counterexample
    assert np.all(found != 0)


@pytest.mark.parametrize("size", [20_000, 1_000_000])
def test_one_entry_among_many_is_named_in_few_calls(size):
    calls = []

    def f(x):
        calls.append(1)
        return np.sum(np.sin(np.frombuffer(x.tobytes())))

    def df(x):
        g = np.cos(x)
        g[12345] *= 1.01
        return g

    report = derivs.check(f, df, np.random.default_rng(1).normal(size=size), max_examples=1, time_budget=300)
    assert report.diagnosis.details["entries"] == ["x[12345]"]
    assert len(calls) <= 300 or size < 1e6


def test_shrinking_stays_off_the_edge_of_a_branch():
    def huber(x):
        return np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5)

    (found,) = derivs.check(huber, lambda x: np.where(abs(x) < 1, x, 1.0), np.full(3, 0.5)).counterexample
    assert np.count_nonzero(found) == 1
    assert (found == found.round(1)).all()


def test_diagnosis_does_not_name_whole_domain_as_region():
    report = derivs.check(lambda x: np.sin(x), lambda x: np.cos(x) + x**2, 0.5, domain=(0, 1))
    assert report.diagnosis.kind != "region"
