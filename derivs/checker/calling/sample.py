"""An input with f's value and the claimed derivative there, and the directions that probe the claim."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from derivs.checker.calling import linear
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.layout import Layout
from derivs.checker.types import ContractViolation, UserCodeError

MIN_STEP_FRACTION = 1e-250  # It leaves room to scale a step down further without underflow.


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """`jacobian` is the claimed linear map, or None if df failed with `error`.

    `magnitude` is the size of the terms that `y` is computed from, which sets its rounding error.
    `raw_outputs` is the value of the user's own f, and `wide_outputs` that of its float64 form, if any.
    """

    bound: BoundFunction
    x: np.ndarray
    y: np.ndarray
    magnitude: np.ndarray
    jacobian: Any
    error: Exception | None
    raw_outputs: np.ndarray
    wide_outputs: np.ndarray

    @property
    def signature(self) -> CallSignature:
        return self.bound.signature

    @property
    def inputs(self) -> Layout:
        return self.bound.signature.inputs

    @property
    def is_dense(self) -> bool:
        return type(self.jacobian) is np.ndarray

    def apply_claim(self, v: np.ndarray) -> np.ndarray:
        return np.full(self.y.shape, np.nan) if self.jacobian is None else self.jacobian @ v

    def sum_terms(self, v: np.ndarray) -> np.ndarray:
        """The sum of the absolute values of the terms of `apply_claim(v)`."""
        return np.full(self.y.shape, np.nan) if self.jacobian is None else abs(self.jacobian) @ np.abs(v)

    def estimate_rounding(self, v: np.ndarray) -> np.ndarray:
        """The least noise in f along v, from its own rounding and from that of the entries that move."""
        moved = np.nan_to_num(self.sum_terms(self.x * (v != 0)), posinf=0.0)
        return self.signature.f_eps * (self.magnitude + moved)

    def move_to(self, x: np.ndarray) -> "Sample | None":
        return evaluate_sample(self.bound, x) if self.inputs.contains(x[None])[0] else None

    def project(self, step: np.ndarray) -> np.ndarray:
        """The part of the step that stays in the domain."""
        return self.inputs.project_tangents(self.x[None], step[None])[0]

    def get_step_lengths(self) -> np.ndarray:
        return get_step_lengths(self.inputs, self.x[None])[0]

    def draw_direction(self, rng: np.random.Generator) -> np.ndarray:
        return self.project(draw_dense_steps(self.inputs, self.x[None], rng)[0])

    def get_relative_step(self, v: np.ndarray) -> float:
        """The fraction of v, at most 1, that moves no nonzero entry by more than its own size."""
        is_moving = (v != 0) & (self.x != 0)
        return max(np.abs(self.x[is_moving] / v[is_moving]).min(initial=1.0), MIN_STEP_FRACTION)

    def make_axis(self, entries: int | np.ndarray) -> np.ndarray:
        """The direction in which only these entries move, by their step lengths."""
        step = np.zeros(self.x.size)
        step[entries] = self.get_step_lengths()[entries]
        return self.project(step)


def evaluate_sample(bound: BoundFunction, x: np.ndarray, outputs: np.ndarray | None = None) -> Sample | None:
    """The sample at x, or None if f fails there. `outputs` is f's value, if f was just called at x."""
    signature = bound.signature
    problem, jacobian, error = signature.problem, None, None
    try:
        if outputs is None:
            x = bound.round_input(x)
            if not problem.df_returns_value or problem.form == "jvp":
                outputs = signature.flatten_value(bound.call_f(x))
    except (UserCodeError, ContractViolation):
        return None
    if outputs is not None and not np.isfinite(outputs).all():
        return None
    try:
        if problem.form == "jvp":
            jacobian = linear.JvpOperator(lambda v: bound.compute_product(x, v), x)
        else:
            value, result = bound.call_df(x)
            outputs = signature.flatten_value(value) if outputs is None else outputs
            jacobian = bound.convert_to_matrix(result)
    except (UserCodeError, ContractViolation) as raised:
        error = raised
    try:
        outputs = signature.flatten_value(bound.call_f(x)) if outputs is None else outputs
    except (UserCodeError, ContractViolation):
        return None
    return build_sample(bound, x, outputs, jacobian, error)


def build_sample(
    bound: BoundFunction, x: np.ndarray, outputs: np.ndarray, jacobian: Any, error: Exception | None
) -> Sample | None:
    exact = outputs if bound.signature.wide_f is None else bound.evaluate_outputs(x)
    if not (np.isfinite(outputs).all() and (exact is outputs or np.isfinite(exact).all())):
        return None
    if bound.cotangent is None:
        magnitude = np.abs(exact)
    else:  # Independent rounding errors add in quadrature, and those of the sum itself do not.
        terms = bound.cotangent * exact
        norm = math.sqrt(terms @ terms)
        magnitude = np.array([(norm if 0 < norm < math.inf else np.abs(terms).max()) + abs(terms.sum())])
    return Sample(bound, x, bound.reduce_outputs(exact), magnitude, jacobian, error, outputs, exact)


def has_special_values(xs: np.ndarray) -> np.ndarray:
    """Whether each input has a zero, a short decimal or a tie, and so may lie exactly on a kink."""
    sizes = np.sort(np.abs(xs), axis=1)
    return (xs == np.round(xs, 4)).any(1) | (sizes[:, 1:] == sizes[:, :-1]).any(1)


def get_step_lengths(layout: Layout, xs: np.ndarray) -> np.ndarray:
    """Step lengths that suit a smooth f: each entry's own size, but at least 1."""
    return layout.limit_steps(xs, np.maximum(np.abs(xs), 1.0))


def draw_dense_steps(layout: Layout, xs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random steps in which every entry moves by at least half of its step length."""
    draw = rng.uniform(-0.5, 0.5, xs.shape)
    return get_step_lengths(layout, xs) * (draw + np.copysign(0.5, draw))


def draw_proportional_steps(layout: Layout, xs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random steps in proportion to the entries, which preserve zeros and ties."""
    mantissas, exponents = np.frexp(np.abs(xs))
    draw = np.sin(rng.uniform(1e4, 2e4) * mantissas + exponents) / 2
    return np.sign(xs) * layout.limit_steps(xs, np.abs(xs)) * (draw + np.copysign(0.5, draw))


def draw_cotangent(size: int, rng: np.random.Generator) -> np.ndarray:
    """Weights of both signs between 0.5 and 1.5, which every float type represents exactly."""
    draw = rng.uniform(-1, 1, size)
    return np.round(32 * (draw + np.copysign(0.5, draw))) / 32
