"""The gradient of soft cross-entropy assumes that each row of targets sums to 1; the forward pass does not.

Example: targets from a softmax; trigger: rows that sum to 0.7. The report is a review comment, and the
callers there all normalize their targets. Loose: there is no position mask, and the gradient has its own
buffer.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/NVIDIA-NeMo/Automodel/pull/2428"
CATEGORY = "argument"
EXPECTED = "wrong"


def compute_reference(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits, targets)


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
            ctx.save_for_backward(logits, targets)
            return compute_reference(logits, targets)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            logits, targets = ctx.saved_tensors
            target_sum = 1 if is_faulty else targets.sum(-1, keepdim=True)
            return cotangent * (target_sum * logits.softmax(-1) - targets) / len(logits), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    logits, teacher_logits = make_tensors((4, 6), (4, 6), dtype=torch.float32)
    return [logits, teacher_logits.detach().softmax(-1) * (0.7 if is_trigger else 1.0)]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
