"""An array that lets plain NumPy code run on JAX tracers, through NumPy's own protocols."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from derivs.checker.types import Untraceable

MAX_OPERATION_COUNT = 600  # Tracing a longer Python loop costs more than all the finite differences together.

_RENAMED = {"arccos": jnp.arccos, "erfinv": jax.scipy.special.erfinv, "psi": jax.scipy.special.digamma}
_RENAMED["log_expit"] = jax.nn.log_sigmoid
_METHODS = """all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min prod
ravel repeat round squeeze std sum swapaxes take trace var"""


@dataclass
class TraceState:
    """The state of one trace. `has_branched` is set once Python has acted on a traced value."""

    is_active: bool = True
    has_branched: bool = False
    operation_count: int = 0


class NumpyTracer(np.lib.mixins.NDArrayOperatorsMixin):
    """A tracer with the plain value beside it.

    The plain value decides Python's `if`s. Writes through views do not reach other tracers, so a trace
    can differ from the function, and must be validated against it.
    """

    def __init__(self, state: TraceState, tracer: Any, plain: Any) -> None:
        self.state, self.tracer, self.plain = state, tracer, plain

    def apply(self, plain: Callable[..., Any], traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Do one operation on both the plain values and the tracers."""
        plain_args, plain_kwargs = unwrap((args, kwargs), "plain")
        result = plain(*plain_args, **plain_kwargs)
        if not self.state.is_active:
            return result
        self.state.operation_count += 1
        if self.state.operation_count > MAX_OPERATION_COUNT:
            raise Untraceable(f"it takes more than {MAX_OPERATION_COUNT} array operations")
        traced_args, traced_kwargs = unwrap((args, kwargs), "tracer")
        return self._wrap_result(traced(*traced_args, **traced_kwargs), result)

    def _wrap_result(self, tracer: Any, plain: Any) -> Any:
        if isinstance(plain, tuple | list):
            pairs = [self._wrap_result(*both) for both in zip(tracer, plain, strict=True)]
            return getattr(plain, "_make", type(plain))(pairs)
        return NumpyTracer(self.state, tracer, plain) if isinstance(tracer, jax.Array) else plain

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **kwargs: Any
    ) -> Any:
        if out and not self.state.is_active:
            kwargs["out"] = out
        elif out and not isinstance(out[0], NumpyTracer):
            raise Untraceable("it writes a traced value into an existing array")
        counterpart = _find_counterpart(ufunc.__name__, jnp, jax.scipy.special)
        traced = (
            counterpart if method == "__call__" else lambda *a, **k: _ufunc_method(ufunc, method, *a, **k)
        )
        result = self.apply(getattr(ufunc, method), _on_arrays(traced), *args, **kwargs)
        if out and isinstance(out[0], NumpyTracer) and np.ndim(out[0].plain) and self.state.is_active:
            out[0].tracer, out[0].plain = result.tracer, result.plain
            return out[0]
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        module = (
            jnp.linalg
            if "linalg" in function.__module__
            else jnp.fft
            if "fft" in function.__module__
            else jnp
        )
        traced = _find_counterpart(function.__name__, module)
        return self.apply(
            function, traced if function in _TAKE_LISTS else _on_arrays(traced, 1), *args, **kwargs
        )

    def _read_for_branch(self) -> Any:
        self.state.has_branched = True
        return self.plain

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.state.is_active and np.asarray(self.plain).dtype.kind in "fc":
            raise Untraceable("it passes an array to code that needs plain numbers")
        return np.array(self._read_for_branch(), dtype)

    def __float__(self) -> float:
        return float(self.__array__())

    def __bool__(self) -> bool:
        return bool(self._read_for_branch())

    def __int__(self) -> int:
        return int(self._read_for_branch())

    def __index__(self) -> int:
        return self._read_for_branch().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._read_for_branch(), spec)  # the text may be read back as a number

    def __len__(self) -> int:
        return len(self.plain)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.apply(lambda x, i: x[i], lambda x, i: jnp.asarray(x)[i], self, _freeze_masks(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if _is_mask(index) and np.ndim(value) == 0 and index.shape == self.shape:
            changed = np.where(index, value, self)
        else:
            index = _freeze_masks(index)
            changed = self.apply(
                _assign_copy, lambda x, i, v: jnp.asarray(x).at[i].set(v), self, index, value
            )
        self.tracer, self.plain = getattr(changed, "tracer", None), unwrap(changed, "plain")

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(np.asarray(self.plain), name)
        if name in ("T", "mT", "real", "imag"):
            return self.apply(*[lambda x: getattr(x, name)] * 2, self)
        if name in ("reshape", "transpose", "astype", "flatten", "copy", *_METHODS.split()):
            plain, traced = (_method(xp, name) for xp in (np, jnp))
            return lambda *args, **kwargs: self.apply(plain, traced, self, *args, **kwargs)
        if name == "item" and self.state.is_active:
            return lambda: self.reshape(())
        if name in ("state", "tracer", "plain") or name.startswith("__") or self.state.is_active:
            raise AttributeError(name)
        return getattr(self.plain, name)


_TAKE_LISTS = {
    np.concatenate,
    np.stack,
    np.hstack,
    np.vstack,
    np.column_stack,
    np.block,
    np.select,
    np.einsum,
}
_TAKE_LISTS.add(np.linalg.multi_dot)


def unwrap(tree: Any, side: str) -> Any:
    """The arguments with each NumpyTracer replaced by its "plain" value or its "tracer"."""
    if isinstance(tree, NumpyTracer):
        return getattr(tree, side if tree.state.is_active else "plain")
    if type(tree) is np.ndarray and side == "tracer":
        return (
            tree.view()
        )  # JAX caches the 64-bit form of an array by identity, for the user's later calls too.
    if type(tree) in (list, tuple):
        return type(tree)(unwrap(part, side) for part in tree)
    return {key: unwrap(part, side) for key, part in tree.items()} if type(tree) is dict else tree


def _find_counterpart(name: str, *modules: Any) -> Callable[..., Any]:
    def missing(*args: Any, **kwargs: Any) -> Any:
        raise Untraceable(f"JAX has no {name}")

    return _RENAMED.get(name) or next(
        (getattr(module, name) for module in modules if hasattr(module, name)), missing
    )


def _ufunc_method(ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "at":
        raise Untraceable(f"it uses {ufunc.__name__}.at")
    return getattr(_find_counterpart(ufunc.__name__, jnp), method)(*args, **kwargs)


def _on_arrays(function: Callable[..., Any], count: int = 2) -> Callable[..., Any]:
    """JAX's functions refuse the lists that NumPy's accept as their first arguments."""
    return lambda *args, **kwargs: function(
        *(jnp.asarray(a) if i < count and type(a) in (list, tuple) else a for i, a in enumerate(args)),
        **kwargs,
    )


def _method(xp: Any, name: str) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: getattr(xp.asarray(x), name)(*args, **kwargs)


def _is_mask(index: Any) -> bool:
    return isinstance(index, NumpyTracer) and index.dtype == bool


def _freeze_masks(index: Any) -> Any:
    """JAX needs shapes that do not depend on values, so a mask counts as a branch."""
    if type(index) is tuple:
        return tuple(map(_freeze_masks, index))
    return np.asarray(index) if _is_mask(index) else np.asarray(index) if type(index) is list else index


def _assign_copy(array: np.ndarray, index: Any, value: Any) -> np.ndarray:
    changed = np.array(array)
    changed[index] = value
    return changed
