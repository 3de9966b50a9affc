"""The result of a check, for people and for programs."""

import html
import json
import math
import pickle
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.reporting import reproducer
from derivs.checker.reporting.evidence import Entry, Probe
from derivs.checker.reporting.location import Location, format_diff
from derivs.output import printable
from derivs.verdict import Verdict

REFERENCE_NAMES = {
    "jax": "JAX",
    "torch": "PyTorch autograd",
    "differences": "finite differences",
    "high precision": "high precision",
}


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """True only when verified. `str(report)` gives the verdict, cause, evidence and how to reproduce."""

    verdict: Verdict
    headline: str
    diagnosis: Diagnosis | None  # None when verified
    references: tuple[str, ...]  # which took part: keys of REFERENCE_NAMES
    resolution: float  # a relative error that this run would have detected
    tried: int
    decided: int
    distances: dict[str, float]  # the largest relative distance from each reference, where it agreed
    notes: tuple[str, ...]
    cut_short: bool  # by time_budget or max_calls
    seed: int
    assumptions: tuple[str, ...] = ()  # what the example satisfies, and varied calls showed to be needed
    counterexample: tuple[Any, ...] | None = None  # the arguments, shrunk
    searched: dict[str, Any] = field(default_factory=dict)  # those of them that were searched, by name
    reproduce: str | None = None
    evidence: tuple[Entry, ...] = ()
    probe: Probe | None = None  # for plots; it holds the user's functions, so it is not pickled
    replay: dict[str, Any] | None = None  # what the pytest plugin keeps, to try this failure first
    location: Location | None = None  # the faulty statement
    suggestion: str | None = None  # verified source text to put in place of the location's lines

    def __getstate__(self) -> dict[str, Any]:
        """An argument that cannot be pickled, such as a lambda, is replaced by its repr."""
        counterexample = self.counterexample and tuple(map(_make_picklable, self.counterexample))
        searched = {name: _make_picklable(value) for name, value in self.searched.items()}
        return vars(self) | {"probe": None, "counterexample": counterexample, "searched": searched}

    def __bool__(self) -> bool:
        return self.verdict == Verdict.VERIFIED

    def require(self) -> "Report":
        """Raise VerificationError unless verified.

        Inside a Hypothesis test, one input that cannot be decided is rejected instead, as by `assume`.
        """
        __tracebackhide__ = True
        if self:
            return self
        undecidable = self.verdict == Verdict.INCONCLUSIVE and self.tried <= 1 and not self.cut_short
        if undecidable and in_property_test():
            sys.modules["hypothesis"].reject()
        raise VerificationError(self)

    def __str__(self) -> str:
        paragraphs = [format_diff(self.location, self.suggestion)] if self.location else []
        paragraphs += [str(self.diagnosis or ""), self._format_failure(), self._format_coverage()]
        paragraphs += [f"To reproduce:\n{self.reproduce}"] * bool(self.reproduce)
        body = "\n\n".join(filter(None, paragraphs))
        indented = "\n".join(line and f"  {line}" for line in body.splitlines())
        return printable(f"{self.verdict.upper()}  {self.headline}\n\n{indented}")

    __repr__ = __str__

    def _repr_html_(self) -> str:
        colour = {Verdict.VERIFIED: "#1a7f37", Verdict.INCONCLUSIVE: "#9a6700"}.get(self.verdict, "#cf222e")
        verdict, rest = html.escape(str(self)).split(" ", 1)
        return f'<pre style="white-space: pre-wrap"><b style="color: {colour}">{verdict}</b> {rest}</pre>'

    def _format_failure(self) -> str:
        if self.counterexample is None:
            return ""
        values = ", ".join(
            f"{name} = {reproducer.abbreviate(value)}" for name, value in self.searched.items()
        )
        return "\n".join(
            [
                f"At {values}" + ":" * bool(self.evidence),
                *_format_table(self.evidence, "PyTorch" if "torch" in self.references else "JAX"),
            ]
        )

    def _format_coverage(self) -> str:
        line = f"Decided {self.decided:,} of {self.tried:,} input{'s' * (self.tried != 1)}"
        if self.references:
            *others, last = (REFERENCE_NAMES[name] for name in self.references)
            line += f", by {', '.join(others)} and {last}" if others else f", by {last}"
        if math.isfinite(self.resolution):
            line += f".\nA relative error of {self.resolution:.1g} could have been seen"
        assumed = [f"Assumption: {each}." for each in self.assumptions]
        return "\n".join([f"{line}.", *assumed, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as in `to_json`. Numbers that are not finite become None."""
        simple = (
            "verdict headline references resolution tried decided distances notes cut_short seed reproduce"
        )
        return reproducer.to_plain_data(
            {name: getattr(self, name) for name in simple.split()}
            | {
                "assumptions": self.assumptions,
                "location": self.location and asdict(self.location),
                "suggestion": self.suggestion,
                "diagnosis": self.diagnosis and asdict(self.diagnosis),
                "counterexample": self.counterexample,
                "evidence": [asdict(entry) for entry in self.evidence],
            }
        )

    def to_json(self, **options: Any) -> str:
        """The report as JSON. The options are those of `json.dumps`."""
        return json.dumps(self.to_dict(), allow_nan=False, **options)


def in_property_test() -> bool:
    return "hypothesis" in sys.modules and sys.modules["hypothesis"].currently_in_test_context()


class VerificationError(AssertionError):
    """Raised by `verify`. Its message is the report, which is also at `.report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> Any:
        return VerificationError, (self.report,)


def _make_picklable(value: Any) -> Any:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        return repr(value)
    return value


def _format_table(entries: tuple[Entry, ...], autodiff_name: str) -> list[str]:
    if not entries:
        return []
    # Enough digits to show the smallest gap.
    gaps = [abs(e.claimed - e.actual) / abs(e.actual) for e in entries if e.actual and e.claimed != e.actual]
    digits = max([6, *(min(3 - int(np.log10(gap)), 15) for gap in gaps if 0 < gap < 1)])
    columns = {
        "entry": [e.name for e in entries],
        "yours": [f"{e.claimed + 0:.{digits}g}" for e in entries],
    }
    if any(np.isfinite(e.jax) for e in entries):
        columns[autodiff_name] = [f"{e.jax + 0:.{digits}g}" for e in entries]
    first = entries[0]
    if np.isnan(first.differences) and np.isnan(first.error):
        columns["in float64"] = [f"{e.actual + 0:.{digits}g}" for e in entries]
    else:
        columns["finite differences"] = [f"{e.differences + 0:.{digits}g} ± {e.error:.0e}" for e in entries]
        if not first.error < abs(first.claimed - first.actual) and np.isfinite(first.claimed):
            columns["high precision"] = [f"{e.actual:.{digits}g}" for e in entries]
    padded = [
        [cell.ljust(max(map(len, [title, *cells]))) for cell in [title, *cells]]
        for title, cells in columns.items()
    ]
    return ["   ".join(row).rstrip() for row in zip(*padded, strict=True)]
