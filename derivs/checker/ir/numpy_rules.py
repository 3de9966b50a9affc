"""Run JAX primitives in NumPy.

Compiling a trace takes 30 ms or more for each new shape, which is longer than most checks need in all.
This also keeps the reference in float64 on the CPU, whatever precision and device the function uses.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, jaxprs_in_params

from derivs.checker.ir.program import Program, bind_primitive, get_dtype, get_shape
from derivs.checker.ir.trace import Perturbation

_SAME_NAME = "abs sign floor ceil exp exp2 expm1 log log1p sqrt cbrt square sin cos tan sinh cosh tanh conj"

ENTRYWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in "asin acos atan atan2 asinh acosh atanh".split()},
    **{name: getattr(operator, name) for name in "add sub mul neg eq ne lt le gt ge".split()},
    "add_any": operator.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "rem": np.fmod,
    "div": np.divide,
    "real": np.real,
    "imag": np.imag,
    "copy": lambda x: x,
    "is_finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": lambda which, *cases: (
        np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases)
    ),
}

_REDUCTIONS = {
    "reduce_sum": np.add,
    "reduce_prod": np.multiply,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_and": np.logical_and,
    "reduce_or": np.logical_or,
}
_THRESHOLDS = {"lt", "le", "gt", "ge", "max", "min", "clamp"}


def is_float(atom: Any) -> bool:
    return jnp.issubdtype(get_dtype(atom), jnp.floating)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def widen(value: Any) -> Any:
    """The value as a NumPy array, in float64 if it is a float of any width."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    if _is_key(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "c":
        return array.astype(np.complex128)
    return array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array


def get_rule(eqn: JaxprEqn) -> Callable[..., Any]:
    """A NumPy function for the primitive where there is one, and JAX's own for the rest."""
    name = eqn.primitive.name
    if name in ENTRYWISE and not (name == "div" and jnp.issubdtype(get_dtype(eqn.outvars[0]), jnp.integer)):
        return ENTRYWISE[name]
    return get_structural_rule(eqn) or make_jax_rule(eqn)


def compile_program(program: Program, perturbation: Perturbation | None = None) -> Callable[..., list[Any]]:
    """The program as a float64 NumPy function. A perturbation applies to every value in it."""
    if perturbation is None:
        return program.compile(get_rule, widen)

    def perturb(value: Any) -> Any:
        return perturbation.apply(value) if getattr(value, "dtype", None) == np.float64 else value

    def get_perturbed_rule(eqn: JaxprEqn) -> Callable[..., Any]:
        apply = get_rule(eqn)
        if eqn.primitive.multiple_results:
            return lambda *operands: list(map(perturb, apply(*operands)))
        return lambda *operands: perturb(apply(*operands))

    return program.compile(get_perturbed_rule, lambda value: perturb(widen(value)))


def compile_margins(program: Program) -> Callable[..., list[Any]]:
    """A function that gives, for each branch condition, the quantity whose sign decides it."""
    pairs: list[Sequence[int]] = []
    for eqn, inputs, _ in program.steps:
        name = eqn.primitive.name
        if name in _THRESHOLDS and is_float(eqn.invars[0]):
            pairs += pairwise(inputs)
        elif name in ("abs", "sign") and is_float(eqn.invars[0]):
            pairs.append(inputs)
    if not pairs:
        return lambda *leaves: []
    evaluate = program.compile(get_rule, widen, [slot for pair in pairs for slot in pair])

    def compute_margins(*leaves: Any) -> list[Any]:
        values = iter(evaluate(*leaves))
        return [next(values) - (next(values) if len(pair) == 2 else 0.0) for pair in pairs]

    return compute_margins


def _accepts_any_float(eqn: JaxprEqn) -> bool:
    """Whether nothing in the parameters fixes the dtype of the operands."""
    has_dtype = any(isinstance(value, np.dtype) for value in eqn.params.values())
    has_complex = any(jnp.issubdtype(get_dtype(a), jnp.complexfloating) for a in (*eqn.invars, *eqn.outvars))
    return not (has_dtype or has_complex or any(jaxprs_in_params(eqn.params)))


