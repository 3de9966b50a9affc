"""A recorded call that can be run again, independent of its framework."""

import inspect
import keyword
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from derivs.checker.frontends import is_inexact, to_numpy
from derivs.checker.reporting.report import Report
from derivs.checks import check_rule
from derivs.domains import Domain

Selector = Callable[[list[Any]], Any]


@dataclass
class Replay(ABC):
    """The call `function(*args, **kwargs)`, with its arguments flattened.

    `paths` holds (argument position or keyword, rest of the path as text) for each of the `leaves`.
    `differentiated` holds the indices of the leaves that the program differentiated: the primals.
    """

    name: str
    function: Any
    parameter_names: list[str]
    leaves: list[Any]
    paths: list[tuple[int | str, str]]
    unflatten: Callable[[list[Any]], tuple[tuple[Any, ...], dict[str, Any]]]
    differentiated: list[int]
    assumptions: list[str] = field(default_factory=list)
    deadline: float = math.inf  # of `time.monotonic`, after which `compute_outputs` raises TimeoutError

    @abstractmethod
    def convert_array(self, value: np.ndarray, example: Any) -> Any:
        """`value` as an array with the type, dtype and device of `example`."""

    @abstractmethod
    def call_rule(self, leaves: list[Any]) -> list[Any]:
        """The float outputs of the rule for these leaves."""

    @abstractmethod
    def compute_vjp(
        self, primals: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The gradient that the rule claims for each primal, given a cotangent for each float output."""

    @abstractmethod
    def make_adapter(self, indices: list[int], select_outputs: Selector) -> Any:
        """A rule for `check_rule` whose arguments are the leaves at `indices`."""

    @abstractmethod
    def get_adapter_indices(self) -> list[int]:
        """The indices of the leaves that an adapter receives as arguments."""

    def needs_adapter(self) -> bool:
        return any(isinstance(self.paths[i][0], str) or self.paths[i][1] for i in self.differentiated)

    def restore_settings(self) -> AbstractContextManager[Any]:
        """A context with the framework's settings at the time of the call."""
        return nullcontext()

    def complete_used_outputs(self, observed: set[int]) -> set[int]:
        """The float outputs that the program differentiates, or an empty set if that is unknown."""
        return observed

    def get_primals(self) -> list[np.ndarray]:
        return [copy_to_numpy(self.leaves[index]) for index in self.differentiated]

    def replace_leaves(self, indices: Sequence[int], values: Sequence[Any]) -> list[Any]:
        replacements = dict(zip(indices, values, strict=True))
        return [replacements.get(index, leaf) for index, leaf in enumerate(self.leaves)]

    def convert_arrays(self, values: Sequence[np.ndarray], examples: Sequence[Any]) -> list[Any]:
        return [self.convert_array(value, example) for value, example in zip(values, examples, strict=True)]

    def convert_primals(self, primals: Sequence[np.ndarray]) -> list[Any]:
        return self.convert_arrays(primals, [self.leaves[index] for index in self.differentiated])

    def compute_outputs(self, primals: Sequence[np.ndarray]) -> list[np.ndarray]:
        if time.monotonic() > self.deadline:
            raise TimeoutError
        leaves = self.replace_leaves(self.differentiated, self.convert_primals(primals))
        return [copy_to_numpy(output) for output in self.call_rule(leaves)]

    def get_leaf_name(self, index: int) -> str:
        argument, rest = self.paths[index]
        if isinstance(argument, int):
            is_named = argument < len(self.parameter_names)
            argument = self.parameter_names[argument] if is_named else f"arg{argument}"
        return argument + rest

    def check(self, domains: dict[int, Domain], select_outputs: Selector | None, **options: Any) -> Report:
        """Check the rule, with `domains` by leaf index.

        With `select_outputs`, check that function of the float outputs, and differentiate it only as the
        program did.
        """
        if select_outputs or self.needs_adapter():
            indices = self.get_adapter_indices()
            adapter = self.make_adapter(indices, select_outputs or pack_outputs)
            call = (adapter, *(self.leaves[index] for index in indices))
            positions: dict[int, Any] = {index: position for position, index in enumerate(indices)}
        else:
            call = (self.function, *self.unflatten(self.leaves)[0])
            positions = {index: self.paths[index][0] for index in self.differentiated}
        wrt = tuple(positions[index] for index in self.differentiated)
        domain = {positions[index]: value for index, value in domains.items()}
        return check_rule(*call, wrt=wrt, domain=domain or None, **options)

    def name_adapter(self, adapter: Any, indices: list[int]) -> Any:
        """Give a function of `*arrays` the names of the rule and its leaves, which reports show."""
        names = [re.sub(r"\W+", "_", self.get_leaf_name(index)).rstrip("_") for index in indices]
        if len(set(names)) == len(names) and all(
            n.isidentifier() and not keyword.iskeyword(n) for n in names
        ):
            parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
            adapter.__signature__ = inspect.Signature(parameters)
        adapter.__name__ = adapter.__qualname__ = self.name.rpartition(".")[2]
        return adapter


def pack_outputs(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def copy_to_numpy(value: Any) -> np.ndarray:
    array = to_numpy(value)
    return array.astype(complex if np.iscomplexobj(array) else float)


def select_floats(leaves: Sequence[Any]) -> list[Any]:
    return [leaf for leaf in leaves if hasattr(leaf, "shape") and is_inexact(leaf)]
