"""The results of an audit, as a table and as JSON."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from derivs.auditing.rule import Rule
from derivs.output import printable
from derivs.verdict import Verdict, exit_status

if TYPE_CHECKING:
    from derivs.checker.reporting.report import Report

# From least to most severe, each with the verdict that it counts as for the exit status.
_STATUS_VERDICTS = {
    "ignored": Verdict.VERIFIED,
    "verified": Verdict.VERIFIED,
    "random": Verdict.VERIFIED,
    "surrogate": Verdict.VERIFIED,
    "unrecorded": Verdict.INCONCLUSIVE,
    "inconclusive": Verdict.INCONCLUSIVE,
    "unstable": Verdict.UNSTABLE,
    "wrong": Verdict.WRONG,
}
FAILURES = (Verdict.WRONG, Verdict.UNSTABLE)
MAX_SHOWN_CALLER_COUNT = 2  # in the table; JSON has all
MAX_CAUSE_LENGTH = 200  # characters in the table; the report has the rest


def get_severity(status: str) -> int:
    return list(_STATUS_VERDICTS).index(status)


@dataclass(frozen=True)
class RuleResult:
    """A row of the table. A failure has only its own caller, and an ignored rule has no report."""

    name: str
    file: str
    line: int
    callers: tuple[str, ...]
    status: str
    cause: str
    report: "Report | None"

    @classmethod
    def from_report(
        cls, rule: Rule, callers: Iterable[str], status: str, report: "Report | None"
    ) -> "RuleResult":
        if report is None:
            cause = ""
        elif report.diagnosis:
            cause = report.diagnosis.message.partition("\n")[0]
        else:
            cause = f"Assumes that {', and '.join(report.assumptions)}." if report.assumptions else ""
        return cls(rule.name, rule.file, rule.line, tuple(filter(None, callers)), str(status), cause, report)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "callers": list(self.callers),
            "report": None if self.report is None else self.report.to_dict(),
        }


def merge_results(results: Iterable[RuleResult]) -> list[RuleResult]:
    """One result for each rule, the most severe first. A rule that one process recorded is not unrecorded."""
    groups: dict[tuple[str, str, int], list[RuleResult]] = {}
    for result in results:
        groups.setdefault((result.name, result.file, result.line), []).append(result)
    merged = []
    for group in groups.values():
        worst = max(group, key=lambda result: (result.status != "unrecorded", get_severity(result.status)))
        sources = [worst] if worst.status in FAILURES else group
        callers = dict.fromkeys(caller for result in sources for caller in result.callers)
        merged.append(replace(worst, callers=tuple(callers)))
    return sorted(merged, key=lambda result: (-get_severity(result.status), result.name, result.line))


def get_exit_status(results: Iterable[RuleResult]) -> int:
    return exit_status(_STATUS_VERDICTS[result.status] for result in results)


def format_results(results: Sequence[RuleResult], width: int) -> str:
    """The full report of each failure, then the table and the counts."""
    if not results:
        return "No custom rule was differentiated in this process, so nothing was checked."
    failures = [result for result in results if result.status in FAILURES]
    sections = [
        printable(f"{result.name}, {_format_location(result)}\n{result.report}") for result in failures
    ]
    counts = Counter(result.status for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    rule_count = f"{len(results)} rule{'' if len(results) == 1 else 's'}"
    return "\n\n".join([*sections, _format_table(results, width), f"{rule_count}: {summary}"])


def _format_table(results: Sequence[RuleResult], width: int) -> str:
    """Each cause is on its own line below its row, so that names and paths are never split."""
    rows = [("verdict", "rule", "defined at", "called by")]
    rows += [(each.status, each.name, _format_location(each), _format_callers(each)) for each in results]
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    indent = " " * (widths[0] + 4)
    lines = []
    for row, cause in zip(cells, ["", *(result.cause for result in results)], strict=True):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        shortened = textwrap.shorten(printable(cause), MAX_CAUSE_LENGTH, placeholder=" ...")
        lines += textwrap.wrap(shortened, width, initial_indent=indent, subsequent_indent=indent)
    return "\n".join(lines)


def _format_location(result: RuleResult) -> str:
    path = Path(result.file)
    if "site-packages" in path.parts:
        path = Path(*path.parts[path.parts.index("site-packages") + 1 :])
    elif path.is_relative_to(os.getcwd()):
        path = path.relative_to(os.getcwd())
    return f"{path}:{result.line}" if result.file else "unknown"


def _format_callers(result: RuleResult) -> str:
    omitted_count = len(result.callers) - MAX_SHOWN_CALLER_COUNT
    shown = ", ".join(result.callers[:MAX_SHOWN_CALLER_COUNT])
    return f"{shown} and {omitted_count} more" if omitted_count > 0 else shown
