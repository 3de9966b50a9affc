"""Private copies of the user's functions, and of the modules, classes, objects and arrays that they reach.

A candidate runs on such a copy, so it cannot change the originals. `copy.deepcopy` does not serve, since it
shares functions, and with them their globals and closures.
"""

import builtins
import copy
import enum
import io
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs.checker import frontends
from derivs.checker.ir.rebinding import LIBRARY_NAMES, get_global_names

MAX_WRAPPER_DEPTH = 4  # as in jit(vmap(grad(f))), with one level to spare

_CHECKER_DIRECTORY = str(Path(__file__).parents[1])
_LIBRARY_DIRECTORIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_IMMUTABLE_TYPES = (int, float, complex, str, bytes, type(None), np.generic, jax.Array, enum.Enum, CodeType)
_MODULE_ATTRIBUTES = ("__name__", "__package__", "__file__", "__path__")
_ORIGINAL_CLASS = "_derivs_original_class"


class UncopyableError(Exception):
    """An object cannot be copied without running code that would change the user's state."""


def get_package_name(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


@cache
def is_user_file(file: str, module_name: str, packages: frozenset[str]) -> bool:
    """An installed package counts as the user's code only if it is among `packages`."""
    package = module_name.partition(".")[0]
    if package in LIBRARY_NAMES or file.startswith((_CHECKER_DIRECTORY, "<frozen")):
        return False
    is_own_package = package in packages and package not in sys.stdlib_module_names
    return is_own_package or not file.startswith(_LIBRARY_DIRECTORIES)


class Sandbox:
    """Copies each object once. `codes` maps the id of a code object to the code that replaces it.

    `packages` are those of the functions under test, and `extra_builtins` are visible to all copied code.
    """

    def __init__(
        self,
        packages: frozenset[str],
        codes: Mapping[int, CodeType] | None = None,
        extra_builtins: Mapping[str, Any] | None = None,
    ) -> None:
        self._packages, self._codes = packages, codes or {}
        self._builtins = {**vars(builtins), "__import__": self._import_module, **(extra_builtins or {})}
        self._copies: dict[int, tuple[Any, Any]] = {}  # The original is kept alive, so that its id is unique.
        self._modules: dict[int, ModuleType] = {}
        self.functions: dict[int, FunctionType] = {}  # the copies of user functions, by the id of their code

    def copy(self, value: Any) -> Any:
        if isinstance(value, _IMMUTABLE_TYPES):
            return value
        if id(value) not in self._copies:
            self._register(value, self._create_copy(value))
        return self._copies[id(value)][1]

    def _register(self, value: Any, duplicate: Any) -> Any:
        """Called before a copy is filled, since its parts may refer back to it."""
        self._copies[id(value)] = (value, duplicate)
        return duplicate

    def _create_copy(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray) or frontends.is_tensor(value):
            return frontends.get_frontend(value).copy_constant(value, False)
        if kind is FunctionType:
            return self._copy_function(value) if self._leads_to_user_code(value) else value
        if isinstance(value, ModuleType):
            return self._get_private_module(vars(value)) if self._is_user_module(value) else value
        if isinstance(value, type):
            return self._copy_class(value) if self._is_user_class(value) else value
        if isinstance(value, tuple | list | dict | set | deque | CellType):
            return self._copy_container(value)
        if kind is MethodType:
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is partial:
            return partial(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.copy(value.__func__))
        if kind is property:
            return property(*map(self.copy, (value.fget, value.fset, value.fdel)))
        return self._copy_object(value)

    def _is_user_module(self, module: ModuleType | None) -> bool:
        file = getattr(module, "__file__", None)
        if module is None or file is None:
            return module is None or module.__name__ == "__main__"
        return file.endswith(".py") and is_user_file(file, module.__name__, self._packages)

    def _is_user_class(self, kind: type) -> bool:
        is_builtin = (
            get_package_name(kind) in sys.stdlib_module_names or get_package_name(kind) in LIBRARY_NAMES
        )
        # An extension type may name no importable module. An uninitialized copy of its instance can crash.
        is_extension = not kind.__dictoffset__ and not hasattr(kind, "__slots__")
        return not (is_builtin or is_extension) and self._is_user_module(sys.modules.get(kind.__module__))

    def _is_user_function(self, function: FunctionType) -> bool:
        module_name = str(function.__globals__.get("__name__"))
        return is_user_file(function.__code__.co_filename, module_name, self._packages)

    def _leads_to_user_code(self, value: Any, depth: int = MAX_WRAPPER_DEPTH) -> bool:
        """Whether this is the user's function or class, or a library's wrapper around one."""
        if isinstance(value, type):
            return self._is_user_class(value)
        if type(value) is FunctionType and self._is_user_function(value):
            return True
        if not (depth and callable(value)):
            return False
        parts = [getattr(value, name, None) for name in ("func", "__func__", "__self__", "__wrapped__")]
        parts += _get_attributes(value).values()
        for cell in getattr(value, "__closure__", None) or ():
            with suppress(ValueError):  # not yet assigned
                parts.append(cell.cell_contents)
        return self._is_user_class(type(value)) or any(self._leads_to_user_code(p, depth - 1) for p in parts)

    def _import_module(self, *args: Any, **kwargs: Any) -> Any:
        return self.copy(builtins.__import__(*args, **kwargs))

    def _get_private_module(self, namespace: dict[str, Any]) -> ModuleType:
        """A module that copies each name of the namespace on first use."""

        def copy_attribute(name: str) -> Any:
            if name in namespace:
                value = namespace[name]
            elif "__getattr__" in namespace:
                value = namespace["__getattr__"](name)
            else:
                raise AttributeError(name)
            return vars(module).setdefault(name, self.copy(value))

        if id(namespace) not in self._modules:
            module = self._modules[id(namespace)] = ModuleType("private")
            vars(module).update({name: namespace[name] for name in _MODULE_ATTRIBUTES if name in namespace})
            vars(module).update(__builtins__=self._builtins, __getattr__=copy_attribute)
        return self._modules[id(namespace)]

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code = self._codes.get(id(function.__code__), function.__code__)
        module = self._get_private_module(function.__globals__) if self._is_user_function(function) else None
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        new_cells = [cell for cell in cells.values() if id(cell) not in self._copies]
        for cell in new_cells:
            self._register(cell, CellType())
        closure = tuple(self.copy(cells[name]) for name in code.co_freevars)
        namespace = vars(module) if module else function.__globals__
        duplicate = self._register(function, FunctionType(code, namespace, function.__name__, None, closure))
        for name, cell in cells.items():
            if any(cell is new for new in new_cells):
                # `super()` continues after the original class, which the copy derives from.
                self._fill_cell(cell, (lambda value: value) if name == "__class__" else self.copy)
        duplicate.__defaults__ = self.copy(function.__defaults__)
        duplicate.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(duplicate).update(self._copy_values(vars(function)))
        if module:
            self.functions[id(code)] = duplicate
            for name in get_global_names(code):
                getattr(module, name, None)
        return duplicate

    def _fill_cell(self, cell: CellType, convert: Callable[[Any], Any]) -> None:
        with suppress(ValueError):  # not yet assigned
            self.copy(cell).cell_contents = convert(cell.cell_contents)

    def _copy_values(self, mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in mapping.items()}

    def _copy_class(self, kind: type) -> type:
        """A subclass that overrides every member with a copy."""
        if _ORIGINAL_CLASS in vars(kind):
            return self.copy(vars(kind)[_ORIGINAL_CLASS])
        members = {name: value for name, value in vars(kind).items() if _is_copyable_member(name, value)}
        user_bases = [base for base in kind.__bases__ if self._is_user_class(base)]
        if issubclass(kind, enum.Enum | BaseException) or not (members or user_bases):
            return kind
        hooks = [base for base in kind.__mro__ if "__init_subclass__" in vars(base)]
        if any(map(self._is_user_class, [type(kind), *hooks])):
            raise UncopyableError(f"a subclass of {kind.__name__} would run the user's hooks")
        bases = (kind, *(self.copy(base) for base in user_bases if self.copy(base) is not base))
        namespace = {"__module__": kind.__module__, _ORIGINAL_CLASS: kind}
        metaclass: Any = type(kind)
        subclass = self._register(kind, metaclass(kind.__name__, bases, namespace))
        for name, value in members.items():
            type.__setattr__(subclass, name, self.copy(value))
        return subclass

    def _copy_container(self, container: Any) -> Any:
        if isinstance(container, tuple):
            items = list(map(self.copy, container))
            if all(new is old for new, old in zip(items, container, strict=True)):
                return container
            return container._make(items) if hasattr(container, "_make") else type(container)(items)
        duplicate = self._register(container, copy.copy(container))
        if isinstance(container, dict):
            duplicate.update(self._copy_values(container))
        elif not isinstance(container, set):
            duplicate.clear()
            duplicate.extend(map(self.copy, container))
        return duplicate

    def _copy_object(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules.get("torch")
        if torch and isinstance(value, torch.autograd.function.FunctionCtx):
            saved = tuple(tensor if tensor is None else tensor.detach() for tensor in value.saved_tensors)
            state = {**vars(value), "saved_tensors": saved, "needs_input_grad": value.needs_input_grad}
            return SimpleNamespace(**self._copy_values(state))
        if isinstance(value, io.IOBase):
            return io.StringIO() if isinstance(value, io.TextIOBase) else io.BytesIO()
        is_wrapper = self._leads_to_user_code(value)
        if is_wrapper and isinstance(value, jax.stages.Wrapped):
            return _convert_arguments(self.copy(value.__wrapped__))  # type: ignore[attr-defined]
        if is_wrapper and hasattr(value, "cache_clear"):
            return self.copy(value.__wrapped__)
        is_module = torch and isinstance(value, torch.nn.Module)
        if is_wrapper or is_module or kind is SimpleNamespace or self._is_user_class(kind):
            with suppress(TypeError):  # an extension type, which has state of its own
                return self._copy_attributes(value)
        with suppress(Exception):  # What cannot be copied, such as a lock, is shared.
            return value if callable(value) else copy.deepcopy(value)
        return value

    def _copy_attributes(self, value: Any) -> Any:
        kind = self.copy(type(value))
        duplicate = self._register(value, kind() if kind is SimpleNamespace else object.__new__(kind))
        for name, attribute in _get_attributes(value).items():
            object.__setattr__(duplicate, name, self.copy(attribute))
        return duplicate


def _get_attributes(value: Any) -> dict[str, Any]:
    """The instance's own attributes, from its `__dict__` and its slots."""
    try:
        state = object.__getstate__(value)
    except TypeError:
        state = getattr(value, "__dict__", None)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: attribute for part in parts if part for name, attribute in part.items()}


def _is_copyable_member(name: str, value: Any) -> bool:
    if isinstance(value, FunctionType | staticmethod | classmethod | property):
        return True
    is_mutable = isinstance(value, list | dict | set | np.ndarray) or frontends.is_tensor(value)
    is_wrapped_method = callable(value) and hasattr(value, "__wrapped__")
    return not name.startswith("__") and (is_mutable or is_wrapped_method)


def _convert_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function without `jax.jit`, which would compile each candidate, but still given JAX arrays."""

    def convert_leaf(leaf: Any) -> Any:
        return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf

    return lambda *args, **kwargs: function(*jax.tree.map(convert_leaf, args), **kwargs)
