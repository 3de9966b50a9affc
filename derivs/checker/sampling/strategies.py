"""Inputs from a user's Hypothesis strategy. They are used as drawn, and shrunk by Hypothesis itself."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import hypothesis
from hypothesis import errors, strategies

from derivs.errors import InputError

Call = tuple[Any, ...]


class _Found(Exception):
    pass


class _TimedOut(BaseException):
    """As a BaseException it stops Hypothesis at once, with no shrinking."""


def _run_given(strategy: Any, count: int, seed: int, test: Callable[[Call], None]) -> None:
    if not isinstance(strategy, strategies.SearchStrategy):
        raise InputError(
            f"inputs is a {type(strategy).__name__}. It must be a list or a Hypothesis strategy of calls"
        )

    if hypothesis.currently_in_test_context():
        # Hypothesis refuses to start one test inside another, but keeps that state for run_test thread.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_run_given, strategy, count, seed, test).result()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run_test(drawn: Any) -> None:
        test(drawn if type(drawn) is tuple else (drawn,))

    return run_test()


def draw_calls(strategy: Any, count: int, seed: int, seconds: float) -> tuple[list[Call], bool]:
    """Up to `count` calls, and whether they were drawn in time. A non-tuple is taken as the only argument."""
    calls: list[Call] = []
    deadline = time.monotonic() + seconds

    def store_call(call: Call) -> None:
        calls.append(call)
        if time.monotonic() > deadline:
            raise _TimedOut

    try:
        _run_given(strategy, count, seed, store_call)
    except _TimedOut:
        return calls, False
    except errors.Unsatisfiable as error:
        raise InputError("the strategy given as inputs produced nothing. Loosen its filters") from error
    return calls, True


def shrink_call(strategy: Any, count: int, seed: int, fails: Callable[[Call], bool]) -> Call | None:
    """The simplest call for which `fails` holds that Hypothesis finds, starting from the same draws."""
    found: list[Call] = []

    def test(call: Call) -> None:
        if fails(call):
            found.append(call)
            raise _Found

    try:
        _run_given(strategy, count, seed, test)
    except (_Found, errors.Flaky):
        return found[-1]
    return None
