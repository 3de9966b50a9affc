"""Take nested arguments apart and put them back together.

JAX's own tree functions sort dictionary keys, which breaks code that unpacks `params.values()`,
and do not look inside dataclasses. They are used here only for the types registered with them.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import jax
import numpy as np

from derivs.errors import InputError

MAX_DEPTH = 50  # Levels of nesting. Models have a handful; a structure that holds itself has no end.

Path = tuple[Any, ...]
Build = Callable[[Sequence[Any]], Any]

_SCALAR_TYPES = (np.ndarray, np.generic, float, int, str, type(None))
_array_types: set[type] = set()  # Array types that are known to be leaves, which saves asking JAX again.


class Attribute(str):
    """A step of a path that is written `.name`, not `[key]`."""


def is_number_list(node: Any) -> bool:
    """Whether this is a list that stands for an array, such as [[1, 2], [3, 4]]."""
    first, depth = node, 0
    while type(first) is list and first and depth <= MAX_DEPTH:
        first, depth = first[0], depth + 1
    if not (depth and isinstance(first, Number)):
        return False
    for _ in range(depth - 1):
        if any(type(row) is not list or len(row) != len(node[0]) for row in node):
            return False
        node = [entry for row in node for entry in row]
    return all(isinstance(entry, Number) for entry in node)


def branches(node: Any) -> tuple[dict[Any, Any], Build] | None:
    """The children of a container by key, and a function that makes its like from new ones."""
    if isinstance(node, _SCALAR_TYPES) or type(node) in _array_types or is_number_list(node):
        return None
    if isinstance(node, dict):
        return dict(node), lambda values: _refilled(node, node, values, type(node).__setitem__)
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(map(Attribute, node._fields), node, strict=True)), type(node)._make  # type: ignore[attr-defined]
    if type(node) in (list, tuple) or (
        isinstance(node, tuple) and hasattr(node, "n_fields")
    ):  # or a structseq
        return dict(enumerate(node)), type(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {Attribute(field.name): getattr(node, field.name) for field in dataclasses.fields(node)}
        return fields, lambda values: _refilled(node, fields, values, object.__setattr__)
    structure: Any
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    if jax.tree_util.treedef_is_leaf(structure):
        if hasattr(type(node), "__dlpack__"):
            _array_types.add(type(node))
        return None
    return {_step(path[0]): child for path, child in children}, structure.unflatten


def _refilled(node: Any, keys: Any, values: Sequence[Any], put: Callable[..., None]) -> Any:
    duplicate = copy.copy(node)
    for key, value in zip(keys, values, strict=True):
        put(duplicate, key, value)
    return duplicate


def _step(key: Any) -> Any:
    if isinstance(key, jax.tree_util.GetAttrKey):
        return Attribute(key.name)
    return key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key


def flatten(tree: Any, path: Path = ()) -> tuple[dict[Path, Any], Build]:
    """The leaves by path, and a function that makes the same structure from new leaves."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"an argument is nested more than {MAX_DEPTH} levels deep. Pass a flatter structure")
    node = branches(tree)
    if node is None:
        return {path: tree}, lambda leaves: leaves[0]
    children, build = node
    parts = [flatten(child, (*path, key)) for key, child in children.items()]
    found = {where: leaf for leaves, _ in parts for where, leaf in leaves.items()}
    if len(found) == len(parts) and all(len(where) == len(path) + 1 for where in found):
        return found, build

    def rebuild(leaves: Sequence[Any]) -> Any:
        rest: Iterator[Any] = iter(leaves)
        return build([part(list(islice(rest, len(inside)))) for inside, part in parts])

    return found, rebuild


def get_leaves(tree: Any) -> list[Any]:
    return list(flatten(tree)[0].values())


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    leaves, build = flatten(tree)
    return build([change(leaf) for leaf in leaves.values()])


def fetch(tree: Any, path: Path) -> Any:
    """What lies at the path, reading any sequence as a tuple. Raises LookupError if nothing does."""
    for key in path:
        if type(tree) is dict or (type(tree) is tuple and type(key) is int):
            tree = tree[key]  # in constant time
            continue
        node = branches(tree)
        if node is not None and (key in node[0] or not isinstance(key, Attribute)):
            tree = node[0][key] if key in node[0] or not isinstance(tree, tuple) else tree[key]
        elif isinstance(key, int) and np.ndim(tree) > 0:
            tree = tree[key]
        else:
            raise LookupError(key)
    return tree


def format_path(path: Path) -> str:
    """The path as Python code: `["layers"][0].bias`."""
    return "".join(
        f".{key}" if isinstance(key, Attribute) else f"[{key!r}]".replace("'", '"') for key in path
    )
