"""The first calls of the user's functions: what they return, and in which precision they work."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from derivs import domains, trees
from derivs.checker import frontends, tolerances
from derivs.checker.calling import compiling
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.budget import Budget
from derivs.checker.calling.layout import Layout
from derivs.checker.calling.problem import Problem
from derivs.checker.calling.sample import (
    Sample,
    build_sample,
    draw_cotangent,
    draw_dense_steps,
    evaluate_sample,
)
from derivs.checker.references.cache import TraceCache
from derivs.checker.references.noise import NoiseHistory
from derivs.checker.sampling.values import ValueSampler
from derivs.checker.types import CalibrationError, ContractViolation, UserCodeError
from derivs.errors import InputError

CALIBRATION_STEP = 1e-3  # A relative step that gives the example long mantissas, and stays in f's domain.
SHORT_MANTISSA_BITS = 16  # A number with no more bits than this fits a float32 however it was computed.
FALLBACK_INPUT_COUNT = 13  # Inputs that are tried if f raises at the example: one of each kind.


@dataclass(frozen=True)
class Calibration:
    """`native` is the signature in the example's own dtype, if `signature` widens it.

    `sample` is the example's, if f is finite there.
    """

    signature: CallSignature
    traces: TraceCache
    sample: Sample | None
    native: CallSignature | None = None
    history: NoiseHistory = field(default_factory=NoiseHistory)


def calibrate(
    problem: Problem,
    args: tuple[Any, ...],
    budget: Budget,
    traces: TraceCache,
    expected_count: int,
    rng: np.random.Generator,
) -> Calibration:
    """Narrow floats are widened to check the formula, if the functions then give the same results."""
    inputs, eps = problem.make_layout(args), frontends.get_eps(args)
    if not inputs.size:
        raise CalibrationError("example", "the arguments named by wrt are empty. Give at least one entry")
    wide = CallSignature(problem, budget, inputs, problem.f, problem.df, is_widened=True)
    native = replace(wide, is_widened=False, f_eps=eps, df_eps=eps)
    seed, is_narrow = int(rng.integers(2**62)), eps > tolerances.FLOAT64_EPS
    attempts: list[tuple[CallSignature, Sample | None]] = []
    errors = []
    for signature in (native, wide) if is_narrow else (wide, native):
        try:
            attempts.append(_call_at_example(signature, args, expected_count, np.random.default_rng(seed)))
        except CalibrationError as error:
            errors.append(error)
        if not is_narrow and (problem.uses_x64 or (attempts and _works(attempts[0][1]))):
            break  # Only JAX code that needs 32-bit mode gains from a second attempt.
    if not attempts:
        raise errors[0]
    signature, sample = attempts[0]
    checked_native = None
    if len(attempts) == 2:
        other, other_sample = attempts[1]
        if is_narrow and _can_widen(sample, other, other_sample):
            checked_native, signature, sample = signature, other, other_sample
        elif not is_narrow and _works(other_sample):
            signature, sample = other, other_sample
    if sample is not None and sample.error is None:
        signature = _choose_precision(sample, traces, rng)
        is_opaque = traces.reference is None and problem.reference is None
        if checked_native and checked_native.is_16_bit and is_opaque and budget.max_calls < np.inf:
            # Integration in 16 bits confirms a small error in far fewer calls than finite differences do.
            return Calibration(checked_native, traces, attempts[0][1])
        signature = compiling.compile_signature(signature, args, sample, expected_count)
        sample = _rebind_sample(sample, signature)
    return Calibration(signature, traces, sample, checked_native)


def _works(sample: Sample | None) -> bool:
    return sample is not None and not isinstance(sample.error, UserCodeError)


def _can_widen(native: Sample | None, signature: CallSignature, wide: Sample | None) -> bool:
    """A kernel that reads raw memory returns garbage for float64, and raises nothing."""
    if signature.is_16_bit:
        return False
    if not _works(native):
        return native is None or _works(wide)
    if not _works(wide):
        return False
    assert native and wide
    lengths = wide.get_step_lengths() * np.cos(np.arange(wide.x.size))
    pairs = [(native.y, wide.y, wide.magnitude)]
    if wide.error is None:
        pairs.append((native.apply_claim(lengths), wide.apply_claim(lengths), wide.sum_terms(lengths)))
    return all(
        not np.isfinite(narrow).all()
        or np.abs(narrow - exact).max() <= tolerances.NEGLIGIBLE_FRACTION * size.max()
        for narrow, exact, size in pairs
    )


def _call_at_example(
    signature: CallSignature, args: tuple[Any, ...], expected_count: int, rng: np.random.Generator
) -> tuple[CallSignature, Sample | None]:
    bound = BoundFunction(signature, args)
    require_inside_domain(bound)
    x, result = _find_result(bound, expected_count, rng)
    eps = max(signature.f_eps, frontends.get_eps(result))
    outputs = make_output_layout(signature, result)
    template = trees.map_leaves(lambda leaf: frontends.get_frontend(leaf).copy_constant(leaf, False), result)
    signature = replace(signature, outputs=outputs, example_result=template, f_eps=eps, df_eps=eps)
    if x is not bound.example:
        return signature, None
    cotangent = draw_cotangent(outputs.size, rng) if signature.problem.form == "vjp" else None
    bound = BoundFunction(signature, args).with_cotangent(cotangent)
    return signature, evaluate_sample(bound, x, signature.flatten_value(result))


def make_output_layout(signature: CallSignature, result: Any) -> Layout:
    leaves = trees.flatten(result)[0].items()
    outputs = Layout.from_arrays(
        ("f" + trees.format_path(path), path, leaf, domains.reals)
        for path, leaf in leaves
        if frontends.get_number_kind(leaf)
    )
    if not outputs.size:
        found = "None" if result is None else f"a {type(result).__name__} that holds no numbers"
        raise InputError(f"f returned {found}. It must return a number or an array, or a structure of them")
    if signature.problem.is_square and outputs.size != signature.inputs.size:
        raise InputError(
            f"the first function returns {outputs.size} numbers for {signature.inputs.size} inputs. "
            "It must be the gradient; `jax.grad(f)` will do if you have none"
        )
    return outputs


def require_inside_domain(bound: BoundFunction) -> None:
    for leaf in bound.signature.inputs.leaves:
        stack = leaf.take_stack(bound.example[None])
        if not np.isfinite(stack).all():
            fault = "holds NaN or only infinities. Give an example of finite numbers"
        elif leaf.domain is not domains.reals and not leaf.domain.contains(stack)[0]:
            fault = f"is not inside the domain {leaf.domain}. Give an example strictly inside it"
        else:
            continue
        raise CalibrationError("example", f"the example's {leaf.name} {fault}")


def _find_result(
    bound: BoundFunction, expected_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Any]:
    """f's value at the example or, if it raises there, at the first input where it does not."""
    try:
        return bound.example, bound.call_f(bound.example)
    except UserCodeError as error:
        reason = CalibrationError("outside", f"f raised {error}")
    signature = bound.signature
    is_optional = signature.is_widened == (frontends.get_eps(bound.args) > tolerances.FLOAT64_EPS)
    if expected_count > 1 and signature.problem.inputs is None and not is_optional:
        for x in ValueSampler(signature.inputs, bound.example).draw_block(0, FALLBACK_INPUT_COUNT, rng):
            with suppress(UserCodeError):
                return x, bound.call_f(x)
    raise reason


