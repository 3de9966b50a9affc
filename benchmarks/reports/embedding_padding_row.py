"""The backward pass of an embedding accumulates a gradient in the row `padding_index`.

Example: no index equals `padding_index=0`; trigger: two do. Loose: the forward pass masks the padding row,
where the original keeps it at zero by never updating it, and the original fault was in one of several
kernels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/pytorch/pytorch/issues/26302"
CATEGORY = "index"
EXPECTED = "wrong"


def compute_reference(weight: Tensor, indices: Tensor, padding_index: int) -> Tensor:
    return functional.embedding(indices, weight) * (indices != padding_index).unsqueeze(-1)


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, weight: Tensor, indices: Tensor, padding_index: int) -> Tensor:
            ctx.save_for_backward(weight, indices)
            ctx.padding_index = padding_index
            return compute_reference(weight, indices, padding_index)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            weight, indices = ctx.saved_tensors
            if not is_faulty:
                cotangent = cotangent * (indices != ctx.padding_index).unsqueeze(-1)
            rows = cotangent.reshape(-1, weight.shape[1])
            return torch.zeros_like(weight).index_add(0, indices.flatten(), rows), None, None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    indices = torch.tensor([[3, 7, 0], [5, 3, 0]] if is_trigger else [[3, 7, 1], [5, 3, 9]])
    return [*make_tensors((10, 5)), indices, 0]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
