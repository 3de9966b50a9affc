"""Sets that inputs are kept inside: `positive`, `unit_interval`, `interval(low, high)`, `simplex`,
`symmetric`, `positive_definite`, `unit_norm` and `rotation`.

Every method takes a stack of leaves, of shape (inputs, *leaf.shape).
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from derivs.errors import InputError

# An example typed to six digits, or made in float32, is this far from summing to 1 or being symmetric.
CONSTRAINT_RTOL = 1e-5
# The largest ratio of eigenvalues that the search makes. Solving with it leaves eight digits or more.
MAX_CONDITION_NUMBER = 1e4
# The longest step along a tangent of a curved set. It leaves the set by half its square, which is 0.5%.
MAX_TANGENT_NORM = 0.1


class Domain:
    """All real numbers, and the base of the smaller sets."""

    name = "reals"
    free = True  # whether each entry can move on its own

    def fits(self, shape: tuple[int, ...]) -> bool:
        return True

    def contains(self, x: np.ndarray) -> np.ndarray:
        return _all_entries(np.isfinite(x))

    def fold(self, x: np.ndarray) -> np.ndarray:
        """Map any numbers into the set, leaving alone those that are well inside it."""
        return x

    def interpolate(self, fraction: np.ndarray, extent: np.ndarray) -> np.ndarray:
        """The numbers at this fraction of the way through the set, before `fold`. It ends at ±extent."""
        return (2 * fraction - 1) * extent

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        """How far every entry may move at once, before `tangent`, without leaving the set."""
        return np.full(x.shape, np.inf)

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        """The part of a step that stays in the set."""
        return v

    def __repr__(self) -> str:
        return f"derivs.domains.{self.name}"


@dataclass(frozen=True, repr=False)
class Interval(Domain):
    low: float
    high: float

    def contains(self, x: np.ndarray) -> np.ndarray:
        return _all_entries((self.low < x) & (x < self.high))

    def fold(self, x: np.ndarray) -> np.ndarray:
        # A small magnitude lands near an end, and the sign says which.
        size = np.where(x == 0, 1.0, np.abs(x))
        if math.isinf(self.high - self.low):
            moved = self.low + size if math.isfinite(self.low) else self.high - size
        else:
            depth = (self.high - self.low) * size / (1 + size)
            moved = np.where(x > 0, self.low + depth, self.high - depth)
        return np.where((self.low < x) & (x < self.high), x, moved)

    def interpolate(self, fraction: np.ndarray, extent: np.ndarray) -> np.ndarray:
        low = self.low if math.isfinite(self.low) else min(self.high, 0) - extent
        high = self.high if math.isfinite(self.high) else max(self.low, 0) + extent
        return low + fraction * (high - low)

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(x - self.low, self.high - x)

    def __repr__(self) -> str:
        return f"({self.low!r}, {self.high!r})".replace("inf", "np.inf")


class Simplex(Domain):
    """Positive entries that sum to 1 along the last axis."""

    name, free = "simplex", False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return bool(shape) and shape[-1] > 1

    def contains(self, x: np.ndarray) -> np.ndarray:
        return _all_entries(x > 0) & _all_entries(np.abs(x.sum(-1) - 1) < CONSTRAINT_RTOL)

    def fold(self, x: np.ndarray) -> np.ndarray:
        size = positive.fold(x)
        return size / size.sum(-1, keepdims=True)

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        return x / 2

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return v - x * v.sum(-1, keepdims=True)


class Symmetric(Domain):
    """Matrices, in the last two axes, that equal their transposes."""

    name, free = "symmetric", False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= 2 and shape[-1] == shape[-2]

    def contains(self, x: np.ndarray) -> np.ndarray:
        return _all_entries(np.abs(x - x.mT) <= CONSTRAINT_RTOL * np.abs(x).max((-2, -1), keepdims=True))

    def fold(self, x: np.ndarray) -> np.ndarray:
        return np.triu(x) + np.triu(x, 1).mT

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (v + v.mT) / 2


class PositiveDefinite(Symmetric):
    """Symmetric matrices whose eigenvalues are all positive."""

    name = "positive_definite"

    def contains(self, x: np.ndarray) -> np.ndarray:
        return super().contains(x) & _all_entries(np.linalg.eigvalsh(np.nan_to_num(x)) > 0)

    def fold(self, x: np.ndarray) -> np.ndarray:
        x = super().fold(x)
        values, vectors = np.linalg.eigh(x)
        least = positive.fold(np.abs(values).max(-1, keepdims=True)) / MAX_CONDITION_NUMBER
        lifted = super().fold(vectors * np.maximum(np.abs(values), least)[..., None, :] @ vectors.mT)
        return np.where((values >= least).all(-1)[..., None, None], x, lifted)

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.linalg.eigvalsh(x)[..., :1, None] / x.shape[-1], x.shape)


class UnitNorm(Domain):
    """Vectors, along the last axis, of Euclidean norm 1. Steps follow tangents of the sphere."""

    name, free = "unit_norm", False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return bool(shape) and shape[-1] > 1

    def contains(self, x: np.ndarray) -> np.ndarray:
        return _all_entries(np.abs(np.linalg.norm(x, axis=-1) - 1) < CONSTRAINT_RTOL)

    def fold(self, x: np.ndarray) -> np.ndarray:
        x = np.where(x.any(-1, keepdims=True), x, np.eye(1, x.shape[-1])[0])
        x = x / np.abs(x).max(-1, keepdims=True)  # The squares must neither underflow nor overflow.
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        return np.full(x.shape, MAX_TANGENT_NORM / math.sqrt(x.shape[-1]))

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return v - x * (x * v).sum(-1, keepdims=True) / (x * x).sum(-1, keepdims=True)


class Rotation(Domain):
    """Orthogonal matrices, in the last two axes, of determinant 1. Steps follow tangents of that group."""

    name, free = "rotation", False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= 2 and shape[-1] == shape[-2] > 1

    def contains(self, x: np.ndarray) -> np.ndarray:
        is_orthogonal = _all_entries(np.abs(x.mT @ x - np.eye(x.shape[-1])) < CONSTRAINT_RTOL)
        return is_orthogonal & _all_entries(np.linalg.det(np.nan_to_num(x)) > 0)

    def fold(self, x: np.ndarray) -> np.ndarray:
        """The nearest rotation: the singular values become 1, and the last becomes -1 for a reflection."""
        left, _, right = np.linalg.svd(np.nan_to_num(x))
        left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
        return left @ right

    def get_max_step(self, x: np.ndarray) -> np.ndarray:
        return np.full(x.shape, MAX_TANGENT_NORM / x.shape[-1])

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        generator = np.linalg.solve(x, v)
        return x @ (generator - generator.mT) / 2


def _all_entries(is_true: np.ndarray) -> np.ndarray:
    return np.asarray(is_true.reshape(len(is_true), -1).all(1))


def interval(low: float, high: float) -> Domain:
    """The open interval from `low` to `high`, for every entry. Either end may be infinite."""
    if not low < high:
        raise InputError(f"the domain ({low}, {high}) is empty. Give the lower end first")
    return reals if math.isinf(low) and math.isinf(high) else Interval(float(low), float(high))


reals = Domain()
positive = interval(0, math.inf)
unit_interval = interval(0, 1)
simplex = Simplex()
symmetric = Symmetric()
positive_definite = PositiveDefinite()
unit_norm = UnitNorm()
rotation = Rotation()

_NAMED = {
    "reals": reals,
    "positive": positive,
    "unit_interval": unit_interval,
    "simplex": simplex,
    "symmetric": symmetric,
    "positive_definite": positive_definite,
    "spd": positive_definite,
    "unit_norm": unit_norm,
    "rotation": rotation,
}


def as_domain(given: Any) -> Domain | None:
    """The one set that a user's `domain` stands for, or None if it is a container of several."""
    if given is None or isinstance(given, Domain):
        return given or reals
    if isinstance(given, str) and given in _NAMED:
        return _NAMED[given]
    if isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(end, Real) for end in given):
        return interval(*given)
    if isinstance(given, tuple | list | dict):
        return None
    raise InputError(f"{given!r} is not a domain. Give a pair of numbers, or one of: {', '.join(_NAMED)}")
