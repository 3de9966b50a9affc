"""The checker sees one real vector. A Layout says which of its entries belong to which leaf."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from derivs import domains, trees
from derivs.checker.frontends import get_number_kind
from derivs.errors import InputError


@dataclass(frozen=True)
class Leaf:
    """One array. A complex one takes twice the entries: its real parts, then its imaginary parts."""

    name: str
    path: trees.Path
    shape: tuple[int, ...]
    start: int
    is_complex: bool = False
    domain: domains.Domain = domains.reals

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size * (1 + self.is_complex))

    def take(self, x: Any) -> Any:
        part = x[self.span]
        return (part[: self.size] + 1j * part[self.size :] if self.is_complex else part).reshape(self.shape)

    def take_stack(self, xs: np.ndarray) -> np.ndarray:
        return xs[:, self.span].reshape(len(xs), *(2,) * self.is_complex, *self.shape)

    def unravel_entry(self, entry: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index((entry - self.start) % self.size, self.shape)))


class Layout:
    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves = tuple(leaves)
        self.size = self.leaves[-1].span.stop if self.leaves else 0
        self._constrained = [leaf for leaf in self.leaves if leaf.domain is not domains.reals]
        self.is_free = all(leaf.domain.free for leaf in self.leaves)
        self.has_complex = any(leaf.is_complex for leaf in self.leaves)

    @classmethod
    def from_arrays(cls, arrays: Iterable[tuple[str, trees.Path, Any, domains.Domain]]) -> "Layout":
        leaves: list[Leaf] = []
        for name, path, value, domain in arrays:
            shape = tuple(np.shape(value))
            if not domain.fits(shape):
                raise InputError(f"{name} has shape {shape}, so it cannot lie in {domain}")
            start = leaves[-1].span.stop if leaves else 0
            leaves.append(Leaf(name, path, shape, start, get_number_kind(value) == "c", domain))
        return cls(leaves)

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return [leaf.take(x) for leaf in self.leaves]

    def join(self, arrays: Sequence[Any]) -> np.ndarray:
        """The flat vector of one array for each leaf."""
        return self.join_stacks([np.asarray(array)[None] for array in arrays])[0]

    def join_stacks(self, stacks: Sequence[np.ndarray]) -> np.ndarray:
        parts = []
        for leaf, stack in zip(self.leaves, stacks, strict=True):
            flat = stack.reshape(len(stack), leaf.size)
            parts += [flat.real, flat.imag] if leaf.is_complex else [flat]
        return np.concatenate(parts, axis=1, dtype=float, casting="unsafe")

    def find_leaf(self, entry: int) -> Leaf:
        return self.leaves[bisect_right(self.leaves, entry, key=lambda leaf: leaf.span.stop)]

    def format_entry(self, entry: int) -> str:
        leaf = self.find_leaf(entry)
        index = f"[{', '.join(map(str, leaf.unravel_entry(entry)))}]" if leaf.shape else ""
        part = (".imag" if entry >= leaf.start + leaf.size else ".real") if leaf.is_complex else ""
        return leaf.name + index + part

    # The methods of the domains, leaf by leaf, on stacks of flat vectors.

    def contains(self, xs: np.ndarray) -> np.ndarray:
        is_inside = np.ones(len(xs), bool)
        for leaf in self._constrained:
            is_inside &= leaf.domain.contains(leaf.take_stack(xs))
        return is_inside

    def _apply_by_leaf(self, default: np.ndarray, method: str, *stacks: np.ndarray) -> np.ndarray:
        result = default.copy() if self._constrained else default
        for leaf in self._constrained:
            part = getattr(leaf.domain, method)(*map(leaf.take_stack, stacks))
            result[:, leaf.span] = part.reshape(len(result), -1)
        return result

    def fold(self, xs: np.ndarray) -> np.ndarray:
        return self._apply_by_leaf(xs, "fold", xs)

    def interpolate(self, fractions: np.ndarray, extent: np.ndarray) -> np.ndarray:
        """The values at these fractions of each entry's range. An unbounded range ends at ±extent."""
        extents = np.broadcast_to(extent, fractions.shape)
        return self._apply_by_leaf(
            domains.reals.interpolate(fractions, extents), "interpolate", fractions, extents
        )

    def project_tangents(self, xs: np.ndarray, vs: np.ndarray) -> np.ndarray:
        return self._apply_by_leaf(vs, "tangent", xs, vs)

    def limit_steps(self, xs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The step lengths, reduced to the distance from the domain's boundary."""
        return (
            np.minimum(lengths, self._apply_by_leaf(lengths, "get_max_step", xs))
            if self._constrained
            else lengths
        )
