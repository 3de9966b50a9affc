"""What a variation has found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from derivs.checker.varying.probe import Probe
from derivs.checker.varying.prober import Prober

MAX_OPTION_COUNT = 3


class Severity(Enum):
    FAULT = auto()  # always a failure
    MISMATCH = auto()  # an assumption by default, and a failure if `vary` names the variation
    ADVISORY = auto()  # always an assumption


@dataclass(frozen=True)
class Observation:
    """The claim fails at the varied call of `probe`, though it passes at the example.

    `assumption` is what the example satisfies, and `trigger` completes "It fails when ...". `composition` is
    code in which the failure shows, where the call's arguments alone do not reproduce it.
    """

    probe: Probe
    severity: Severity
    assumption: str
    trigger: str
    composition: str | None = None


def search_with_options(prober: Prober, search: Callable[[], Iterator[Observation]]) -> Iterator[Observation]:
    """Repeat a rule's search with each other setting that has passed, for faults that need both."""
    for description, changes in list(prober.passing_options.items())[: MAX_OPTION_COUNT * prober.is_rule]:
        with prober.override(changes):
            fault = next((each for each in search() if each.severity is Severity.FAULT), None)
        if fault:
            yield replace(fault, trigger=f"{description} and {fault.trigger}")


def get_severity(is_fault: bool) -> Severity:
    return Severity.FAULT if is_fault else Severity.MISMATCH
