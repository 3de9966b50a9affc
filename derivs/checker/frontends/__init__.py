"""NumPy, JAX and PyTorch behind one protocol. PyTorch is imported only if the user has imported it."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, cast

import jax
import numpy as np

from derivs import trees
from derivs.checker.frontends import jax_frontend, numpy_frontend
from derivs.checker.frontends.protocol import Frontend
from derivs.checker.tolerances import FLOAT64_EPS


@cache
def _load_torch_frontend() -> Frontend:
    return cast(Frontend, import_module("derivs.checker.frontends.torch_frontend"))


def get_loaded() -> list[Frontend]:
    loaded: list[Frontend] = [numpy_frontend, jax_frontend]
    return [*loaded, _load_torch_frontend()] if "torch" in sys.modules else loaded


@cache
def _is_tensor_type(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)


def is_tensor(value: Any) -> bool:
    return _is_tensor_type(type(value))  # type: ignore[arg-type]


def contains_jax_array(tree: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in trees.get_leaves(tree))


def get_frontend(value: Any) -> Frontend:
    if isinstance(value, np.ndarray | float | np.generic):
        return numpy_frontend
    if is_tensor(value):
        return _load_torch_frontend()
    return jax_frontend if isinstance(value, jax.Array) else numpy_frontend


def select_tracing_frontend(args: Any, result: Any) -> Frontend:
    """The frontend that can trace a function with these arguments and this result."""
    if any(map(is_tensor, trees.get_leaves(args))):
        return _load_torch_frontend()
    return jax_frontend if contains_jax_array(result) else numpy_frontend


def to_numpy(value: Any) -> np.ndarray:
    return value if type(value) is np.ndarray else get_frontend(value).to_numpy(value)


def get_number_kind(value: Any) -> str:
    return get_frontend(value).get_number_kind(value)


def is_inexact(value: Any) -> bool:
    return get_number_kind(value) in ("f", "c")


def may_use_tf32(args: Any) -> bool:
    """Whether there is a float32 tensor on a CUDA device, where kernels round products to 10 bits."""
    tensors = filter(is_tensor, trees.get_leaves(args))
    return any(tensor.is_cuda and tensor.is_floating_point() and tensor.itemsize == 4 for tensor in tensors)


def get_eps(tree: Any) -> float:
    """The machine epsilon of the narrowest float among the leaves, and at least that of float64."""
    floats = filter(is_inexact, trees.get_leaves(tree))
    return max([FLOAT64_EPS, *(float(get_frontend(leaf).get_float_info(leaf).eps) for leaf in floats)])
