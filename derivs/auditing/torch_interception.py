"""Observe the calls of `torch.autograd.Function` and of custom operators.

PyTorch has no public hook for them. `Function.apply` may be bound to an alias at import, so the
interception is one level below it: in its base class, and in the entry point of `torch.func`.
"""

import inspect
import itertools
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch.utils import _pytree as pytree

from derivs.auditing.import_hooks import call_after_import
from derivs.auditing.recorder import (
    MAX_COTANGENT_BYTES,
    Cotangents,
    Recorder,
    UnrecordableError,
    make_call_key,
)
from derivs.auditing.rule import (
    FRAMEWORK_PACKAGES,
    Rule,
    describe_calling_function,
    get_package,
    get_qualified_name,
    is_called_by_checker,
    iterate_frames,
)
from derivs.auditing.torch_storage import StoredTensor, bypass_modes, count_bytes, is_differentiated

COMPILED_OMISSION = "it ran inside torch.compile. Audit the program with TORCH_COMPILE_DISABLE=1"
_OPERATOR_CLASS_PREFIX = "GeneratedBackwardFor_"  # the Function that `register_autograd` generates


class Invocation(NamedTuple):
    """`function` is a Function class or an operator."""

    rule: Rule
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class StoredCall:
    """`autocast` holds the dtype for each device type on which autocast was enabled."""

    rule: Rule
    function: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    differentiated: list[int]
    autocast: dict[str, torch.dtype]


