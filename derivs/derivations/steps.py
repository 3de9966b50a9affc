"""What proofreading returns: a verdict on each step, and its evidence."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.output import printable
from derivs.verdict import Verdict

_MAX_PRINTED_VALUES = 12  # values of a counterexample that are printed; the step holds them all


@dataclass(frozen=True)
class Step:
    """One `=` of a document. It is true only when verified."""

    file: str
    line: int
    column: int
    verdict: Verdict
    left: str  # how each side was parsed
    right: str
    reason: str = ""  # why it is wrong or undecided; for a verified step, what that took for granted
    diagnosis: Diagnosis | None = None
    counterexample: dict[str, Any] | None = None  # the values of the free symbols
    values: tuple[Any, Any] | None = None  # of the two sides there
    repairs: int | None = None  # for a wrong step that only returns to the right value, the error's line
    deliberate: bool = False  # marked as a slip in the document
    cell: int | None = field(default=None, kw_only=True)  # in a notebook, where `line` counts within it

    def __bool__(self) -> bool:
        return self.verdict == Verdict.VERIFIED

    @property
    def failed(self) -> bool:
        """Wrong without being meant to be, or meant to be and not caught."""
        return self.deliberate != (self.verdict == Verdict.WRONG)

    @property
    def location(self) -> str:
        return f"{self.file}:{f'cell {self.cell}:' if self.cell else ''}{self.line}:{self.column}"

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"failed": self.failed}

    def __str__(self) -> str:
        title = self.verdict.upper() if self.failed else str(self.verdict)
        if self.deliberate:
            title = f"MISSED SLIP ({self.verdict})" if self.failed else "slip caught"
        lines = [f"{self.location}: {title}" + (f": {self.reason}" if self.reason else "")]
        lines += [
            f"    {name:<6}{text}" for name, text in (("left", self.left), ("right", self.right)) if text
        ]
        if self.values:
            given = [
                f"{name} = {_format_value(value)}" for name, value in (self.counterexample or {}).items()
            ]
            point = ", ".join(given[:_MAX_PRINTED_VALUES] + ["…"] * (len(given) > _MAX_PRINTED_VALUES))
            lines += [f"    at    {point}"] if point else []
            left, right = map(_format_value, self.values)
            lines.append(f"    the left is {left} and the right is {right}")
        return printable("\n".join(lines))


def _format_value(value: Any) -> str:
    return f"[{', '.join(map(_format_value, value))}]" if isinstance(value, list) else f"{value:.4g}"


class Steps(tuple[Step, ...]):
    """The steps of a document, in order. True when some are decided and none has failed."""

    def __new__(cls, steps: Iterable[Step] = ()) -> "Steps":
        return super().__new__(cls, steps)

    def __bool__(self) -> bool:
        return self.exit_status() == 0

    def exit_status(self, strict: bool = False) -> int:
        """1 if a step failed; 3 if none was decided or, with `strict`, one was not; otherwise 0."""
        if any(step.failed for step in self):
            return 1
        undecided = sum(step.verdict == Verdict.INCONCLUSIVE for step in self)
        return 3 if undecided == len(self) or (strict and undecided) else 0

    def summary(self) -> str:
        counts = Counter("slips caught" if s.deliberate and not s.failed else str(s.verdict) for s in self)
        shown = [f"{counts[name]} {name}" for name in (*Verdict, "slips caught") if counts[name]]
        return f"{len(self)} step{'s' * (len(self) != 1)}: {', '.join(shown)}"

    def __str__(self) -> str:
        return "\n\n".join([*(str(step) for step in self if not step or step.failed), self.summary()])
