"""The report: its order, its other forms, and the line that reproduces a failure."""

import json
import pickle
import runpy
import subprocess
import sys
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import derivs

V = np.array([0.3, -1.2, 0.8])
DATA = np.random.default_rng(0).normal(size=(50, 3))
BIG = np.random.default_rng(0).normal(size=1000)


def loss(params, data):
    return np.mean(np.sin(data @ params["w"] + params["b"]))


def backward(params, data):
    derivatives = np.cos(data @ params["w"] + params["b"])
    return {"w": data.T @ derivatives / len(data), "b": derivatives.sum()}


def test_verdict_then_cause_then_evidence_then_reproduction():
    report = derivs.check(loss, backward, {"w": V, "b": 0.5}, DATA)
    text = str(report)
    parts = [
        "WRONG",
        'params["b"] is 50 times too large. data has 50 rows',
        'params["w"] agrees',
        "yours",
        "To reproduce",
    ]
    assert sorted(parts, key=text.index) == parts
    assert report.counterexample[1] is DATA


@pytest.mark.parametrize(
    "call",
    [
        lambda: derivs.check(loss, backward, {"w": V, "b": 0.5}, DATA, seed=3),
        lambda: derivs.check(
            np.log, lambda x: np.where(x > 9, 0, 1 / x), 1.0, domain=derivs.domains.positive
        ),
        lambda: derivs.check(np.sin, lambda x: np.cos(x) * (x < 50), BIG),
        lambda: derivs.check(jnp.sin, jnp.sin, jnp.ones(2)),
        lambda: derivs.check(partial(loss, data=DATA), partial(backward, data=DATA), {"w": V, "b": 0.5}),
        lambda: derivs.check(np.sin, (lambda gain: lambda x: gain * np.cos(x))(2.0), V),
        lambda: derivs.check(np.log, np.log, V**2, domain={"x": (0, np.inf)}),
        lambda: derivs.check(np.sin, (lambda unused: lambda x: -np.cos(x))(0), V),
        lambda: derivs.check(lambda a, b: a * b, lambda a, b: (b, b), 1, 2, wrt=(0, 1)),
        lambda: derivs.check_vjp(np.sin, lambda x, u: u * np.cos(x) * (x < 50), V),
        lambda: derivs.check(
            derivs.manual.cost, derivs.manual.total_gradient, inputs=derivs.strategies.logistic_problems()
        ),
    ],
)
def test_reproducer_fails_again(call, tmp_path):
    script = tmp_path / "pasted.py"
    script.write_text(str(call()).splitlines()[-1].strip())
    with pytest.raises(derivs.VerificationError, match="WRONG"):
        runpy.run_path(str(script), globals())


def test_json_is_strict():
    report = derivs.check(lambda z: np.logaddexp(0, z), lambda z: np.exp(z) / (1 + np.exp(z)), V)
    data = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert data["verdict"] == "unstable"
    assert data["evidence"][0]["claimed"] is None
    assert data["counterexample"] == [report.counterexample[0].tolist()]


def test_users_text_is_escaped():
    def df(params):
        raise ValueError("<script>\x1b[2J")

    report = derivs.check(lambda p: p["<b>"] ** 2, df, {"<b>": 1.0})
    assert "\x1b" not in str(report)
    assert "<script>" not in report._repr_html_()


def test_check_is_deterministic_for_each_seed():
    def inputs(seed):
        seen = []
        report = derivs.check(np.sin, lambda x: seen.append(x) or np.cos(x), V, seed=seed)
        return report.to_json(), [np.asarray(x).tolist() for x in seen]

    assert inputs(0) == inputs(0)
    assert inputs(0)[1] != inputs(1)[1]


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("cast", [np.float64, np.float32])
def test_check_detects_error_above_resolution(offset, cast):
    def f(x):
        return offset + float(np.sum(np.sin(np.frombuffer(x.tobytes()).astype(cast))))

    report = derivs.check(f, np.cos, V)
    assert report
    assert report.references == ("differences",)
    assert "Autodiff could not trace f" in str(report)
    assert derivs.check(f, lambda x: np.cos(x) * (1 + 5 * report.resolution), V).verdict == "wrong"


def test_verify_raises_an_assertion_that_can_cross_processes():
    assert derivs.verify(np.sin, np.cos, V).counterexample is None
    with pytest.raises(AssertionError) as caught:
        derivs.verify(np.sin, np.sin, V)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value.report)


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, derivs.cli; derivs.cli.main(['--help'], standalone_mode=False);"
        "assert not {'jax', 'numpy', 'hypothesis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
