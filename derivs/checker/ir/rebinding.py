"""Copy a function so that the calls which NumPy's protocols miss can be traced too.

`np.asarray`, `np.zeros`, `float`, `math.exp` and `scipy.special.logsumexp` never ask their arguments
what to do. The copy runs the same code with other names in scope; no module or function is altered.
"""

import math
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from derivs.checker.ir.numpy_tracer import NumpyTracer, TraceState

LIBRARY_NAMES = {"numpy", "scipy", "jax", "jaxlib", "torch", "pandas", "numba", "hypothesis"}
_STANDARD_DIRECTORY = sysconfig.get_path("stdlib")
_ARRAY_FACTORIES = (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.zeros_like, np.empty_like)
_MATH = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan atan2 sinh cosh tanh hypot fabs pow"
_MATH += " asinh acosh atanh radians degrees copysign cbrt exp2"


class Float(float):
    """`float`, except that it lets a NumpyTracer through."""

    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        return value.reshape(()) if isinstance(value, NumpyTracer) else float(value)


class Namespace:
    """A module or an object, seen through a Rebinder."""

    def __init__(self, original: Any, rebind: Callable[[Any], Any]) -> None:
        self.__dict__.update(_original=original, _rebind=rebind)

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(self._original, name))


class Rebinder:
    def __init__(self, state: TraceState) -> None:
        self._anchor = NumpyTracer(state, None, None)
        self._copies: dict[int, Any] = {
            id(plain): self._make_dispatcher(plain, traced) for plain, traced in _list_counterparts()
        }
        self._copies |= {id(factory): partial(self._create_writable, factory) for factory in _ARRAY_FACTORIES}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, ModuleType) and not value.__name__.startswith(("jax", "torch")):
            return Namespace(value, self)
        if type(value) is MethodType:
            return MethodType(self(value.__func__), value.__self__)
        if isinstance(value, partial):
            return partial(self(value.func), *map(self, value.args), **value.keywords)
        return self._copy(value) if type(value) is FunctionType and not is_library_function(value) else value

    def _make_dispatcher(self, plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(leaf, NumpyTracer) for leaf in jax.tree.leaves((args, kwargs))):
                return self._anchor.apply(plain, traced, *args, **kwargs)
            return plain(*args, **kwargs)

        return call

    def _create_writable(self, factory: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A new array of floats is a NumpyTracer from the start, so that it can store traced values."""
        made = factory(*args, **kwargs)
        plain = isinstance(made, np.ndarray) and made.dtype.kind in "fc"
        return NumpyTracer(self._anchor.state, made, made) if plain else made

    def _copy(self, function: FunctionType) -> FunctionType:
        scope = {"float": Float, **function.__globals__}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        clone = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
        clone.__kwdefaults__ = function.__kwdefaults__
        self._copies[id(function)] = clone
        scope.update(
            {name: self(scope[name]) for name in get_global_names(function.__code__) if name in scope}
        )
        for new, old in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                new.cell_contents = self(old.cell_contents)
        return clone


def get_global_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(get_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def is_library_function(function: FunctionType) -> bool:
    package = (function.__module__ or "").partition(".")[0]
    standard = function.__code__.co_filename.startswith(_STANDARD_DIRECTORY)
    return package in LIBRARY_NAMES or (standard and package in sys.stdlib_module_names)


def _list_counterparts() -> list[tuple[Any, Callable[..., Any]]]:
    """Functions that need help, each with its counterpart in JAX."""

    def array(x: Any, dtype: Any = None, *, ndmin: int = 0, **_: Any) -> Any:
        return jnp.array(x, dtype, ndmin=ndmin)

    def linalg(name: str) -> Callable[..., Any]:
        return lambda *args, check_finite=True, **kwargs: getattr(jax.scipy.linalg, name)(*args, **kwargs)

    counterparts: list[tuple[Any, Callable[..., Any]]] = [
        (convert, array) for convert in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
    ]
    counterparts += [(getattr(math, name), getattr(jnp, name)) for name in _MATH.split()]
    counterparts += [(math.erf, jax.lax.erf), (math.erfc, jax.lax.erfc), (math.lgamma, jax.lax.lgamma)]
    # A function can be using these only if they have been imported.
    if special := sys.modules.get("scipy.special"):
        counterparts.append((special.logsumexp, jax.scipy.special.logsumexp))
        counterparts.append((special.softmax, lambda x, axis=None: jax.nn.softmax(x, axis)))
        counterparts.append((special.log_softmax, lambda x, axis=None: jax.nn.log_softmax(x, axis)))
        counterparts.append((special.polygamma, jax.scipy.special.polygamma))
    if dense := sys.modules.get("scipy.linalg"):
        names = "solve solve_triangular cholesky inv det expm"
        counterparts += [(getattr(dense, name), linalg(name)) for name in names.split()]
    return counterparts
