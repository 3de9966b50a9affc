"""Name the way in which claimed values differ from true ones. Code and written maths share this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

# A pattern must account for all but this fraction of each gap, beyond what the references' error allows.
MAX_UNEXPLAINED_FRACTION = 1e-4
MAX_SWAPPED_COUNT = 64  # Entries among which a reordering is looked for. Every pair of them is compared.


@dataclass(frozen=True)
class Diagnosis:
    """What kind of mistake it is, a sentence for people, and the figures in that sentence."""

    kind: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Mismatch:
    """Claimed and true values at one input. `allowed` is the gap that error alone could make.

    `terms` are named quantities, each in the shape of the values, of which a multiple may be missing.
    """

    claimed: np.ndarray
    actual: np.ndarray
    allowed: np.ndarray | float = 0.0
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)

    def explained_by(self, predicted: np.ndarray, gain: float = 1.0) -> bool:
        """`gain` is how much the prediction magnifies the error of the true values."""
        atol = max(gain, 1.0) * self.allowed + MAX_UNEXPLAINED_FRACTION * np.abs(self.claimed - self.actual)
        return not np.any(np.abs(self.claimed - predicted) > atol)

    def multiple(self, target: np.ndarray, of: np.ndarray) -> float:
        """The ratio at the entry where it is known best."""
        quality = np.abs(of) / (
            self.allowed + MAX_UNEXPLAINED_FRACTION**3 * (np.abs(self.actual) + np.abs(of)) + 1e-300
        )
        best = np.argmax(np.nan_to_num(quality))
        return float(np.ravel(target)[best] / np.ravel(of)[best]) if np.ravel(of)[best] else 0.0


def name_pattern(samples: Sequence[Mismatch], sizes: Mapping[str, int] | None = None) -> Diagnosis | None:
    """The pattern that is fitted to the first sample and holds in all the others, if there is one.

    `sizes` maps a phrase such as "X has 8 rows" to its number, so that a factor can be related to it.
    The message continues a sentence whose subject is the claimed value: "has the wrong sign".
    """
    if len(samples) < 2:
        return None
    return next(_find_patterns(samples, sizes or {}), None)


def _find_patterns(samples: Sequence[Mismatch], sizes: Mapping[str, int]) -> Iterator[Diagnosis]:
    first = samples[0]
    if first.claimed.shape != first.actual.shape:
        if all(
            s.claimed.shape == s.actual.T.shape and _transpose_claim(s).explained_by(s.actual)
            for s in samples
        ):
            yield Diagnosis("transposed", "is transposed")
        yield Diagnosis("shape", f"has shape {first.claimed.shape}, not {first.actual.shape}")
    if not any(np.any(s.claimed) for s in samples):
        yield Diagnosis("zero", "is zero, where the true value is not")
    if all(s.explained_by(-s.actual) for s in samples):
        yield Diagnosis("sign", "has the wrong sign")
    if all(
        s.actual.shape == s.actual.T.shape and _transpose_claim(s).explained_by(s.actual) for s in samples
    ):
        yield Diagnosis("transposed", "is transposed")
    factor = first.multiple(first.claimed, of=first.actual)
    if factor and all(s.explained_by(factor * s.actual, abs(factor)) for s in samples):
        yield Diagnosis("scale", _describe_factor(factor, sizes), {"factor": factor})
    for name in first.terms:
        amount = first.multiple(first.actual - first.claimed, of=first.terms[name])
        if amount and all(s.explained_by(s.actual - amount * s.terms[name]) for s in samples):
            verb = "lacks" if amount > 0 else "has an extra"
            yield Diagnosis("missing-term", f"{verb} {abs(amount):.4g} * {name}", {"coefficient": amount})
    order = _find_permutation(first)
    if order is not None and all(
        s.actual.shape == first.actual.shape and _is_reordered(s, order) for s in samples
    ):
        yield Diagnosis("swapped", "has its entries in the wrong places", {"order": order.tolist()})


def name_loose_pattern(samples: Sequence[Mismatch]) -> Diagnosis | None:
    """Patterns with a free number for each entry or each input, which need three samples to mean much."""
    if len(samples) < 3:
        return None
    first = samples[0]
    if all(s.explained_by(s.actual + first.claimed - first.actual, 2.0) for s in samples):
        return Diagnosis("missing-term", "is off by an amount that does not depend on the input")
    factors = np.divide(first.claimed, first.actual, np.ones(first.actual.shape), where=first.actual != 0)
    if all(s.explained_by(factors * s.actual, np.abs(factors).max()) for s in samples):
        return Diagnosis(
            "missing-factor", "is off by a constant factor of each entry's own. Are weights lost?"
        )
    commons = [s.multiple(s.claimed, of=s.actual) for s in samples]
    shared = (s.explained_by(k * s.actual, abs(k)) for k, s in zip(commons, samples, strict=True))
    if all(shared) and all(np.count_nonzero(np.abs(s.actual) > s.allowed) > 1 for s in samples):
        hint = "Is a factor of the chain rule lost?"
        return Diagnosis(
            "missing-factor", f"is off by one factor in all entries, which varies with the input. {hint}"
        )
    return None


def _transpose_claim(sample: Mismatch) -> Mismatch:
    allowed = np.asarray(sample.allowed)
    square = allowed.shape == allowed.T.shape
    return Mismatch(
        sample.claimed.T, sample.actual, np.maximum(allowed, allowed.T) if square else allowed.max()
    )


def _describe_factor(factor: float, sizes: Mapping[str, int]) -> str:
    size, negated = abs(factor), ", and has the wrong sign" * (factor < 0)
    larger = max(size, 1 / size)
    whole = round(larger)
    if whole > 1 and abs(larger - whole) < MAX_UNEXPLAINED_FRACTION * whole / 10:
        guess = "a sum where a mean is meant?" if size > 1 else "a mean where a sum is meant?"
        lead = ". Is a 2 or a 1/2 lost? Or " if whole == 2 else ". "
        hint = next((f"{lead}{phrase}: {guess}" for phrase, n in sizes.items() if n == whole), "")
        return f"is {whole} times too {'large' if size > 1 else 'small'}{negated}{hint}"
    ratio = Fraction(size).limit_denominator(max([12, *sizes.values()]) + 1)
    if ratio != 1 and larger < 4 and abs(ratio - size) < MAX_UNEXPLAINED_FRACTION * abs(size - 1):
        off_by_one = abs(ratio.numerator - ratio.denominator) == 1
        matching = (
            phrase for phrase, n in sizes.items() if off_by_one and n == max(ratio.as_integer_ratio())
        )
        hint = next((f". {phrase}: n against n - 1?" for phrase in matching), "")
        if hint or ratio.denominator <= 12:
            return f"is {ratio} of the true value{negated}{hint}"
    if larger < 1.1:
        return f"is {abs(size - 1) * 100:.3g}% too {'large' if size > 1 else 'small'}{negated}"
    return f"is {size:.5g} times the true value{negated}"


def _find_permutation(sample: Mismatch) -> np.ndarray | None:
    """For each claimed entry, the true entry that it equals, if that is a permutation."""
    claimed, actual = np.ravel(sample.claimed), np.ravel(sample.actual)
    off = np.flatnonzero(
        np.ravel(np.abs(sample.claimed - sample.actual) > sample.allowed + 1e-9 * np.abs(sample.actual))
    )
    if not 2 <= off.size <= MAX_SWAPPED_COUNT:
        return None
    order = np.arange(claimed.size)
    order[off[np.argsort(claimed[off])]] = off[np.argsort(actual[off])]
    return order


def _is_reordered(sample: Mismatch, order: np.ndarray) -> bool:
    allowed = np.broadcast_to(sample.allowed, sample.actual.shape).ravel()
    flat = Mismatch(sample.claimed.ravel(), sample.actual.ravel(), np.maximum(allowed, allowed[order]))
    return flat.explained_by(flat.actual[order])
