"""JAX arrays."""

import gc
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs.checker.frontends.numpy_frontend import get_dtype_kind
from derivs.checker.frontends.protocol import Converter
from derivs.checker.ir.jax_trace import JaxTrace
from derivs.checker.ir.trace import Trace, TraceRequest

_traced_constants: list[weakref.ref[np.ndarray]] = []


def to_numpy(value: Any) -> np.ndarray:
    return np.asarray(value)


def get_number_kind(value: Any) -> str:
    return get_dtype_kind(value.dtype)


def get_float_info(value: Any) -> Any:
    return jnp.finfo(value.dtype)


def make_converter(example: Any, widen: bool) -> Converter:
    dtype = None if widen or get_number_kind(example) == "i" else example.dtype
    sharding = example.sharding if example.committed else None
    return lambda x: jax.device_put(np.array(x, dtype), sharding)


def copy_constant(value: Any, widen: bool) -> Any:
    if widen and get_number_kind(value) in ("f", "c"):
        return make_converter(value, widen)(np.asarray(value, complex if value.dtype.kind == "c" else float))
    return value  # immutable


def trace_function(request: TraceRequest) -> Trace:
    trace = JaxTrace(request)
    track_constants(trace.jaxpr)
    return trace


def track_constants(jaxpr: Any) -> None:
    _traced_constants.extend(weakref.ref(each) for each in jaxpr.consts if isinstance(each, np.ndarray))


def release_constants() -> None:
    """Free the 64-bit copies of NumPy arrays that traces have closed over.

    JAX looks such a copy up by the identity of the array, whatever its mode. While one is alive, the user's
    function raises in 32-bit mode.
    """
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        for release in (lambda: gc.collect(1), gc.collect, jax.clear_caches, gc.collect):
            if any(reference() is not None for reference in _traced_constants):
                release()
        _traced_constants.clear()


@contextmanager
def isolate(reachable: Sequence[Any]) -> Iterator[None]:
    # By default, accelerators round the factors of a float32 product to 10 bits or fewer.
    with (
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.default_matmul_precision("highest"),
    ):
        yield
