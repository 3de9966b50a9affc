"""Records and exceptions that every stage of the checker shares."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from derivs.errors import InputError

VARIATIONS = ("shapes", "indices", "flags", "layouts", "state", "arguments", "order")


def convert_vary(vary: Any) -> tuple[str, ...] | None:
    if vary is None:
        return None
    names = tuple(vary) if isinstance(vary, list | tuple | set | frozenset) else (vary,)
    if not all(isinstance(name, str) and name in (*VARIATIONS, "all") for name in names):
        raise InputError(f"vary is {vary!r}. It must be 'all', or any of: {', '.join(VARIATIONS)}")
    return tuple(name for name in VARIATIONS if name in names or "all" in names)


@dataclass(frozen=True)
class RunConfig:
    max_examples: int
    seed: int
    time_budget: float
    max_calls: int | None = None
    vary: tuple[str, ...] | None = None  # None stands for all variations, under the default policy


@dataclass(frozen=True)
class Agreement:
    """The claim agrees with a reference, and a relative error of `resolution` would have been visible.

    Where the derivative is zero, `is_zero` is set and `resolution` is relative to max(|f|, 1).
    """

    resolution: float
    is_zero: bool = False
    note: "Note | None" = None


class Note(Enum):
    """A measured error that an agreement rests on. Each value is a sentence for the report."""

    LOSSY_F = "At some inputs f itself loses digits, and df agrees with f's formula in high precision."
    LOSSY_DF = "At some inputs df loses digits to rounding, but is correct in exact arithmetic."
    JUMPS = "f has small jumps, as a rounded value does, which limit the resolution."
    SOLVER = "f has the irregular error of a solver, which limits the resolution."
    AUTODIFF = "At some inputs autodiff is wrong, and finite differences agree with df."


class SkipReason(Enum):
    """Why a probe decided nothing. Each value is a clause for a report."""

    NOT_DIFFERENTIABLE = "f has a kink, a jump or a domain boundary there"
    UNRESOLVED = "rounding or noise in f hides its derivative"
    NOISE = "df differs from the local derivative of f, but by no more than the noise in f explains"
    QUANTIZED = (
        "df matches f only between small jumps of f, and not across them. "
        "Does it omit a term that is rounded, computed in lower precision or found by a solver?"
    )
    UNCONFIRMED = "a mismatch was too close to the error bounds to confirm"

    @property
    def is_dismissal(self) -> bool:
        """Whether a mismatch was observed. Many of those prevent the verdict `verified`."""
        return self not in (SkipReason.NOT_DIFFERENTIABLE, SkipReason.UNRESOLVED)


class UserCodeError(Exception):
    """The user's function raised `__cause__`. Any other exception is a fault of the checker."""

    def __str__(self) -> str:
        return f"{type(self.__cause__).__name__}: {self.__cause__}"


class DiagnosedError(Exception):
    """An error that has a `Diagnosis.kind`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ContractViolation(DiagnosedError):
    """The claim breaks a requirement that needs no reference, such as the shape of its result."""

    result: Any = None  # what df returned, if its shape is the fault


class CalibrationError(DiagnosedError):
    """Nothing can be decided at this call."""


class Untraceable(Exception):
    """The function cannot be traced faithfully. The message completes "..., since"."""
