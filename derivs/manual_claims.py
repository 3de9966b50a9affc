"""Each derivative in `manual`, paired with the function that it differentiates and with inputs to try.

`derivs check` and pytest run the claims that a module declares, so yours can be written in the same way.
"""

from collections.abc import Callable, Hashable
from functools import wraps

import numpy as np

import derivs
from derivs import claim, manual
from derivs.strategies import SHAPES, logistic_problems

Array = np.ndarray
Gradient = Callable[[Array, Array, Array], Array]

# One example of each argument. The first argument is searched, and the rest stay as they are.
Z, A, Y = np.array([-2.0, 0.5, 1.5, -0.3]), np.array([0.2, 0.7, 0.4, 0.9]), np.array([0.0, 1.0, 0.0, 1.0])
W, L2 = np.array([0.5, -1.0, 2.0]), 0.3

# Whole problems of varied shapes: (θ, X, y), then (w, b, X, y), then (w, b, x, y) for one sample.
PROBLEMS = logistic_problems()
WITH_BIAS = PROBLEMS.map(lambda problem: (problem[0], -problem[0][0], *problem[1:]))
ONE_SAMPLE = WITH_BIAS.map(lambda problem: (*problem[:2], problem[2][-1], problem[3][-1]))
# For a gradient passed to `train`: X's first column is ones, and a long and a wide shape are added.
DESIGN_PROBLEMS = logistic_problems((*SHAPES, (1100, 3), (6, 70))).map(
    lambda problem: (problem[0], np.insert(problem[1][:, 1:], 0, 1, axis=1), problem[2])
)


def compute_cost(w: Array, b: Array, X: Array, y: Array) -> Array:
    return manual.propagate(w, b, X, y)[0]


def drop_cost(propagate: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
    """A function of just (dw, db), from one of (J, dw, db)."""
    return wraps(propagate)(lambda *args: propagate(*args)[1:])


claim(manual.sigmoid, manual.sigmoid_derivative, Z)
claim(manual.loss, manual.loss_derivative, A, Y, domain=(0, 1))
claim(manual.loss, manual.loss_derivative_as_one_fraction, A, Y, domain=(0, 1))
claim(manual.logit_loss, manual.logit_loss_derivative, Z, Y)

claim(manual.sample_loss, manual.sample_weight_gradient, inputs=ONE_SAMPLE)
claim(manual.sample_loss, manual.sample_bias_gradient, inputs=ONE_SAMPLE, wrt=1)

claim(manual.log_likelihood, manual.log_likelihood_gradient, inputs=PROBLEMS)
claim(manual.total_cost, manual.total_gradient, inputs=PROBLEMS)
claim(manual.cost, manual.gradient, inputs=PROBLEMS)
claim(manual.cost, manual.gradient_loop, inputs=PROBLEMS)
claim(manual.gradient, manual.hessian, inputs=PROBLEMS, form="hessian")

claim(compute_cost, drop_cost(manual.propagate), inputs=WITH_BIAS, wrt=(0, 1))
claim(compute_cost, drop_cost(manual.propagate_loop), inputs=WITH_BIAS, wrt=(0, 1))

claim(manual.l2_penalty, manual.l2_gradient, W, L2)
claim(manual.l2_gradient, manual.l2_hessian, W, L2, form="hessian")

_verified: dict[object, object] = {}  # The value keeps the function alive, so that its id is not reused.


def verify_gradient(gradient: Gradient | None) -> None:
    """Verify a replacement for `manual.gradient`, or else `manual.propagate`, once in each process."""
    function = manual.propagate if gradient is None else gradient
    key = function if isinstance(function, Hashable) else id(function)
    if key in _verified:
        return
    if gradient is None:  # The tests search ours at length; 20 inputs show that this installation works.
        derivs.verify(
            compute_cost, drop_cost(manual.propagate), inputs=WITH_BIAS, wrt=(0, 1), max_examples=20
        )
    else:
        derivs.verify(manual.cost, gradient, inputs=DESIGN_PROBLEMS)
    _verified[key] = function
