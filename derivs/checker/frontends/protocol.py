"""What the checker needs from an array framework."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from derivs.checker.ir.trace import Trace, TraceRequest

Converter = Callable[[np.ndarray], Any]


class Frontend(Protocol):
    """Each frontend is a module with these functions."""

    def to_numpy(self, value: Any) -> np.ndarray:
        """The numbers as a NumPy array, which may share their memory."""

    def get_number_kind(self, value: Any) -> str:
        """ "f" for floats, "c" for complex numbers, "i" for integers, and "" for all else, booleans too."""

    def get_float_info(self, value: Any) -> Any:
        """The `finfo` of a float or complex value."""

    def make_converter(self, example: Any, widen: bool) -> Converter:
        """A function that copies a float64 or complex128 array into the example's type and memory layout.

        With `widen` the result keeps its 64 bits. Otherwise it has the example's dtype.
        """

    def copy_constant(self, value: Any, widen: bool) -> Any:
        """A copy that the user's code may overwrite. With `widen`, narrow floats become 64-bit."""

    def trace_function(self, request: TraceRequest) -> Trace:
        """Raises Untraceable if the function cannot be traced."""

    def isolate(self, reachable: Sequence[Any]) -> AbstractContextManager[None]:
        """Configure the framework for a check, and restore it and its objects in `reachable` on exit."""
