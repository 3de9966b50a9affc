"""Say in few words which entries of a derivative, or which sizes of the data, are meant."""

from collections.abc import Sequence

import numpy as np

from derivs import trees
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.layout import Leaf
from derivs.checker.diagnosis.table import Table

MAX_LISTED_COUNT = 5


def format_entry(signature: CallSignature, row: int, entry: int) -> str:
    """`w[2]` for a gradient, `df[1]/dw[2]` for a Jacobian."""
    name = signature.inputs.format_entry(entry)
    return name if signature.rows.size == 1 else f"d{signature.rows.format_entry(row)}/d{name}"


def format_list(names: Sequence[str], total: int | None = None) -> str:
    more = (total or len(names)) - MAX_LISTED_COUNT
    return ", ".join(names[:MAX_LISTED_COUNT]) + (f" and {more:,} more" if more > 0 else "")


def format_cells(signature: CallSignature, leaf: Leaf, rows: np.ndarray, entries: np.ndarray) -> str:
    """Name the cells (rows[i], entries[i]) of one leaf's derivative: as a diagonal, a block or a list."""
    outputs = signature.rows.leaves
    if len(rows) > 1 and len(outputs) == 1 and not (leaf.is_complex or outputs[0].is_complex):
        shape = outputs[0].shape + leaf.shape
        cells = np.unravel_index(rows * leaf.size + entries - leaf.start, shape)
        whole = leaf.name if signature.rows.size == 1 else f"(df/d{leaf.name})"
        if len(shape) == 2 and shape[0] == shape[1]:
            on_diagonal = cells[0] == cells[1]
            if on_diagonal.all() and len(rows) == shape[0]:
                return f"the diagonal of {whole}"
            if not on_diagonal.any() and len(rows) == shape[0] * (shape[0] - 1):
                return f"the off-diagonal entries of {whole}"
        ranges = [(int(axis.min()), int(axis.max()) + 1) for axis in cells]
        if np.prod([high - low for low, high in ranges]) == len(rows):
            return f"{whole}[{', '.join(map(format_slice, ranges, shape))}]"
    names = [
        format_entry(signature, row, entry)
        for row, entry in zip(rows[:MAX_LISTED_COUNT], entries, strict=False)
    ]
    return format_list(names, len(rows))


def format_slice(bounds: tuple[int, int], length: int) -> str:
    low, high = bounds
    return str(low) if high - low == 1 else ":" if high - low == length else f"{low}:{high}"


def format_wrong_cells(table: Table, wrong: np.ndarray) -> tuple[str, dict[str, object]]:
    """A phrase for the wrong cells of a table, and the names of the first hundred."""
    sample, columns = table.sample, table.columns
    signature, leaf_indices = sample.signature, columns.get_leaf_indices(sample.inputs)
    single = np.arange(len(columns)) < len(columns.entries)
    parts, names = [], []
    for i, leaf in enumerate(sample.inputs.leaves):
        rows, ks = np.nonzero(wrong & (leaf_indices == i) & single)
        if wrong[:, (leaf_indices == i) & ~single].any():
            diagonal = (
                len(rows) > 2
                and signature.rows.size == leaf.size
                and (rows == columns.entries[ks] - leaf.start).all()
            )
            parts.append(
                f"the diagonal of (df/d{leaf.name}), in a sample"
                if diagonal
                else f"many entries of {leaf.name}"
            )
        elif len(rows) == leaf.size * (1 + leaf.is_complex) * signature.rows.size:
            parts.append(leaf.name)
        elif len(rows):
            parts.append(format_cells(signature, leaf, rows, columns.entries[ks]))
        names += [
            format_entry(signature, *cell) for cell in zip(rows[:100], columns.entries[ks], strict=False)
        ]
    return format_list(parts), {"entries": names}


def describe_sizes(bound: BoundFunction) -> dict[str, int]:
    """Phrases for the sizes that a lost or doubled mean could involve, the data's first."""
    problem = bound.signature.problem
    order = sorted(range(len(bound.args)), key=lambda position: position in problem.positions)
    shapes = {
        problem.get_argument_name(position) + trees.format_path(path): tuple(leaf.shape)
        for position in order
        for path, leaf in trees.flatten(bound.args[position])[0].items()
        if getattr(leaf, "shape", ())
    }
    phrases = {
        f"{name} has {shape[0]} {'rows' if shape[1:] else 'entries'}": shape[0]
        for name, shape in shapes.items()
    }
    phrases |= {f"{name} has {shape[-1]} columns": shape[-1] for name, shape in shapes.items() if shape[1:]}
    return phrases | {
        f"{name} has {np.prod(shape)} entries": int(np.prod(shape)) for name, shape in shapes.items()
    }
