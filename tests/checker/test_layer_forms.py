"""`check_layer`, and `inputs` as a list of calls."""

import numpy as np
import pytest

import derivs

X, W, B = (np.random.default_rng(0).normal(size=shape) for shape in [(4, 3), (3, 2), (2,)])
pytestmark = pytest.mark.filterwarnings("ignore:A claim inside a test")
QUICK = {"max_examples": 8}


def affine_forward(x, w, b):
    return x @ w + b, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    return dout @ w.T, x.T @ dout, dout.sum(0)


class Dense:
    def __init__(self, factor=1.0):
        self.W, self.dW, self.factor = W.copy(), np.zeros_like(W), factor

    def forward(self, inputs):
        self.inputs = inputs
        return inputs @ self.W

    def backward(self, dout):
        self.dW += self.factor * self.inputs.T @ dout
        return dout @ self.W.T


class SquaredError:
    def forward(self, prediction, target):
        self.residual = prediction - target
        return np.sum(self.residual**2)

    def backward(self):
        return 2 * self.residual


def test_check_layer_checks_every_gradient_by_argument_name():
    def backward_with_mean(dout, cache):
        return *affine_backward(dout, cache)[:2], dout.mean(0)

    assert derivs.check_layer(affine_forward, affine_backward, X, W, B, **QUICK)
    assert derivs.check_layer(affine_forward, backward_with_mean, X, W, B, wrt=("x", "w"), **QUICK)
    report = derivs.claim(affine_forward, backward_with_mean, X, W, B, form="layer", **QUICK).check()
    assert report.verdict == "wrong"
    assert report.diagnosis.details["leaves"] == ["b"]
    assert report.reproduce.startswith("derivs.check_layer(affine_forward, backward_with_mean, ")


def test_check_layer_reads_gradients_from_dict():
    def backward(dout, cache):
        return {"dw": cache[0].T @ dout, "db": -dout.sum(0)}

    report = derivs.check_layer(affine_forward, backward, X, W, B, **QUICK)
    assert (report.diagnosis.kind, report.diagnosis.details["leaves"]) == ("sign", ["b"])


def test_check_layer_checks_parameters_of_object_and_leaves_it_unchanged():
    layer = Dense()
    assert derivs.check_layer(layer, X, **QUICK)
    assert not layer.dW.any() and not hasattr(layer, "inputs")
    faulty = Dense(factor=2.0)
    report = derivs.check_layer(faulty.forward, faulty.backward, X, **QUICK)
    assert report.diagnosis.details["leaves"] == ['parameters["W"]']


def test_check_layer_accepts_loss_without_cotangent():
    assert derivs.check_layer(SquaredError(), X, X + 1, **QUICK)


def test_check_layer_rejects_forward_without_cache():
    with pytest.raises(derivs.InputError, match=r"must return \(output, cache\)"):
        derivs.check_layer(np.tanh, affine_backward, X)


def test_check_probes_exactly_the_listed_calls():
    def compute_gradient(x, scale):
        return np.full(x.shape, scale / 3)

    def compute_mean(x, scale):
        return scale * x.mean()

    calls = [(np.ones(3), 1.0), (np.arange(3.0), 2.0)]
    report = derivs.check(compute_mean, compute_gradient, inputs=calls)
    assert (report.verdict, report.tried) == ("verified", 2)
    report = derivs.claim(compute_mean, compute_gradient, inputs=[*calls, (np.ones(2), 5.0)]).check()
    assert report.verdict == "wrong"
    assert report.counterexample[1] == 5.0


def test_check_rejects_empty_list_of_calls():
    with pytest.raises(derivs.InputError, match="inputs is empty"):
        derivs.check(np.sin, np.cos, inputs=[])
