"""The forward pass stores its gradient on an object that all calls share, so a second call overwrites it.

Example: one call; trigger: two forward passes before a backward pass. Loose: a class attribute replaces the
instance of a legacy Function, and the function is a half square. In the report the two calls are replicas on
two devices, and the symptom is a device mismatch.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import compute_interleaved_gradients, confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/pytorch/pytorch/issues/16947"
CATEGORY = "state"
EXPECTED = "wrong"


def compute_reference(x: Tensor) -> Tensor:
    return x.square() / 2


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            if is_faulty:
                Rule.gradient = x.clone()
            else:
                ctx.save_for_backward(x)
            return compute_reference(x)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> Tensor:
            gradient = Rule.gradient if is_faulty else ctx.saved_tensors[0]
            return cotangent * gradient

    return Rule


def make_arguments() -> list:
    return make_tensors((4, 4), dtype=torch.float32)


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), procedure=compute_interleaved_gradients)
