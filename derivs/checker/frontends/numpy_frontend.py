"""NumPy arrays, Python numbers, lists of numbers, pandas tables and SciPy sparse matrices."""

import copy
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Number
from typing import Any

import jax.numpy as jnp
import numpy as np

from derivs.checker.frontends.protocol import Converter
from derivs.checker.ir.jax_trace import JaxTrace
from derivs.checker.ir.numpy_tracer import NumpyTracer, TraceState
from derivs.checker.ir.rebinding import Rebinder
from derivs.checker.ir.trace import Trace, TraceRequest


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def to_numpy(value: Any) -> np.ndarray:
    return np.asarray(value)


@cache
def get_dtype_kind(dtype: Any) -> str:
    families = {"f": jnp.floating, "c": jnp.complexfloating, "i": jnp.integer}
    return next((kind for kind, family in families.items() if jnp.issubdtype(dtype, family)), "")


def get_number_kind(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return get_dtype_kind(value.dtype)
    is_convertible = isinstance(value, Number | list) or is_table(value)
    return get_dtype_kind(np.asarray(value).dtype) if is_convertible else ""


def get_float_info(value: Any) -> Any:
    return jnp.finfo(value.dtype if isinstance(value, np.ndarray | np.generic) else float)


def make_converter(example: Any, widen: bool) -> Converter:
    if is_table(example):
        return lambda x: type(example)(x, *example.axes, copy=True)
    if not isinstance(example, np.ndarray | np.generic):
        return (lambda x: x.item()) if isinstance(example, Number) else np.ndarray.copy
    dtype = None if widen or get_number_kind(example) == "i" else example.dtype
    if isinstance(example, np.generic):
        return lambda x: np.array(x, dtype)[()]
    if isinstance(example, np.matrix):  # its * is a matrix product
        return lambda x: np.array(x, dtype).view(np.matrix)
    if not example.flags.c_contiguous and example.flags.f_contiguous:
        return lambda x: np.array(x, dtype, order="F")
    return np.ndarray.copy if dtype is None else lambda x: x.astype(dtype)


def copy_constant(value: Any, widen: bool) -> Any:
    if widen and isinstance(value, np.ndarray | np.generic) and get_number_kind(value) in ("f", "c"):
        return value.astype(complex if value.dtype.kind == "c" else float)
    if isinstance(value, np.ndarray):
        return value.copy("K")
    return copy.deepcopy(value) if type(value) is list or is_table(value) else value


def trace_function(request: TraceRequest) -> Trace:
    state = TraceState()

    def wrap_tracer(tracer: Any, value: Any) -> NumpyTracer:
        return NumpyTracer(state, tracer, np.array(value)[()])

    try:
        return JaxTrace(request, Rebinder(state), wrap_tracer, state)
    finally:
        state.is_active = False


def isolate(reachable: Sequence[Any]) -> AbstractContextManager[None]:
    return nullcontext()
