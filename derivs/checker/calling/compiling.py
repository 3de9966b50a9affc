"""Compile the user's JAX code where that pays. Uncompiled, a `lax.scan` is compiled anew at every call."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from derivs import trees
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.problem import Function
from derivs.checker.calling.sample import Sample, evaluate_sample
from derivs.checker.calling.user_state import discard_tracers
from derivs.checker.frontends import contains_jax_array, jax_frontend
from derivs.checker.ir.program import Program
from derivs.checker.types import UserCodeError

# Compiling takes about as long as this many primitives do when JAX runs them one at a time.
MIN_COMPILED_PRIMITIVE_COUNT = 1500
CALLS_PER_INPUT = 3
_ALWAYS_COMPILED = {"scan", "while", "cond", "pallas_call"}
# Algebraic simplification would remove the overflows that a check looks for, as in exp(a) / exp(b).
_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "algsimp", "xla_backend_optimization_level": 0}


def compile_signature(
    signature: CallSignature, args: tuple[Any, ...], sample: Sample, input_count: int
) -> CallSignature:
    """The signature with compiled copies of f and df, if they reproduce the uncompiled results.

    They are compared at another input than the one traced, so code that keeps state between calls fails this.
    """
    if not contains_jax_array(signature.example_result) or signature.budget.max_calls < np.inf:
        return signature
    bound, x = sample.bound, sample.x
    tangent = x if signature.problem.form == "jvp" else None
    f = compile_function(signature, signature.f, bound.build_args(x), CALLS_PER_INPUT * input_count)
    df = compile_function(signature, signature.df, bound.build_df_args(x, tangent), input_count)
    if not (f or df):
        return signature
    compiled = replace(signature, f=f or signature.f, df=df or signature.df, is_compiled=bool(f and df))
    moved = x + sample.project(1e-2 * sample.get_step_lengths() * np.abs(x).clip(1e-2, 1))
    direction, results = sample.project(sample.get_step_lengths()), []
    for each in (compiled, signature):
        again = evaluate_sample(BoundFunction(each, args).with_cotangent(bound.cotangent), moved)
        if again is None:
            return signature
        results.append((again.raw_outputs, again.apply_claim(direction)))
    rtol = np.sqrt(signature.df_eps) / (1 if signature.is_16_bit else 10)
    is_same = all(
        np.abs(new - old).max() <= rtol * np.abs(old).max() for new, old in zip(*results, strict=True)
    )
    return compiled if is_same else signature


def _fix_other_leaves(function: Function, example: list[Any]) -> tuple[Function, list[Any], list[int]]:
    """The function of the example's arrays and floats alone, all leaves, and the indices of those."""
    leaves_by_path, build = trees.flatten(tuple(example))
    leaves = list(leaves_by_path.values())
    indices = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | jax.Array | float)]

    def call_with_numbers(*numbers: Any) -> Any:
        replaced = dict(zip(indices, numbers, strict=True))
        return function(*build([replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return call_with_numbers, leaves, indices


def accepts_shapes(signature: CallSignature, function: Function, args: list[Any]) -> bool:
    """Whether the function can be traced at these shapes, which costs far less than running it at them."""
    call_with_numbers, leaves, indices = _fix_other_leaves(function, args)
    try:
        with discard_tracers(signature.problem.reachable):
            signature.call(
                jax.eval_shape, [call_with_numbers, *(leaves[i] for i in indices)], is_counted=False
            )
    except UserCodeError:
        return False
    return True


def has_index_error(signature: CallSignature, function: Function, args: list[Any]) -> bool:
    """Whether the function indexes out of bounds, where JAX clamps a read and drops a write."""
    call_with_numbers, leaves, indices = _fix_other_leaves(function, args)
    checked = checkify.checkify(call_with_numbers, checkify.index_checks)
    try:
        with discard_tracers(signature.problem.reachable):
            error, _ = signature.call(jax.jit(checked), [leaves[i] for i in indices], is_counted=False)
    except UserCodeError:
        return False
    return error.get() is not None


def compile_function(
    signature: CallSignature, function: Function, example: list[Any], call_count: float
) -> Function | None:
    """The function under `jit`, with all but its arrays and floats held fixed. None if that does not pay."""
    call_with_numbers, leaves, indices = _fix_other_leaves(function, example)

    def compile_if_worthwhile() -> Any:
        with discard_tracers(signature.problem.reachable):
            traced = jax.jit(call_with_numbers, compiler_options=_OPTIONS).trace(
                *(leaves[i] for i in indices)
            )
        jax_frontend.track_constants(traced.jaxpr)
        names = Program(traced.jaxpr).primitive_names
        is_worthwhile = (
            _ALWAYS_COMPILED.intersection(names) or len(names) * call_count > MIN_COMPILED_PRIMITIVE_COUNT
        )
        return traced.lower().compile() if is_worthwhile else None

    try:
        executable = signature.call(compile_if_worthwhile, (), is_counted=False)
    except UserCodeError:
        return None  # Code that cannot be compiled is called as it is.
    finally:
        signature.budget.latest_input = None

    def call_compiled(*args: Any) -> Any:
        given = trees.get_leaves(args)
        return executable(*(given[i] for i in indices))

    return executable and call_compiled
