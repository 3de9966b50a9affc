"""A failing call as JSON data, for pytest's cache. Decoding builds only numbers and plain containers."""

from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs.checker.frontends import is_tensor, to_numpy

MAX_ENTRY_COUNT = 100_000

_SEQUENCES = {"tuple": tuple, "list": list}


def encode_call(args: tuple[Any, ...]) -> Any:
    """None if the call is too large, or holds a type that cannot be rebuilt exactly."""
    try:
        return _encode(args)
    except TypeError:
        return None


def _encode(value: Any) -> Any:
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) in _SEQUENCES.values():
        return {"type": type(value).__name__, "items": list(map(_encode, value))}
    if type(value) is dict:
        return {"type": "dict", "items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    kinds = {
        "torch": is_tensor(value),
        "jax": isinstance(value, jax.Array),
        "numpy": type(value) is np.ndarray,
    }
    kinds |= {"scalar": isinstance(value, np.generic), "complex": type(value) is complex}
    kind = next((name for name, is_kind in kinds.items() if is_kind), None)
    array = to_numpy(value) if kind else np.array(None)
    if array.dtype.kind not in "biufcV" or array.dtype.names or array.size > MAX_ENTRY_COUNT:
        raise TypeError(type(value))
    numbers = array.astype(float) if array.dtype.kind == "V" else array  # bfloat16
    encoded = {"type": kind, "dtype": str(getattr(value, "dtype", complex)), "shape": list(array.shape)}
    encoded["real"] = numbers.real.ravel().tolist()
    if array.dtype.kind == "c":
        encoded["imag"] = numbers.imag.ravel().tolist()
    if kind == "torch":
        encoded |= {"requires_grad": value.requires_grad, "device": str(value.device)}
    return encoded


def decode_call(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    kind = data["type"]
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(decode_call, data["items"]))
    if kind == "dict":
        return {decode_call(key): decode_call(item) for key, item in data["items"]}
    array = np.array(data["real"]) + 1j * np.array(data["imag"]) if "imag" in data else np.array(data["real"])
    array = array.reshape(data["shape"])
    if kind == "complex":
        return complex(array)
    if kind == "torch":
        torch = import_module("torch")
        dtype = getattr(torch, data["dtype"].removeprefix("torch."))
        return torch.tensor(array, dtype=dtype, device=data["device"], requires_grad=data["requires_grad"])
    array = array.astype(jnp.dtype(data["dtype"]))
    return jnp.asarray(array) if kind == "jax" else array[()] if kind == "scalar" else array