def runs_in_float64(eqn: JaxprEqn) -> bool:
    """Whether the rule of `get_rule` avoids the rounding of a narrower dtype."""
    dtypes = (get_dtype(atom) for atom in (*eqn.invars, *eqn.outvars))
    is_narrow = any(jnp.issubdtype(dtype, jnp.inexact) and jnp.finfo(dtype).bits < 64 for dtype in dtypes)
    has_numpy_rule = eqn.primitive.name in ENTRYWISE or get_structural_rule(eqn) is not None
    return not is_narrow or has_numpy_rule or _accepts_any_float(eqn)


def make_jax_rule(eqn: JaxprEqn) -> Callable[..., Any]:
    is_widened = _accepts_any_float(eqn)
    dtypes = [float if is_widened and is_float(atom) else get_dtype(atom) for atom in eqn.invars]

    def apply(*operands: Any) -> Any:
        pairs = zip(operands, dtypes, strict=True)
        result = bind_primitive(eqn)(*(x if _is_key(x) else np.asarray(x, dtype) for x, dtype in pairs))
        return [widen(part) for part in result] if eqn.primitive.multiple_results else widen(result)

    return apply


def get_structural_rule(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """A function for a primitive that moves, adds or multiplies entries, whatever kind of number they are."""
    params, shape = eqn.params, get_shape(eqn.outvars[0]) if eqn.outvars else ()
    match eqn.primitive.name:
        case name if name in _REDUCTIONS:
            return partial(_REDUCTIONS[name].reduce, axis=tuple(params["axes"]))
        case "convert_element_type":
            dtype = np.float64 if is_float(eqn.outvars[0]) else params["new_dtype"]
            dtype = np.complex128 if dtype == np.complex64 else dtype
            return lambda x: np.asarray(np.real(x) if dtype == np.float64 else x).astype(dtype, copy=False)
        case "integer_pow":
            return lambda x: x ** params["y"]
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], get_shape(eqn.invars[0]), strict=True))
            aligned_shape = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
            return lambda x: _broadcast(np.asarray(x).reshape(aligned_shape), shape)
        case "reshape" | "squeeze" if eqn.primitive.name == "squeeze" or params["dimensions"] is None:
            return lambda x: np.asarray(x).reshape(shape)
        case "transpose":
            return lambda x: np.transpose(x, params["permutation"])
        case "rev":
            return lambda x: np.flip(x, params["dimensions"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            return operator.itemgetter(
                (*map(slice, params["start_indices"], params["limit_indices"], strides), ...)
            )
        case "concatenate":
            return lambda *parts: np.concatenate(parts, params["dimension"])
        case "stack":
            return lambda *parts: np.stack(parts, params["axis"])
        case "unstack":
            return lambda x: list(np.moveaxis(x, params["axis"], 0))
        case "split":
            return lambda x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])
        case "iota":
            return lambda: np.indices(shape, params["dtype"])[params["dimension"]]
        case "cumsum":
            reverse = partial(np.flip, axis=params["axis"]) if params["reverse"] else np.asarray
            return lambda x: reverse(np.cumsum(reverse(x), params["axis"]))
        case "argmax" | "argmin":
            return lambda x: getattr(np, eqn.primitive.name)(x, params["axes"][0])
        case "pad" if all(low >= 0 and high >= 0 for low, high, _ in params["padding_config"]):
            return partial(_pad, shape, params["padding_config"])
        case "dot_general":
            return _make_product_rule(eqn)
    return None


def _broadcast(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if x.shape == shape:
        return x
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def _pad(shape: tuple[int, ...], config: Any, x: np.ndarray, filler: Any) -> np.ndarray:
    padded = np.full(shape, filler, np.asarray(x).dtype)
    padded[tuple(slice(lo, n - hi, gap + 1) for n, (lo, hi, gap) in zip(shape, config, strict=True))] = x
    return padded


def _make_product_rule(eqn: JaxprEqn) -> Callable[..., Any]:
    """A general tensor product, as one batched matrix product."""

    def arrange(side: int) -> Callable[[Any], np.ndarray]:
        summed, batch = (tuple(axes[side]) for axes in eqn.params["dimension_numbers"])
        shape = get_shape(eqn.invars[side])
        free = tuple(axis for axis in range(len(shape)) if axis not in summed + batch)
        groups = (batch, summed, free) if side else (batch, free, summed)
        order, sizes = sum(groups, ()), [prod(shape[axis] for axis in group) for group in groups]
        return lambda x: np.asarray(x).transpose(order).reshape(sizes)

    left, right, shape = arrange(0), arrange(1), get_shape(eqn.outvars[0])
    return lambda a, b: (left(a) @ right(b)).reshape(shape)
