"""Arithmetic on numbers, vectors and matrices. An array always has two axes, so a row is not a column."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import Any

import numpy as np

from derivs.expressions import reals
from derivs.expressions.interpretation import (
    Interpretation,
    InterpretationError,
    ShapeMismatchError,
    UnsupportedError,
)
from derivs.expressions.reals import SCALAR_FUNCTIONS, DomainError, LimitError, mp

Value = Any  # a high-precision number, or a two-axis object array of them
# Random arrays are at most 6 × 6, so only literals and Kronecker products come near these.
MAX_ENTRIES = 400
MAX_MATRIX_POWER = 16


def get_shape(value: Value) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else ()


def get_rank(value: Value) -> int:
    return sum(length > 1 for length in get_shape(value))


def list_entries(value: Value) -> list[Value]:
    return list(value.flat) if get_shape(value) else [value]


def make_array(items: Sequence[Value], rows: int, columns: int) -> Value:
    return _unwrap_scalar(np.array(items, dtype=object).reshape(rows, columns))


def _unwrap_scalar(value: np.ndarray) -> Value:
    if value.size > MAX_ENTRIES:
        raise LimitError(f"an array has more than {MAX_ENTRIES} entries")
    return value[0, 0] if value.size == 1 else value


def describe_shape(value: Value) -> str:
    if get_rank(value) == 1:
        return "a row" if len(value) == 1 else "a column"
    return "a matrix" if get_rank(value) else "a number"


def transpose(value: Value) -> Value:
    return value.T if get_shape(value) else value


def _check_broadcast(left: Value, right: Value) -> None:
    """Scalars and vectors broadcast, but never a row against a column."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and left.shape != right.shape:
        small, large = sorted((left, right), key=np.size)
        if any(length not in (1, full) for length, full in zip(small.shape, large.shape, strict=True)):
            raise ShapeMismatchError(
                f"{describe_shape(left)} is combined elementwise with {describe_shape(right)}"
            )


def map_elementwise(function: Callable[..., Value], *operands: Value) -> Value:
    if not isinstance(operands[0], np.ndarray) and not isinstance(operands[-1], np.ndarray):
        return function(*operands)
    _check_broadcast(operands[0], operands[-1])
    return np.frompyfunc(function, len(operands), 1)(*operands)


def add(left: Value, right: Value) -> Value:
    return map_elementwise(operator.add, left, right)


def subtract(left: Value, right: Value) -> Value:
    return map_elementwise(operator.sub, left, right)


def multiply_elementwise(left: Value, right: Value) -> Value:
    return map_elementwise(operator.mul, left, right)


def multiply(factors: Sequence[Value], sign: str, interpretation: Interpretation) -> Value:
    """Multiply from left to right. On a shape mismatch, as in A x^T y, take an inner product first."""
    arrays = [factor for factor in factors if get_shape(factor)]
    numbers = [factor for factor in factors if not get_shape(factor)]
    weight = reduce(operator.mul, numbers) if numbers else mp.one
    if not arrays:
        return reals.require_finite(weight)
    ends_in_vectors = len(arrays) > 2 and get_rank(arrays[-1]) == 1 and arrays[-2].shape == arrays[-1].shape
    if ends_in_vectors and interpretation.choose_flag("vectors first", False):  # as in W^T δ σ'(z)
        return multiply([weight, *arrays[:-2], multiply_elementwise(*arrays[-2:])], sign, interpretation)
    try:
        result = reduce(lambda left, right: _multiply_pair(left, right, sign, interpretation), arrays)
        return multiply_elementwise(weight, result) if numbers else result
    except InterpretationError:
        for k in range(1, len(arrays) - 1):
            if len(arrays[k]) == 1 == arrays[k + 1].shape[1] and arrays[k].size == arrays[k + 1].size:
                inner = _unwrap_scalar(arrays[k] @ arrays[k + 1])
                return multiply([weight, *arrays[:k], inner, *arrays[k + 2 :]], sign, interpretation)
        raise


