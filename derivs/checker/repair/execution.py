"""Run f and df on private copies, with edited or instrumented code."""

import ast
import inspect
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import jax
import numpy as np

from derivs import trees
from derivs.checker import frontends
from derivs.checker.calling.problem import Problem
from derivs.checker.repair import guards
from derivs.checker.repair.instrument import Instrumentation, Observer
from derivs.checker.repair.probes import Probe
from derivs.checker.repair.sandbox import Sandbox, get_package_name, is_user_file
from derivs.checker.repair.source import CANDIDATE_FILE, SourceFunction, find_source, list_inner_codes
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.errors import InputError

# A candidate is taken to loop if it runs this many times the lines of the original, plus a constant.
LINE_LIMIT_FACTOR = 10
LINE_LIMIT_OFFSET = 300

# Compiled, these would cost a compilation for each candidate, and could not be observed or interrupted.
_JAX_CONTROL_FLOW = {"while_loop", "fori_loop", "scan", "cond", "switch"}

Codes = Mapping[int, CodeType]
Call = Callable[[Sandbox, Probe], Any]


@dataclass(frozen=True, eq=False)
class Subject:
    """The problem under repair, and the two calls that are made on copies of it."""

    problem: Problem

    @cached_property
    def packages(self) -> frozenset[str]:
        owners = (getattr(given, "__self__", given) for given in self.problem.given)
        return frozenset(map(get_package_name, owners))

    def copy_problem(self, sandbox: Sandbox) -> Problem:
        problem = self.problem
        args = problem.args[: len(problem.args) - problem.hidden_arg_count]
        assert problem.rebuild is not None
        copied = problem.rebuild(sandbox.copy(problem.given), _copy_objects(sandbox, args))
        return copied.complete(copied) if copied.complete else copied

    def call_f(self, sandbox: Sandbox, probe: Probe) -> Any:
        return self.copy_problem(sandbox).f(*_copy_objects(sandbox, probe.bound.build_args(probe.sample.x)))

    def call_df(self, sandbox: Sandbox, probe: Probe, before_df: Callable[[], None] = lambda: None) -> Any:
        problem = self.copy_problem(sandbox)
        if not problem.df_returns_value:  # df may read what f has stored.
            problem.f(*_copy_objects(sandbox, probe.bound.build_args(probe.sample.x)))
        args = _copy_objects(sandbox, probe.build_df_args())
        before_df()
        result = problem.df(*args)
        return result[1] if problem.df_returns_value else result


def _copy_objects(sandbox: Sandbox, args: Any) -> Any:
    """The checker copies the arrays among the arguments, but passes other objects as they are."""
    return trees.map_leaves(lambda leaf: leaf if hasattr(leaf, "dtype") else sandbox.copy(leaf), args)


@dataclass
class OutermostCall:
    """A call of user code from outside it. `codes` ran during it."""

    code: CodeType
    codes: dict[int, CodeType] = field(default_factory=dict)
    snapshot: Any = None  # copies of the function and its arguments
    result: Any = None


class CallProfile:
    """The outermost calls of user code. A snapshot is taken of the one at `snapshot_index`."""

    def __init__(self, subject: Subject, sandbox: Sandbox, snapshot_index: int | None = None) -> None:
        self._packages, self._sandbox, self._snapshot_index = subject.packages, sandbox, snapshot_index
        self._outermost_frame: FrameType | None = None
        self.calls: list[OutermostCall] = []

    def _handle_event(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if event == "return" and frame is self._outermost_frame:
            self._outermost_frame, self.calls[-1].result = None, argument
        elif event == "call" and is_user_file(
            code.co_filename, str(frame.f_globals.get("__name__")), self._packages
        ):
            if self._outermost_frame is None:
                self._outermost_frame = frame
                is_selected = len(self.calls) == self._snapshot_index
                self.calls.append(
                    OutermostCall(code, snapshot=self._take_snapshot(frame) if is_selected else None)
                )
            self.calls[-1].codes[id(code)] = code

    def _take_snapshot(self, frame: FrameType) -> Any:
        code, (names, args_name, kwargs_name, variables) = frame.f_code, inspect.getargvalues(frame)
        args = [variables[name] for name in names[: code.co_argcount]] + list(
            variables.get(args_name or "", ())
        )
        kwargs = {name: variables[name] for name in names[code.co_argcount :]} | variables.get(
            kwargs_name or "", {}
        )
        return Sandbox(self._packages).copy((self._sandbox.functions.get(id(code)), args, kwargs))

    @contextmanager
    def record_calls(self) -> Iterator[None]:
        previous = sys.getprofile()
        sys.setprofile(self._handle_event)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)


