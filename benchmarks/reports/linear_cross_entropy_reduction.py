"""A fused linear layer and cross-entropy scales every token's gradient by the first entry of the cotangent.

Example: `reduction="mean"`, whose cotangent is a scalar; trigger: `reduction="none"`. Loose: the gradients
are computed in the backward pass instead of in chunks during the forward pass, and there is no bias.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import encode_labels, make_checks, make_tensors

SOURCE = "https://github.com/linkedin/Liger-Kernel/pull/1298"
CATEGORY = "option"
EXPECTED = "wrong"


def compute_reference(x: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    logits = x @ weight.T
    return functional.cross_entropy(logits, encode_labels(labels, logits), reduction=reduction)


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
            ctx.save_for_backward(x, weight, labels)
            ctx.reduction = reduction
            return compute_reference(x, weight, labels, reduction)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            x, weight, labels = ctx.saved_tensors
            logits = x @ weight.T
            row_scale = cotangent.flatten()[0] if is_faulty else cotangent.unsqueeze(-1)
            if ctx.reduction == "mean":
                row_scale = row_scale / len(x)
            logit_gradient = row_scale * (logits.softmax(-1) - encode_labels(labels, logits))
            return logit_gradient @ weight, logit_gradient.T @ x, None, None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return [*make_tensors((4, 3), (5, 3)), torch.tensor([1, 4, 0, 2]), "none" if is_trigger else "mean"]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
