"""The user's functions as functions of a flat vector. They always receive copies of the arguments."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from derivs import trees
from derivs.checker.calling import linear
from derivs.checker.calling.budget import Budget
from derivs.checker.calling.layout import Layout, Leaf
from derivs.checker.calling.problem import Function, Problem
from derivs.checker.frontends import get_eps, get_frontend, get_number_kind, to_numpy
from derivs.checker.tolerances import FLOAT16_EPS, FLOAT64_EPS
from derivs.checker.types import ContractViolation, UserCodeError

SCALAR = Layout([Leaf("", (), (), 0)])


@dataclass(frozen=True, eq=False)
class CallSignature:
    """What all calls with the same shapes and dtypes have in common. Calibration determines it.

    `wide_f` is a float64 implementation of f, from `reference=` or from a trace. If there is one, the
    references differentiate it, and `f_eps` is that of float64.
    """

    problem: Problem
    budget: Budget
    inputs: Layout
    f: Function
    df: Function
    is_widened: bool  # whether narrow floats are passed as float64
    outputs: Layout = SCALAR
    example_result: Any = None  # one value of f, as a template for cotangents
    f_eps: float = FLOAT64_EPS
    df_eps: float = FLOAT64_EPS
    wide_f: Function | None = None
    is_compiled: bool = False  # Compiled JAX functions take NumPy arrays, which are cheaper to make.

    @property
    def rows(self) -> Layout:
        """The outputs that are differentiated. A VJP is the gradient of one weighted sum of f's outputs."""
        return SCALAR if self.problem.form == "vjp" else self.outputs

    @property
    def is_16_bit(self) -> bool:
        return self.df_eps >= FLOAT16_EPS

    @cached_property
    def plain_shape(self) -> tuple[int, ...] | None:
        """The shape of f's value, if that is one real array."""
        (first, *others) = self.outputs.leaves
        return None if others or first.path or first.is_complex else first.shape

    @cached_property
    def build_cotangent(self) -> Callable[[np.ndarray], Any]:
        return _make_builder(self.example_result, self.outputs, widen=False)

    @cached_property
    def build_host_cotangent(self) -> Callable[[np.ndarray], Any]:
        return _make_builder(_move_to_host(self.example_result), self.outputs, widen=False)

    def call(self, function: Function, args: Sequence[Any], is_counted: bool = True) -> Any:
        if self.is_widened or self.problem.uses_x64:
            return self.budget.call(function, args, is_counted)
        with jax.enable_x64(False):
            return self.budget.call(function, args, is_counted)

    def flatten_value(self, result: Any) -> np.ndarray:
        """A value of f, or anything of the same structure, as a flat vector."""
        if isinstance(result, float) and self.plain_shape == ():
            return np.array([result])
        if self.plain_shape is not None and getattr(result, "shape", None) == self.plain_shape:
            array = to_numpy(result)
            if array.dtype.kind == "f":
                return array.astype(float, order="C").reshape(-1)
        arrays = [linear.fetch_numbers(result, leaf.path, leaf.name) for leaf in self.outputs.leaves]
        for leaf, array in zip(self.outputs.leaves, arrays, strict=True):
            if array.shape != leaf.shape:
                raise ContractViolation("shape", f"the result has shape {array.shape}, not {leaf.shape}")
            if array.dtype.kind == "c" and not leaf.is_complex:
                raise ContractViolation("complex", "the result is complex, where f is real")
        return self.outputs.join(arrays)


def get_signature_key(args: tuple[Any, ...]) -> Hashable:
    """Equal for calls that differ only in the values of their arrays and floats."""

    def describe_leaf(leaf: Any) -> object:
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape"):
            return type(leaf), leaf.shape, leaf.dtype
        if isinstance(leaf, float | complex | list):
            return type(leaf), np.shape(leaf)
        return leaf if isinstance(leaf, int | str | None) else id(leaf)

    return tuple((path, describe_leaf(leaf)) for path, leaf in trees.flatten(args)[0].items())


