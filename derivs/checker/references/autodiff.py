"""References from a trace of f. A trace is not f: it counts only where its values match f's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from derivs import trees
from derivs.checker import frontends
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.sample import Sample
from derivs.checker.calling.user_state import discard_tracers
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.ir import high_precision
from derivs.checker.ir.trace import Perturbation, Trace, TraceRequest
from derivs.checker.references.differences import Line
from derivs.checker.tolerances import AGREEMENT_FACTOR, FLOAT64_EPS, TRACE_VALUE_ULPS
from derivs.checker.types import ContractViolation, Untraceable, UserCodeError

# Finite differences must be able to confirm a mismatch, and their error is at best this many roundings of f.
CONFIRMABLE_ULPS = 10.0
MAX_TRACE_RTOL = 1e-3  # TRACE_VALUE_ULPS would be too loose in float32.


class Derivatives(NamedTuple):
    """For each sample, the derivative of each row along a direction, and the gradient if there is one row."""

    estimate: Estimate
    gradients: np.ndarray | None


class AutodiffReference:
    """`function` traced at the example of `bound`.

    With `is_shared`, the other arrays are inputs of the trace too, so it serves every call of the signature.
    """

    def __init__(self, bound: BoundFunction, x: np.ndarray, is_shared: bool) -> None:
        signature, problem = bound.signature, bound.signature.problem
        is_given = problem.reference is not None
        args = tuple((bound.build_wide_args if is_given else bound.build_args)(x))
        leaves = trees.flatten(args)[0]
        searched = dict.fromkeys(problem.get_argument_path(leaf.path) for leaf in signature.inputs.leaves)
        self._constant_paths = [
            path for path, leaf in leaves.items() if is_shared and path not in searched and _is_variable(leaf)
        ]
        self._paths = [*searched, *self._constant_paths]
        index_of = {path: index for index, path in enumerate(leaves)}
        request = TraceRequest(
            problem.reference or problem.f,
            args,
            [index_of[path] for path in self._paths],
            _make_uncounted(signature) if is_given else signature.call,
            [leaf.path for leaf in signature.outputs.leaves],
        )
        self.trace = trace_user_function(request, signature, signature.example_result)
        self.is_reused = False  # whether it was traced by an earlier check

    def make_wide_function(self) -> Callable[..., Any]:
        """f in float64, as a function of its arguments."""

        def evaluate(*args: Any) -> Any:
            leaves = trees.flatten(args)[0]
            try:
                outputs = self.trace.evaluate([frontends.to_numpy(leaves[path]) for path in self._paths])
            except Untraceable as reason:
                raise UserCodeError from reason
            return self.trace.build_result(outputs)

        return evaluate

    def get_leaves(self, bound: BoundFunction, x: np.ndarray) -> list[np.ndarray]:
        constants = [frontends.to_numpy(trees.fetch(bound.args, path)) for path in self._constant_paths]
        return bound.signature.inputs.split(bound.build_args.restore_infinities(x)) + constants

    def _match_values(
        self, samples: Sequence[Sample], outputs: list[np.ndarray], expected: np.ndarray
    ) -> np.ndarray:
        """Whether the trace's outputs give the `expected` rows of each sample."""
        signature = samples[0].signature
        values = signature.outputs.join_stacks(outputs)
        if signature.problem.form == "vjp":
            values = (values * np.array([sample.bound.cotangent for sample in samples])).sum(1, keepdims=True)
        sizes = np.maximum(np.array([sample.magnitude for sample in samples]), np.abs(expected))
        sizes = sizes.max(1, keepdims=True)
        if not (np.abs(values - expected) <= AGREEMENT_FACTOR * signature.f_eps * sizes).all():
            sizes += np.nan_to_num([[s.sum_terms(s.x).max()] for s in samples], posinf=0.0) / TRACE_VALUE_ULPS
        atol = min(TRACE_VALUE_ULPS * signature.f_eps, MAX_TRACE_RTOL) * sizes
        return compare_estimates(Estimate(values), Estimate(expected), atol).agrees.all(1)

    def matches_f(self, samples: Sequence[Sample], xs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether the trace reproduces f's `values` at the inputs `xs`, one near each sample."""
        try:
            results = [
                self.trace.evaluate(self.get_leaves(s.bound, x)) for s, x in zip(samples, xs, strict=True)
            ]
        except Untraceable:
            return np.zeros(len(samples), bool)
        return self._match_values(samples, [np.array(part) for part in zip(*results, strict=True)], values)

    def compute_derivatives(
        self,
        samples: Sequence[Sample],
        directions: np.ndarray,
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> Derivatives:
        """NaN for a sample at which the trace does not give f's value. Raises Untraceable."""
        signature, gradients = samples[0].signature, None
        inputs, outputs = signature.inputs, signature.outputs
        if signature.rows.size == 1 and self.trace.supports_reverse_mode:
            distinct = list(dict.fromkeys(samples))
            calls = [self.get_leaves(sample.bound, sample.x) for sample in distinct]
            cotangents = [
                outputs.split(np.ones(1) if s.bound.cotangent is None else s.bound.cotangent)
                for s in distinct
            ]
            values, parts = self.trace.compute_vjps(
                calls, cotangents, len(inputs.leaves), expected_count, perturbation
            )
            index_of = {sample: index for index, sample in enumerate(distinct)}
            indices = [index_of[sample] for sample in samples]
            values, gradients = [value[indices] for value in values], inputs.join_stacks(parts)[indices]
            derivatives = np.where(directions != 0, gradients * directions, 0).sum(1, keepdims=True)
        else:
            calls = [self.get_leaves(sample.bound, sample.x) for sample in samples]
            values, parts = self.trace.compute_jvps(
                calls, list(map(inputs.split, directions)), expected_count, perturbation
            )
            pairs = zip(samples, outputs.join_stacks(parts), strict=True)
            derivatives = np.array([sample.bound.reduce_outputs(part) for sample, part in pairs])
        if perturbation is None:
            is_valid = self._match_values(samples, values, np.array([sample.y for sample in samples]))[
                :, None
            ]
            derivatives = np.where(is_valid, derivatives, np.nan)
            gradients = None if gradients is None else np.where(is_valid, gradients, np.nan)
        errors = CONFIRMABLE_ULPS * signature.f_eps * np.array([sample.magnitude for sample in samples])
        return Derivatives(Estimate(derivatives, errors), gradients)

    def estimate_in_high_precision(self, line: Line) -> Estimate | None:
        """The derivative of f's formula, from a step so short that only a kink gives it an error."""
        sample, bound = line.sample, line.sample.bound
        if not (self.trace.is_formula and self.trace.has_high_precision) or sample.inputs.has_complex:
            return None
        step = high_precision.to_high_precision(
            high_precision.STEP * sample.get_relative_step(line.direction)
        )
        # The trace must be f at the sample and over a step from it.
        ts = (0.0, 1e-3 * sample.get_relative_step(line.direction), 1e-3)
        xs = np.array([sample.x + t * line.direction for t in ts])
        values = np.array([sample.y, *map(bound.evaluate, xs[1:])])
        if not (self.matches_f([sample] * len(ts), xs, values) | ~np.isfinite(values).all(1)).all():
            return None
        x = high_precision.to_high_precision(sample.x)
        shift = high_precision.to_high_precision(line.direction) * step

        def evaluate(x: np.ndarray) -> Any:
            parts = self.trace.evaluate_high_precision(self.get_leaves(bound, x)) or []
            y = np.concatenate([np.ravel(part) for part in parts])
            return y[line.rows] if bound.cotangent is None else y @ bound.cotangent

        behind, center, ahead = evaluate(x - shift), evaluate(x), evaluate(x + shift)
        derivative, kink = (
            float((ahead - behind) / (2 * step)),
            float(abs(ahead - 2 * center + behind) / step),
        )
        error = kink + high_precision.ABSOLUTE_ERROR / sample.get_relative_step(line.direction)
        return Estimate(derivative, error) if np.isfinite(derivative + kink) else None


def _make_uncounted(signature: CallSignature) -> Callable[..., Any]:
    return lambda function, args: signature.budget.call(function, args, is_counted=False)


def _is_dense_tensor(leaf: Any) -> bool:
    return frontends.is_tensor(leaf) and str(leaf.layout) == "torch.strided"


def _is_variable(leaf: Any) -> bool:
    """Whether calls of one signature can differ in this leaf."""
    is_numeric = frontends.get_number_kind(leaf) or str(getattr(leaf, "dtype", "")).endswith("bool")
    return bool(is_numeric) and not isinstance(leaf, int)


def trace_user_function(request: TraceRequest, signature: CallSignature, result: Any) -> Trace:
    """`result` is a value of the function, which shows the framework that it is written in."""
    frontend = frontends.select_tracing_frontend(request.args, result)
    uses_x64 = (
        signature.is_widened or signature.problem.uses_x64 or request.function is signature.problem.reference
    )
    try:
        with discard_tracers(signature.problem.reachable), jax.enable_x64(uses_x64):
            return frontend.trace_function(request)
    finally:
        signature.budget.latest_input = None  # f must run again before df does.


class ClaimTrace:
    """df traced at one sample, to evaluate its formula without rounding or with other rounding errors."""

    def __init__(self, sample: Sample, direction: np.ndarray) -> None:
        bound, signature = sample.bound, sample.signature
        self._bound, self._is_jvp = bound, signature.problem.form == "jvp"
        self._tangent = direction if self._is_jvp else None
        args = tuple(bound.build_df_args(sample.x, self._tangent))
        leaves = trees.get_leaves(args)
        is_torch = any(map(frontends.is_tensor, leaves))
        is_input = _is_dense_tensor if is_torch else lambda leaf: True
        self._indices = [i for i, leaf in enumerate(leaves) if frontends.is_inexact(leaf) and is_input(leaf)]
        try:
            result = bound.call_df(sample.x, self._tangent)
        except UserCodeError:
            raise Untraceable("it raises") from None
        df = signature.problem.df

        def call_df(function: Callable[..., Any], args: Sequence[Any]) -> Any:
            is_counted = signature.problem.df_returns_value
            result = signature.call(function, args, is_counted)
            return result[1] if signature.problem.df_returns_value else result

        self.trace = trace_user_function(TraceRequest(df, args, self._indices, call_df), signature, result)

    def get_leaves(self, x: np.ndarray) -> list[np.ndarray]:
        leaves = trees.get_leaves(tuple(self._bound.build_df_args(x, self._tangent)))
        return [frontends.to_numpy(leaves[index]) for index in self._indices]

    def _flatten(self, outputs: Sequence[np.ndarray]) -> Any:
        arrays = [np.asarray(part, float if np.asarray(part).dtype == object else None) for part in outputs]
        result = self.trace.build_result(arrays)
        return (
            self._bound.signature.flatten_value(result)
            if self._is_jvp
            else self._bound.convert_to_matrix(result)
        )

    def evaluate(self, x: np.ndarray, perturbation: Perturbation | None = None) -> Any:
        """The claimed matrix or, for a JVP, its product with the direction, in float64. None on failure."""
        try:
            return self._flatten(self.trace.evaluate(self.get_leaves(x), perturbation))
        except (Untraceable, ContractViolation):
            return None

    def evaluate_exactly(self, x: np.ndarray) -> Any:
        """The same in a higher precision than df's own, or None if there is none."""
        if self.trace.eps > FLOAT64_EPS:
            return self.evaluate(x) if self.trace.is_exact else None
        outputs = self.trace.evaluate_high_precision(self.get_leaves(x))
        try:
            return None if outputs is None else self._flatten(outputs)
        except ContractViolation:
            return None
