"""Keep PyTorch kernels inside their memory at varied calls."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode  # the import that PyTorch's manual documents

from derivs.checker.sampling import memory

_ALLOCATIONS = ("empty", "zeros", "ones", "full", "clone", "_to_copy")


def check_attention_shapes() -> AbstractContextManager[Any]:
    """The fused attention kernels do not check that keys and values have equal lengths. MATH does."""
    return sdpa_kernel(SDPBackend.MATH)


class PaddedAllocations(TorchDispatchMode):
    """Moves each new tensor into a padded buffer. Uninitialized floats become NaN."""

    def __init__(self, front_padding: int) -> None:
        super().__init__()
        self._front_padding = front_padding

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        is_allocation = function.namespace == "aten" and any(word in name for word in _ALLOCATIONS)
        if not (is_allocation and memory.has_strides(result) and result.numel()) or "out" in (kwargs or {}):
            return result
        if "empty" in name and result.is_floating_point():
            result.fill_(torch.nan)
        return memory.copy_padded(result, front_padding=self._front_padding)
