"""JAX rules are recorded under every transformation, and the program is unaffected."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivs

X = np.array([[0.3, -1.2, 0.8], [1.1, 0.4, -0.6]], np.float32)


@jax.custom_vjp
def wrong_sine(x):
    return jnp.sin(x)


wrong_sine.defvjp(lambda x: (wrong_sine(x), x), lambda x, cotangent: (-jnp.cos(x) * cotangent,))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def power(x, exponent=2):
    return x**exponent


@power.defjvp
def differentiate_power(exponent, primals, tangents):
    return power(primals[0], exponent), exponent * primals[0] ** (exponent - 1) * tangents[0]


def get_statuses(audit):
    return {result.name.rpartition(".")[2]: result.status for result in audit.results}


class Model:
    def apply_layer(self, x, weight):
        return wrong_sine(power(jax.nn.softplus(x * weight), exponent=3)), None

    def compute_loss(self, weights, x):
        return jax.nn.relu(jax.lax.scan(jax.checkpoint(self.apply_layer), x, weights)[0]).sum()


def test_audit_names_only_the_wrong_rule_in_a_compiled_model():
    step = jax.jit(jax.vmap(jax.grad(Model().compute_loss), in_axes=(None, 0)))
    expected = step(X, X)
    before = jax.custom_vjp.__call__, jax.custom_jvp.__call__
    with derivs.audit() as audit:
        gradient = step(X, X)
    np.testing.assert_array_equal(gradient, expected)
    assert get_statuses(audit) == {"wrong_sine": "wrong", "power": "verified"}
    assert audit.results[0].callers == ("Model.apply_layer",)
    assert (jax.custom_vjp.__call__, jax.custom_jvp.__call__) == before
    assert "callback" not in step.lower(X, X).as_text()


def compute_loss(x):
    return power(x).sum()


TRANSFORMS = {
    "grad": jax.grad(compute_loss),
    "grad of jit": jax.grad(jax.jit(compute_loss)),
    "grad of vmap": jax.grad(lambda x: jax.vmap(compute_loss)(x).sum()),
    "hessian": jax.jit(jax.hessian(compute_loss)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_audit_records_under_transform(name):
    with derivs.audit() as audit:
        derivative = TRANSFORMS[name](X)
    np.testing.assert_array_equal(derivative, TRANSFORMS[name](X))
    assert get_statuses(audit) == {"power": "verified"}


def test_audit_skips_calls_that_need_no_gradient():
    with derivs.audit() as audit:
        jax.jit(wrong_sine)(X)
        jax.jit(jax.grad(lambda a, b: (a * wrong_sine(b)).sum()))(X, X)
    assert audit.reports == {}


def test_audit_lists_rule_that_was_only_traced():
    with derivs.audit() as audit:
        jax.eval_shape(jax.grad(lambda x: wrong_sine(x).sum()), X)
    assert get_statuses(audit) == {"wrong_sine": "unrecorded"}


@jax.custom_vjp
def add_noise(inputs, key):
    return inputs["x"] * inputs["scale"] + jax.random.normal(key, dtype=jnp.float32)


add_noise.defvjp(
    lambda inputs, key: (add_noise(inputs, key), inputs["scale"]),
    lambda scale, cotangent: ({"x": scale * cotangent, "scale": None}, None),
)


@pytest.mark.parametrize(("argnums", "expected"), [(0, "verified"), ((0, 1), "wrong")])
def test_audit_checks_only_differentiated_leaves(argnums, expected):
    def compute_sum(x, scale, key):
        return add_noise({"x": x, "scale": scale}, key).sum()

    with derivs.audit() as audit:
        jax.jit(jax.grad(compute_sum, argnums))(X, X + 2, jax.random.key(0))
    assert get_statuses(audit) == {"add_noise": expected}


@jax.custom_vjp
def sine_and_cosine(x):
    return jnp.sin(x), jnp.cos(x)


sine_and_cosine.defvjp(lambda x: (sine_and_cosine(x), x), lambda x, cotangents: (jnp.cos(x) * cotangents[0],))


@pytest.mark.parametrize(("output_count", "expected"), [(1, "verified"), (2, "wrong")])
def test_audit_checks_only_differentiated_outputs(output_count, expected):
    with derivs.audit() as audit:
        jax.grad(lambda x: sum(sine_and_cosine(x)[:output_count]).sum())(X)
    assert get_statuses(audit) == {"sine_and_cosine": expected}


def test_audit_lists_straight_through_rounding_of_a_library_function():
    round_through = jax.custom_jvp(jnp.floor)
    round_through.defjvps(lambda tangent, output, x: tangent)
    with derivs.audit() as audit:
        jax.grad(lambda x: round_through(x).sum())(X)
    assert [result.status for result in audit.results] == ["surrogate"]
    assert audit


def test_audit_records_custom_gradient():
    @jax.custom_gradient
    def square(x):
        return x**2, lambda cotangent: (2 * x * cotangent,)

    with derivs.audit() as audit:
        jax.grad(lambda x: square(x).sum())(X)
    assert get_statuses(audit) == {"square": "verified"}
