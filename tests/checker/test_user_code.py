"""Code that misbehaves gets the right verdict, and the process is left as it was found."""

import itertools
import math
import random
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy.integrate import solve_ivp
from scipy.special import softmax

import derivs
from derivs import manual

V = np.array([0.3, -1.2, 0.8])


@pytest.mark.parametrize(
    "example", [2, 2.0, np.float32(2), np.array(2), np.array([1, 2]), [1, 2.5], [[1, 2], [3, 4]]]
)
def test_kinds_of_example(example):
    assert derivs.check(lambda x: x**3, lambda x: 3 * x**2, example)
    assert derivs.check(lambda x: x**3, lambda x: 2 * x**2, example).diagnosis.kind == "scale"


def test_plain_python():
    report = derivs.check(
        lambda x: math.log(x) * math.sin(x), lambda x: math.sin(x) / x + math.log(x) * math.cos(x), 2
    )
    assert report
    assert "jax" in report.references
    assert derivs.check(lambda p: [p[0] * p[1], float(p[0])], lambda p: [[p[1], p[0]], [1, 0]], [1, 2])
    assert derivs.check(lambda p: p[0] * p[1], lambda p: np.array([p[1], p[0]]), (1.0, 2.0))


def test_mutation_and_reused_buffers():
    buffer = np.empty(3)

    def f(x, data):
        data *= 2
        x *= data
        return np.sin(x, out=buffer)

    def df(x, data):
        data *= 2
        return np.multiply(data, np.cos(x * data), out=buffer)

    x, data = V.copy(), np.ones(3)
    assert derivs.check(f, df, x, data)
    assert (x == V).all()
    assert (data == 1).all()


def test_check_calls_f_before_df():
    class Layer:
        def forward(self, x):
            self.out = np.tanh(x)
            return self.out

        def backward(self, x, upstream):
            return upstream * (1 - self.out**2)

    layer = Layer()
    assert derivs.check_vjp(layer.forward, layer.backward, V)
    assert type(layer.out) is np.ndarray


def test_tracing_leaves_usable_values_in_user_cache():
    kept = []

    def f(x):
        kept.append(np.exp(x / 1000))
        return kept[-1].sum()

    assert "jax" in derivs.check(f, lambda x: np.exp(x / 1000) / 1000, V, max_examples=3).references
    assert all(np.isfinite(np.asarray(value + 1)).all() and value.tolist() for value in kept)


def test_stored_trace_is_replaced_when_closure_changes():
    gain = [1.0]

    def f(x):
        return gain[0] * np.sum(np.sin(x))

    for gain[0] in (1.0, 2.0, 3.0):
        assert derivs.check(f, lambda x: gain[0] * np.cos(x), np.zeros(3), max_examples=1)
        assert not derivs.check(f, lambda x: (gain[0] - 1) * np.cos(x), np.zeros(3), max_examples=1)


@pytest.mark.parametrize("which", ["f", "df"])
def test_random_functions_are_inconclusive(which):
    def noisy(name, value):
        return value * np.random.rand() if name == which else value

    report = derivs.check(lambda x: noisy("f", x @ x), lambda x: noisy("df", 2 * x), V)
    assert (report.verdict, report.diagnosis.kind) == ("inconclusive", "random")
    assert not report


@pytest.mark.parametrize(
    ("f", "words"), [(lambda x: np.nan * x.sum(), "not finite"), (lambda x: x.nothing, "nothing")]
)
def test_check_is_inconclusive_when_f_always_fails(f, words):
    report = derivs.check(f, lambda x: x, V)
    assert report.verdict == "inconclusive"
    assert words in str(report)


def test_search_continues_when_f_fails_at_example():
    assert derivs.check(math.log, lambda x: 1 / x, -1.0)


def test_only_df_failing_is_a_finding():
    def picky(x):
        if x[0] < 0:
            raise ValueError("negative")
        return 2 * x

    report = derivs.check(lambda x: x @ x, picky, V)
    assert (report.verdict, report.diagnosis.kind) == ("wrong", "raises")
    assert "x[0] < 0" in report.diagnosis.message
    assert "ValueError: negative" in report.diagnosis.message
    assert (
        derivs.check(lambda x: np.logaddexp(0, x), lambda x: 1 - 1 / (1 + math.exp(x)), 1.0).verdict
        == "unstable"
    )


