"""Integer arrays: their structure, new values for another size, and edits that probe their edge cases."""

from collections.abc import Collection, Mapping

import numpy as np

from derivs.checker.sampling.structure import Structure


def _are_distinct(indices: np.ndarray, axis: int) -> bool:
    return bool(np.diff(np.sort(indices, axis), axis=axis).all())


def is_permutation(indices: np.ndarray) -> bool:
    return indices.shape[-1] > 1 and bool((np.sort(indices) == np.arange(indices.shape[-1])).all())


DISTINCT = Structure(
    "has no repeated index",
    lambda x: x.ndim > 0,
    lambda x: _are_distinct(x, -1) and _are_distinct(x, 0),
    np.copy,
)
SORTED = Structure("is sorted", lambda x: x.ndim > 0, lambda x: (x[..., 1:] >= x[..., :-1]).all(), np.sort)


def is_offsets(indices: np.ndarray, totals: Collection[int]) -> bool:
    """Whether these are group boundaries, from 0 to one of the `totals`."""
    is_increasing = indices.ndim == 1 and indices.size > 1 and (indices[1:] > indices[:-1]).all()
    return bool(is_increasing and indices[0] == 0 and indices[-1] in totals and len(indices) not in totals)


def is_partition(indices: np.ndarray, totals: Collection[int]) -> bool:
    """Whether these are group sizes that add up to one of the `totals`."""
    return bool(
        indices.ndim == 1 and indices.min() > 0 and indices.sum() in totals and len(indices) not in totals
    )


def draw_groups(
    example: np.ndarray, length: int, new_sizes: Mapping[int, int], rng: np.random.Generator
) -> np.ndarray | None:
    """Offsets or group sizes like the example's, or None if there would be more groups than entries."""
    has_ends = bool(example[0] == 0)
    old_total = int(example[-1] if has_ends else example.sum())
    total, group_count = new_sizes.get(old_total, old_total), length - has_ends
    if (length, total) == (len(example), old_total):
        return example
    if not 1 <= group_count <= total:
        return None
    cuts = np.sort(rng.choice(np.arange(1, total), group_count - 1, replace=False))
    offsets = np.concatenate([[0], cuts, [total]])
    return offsets if has_ends else np.diff(offsets)


def draw_permutation(example: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    identity = np.broadcast_to(np.arange(shape[-1]), shape)
    return identity if SORTED.holds(example) else rng.permuted(identity, axis=-1)


def draw_indices(
    example: np.ndarray, shape: tuple[int, ...], new_sizes: Mapping[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Indices like the example's, after axes of some sizes have been resized as `new_sizes` says.

    No value exceeds the example's or the size of a smaller axis, so none is out of range. Values repeat only
    when a row has used them all.
    """
    fitted = example.astype(np.int64)
    for old, new in new_sizes.items():
        if new < old:
            fitted = np.where((fitted >= new) & (fitted < old), fitted % new, fitted)
            fitted = np.where(fitted == old, new, fitted)  # A length may equal the size.
    if shape != example.shape:
        pool = np.unique(fitted)
        if SORTED.holds(example):
            pool = pool[: shape[-1]]  # The first value stays, since offsets start at 0.
        row_count, repeat_count = int(np.prod(shape[:-1])), -(-shape[-1] // len(pool))
        rows = rng.permuted(np.tile(pool, (row_count, repeat_count, 1)), axis=-1)
        fitted = rows.reshape(row_count, -1)[:, : shape[-1]].reshape(shape)
    return np.sort(fitted) if SORTED.holds(example) else fitted


def repeat_index(example: np.ndarray) -> np.ndarray:
    """The array with its second row, and the second entry of each row, equal to the first."""
    indices = example.copy()
    indices[1:2] = indices[:1]
    indices[..., 1:2] = indices[..., :1]
    return indices


def shuffle_indices(example: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same rows in another order."""
    shuffled = rng.permutation(example)
    return np.roll(example, 1, axis=0) if np.array_equal(shuffled, example) else shuffled


def insert_index(example: np.ndarray, value: int) -> np.ndarray | None:
    """The array with one entry set to `value`, still sorted if it was. None if its dtype cannot hold that.

    A negative value comes first and a large one last, so that an unchecked read at it leaves the buffer.
    """
    if not np.iinfo(example.dtype).min <= value <= np.iinfo(example.dtype).max:
        return None
    indices = example.copy()
    indices.flat[0 if value < 0 else -1 if value > example.max() else min(1, example.size - 1)] = value
    return np.sort(indices) if SORTED.holds(example) else indices


def spread_index(example: np.ndarray, value: int) -> list[np.ndarray]:
    """Copies with `value` at the even positions, at the odd ones, and everywhere."""
    is_even = np.arange(example.size).reshape(example.shape) % 2 == 0
    return [np.where(mask, value, example) for mask in (is_even, ~is_even, True)]


def make_empty_groups(example: np.ndarray, is_grouping: bool) -> list[np.ndarray]:
    """Copies in which the first, a middle or the last group has no members.

    With `is_grouping` the array holds offsets or group sizes, and otherwise each entry's group.
    """
    if not is_grouping:
        labels = np.unique(example[example >= 0])
        if len(labels) < 2 or any(_are_distinct(example, axis) for axis in range(example.ndim)):
            return []
        pairs = dict.fromkeys([(0, 1), (len(labels) // 2, len(labels) // 2 - 1), (len(labels) - 1, -2)])
        return [np.where(example == labels[old], labels[new], example) for old, new in pairs]
    has_ends = example[0] == 0
    sizes, results = np.diff(example) if has_ends else example, []
    for index in dict.fromkeys([0, len(sizes) // 2, len(sizes) - 1]) if len(sizes) > 1 else ():
        moved = sizes.copy()
        moved[index - 1 if index else 1] += moved[index]
        moved[index] = 0
        results.append(np.append(0, moved.cumsum()) if has_ends else moved)
    return results
