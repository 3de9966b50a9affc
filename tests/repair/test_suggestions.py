"""Faults are planted in correct code, and the report must give back the line, or the original statement."""

import json
import linecache
import pickle
import runpy

import numpy as np
import pytest

import derivs

HEADER = "import numpy as np\nimport derivs\nrng = np.random.default_rng(0)\n"
LAYER_NORM = """
def forward(x, gain):
    centered = x - x.mean(axis=1, keepdims=True)
    return gain * centered / np.sqrt((centered**2).mean(axis=1, keepdims=True) + 0.1)

def project(d_hat, x_hat):
    return d_hat - d_hat.mean(axis=1, keepdims=True) - x_hat * (d_hat * x_hat).mean(axis=1, keepdims=True)

def backward(x, gain, dy):
    std = np.sqrt(x.var(axis=1, keepdims=True) + 0.1)
    x_hat = (x - x.mean(axis=1, keepdims=True)) / std
    d_gain = (dy * x_hat).sum(axis=0)
    d_hat = dy * gain
    return project(d_hat, x_hat) / std, d_gain

report = derivs.check_vjp(forward, backward, rng.normal(size=(2, 3)), rng.normal(size=3), **options)
"""
SOFTMAX = """
def forward(z):
    return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)

def backward(z, dp):
    p = forward(z)
    return p * (dp - (dp * p).sum(axis=1, keepdims=True))

report = derivs.check_vjp(forward, backward, rng.normal(size=(2, 3)), domain=(-5, 5), **options)
"""
RECURRENCE = """
def run(W, xs):
    hs = [np.zeros(2)]
    for x in xs:
        hs.append(np.tanh(W @ hs[-1] + x))
    return hs

def backward(W, xs):
    hs, dW, dh = run(W, xs), np.zeros_like(W), np.ones(2)
    t = len(xs)
    while t > 0:
        d_pre = dh * (1 - hs[t] ** 2)
        dW += np.outer(d_pre, hs[t - 1])
        dh = W.T @ d_pre
        t -= 1
    return dW

args = rng.normal(size=(2, 2)), rng.normal(size=(4, 2))
report = derivs.check(lambda W, xs: run(W, xs)[-1].sum(), backward, *args, domain=(-2, 2), **options)
"""
CHAIN = """
def forward(x, W):
    a = W @ x
    b = np.sin(a) * np.arctan(a) + np.cosh(a)
    return np.sum(b**2)

def backward(x, W):
    a = W @ x
    b = np.sin(a) * np.arctan(a) + np.cosh(a)
    db = 2 * b
    da = db * (np.cos(a) * np.arctan(a) + np.sin(a) / (1 + a**2) + np.sinh(a))
    dx = W.T @ da
    return dx

report = derivs.check(forward, backward, rng.normal(size=3), rng.normal(size=(3, 3)), **options)
"""
TORCH_RULE = """
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        y = torch.sin(x)
        ctx.save_for_backward(x, w)
        return y * w

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad * w * x.cos(), grad * x.sin()

report = derivs.check_rule(Scale, *torch.tensor(rng.normal(size=(2, 3))), **options)
"""
JAX_RULE = """
import jax
import jax.numpy as jnp

wave = jax.custom_jvp(lambda x: jnp.sin(x))
wave.defjvp(lambda primals, tangents: (wave(*primals), jnp.cos(primals[0]) * tangents[0]))
report = derivs.check_rule(wave, jnp.array([0.3, 1.1]), vary=(), **options)
"""
METHODS = """
class Layer:
    def __init__(self):
        self.weights = np.array([1.5, -2.5])

    def forward(self, x):
        self.output = np.sin(x)
        return self.weights * self.output**2

    def backward(self, x, dy):
        return 2 * dy * self.weights * self.output * np.cos(x)

layer = Layer()
report = derivs.check_vjp(layer.forward, layer.backward, np.array([0.3, 1.1]), **options)
"""


@pytest.fixture
def run_source(tmp_path):
    def run(source, **options):
        (path := tmp_path / "model.py").write_text(HEADER + source, "utf-8")
        return runpy.run_path(str(path), {"options": {"max_examples": 20, **options}})

    return run


def find_line(source, text):
    assert source.count(text) == 1
    index = (HEADER + source).partition(text)[0].count("\n")
    return index + 1, (HEADER + source).split("\n")[index]


