"""A call as a list of arguments that can be replaced one by one, in any array framework."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import jax
import numpy as np

from derivs import domains, trees
from derivs.checker.calling.problem import Problem
from derivs.checker.frontends import get_number_kind, is_tensor, to_numpy


@dataclass(frozen=True, eq=False)
class Argument:
    """One leaf of a call. `is_fixed` marks a leaf that the user cannot pass, such as a module's parameter."""

    path: trees.Path
    name: str
    value: Any
    is_searched: bool
    is_fixed: bool
    domain: domains.Domain

    @cached_property
    def array(self) -> np.ndarray | None:
        """The numbers of a dense, non-empty array, or None for any other leaf."""
        value = self.value
        is_dense = type(value) is np.ndarray or isinstance(value, jax.Array)
        if is_tensor(value):
            is_dense = str(value.layout) == "torch.strided"
        elif type(value) is list:  # A list of integers may be a shape or a list of axes.
            is_dense = self.is_searched or get_number_kind(value) == "f"
        if not (is_dense and (get_number_kind(value) or str(value.dtype).endswith("bool"))):
            return None
        array = to_numpy(value)
        if get_number_kind(value) == "f" or (self.is_searched and array.dtype.kind != "c"):
            array = array.astype(float, copy=False)
        return array if array.size else None

    @property
    def numbers(self) -> np.ndarray:
        """`array`, for a leaf that is known to have one."""
        assert self.array is not None
        return self.array

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.array is None else self.array.shape

    @property
    def is_index_array(self) -> bool:
        return self.array is not None and self.array.dtype.kind in "iu"

    @property
    def is_integer(self) -> bool:
        return isinstance(self.value, Integral) and not (isinstance(self.value, bool) or self.is_searched)

    def convert(self, array: np.ndarray) -> Any:
        """The array in this argument's framework, dtype and device."""
        value = self.value
        if type(value) is list:
            return array.tolist()
        becomes_float = self.is_searched and get_number_kind(value) == "i"
        if is_tensor(value):
            template = value.double() if becomes_float else value
            return template.new_tensor(array.copy()).requires_grad_(value.requires_grad)
        array = np.array(array, float if becomes_float else value.dtype, order="C")
        return jax.device_put(array) if isinstance(value, jax.Array) else array


Changes = Mapping[Argument, Any]


class Call:
    """The example call, from which the varied calls are derived. `overrides` apply to all of them."""

    def __init__(self, problem: Problem, args: tuple[Any, ...]) -> None:
        self.overrides: Changes = {}
        leaves, self._build = trees.flatten(args)
        domain_by_path = {
            problem.get_argument_path(leaf.path): leaf.domain for leaf in problem.make_layout(args).leaves
        }
        visible_count = len(args) - problem.hidden_arg_count
        self.arguments = [
            Argument(
                path,
                problem.get_argument_name(path[0]) + trees.format_path(path[1:]),
                value,
                is_searched=path in domain_by_path,
                is_fixed=path[0] >= visible_count,
                domain=domain_by_path.get(path, domains.reals),
            )
            for path, value in leaves.items()
        ]
        self.arrays = [argument for argument in self.arguments if argument.shape]
        self.constants = [each for each in self.arguments if not (each.is_searched or each.is_fixed)]

    @cached_property
    def group_totals(self) -> set[int]:
        """The numbers of entries that offsets may divide: a longer list of indices, or else the most rows."""
        index_lengths = sorted(each.shape[0] for each in self.arrays if each.is_index_array)
        if len(index_lengths) > 1 and index_lengths[-1] > index_lengths[-2] + 1:
            return {index_lengths[-1]}
        floats = (each for each in self.arrays if not each.is_index_array)
        return {max((next((size for size in each.shape if size > 1), 1) for each in floats), default=0)}

    @cached_property
    def entry_count(self) -> int:
        return sum(int(np.prod(argument.shape)) for argument in self.arrays)

    @property
    def args(self) -> tuple[Any, ...]:
        return self.replace({})

    def replace(self, changes: Changes) -> tuple[Any, ...]:
        """The arguments with these new values."""
        changes = {**self.overrides, **changes}
        return self._build([changes.get(argument, argument.value) for argument in self.arguments])


def convert_arrays(arrays: Mapping[Argument, np.ndarray]) -> dict[Argument, Any]:
    return {argument: argument.convert(array) for argument, array in arrays.items()}