def _choose_precision(sample: Sample, traces: TraceCache, rng: np.random.Generator) -> CallSignature:
    """The signature with the precision that the code really has, and a float64 form of f if there is one."""
    signature, bound = sample.signature, sample.bound
    f_eps, df_eps = (
        _measure_hidden_eps(sample, rng) if signature.f_eps == tolerances.FLOAT64_EPS else (0.0, 0.0)
    )
    f_eps = max(f_eps, signature.f_eps)
    given = signature.problem.reference
    is_needed = not traces.is_lazy or f_eps > tolerances.FLOAT64_EPS or given is not None
    reference = traces.load(bound, sample.x) if is_needed else None
    df_eps = max(df_eps, f_eps if given or not signature.is_widened else 0.0, signature.df_eps)
    if reference and reference.trace.eps > tolerances.FLOAT64_EPS and reference.trace.is_exact:
        df_eps = max(df_eps, f_eps, reference.trace.eps)
        return replace(
            signature, f_eps=tolerances.FLOAT64_EPS, df_eps=df_eps, wide_f=reference.make_wide_function()
        )
    if not signature.is_widened and frontends.may_use_tf32(bound.args):
        df_eps = max(df_eps, tolerances.FLOAT16_EPS)
    if given is None:
        f_eps = max(
            f_eps,
            reference.trace.eps if reference else 0.0,
            df_eps if df_eps >= tolerances.FLOAT16_EPS else 0.0,
        )
        return replace(signature, f_eps=f_eps, df_eps=max(df_eps, f_eps))

    def call_reference(*args: Any) -> Any:
        return signature.budget.call(given, args, is_counted=False)

    try:
        result = call_reference(*bound.build_wide_args(sample.x))
        signature.flatten_value(result)
    except (UserCodeError, ContractViolation) as error:
        raise InputError(
            f"reference must take the arguments of f in float64, and return its result: {error}"
        ) from None
    return replace(signature, f_eps=frontends.get_eps(result), df_eps=df_eps, wide_f=call_reference)


