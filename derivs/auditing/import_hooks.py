"""Run a callback once a module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def call_after_import(stack: ExitStack, module_name: str, callback: Callable[[], None]) -> None:
    """Call `callback` now if the module is imported, or else when it is, unless `stack` closes first."""
    if module_name in sys.modules:
        callback()
        return
    finder = _ImportObserver(module_name, callback)
    sys.meta_path.insert(0, finder)
    stack.callback(finder.remove)


class _ImportObserver(MetaPathFinder):
    def __init__(self, module_name: str, callback: Callable[[], None]) -> None:
        self._module_name = module_name
        self._callback = callback
        self._is_searching = False

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if fullname != self._module_name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            self._observe_loader(spec.loader)
        return spec

    def _observe_loader(self, loader: Any) -> None:
        execute_module = loader.exec_module

        def execute_and_notify(module: ModuleType) -> None:
            execute_module(module)
            if module.__name__ == self._module_name and self in sys.meta_path:
                self.remove()
                self._callback()

        loader.exec_module = execute_and_notify