class ArgumentBuilder:
    """Builds fresh arguments of one call from a flat vector."""

    def __init__(self, problem: Problem, inputs: Layout, args: tuple[Any, ...], widen: bool) -> None:
        self._positions, self._is_tuple = problem.positions, isinstance(problem.wrt, tuple)
        self.infinities: np.ndarray | None = None
        self.build_searched = _make_builder(problem.select_searched(args), inputs, widen)
        self._copiers = [
            None if i in self._positions else _make_copier(arg, widen) for i, arg in enumerate(args)
        ]

    def restore_infinities(self, x: np.ndarray) -> np.ndarray:
        return x if self.infinities is None else np.where(self.infinities, self.infinities, x)

    def __call__(self, x: np.ndarray) -> list[Any]:
        args = [copier and copier() for copier in self._copiers]
        searched = self.build_searched(self.restore_infinities(x))
        for position, value in zip(self._positions, searched if self._is_tuple else [searched], strict=True):
            args[position] = value
        return args


class BoundFunction:
    """f and df with the other arguments of the call `args` fixed. `example` is its searched arguments."""

    def __init__(self, signature: CallSignature, args: tuple[Any, ...]) -> None:
        self.signature, self.args = signature, args
        self.cotangent: np.ndarray | None = None
        problem, inputs = signature.problem, signature.inputs
        self.build_args = ArgumentBuilder(problem, inputs, args, signature.is_widened)
        self._build_call_args = self.build_args
        if signature.is_compiled:
            host_args = tuple(
                _move_to_host(arg) if i in problem.positions else arg for i, arg in enumerate(args)
            )
            self._build_call_args = ArgumentBuilder(problem, inputs, host_args, signature.is_widened)
        self.example = self._flatten_searched(problem.select_searched(args))
        is_infinite = np.isinf(self.example)
        if problem.inputs is None and is_infinite.any() and not is_infinite.all():
            # Infinite entries, such as masked logits, stay as they are. x holds 0 for them.
            self.build_args.infinities = np.where(is_infinite, self.example, 0.0)
            self._build_call_args.infinities = self.build_args.infinities
            self.example = np.where(is_infinite, 0.0, self.example)

    def _flatten_searched(self, searched: Any) -> np.ndarray:
        leaves, inputs = trees.flatten(searched)[0], self.signature.inputs
        return inputs.join([to_numpy(leaves[leaf.path]) for leaf in inputs.leaves])

    @cached_property
    def build_wide_args(self) -> ArgumentBuilder:
        signature = self.signature
        if signature.is_widened:
            return self.build_args
        builder = ArgumentBuilder(signature.problem, signature.inputs, self.args, widen=True)
        builder.infinities = self.build_args.infinities
        return builder

    def with_cotangent(self, cotangent: np.ndarray | None) -> "BoundFunction":
        weighted = copy.copy(self)
        weighted.cotangent = cotangent
        return weighted

    def round_input(self, x: np.ndarray) -> np.ndarray:
        """The vector that the user's functions really receive for x."""
        return x if self.signature.is_widened else self._flatten_searched(self.build_args.build_searched(x))

    def call_f(self, x: np.ndarray) -> Any:
        self.signature.budget.latest_input = (self, x)
        return self.signature.call(self.signature.f, self._build_call_args(x))

    def evaluate_outputs(self, x: np.ndarray) -> np.ndarray:
        """All outputs of f, or of `wide_f` if there is one, with NaN where it fails."""
        signature = self.signature
        try:
            if signature.wide_f is None:
                return signature.flatten_value(self.call_f(x))
            return signature.flatten_value(signature.wide_f(*self.build_wide_args(x)))
        except (UserCodeError, ContractViolation):
            return np.full(signature.outputs.size, np.nan)

    def reduce_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.cotangent is None else (self.cotangent @ outputs).reshape(1)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The rows of the signature at x."""
        return self.reduce_outputs(self.evaluate_outputs(x))

    def build_df_args(
        self, x: np.ndarray, vector: np.ndarray | None = None, on_host: bool = False
    ) -> list[Any]:
        """The arguments of f, then the tangent or cotangent if the form has one."""
        signature, build_args = self.signature, self._build_call_args if on_host else self.build_args
        args, vector = build_args(x), self.cotangent if vector is None else vector
        if signature.problem.form == "jvp":
            args.append(build_args.build_searched(vector))
        elif signature.problem.form == "vjp":
            assert vector is not None
            args.append((signature.build_host_cotangent if on_host else signature.build_cotangent)(vector))
        return args

    def call_df(self, x: np.ndarray, vector: np.ndarray | None = None) -> tuple[Any, Any]:
        """f's value, if df computes that too, and df's result.

        Otherwise f is called first, unless it just has been, since df may read what f has stored.
        """
        signature, latest = self.signature, self.signature.budget.latest_input
        if signature.problem.df_returns_value:
            signature.budget.latest_input = (self, x)
            return signature.call(signature.df, self.build_df_args(x, vector, signature.is_compiled))
        if not (latest and latest[1] is x and latest[0].args is self.args):
            self.call_f(x)
        return None, signature.call(
            signature.df, self.build_df_args(x, vector, signature.is_compiled), is_counted=False
        )

    def convert_to_matrix(self, result: Any, allow_transpose: bool = False) -> Any:
        signature = self.signature
        expects_sequence = isinstance(signature.problem.select_searched(self.args), tuple | list)
        if type(result) is tuple and len(result) == 1 and not expects_sequence:
            (result,) = result  # A backward pass returns a tuple even for one argument.
        try:
            return linear.assemble_matrix(result, signature.rows, signature.inputs, allow_transpose)
        except ContractViolation as violation:
            violation.result = result
            raise

    def compute_product(self, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The claimed JVP or VJP at a tangent or cotangent, as a flat vector."""
        result = self.call_df(x, vector)[1]
        if self.signature.problem.form == "jvp":
            return self.signature.flatten_value(result)
        return self.convert_to_matrix(result)[0]

    def build_counterexample(self, x: np.ndarray) -> tuple[Any, ...]:
        """The call at x, with the other arguments as the user gave them."""
        positions = self.signature.problem.positions
        return tuple(new if i in positions else self.args[i] for i, new in enumerate(self.build_args(x)))