def _measure_hidden_eps(sample: Sample, rng: np.random.Generator) -> tuple[float, float]:
    """The precisions of f and df, which may return float64 values that they computed in float32."""

    def get_numbers(each: Sample) -> tuple[np.ndarray, np.ndarray]:
        outputs = each.y if each.bound.cotangent is None else each.raw_outputs
        return outputs, each.jacobian if each.is_dense else each.apply_claim(np.eye(1, each.x.size)[0])

    if not any(map(_fits_float32, get_numbers(sample))):
        return tolerances.FLOAT64_EPS, tolerances.FLOAT64_EPS
    generic: Sample | None = sample
    # Short inputs can give short results in any precision, and so can a cancellation.
    if _fits_float32(sample.x) or not _has_long_mantissa(get_numbers(sample)[0]):
        steps = draw_dense_steps(sample.inputs, sample.x[None], rng)[0] * np.abs(sample.x).clip(
            CALIBRATION_STEP, 1
        )
        generic = sample.move_to(sample.x + sample.project(CALIBRATION_STEP * steps))
    if generic is None or generic.error is not None:
        return tolerances.FLOAT64_EPS, tolerances.FLOAT64_EPS
    f_eps, df_eps = (
        tolerances.FLOAT32_EPS
        if _fits_float32(numbers) and _has_long_mantissa(numbers)
        else tolerances.FLOAT64_EPS
        for numbers in get_numbers(generic)
    )
    return f_eps, df_eps


def _has_long_mantissa(values: np.ndarray) -> bool:
    return bool((np.frexp(values)[0] * 2**SHORT_MANTISSA_BITS % 1).any())


def _fits_float32(values: np.ndarray) -> bool:
    return bool((values == values.astype(np.float32)).all())


def _rebind_sample(sample: Sample, signature: CallSignature) -> Sample | None:
    bound = BoundFunction(signature, sample.bound.args).with_cotangent(sample.bound.cotangent)
    if signature.problem.form == "jvp":
        return evaluate_sample(bound, sample.x)
    return build_sample(bound, sample.x, sample.raw_outputs, sample.jacobian, sample.error)


def require_deterministic(sample: Sample) -> None:
    """Raise CalibrationError if f or df is random, and ContractViolation if df accumulates between calls."""
    direction = sample.get_step_lengths() * np.cos(np.arange(sample.x.size))

    def evaluate_again() -> tuple[np.ndarray, np.ndarray]:
        again = evaluate_sample(sample.bound, sample.x.copy())
        return (again.raw_outputs, again.apply_claim(direction)) if again else (np.array(np.nan),) * 2

    (first_y, first_claim), (y, claim) = (sample.raw_outputs, sample.apply_claim(direction)), evaluate_again()
    rtol = max(tolerances.RANDOM_RTOL, tolerances.AGREEMENT_FACTOR * sample.signature.df_eps)
    advice = "gives different results for the same input. Fix its seed, or its mask, inside it"
    if np.abs(y - first_y).max() > rtol * np.abs(y).max():
        raise CalibrationError("random", f"f {advice}")
    if np.abs(claim - first_claim).max() > rtol * sample.sum_terms(direction).max():
        second, third = evaluate_again()[1], evaluate_again()[1]
        if np.abs(third - 2 * second + claim).max() < rtol * np.abs(third - second).max():
            raise ContractViolation(
                "state", "its result accumulates from call to call. Is a buffer never reset?"
            )
        raise CalibrationError("random", f"df {advice}")