def test_check_is_inconclusive_when_rounding_hides_derivative():
    report = derivs.check(lambda x: 1e30 + np.sum(np.sin(np.frombuffer(x.tobytes()))), np.sin, V)
    assert report.verdict == "inconclusive"


def test_check_restores_process_state():
    def f(x):
        np.random.seed(1)
        random.random()
        warnings.simplefilter("always")
        return np.sum(np.log(x))

    def state():
        kept = np.random.get_state()[1].tolist(), random.getstate(), list(warnings.filters), np.geterr()
        return kept, dict(jax.config.values), jax.numpy.ones(1).dtype

    before = state()
    assert derivs.check(f, lambda x: 1 / x, np.abs(V))
    assert state() == before


def test_time_budget_stops_slow_search():
    def slow(x):
        time.sleep(0.005)
        return x @ x

    report = derivs.check(slow, lambda x: 2 * x, V, time_budget=0.3, max_examples=10**6)
    assert report.cut_short
    assert "time_budget=0.3 s" in str(report)
    assert report.verdict != "wrong"


def test_textbook_gradients_pass_in_the_tails():
    def textbook(theta, X, y):
        return X.T @ (1 / (1 + np.exp(-X @ theta)) - y) / len(y)

    assert derivs.check(manual.cost, textbook, inputs=derivs.strategies.logistic_problems(), max_examples=600)
    assert derivs.check(
        np.tanh, lambda x: 1 - np.tanh(x) ** 2, np.array([19.0, -25.0, 400.0]), max_examples=1
    )


def test_counterexample_stays_inside_strategy():
    inputs = st.tuples(hnp.arrays(float, st.integers(1, 3), elements=st.floats(2, 50)))
    assert derivs.check(lambda x: np.sum(np.abs(x)), np.ones_like, inputs=inputs, max_examples=50)
    report = derivs.check(
        lambda x: np.sum(x**2), lambda x: np.minimum(2 * x, 20), inputs=inputs, max_examples=50
    )
    (x,) = report.counterexample
    assert x.shape == (1,)
    assert 10 < x[0] <= 50
    assert report.diagnosis.kind == "region"


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(hnp.arrays(float, st.integers(1, 3), elements=st.floats(-1e6, 1e6)))
def test_verify_rejects_undecidable_input_in_property_test(x):
    assert derivs.verify(np.linalg.norm, lambda x: x / np.linalg.norm(x), x, max_examples=1)


def test_verify_raises_in_property_test():
    @settings(deadline=None, derandomize=True, database=None, max_examples=20)
    @given(st.floats(-5, 5))
    def property_holds(x):
        derivs.verify(np.abs, np.ones_like, x, max_examples=1)

    with pytest.raises(derivs.VerificationError, match="WRONG"):
        property_holds()


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((np.sin, np.cos), {}, "example call"),
        ((np.sin, V, V), {}, "expected a function"),
        ((np.sin, np.cos, "text"), {}, "no numbers"),
        ((np.sin, np.cos, np.zeros(0)), {}, "empty"),
        ((np.sin, np.cos, V * np.nan), {}, "NaN"),
        ((lambda x, y: x, np.cos, V), {}, "missing a required argument"),
        ((lambda x: None, np.cos, V), {}, "returned None"),
        ((np.sin, np.cos, V), {"wrt": 3}, "wrt=3"),
        ((np.sin, np.cos, V), {"wrt": "w"}, "names no argument"),
        ((np.sin, np.cos, V), {"domain": (1, 0)}, "empty"),
        ((np.sin, np.cos, V), {"domain": "positive"}, "not inside the domain"),
        ((np.sin, np.cos, V), {"domain": "odd"}, "not a domain"),
        ((np.sin, np.cos, V), {"domain": "symmetric"}, "cannot lie in"),
        ((np.sin, np.cos, {"a": V}), {"domain": {"b": (0, 1)}}, "does not have"),
        ((np.sin, np.cos, V), {"max_examples": 0}, "max_examples"),
        ((np.sin, np.cos, V), {"seed": -1}, "seed"),
        ((np.sin, np.cos, V), {"rtol": 1e-3}, "no option 'rtol'"),
        ((np.sin, np.cos), {"inputs": 3}, "Hypothesis strategy"),
        ((np.sin, np.cos), {"inputs": st.nothing()}, "produced nothing"),
    ],
)
def test_bad_input_is_named(args, options, words):
    with pytest.raises(derivs.InputError, match=words):
        derivs.check(*args, **options)


