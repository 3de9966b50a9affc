"""Properties that a claim must have whatever the true derivative is, such as linearity."""

from dataclasses import replace

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.problem import Property
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.deciding.failure import Failure
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.verdict import Verdict

REROUNDING_COUNT = 4
VECTOR_SCALE_STEP = 2.0**-8  # A product that cancels to a few ulps of its vector moves only with such a step.
LINEARITY_WEIGHTS = (2.0, -256.0)  # The second exposes `abs`, clipping and added constants.


def _compute_linearity(bound: BoundFunction, x: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    signature = bound.signature
    size = x.size if signature.problem.form == "jvp" else signature.outputs.size
    vectors = np.random.default_rng(0).uniform(-2 * scale, 2 * scale, (2, size))
    weights = np.array(LINEARITY_WEIGHTS)[:, None] / (
        16 if signature.is_16_bit else 1
    )  # float16 overflows at 65504
    products = np.array([bound.compute_product(x, vector) for vector in vectors])
    return bound.compute_product(x, (weights * vectors).sum(0)) / scale, (weights * products).sum(0) / scale


def _compute_symmetry(bound: BoundFunction, x: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """uᵀHv and vᵀHu, for several steps u and v in the domain."""
    draws = np.random.default_rng(0).normal(size=(4, x.size))
    steps = bound.signature.inputs.project_tangents(np.tile(x, (4, 1)), draws)
    sample = evaluate_sample(bound, x)
    products = np.array([sample.apply_claim(step) if sample else step * np.nan for step in steps])
    pairs = steps @ products.T
    return pairs.ravel(), pairs.T.ravel()


def _compute_forward_values(
    bound: BoundFunction, x: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    signature = bound.signature
    value = bound.call_df(x, x if signature.problem.form == "jvp" else None)[0]
    return signature.flatten_value(value), signature.flatten_value(bound.call_f(x))


SAME_FORWARD_VALUE = Property(
    "forward", "the forward pass gives another value when it is differentiated", _compute_forward_values
)
LINEAR_VJP = Property("nonlinear", "the VJP is not linear in its cotangent", _compute_linearity)
LINEAR_JVP = Property("nonlinear", "the JVP is not linear in its tangent", _compute_linearity)
SYMMETRIC = Property(
    "asymmetric", "it is not symmetric, so the first function is no gradient", _compute_symmetry
)


def find_violation(sample: Sample) -> Failure | None:
    """A failure if one of the problem's properties does not hold at the sample."""
    for each in sample.signature.problem.properties if sample.error is None else ():
        try:
            violation = ContractViolation(each.kind, each.message) if _is_violated(each, sample) else None
        except UserCodeError as error:
            violation = ContractViolation(each.kind, f"{each.raises}: {error}") if each.raises else None
        except ContractViolation:
            continue  # The shape of df's result is checked at every sample.
        if violation:
            return Failure(Verdict.WRONG, each.kind, replace(sample, jacobian=None, error=violation))
    return None


def _is_violated(checked: Property, sample: Sample) -> bool:
    """Whether the sides differ by more than they move when the input and the vectors round differently."""
    bound, eps = sample.bound, max(sample.signature.f_eps, sample.signature.df_eps)
    left, right = checked.compute_sides(bound, sample.x, 1.0)
    size = np.abs([left, right]).max(initial=0.0)
    rounding = (
        eps
        * (size + sample.magnitude.max())
        * (1 if sample.signature.is_16_bit else tolerances.AGREEMENT_FACTOR)
    )
    atol = tolerances.OPAQUE_RTOL * size

    def differs(error: float) -> bool:
        return bool(compare_estimates(Estimate(left, error), Estimate(right), atol).differs.any())

    if not differs(rounding):
        return False
    outward = sample.project(
        sample.inputs.limit_steps(sample.x[None], np.abs(sample.x[None]))[0] * np.sign(sample.x)
    )
    for count in range(1, REROUNDING_COUNT + 1):
        shift = (-1) ** count * count * (1 if sample.signature.is_16_bit else 16) * eps
        scale = 1 + (-1) ** count * count * VECTOR_SCALE_STEP
        moved = checked.compute_sides(bound, bound.round_input(sample.x + shift * outward), scale)
        rounding = max(rounding, np.abs(np.array(moved) - [left, right]).max())
    return differs(rounding)
