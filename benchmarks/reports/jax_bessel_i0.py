"""The `custom_jvp` rule of the Bessel function I0 is a constant at 0, so its second derivative is 0, not 1/2.

Example: first derivatives at nonzero inputs; trigger: the second derivative at 0. Loose: the rule is written
from the description of the fix, which uses a Maclaurin series.
"""

import jax
import jax.numpy as jnp
import torch
from jax.scipy import special
from torch import Tensor

from benchmarks.report_labels import compute_second_derivatives, confirm_fault
from benchmarks.report_tools import make_checks

SOURCE = "https://github.com/jax-ml/jax/issues/40627"
CATEGORY = "second_order"
EXPECTED = "wrong"


SERIES_LIMIT = 1e-3  # Below this, the first omitted term of I1, x**7 / 18432, is under float64 rounding.


def compute_reference(x: Tensor) -> Tensor:
    return torch.special.i0(x)


def make_rule(is_faulty: bool) -> jax.custom_jvp:
    @jax.custom_jvp
    def compute_i0(x: jax.Array) -> jax.Array:
        return special.i0(x)

    @compute_i0.defjvp
    def compute_jvp(primals: tuple, tangents: tuple) -> tuple:
        (x,), (tangent,) = primals, tangents
        if is_faulty:
            derivative = jnp.where(x == 0, 0, special.i1(x))
        else:
            is_small = jnp.abs(x) < SERIES_LIMIT
            series = x / 2 + x**3 / 16 + x**5 / 384
            derivative = jnp.where(is_small, series, special.i1(jnp.where(is_small, 1, x)))
        return compute_i0(x), tangent * derivative

    return compute_i0


def make_arguments(is_trigger: bool = False) -> list:
    return [jnp.array([0.7, -1.3, 0.0 if is_trigger else 2.1], dtype=jnp.float32)]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(
        make_rule,
        compute_reference,
        make_arguments(),
        make_arguments(is_trigger=True),
        procedure=compute_second_derivatives,
    )
