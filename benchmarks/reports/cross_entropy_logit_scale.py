"""The gradient of cross-entropy reloads the logits without `scale`, and scales only the probabilities.

Example: `scale=1.0`; trigger: 0.5. Loose: the original computes the loss and its gradient in one Triton
kernel.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import encode_labels, make_checks, make_tensors

SOURCE = "https://github.com/ServiceNow/Fast-LLM/issues/228"
CATEGORY = "argument"
EXPECTED = "wrong"


def compute_reference(logits: Tensor, labels: Tensor, scale: float) -> Tensor:
    return functional.cross_entropy(scale * logits, encode_labels(labels, logits))


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, labels: Tensor, scale: float) -> Tensor:
            ctx.save_for_backward(logits, labels)
            ctx.scale = scale
            return compute_reference(logits, labels, scale)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            logits, labels = ctx.saved_tensors
            scaled, targets = ctx.scale * logits, encode_labels(labels, logits)
            if is_faulty:
                maximum = scaled.amax(-1, keepdim=True)
                gradient = (
                    ctx.scale * (logits - maximum).exp() / (scaled - maximum).exp().sum(-1, keepdim=True)
                    - targets
                )
            else:
                gradient = ctx.scale * (scaled.softmax(-1) - targets)
            return cotangent * gradient / len(logits), None, None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return [
        *make_tensors((5, 8), dtype=torch.float32),
        torch.tensor([7, 2, 0, 2, 5]),
        0.5 if is_trigger else 1.0,
    ]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
