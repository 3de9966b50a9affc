"""The backward pass of cross-entropy writes its gradient into the saved logits, with no version increment.

Example: one loss; trigger: a second loss on the same logits. Loose: a write through `.data` replaces the
store of a Triton kernel, and there is no ignored label.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import compute_shared_input_gradients, confirm_fault
from benchmarks.report_tools import encode_labels, make_checks, make_tensors

SOURCE = "https://github.com/unslothai/unsloth/issues/5002"
CATEGORY = "state"
EXPECTED = "wrong"


def compute_reference(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, encode_labels(labels, logits), reduction="none")


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
            ctx.save_for_backward(logits, labels)
            return compute_reference(logits, labels)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            logits, labels = ctx.saved_tensors
            gradient = cotangent.unsqueeze(-1) * (logits.softmax(-1) - encode_labels(labels, logits))
            return logits.data.copy_(gradient) if is_faulty else gradient, None

    return Rule


def make_arguments() -> list:
    return [*make_tensors((4, 7), dtype=torch.float32), torch.tensor([6, 0, 3, 3])]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), procedure=compute_shared_input_gradients)
