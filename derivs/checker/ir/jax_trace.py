"""A function that JAX has traced. Its derivatives are traced too, and then evaluated in NumPy."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs import trees
from derivs.checker.ir import high_precision, numpy_rules
from derivs.checker.ir.numpy_tracer import TraceState, unwrap
from derivs.checker.ir.program import Program, bind_primitive, get_dtype
from derivs.checker.ir.trace import MAX_FORMULA_COMPARISONS, Leaves, Perturbation, TraceRequest, stack_calls
from derivs.checker.tolerances import FLOAT64_EPS
from derivs.checker.types import Untraceable, UserCodeError

# Tracing `vmap` costs as much as about 30 single evaluations, and saves nothing on large arrays.
MIN_BATCHED_CALL_COUNT = 30
MAX_BATCHED_ENTRY_COUNT = 1000
BATCH_SIZE = 128  # One fixed size, so that there is one trace.

_COMPARISONS = ("lt", "le", "gt", "ge")
_PIECEWISE_CONSTANT = {"while", "scan", "floor", "ceil", "round", "rem", "reduce_precision"}


def _truncates(eqn: Any) -> bool:
    is_cast = eqn.primitive.name == "convert_element_type" and numpy_rules.is_float(eqn.invars[0])
    return is_cast and jnp.issubdtype(get_dtype(eqn.outvars[0]), jnp.integer)


class BatchedFunction:
    """A JAX function of a list of arrays that is traced once, and evaluated in NumPy for many such lists."""

    def __init__(self, function: Callable[..., list[Any]], avals: Sequence[Any]) -> None:
        self._function, self._avals = function, avals
        self._is_small = sum(aval.size for aval in avals) < MAX_BATCHED_ENTRY_COUNT

    def _trace(self, batch_shape: tuple[int, ...]) -> Program:
        avals = [jax.ShapeDtypeStruct(batch_shape + aval.shape, aval.dtype) for aval in self._avals]
        try:
            return Program(
                jax.make_jaxpr(jax.vmap(self._function) if batch_shape else self._function)(*avals)
            )
        except Exception as error:
            raise Untraceable(f"differentiating it raised {type(error).__name__}") from error

    @cached_property
    def _single_program(self) -> Program:
        return self._trace(())

    @cached_property
    def _evaluate_single(self) -> Callable[..., list[Any]]:
        return numpy_rules.compile_program(self._single_program)

    @cached_property
    def _evaluate_batch(self) -> Callable[..., list[Any]]:
        return numpy_rules.compile_program(self._trace((BATCH_SIZE,)))

    def __call__(
        self, calls: Sequence[Leaves], expected_count: int, perturbation: Perturbation | None
    ) -> list[np.ndarray]:
        if perturbation:
            evaluate = numpy_rules.compile_program(self._single_program, perturbation)
            return stack_calls([evaluate(*call) for call in calls])
        if expected_count <= MIN_BATCHED_CALL_COUNT or not self._is_small:
            return stack_calls([self._evaluate_single(*call) for call in calls])
        stacks = [
            np.resize(stack, (-(-len(calls) // BATCH_SIZE), BATCH_SIZE, *stack.shape[1:]))
            for stack in stack_calls(calls)
        ]
        batches = [self._evaluate_batch(*batch) for batch in zip(*stacks, strict=True)]
        return [np.concatenate(part)[: len(calls)] for part in zip(*batches, strict=True)]


class JaxTrace:
    """NumPy code is traced on a copy made by `rebind`, with tracers that `wrap_tracer` has wrapped."""

    name = "jax"
    is_batched = True

    def __init__(
        self,
        request: TraceRequest,
        rebind: Callable[[Any], Any] = lambda function: function,
        wrap_tracer: Callable[[Any, Any], Any] = lambda tracer, value: tracer,
        state: TraceState | None = None,
    ) -> None:
        leaves_by_path, build_args = trees.flatten(request.args)
        leaves = list(leaves_by_path.values())

        def call_with_tracers(*tracers: Any) -> list[Any]:
            traced_leaves = leaves.copy()
            for index, tracer in zip(request.input_indices, tracers, strict=True):
                traced_leaves[index] = wrap_tracer(tracer, leaves[index])
            result = request.call(rebind(request.function), build_args(traced_leaves))
            outputs, self.build_result = request.select_outputs(
                trees.map_leaves(lambda leaf: unwrap(leaf, "tracer"), result)
            )
            arrays = map(jnp.asarray, outputs)
            return [y if jnp.issubdtype(y.dtype, jnp.inexact) else y.astype(float) for y in arrays]

        try:
            self.jaxpr = jax.make_jaxpr(call_with_tracers)(
                *(np.array(leaves[i]) for i in request.input_indices)
            )
        except Exception as error:
            cause = error.__cause__ if isinstance(error, UserCodeError) else error
            reason = cause if isinstance(cause, Untraceable) else f"tracing it raised {type(cause).__name__}"
            raise Untraceable(str(reason)) from None
        self._program = Program(self.jaxpr, keep_library_rules=True)
        if self._program.hides_custom_rule():
            raise Untraceable("it has a custom rule or a stop_gradient inside a loop or a branch")
        names = self._program.primitive_names
        self.supports_reverse_mode = "while" not in names
        self.has_branched = bool(state and state.has_branched)
        self.is_formula = not (
            self.has_branched
            or _PIECEWISE_CONSTANT.intersection(names)
            or any(_truncates(step.eqn) for step in self._program.steps)
            or sum(map(names.count, _COMPARISONS)) > MAX_FORMULA_COMPARISONS
        )
        self.is_small = self._program.operation_count <= high_precision.CHEAP_OPERATION_COUNT
        dtypes = {get_dtype(atom) for step in self._program.steps for atom in step.eqn.outvars}
        floats = (dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact))
        self.eps = max([FLOAT64_EPS, *(float(jnp.finfo(dtype).eps) for dtype in floats)])
        self._vjp_functions: dict[int, BatchedFunction] = {}
        self._jvp_functions: dict[int, BatchedFunction] = {}

    @cached_property
    def _inlined(self) -> Program:
        return Program(self.jaxpr)

    @cached_property
    def is_exact(self) -> bool:
        return not self.has_branched and all(numpy_rules.runs_in_float64(s.eqn) for s in self._inlined.steps)

    @cached_property
    def _evaluate(self) -> Callable[..., list[Any]]:
        return numpy_rules.compile_program(self._inlined)

    def evaluate(self, leaves: Leaves, perturbation: Perturbation | None = None) -> list[np.ndarray]:
        evaluate = (
            numpy_rules.compile_program(self._inlined, perturbation) if perturbation else self._evaluate
        )
        return evaluate(*leaves)

    @cached_property
    def _evaluate_high_precision(self) -> Callable[..., list[Any]] | None:
        return high_precision.compile_program(self._inlined)

    @property
    def has_high_precision(self) -> bool:
        return self._evaluate_high_precision is not None

    def evaluate_high_precision(self, leaves: Leaves) -> list[np.ndarray] | None:
        return self._evaluate_high_precision(*leaves) if self._evaluate_high_precision else None

    @cached_property
    def _compute_margins(self) -> Callable[..., list[Any]]:
        return numpy_rules.compile_margins(self._program)

    def compute_margins(self, leaves: Leaves) -> list[np.ndarray]:
        return self._compute_margins(*leaves)

    def _bind_constants(self, constants: Sequence[Any]) -> Callable[..., list[Any]]:
        return lambda *leaves: self._program.compile(bind_primitive)(*leaves, *constants)

    def compute_vjps(
        self,
        calls: Sequence[Leaves],
        cotangents: Sequence[Leaves],
        leaf_count: int,
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        inputs, outputs = self.jaxpr.in_avals, self.jaxpr.out_avals

        def compute_vjp(*arrays: Any) -> list[Any]:
            function = self._bind_constants(arrays[leaf_count : len(inputs)])
            values, pull_back = jax.vjp(function, *arrays[:leaf_count])
            return [*values, *pull_back(list(arrays[len(inputs) :]))]

        if leaf_count not in self._vjp_functions:
            self._vjp_functions[leaf_count] = BatchedFunction(compute_vjp, [*inputs, *outputs])
        # JAX pairs complex numbers without a conjugate.
        arguments = [[*call, *map(np.conj, u)] for call, u in zip(calls, cotangents, strict=True)]
        results = self._vjp_functions[leaf_count](arguments, expected_count, perturbation)
        return results[: len(outputs)], list(map(np.conj, results[len(outputs) :]))

    def compute_jvps(
        self,
        calls: Sequence[Leaves],
        tangents: Sequence[Leaves],
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        inputs, leaf_count = self.jaxpr.in_avals, len(tangents[0])

        def compute_jvp(*arrays: Any) -> list[Any]:
            function = self._bind_constants(arrays[leaf_count : len(inputs)])
            values, derivatives = jax.jvp(function, arrays[:leaf_count], arrays[len(inputs) :])
            return [*values, *derivatives]

        if leaf_count not in self._jvp_functions:
            self._jvp_functions[leaf_count] = BatchedFunction(compute_jvp, [*inputs, *inputs[:leaf_count]])
        arguments = [[*call, *tangent] for call, tangent in zip(calls, tangents, strict=True)]
        results = self._jvp_functions[leaf_count](arguments, expected_count, perturbation)
        return results[: len(results) // 2], results[len(results) // 2 :]
