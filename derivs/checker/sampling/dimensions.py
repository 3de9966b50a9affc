"""Group the axes of a call into dimensions, choose sizes for them, and resize the call."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from derivs.checker.sampling import indices, structure
from derivs.checker.sampling.calls import Argument, Call, convert_arrays

MAX_SUBSET_COUNT = 24  # Subsets of equal axes that are offered to the forward pass. Attention needs 11.
CONTROL_COUNT = 4  # Draws that show what structure a claim needs. One may have it by chance.
SMALL_SIZES = (1, 2, 3, 6)
WHOLE_TILES_SIZE = 32  # A multiple of the small tile sizes, which leaves no remainder.
MULTI_TILE_SIZE = 131  # A prime above the usual tile sizes, which are powers of two up to 128.
TILE_SIZE_RANGE = range(4, 1025)  # Integer constants in the code that may be tile sizes.
MAX_RESIZED_ENTRY_COUNT = 20_000  # A call may grow to this, or else by one index of a dimension.


class Axis(NamedTuple):
    argument: Argument
    position: int

    @property
    def size(self) -> int:
        return self.argument.shape[self.position]

    def __str__(self) -> str:
        name = self.argument.name
        return f"len({name})" if len(self.argument.shape) == 1 else f"{name}.shape[{self.position}]"


@dataclass(frozen=True)
class Dimension:
    """Axes that are resized together, with the integer arguments that state their size.

    Its sizes are multiples of `step`. Axes of other sizes than the first's keep their ratio to it.
    """

    axes: tuple[Axis, ...]
    counts: tuple[Argument, ...] = ()
    step: int = 1

    @property
    def size(self) -> int:
        return self.axes[0].size

    @property
    def is_differentiated(self) -> bool:
        return any(axis.argument.is_searched for axis in self.axes)

    def __str__(self) -> str:
        equal = [axis for axis in self.axes if axis.size == self.size]
        return str(next((axis for axis in equal if axis.argument.is_searched), equal[0]))


Sizes = Mapping[Dimension, int]


def group_axes(call: Call) -> list[Dimension]:
    """One dimension for each size that occurs. A module's parameters keep their shapes."""
    groups: dict[int, list[Axis]] = {}
    for argument in call.arrays:
        for position, size in enumerate(argument.shape if not argument.is_fixed else ()):
            groups.setdefault(size, []).append(Axis(argument, position))
    return [Dimension(tuple(axes)) for axes in groups.values()]


def attach_counts(dimension: Dimension, call: Call) -> Dimension:
    """The dimension with the integer arguments that equal one of its sizes."""
    sizes = {axis.size for axis in dimension.axes}
    counts = tuple(each for each in call.constants if each.is_integer and each.value in sizes)
    return Dimension(dimension.axes, counts, dimension.step)


def merge_multiples(dimension: Dimension, others: Iterable[Dimension]) -> Dimension:
    """The dimension with those whose size is a multiple of its own, as in packed or halved arrays."""
    multiples = [
        each for each in others if each.size > dimension.size > 1 and each.size % dimension.size == 0
    ]
    return Dimension(dimension.axes + tuple(axis for each in multiples for axis in each.axes))


def split_dimension(dimension: Dimension, is_accepted: Callable[[Dimension], bool]) -> list[Dimension]:
    """The smallest disjoint subsets of its axes that the forward pass lets change on their own."""
    remaining, parts = list(dimension.axes), []

    def generate_subsets() -> Iterator[tuple[Axis, ...]]:
        if len(remaining) <= MAX_SUBSET_COUNT // 3:
            yield from combinations(list(remaining), 1)
        for key in (lambda axis: axis.position, lambda axis: axis.position - len(axis.argument.shape)):
            for value in sorted(set(map(key, remaining))):
                aligned = tuple(axis for axis in remaining if key(axis) == value)
                yield from combinations(aligned, 2) if len(aligned) == 3 else ()
                yield aligned
        for count in range(2, len(remaining)):
            yield from combinations(list(remaining), count)

    tried = {dimension.axes}
    for subset in islice(generate_subsets(), 8 * MAX_SUBSET_COUNT):
        if len(tried) > MAX_SUBSET_COUNT or len(remaining) < 2:
            break
        if subset and subset not in tried and set(subset) <= set(remaining):
            tried.add(subset)
            if is_accepted(part := Dimension(subset, step=dimension.step)):
                parts.append(part)
                remaining[:] = [axis for axis in remaining if axis not in subset]
    rest = Dimension(tuple(remaining), step=dimension.step)
    return [*parts, rest] if remaining and rest.axes not in tried and is_accepted(rest) else parts


