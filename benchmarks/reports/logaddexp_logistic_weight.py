"""The gradient of logaddexp is `1 / (1 + exp(y - x))`, whose own derivative is NaN once `exp` overflows.

Example: first derivatives at standard normal inputs; trigger: second derivatives where the inputs differ by
800. Loose: a Function replaces the built-in derivative formula, and forward mode is omitted.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import compute_second_derivatives, confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/pytorch/pytorch/pull/196787"
CATEGORY = "second_order"
EXPECTED = "unstable"


def compute_reference(x: Tensor, y: Tensor) -> Tensor:
    maximum = torch.maximum(x, y).detach()
    return maximum + ((x - maximum).exp() + (y - maximum).exp()).log()


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
            ctx.save_for_backward(x, y)
            return torch.logaddexp(x, y)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            x, y = ctx.saved_tensors
            if is_faulty:
                return cotangent / (1 + (y - x).exp()), cotangent / (1 + (x - y).exp())
            return cotangent * (x - y).sigmoid(), cotangent * (y - x).sigmoid()

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    x, y = make_tensors((5,), (5,))
    return [x, (y.detach() + 800).requires_grad_() if is_trigger else y]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(
        make_rule,
        compute_reference,
        make_arguments(),
        make_arguments(is_trigger=True),
        procedure=compute_second_derivatives,
    )
