"""Run user code without warnings and at full precision, and restore the state of the process afterwards."""

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from derivs.checker import frontends


@contextmanager
def isolate(reachable: Sequence[Any] = ()) -> Iterator[None]:
    """`reachable` are the objects that the user's functions can reach, whose framework state is restored."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        for frontend in frontends.get_loaded():
            stack.enter_context(frontend.isolate(reachable))
        yield
