"""`derivs.audit`: record while the block runs, and check afterwards."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from derivs.auditing.ignore_list import make_patterns, matches_any, read_project_patterns
from derivs.auditing.import_hooks import call_after_import
from derivs.auditing.recorder import Recorder
from derivs.auditing.results import RuleResult, format_results, get_exit_status, merge_results
from derivs.checker.types import convert_vary
from derivs.errors import InputError
from derivs.output import printable

if TYPE_CHECKING:
    from derivs.checker.reporting.report import Report

MEMORY_LIMIT = 2**30  # bytes
TIME_BUDGET = 30.0  # seconds for each recording


def audit(
    *,
    ignore: Any = (),
    max_examples: int = 1,
    vary: str | Iterable[str] = (),
    time_budget: float = TIME_BUDGET,
    memory_limit: int = MEMORY_LIMIT,
) -> "Audit":
    """Return a context manager that checks every custom rule that its block differentiates.

    Args:
        ignore: rules, or patterns for their names, that are listed but not checked. They are added to
            `ignore` of `[tool.derivs.audit]` in the nearest `pyproject.toml`.
        max_examples: the number of inputs for each recording. With 1, only the recorded input.
        vary: the variations of each recorded call, as for `check_rule`.
        time_budget: the seconds after which the check of one recording stops.
        memory_limit: the bytes of host memory for all recordings.
    """
    for name, value in (("max_examples", max_examples), ("memory_limit", memory_limit)):
        if not (isinstance(value, Integral) and value >= 1):
            raise InputError(f"{name}={value!r} must be a positive integer")
    if not (isinstance(time_budget, Real) and time_budget > 0):
        raise InputError(f"time_budget={time_budget!r} must be a positive number of seconds")
    variations = convert_vary(vary)
    patterns = make_patterns(ignore) + read_project_patterns(Path.cwd())
    recorder = Recorder(memory_limit, cache(partial(matches_any, patterns)))
    return Audit(recorder, {"max_examples": max_examples, "vary": variations, "time_budget": time_budget})


class Audit:
    """The custom rules of a block of code. It is true only if none is wrong, unstable or undecided."""

    def __init__(self, recorder: Recorder, options: dict[str, Any]) -> None:
        self._recorder = recorder
        self._options = options
        self._interception: ExitStack | None = None
        self._results: list[RuleResult] | None = None

    def __enter__(self) -> Self:
        if self._interception is not None:
            raise InputError("this audit has already been entered. Call derivs.audit() again")
        self._interception = ExitStack()
        try:
            for framework in ("torch", "jax"):
                call_after_import(
                    self._interception, framework, partial(self._intercept_framework, framework)
                )
        except BaseException:
            self._interception.close()
            raise
        return self

    def _intercept_framework(self, framework: str) -> None:
        module = import_module(f"derivs.auditing.{framework}_interception")
        module.install_interception(self._interception, self._recorder)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        assert self._interception is not None
        try:
            self._interception.close()
        finally:
            self._recorder.is_open = False
        if error_type is None:  # After an exception, the checks run when the results are first read.
            self._check_rules()

    def _check_rules(self) -> list[RuleResult]:
        if self._recorder.is_open:
            raise InputError("the results of an audit exist only after its `with` block has ended")
        if self._results is None:
            self._results = merge_results(self._iterate_results()) if self._recorder.logs else []
            self._recorder.logs.clear()
        return self._results

    def _iterate_results(self) -> Iterable[RuleResult]:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        from derivs.auditing.checking import check_log

        console = Console(stderr=True)
        is_visible = console.is_terminal or console.is_jupyter
        with Progress(console=console, transient=True, disable=not is_visible, redirect_stdout=False) as bar:
            task = bar.add_task("", total=len(self._recorder.logs))
            for rule, log in self._recorder.logs.items():
                bar.update(task, description=escape(printable(f"Checking {rule.name}")))
                if self._recorder.is_ignored(rule):
                    yield RuleResult.from_report(rule, log.callers, "ignored", None)
                else:
                    yield check_log(rule, log, self._options)
                bar.advance(task)

    @property
    def results(self) -> list[RuleResult]:
        """The rows of the table, the most severe first."""
        return list(self._check_rules())

    @property
    def reports(self) -> dict[str, "Report"]:
        """The worst report of each rule that is not ignored, by qualified name.

        Rules with the same name, such as lambdas, have `:line` appended.
        """
        counts = Counter(result.name for result in self.results)
        return {
            result.name if counts[result.name] == 1 else f"{result.name}:{result.line}": result.report
            for result in reversed(self.results)
            if result.report is not None
        }

    def __bool__(self) -> bool:
        return get_exit_status(self.results) == 0

    def __str__(self) -> str:
        return format_results(self.results, shutil.get_terminal_size().columns)

    def __repr__(self) -> str:
        return super().__repr__() if self._results is None else str(self)

    def require(self) -> Self:
        """Raise an AssertionError, whose message is the table, unless the audit is true."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))
        return self

    def to_json(self, **options: Any) -> str:
        """The results as JSON. The options are those of `json.dumps`."""
        return json.dumps(
            {"rules": [result.to_dict() for result in self.results]}, allow_nan=False, **options
        )