def copy_leaf(leaf: Any, widen: bool = False) -> Any:
    return get_frontend(leaf).copy_constant(leaf, widen and get_eps(leaf) > FLOAT64_EPS)


def _move_to_host(tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, jax.Array) and get_number_kind(leaf) else leaf

    return trees.map_leaves(convert, tree)


def _make_copier(tree: Any, widen: bool) -> Callable[[], Any]:
    leaves, build = trees.flatten(tree)
    # A sparse matrix is too large to copy for every call, so all calls share one copy.
    private = [leaf.copy() if hasattr(leaf, "tocsr") else copy_leaf(leaf, widen) for leaf in leaves.values()]
    copiers = [partial(get_frontend(leaf).copy_constant, leaf, False) for leaf in private]
    return copiers[0] if () in leaves else lambda: build([copier() for copier in copiers])


def _make_builder(template: Any, layout: Layout, widen: bool) -> Callable[[Any], Any]:
    """A function from a flat vector to a structure like the template."""
    values, build = trees.flatten(template)
    leaves = {leaf.path: leaf for leaf in layout.leaves}

    def make_leaf_builder(path: trees.Path, value: Any) -> Callable[[Any], Any]:
        if path not in leaves:
            return lambda x: copy_leaf(value)
        take, convert = leaves[path].take, get_frontend(value).make_converter(value, widen)
        return lambda x: convert(take(x))

    builders = [make_leaf_builder(path, value) for path, value in values.items()]
    return builders[0] if () in values else lambda x: build([builder(x) for builder in builders])
