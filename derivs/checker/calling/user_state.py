"""The objects that the user's functions can reach: their constants, containers and modules."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from derivs.checker.ir.numpy_tracer import NumpyTracer
from derivs.checker.ir.rebinding import LIBRARY_NAMES, get_global_names, is_library_function

MAX_OBJECT_COUNT = 3000  # The walk is breadth first, so it omits only distant objects.
MAX_ITEM_COUNT = 100  # A longer container is data. It is visited, but its later items are not.

_CHECKER_DIRECTORY = str(Path(__file__).parents[1])
_CONTAINER_TYPES = (list, deque, dict, CellType)


def get_outer_variables(function: FunctionType) -> dict[str, Any]:
    """The globals and closure variables that a function reads, with their current values."""
    code, scope = function.__code__, function.__globals__
    variables = {name: scope[name] for name in sorted(get_global_names(code)) if name in scope}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    return variables | {name: cell.cell_contents for name, cell in cells if _get_items(cell)}


def _get_items(container: Any) -> list[Any]:
    if isinstance(container, CellType):
        try:
            return [container.cell_contents]
        except ValueError:  # not yet assigned
            return []
    return list(container.values() if isinstance(container, dict) else container)


def _get_referents(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        if is_library_function(value) or value.__code__.co_filename.startswith(_CHECKER_DIRECTORY):
            return [vars(value).get("__wrapped__")]
        outer = get_outer_variables(value).values()
        return [value.__code__, value.__defaults__, vars(value), *(value.__closure__ or ()), *outer]
    if kind is CodeType:
        return value.co_consts
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind is CellType:
        return _get_items(value)
    if issubclass(kind, dict | list | tuple | deque):
        return islice(value.values() if issubclass(kind, dict) else value, MAX_ITEM_COUNT)
    if issubclass(kind, ModuleType | np.ndarray | str | int | float):
        return ()
    owner = value if issubclass(kind, type) else kind
    methods = [] if _is_library_type(owner) else list(vars(owner).values())
    methods = [method.__func__ if type(method) is staticmethod else method for method in methods]
    try:
        attributes = None if owner is value else object.__getattribute__(value, "__dict__")
    except AttributeError:
        attributes = None
    if attributes and _is_library_type(owner):
        # A library's wrapper leads to user code only through the functions that it holds.
        return [each for each in attributes.values() if type(each) in (FunctionType, MethodType, partial)]
    return [attributes, *(method for method in methods if type(method) is FunctionType)]


def _is_library_type(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return package in LIBRARY_NAMES or (package in sys.stdlib_module_names and package != "types")


def find_reachable(*roots: Any) -> list[Any]:
    """The roots, and the objects that their closures, globals, attributes and items lead to."""
    found = {id(root): root for root in roots}
    pending = deque(roots)
    while pending and len(found) < MAX_OBJECT_COUNT:
        for value in _get_referents(pending.popleft()):
            if value is not None and id(value) not in found:
                found[id(value)] = value
                pending.append(value)
    return list(found.values())


def _holds_tracer(value: Any, depth: int = 3) -> bool:
    kind = type(value)
    if depth and issubclass(kind, (tuple, *_CONTAINER_TYPES)):
        return any(_holds_tracer(item, depth - 1) for item in _get_items(value)[-MAX_ITEM_COUNT:])
    return issubclass(kind, NumpyTracer | jax.core.Tracer)


@contextmanager
def discard_tracers(reachable: Iterable[Any]) -> Iterator[None]:
    """On exit, restore each container into which the block has stored a tracer."""
    containers = [value for value in reachable if issubclass(type(value), _CONTAINER_TYPES)]
    containers += {id(f.__globals__): f.__globals__ for f in reachable if type(f) is FunctionType}.values()
    snapshots = [dict(each) if isinstance(each, dict) else _get_items(each) for each in containers]
    try:
        yield
    finally:
        for container, snapshot in zip(containers, snapshots, strict=True):
            old_ids = set(map(id, _get_items(snapshot)))
            if any(_holds_tracer(item) for item in _get_items(container) if id(item) not in old_ids):
                _restore_container(container, snapshot)


def _restore_container(container: Any, snapshot: Any) -> None:
    if isinstance(container, CellType):
        container.cell_contents = snapshot[0] if snapshot else None
    elif isinstance(container, dict):
        for key in container.keys() - snapshot.keys():
            del container[key]
        container.update(snapshot)
    else:
        container.clear()
        container.extend(snapshot)