def install_interception(stack: ExitStack, recorder: Recorder) -> None:
    observer = _Observer(recorder)
    module: Any = torch.autograd.function
    base = module._SingleLevelFunction
    base_apply = inspect.getattr_static(base, "apply")
    functorch_apply = module.custom_function_call

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        cotangents = observer.observe_call(cls, args, kwargs)
        result = base_apply.__get__(None, cls)(*args, **kwargs)
        if cotangents is not None:
            observer.track_outputs(result if isinstance(result, tuple) else (result,), cotangents)
        return result

    def apply_under_transform(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        observer.observe_call(cls, args, kwargs)
        return functorch_apply(cls, *args, **kwargs)

    stack.enter_context(patch.object(base, "apply", classmethod(apply)))
    stack.enter_context(patch.object(module, "custom_function_call", apply_under_transform))
    was_compiler_loaded = "_dynamo" in vars(torch)

    def intercept_compiler() -> None:
        if was_compiler_loaded:
            torch.compiler.reset()  # Code that was compiled earlier would hide its rules.
        for wrapper in (apply, apply_under_transform):
            torch._dynamo.eval_frame.skip_code(wrapper.__code__)
        _intercept_compiler(stack, observer)

    call_after_import(stack, "torch._dynamo", intercept_compiler)


def _intercept_compiler(stack: ExitStack, observer: "_Observer") -> None:
    """The compiler inlines a Function without calling it. List it, and keep the observer out of graphs."""
    for name in ("observe_call", "track_outputs"):
        setattr(observer, name, torch.compiler.disable(getattr(observer, name)))
    variable_class = import_module("torch._dynamo.variables.misc").AutogradFunctionVariable
    call_apply = variable_class.call_apply

    def trace_apply(variable: Any, translator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = call_apply(variable, translator, args, kwargs)
        rule = observer.identify_class(variable.fn_cls)
        needs_gradient = any(vars(arg.unwrap()).get("requires_grad") for arg in [*args, *kwargs.values()])
        if rule and needs_gradient and torch.is_grad_enabled():
            observer.recorder.register_rule(rule, translator.f_code.co_qualname, COMPILED_OMISSION)
        return result

    stack.enter_context(patch.object(variable_class, "call_apply", trace_apply))


class _Observer:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._rules: weakref.WeakKeyDictionary[type, Rule | None] = weakref.WeakKeyDictionary()

    def identify_class(self, cls: Any) -> Rule | None:
        """None for a Function of PyTorch's own."""
        if cls not in self._rules:
            is_framework = get_package(cls.__module__) in FRAMEWORK_PACKAGES
            self._rules[cls] = None if is_framework else identify_function(cls)
        return self._rules[cls]

    def observe_call(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Cotangents | None:
        """Record the call if it is due, and then return the dictionary for its cotangents."""
        if not torch.is_grad_enabled():
            return None
        if cls.__name__.startswith(_OPERATOR_CLASS_PREFIX):
            call = _find_operator_call()
        else:
            rule = self.identify_class(cls)
            call = Invocation(rule, cls, args, kwargs) if rule else None
        if not call:
            return None
        with torch._C.DisableTorchFunction():
            return self._sample_call(call)

    def _sample_call(self, call: Invocation) -> Cotangents | None:
        leaves = _flatten_arguments(call)
        arrays, constants = [], []
        for leaf, is_tracked in leaves:
            if isinstance(leaf, torch.Tensor):
                shape = () if leaf.is_nested else leaf.shape
                arrays.append((leaf.dtype, shape, is_tracked and 0 not in shape and is_differentiated(leaf)))
            else:
                constants.append(leaf)
        if not any(is_primal for _, _, is_primal in arrays):
            return None
        if torch.compiler.is_compiling() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            self.recorder.register_rule(call.rule, _describe_caller(), COMPILED_OMISSION)
            return None
        key = make_call_key(arrays, constants)
        if not self.recorder.count_call(call.rule, key) or is_called_by_checker():
            return None
        indices = [index for index, (leaf, _) in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        differentiated = [index for index, array in zip(indices, arrays, strict=True) if array[2]]
        cotangents: Cotangents = {}
        byte_count = sum(count_bytes(leaves[index][0]) for index in indices)
        byte_count += sum(value.nbytes for value in constants if isinstance(value, np.ndarray))
        copy_call = partial(_copy_call, call, differentiated)
        self.recorder.record_call(call.rule, key, _describe_caller(), byte_count, copy_call, cotangents)
        return cotangents

    def track_outputs(self, result: tuple[Any, ...], cotangents: Cotangents) -> None:
        """During the backward pass, store the cotangent of each float output that has one."""
        tensors = [value for value in result if isinstance(value, torch.Tensor)]
        floats = [value for value in tensors if value.is_floating_point() or value.is_complex()]

        def observe_cotangents(index: int, output_number: int, received: tuple[Any, ...]) -> None:
            cotangent = received[output_number]
            if cotangent is not None and index not in cotangents:
                cotangents[index] = None
                with suppress(Exception), bypass_modes():  # It is optional, and must not stop the program.
                    if cotangent.nbytes <= MAX_COTANGENT_BYTES:
                        cotangents[index] = StoredTensor.from_tensor(cotangent).load_tensor("cpu")

        for index, output in enumerate(floats):
            if output.grad_fn is not None:
                output.grad_fn.register_prehook(partial(observe_cotangents, index, output.output_nr))


def identify_function(cls: Any) -> Rule:
    backward = cls.vjp if cls.backward is torch.autograd.Function.backward else cls.backward
    has_backward = backward is not torch.autograd.Function.backward
    return Rule.from_function(get_qualified_name(cls), backward if has_backward else cls.forward)


def _find_operator_call() -> Invocation | None:
    """The generated Function receives the arguments in a private encoding, so read those of its caller."""
    for frame in iterate_frames():
        if frame.f_code.co_name == "autograd_impl":
            variables = frame.f_locals
            operator = variables["op"]
            backward = _find_operator_backward(variables["Generated"])
            if backward is None or get_package(getattr(backward, "__module__", "")) in FRAMEWORK_PACKAGES:
                return None
            rule = Rule.from_function(operator.name(), backward)
            return Invocation(rule, operator, variables["args"], variables["keyword_only_args"])
    return None


def _find_operator_backward(generated: Any) -> Any:
    """The function that was given to `register_autograd`."""
    function = generated.backward
    while True:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        if "info" in cells:
            return cells["info"].cell_contents._backward_fn
        function = cells["orig_backward"].cell_contents  # the wrapper for lists of tensors


def _flatten_arguments(call: Invocation) -> list[tuple[Any, bool]]:
    """Each leaf, and whether autograd tracks it. A Function does not track tensors inside containers."""
    tracks_nested = not isinstance(call.function, type)
    leaves = []
    for argument in itertools.chain(call.args, call.kwargs.values()):
        if isinstance(argument, torch.Tensor) or type(argument) in (int, float, bool):
            leaves.append((argument, True))
        else:
            leaves += [(leaf, tracks_nested) for leaf in pytree.tree_leaves(argument)]
    return leaves


def _copy_call(call: Invocation, differentiated: list[int]) -> Callable[[], Any]:
    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return StoredTensor.from_tensor(leaf)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    with bypass_modes():
        arguments = pytree.tree_map(copy_leaf, (call.args, call.kwargs))
        leaves = pytree.tree_leaves(arguments)
        if any(leaves[index].has_nan() for index in differentiated):
            raise UnrecordableError("its arguments contained NaN")
    device_types = {leaves[index].device.type for index in differentiated}
    enabled = filter(torch.is_autocast_enabled, filter(torch.amp.is_autocast_available, device_types))
    autocast = {device_type: torch.get_autocast_dtype(device_type) for device_type in enabled}
    stored = StoredCall(call.rule, call.function, arguments, differentiated, autocast)
    return lambda: import_module("derivs.auditing.torch_replay").load_replay(stored)


def _describe_caller() -> str:
    """The path of the calling `nn.Module` within the outermost one, or else the calling function."""
    module_call = torch.nn.Module._call_impl.__code__
    modules = [frame.f_locals["self"] for frame in iterate_frames() if frame.f_code is module_call]
    if not modules:
        return describe_calling_function()
    innermost = modules[0]
    for root in reversed(modules[1:]):
        for path, module in root.named_modules():
            if module is innermost and path:
                return f"{type(root).__name__}.{path} ({type(innermost).__name__})"
    return type(innermost).__name__
