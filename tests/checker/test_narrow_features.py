"""Faults in narrow bands, and functions that show few digits."""

import math

import numpy as np
import pytest
from scipy import optimize

import derivs

pytestmark = pytest.mark.usefixtures("skip_repair")

X = np.array([0.3, -1.2])
SEEDS = range(3)


def switched(r):
    u = (r - 2.4) / 0.1
    return 1.0 if u < 0 else 0.0 if u > 1 else 1 - 3 * u * u + 2 * u**3


def tax(x):
    return 0.22 * min(x, 95375) + 0.24 * max(x - 95375, 0)


KNOTS = np.linspace(0, 10, 21)
SLOPES = np.diff(np.log1p(KNOTS)) / np.diff(KNOTS)
SLOPES[13] = SLOPES[12]
BANDS = {
    "2.4 < r < 2.5": (lambda r: r * switched(r), switched, 1.1, "positive"),
    "93600 < x < 95400": (tax, lambda x: 0.22 if x < 93575 else 0.24, 60000.0, "positive"),
    "6.5 < t < 7": (
        lambda t: np.interp(t, KNOTS, np.log1p(KNOTS)),
        lambda t: SLOPES[int(t * 2)],
        2.2,
        (0, 10),
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("band", BANDS)
def test_diagnosis_names_both_bounds_of_narrow_interval(band, seed):
    f, df, x, domain = BANDS[band]
    assert band in derivs.check(f, df, x, domain=domain, seed=seed).diagnosis.message


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rounded", [lambda y: round(y, 6), lambda y: float(f"{y:.7g}")])
def test_check_uses_long_steps_for_rounded_function(rounded, seed):
    def f(x):
        return rounded(float(np.sin(x).sum()))

    assert derivs.check(f, np.cos, X, seed=seed)
    assert derivs.check(f, lambda x: 1.02 * np.cos(x), X, seed=seed).verdict == "wrong"


@pytest.mark.parametrize("seed", SEEDS)
def test_check_accepts_derivative_below_quantization_step(seed):
    def f(x):
        return np.round(np.exp(-(x**2)) + np.tanh(x / 3), 6)

    def df(x):
        return -2 * x * np.exp(-(x**2)) + 1 / np.cosh(x / 3) ** 2 / 3

    assert derivs.check(f, df, X, seed=seed)


@pytest.mark.parametrize(
    ("f", "df"),
    [
        (lambda x: 1.0 * (x > 0), lambda x: 1 / np.cosh(x) ** 2),
        (lambda x: x if x > 0 else 0.0, lambda x: 1.0 if x > 0 else 1e-6),
    ],
)
def test_check_rejects_nonzero_derivative_of_constant_piece(f, df):
    assert (
        derivs.check(lambda x: f(float(np.frombuffer(np.array(x).tobytes())[0])), df, 1.0).verdict == "wrong"
    )


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "verified"), (1.05, "wrong"), (2, "wrong"), (-1, "wrong")]
)
def test_check_distinguishes_narrow_peak_from_noise(factor, verdict):
    def peak(t):
        return np.exp(-(((np.frombuffer(t.tobytes()) - 1.7e9) / 3600) ** 2))

    def compute_derivative(t):
        return -2 * factor * (t - 1.7e9) / 3600**2 * peak(t)

    assert derivs.check(peak, compute_derivative, np.array([1.7e9 + 1800])).verdict == verdict


@pytest.mark.parametrize("period", [1.0, 1e-3])
@pytest.mark.parametrize("hide", [np.asarray, lambda x: np.frombuffer(x.tobytes())])
def test_check_does_not_reject_sawtooth_on_its_jumps(hide, period):
    report = derivs.check(lambda x: np.mod(hide(x) / period, 1.0), lambda x: np.full(2, 1 / period), X)
    assert report.verdict == "verified" if period == 1 else report.verdict != "wrong"


TABLE_KNOTS = np.linspace(-1, 1, 20001)


@pytest.mark.parametrize(
    "quantize",
    [lambda y: (y * 1e5).astype(int) / 1e5, lambda y: np.take(TABLE_KNOTS, np.searchsorted(TABLE_KNOTS, y))],
    ids=["cast", "table"],
)
def test_check_does_not_verify_without_traced_quantized_term(quantize):
    assert not derivs.check(
        lambda x: quantize(np.sin(x)).sum() + 0.1 * x @ x, lambda x: 0.2 * x, X, max_examples=40
    )


def test_check_verifies_zero_derivative_of_floor():
    assert derivs.check(np.floor, np.zeros_like, X)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "verified"), (1.01, "wrong")])
def test_check_decides_envelope_theorem_at_default_tolerance(factor, verdict):
    def least(a):
        return optimize.minimize_scalar(lambda x: np.cosh(x) - np.sin(a) * x, bounds=(-3, 3))

    report = derivs.check(
        lambda a: least(a).fun, lambda a: -factor * np.cos(a) * least(a).x, 0.7, max_examples=40
    )
    assert report.verdict == verdict


@pytest.mark.parametrize("seed", range(8))
def test_sampler_always_includes_origin(seed):
    def df(x):
        return 2 * np.linalg.norm(x) * (x / np.linalg.norm(x))

    assert (
        derivs.check(lambda x: x @ x, df, np.arange(1.0, 20), seed=seed, max_examples=30).verdict
        == "unstable"
    )


def test_agreement_only_where_f_is_flat_is_no_pass():
    def step(x):
        return 1.0 * (np.frombuffer(x.tobytes()) > 0)

    assert derivs.check(step, np.zeros_like, X[:1])
    assert not derivs.check(step, lambda x: 0.01 / np.cosh(x) ** 2, X[:1])


@pytest.mark.parametrize(("lost", "verdict"), [(1, "verified"), (0, "wrong")])
def test_check_vjp_decides_function_with_float32_internals(lost, verdict):
    def norm(x):
        h = np.frombuffer(x.astype(np.float32).tobytes(), np.float32)
        return ((h - h.mean()) / np.sqrt(h.var(ddof=1) + np.float32(0.01))).astype(float)

    def backward(x, u):
        y = norm(x)
        return (u - u.mean() - y * (u @ y) / (len(x) - lost)) / np.sqrt(x.var(ddof=1) + 0.01)

    assert derivs.check_vjp(norm, backward, np.sin(np.arange(16.0))).verdict == verdict


@pytest.mark.parametrize("seed", SEEDS)
def test_check_verifies_cancellation_beyond_high_precision(seed):
    def f(x):
        return (1 + math.erf(math.log(x) * 5)) / 2

    def df(x):
        return 5 / x * math.exp(-((math.log(x) * 5) ** 2)) / math.sqrt(math.pi)

    assert derivs.check(f, df, 1.05, domain="positive", seed=seed)


def test_diagnosis_does_not_name_saturation_as_region():
    def f(x):
        return x * (1 + np.tanh(x + 0.044715 * x**3))

    def df(x):
        t = np.tanh(x + 0.044715 * x**3)
        return 1 + t + x * (1 - t * t) * (1 + 0.134 * x * x)

    report = derivs.check(f, df, X)
    assert report.verdict == "wrong"
    assert report.diagnosis.kind != "region"