@pytest.mark.parametrize("container", [dict, list])
def test_check_refuses_recursive_structure(container):
    inner = []
    params = {"w": V, "self": inner} if container is dict else [inner]
    inner.append(params)
    with pytest.raises(derivs.InputError, match="nested"):
        derivs.check(lambda p: 0.0, lambda p: p, params)


def test_nested_data_is_copied_for_every_call():
    def f(x, data):
        data["scale"] *= 2
        return np.sin(x * data["scale"])

    data = {"scale": np.ones(3)}
    assert derivs.check(f, lambda x, data: 2 * np.cos(2 * x), V, data)
    assert (data["scale"] == 1).all()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("f", "make"),
    [
        (lambda w: (w.T * w)[0, 0], lambda: np.matrix(V).T),
        (lambda w: w["a"] ** 2 + (w[["b", "c"]] ** 2).sum(), lambda: pd.Series(V, list("abc"))),
        (lambda w: (w["a"] ** 2).sum(), lambda: pd.DataFrame({"a": V})),
    ],
)
def test_check_preserves_type_of_example(f, make):
    assert derivs.check(f, lambda w: 2 * w, make(), max_examples=30)
    assert derivs.check(f, lambda w: 4 * w, make()).diagnosis.kind == "scale"


@pytest.mark.parametrize("inputs", [st.floats(), hnp.arrays(float, st.integers(0, 3))])
def test_check_skips_drawn_infinities_and_empty_arrays(inputs):
    assert derivs.check(np.tanh, lambda x: 1 - np.tanh(x) ** 2, inputs=st.tuples(inputs))
    assert derivs.check(np.tanh, lambda x: 1 - np.tanh(x), inputs=st.tuples(inputs)).verdict == "wrong"


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(hnp.arrays(float, st.integers(0, 3)))
def test_verify_rejects_invalid_example_in_property_test(x):
    assert derivs.verify(np.tanh, lambda x: 1 - np.tanh(x) ** 2, x, max_examples=1)


def test_check_accepts_pole_within_one_ulp():
    def tan(x):
        return np.tan(np.frombuffer(x.tobytes()))

    assert derivs.check(tan, lambda x: 1 + tan(x) ** 2, np.array([np.pi / 2]))


@pytest.mark.parametrize("size", [7e11, 4e36])
@pytest.mark.parametrize("hide", [np.asarray, lambda x: np.frombuffer(x.tobytes())])
def test_check_accepts_feature_narrower_than_any_step(size, hide):
    def jacobian(x):
        return np.diag(softmax(x)) - np.outer(softmax(x), softmax(x))

    assert (
        derivs.check(lambda x: softmax(hide(x)), jacobian, np.full(3, size), max_examples=1).verdict
        != "wrong"
    )


def test_jax_code_that_keeps_state_is_not_compiled():
    kept = {}

    def forward(x):
        kept["out"] = jax.lax.scan(lambda h, _: (jnp.tanh(h), None), x, length=1)[0]
        return kept["out"]

    assert derivs.check(forward, lambda x: 1 - kept["out"] ** 2, jnp.asarray(V), max_examples=2)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-6, 1e-10])
def test_check_decides_loose_fixed_point_iteration(tolerance):
    def solve(x):
        z, last = x, np.inf
        while np.abs(z - last).max() > tolerance:
            z, last = 0.5 * np.cos(z) + x, z
        return z

    def compute_derivative(x):
        return 1 / (1 + 0.5 * np.sin(solve(x)))

    report = derivs.check(solve, compute_derivative, V)
    assert report, report
    assert derivs.check(solve, lambda x: 1.01 * compute_derivative(x), V).verdict == "wrong"


def test_check_decides_adaptive_integrator():
    def decayed(rate):
        return solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-6, atol=1e-9).y[0, -1]

    report = derivs.check(decayed, lambda rate: -np.exp(-rate), 1.0, domain=(0, 5), max_examples=40)
    assert report, report
    assert derivs.check(decayed, lambda rate: -1.01 * np.exp(-rate), 1.0, domain=(0, 5)).verdict == "wrong"


@pytest.mark.parametrize("calls", range(4, 400, 11))
def test_running_out_of_time_never_turns_into_a_pass(calls, monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    report = derivs.check_vjp(np.sin, lambda x, u: 2 * u * np.cos(x), V, time_budget=calls, max_examples=1)
    assert not report
    assert report.decided <= report.tried
