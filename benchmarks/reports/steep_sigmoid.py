"""The derivative of a steep sigmoid is a quotient of exponentials, which is inf / inf in float32.

Example: `slope=25` and inputs near 0; trigger: an input of -5. Loose: the forward pass is the sigmoid itself,
where the original is a step with this derivative as its surrogate gradient.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks

SOURCE = "https://github.com/jeshraghian/snntorch/issues/427"
CATEGORY = "precision"
EXPECTED = "unstable"


def compute_reference(x: Tensor, slope: float) -> Tensor:
    return (slope * x).sigmoid()


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, slope: float) -> Tensor:
            ctx.save_for_backward(x)
            ctx.slope = slope
            return compute_reference(x, slope)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            scaled = ctx.slope * ctx.saved_tensors[0]
            if is_faulty:
                exponential = (-scaled).exp()
                return cotangent * ctx.slope * exponential / (1 + exponential) ** 2, None
            # The two forms are equal. The first has an accurate derivative near 0, the second in the tails.
            central, tail = (1 - (scaled / 2).tanh().square()) / 4, scaled.sigmoid() * (-scaled).sigmoid()
            return cotangent * ctx.slope * torch.where(scaled.abs() < 1, central, tail), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return [torch.tensor([0.25, -0.1, 0.05, -5.0 if is_trigger else -0.5], requires_grad=True), 25.0]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
