"""Limits on time and on calls of f, and the interruption of a call that does not return."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from derivs.checker.types import UserCodeError
from derivs.errors import InputError

# A call is interrupted once the deadline has passed and it has run for this many seconds.
GRACE_SECONDS = 1.0


class BudgetExceeded(BaseException):
    """`time_budget` or `max_calls` is used up. As a BaseException it passes the user's `except Exception`."""


class CallInterrupted(BudgetExceeded):
    """A call of the user's function was still running after the deadline."""


class Watchdog:
    """One thread that polls every running check, and exits when there is none. A thread for each is slow."""

    def __init__(self) -> None:
        self._callbacks: set[Callable[[], None]] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def _poll(self) -> None:
        while True:
            time.sleep(GRACE_SECONDS / 4)
            with self._lock:
                if not self._callbacks:
                    self._thread = None
                    return
                for callback in self._callbacks:
                    callback()

    @contextmanager
    def register(self, callback: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._callbacks.add(callback)
            if not (self._thread and self._thread.is_alive()):  # It does not survive a fork.
                self._thread = threading.Thread(target=self._poll, name="derivs watchdog", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.discard(callback)


_watchdog = Watchdog()


class Budget:
    """`latest_input` is the BoundFunction and the vector of the latest call of f."""

    def __init__(self, seconds: float = float("inf"), max_calls: int | None = None) -> None:
        self.deadline = time.monotonic() + seconds
        self.max_calls = float("inf") if max_calls is None else max_calls
        self.call_count = 0
        self.latest_input: tuple[Any, Any] | None = None
        self._call_start: float | None = None

    @property
    def has_calls_left(self) -> bool:
        return self.call_count < self.max_calls

    def get_seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def restart(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    @contextmanager
    def extend_deadline(self, seconds: float) -> Iterator[None]:
        deadline, self.deadline = self.deadline, self.deadline + seconds
        try:
            yield
        finally:
            self.deadline = deadline

    def call(self, function: Callable[..., Any], args: Sequence[Any], is_counted: bool = True) -> Any:
        """Call user code. Its exceptions, SystemExit included, become UserCodeError."""
        now = time.monotonic()
        if now > self.deadline or (is_counted and not self.has_calls_left):
            raise BudgetExceeded
        self.call_count += is_counted
        self._call_start = now
        try:
            return function(*args)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise UserCodeError from error
        finally:
            self._call_start = None

    def _is_overdue(self) -> bool:
        start, now = self._call_start, time.monotonic()
        return start is not None and now > self.deadline and now > start + GRACE_SECONDS

    @contextmanager
    def watch_calls(self) -> Iterator[None]:
        """Raise CallInterrupted inside a call that outlasts the deadline, if it ever returns to Python."""
        with self._make_interrupter() as interrupt:

            def interrupt_if_overdue() -> None:
                if self._is_overdue():
                    interrupt()

            with _watchdog.register(interrupt_if_overdue):
                yield

    @contextmanager
    def _make_interrupter(self) -> Iterator[Callable[[], object]]:
        """A signal also ends a blocking system call, but Python handles signals in the main thread only."""
        thread = threading.get_ident()
        if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGURG"):
            raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
            yield lambda: raise_in_thread(ctypes.c_ulong(thread), ctypes.py_object(CallInterrupted))
            return

        def handle_signal(*_: object) -> None:
            if self._is_overdue():
                raise CallInterrupted

        with ExitStack() as stack:
            # SIGURG is ignored by default, and leaves SIGALRM to test timeouts.
            previous = signal.signal(signal.SIGURG, handle_signal)
            stack.callback(signal.signal, signal.SIGURG, previous or signal.SIG_DFL)
            yield lambda: signal.pthread_kill(thread, signal.SIGURG)