def find_functions(calls: Sequence[OutermostCall]) -> list[SourceFunction]:
    """The functions with source that ran, with the last call's first. Inner ones are part of the outer."""
    codes = {key: code for call in reversed(calls) for key, code in call.codes.items()}
    inner_ids = {id(inner) for code in codes.values() for inner in list_inner_codes(code)}
    sources = (find_source(code) for key, code in codes.items() if key not in inner_ids)
    return [source for source in sources if source]


class Runner:
    """Makes one kind of call, during which `functions` run. A call that fails gives None."""

    def __init__(
        self, subject: Subject, functions: list[SourceFunction], call: Call, is_forward: bool = False
    ) -> None:
        self.subject, self.functions = subject, functions
        self._call, self._is_forward = call, is_forward
        self.disables_jit = any(function.identifiers & _JAX_CONTROL_FLOW for function in functions)
        self._has_while_loop = any(
            "while_loop" in function.identifiers
            or any(isinstance(node, ast.While) for node in function.parents)
            for function in functions
        )
        self._files = {CANDIDATE_FILE, *(function.file.name for function in functions)}
        self._line_limits: dict[Probe, int] = {}
        self.seconds_per_call = float("inf")  # the least that was observed

    def run_edited(self, probe: Probe, codes: Codes) -> np.ndarray | None:
        """The measurements, or f's outputs for the forward runner."""
        edited = [function for function in self.functions if id(function.code) in codes]
        has_edited_loop = any(each.has_loops or each.identifiers & _JAX_CONTROL_FLOW for each in edited)
        if not (has_edited_loop or (edited and self._has_while_loop)):
            return self._run_call(probe, Sandbox(self.subject.packages, codes), allows_jit=True)
        if probe not in self._line_limits:
            counter = guards.LineCounter(self._files, float("inf"))
            self._run_call(probe, Sandbox(self.subject.packages), counter)
            self._line_limits[probe] = LINE_LIMIT_FACTOR * counter.count + LINE_LIMIT_OFFSET
        counter = guards.LineCounter(self._files, self._line_limits[probe])
        return self._run_call(probe, Sandbox(self.subject.packages, codes), counter)

    @cached_property
    def _instrumentation(self) -> Instrumentation:
        return Instrumentation(self.functions)

    def run_observed(self, probe: Probe, observer: Observer) -> np.ndarray | None:
        instrumentation = self._instrumentation
        instrumentation.observer = observer
        return self._run_call(
            probe, Sandbox(self.subject.packages, instrumentation.codes, instrumentation.hooks)
        )

    def _run_call(
        self,
        probe: Probe,
        sandbox: Sandbox,
        counter: guards.LineCounter | None = None,
        allows_jit: bool = False,
    ) -> Any:
        def call() -> np.ndarray:
            with ExitStack() as stack:
                if self.disables_jit and not allows_jit:
                    stack.enter_context(jax.disable_jit())
                if counter:
                    stack.enter_context(counter)
                result = self._call(sandbox, probe)
            return (
                probe.sample.signature.flatten_value(result)
                if self._is_forward
                else probe.measure_result(result)
            )

        start = time.monotonic()
        measurements = call_guarded(probe, call)
        if measurements is not None:
            self.seconds_per_call = min(self.seconds_per_call, time.monotonic() - start)
        return measurements


