"""Record the ATen operations of a PyTorch function, and replay them in float64.

Recording happens below autograd, so a custom backward pass is not in the trace, and the replay is
differentiated by PyTorch's own rules.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # the import that PyTorch's manual documents

from derivs import trees
from derivs.checker.ir.trace import MAX_FORMULA_COMPARISONS, Leaves, Perturbation, TraceRequest, stack_calls
from derivs.checker.tolerances import FLOAT64_EPS
from derivs.checker.types import Untraceable, UserCodeError

MAX_OPERATION_COUNT = 20_000  # Recording keeps every intermediate alive.
VALIDATION_STEP = 0.05  # The relative step to the input at which a narrow replay must match the function.

_ESCAPES = {"numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__"}
_COMPARISONS = {"lt", "le", "gt", "ge"}
_PIECEWISE_CONSTANT = {"floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "floor_divide"}
_THRESHOLDS = {"maximum", "minimum", "clamp", "clamp_min", "clamp_max", "hardtanh", *_COMPARISONS}
_KINKS_AT_ZERO = {"abs", "relu", "sign", "sgn", "leaky_relu"}


def get_wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def has_distinct_elements(tensor: torch.Tensor) -> bool:
    """Whether no two indices can share an address, as they do in an expanded tensor."""
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            return False
        extent += stride * (size - 1)
    return True


def allocate_like(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    """Zeros with the same strides. A rule that ignores strides reads the gaps, so they are zero too."""
    result = tensor.new_empty_strided(tensor.shape, tensor.stride(), dtype=dtype)
    result.as_strided((result.untyped_storage().nbytes() // result.element_size(),), (1,)).zero_()
    return result


def copy_tensor(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A detached copy, with the same strides unless its elements overlap."""
    tensor = tensor.detach()
    if tensor.layout is not torch.strided or tensor.is_contiguous() or not has_distinct_elements(tensor):
        return tensor.to(dtype or tensor.dtype, copy=True)
    return allocate_like(tensor, dtype).copy_(tensor)


class Slot(NamedTuple):
    position: int


class Operation(NamedTuple):
    """`result` holds a Slot for each tensor. Any other value, such as a bool from `item`, must recur."""

    function: Any
    name: str
    args: Any
    kwargs: dict[str, Any]
    result: Any


def _map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_map_nested(change, item) for item in value])
    return change(value)


def _list_tensors(value: Any) -> list[Any]:
    items = value if type(value) in (list, tuple) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


class Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.tensors = list(inputs)  # kept alive, so that their ids stay distinct
        self.slots = {id(tensor): Slot(index) for index, tensor in enumerate(inputs)}
        self.constants: dict[int, torch.Tensor] = {}
        self.operations: list[Operation] = []
        self.dependent = set(range(len(inputs)))  # the slots that depend on an input
        self.refusal: str | None = None
        self.eps = FLOAT64_EPS

    def assign_slot(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        self.slots[id(value)] = Slot(len(self.tensors))
        self.tensors.append(value)
        return self.slots[id(value)]

    def find_slot(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and id(value) not in self.slots:
            self.constants[self.assign_slot(value).position] = copy_tensor(value)
        return self.slots[id(value)] if isinstance(value, torch.Tensor) else value

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.refusal:
            return function(*args, **kwargs)
        slot_args = _map_nested(self.find_slot, args)
        slot_kwargs = {key: _map_nested(self.find_slot, value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        name = function.overloadpacket.__name__.rstrip("_")
        operands = [tensor for value in (*args, *kwargs.values()) for tensor in _list_tensors(value)]
        is_dependent = any(self.slots[id(tensor)].position in self.dependent for tensor in operands)
        if function.namespace != "aten" and (operands or _list_tensors(result)):
            self.refusal = f"it calls the opaque operator {function.name()}"
        elif is_dependent and (isinstance(result, float | complex) or function is torch.ops.aten.view.dtype):
            self.refusal = "it converts a tensor to Python numbers or to raw bits"
        elif len(self.operations) >= MAX_OPERATION_COUNT:
            self.refusal = f"it runs more than {MAX_OPERATION_COUNT:,} operations"
        elif function.namespace == "aten":
            slot_result = _map_nested(self.assign_slot, result)
            self.operations.append(Operation(function, name, slot_args, slot_kwargs, slot_result))
            for tensor in _list_tensors(result):
                if (
                    is_dependent or "empty" in name or "zeros" in name
                ):  # a buffer may be written through a view
                    self.dependent.add(self.slots[id(tensor)].position)
                if is_dependent and (tensor.is_floating_point() or tensor.is_complex()):
                    self.eps = max(self.eps, torch.finfo(tensor.dtype).eps)
        return result


class EscapeDetector(TorchFunctionMode):
    """Notices data that leaves PyTorch, which the dispatcher does not see."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in _ESCAPES and args[0].is_floating_point():
            self._recorder.refusal = self._recorder.refusal or f"it calls Tensor.{name}"
        return function(*args, **(kwargs or {}))


class BranchChanged(Exception):
    """A Python branch of the recorded function goes the other way at this input."""


class TorchTrace:
    name = "torch"
    is_batched = False
    is_small = False
    is_exact = True
    has_high_precision = False
    supports_reverse_mode = True

    def __init__(self, request: TraceRequest) -> None:
        leaves_by_path, build_args = trees.flatten(request.args)
        leaves = list(leaves_by_path.values())
        inputs = [leaves[index] for index in request.input_indices]
        if not all(isinstance(leaf, torch.Tensor) for leaf in inputs):
            raise Untraceable("it mixes tensors with other differentiated numbers")
        self._templates = list(map(copy_tensor, inputs))

        def call_function(tensors: Sequence[torch.Tensor], *modes: Any) -> list[Any]:
            replaced = dict(zip(request.input_indices, tensors, strict=True))
            args = build_args([replaced.get(index, leaf) for index, leaf in enumerate(leaves)])
            try:
                with _enter_all(sdpa_kernel(SDPBackend.MATH), *modes):  # Fused attention has no float64.
                    result = request.call(request.function, args)
            except UserCodeError as error:
                raise Untraceable(f"recording it raised {type(error.__cause__).__name__}") from None
            outputs, self.build_result = request.select_outputs(result)
            return outputs

        recorder = Recorder(inputs)
        outputs = call_function(inputs, EscapeDetector(recorder), recorder)
        if recorder.refusal or not all(isinstance(output, torch.Tensor) for output in outputs):
            raise Untraceable(recorder.refusal or "it returns a value that is not a tensor")
        self._outputs = [recorder.find_slot(output) for output in outputs]
        self._operations, self._constants = recorder.operations, recorder.constants
        self._slot_count, self._dependent, self.eps = len(recorder.tensors), recorder.dependent, recorder.eps
        names = self.operation_names = [operation.name for operation in self._operations]
        self.is_formula = not (
            any(type(operation.result) in (bool, int) for operation in self._operations)
            or _PIECEWISE_CONSTANT.intersection(names)
            or sum(map(names.count, _COMPARISONS)) > MAX_FORMULA_COMPARISONS
        )
        if self.eps > FLOAT64_EPS:
            moved = [_move_tensor(template) for template in self._templates]
            fresh = [
                copy_tensor(x).requires_grad_(leaf.requires_grad)
                for x, leaf in zip(moved, inputs, strict=True)
            ]
            self._validate(moved, call_function(fresh))

    def _validate(self, inputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
        """A narrow value hides a small missing term, so the replay must be identical in the same dtype."""
        try:
            with torch.no_grad():
                replayed = self._replay(inputs, widen=False)
        except BranchChanged:
            raise Untraceable("its branches depend on the input") from None
        for actual, output in zip(replayed, expected, strict=True):
            # Atomic additions on an accelerator round differently at each run.
            atol = 0.0 if output.is_cpu else 2 * self.eps * float(output.detach().abs().max())
            if not torch.allclose(actual, output, rtol=0, atol=atol, equal_nan=True):
                raise Untraceable("a replay of its operations gives another value")

    def _replay(
        self,
        inputs: Sequence[torch.Tensor],
        widen: bool = True,
        observe: Callable[[Operation, Any, Any], Any] | None = None,
    ) -> list[torch.Tensor]:
        """`observe(operation, args, result)` may return another result."""
        slots: list[Any] = [*inputs, *[None] * (self._slot_count - len(inputs))]
        for position, constant in self._constants.items():
            slots[position] = copy_tensor(constant, get_wide_dtype(constant.dtype) if widen else None)

        def load(value: Any) -> Any:
            if type(value) is Slot:
                return slots[value.position]
            return get_wide_dtype(value) if widen and isinstance(value, torch.dtype) else value

        for operation in self._operations:
            args = _map_nested(load, operation.args)
            kwargs = {key: _map_nested(load, value) for key, value in operation.kwargs.items()}
            try:
                result = _run_operation(operation, args, kwargs, widen)
            except (RuntimeError, IndexError, ValueError, TypeError) as error:
                raise BranchChanged from error
            if observe:
                result = observe(operation, args, result)
            if type(operation.result) is Slot:
                slots[operation.result.position] = result
            elif type(operation.result) in (list, tuple):
                for slot, tensor in zip(operation.result, result, strict=False):
                    if type(slot) is Slot:
                        slots[slot.position] = tensor
            elif type(operation.result) in (bool, int) and result != operation.result:
                raise BranchChanged
        return [slots[slot.position] for slot in self._outputs]

    def _convert_leaves(self, leaves: Leaves) -> list[torch.Tensor]:
        return [
            copy_tensor(template, get_wide_dtype(template.dtype)).copy_(torch.from_numpy(np.array(leaf)))
            for template, leaf in zip(self._templates, leaves, strict=False)
        ]

    def _replay_perturbed(self, inputs: Sequence[Any], perturbation: Perturbation | None) -> list[Any]:
        if perturbation is None:
            return self._replay(inputs)

        def perturb(tensor: Any) -> Any:
            if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
                return tensor
            if tensor.layout is not torch.strided:
                return tensor
            rounded = perturbation.apply(tensor.detach(), torch)
            return tensor + torch.nan_to_num(rounded - tensor.detach(), nan=0.0)

        def observe(operation: Operation, args: Any, result: Any) -> Any:
            is_alias = any(_shares_storage(result, tensor) for tensor in _list_tensors(args))
            if is_alias or not _list_tensors(args):
                return result
            result = _map_nested(perturb, result)
            for tensor in _list_tensors(result):
                if tensor.requires_grad:
                    tensor.register_hook(perturb)
            return result

        return self._replay(list(map(perturb, inputs)), observe=observe)

    def evaluate(self, leaves: Leaves, perturbation: Perturbation | None = None) -> list[np.ndarray]:
        try:
            with torch.no_grad():
                return _to_arrays(self._replay_perturbed(self._convert_leaves(leaves), perturbation))
        except BranchChanged:
            raise Untraceable("its operations cannot be replayed at this input") from None

    def evaluate_high_precision(self, leaves: Leaves) -> None:
        return None

    def compute_margins(self, leaves: Leaves) -> list[np.ndarray]:
        margins: list[torch.Tensor] = []

        def observe(operation: Operation, args: Any, result: Any) -> Any:
            if operation.name in _KINKS_AT_ZERO and args[0].is_floating_point():
                margins.append(args[0].clone())
            elif operation.name in _THRESHOLDS and args[0].is_floating_point():
                margins.extend(args[0] - threshold for threshold in args[1:] if threshold is not None)
            return result

        if any(operation.name in _THRESHOLDS | _KINKS_AT_ZERO for operation in self._operations):
            try:
                with torch.no_grad():
                    self._replay(self._convert_leaves(leaves), observe=observe)
            except BranchChanged:
                pass  # The margins up to that branch are valid.
        return _to_arrays(margins)

    def compute_vjps(
        self,
        calls: Sequence[Leaves],
        cotangents: Sequence[Leaves],
        leaf_count: int,
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        def compute_vjp(call: Leaves, cotangent: Leaves) -> tuple[list[Any], Sequence[Any]]:
            tensors = self._convert_leaves(call)
            leaves = [tensor.requires_grad_() for tensor in tensors[:leaf_count]]
            outputs = self._replay_perturbed([x.clone() for x in tensors], perturbation)
            weights = (
                torch.from_numpy(np.array(u)).to(y.device) for u, y in zip(cotangent, outputs, strict=True)
            )
            total: Any = sum(torch.real(u.conj() * y).sum() for u, y in zip(weights, outputs, strict=True))
            if not total.requires_grad:
                return outputs, list(map(torch.zeros_like, leaves))
            return outputs, torch.autograd.grad(total, leaves, materialize_grads=True)

        return _differentiate_each(compute_vjp, calls, cotangents)

    def compute_jvps(
        self,
        calls: Sequence[Leaves],
        tangents: Sequence[Leaves],
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        def compute_jvp(call: Leaves, tangent: Leaves) -> tuple[list[Any], Sequence[Any]]:
            tensors = self._convert_leaves(call)
            with forward_ad.dual_level():
                duals = list(map(forward_ad.make_dual, tensors, self._convert_leaves(tangent)))
                outputs = self._replay_perturbed([*duals, *tensors[len(duals) :]], perturbation)
                pairs = list(map(forward_ad.unpack_dual, outputs))
            return [y for y, _ in pairs], [torch.zeros_like(y) if dy is None else dy for y, dy in pairs]

        return _differentiate_each(compute_jvp, calls, tangents)


def _differentiate_each(
    differentiate: Callable[[Leaves, Leaves], tuple[list[Any], Sequence[Any]]],
    calls: Sequence[Leaves],
    vectors: Sequence[Leaves],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    try:
        values, derivatives = zip(*map(differentiate, calls, vectors), strict=True)
    except (BranchChanged, RuntimeError) as error:
        raise Untraceable(f"differentiating its replay raised {type(error).__name__}") from None
    return stack_calls(list(map(_to_arrays, values))), stack_calls(list(map(_to_arrays, derivatives)))


def _run_operation(operation: Operation, args: Any, kwargs: dict[str, Any], widen: bool) -> Any:
    if operation.name == "detach":
        return args[0]
    if widen and operation.name in ("_softmax", "_log_softmax"):
        args = (*args[:2], False)  # half_to_float
    result = operation.function(*args, **kwargs)
    if isinstance(result, torch.Tensor) and result.is_floating_point():
        if "empty" in operation.name:
            result.fill_(torch.nan)  # Memory that an unrecorded kernel fills must not look valid.
        if widen and result.dtype is not torch.float64:
            return result.double()  # from a factory at the default dtype, or from integer division
    return result


def _shares_storage(result: Any, tensor: torch.Tensor) -> bool:
    return any(
        each.layout is tensor.layout is torch.strided
        and each.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
        for each in _list_tensors(result)
    )


def _move_tensor(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return copy_tensor(tensor)
    return copy_tensor(tensor).mul_(1 - VALIDATION_STEP).add_(VALIDATION_STEP**2 * tensor.abs().mean())


def _to_arrays(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    return [tensor.detach().to_dense().clone().numpy(force=True) for tensor in tensors]


@contextmanager
def _enter_all(*contexts: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield
