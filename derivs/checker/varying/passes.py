"""Run the forward and the backward pass apart, on arrays whose memory the caller chooses and can inspect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from derivs import trees
from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.layout import Layout
from derivs.checker.calling.sample import Sample
from derivs.checker.deciding.failure import VectorPair
from derivs.checker.deciding.precision import compare_vectors
from derivs.checker.forms import jax_rules
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.checker.varying.probe import Probe, Status
from derivs.checker.varying.prober import Prober

REROUNDING_ULPS = (-2, 3, -5)  # Shifts of the input that show how much rounding alone changes a result.

Copiers = Mapping[trees.Path, Callable[[Any], Any]]


@dataclass(frozen=True)
class ForwardPass:
    """`pull_back(vector)` returns what df does. `inputs` are the searched arrays that the rule received.

    `is_dirty(index)` says that the rule has declared that it overwrites one of them.
    """

    value: Any
    pull_back: Callable[..., Any]
    inputs: list[Any] = field(default_factory=list)
    is_dirty: Callable[[int], bool] = lambda index: False


class Passes:
    """The passes of one call, as functions of the flat vector x."""

    def __init__(self, prober: Prober, sample: Sample) -> None:
        self.prober, self.sample, self.signature = prober, sample, sample.signature
        self.problem = prober.runner.problem
        self.is_gradient = self.signature.rows.size == 1 and self.problem.form != "jvp"
        self.claim_layout = self.signature.inputs if self.is_gradient else self.signature.rows
        self._direction = sample.draw_direction(prober.rng)

    def call(self, function: Callable[..., Any], *args: Any, is_counted: bool = False) -> Any:
        with self.prober.pad_allocations():
            return self.signature.call(function, args, is_counted)

    def run_forward(
        self, x: np.ndarray, copiers: Copiers | None = None, bound: BoundFunction | None = None
    ) -> ForwardPass:
        """`copiers` make the arrays that the user's code receives, by their paths in the arguments."""
        problem, args = self.problem, tuple((bound or self.sample.bound).build_args(x))
        self.signature.budget.latest_input = None
        if problem.torch_rule:
            from derivs.checker.varying.torch_passes import record_forward

            return self.call(record_forward, problem, args, copiers or {}, is_counted=True)
        if problem.entry == "check_rule":
            return ForwardPass(*self.call(jax_rules.record_vjp, problem, args, is_counted=True))

        def copy_args() -> tuple[Any, ...]:
            leaves, build = trees.flatten(tuple((bound or self.sample.bound).build_args(x)))
            return build(
                [
                    copiers[path](leaf) if copiers and path in copiers else leaf
                    for path, leaf in leaves.items()
                ]
            )

        def pull_back(*vector: Any) -> Any:
            result = problem.df(*copy_args(), *vector)
            return result[1] if problem.df_returns_value else result

        return ForwardPass(self.call(problem.f, *copy_args(), is_counted=True), pull_back)

    def build_vector(self, scale: float = 1.0) -> tuple[Any, ...]:
        """The cotangent or the tangent, if df takes one."""
        bound = self.sample.bound
        if self.problem.form == "jvp":
            return (bound.build_args.build_searched(scale * self._direction),)
        return () if bound.cotangent is None else (self.signature.build_cotangent(scale * bound.cotangent),)

    def run_backward(self, forward: ForwardPass, vector: tuple[Any, ...] | None = None) -> Any:
        return self.call(forward.pull_back, *(self.build_vector() if vector is None else vector))

    def flatten_claim(self, result: Any) -> np.ndarray:
        """The gradient, or else the derivative along a fixed direction."""
        if self.problem.form == "jvp":
            return self.signature.flatten_value(result)
        matrix = self.sample.bound.convert_to_matrix(result)
        if not self.is_gradient:
            return matrix @ self._direction
        return matrix[0] if type(matrix) is np.ndarray else matrix.toarray()[0]

    def compute_claim(
        self, x: np.ndarray, copiers: Copiers | None = None, vector: tuple[Any, ...] | None = None
    ) -> np.ndarray:
        return self.flatten_claim(self.run_backward(self.run_forward(x, copiers), vector))

    def differs(
        self,
        actual: np.ndarray,
        expected: np.ndarray,
        recompute: Callable[[np.ndarray], np.ndarray],
        layout: Layout | None = None,
    ) -> bool:
        """Whether two results differ by more than `expected` changes when `recompute` gets a rerounded x."""
        layout, x = layout or self.claim_layout, self.sample.x
        eps = max(self.signature.f_eps, self.signature.df_eps)
        if not np.isfinite(expected).all() or np.array_equal(actual, expected):
            return False
        if not np.isfinite(actual).all():
            return True
        error = np.full(expected.size, tolerances.FLOAT64_EPS * np.abs(expected).max())
        for shift in (*REROUNDING_ULPS, None):
            if not compare_vectors(VectorPair(actual, expected, error), layout, eps).is_inaccurate:
                return False
            if shift is not None:
                factors = 1 + shift * eps * self.prober.rng.uniform(0.5, 1, x.size)
                change = np.abs(recompute(x * factors) - expected)
                error = np.maximum(error, np.nan_to_num(change, nan=np.inf) / abs(shift))
        return True

    def make_probe(
        self, kind: str, message: str, error: UserCodeError | ContractViolation | None = None
    ) -> Probe:
        """A failure at this call that no reference confirms, since two results of the user's code differ."""
        violation = ContractViolation(kind, f"{message}: {error}" if error else message)
        return Probe(Status.ERROR if error else Status.MISMATCH, self.sample.bound.args, violation=violation)
