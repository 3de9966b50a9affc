"""The backward pass of sparsemax squeezes every axis of size 1 from the support size, not only the last.

The quotient then broadcasts across the batch. Example: shape (3, 4, 5), as in the project's tests; trigger:
shape (3, 1, 5). Loose: the normalized axis is always the last.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/deep-spin/entmax/issues/13"
CATEGORY = "shape"
EXPECTED = "wrong"


def compute_reference(x: Tensor) -> Tensor:
    shifted = x - x.detach().amax(-1, keepdim=True)
    ranks = torch.arange(1, x.shape[-1] + 1)
    thresholds = (shifted.sort(-1, descending=True).values.cumsum(-1) - 1) / ranks
    return (shifted - thresholds.amax(-1, keepdim=True)).relu()


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x)
            return compute_reference(x)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> Tensor:
            support = compute_reference(*ctx.saved_tensors) > 0
            support_size = support.sum(-1, keepdim=True)
            support_size = support_size.squeeze() if is_faulty else support_size.squeeze(-1)
            mean = (cotangent * support).sum(-1) / support_size
            return support * (cotangent - mean.unsqueeze(-1))

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return make_tensors((3, 1 if is_trigger else 4, 5))


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
