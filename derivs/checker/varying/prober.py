"""Evaluate and decide varied calls. `CheckRunner` decides those that the screen leaves in doubt."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from derivs import trees
from derivs.checker import frontends, tolerances
from derivs.checker.calling import compiling
from derivs.checker.calling.bound import BoundFunction, CallSignature, get_signature_key
from derivs.checker.calling.problem import Function
from derivs.checker.calling.sample import Sample, draw_cotangent, evaluate_sample
from derivs.checker.deciding.calibration import Calibration, make_output_layout
from derivs.checker.deciding.failure import Failure
from derivs.checker.references.cache import TraceCache
from derivs.checker.runner import CheckRunner, Stream
from derivs.checker.sampling import indices, memory
from derivs.checker.sampling.calls import Argument, Call, Changes
from derivs.checker.sampling.dimensions import Resizer
from derivs.checker.statistics import RunStatistics
from derivs.checker.types import CalibrationError, ContractViolation, UserCodeError
from derivs.checker.varying import opacity
from derivs.checker.varying.probe import Probe, Status, screen_sample
from derivs.errors import InputError
from derivs.verdict import Verdict

MAX_INDEX_PADDING = 2**21  # Entries on each side of an array, for a read at an index that is out of range.

Outputs = list[np.ndarray]


def are_outputs_equal(first: Outputs | None, second: Outputs | None) -> bool:
    if first is None or second is None or [each.shape for each in first] != [each.shape for each in second]:
        return False
    return all(
        np.abs(a - b).max(initial=0.0) <= tolerances.OPAQUE_RTOL * np.abs(a).max(initial=0.0)
        for a, b in zip(first, second, strict=True)
    )


class Prober:
    """`call` is the call that the variations start from.

    `is_explicit` says that `vary` names the variations, and `is_opaque` that the code may check no bounds.
    """

    def __init__(self, runner: CheckRunner, calibration: Calibration, args: tuple[Any, ...]) -> None:
        self.runner, self.problem, self._signature = runner, runner.problem, calibration.signature
        self.rng = runner.make_rng(Stream.VARIATIONS)
        self.is_rule = self.problem.entry == "check_rule"
        self.is_explicit = runner.config.vary is not None
        self.is_jax = frontends.contains_jax_array(self._signature.example_result)
        self.is_native_16_bit = (calibration.native or self._signature).is_16_bit
        tensors = list(filter(frontends.is_tensor, trees.get_leaves(args)))
        self._has_tensors = bool(tensors)
        # On a GPU, an index out of range in one of PyTorch's own kernels makes the device unusable.
        self.is_on_accelerator = not all(tensor.is_cpu for tensor in tensors)
        traces = self._trace_forward(calibration, args)
        self.is_opaque = self.is_on_accelerator or opacity.is_opaque(self.problem.reachable, traces)
        is_pure = (self.is_rule and traces.reference is not None) or self._signature.f is not self.problem.f
        self._is_compilable = self.is_jax and is_pure
        self.call = Call(self.problem, args)
        integers = [each.value for each in self.call.constants if each.is_integer]
        has_indices = any(each.is_index_array for each in self.call.arrays)
        paddings = [self._compute_index_padding(each) for each in integers if self.can_pad_index(each)]
        self._index_padding = max(paddings, default=0) if has_indices else 0
        self._signatures: dict[Hashable, CallSignature] = {}
        if self.is_opaque and not self.is_jax:
            self.problem = replace(self.problem, f=self._pad(self.problem.f), df=self._pad(self.problem.df))
        elif self._signature.wide_f is None:
            self._signatures[get_signature_key(args)] = self._signature
        self.start_from(args)

    def _trace_forward(self, calibration: Calibration, args: tuple[Any, ...]) -> TraceCache:
        """With `reference=` the runner has traced the reference, and not f."""
        if self.problem.reference is None:
            return calibration.traces
        signature = replace(self._signature, problem=replace(self.problem, reference=None), wide_f=None)
        bound, traces = BoundFunction(signature, args), TraceCache()
        traces.load(bound, bound.example)
        return traces

    def start_from(self, args: tuple[Any, ...]) -> None:
        self.call = Call(self.problem, args)
        self.resizer = Resizer(
            self.call, not (self.is_opaque or self.is_jax), self._find_groupings(), self.rng
        )
        self._example_outputs: Outputs | None = None
        self.passing_options: dict[str, Changes] = {}  # other settings that pass, by description

    @contextmanager
    def override(self, changes: Changes) -> Iterator[None]:
        self.call.overrides, self._example_outputs = changes, None
        try:
            yield
        finally:
            self.call.overrides, self._example_outputs = {}, None

    def _find_groupings(self) -> set[Argument]:
        """Offsets, and group sizes. Indices may add up to a length too, but then they skip some rows."""
        arrays, totals = [each for each in self.call.arrays if each.is_index_array], self.call.group_totals
        offsets = {each for each in arrays if indices.is_offsets(each.numbers, totals)}
        partitions = {each for each in arrays if indices.is_partition(each.numbers, totals)}
        sample = self.evaluate_sample(self.call.args) if partitions else None
        if sample is None or not sample.is_dense:
            return offsets
        gradients = sample.inputs.split(np.abs(sample.jacobian).sum(0))
        covered = {
            len(each) for each in gradients if each.size > 1 and each.reshape(len(each), -1).any(1).all()
        }
        return offsets | {each for each in partitions if each.numbers.sum() in covered}

    @property
    def example_outputs(self) -> Outputs | None:
        self._example_outputs = self._example_outputs or self.evaluate_forward(self.call.args)
        return self._example_outputs

    def _compute_index_padding(self, index: int) -> int:
        return abs(int(index)) * max((prod(each.shape[1:]) for each in self.call.arrays), default=1)

    def can_pad_index(self, index: int) -> bool:
        return not self.is_opaque or self._compute_index_padding(index) <= MAX_INDEX_PADDING

    def pad_allocations(self) -> AbstractContextManager[Any]:
        """A context in which the tensors that opaque PyTorch code allocates lie in padded buffers."""
        if not (self.is_opaque and self._has_tensors):
            return nullcontext()
        from derivs.checker.sampling.torch_memory import PaddedAllocations

        return PaddedAllocations(self._index_padding)

    def _check_shapes(self) -> AbstractContextManager[Any]:
        if self.is_opaque or not self._has_tensors:
            return nullcontext()
        from derivs.checker.sampling.torch_memory import check_attention_shapes

        return check_attention_shapes()

    def _pad(self, function: Function) -> Function:
        def call_padded(*args: Any) -> Any:
            padded = trees.map_leaves(lambda leaf: memory.pad_leaf(leaf, self._index_padding), args)
            with self.pad_allocations():
                return function(*padded)

        return call_padded

    def _bind(self, args: tuple[Any, ...]) -> tuple[BoundFunction, Any] | None:
        """The call in the example's precision, and f's value there. None if the forward pass rejects it."""
        problem = self.problem
        if problem.torch_rule:
            problem.torch_rule.forget_outputs()
        try:
            key = get_signature_key(args) if self.is_jax else None
            signature = self._signatures.get(key)
            if signature is not None:
                bound = BoundFunction(signature, args)
                return bound, bound.call_f(bound.example)
            eps = self._signature.df_eps if self._signature.wide_f else self._signature.f_eps
            inputs = problem.make_layout(args)
            signature = replace(
                self._signature,
                problem=problem,
                inputs=inputs,
                f=problem.f,
                df=problem.df,
                f_eps=eps,
                wide_f=None,
            )
            bound = BoundFunction(signature, args)
            if self.is_jax:
                signature = replace(
                    signature, f=self._compile(signature, problem.f, bound.build_args(bound.example))
                )
                bound = BoundFunction(signature, args)
            with self._check_shapes():
                result = bound.call_f(bound.example)
            signature = replace(
                signature, outputs=make_output_layout(signature, result), example_result=result
            )
            bound.signature = signature
            if self.is_jax:
                vector = np.ones(inputs.size if problem.form == "jvp" else signature.outputs.size)
                signature = replace(
                    signature, df=self._compile_lazily(signature, bound.build_df_args(bound.example, vector))
                )
                self._signatures[key] = bound.signature = signature
            return bound, result
        except (UserCodeError, InputError):
            return None

    def _compile(self, signature: CallSignature, function: Function, args: list[Any]) -> Function:
        """For a new shape, eager JAX compiles each primitive, which is slower than compiling them at once."""
        return (
            self._is_compilable and compiling.compile_function(signature, function, args, np.inf)
        ) or function

    def _compile_lazily(self, signature: CallSignature, example: list[Any]) -> Function:
        compile_df = cache(lambda: self._compile(signature, signature.df, example))
        return lambda *args: compile_df()(*args)

    def accepts(self, args: tuple[Any, ...]) -> bool:
        """Whether the forward pass accepts these shapes. JAX code is only traced."""
        if self._is_compilable:
            with suppress(InputError):
                signature = replace(self._signature, inputs=self.problem.make_layout(args))
                bound = BoundFunction(signature, args)
                return compiling.accepts_shapes(signature, self.problem.f, bound.build_args(bound.example))
        return self.evaluate_forward(args) is not None

    def has_index_error(self, args: tuple[Any, ...]) -> bool:
        if not self._is_compilable:
            return False
        bound = BoundFunction(replace(self._signature, inputs=self.problem.make_layout(args)), args)
        return compiling.has_index_error(bound.signature, self.problem.f, bound.build_args(bound.example))

    def evaluate_forward(self, args: tuple[Any, ...]) -> Outputs | None:
        bound_and_result = self._bind(args)
        if bound_and_result is None:
            return None
        signature, result = bound_and_result[0].signature, bound_and_result[1]
        with suppress(ContractViolation):
            outputs = signature.flatten_value(result)
            return signature.outputs.split(outputs) if np.isfinite(outputs).all() else None
        return None

    def evaluate_sample(self, args: tuple[Any, ...]) -> Sample | None:
        bound_and_result = self._bind(args)
        if bound_and_result is None:
            return None
        bound, result = bound_and_result
        signature = bound.signature
        if not signature.inputs.contains(bound.example[None])[0]:
            return None
        if self.problem.form == "vjp":
            bound = bound.with_cotangent(
                draw_cotangent(signature.outputs.size, self.runner.make_rng(Stream.COTANGENT))
            )
        with suppress(ContractViolation):
            return evaluate_sample(bound, bound.example, signature.flatten_value(result))
        return None

    def probe(self, args: tuple[Any, ...] | None) -> Probe:
        """None stands for a call that could not be made."""
        sample = None if args is None else self.evaluate_sample(args)
        if args is None or sample is None:
            return Probe(Status.REJECTED)
        if sample.error is None and (sample.signature.is_16_bit or self.problem.reference is not None):
            return self.decide(args)
        return screen_sample(sample, self.rng) or self.decide(args)

    def bind_calibrated(self, args: tuple[Any, ...]) -> BoundFunction | None:
        if self.problem.torch_rule:
            self.problem.torch_rule.forget_outputs()
        try:
            return self.runner.bind_varied(self.problem, args)
        except (CalibrationError, InputError):
            return None

    def decide(self, args: tuple[Any, ...]) -> Probe:
        """The outcome by the runner, with all of its references."""
        statistics, bound = RunStatistics(), self.bind_calibrated(args)
        try:
            failure = bound and self.runner.probe_input(bound, bound.example, statistics, is_brief=True)
        except CalibrationError:
            return Probe(Status.REJECTED)
        if not failure:
            return Probe(Status.PASSED if statistics.resolutions else Status.UNDECIDED, args)
        if failure.verdict != Verdict.WRONG and failure.symptom != "non-finite":
            return Probe(Status.UNDECIDED, args)
        if failure.sample.error is not None:
            return Probe(Status.ERROR, args, failure)
        status, sample = (
            Status.NON_FINITE if failure.symptom == "non-finite" else Status.MISMATCH,
            failure.sample,
        )
        if failure.expected is None or failure.direction is None:
            return Probe(status, args, failure)
        claimed = sample.apply_claim(failure.direction)[failure.row]
        return Probe(status, args, failure, sample, failure.direction, claimed, failure.expected.value)

    def confirm_failure(self, probe: Probe) -> Failure | None:
        """The failure to report, which the runner must find too unless it needs no reference."""
        if probe.violation is None:
            return probe.failure or self.decide(probe.args).failure
        bound = self.bind_calibrated(probe.args)
        sample = self.runner.get_calibration(bound).sample if bound else None
        if sample is None:
            return None
        return Failure(
            Verdict.WRONG, probe.violation.kind, replace(sample, jacobian=None, error=probe.violation)
        )

    def has_same_claim(self, probe: Probe) -> bool:
        """Whether df returns for this varied call what it returns for `call`."""
        original = self.evaluate_sample(self.call.args)
        varied = self.evaluate_sample(probe.args)
        if not (original and varied and probe.direction is not None and original.y.shape == varied.y.shape):
            return False
        return are_outputs_equal(
            [original.apply_claim(probe.direction)], [varied.apply_claim(probe.direction)]
        )