def _multiply_pair(left: Value, right: Value, sign: str, interpretation: Interpretation) -> Value:
    if not (get_shape(left) and get_shape(right)) or sign == "⊙":
        return multiply_elementwise(left, right)
    if sign == "⊗":
        is_outer = get_rank(left) == get_rank(right) == 1 and interpretation.choose_flag("⊗", True)
        return _unwrap_scalar(np.outer(left, right) if is_outer else np.kron(left, right))
    if left.shape == right.shape and get_rank(left) == 1:
        if sign == "×" and left.size == 3 and interpretation.choose_flag("cross product", False):
            return np.cross(left.ravel(), right.ravel()).reshape(left.shape)
        is_dot = interpretation.choose(("vector times vector", sign), (sign == "·", sign != "·"))
        return mp.fdot(left.flat, right.flat) if is_dot else left * right
    if left.shape[1] != right.shape[0]:
        raise ShapeMismatchError(f"{describe_shape(left)} cannot be multiplied by {describe_shape(right)}")
    if (
        sign
        and left.shape == right.shape
        and interpretation.choose_flag(("matrix times matrix", sign), False)
    ):
        return left * right
    return make_array([mp.fdot(row, column) for row in left for column in right.T], len(left), right.shape[1])


def divide(numerator: Value, denominator: Value, interpretation: Interpretation) -> Value:
    if get_rank(denominator) == 2 and interpretation.choose_flag("over a matrix", False):
        return multiply([numerator, invert(denominator)], "", interpretation)
    return map_elementwise(reals.divide, numerator, denominator)


def raise_power(base: Value, exponent: Value, interpretation: Interpretation) -> Value:
    if get_rank(base) == 2 and isinstance(exponent, mp.mpf):
        if not mp.isint(exponent) and interpretation.choose_flag("root of a matrix", True):
            raise UnsupportedError("a fractional power of a matrix is not supported")
        if exponent == -1 or (mp.isint(exponent) and interpretation.choose_flag("power of a matrix", True)):
            if abs(exponent) > MAX_MATRIX_POWER:
                raise LimitError(f"a matrix is raised to a power beyond the limit of {MAX_MATRIX_POWER}")
            factor = invert(base) if exponent < 0 else base
            return multiply([make_identity(len(base)), *[factor] * abs(int(exponent))], "", interpretation)
    if (
        get_rank(base) == 1
        and not get_shape(exponent)
        and exponent == 2
        and interpretation.choose_flag("square", False)
    ):
        return mp.fdot(base.flat, base.flat)
    return map_elementwise(reals.power, base, exponent)


def make_identity(size: int) -> Value:
    return make_array([mp.mpf(i == j) for i in range(size) for j in range(size)], size, size)


def _require_square(value: Value, operation: str) -> np.ndarray:
    if len(set(get_shape(value))) > 1:
        raise ShapeMismatchError(f"{describe_shape(value)} that is not square has no {operation}")
    return value if get_shape(value) else np.array([[value]], dtype=object)


def compute_determinant(value: Value) -> Value:
    return mp.convert(mp.det(mp.matrix(_require_square(value, "determinant").tolist())))


def invert(value: Value) -> Value:
    square = _require_square(value, "inverse")
    return make_array(_invert_entries(tuple(square.flat), len(square)), *square.shape)


@lru_cache(maxsize=256)  # each term of a sum and each perturbation inverts the same matrix again
def _invert_entries(entries: tuple[Value, ...], size: int) -> list[Value]:
    try:
        return list(mp.inverse(mp.matrix([entries[k : k + size] for k in range(0, size * size, size)])))
    except (ZeroDivisionError, TypeError):  # mpmath's two ways to report a missing pivot
        raise DomainError("it inverts a singular matrix") from None


def _compute_diag(value: Value) -> Value:
    if get_rank(value) == 2:
        return _unwrap_scalar(value.diagonal().reshape(-1, 1))
    return multiply_elementwise(make_identity(len(list_entries(value))), value)


def _compute_norm(value: Value, order: Value) -> Value:
    """Return the entrywise norm, also of a matrix."""
    if order == 2:
        return mp.sqrt(mp.fsum(list_entries(value), absolute=True, squared=True))
    total = mp.fsum(reals.power(abs(entry), order) for entry in list_entries(value))
    return reals.power(total, reals.divide(mp.one, order))


def _compute_softmax(value: Value) -> Value:
    if get_rank(value) != 1:
        raise InterpretationError("softmax takes a vector")
    powers = map_elementwise(lambda entry: reals.apply_builtin("exp", entry), value)
    return multiply_elementwise(powers, 1 / mp.fsum(powers.flat))


def apply_function(function: str, arguments: Sequence[Value], interpretation: Interpretation) -> Value:
    """Apply a built-in function. Scalar functions act elementwise."""
    match function, *arguments:
        case ("abs", value) if get_rank(value) == 2 and interpretation.choose_flag(
            "bars round a matrix", True
        ):
            return compute_determinant(value)
        case ("abs", value) if get_rank(value) == 1 and interpretation.choose_flag(
            "bars round a vector", True
        ):
            return _compute_norm(value, mp.mpf(2))
        case ("det", value):
            return compute_determinant(value)
        case ("vec", value):
            return make_array(list_entries(transpose(value)), len(list_entries(value)), 1)
        case ("adj", value):
            return multiply_elementwise(compute_determinant(value), invert(value))
        case ("tr", value):
            return _require_square(value, "trace").trace()
        case ("diag", value):
            return _compute_diag(value)
        case ("diag", *values) if values:
            return _compute_diag(stack_blocks(values, is_horizontal=False))
        case ("norm", value, order) if not get_shape(order):
            return _compute_norm(value, order)
        case ("frobenius", value, order):
            return _compute_norm(value, order)
        case ("inner", left, right) if len(list_entries(left)) == len(list_entries(right)):
            return mp.fdot(list_entries(left), list_entries(right))
        case ("softmax", value):
            return _compute_softmax(value)
        case ("max" | "min", *values) if (
            len(values) != 2 and len(flat := list_entries(stack_blocks(values, False))) > 1
        ):
            return reals.apply_builtin(function, *flat)
    if SCALAR_FUNCTIONS.get(function) != len(arguments):
        raise InterpretationError(f"{function} does not take these arguments")
    return map_elementwise(lambda *numbers: reals.apply_builtin(function, *numbers), *arguments)


def stack_blocks(blocks: Sequence[Value], is_horizontal: bool) -> Value:
    """Concatenate blocks horizontally or vertically."""
    arrays = [block if get_shape(block) else np.array([[block]], dtype=object) for block in blocks]
    if len({block.shape[0 if is_horizontal else 1] for block in arrays}) != 1:
        raise InterpretationError("the blocks of a matrix do not line up")
    return _unwrap_scalar(np.concatenate(arrays, axis=int(is_horizontal)))


def select_entry(value: Value, positions: Sequence[int]) -> Value:
    """Return an entry, or the row of a matrix as a column. Positions count from 0."""
    lengths = [length for length in get_shape(value) if length > 1]
    if len(positions) > len(lengths) or any(not 0 <= p < n for p, n in zip(positions, lengths, strict=False)):
        raise InterpretationError(f"{describe_shape(value)} has no entry with those indices")
    if not positions:
        return value
    picked = value.reshape(lengths)[tuple(positions)]
    return picked.reshape(-1, 1) if get_shape(picked) else picked


def list_positions(value: Value) -> list[tuple[int, ...]]:
    """Return the position of each entry, in the order of `list_entries`."""
    return list(product(*(range(length) for length in get_shape(value) if length > 1)))


def perturb_entry(value: Value, position: tuple[int, ...], step: Value) -> Value:
    """Add `step` to the entry at `position`, if there is one."""
    if not get_shape(value):
        return value if position else value + step
    positions = list_positions(value)
    if position in positions:
        value = value.copy()
        value.flat[positions.index(position)] += step
    return value


def compute_max_norm(value: Value) -> Value:
    return max(abs(entry) for entry in list_entries(value))


def to_floats(value: Value) -> Any:
    """Return a Python number, a list for a vector, or a list of rows."""
    if get_rank(value) == 2:
        return [[to_floats(entry) for entry in row] for row in value]
    if get_shape(value):
        return [to_floats(entry) for entry in value.flat]
    return complex(value) if isinstance(value, mp.mpc) else float(value)
