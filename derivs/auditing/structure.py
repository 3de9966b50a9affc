"""Equality constraints that a recorded argument satisfies, and that its rule may rely on."""

from dataclasses import dataclass

import numpy as np

from derivs import domains
from derivs.auditing.replay import Replay


@dataclass(frozen=True, repr=False)
class Triangular(domains.Domain):
    """Matrices, in the last two axes, that are zero on one side of the diagonal."""

    is_lower: bool
    free = False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return domains.symmetric.fits(shape)

    def contains(self, x: np.ndarray) -> np.ndarray:
        return np.asarray((x == self.fold(x)).reshape(len(x), -1).all(1))

    def fold(self, x: np.ndarray) -> np.ndarray:
        return np.tril(x) if self.is_lower else np.triu(x)

    def tangent(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return self.fold(v)

    def __repr__(self) -> str:
        return f"derivs.auditing.structure.Triangular({self.is_lower})"


# Signs and ranges are absent: a few recordings satisfy them by chance, and they would hide faults.
_STRUCTURES = (
    ("is symmetric positive definite", domains.positive_definite),
    ("is symmetric", domains.symmetric),
    ("is lower triangular", Triangular(is_lower=True)),
    ("is upper triangular", Triangular(is_lower=False)),
    ("is on the simplex", domains.simplex),
    ("is a rotation", domains.rotation),
    ("has unit norm", domains.unit_norm),
)


def impose_structures(replay: Replay) -> tuple[dict[int, domains.Domain], list[str]]:
    """The domain of each leaf that has a structure, and the assumptions that state them.

    A matrix that is symmetric only up to rounding is made exactly so: the check resolves smaller errors than
    its dtype, and the forward and backward passes may read different triangles.
    """
    leaf_domains, assumptions = {}, []
    for index, primal in zip(replay.differentiated, replay.get_primals(), strict=True):
        if structure := _detect_structure(primal):
            predicate, leaf_domains[index] = structure
            assumptions.append(f"{replay.get_leaf_name(index)} {predicate}")
            if isinstance(leaf_domains[index], domains.Symmetric) and (primal != primal.mT).any():
                replay.leaves[index] = replay.convert_array(
                    domains.symmetric.fold(primal), replay.leaves[index]
                )
    return leaf_domains, assumptions


def _detect_structure(value: np.ndarray) -> tuple[str, domains.Domain] | None:
    """The first structure that the array has: a predicate for an assumption, and its domain."""
    if np.iscomplexobj(value) or value.shape[-1:] == (1,):
        return None
    for predicate, domain in _STRUCTURES:
        if domain.fits(value.shape) and domain.contains(value[None])[0]:
            return predicate, domain
    return None
