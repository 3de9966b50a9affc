"""A tutorial's `custom_vjp` rule for `sin(x) * y` negates the cotangent of `y`.

The tutorial differentiates only with respect to `x`. Loose: the example passes both scalars as arrays, so it
already shows the fault.
"""

import jax
import jax.numpy as jnp
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks

SOURCE = "https://github.com/jax-ml/jax/issues/13048"
CATEGORY = "formula"
EXPECTED = "wrong"


def compute_reference(x: Tensor, y: Tensor) -> Tensor:
    return x.sin() * y


def make_rule(is_faulty: bool) -> jax.custom_vjp:
    @jax.custom_vjp
    def multiply_sine(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.sin(x) * y

    def compute_forward(x: jax.Array, y: jax.Array) -> tuple:
        return multiply_sine(x, y), (x, y)

    def compute_backward(residuals: tuple, cotangent: jax.Array) -> tuple:
        x, y = residuals
        y_gradient = cotangent * jnp.sin(x)
        return cotangent * jnp.cos(x) * y, -y_gradient if is_faulty else y_gradient

    multiply_sine.defvjp(compute_forward, compute_backward)
    return multiply_sine


def make_arguments() -> list:
    return [jnp.float32(2.0), jnp.float32(3.0)]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments())