PLANTED = {
    "axis in a helper": (LAYER_NORM, "d_hat.mean(axis=1", "d_hat.mean(axis=0"),
    "factor": (LAYER_NORM, "dy * gain", "dy"),
    "accumulation": (RECURRENCE, "dW += ", "dW = "),
    "factor in a loop": (RECURRENCE, "dh * (1 - hs[t] ** 2)", "dh"),
    "loop step": (RECURRENCE, "t -= 1", "t -= 2"),
    "torch backward": (TORCH_RULE, "x.cos()", "x.sin()"),
    "torch saved tensor": (TORCH_RULE, "backward(x, w)", "backward(y, w)"),
    "jax lambda": (JAX_RULE, "jnp.cos(", "jnp.sin("),
    "method": (METHODS, "np.cos(x)", "np.sin(x)"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_check_suggests_original_line(name, run_source):
    source, right, wrong = PLANTED[name]
    if source is TORCH_RULE:
        pytest.importorskip("torch")
    report = run_source(source.replace(right, wrong))["report"]
    line, text = find_line(source, right)
    assert report.location, report
    assert (report.location.line, report.location.end_line) == (line, line)
    assert sorted(report.suggestion) == sorted(text), report  # The factors may come in another order.


def test_check_suggests_missing_term(run_source):
    term = " - (dp * p).sum(axis=1, keepdims=True)"
    report = run_source(SOFTMAX.replace(term, ""))["report"]
    line, text = find_line(SOFTMAX, term)
    assert report.location.line == line
    assert run_source(SOFTMAX.replace(text, report.suggestion), seed=7)["report"]


def test_check_locates_fault_that_no_edit_repairs(run_source):
    right = "np.cos(a) * np.arctan(a) + np.sin(a) / (1 + a**2) + np.sinh(a)"
    report = run_source(CHAIN.replace(right, "np.exp(-a)"))["report"]
    assert (report.location.line, report.location.end_line) == (find_line(CHAIN, right)[0],) * 2
    assert report.suggestion is None


def test_check_prefers_size_to_equal_literal():
    def compute_gradient(w, X):
        return X.sum(axis=0) / 2

    report = derivs.check(lambda w, X: np.mean(X @ w), compute_gradient, np.ones(5), np.eye(3, 5) + 1)
    assert report.suggestion.strip() in ("return X.sum(axis=0) / len(X)", "return X.mean(axis=0)")


def test_check_locates_overflow():
    def compute_derivative(x):
        e = np.exp(x)
        return e / (1 + e)

    report = derivs.check(lambda x: np.logaddexp(0, x), compute_derivative, np.array([0.5, 1.0]))
    assert (report.verdict, report.location.reason) == ("unstable", "`np.exp(x)` overflows.")


def test_check_locates_cancellation():
    def compute_derivative(x):
        growth = np.exp(x)
        excess = growth - 1
        return growth / excess

    report = derivs.check(lambda x: np.log(np.expm1(x)), compute_derivative, 3e-16, max_examples=1)
    assert (report.verdict, report.location.text.strip()) == ("unstable", "excess = growth - 1")


def test_candidates_leave_arrays_and_files_unchanged(run_source, tmp_path):
    source = """
weights, scratch, calls = np.array([1.5, 2.5]), np.zeros(2), []

def compute_gradient(x):
    scratch[:] = x
    calls.append(1)
    if len(x) > 100:
        open(__file__ + ".log", "w").close()
    return weights * np.exp(-scratch) + np.arctan(scratch)

report = derivs.check(lambda x: weights @ np.sin(x), compute_gradient, np.array([0.3, 1.1]), **options)
"""
    variables = run_source(source)
    assert variables["report"].verdict == "wrong"
    assert variables["weights"].tolist() == [1.5, 2.5]
    assert not (tmp_path / "model.py.log").exists()


def test_check_does_not_edit_kernel_callers():
    def compute_gradient(x):
        assert x.ctypes.data
        return -np.cos(x)

    assert derivs.check(np.sin, compute_gradient, np.array([0.3, 1.1])).location is None


def test_check_reads_notebook_cells_and_skips_missing_source(monkeypatch):
    cell, variables = "def df(x):\n    return -np.cos(x)\n", {"np": np}
    exec(compile(cell, "<cell-1>", "exec"), variables)
    assert derivs.check(np.sin, variables["df"], 0.3).location is None
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(cell), None, cell.splitlines(True), "<cell-1>"))
    report = derivs.check(np.sin, variables["df"], 0.3)
    assert str(report).splitlines()[2:5] == [
        "  <cell-1>:2  - return -np.cos(x)",
        "              + return np.cos(x)",
        "  With this change the derivative is verified.",
    ]
    assert "&lt;cell-1&gt;:2" in report._repr_html_()
    assert json.loads(report.to_json())["suggestion"] == "    return np.cos(x)"
    assert pickle.loads(pickle.dumps(report)).location == report.location
