"""The backward pass of batch normalization treats the inverse standard deviation as a variance.

The two agree only at variance 1, so the standard normal example already shows a moderate error. Loose: the
input has two axes, there is no bias, and the backward pass recomputes the statistics.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/flagos-ai/FlagGems/issues/5222"
CATEGORY = "formula"
EXPECTED = "wrong"


EPSILON = 1e-5  # PyTorch's default for batch normalization.


def compute_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    centered = x - x.mean(0)
    return centered, (centered.square().mean(0) + EPSILON).rsqrt()


def compute_reference(x: Tensor, weight: Tensor) -> Tensor:
    centered, inverse_deviation = compute_statistics(x)
    return centered * inverse_deviation * weight


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
            ctx.save_for_backward(x, weight)
            return compute_reference(x, weight)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            x, weight = ctx.saved_tensors
            centered, statistic = compute_statistics(x)
            inverse_deviation = (statistic + EPSILON).rsqrt() if is_faulty else statistic
            normalized, scaled = centered * inverse_deviation, cotangent * weight
            x_gradient = inverse_deviation * (
                scaled - scaled.mean(0) - normalized * (scaled * normalized).mean(0)
            )
            return x_gradient, (cotangent * normalized).sum(0)

    return Rule


def make_arguments() -> list:
    return make_tensors((32, 4), (4,), dtype=torch.float32)


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments())
