"""Copies of NumPy arrays and PyTorch tensors with other strides, inside larger buffers.

The rest of each buffer holds NaN, or 0 for integers. Code that reads outside an array then gives a wrong
result, and code that writes outside it corrupts nothing.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from derivs.checker.frontends import get_number_kind, is_tensor

# Entries after an array in its buffer: this many, and this multiple of its size. It covers unmasked tiles.
MIN_PADDING = 4096
PADDING_FACTOR = 4
ALIGNMENT = 64  # Entries. Padding before an array keeps the alignment that vectorized kernels assume.


class Strides(NamedTuple):
    """`values` are in entries, and `description` completes "when x ...".

    `producer` is code that gives such an input, and `consumer` is code that gives `y` such a cotangent.
    """

    values: tuple[int, ...]
    description: str
    producer: str
    consumer: str


def has_strides(value: Any) -> bool:
    return type(value) is np.ndarray or (is_tensor(value) and str(value.layout) == "torch.strided")


def get_strides(value: Any) -> tuple[int, ...]:
    return tuple(value.stride()) if is_tensor(value) else tuple(s // value.itemsize for s in value.strides)


def compute_contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _permute_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides at which the axes lie in memory in this order."""
    strides = compute_contiguous_strides([shape[axis] for axis in order])
    return tuple(strides[order.index(axis)] for axis in range(len(shape)))


def list_strides(value: Any) -> list[Strides]:
    """The layouts that transposing, slicing and broadcasting produce, apart from the array's own."""
    shape = tuple(value.shape)
    axes, contiguous = list(range(len(shape))), compute_contiguous_strides(shape)
    if prod(shape) < 2:
        return []
    layouts = [Strides(contiguous, "is contiguous", "z.contiguous()", "(y * u).sum()")]
    if len(shape) > 1:
        transposed = _permute_strides(shape, [*axes[:-2], axes[-1], axes[-2]])
        layouts.append(
            Strides(transposed, "is transposed in memory", "z.mT", "(y.mT.contiguous() * u).sum()")
        )
    doubled = tuple(2 * stride for stride in contiguous)
    layouts.append(
        Strides(doubled, "is a slice with step 2", "z[..., ::2]", "(torch.stack([y, z], -1) * u).sum()")
    )
    if len(shape) > 1:
        wider = compute_contiguous_strides((*shape[:-1], 2 * shape[-1]))
        layouts.append(
            Strides(
                wider, "is a slice of wider rows", "z.chunk(2, -1)[0]", "(torch.cat([y, z], -1) * u).sum()"
            )
        )
    if len(shape) > 2:
        swapped = _permute_strides(shape, [*axes[:-3], axes[-2], axes[-3], axes[-1]])
        consumer = "(y.swapaxes(-3, -2).contiguous() * u).sum()"
        layouts.append(Strides(swapped, "has two axes swapped in memory", "z.swapaxes(-3, -2)", consumer))
    if len(shape) == 4:
        producer = "z.permute(0, 3, 1, 2)"
        consumer = "(y.permute(0, 2, 3, 1).contiguous() * u).sum()"
        layouts.append(Strides(_permute_strides(shape, [0, 2, 3, 1]), "is channels-last", producer, consumer))
    for axis in (axes[0], axes[-1]) if len(shape) > 1 else ():
        reduced = compute_contiguous_strides([1 if each == axis else size for each, size in enumerate(shape)])
        expanded = tuple(0 if each == axis else stride for each, stride in enumerate(reduced))
        description = f"is broadcast along axis {axis}"
        layouts.append(Strides(expanded, description, f"z.expand{shape}", f"(y.sum({axis}) * u).sum()"))
    layouts.append(
        Strides((0,) * len(shape), "is broadcast from one number", f"z.expand({shape})", "y.sum()")
    )

    def select_relevant(strides: Sequence[int]) -> tuple[int, ...]:
        return tuple(stride for stride, size in zip(strides, shape, strict=True) if size > 1)

    distinct = {select_relevant(layout.values): layout for layout in layouts}
    distinct.pop(select_relevant(get_strides(value)), None)
    return list(distinct.values())


def copy_padded(value: Any, strides: Sequence[int] | None = None, front_padding: int = 0) -> Any:
    """A copy with these strides, by default its own, in a padded buffer. A tensor's copy is differentiable.

    Along an axis of stride 0, the first index is repeated.
    """
    shape = tuple(value.shape)
    if strides is None:
        is_forward = all(stride > 0 for stride in get_strides(value))
        strides = get_strides(value) if is_forward else compute_contiguous_strides(shape)
    extent = 1 + sum(stride * max(size - 1, 0) for stride, size in zip(strides, shape, strict=True))
    offset = -(-front_padding // ALIGNMENT) * ALIGNMENT
    length = 2 * offset + extent + PADDING_FACTOR * prod(shape) + MIN_PADDING
    fill = np.nan if get_number_kind(value) in ("f", "c") else 0
    stored = value[tuple(slice(1 if stride == 0 else None) for stride in strides)] if 0 in strides else value
    if is_tensor(value):
        view = value.new_full((length,), fill).as_strided(stored.shape, strides, offset)
        view.copy_(stored)
        return view if stored is value else view.expand(shape)
    buffer = np.full(length, fill, value.dtype)
    byte_strides = [stride * value.itemsize for stride in strides]
    array = np.lib.stride_tricks.as_strided(buffer[offset:], shape, byte_strides)
    array[...] = stored
    return array


def pad_leaf(leaf: Any, front_padding: int = 0, strides: Sequence[int] | None = None) -> Any:
    """An array in a padded buffer, outside any graph. Other leaves stay as they are."""
    if (
        not has_strides(leaf)
        or not prod(leaf.shape)
        or not (get_number_kind(leaf) or str(leaf.dtype).endswith("bool"))
    ):
        return leaf
    if is_tensor(leaf):
        return copy_padded(leaf.detach(), strides, front_padding).detach().requires_grad_(leaf.requires_grad)
    return copy_padded(leaf, strides, front_padding)
