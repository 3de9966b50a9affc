"""PyTorch tensors and modules."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from derivs.checker.frontends.protocol import Converter
from derivs.checker.ir.torch_trace import (
    TorchTrace,
    allocate_like,
    copy_tensor,
    get_wide_dtype,
    has_distinct_elements,
)
from derivs.checker.ir.trace import Trace, TraceRequest


def to_numpy(value: Any) -> np.ndarray:
    if value.layout is not torch.strided:
        value = value.to_dense()
    if value.dtype is torch.bfloat16 or (value.itemsize == 1 and value.is_floating_point()):
        value = value.detach().float()
    try:
        return value.numpy(force=True)
    except RuntimeError:  # A ZeroTensor has no storage.
        return value.clone().numpy(force=True)


def get_number_kind(value: Any) -> str:
    if value.is_floating_point():
        return "f"
    return "c" if value.is_complex() else "" if value.dtype is torch.bool else "i"


def get_float_info(value: Any) -> Any:
    return torch.finfo(value.dtype)


def make_converter(example: Any, widen: bool) -> Converter:
    is_integer = get_number_kind(example) == "i"
    dtype = torch.float64 if is_integer else get_wide_dtype(example.dtype) if widen else example.dtype
    device, requires_grad = example.device, example.requires_grad
    if example.layout is torch.strided and not example.is_contiguous() and has_distinct_elements(example):
        return lambda x: allocate_like(example, dtype).copy_(torch.tensor(x)).requires_grad_(requires_grad)
    if device.type == "cpu" and dtype in (torch.float64, torch.complex128):
        return lambda x: torch.from_numpy(x.copy()).requires_grad_(requires_grad)
    return lambda x: torch.tensor(x, device=device).to(dtype).requires_grad_(requires_grad)


def copy_constant(value: Any, widen: bool) -> Any:
    return copy_tensor(value, get_wide_dtype(value.dtype) if widen else value.dtype)


def trace_function(request: TraceRequest) -> Trace:
    return TorchTrace(request)


@contextmanager
def isolate(reachable: Sequence[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        stack.enter_context(torch.random.fork_rng(devices, device_type="cuda"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        modules = [value for value in reachable if issubclass(type(value), torch.nn.Module)]
        for buffer in {buffer for module in modules for buffer in module.buffers()}:
            stack.callback(buffer.data.copy_, buffer.detach().clone())
        for module in {child for parent in modules for child in parent.modules()}:
            for name, buffer in module.named_buffers(recurse=False):
                stack.callback(setattr, module, name, buffer)
        tensors = {value for value in reachable if issubclass(type(value), torch.Tensor)}
        for tensor in tensors.union(*(module.parameters() for module in modules)):
            if tensor.is_leaf and tensor.requires_grad:
                stack.callback(setattr, tensor, "grad", tensor.grad)
                tensor.grad = None
        yield
