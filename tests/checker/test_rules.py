"""Framework rules: the rule under test is never its own reference."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivs

X, GAIN = np.float32([0.3, -1.2, 0.8]), np.float32([2.0, 0.5, -1.0])


def vjp_rule(factor=1.0, forward=jnp.sin):
    @jax.custom_vjp
    def wave(x, gain):
        return gain * jnp.sin(x)

    wave.defvjp(
        lambda x, gain: (gain * forward(x), (x, gain)),
        lambda kept, u: (u * kept[1] * jnp.cos(kept[0]), factor * u * jnp.sin(kept[0])),
    )
    return wave


def jvp_rule(factor=1.0, forward=jnp.sin):
    @jax.custom_jvp
    def wave(x, gain):
        return gain * jnp.sin(x)

    @wave.defjvp
    def _(primals, tangents):
        (x, gain), (dx, dgain) = primals, tangents
        return gain * forward(x), gain * jnp.cos(x) * dx + factor * jnp.sin(x) * dgain

    return wave


@pytest.mark.parametrize("rule", [vjp_rule, jvp_rule])
def test_jax_rules(rule):
    right = derivs.check_rule(rule(), jnp.asarray(X), jnp.asarray(GAIN), max_examples=40)
    assert right
    assert "jax" in right.references
    wrong = derivs.check_rule(rule(factor=-1.0), X, GAIN)
    assert wrong.diagnosis.kind == "sign"
    assert "for gain" in wrong.diagnosis.message
    assert derivs.check_rule(rule(factor=-1.0), X, GAIN, wrt=0, max_examples=10)
    assert derivs.check_rule(rule(forward=jnp.tanh), X, GAIN).diagnosis.kind == "forward"


@pytest.mark.parametrize("looped", [False, True])
def test_nested_rule_is_not_its_own_reference(looped):
    wave = vjp_rule(factor=1.001)

    def f(gain):
        if looped:
            return jax.lax.scan(
                lambda total, _: (total + wave(jnp.ones(3), gain).sum(), None), 0.0, length=2
            )[0]
        return wave(jnp.ones(3), gain).sum()

    assert derivs.check(f, jax.jit(jax.grad(f)), GAIN, max_examples=5).verdict == "wrong"


def test_arguments_that_are_not_differentiated():
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def power(n, x):
        return x**n

    power.defvjp(lambda n, x: (x**n, x), lambda n, x, u: (n * x ** (n - 1) * u,))
    assert derivs.check_rule(power, 3, X, max_examples=20)


def test_check_rule_accepts_float32_only_rule():
    def rule(factor):
        @jax.custom_vjp
        def square(x):
            return jax.lax.mul(x, jnp.ones(3, jnp.float32)) * x

        square.defvjp(lambda x: (square(x), x), lambda x, u: (factor * 2 * x * u,))
        return square

    assert derivs.check_rule(rule(1), X, max_examples=40)
    assert derivs.check_rule(rule(1.01), X, max_examples=40).verdict == "wrong"


def test_torch_rules():
    torch = pytest.importorskip("torch")

    def rule(factor):
        class Wave(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, gain, power):
                ctx.save_for_backward(x, gain)
                return gain * torch.sin(x), x.argmax()

            @staticmethod
            def backward(ctx, u, _):
                x, gain = ctx.saved_tensors
                return u * gain * torch.cos(x), factor * u * torch.sin(x), None

        return Wave

    x, gain = torch.tensor(X, requires_grad=True), torch.tensor(GAIN, requires_grad=True)
    assert derivs.check_rule(rule(1), x, gain, 2)
    assert derivs.check_rule(rule(1), X, GAIN, 2, max_examples=10)
    assert "for gain is 2 times too large" in derivs.check_rule(rule(2), x, gain, 2).diagnosis.message
    assert derivs.check_rule(rule(2), x, gain.detach(), 2, max_examples=10)
    assert x.grad is None


def test_torch_functions_with_float32_weights():
    torch = pytest.importorskip("torch")
    weights = torch.tensor([[1.0, 2.0, -0.7], [0.3, -1.1, 0.9]])

    def df(x, factor=1):
        return factor * weights.T @ torch.cos(weights @ x)

    assert derivs.check(lambda x: torch.sin(weights @ x).sum(), df, torch.tensor(X))
    assert (
        derivs.check(
            lambda x: torch.sin(weights @ x).sum(), partial(df, factor=1.01), torch.tensor(X)
        ).verdict
        == "wrong"
    )


def test_other_things_are_refused():
    with pytest.raises(derivs.InputError, match="custom_vjp"):
        derivs.check_rule(jnp.sin, X)


def test_check_keeps_requires_grad():
    torch = pytest.importorskip("torch")

    def df(x):
        return torch.autograd.grad((x**3).sum(), x)[0]

    assert derivs.check(lambda x: (x**3).sum(), df, torch.tensor(X, requires_grad=True), max_examples=20)


def test_check_rule_detects_wrong_needs_input_grad_index():
    torch = pytest.importorskip("torch")

    def rule(gate):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, w):
                ctx.save_for_backward(x, w)
                return x * w

            @staticmethod
            def backward(ctx, u):
                (x, w), needed = ctx.saved_tensors, ctx.needs_input_grad
                return u * w if needed[0] else None, u * x if needed[gate] else None

        return Product

    assert derivs.check_rule(rule(1), X, GAIN, max_examples=5)
    assert derivs.check_rule(rule(0), X, GAIN).diagnosis.kind == "needs-grad"
