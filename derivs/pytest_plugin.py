"""Run the claims that modules declare as pytest tests.

pytest loads this for every run in the environment, so it imports nothing heavy itself.
"""

import sys
from collections.abc import Generator
from fnmatch import fnmatch
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from derivs.errors import InputError

if TYPE_CHECKING:
    from derivs.claims import Claim


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("derivs", "checks of declared derivatives")
    group.addoption("--derivs-examples", type=int, metavar="N", help="inputs to try for each claim")
    group.addoption("--derivs-seed", type=int, metavar="N", help="ask for other inputs")
    group.addoption("--derivs-audit", action="store_true", help="check each custom rule that tests use")
    group.addoption("--derivs-audit-vary", action="append", metavar="NAME", help="vary each audited call")
    parser.addini("derivs_modules", "patterns of source files whose claims are collected too", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "derivs: a derivative declared with derivs.claim")
    if config.getoption("derivs_audit"):
        from derivs.auditing.pytest_session import AuditPlugin

        config.pluginmanager.register(AuditPlugin(config))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    def matches(option: str) -> bool:
        """As in pytest's own patterns, a * that comes after a directory also matches directories."""
        patterns = parent.config.getini(option)
        return any(fnmatch(str(file_path), f"*/{p}") if "/" in p else file_path.match(p) for p in patterns)

    collected_anyway = parent.session.isinitpath(file_path) or matches("python_files")
    if file_path.suffix == ".py" and matches("derivs_modules") and not collected_anyway:
        return pytest.Module.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(wrapper=True, trylast=True)  # so that --last-failed finds the claims already there
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    claims = sys.modules.get("derivs.claims")  # nothing is declared unless it has been imported
    if claims and type(collector) is pytest.Module and report.passed:
        for name, claim in claims.claims_in(collector.obj).items():
            report.result.append(ClaimItem.from_parent(collector, name=f"claim_{name}", claim=claim))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """`assert derivs.check(...)` squeezes the report into one line, so show it whole as well."""
    outcome = yield
    reports = sys.modules.get("derivs.checker.reporting.report")
    if reports and call.excinfo and call.excinfo.type is AssertionError:
        values = call.excinfo.traceback[-1].locals.values()
        for report in dict.fromkeys(value for value in values if type(value) is reports.Report):
            if not report and report.headline in str(call.excinfo.value):
                outcome.sections.append(("derivs report", str(report)))
    return outcome


class ClaimItem(pytest.Function):
    """As a Function it gets the autouse fixtures of its module and of `conftest.py`."""

    def __init__(self, *, claim: "Claim", **arguments: Any) -> None:
        super().__init__(**arguments, callobj=lambda: None)
        self.claim = claim
        self.add_marker("derivs")

    def runtest(self) -> None:
        cache = getattr(self.config, "cache", None)
        key = f"derivs/{sha256(self.nodeid.encode()).hexdigest()[:24]}"
        earlier = cache and cache.get(key, None)
        option = self.config.getoption
        try:
            report = self.claim.check(
                max_examples=option("derivs_examples"), seed=option("derivs_seed"), replay=earlier
            )
        except InputError as error:
            self._fail(error)
        if cache and (report.replay or (report and earlier)):
            cache.set(key, report.replay)
        if not report:
            self._fail(report)

    def _fail(self, reason: object) -> NoReturn:
        raise pytest.fail.Exception(f"{reason}\n\n{self.location[0]}:{self.claim.line}", False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.claim.line - 1, self.name
