"""Decide whether the user's functions may run compiled code, which checks no bounds."""

import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

from derivs.checker.calling.user_state import find_reachable
from derivs.checker.ir.rebinding import LIBRARY_NAMES
from derivs.checker.references.cache import TraceCache

_COMPILER_PACKAGES = {
    "ctypes",
    "_ctypes",
    "cffi",
    "_cffi_backend",
    "numba",
    "triton",
    "cupy",
    "warp",
    "taichi",
}
# Attributes through which code takes an address or selects a kernel.
_POINTER_NAMES = {
    "ctypes",
    "data_ptr",
    "ops",
    "ffi_call",
    "pallas_call",
    "__array_interface__",
    "sdpa_kernel",
}
# PyTorch's own kernels that leave checks of sizes or indices to a Python wrapper, or to the caller.
_UNCHECKED_OPERATIONS = ("batch_norm", "unsafe_index", "unsafe_masked", "segment_reduce", "unpool")
# Reasons for which a PyTorch function has no trace, though its data stays in tensors and Python numbers.
_SAFE_REFUSALS = ("converts a tensor to Python numbers", "Tensor.tolist", "its branches depend on the input")
_SAFE_PACKAGES = (LIBRARY_NAMES | sys.stdlib_module_names) - _COMPILER_PACKAGES


def _get_package(name: object) -> str:
    return str(name).partition(".")[0]


def _is_compiled(value: Any) -> bool:
    kind = type(value)
    if kind is CodeType:
        names = (_POINTER_NAMES | _COMPILER_PACKAGES).intersection(value.co_names)
        return bool(names - {"ops"} or (names and "torch" in value.co_names))
    if issubclass(kind, ModuleType):
        is_extension = str(vars(value).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
        package = _get_package(value.__name__)
        return package in _COMPILER_PACKAGES or (is_extension and package not in _SAFE_PACKAGES)
    if kind is BuiltinFunctionType:
        return value.__module__ is not None and _get_package(value.__module__) not in _SAFE_PACKAGES
    if str(kind.__module__).startswith(("torch._ops", "torch._library")):
        return True
    is_extension_function = kind.__name__ in ("cython_function_or_method", "nb_func", "fortran")
    return _get_package(kind.__module__) in _COMPILER_PACKAGES or (
        is_extension_function and _get_package(getattr(value, "__module__", None)) not in _SAFE_PACKAGES
    )


def is_opaque(reachable: Sequence[Any], traces: TraceCache) -> bool:
    """Whether the code may run a kernel that checks no bounds. Code that cannot be traced usually may."""
    if _reaches_compiled_code(reachable):
        return True
    if traces.reference is None:
        return not any(reason in str(traces.refusal) for reason in _SAFE_REFUSALS)
    names = set(getattr(traces.reference.trace, "operation_names", ()))  # JAX checks every shape itself.
    return any(part in name for name in names for part in _UNCHECKED_OPERATIONS)


def _reaches_compiled_code(reachable: Sequence[Any]) -> bool:
    """It also follows the attributes that the code reads from the user's own modules."""
    names = {name for value in reachable if type(value) is CodeType for name in value.co_names}
    modules = [value for value in reachable if issubclass(type(value), ModuleType)]
    attributes = [
        vars(module)[name]
        for module in modules
        if _get_package(module.__name__) not in _SAFE_PACKAGES
        for name in sorted(names & vars(module).keys())
    ]
    return any(map(_is_compiled, [*reachable, *find_reachable(*attributes)]))
