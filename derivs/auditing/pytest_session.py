"""`pytest --derivs-audit`: audit the whole test session."""

import pickle
import shutil
from collections.abc import Generator
from contextlib import chdir
from typing import Any

import pytest

from derivs.auditing.results import FAILURES, RuleResult, format_results, merge_results
from derivs.auditing.session import audit
from derivs.errors import InputError

_WORKER_OUTPUT_KEY = "derivs_audit"


class AuditPlugin:
    """Under pytest-xdist, each worker checks its own recordings and the controller merges the results."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            with chdir(config.rootpath):
                self._audit = audit(
                    max_examples=config.getoption("derivs_examples") or 1,
                    vary=config.getoption("derivs_audit_vary") or (),
                )
        except InputError as error:
            raise pytest.UsageError(str(error)) from error
        self._results: list[RuleResult] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        try:
            with self._audit:
                result = yield
        except pytest.Session.Failed:  # --exitfirst or --maxfail
            self._results += self._audit.results
            raise
        self._results += self._audit.results
        return result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if pickled := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            self._results += pickle.loads(pickled)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._results = merge_results(self._results)
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[_WORKER_OUTPUT_KEY] = pickle.dumps(self._results)
        elif session.exitstatus == pytest.ExitCode.OK and any(r.status in FAILURES for r in self._results):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        has_failed = any(result.status in FAILURES for result in self._results)
        terminalreporter.section("derivs audit", red=has_failed)
        terminalreporter.line(format_results(self._results, shutil.get_terminal_size().columns))
