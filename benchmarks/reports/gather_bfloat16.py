"""The backward pass of a gather accumulates repeated indices in bfloat16 instead of float32.

Example: 6 indices, one of them repeated; trigger: 1,024 copies of one index and a cotangent of ones. Loose:
whole rows are gathered, and a sequential loop replaces atomic additions.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import compute_sum_gradients, confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/flagos-ai/FlagGems/pull/4295"
CATEGORY = "precision"
EXPECTED = "unstable"


def compute_reference(x: Tensor, indices: Tensor) -> Tensor:
    return x.index_select(0, indices)


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, indices: Tensor) -> Tensor:
            ctx.save_for_backward(x, indices)
            return compute_reference(x, indices)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            x, indices = ctx.saved_tensors
            if is_faulty:
                gradient = torch.zeros_like(x)
                for index, row in zip(indices, cotangent, strict=True):
                    gradient[index] += row
                return gradient, None
            dtype = torch.promote_types(x.dtype, torch.float32)
            return torch.zeros_like(x, dtype=dtype).index_add(0, indices, cotangent.to(dtype)).to(
                x.dtype
            ), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    indices = torch.tensor([2] * 1024 if is_trigger else [2, 7, 0, 2, 5, 4])
    return [*make_tensors((8, 3), dtype=torch.bfloat16), indices]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(
        make_rule,
        compute_reference,
        make_arguments(),
        make_arguments(is_trigger=True),
        procedure=compute_sum_gradients,
    )
