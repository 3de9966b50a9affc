"""One random point: a value for every free symbol, drawn on demand within the document's constraints."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from derivs.derivations.document.notation import get_family, strip_bold
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.evaluation.scope import Indices
from derivs.expressions.reals import Real, mp
from derivs.expressions.tree import EMPTY, Node

Interval = tuple[float, float]

UNIT: Interval = (0.1, 0.9)  # where nearly every formula is defined
SIGNED: Interval = (-2, 2)
# Added to each value, below the digits of a report, so that two quantities are never equal by chance.
_DITHER = mp.mpf(2) ** -70
_ATTEMPTS_PER_TURN = 4  # a retry first keeps the discrete values, so that none of them is skipped
_MARGIN = 0.1  # kept from a declared bound, at which a formula is often singular
_STANDARD_DEVIATIONS = ("σ", "s")  # positive by convention, so that √(σ²) is σ


class Assumption(NamedTuple):
    """A constraint that is tried for one step, such as ("symmetric", "A") or ("given", "", i ≠ j)."""

    kind: str
    name: str = ""
    condition: Node = EMPTY


@lru_cache(maxsize=1 << 15)
def hash_key(*key: Hashable) -> int:
    """Return 32 random bits that depend only on `key`, so that the order of evaluation cannot matter."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=4).digest())


@lru_cache(maxsize=1 << 15)
def _draw_decimal(bits: int, low: float, high: float) -> Real:
    """Return a short decimal in the interval, plus dither."""
    scale = 10 ** max(2, 1 - math.floor(math.log10(high - low)))
    first, last = math.ceil(low * scale), math.floor(high * scale)
    return mp.mpf(first + bits % (last - first + 1)) / scale + bits * _DITHER / scale * 100


@dataclass
class Point:
    """Entries are keyed by family and indices: X_{ij}, x^{(i)}_j and entry j of x_i are one number.

    Each entry is drawn from one of `intervals`. An `outcome` selects an independent draw of the same point.
    """

    context: StepContext
    assumptions: Collection[Assumption]
    number: int
    attempt: int
    intervals: Sequence[Interval]
    span: range
    outcome: Indices = ()
    entries: dict[tuple[str, Indices], Real] = field(default_factory=dict, init=False)
    _outcomes: dict[Indices, "Point"] = field(default_factory=dict, init=False)

    def get_outcome(self, outcome: Indices) -> "Point":
        if outcome not in self._outcomes:
            self._outcomes[outcome] = replace(self, outcome=outcome)
        return self._outcomes[outcome]

    def get_entry(self, name: str, index: Indices) -> Real:
        key = (get_family(name) if index else strip_bold(name), index)
        if key not in self.entries:
            self.entries[key] = self._draw_entry(*key)
        return self.entries[key]

    def _draw_entry(self, key: str, index: Indices) -> Real:
        aliases = {key, key[0].upper() + key[1:]} if index else {key}
        properties = {word for name in aliases for word in self.context.get_properties(name)}
        properties |= {each.kind for each in self.assumptions if strip_bold(each.name) in aliases}
        if len(index) > 1 and properties & {"symmetric", "positive definite", "orthogonal", "diagonal"}:
            return self._draw_structured(key, index, properties)
        if index and index[-1] == 0 and "leading one" in properties:
            return mp.one
        turn = (
            self.number + self.attempt // _ATTEMPTS_PER_TURN + sum(self.outcome)
        )  # discrete values cycle, so few points cover them
        if index and ("one-hot" in properties or properties >= {"binary", "simplex"}):
            return mp.mpf(index[-1] == self.span[(hash_key(key, index[:-1]) + turn) % len(self.span)])
        if index and properties & {"simplex", "unit"}:
            row = [self.draw_uniform(key, (*index[:-1], k)) for k in self.span]
            total = mp.fsum(row) if "simplex" in properties else mp.sqrt(mp.fdot(row, row))
            return self.draw_uniform(key, index) / total
        if "class" in properties:
            return mp.mpf(self.span[(hash_key(key, index) + turn) % len(self.span)])
        if properties & {"binary", "±1", "one-hot"}:
            bit = (hash_key(key, index, turn // 2) + turn) % 2
            return mp.mpf(2 * bit - 1 if "±1" in properties else bit)
        interval = self.intervals[
            hash_key(key, index, self.number, self.attempt, "interval") % len(self.intervals)
        ]
        is_positive = "positive" in properties or key.partition("_")[0] in _STANDARD_DEVIATIONS
        return self.draw_uniform(key, index, self._clip_interval(key, interval, is_positive))

    def _clip_interval(self, key: str, interval: Interval, is_positive: bool) -> Interval:
        bounds = dict(
            reversed(self.context.document.declared.ranges.get_before(key, self.context.offset)[:2])
        )
        floor, ceiling = bounds.get(">", 0 if is_positive else -math.inf), bounds.get("<", math.inf)
        if floor >= ceiling:  # two cases, such as z > 0 and z < 0, of which either may apply
            return SIGNED
        for low, high in (interval, UNIT):
            if max(low, floor + _MARGIN) < min(high, ceiling - _MARGIN):
                return max(low, floor + _MARGIN), min(high, ceiling - _MARGIN)
        return (floor, min(ceiling, floor + 2)) if floor > -math.inf else (ceiling - 2, ceiling)

    def draw_uniform(self, key: Hashable, index: Indices, interval: Interval = UNIT) -> Real:
        return _draw_decimal(hash_key(key, index, self.number, self.attempt, self.outcome), *interval)

    def _draw_structured(self, key: str, index: Indices, properties: Collection[str]) -> Real:
        *outer, i, j = index
        if "orthogonal" in properties:  # the product of two Householder reflections
            return mp.fsum(
                self._draw_reflection(key + "<", outer, i, k) * self._draw_reflection(key + ">", outer, k, j)
                for k in self.span
            )
        if "diagonal" in properties and i != j:
            return mp.zero
        value = self.draw_uniform(key, (*outer, min(i, j), max(i, j)))
        return value + len(self.span) * (i == j and "positive definite" in properties)

    def _draw_reflection(self, key: str, outer: Sequence[int], i: int, j: int) -> Real:
        normal = {k: self.draw_uniform(key, (*outer, k)) for k in {*self.span, i, j}}
        return (i == j) - 2 * normal[i] * normal[j] / mp.fsum(normal[k] ** 2 for k in self.span)


@lru_cache(maxsize=1 << 13)
def evaluate_arbitrary(key: Hashable, inputs: tuple[Real, ...]) -> Real:
    """Evaluate a smooth function that `key` selects. It has no special property, and values in (0, 1)."""
    first, second = (mp.fdot(_draw_weights(key, ridge, len(inputs) + 1), (1, *inputs)) for ridge in (0, 1))
    return (1 / (1 + first * first) + 1 + second / (1 + second * second)) / 3


@lru_cache(maxsize=1 << 12)
def _draw_weights(key: Hashable, ridge: int, count: int) -> list[Real]:
    return [
        _draw_decimal(hash_key(key, ridge, k), 0.3, 1.2) * (-1) ** (hash_key(ridge, k, key) % 2)
        for k in range(count)
    ]