def list_steps(size: int) -> list[int]:
    """The divisors that the forward pass may require of a dimension, apart from 1."""
    return [step for step in dict.fromkeys((2, 3, 4, 8, 16, size)) if size % step == 0 and step > 1]


def list_sizes(dimension: Dimension, constants: Iterable[Any]) -> list[int]:
    """Sizes on both sides of the example's, small ones, and ones that end inside a second tile."""
    step, count = dimension.step, dimension.size // dimension.step
    counts = [count + 1, count - 1, count + 2, 2 * count + 1, *SMALL_SIZES]
    counts.append(max(WHOLE_TILES_SIZE // step, 2 * count))
    tiles = sorted({each for each in constants if type(each) is int and each in TILE_SIZE_RANGE})
    counts += [tile // step + 1 for tile in tiles[-2:] if tile > 2 * dimension.size]
    counts.append(MULTI_TILE_SIZE // step + (step > 1))
    return [step * each for each in dict.fromkeys(counts) if each > 0 and each != count]


def compute_shapes(sizes: Sizes) -> dict[Argument, tuple[int, ...]]:
    """The new shape of each resized array."""
    shapes: dict[Argument, list[int]] = {}
    for dimension, size in sizes.items():
        for axis in dimension.axes:
            shape = shapes.setdefault(axis.argument, list(axis.argument.shape))
            shape[axis.position] = axis.size * size // dimension.size
    return {argument: tuple(shape) for argument, shape in shapes.items()}


def count_entries(call: Call, sizes: Sizes) -> int:
    shapes = compute_shapes(sizes)
    return sum(int(np.prod(shapes.get(argument, argument.shape))) for argument in call.arrays)


class Resizer:
    """Draws the arguments of resized calls. They keep the structure that the example's arrays have.

    `checks_bounds` says that the user's code raises for an index that is out of range. `groupings` are
    the integer arrays that hold offsets or group sizes.
    """

    def __init__(
        self, call: Call, checks_bounds: bool, groupings: Collection[Argument], rng: np.random.Generator
    ) -> None:
        self._call, self._checks_bounds, self.groupings, self._rng = call, checks_bounds, groupings, rng
        self._structures: dict[Argument, list[structure.Structure]] = {}

    def get_structures(self, argument: Argument) -> list[structure.Structure]:
        if argument not in self._structures:
            found = structure.find_structures(_get_floats(argument))
            self._structures[argument] = [s for s in found if not (argument.is_searched and s.is_degenerate)]
        return self._structures[argument]

    def draw_array(
        self,
        argument: Argument,
        shape: tuple[int, ...],
        structures: Sequence[structure.Structure] | None = None,
    ) -> np.ndarray:
        """New values for a float or boolean array, by default with all of its structure."""
        structures = self.get_structures(argument) if structures is None else structures
        array = structure.draw_floats(_get_floats(argument), shape, structures, self._rng)
        return argument.domain.fold(array[None])[0]

    def draw_arrays(self, sizes: Sizes) -> dict[Argument, np.ndarray] | None:
        """The arrays that change, or None if no valid ones have these sizes."""
        shapes, arrays = compute_shapes(sizes), {}
        for argument in self._call.arrays:
            shape = shapes.get(argument, argument.shape)
            if argument.is_index_array:
                array = self._draw_index_array(argument, shapes)
                if array is None:
                    return None
                if not np.array_equal(array, argument.numbers):
                    arrays[argument] = array
            elif argument in shapes:
                if not argument.domain.fits(shape):
                    return None
                arrays[argument] = self.draw_array(argument, shape)
        return arrays

    def _draw_index_array(
        self, argument: Argument, shapes: Mapping[Argument, tuple[int, ...]]
    ) -> np.ndarray | None:
        example, shape = argument.numbers, shapes.get(argument, argument.shape)
        size_pairs = [
            pair
            for other in self._call.arrays
            if other is not argument
            for pair in zip(other.shape, shapes.get(other, other.shape), strict=True)
        ]
        new_sizes = {old: new for old, new in size_pairs if old != new}
        if argument in self.groupings:
            return indices.draw_groups(example, shape[0], new_sizes, self._rng)
        is_resized_throughout = {new for old, new in size_pairs if old == example.shape[-1]} == {shape[-1]}
        may_grow = self._checks_bounds or shape[-1] <= example.shape[-1]
        if indices.is_permutation(example) and shape != example.shape and is_resized_throughout and may_grow:
            return indices.draw_permutation(example, shape, self._rng)
        return indices.draw_indices(example, shape, new_sizes, self._rng)

    def build_args(self, sizes: Sizes, arrays: Mapping[Argument, np.ndarray]) -> tuple[Any, ...]:
        counts = {
            count: type(count.value)(count.value * size // dimension.size)
            for dimension, size in sizes.items()
            for count in dimension.counts
        }
        return self._call.replace(convert_arrays(arrays) | counts)

    def loses_inseparable_structure(self, argument: Argument, resized: np.ndarray) -> bool:
        """Whether the array has lost structure that no control can lose, at the example's shape."""
        if argument.is_searched:
            return False
        if argument.is_index_array:
            is_distinct = indices.DISTINCT.holds(argument.numbers)
            return 1 in argument.shape and is_distinct and not indices.DISTINCT.holds(resized)
        structures = self.get_structures(argument)
        kept = [each for each in structures if each.holds(resized)]
        controls = [self.draw_array(argument, argument.shape, kept) for _ in range(CONTROL_COUNT)]
        return any(all(map(each.holds, controls)) for each in structures if each not in kept)

    def draw_controls(self, arrays: Mapping[Argument, np.ndarray]) -> Iterator[tuple[Argument, np.ndarray]]:
        """Arrays of the example's shapes that have no more structure than the resized constants `arrays`.

        If the claim fails with one of them too, then lost structure explains a mismatch, and not the size.
        """
        for argument, array in arrays.items():
            if argument.is_searched or argument.array is None:
                continue
            if argument.is_index_array:
                yield from ((argument, each) for each in self._draw_index_controls(argument, array))
                continue
            kept = [each for each in self.get_structures(argument) if each.holds(array)]
            yield from (
                (argument, self.draw_array(argument, argument.shape, kept)) for _ in range(CONTROL_COUNT)
            )

    def _draw_index_controls(self, argument: Argument, resized: np.ndarray) -> Iterator[np.ndarray]:
        example = argument.numbers
        if argument in self.groupings and example[0] == 0:
            yield np.concatenate([np.arange(len(example) - 1), example[-1:]])
            yield np.concatenate([[0], example[-1] - np.arange(len(example) - 1)[::-1]])
            return
        if argument in self.groupings:
            yield np.concatenate([np.ones(len(example) - 1, int), [example.sum() - len(example) + 1]])
            return
        if not indices.SORTED.holds(resized):
            yield from (indices.shuffle_indices(example, self._rng) for _ in range(CONTROL_COUNT))
        if not indices.DISTINCT.holds(resized):
            yield indices.repeat_index(example)
            yield from indices.make_empty_groups(example, is_grouping=False)


def _get_floats(argument: Argument) -> np.ndarray:
    return argument.numbers.astype(np.result_type(argument.numbers, float), copy=False)
