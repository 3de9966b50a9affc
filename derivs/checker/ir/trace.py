"""The interface of a traced function, whichever framework recorded it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from derivs import trees

# A model has a comparison or two in each layer. A bisection that is unrolled with `where` has dozens.
MAX_FORMULA_COMPARISONS = 24

Leaves = Sequence[np.ndarray]


@dataclass(frozen=True)
class TraceRequest:
    """Trace `function(*args)` in the leaves of `args` at `input_indices`.

    The outputs are the arrays at `output_paths` in the result or, by default, all of its numeric leaves.
    `call(function, args)` runs user code.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    input_indices: Sequence[int]
    call: Callable[[Callable[..., Any], Sequence[Any]], Any]
    output_paths: Sequence[trees.Path] | None = None

    def select_outputs(self, result: Any) -> tuple[list[Any], trees.Build]:
        """The outputs, and a function that builds a result of the same structure from new ones."""
        leaves, build = trees.flatten(result)
        if self.output_paths is None:
            paths: Sequence[trees.Path] = [
                p for p, leaf in leaves.items() if not isinstance(leaf, str | None)
            ]
        else:
            paths = self.output_paths
        outputs = [leaves[path] if path in leaves else trees.fetch(result, path) for path in paths]
        all_paths = list(leaves)
        return outputs, lambda new: build(list(map(dict(zip(paths, new, strict=True)).get, all_paths)))


class Perturbation(NamedTuple):
    """Rounding to a grid of relative spacing `eps`, which `scale` shifts against the grid of the floats.

    As real rounding does, it keeps zeros and ties. Each scale gives independent rounding errors.
    """

    eps: float
    scale: float

    @classmethod
    def draw(cls, eps: float, rng: np.random.Generator) -> "Perturbation":
        return cls(eps, rng.uniform(1, 2))

    def apply(self, values: Any, xp: Any = np) -> Any:
        """`xp` is the module of the values' framework."""
        if not self.eps:
            return values
        mantissas, exponents = xp.frexp(values * self.scale)
        return xp.ldexp(xp.round(mantissas * (2 / self.eps)) * (self.eps / 2), exponents) / self.scale


class Trace(Protocol):
    """Custom derivative rules and casts are removed, so only the function's own arithmetic remains.

    Methods take and return NumPy arrays in float64. Complex gradients follow PyTorch's convention.
    """

    name: str  # for Report.references
    eps: float  # of the narrowest float that the function computes in
    is_formula: bool  # It has no loops, data-dependent branches or rounding, so it is not a solver.
    is_batched: bool  # Derivatives at many inputs cost less than finite differences do.
    is_small: bool  # `evaluate_high_precision` costs no more than extrapolated differences do.
    supports_reverse_mode: bool
    build_result: trees.Build

    @property
    def is_exact(self) -> bool:
        """Whether `evaluate` works in float64 throughout, and is either valid or raises at every input."""

    @property
    def has_high_precision(self) -> bool: ...

    def evaluate(self, leaves: Leaves, perturbation: Perturbation | None = None) -> list[np.ndarray]: ...

    def evaluate_high_precision(self, leaves: Leaves) -> list[np.ndarray] | None:
        """The outputs as mpmath numbers, or None if the trace is too large or has unsupported operations."""

    def compute_margins(self, leaves: Leaves) -> list[np.ndarray]:
        """For each comparison, maximum or absolute value, the quantity whose sign selects its branch."""

    def compute_vjps(
        self,
        calls: Sequence[Leaves],
        cotangents: Sequence[Leaves],
        leaf_count: int,
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The outputs, and the gradients of the first `leaf_count` leaves, each stacked over the calls.

        `expected_count` is the number of calls in the whole run, which decides whether batching pays.
        """

    def compute_jvps(
        self,
        calls: Sequence[Leaves],
        tangents: Sequence[Leaves],
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The outputs and their derivatives along tangents of the first leaves, stacked over the calls."""


def stack_calls(results: Sequence[Leaves]) -> list[np.ndarray]:
    return [np.array(part) for part in zip(*results, strict=True)]
