"""The outcomes of a probe that are not agreements."""

from dataclasses import dataclass

import numpy as np

from derivs.checker.calling.layout import Layout
from derivs.checker.calling.sample import Sample
from derivs.checker.compare import Estimate
from derivs.checker.references.differences import MAX_STEP, Line
from derivs.checker.types import Agreement, SkipReason
from derivs.verdict import Verdict


@dataclass(frozen=True)
class Mismatch:
    """The screen could not confirm the claim along `line`, whose direction is the projection of `step`.

    `is_from_autodiff` says that only autodiff disagrees, so that finite differences cannot locate it.
    """

    line: Line
    step: np.ndarray
    is_from_autodiff: bool = False


@dataclass(frozen=True)
class Failure:
    """The claim fails at a sample, for the output `row` and the input `entries`: one entry, or a tie.

    `symptom` is "gap", "cancellation", "non-finite", "raises", "precision", "integral", "forward" or the
    kind of a ContractViolation.
    `expected` is the true derivative along `direction`. `step` is the length over which f is smooth, and
    `noise` the size of its small jumps. `vectors` holds whole vectors where they were compared at once.
    """

    verdict: Verdict
    symptom: str
    sample: Sample
    row: int = 0
    entries: np.ndarray | None = None
    direction: np.ndarray | None = None
    expected: Estimate | None = None
    references: tuple[str, ...] = ()
    step: float = MAX_STEP
    noise: float = 0.0
    bias: float = 0.0
    notes: tuple[str, ...] = ()
    vectors: "VectorPair | None" = None


@dataclass(frozen=True)
class VectorPair:
    """A claimed and a true gradient or output, with the error that narrow arithmetic explains."""

    claimed: np.ndarray
    expected: np.ndarray
    error: np.ndarray
    layout: Layout | None = None
    is_output: bool = False


Outcome = Agreement | SkipReason | Failure
