"""The identity of a custom rule, and the code that called it."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

# The rules of these packages implement transformations and built-in operators, and are not audited.
FRAMEWORK_PACKAGES = frozenset({"torch", "jax", "jaxlib", "equinox", "flax"})
_WRAPPER_PACKAGES = FRAMEWORK_PACKAGES | {"derivs", "jaxtyping", "functools", "contextlib"}
_CHECKER_PREFIX = "derivs.checker."
MAX_WRAPPER_DEPTH = 6  # Equinox's `filter_custom_vjp`, the deepest known wrapper, needs 3.


@dataclass(frozen=True, order=True)
class Rule:
    """A rule's qualified name and definition. All rules that one factory makes have the same identity."""

    name: str
    file: str
    line: int

    @classmethod
    def from_function(cls, name: str, function: Any) -> "Rule":
        code = getattr(inspect.unwrap(function), "__code__", None)
        return cls(name, code.co_filename, code.co_firstlineno) if code else cls(name, "", 0)


def get_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def get_qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def find_user_function(value: Any, depth: int = MAX_WRAPPER_DEPTH) -> Any:
    """The function outside the frameworks that `value` is, wraps or closes over. None if there is none."""
    if not depth:
        return None
    if isinstance(value, tuple):
        candidates = list(value)
    elif isinstance(value, partial):
        candidates = [value.func]
    elif inspect.ismethod(value):
        candidates = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        if get_package(value.__globals__.get("__name__")) not in _WRAPPER_PACKAGES:
            return value
        candidates = [_get_cell_value(cell) for cell in value.__closure__ or ()]
    elif callable(value) and not isinstance(value, type):
        attributes = getattr(value, "__dict__", {}).values()
        candidates = [type(value).__call__, *filter(callable, attributes)]
    else:
        return None
    return next(filter(None, (find_user_function(each, depth - 1) for each in candidates)), None)


def _get_cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def iterate_frames() -> Iterator[FrameType]:
    """The frames of this thread, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_called_by_checker() -> bool:
    """Whether a check is running in this thread. Its calls have synthetic arguments."""
    return any(str(frame.f_globals.get("__name__")).startswith(_CHECKER_PREFIX) for frame in iterate_frames())


def describe_calling_function() -> str:
    """The innermost method outside the frameworks among the two nearest callers, or else the nearest."""
    codes: list[CodeType] = []
    for frame in iterate_frames():
        if get_package(frame.f_globals.get("__name__")) not in _WRAPPER_PACKAGES:
            codes.append(frame.f_code)
    for code in codes[:2]:
        if code.co_varnames[:1] == ("self",):
            return code.co_qualname
    if not codes:
        return ""
    return Path(codes[0].co_filename).name if codes[0].co_name == "<module>" else codes[0].co_qualname
