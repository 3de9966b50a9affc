"""Whatever df returns, as one linear map `J` between flat vectors, which offers `J @ v` and `abs(J)`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivs import trees
from derivs.checker.calling.layout import Layout, Leaf
from derivs.checker.frontends import get_number_kind, to_numpy
from derivs.checker.types import ContractViolation, UserCodeError

MAX_DENSE_DIAGONAL_SIZE = 200  # Entries up to which a dense matrix is quicker than a sparse one.


class JvpOperator:
    """A linear map that is known only by its products, as a JVP is."""

    def __init__(self, apply: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> None:
        self._apply = apply
        self._probe = np.maximum(np.abs(x), 1) * np.cos(np.arange(x.size))
        self._size = np.abs(apply(self._probe))
        self._latest: tuple[Any, Any] = (None, None)

    def __matmul__(self, v: np.ndarray) -> np.ndarray:
        try:
            if self._latest[0] is not v:
                self._latest = (v, self._apply(v))
            return self._latest[1]
        except (UserCodeError, ContractViolation):
            return np.full(self._size.shape, np.nan)

    def __abs__(self) -> Any:
        """An estimate of the entries' sizes, from one product."""
        return _EntrySizes(self._size / np.abs(self._probe).sum())


class _EntrySizes:
    def __init__(self, per_entry: np.ndarray) -> None:
        self._per_entry = per_entry

    def __matmul__(self, lengths: np.ndarray) -> np.ndarray:
        return self._per_entry * lengths.sum()


def count_terms_per_row(J: Any) -> float:
    """How many entries a row holds, on average."""
    count = np.count_nonzero(J) if type(J) is np.ndarray else getattr(J, "nnz", 0)
    return max(count / J.shape[0], 1.0) if count else 1.0


def fetch_numbers(result: Any, path: trees.Path, name: str) -> Any:
    """The array, dense or sparse, at a path of a function's result."""
    try:
        found = trees.fetch(result, path)
    except LookupError:
        description = (
            f"has the keys {list(result)}" if isinstance(result, dict) else f"is a {type(result).__name__}"
        )
        raise ContractViolation("shape", f"the result {description}, with nothing for {name}") from None
    if hasattr(found, "tocsr") or (type(found) is np.ndarray and found.dtype.kind == "f"):
        return found
    try:
        array = to_numpy(trees.map_leaves(to_numpy, found) if isinstance(found, list | tuple) else found)
    except ValueError:
        raise ContractViolation("shape", f"the result for {name} has parts of different shapes") from None
    if array.dtype != bool and not get_number_kind(array):
        description = "None" if found is None else f"a {type(found).__name__}"
        raise ContractViolation("shape", f"the result for {name} is {description}, not numbers")
    return array


def assemble_matrix(result: Any, outputs: Layout, inputs: Layout, allow_transpose: bool = False) -> Any:
    """The derivative as a real matrix, with a row for each output entry and a column for each input entry.

    `allow_transpose` transposes a block whose shape is the reverse of the expected one.
    """
    if len(outputs.leaves) == 1 and not (outputs.leaves[0].path or outputs.has_complex or inputs.has_complex):
        # The common case: one real array for each leaf, in the expected shape.
        arrays = [fetch_numbers(result, leaf.path, leaf.name) for leaf in inputs.leaves]
        shapes = (outputs.leaves[0].shape + leaf.shape for leaf in inputs.leaves)
        pairs = zip(arrays, shapes, strict=True)
        if all(
            type(array) is np.ndarray and array.dtype.kind == "f" and array.shape == shape
            for array, shape in pairs
        ):
            return np.concatenate([array.reshape(outputs.size, -1) for array in arrays], axis=1, dtype=float)
    blocks = [
        [_fetch_block(result, out, leaf, allow_transpose) for leaf in inputs.leaves] for out in outputs.leaves
    ]
    return _assemble(blocks)


def _assemble(blocks: list[list[Any]]) -> Any:
    if all(type(block) is np.ndarray for row in blocks for block in row):
        return np.concatenate([np.concatenate(row, axis=1) for row in blocks])
    from scipy import sparse  # slow to import, and seldom needed

    return sparse.block_array([list(map(sparse.csr_array, row)) for row in blocks], format="csr")


def _fetch_block(result: Any, out: Leaf, leaf: Leaf, allow_transpose: bool) -> Any:
    block = fetch_numbers(result, out.path + leaf.path, leaf.name)
    full = out.shape + leaf.shape
    if allow_transpose and block.shape == full[::-1] != full:
        block = block.T
    if type(block) is not np.ndarray and block.shape == (out.size, leaf.size):
        block = block.tocsr()
    elif block.shape == full or (
        out.size == 1 and (block.shape == leaf.shape or block.size == 1 == leaf.size)
    ):
        block = block.reshape(out.size, leaf.size)
    elif block.shape == out.shape == leaf.shape:
        block = _make_diagonal(block.ravel())
    else:
        entrywise = f" (or {leaf.shape}, entry by entry)" if out.shape == leaf.shape != () else ""
        raise ContractViolation(
            "shape", f"the derivative for {leaf.name} has shape {block.shape}, not {full}{entrywise}"
        )
    return _convert_to_real(block, out, leaf)


def _make_diagonal(entries: np.ndarray) -> Any:
    if entries.size <= MAX_DENSE_DIAGONAL_SIZE:
        return np.diag(entries)
    from scipy import sparse

    return sparse.diags_array(entries.astype(np.result_type(entries, float)), format="csr")


def _convert_to_real(block: Any, out: Leaf, leaf: Leaf) -> Any:
    """A real f of z = x + iy has the gradient ∂f/∂x + i·∂f/∂y. A complex f has the holomorphic f′(z)."""
    real = block.real.astype(float)
    if not (out.is_complex or leaf.is_complex):
        if block.dtype.kind == "c" and abs(block.imag).max() > 1e-9 * abs(real).max():
            raise ContractViolation(
                "complex", f"the derivative for {leaf.name} is complex, where all else is real"
            )
        return real
    imag = block.imag.astype(float)
    if out.is_complex:
        return _assemble([[real, -imag], [imag, real]] if leaf.is_complex else [[real], [imag]])
    return _assemble([[real, imag]])