def call_guarded(probe: Probe, call: Callable[[], Any]) -> Any:
    """None if the call fails. It counts against `max_calls`, since it may cost as much as a call of f."""
    try:
        with guards.block_side_effects():
            return probe.sample.signature.call(call, ())
    except (UserCodeError, ContractViolation, InputError, guards.LineLimitExceeded):
        return None


def create_forward_runner(subject: Subject, probe: Probe) -> Runner:
    sandbox = Sandbox(subject.packages)
    profile = CallProfile(subject, sandbox)
    with profile.record_calls():
        call_guarded(probe, lambda: subject.call_f(sandbox, probe))
    return Runner(subject, find_functions(profile.calls), subject.call_f, is_forward=True)


def _profile_df(subject: Subject, probe: Probe, snapshot_index: int | None = None) -> tuple[CallProfile, Any]:
    sandbox = Sandbox(subject.packages)
    profile = CallProfile(subject, sandbox, snapshot_index)
    with ExitStack() as stack:

        def start_profile() -> None:
            stack.enter_context(profile.record_calls())

        return profile, call_guarded(probe, lambda: subject.call_df(sandbox, probe, start_profile))


def create_complete_runner(subject: Subject, probe: Probe) -> Runner:
    return Runner(subject, find_functions(_profile_df(subject, probe)[0].calls), subject.call_df)


def create_replay_runner(complete: Runner, probe: Probe) -> Runner | None:
    """A runner that repeats only df's last call of user code at this probe, if that gives df's result.

    It skips the forward pass and the framework's own machinery, which take most of the time.
    """
    subject = complete.subject
    profile, result = _profile_df(
        subject, probe, snapshot_index=len(_profile_df(subject, probe)[0].calls) - 1
    )
    last_call = profile.calls[-1] if profile.calls and result is not None else None
    convert_result = last_call and last_call.snapshot and _match_results(last_call.result, result)
    if not (last_call and convert_result):
        return None

    def replay_call(sandbox: Sandbox, _: Probe) -> Any:
        function, args, kwargs = sandbox.copy(last_call.snapshot)
        return convert_result(function(*args, **kwargs))

    functions = [function for function in complete.functions if id(function.code) in last_call.codes]
    replay = Runner(subject, functions, replay_call)
    replayed, original = replay.run_edited(probe, {}), complete.run_edited(probe, {})
    return replay if original is not None and is_same_result(replayed, original, probe) else None


def is_same_result(first: np.ndarray | None, second: np.ndarray | None, probe: Probe) -> bool:
    if first is None or second is None:
        return first is second
    atol = probe.sample.signature.df_eps**0.75 * np.abs(second[np.isfinite(second)]).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=atol, equal_nan=True)


def _match_results(inner: Any, outer: Any) -> Callable[[Any], Any] | None:
    """A function from the user's result to df's, if each array of the latter is one of the former."""
    if inner is outer:
        return lambda result: result
    leaves = trees.flatten(inner)[0].items()
    unused = {path: frontends.to_numpy(leaf) for path, leaf in leaves if _is_concrete(leaf)}
    outer_leaves, build = trees.flatten(outer)
    paths = []
    for leaf in outer_leaves.values():
        array = frontends.to_numpy(leaf) if _is_concrete(leaf) else None
        equal = (
            path
            for path in unused
            if array is not None and np.array_equal(unused[path], array, equal_nan=True)
        )
        paths.append(next(equal, None))
        if paths[-1] is None:
            return None
        del unused[paths[-1]]
    return lambda result: build([trees.fetch(result, path) for path in paths])  # type: ignore[arg-type]


def _is_concrete(leaf: Any) -> bool:
    return frontends.is_inexact(leaf) and not isinstance(leaf, jax.core.Tracer)
