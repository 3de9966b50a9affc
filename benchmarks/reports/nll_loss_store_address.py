"""An ignored row stores its zero gradient at `row * class_count + ignore_index`, which is in another row.

Example: 4 classes, `ignore_index=4` and no ignored label; trigger: an ignored label before a row of class 0.
Loose: the ignored row always wins the race, stores outside the buffer are dropped, and the reduction is a
sum.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/flagos-ai/FlagGems/issues/5025"
CATEGORY = "index"
EXPECTED = "wrong"


def compute_reference(log_probabilities: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    return functional.nll_loss(log_probabilities, labels, ignore_index=ignore_index, reduction="sum")


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, log_probabilities: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
            ctx.save_for_backward(log_probabilities, labels)
            ctx.ignore_index = ignore_index
            return compute_reference(log_probabilities, labels, ignore_index)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            log_probabilities, labels = ctx.saved_tensors
            gradient = cotangent.new_zeros(log_probabilities.numel())
            addresses = torch.arange(len(labels)) * log_probabilities.shape[-1] + labels
            is_ignored = labels == ctx.ignore_index
            gradient[addresses[~is_ignored]] = -cotangent
            if is_faulty:
                gradient[addresses[is_ignored & (addresses >= 0) & (addresses < len(gradient))]] = 0
            return gradient.view(log_probabilities.shape), None, None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return [*make_tensors((6, 4)), torch.tensor([2, 4 if is_trigger else 1, 0, 3, 1, 2]), 4]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
