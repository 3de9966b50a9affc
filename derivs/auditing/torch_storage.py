"""Copy tensors to host memory without any effect on the program, and restore them."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import _functorch

from derivs.auditing.recorder import UnrecordableError


@contextmanager
def bypass_modes() -> Iterator[None]:
    """Hide operators from `torch.func` and from modes, such as selective checkpointing, that count them."""
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def is_differentiated(tensor: torch.Tensor) -> bool:
    """Whether autograd, or any level of `torch.func`, needs the gradient of this tensor."""
    while not tensor.requires_grad and _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.requires_grad


def _unwrap_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor inside the wrappers of `torch.func`. Under `vmap`, the first of the batch."""
    if not _functorch.is_functorch_wrapped_tensor(tensor):
        return tensor.detach()
    inner = _unwrap_tensor(_functorch.get_unwrapped(tensor))
    return (
        inner.select(_functorch.maybe_get_bdim(tensor), 0) if _functorch.is_batchedtensor(tensor) else inner
    )


def _get_storage_span(tensor: torch.Tensor) -> int:
    """The number of elements from the first one to the last, gaps included."""
    if tensor.layout is not torch.strided or not tensor.numel():
        return tensor.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def count_bytes(tensor: torch.Tensor) -> int:
    if tensor.is_nested or tensor.layout is not torch.strided:
        return (tensor._nnz() if tensor.is_sparse else tensor.numel()) * tensor.element_size()
    is_wrapped = _functorch.is_functorch_wrapped_tensor(tensor)
    return int(tensor.numel() if is_wrapped else _get_storage_span(tensor)) * tensor.element_size()


@dataclass(frozen=True)
class StoredTensor:
    """`geometry` is the shape and strides with which to view `values`, if they are a copy of the storage."""

    values: torch.Tensor
    geometry: tuple[Any, Any] | None
    device: torch.device
    original: weakref.ref[torch.Tensor]

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor) -> "StoredTensor":
        """Must run inside `bypass_modes`."""
        has_own_dispatch = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if has_own_dispatch or tensor.is_meta or tensor.is_nested:
            kind = "meta tensor" if tensor.is_meta else "nested tensor" if tensor.is_nested else None
            raise UnrecordableError(f"it received a {kind or type(tensor).__name__}")
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            raise UnrecordableError("it was called during the capture of a CUDA graph")
        values, geometry = _unwrap_tensor(tensor).resolve_conj().resolve_neg(), None
        if values.layout is torch.strided and not _functorch.is_functorch_wrapped_tensor(tensor):
            geometry = (values.shape, values.stride())
            values = values.as_strided((_get_storage_span(values),), (1,))
        return cls(values.to("cpu", copy=True), geometry, tensor.device, weakref.ref(tensor))

    def load_tensor(self, device: Any = None) -> torch.Tensor:
        values = self.values.to(device or self.device, copy=device is None)
        return values.as_strided(*self.geometry).detach() if self.geometry else values

    def has_nan(self) -> bool:
        return self.values.layout is torch.strided and bool(self.load_tensor("cpu").isnan().any())
