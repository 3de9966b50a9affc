"""A gradient check that uses none of derivs' machinery, to read and to copy.

Hypothesis makes up the inputs, and the hand-written gradient must match two independent answers.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from derivs.manual import gradient

SAMPLES, FEATURES = 5, 3
# Small enough that the textbook cost below keeps its digits: |z| stays within 12.
NUMBERS = st.floats(-2, 2)
# A central difference errs by about STEP² from curvature, and by 1e-11 / STEP from the cost's rounding.
STEP = 1e-4


def cost(theta, X, y):
    h = 1 / (1 + jnp.exp(-X @ theta))
    return -jnp.mean(y * jnp.log(h) + (1 - y) * jnp.log(1 - h))


def central_differences(f, theta):
    return [(f(theta + offset) - f(theta - offset)) / (2 * STEP) for offset in STEP * np.eye(len(theta))]


@settings(derandomize=True, deadline=None)  # the same inputs each time, and JAX is slow on its first call
@given(
    theta=arrays(float, FEATURES, elements=NUMBERS),
    X=arrays(float, (SAMPLES, FEATURES), elements=NUMBERS),
    y=arrays(float, SAMPLES, elements=st.sampled_from([0.0, 1.0])),
)
def test_the_gradient_is_the_slope_of_the_cost(theta, X, y):
    with jax.enable_x64():  # JAX would otherwise work in float32
        automatic = jax.grad(cost)(theta, X, y)
        numerical = central_differences(lambda theta: cost(theta, X, y), theta)
    np.testing.assert_allclose(gradient(theta, X, y), automatic, rtol=0, atol=1e-9)
    np.testing.assert_allclose(gradient(theta, X, y), numerical, rtol=0, atol=1e-6)
