"""What a candidate may not do: write files, print, loop without end, or reach a compiled kernel."""

import io
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any

from derivs.checker.ir.rebinding import LIBRARY_NAMES
from derivs.checker.repair.sandbox import get_package_name
from derivs.checker.repair.source import SourceFunction

# These call machine code that does not check bounds, so an edited size or stride could corrupt memory.
_KERNEL_PACKAGES = {"ctypes", "_ctypes", "cffi", "_cffi_backend", "numba", "triton", "cupy", "pycuda", "warp"}
_KERNEL_IDENTIFIERS = {"data_ptr", "ctypes", "as_strided", "ffi", "ffi_call", "pallas_call", "from_buffer"}

# Events that change something outside the process: https://docs.python.org/3/library/audit_events.html
_BLOCKED_EVENTS = frozenset(
    "os.remove os.rename os.rmdir os.mkdir os.truncate os.link os.symlink os.chmod os.chown "
    "os.system os.exec os.posix_spawn os.fork os.kill os.putenv os.chdir "
    "subprocess.Popen socket.connect sqlite3.connect".split()
)
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR

_thread_state = threading.local()


class LineLimitExceeded(BaseException):
    """A candidate has run too many lines. As a BaseException it passes the user's `except Exception`."""


def is_kernel(value: Any) -> bool:
    """Whether this is a foreign function, or a module or library of them."""
    if isinstance(value, ModuleType):
        package = value.__name__.partition(".")[0]
        is_compiled = not str(getattr(value, "__file__", ".py")).endswith(".py")
    else:
        package = get_package_name(value if callable(value) else type(value))
        kind_name = type(value).__name__
        is_compiled = kind_name in ("cython_function_or_method", "fortran") or (
            isinstance(value, BuiltinFunctionType) and value.__module__ is not None
        )
        if kind_name in ("OpOverload", "OpOverloadPacket"):  # an operator in `torch.ops`
            return not str(value).startswith("aten.")
    is_known = package in LIBRARY_NAMES or package in sys.stdlib_module_names
    return bool({package, get_package_name(type(value))} & _KERNEL_PACKAGES) or (is_compiled and not is_known)


def calls_kernel(function: SourceFunction, values: Iterable[Any]) -> bool:
    """`values` are the objects that the function refers to or has called."""
    return bool(function.identifiers & _KERNEL_IDENTIFIERS) or any(map(is_kernel, values))


def _audit_event(event: str, args: tuple[Any, ...]) -> None:
    is_write = event in _BLOCKED_EVENTS or (event == "open" and args[2] & _WRITE_FLAGS)
    if is_write and getattr(_thread_state, "is_blocked", False):
        raise PermissionError(f"a candidate may not use {event}")


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit_event)  # It cannot be removed, and does nothing outside `block_side_effects`.


@contextmanager
def block_side_effects() -> Iterator[None]:
    """Discard what is printed, and raise PermissionError where this thread would write a file."""
    _install_audit_hook()
    was_blocked, _thread_state.is_blocked = getattr(_thread_state, "is_blocked", False), True
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        _thread_state.is_blocked = was_blocked


class LineCounter:
    """Counts the lines that run in `files`, and raises LineLimitExceeded above `limit`."""

    def __init__(self, files: Collection[str], limit: float) -> None:
        self._files, self._limit, self.count = files, limit, 0

    def _trace_call(self, frame: FrameType, *_: Any) -> Any:
        return self._trace_line if frame.f_code.co_filename in self._files else None

    def _trace_line(self, *_: Any) -> Any:
        self.count += 1
        if self.count > self._limit:
            raise LineLimitExceeded
        return self._trace_line

    def __enter__(self) -> "LineCounter":
        self._previous = sys.gettrace()
        sys.settrace(self._trace_call)
        return self

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._previous)
