"""The backward pass of SwiGLU stores the gradient of every row in row 0.

It is right only for a single row, so the example already shows it; the report says that a correct gradient of
the row scale concealed it. Loose: the last row wins the race, the other rows are zero instead of
uninitialized, and gate and value are separate tensors.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/ByteDance-Seed/Triton-distributed/pull/185"
CATEGORY = "shape"
EXPECTED = "wrong"


def compute_sigmoid(x: Tensor) -> Tensor:
    """Return the sigmoid in a form whose derivative by autodiff does not cancel at large `x`."""
    return torch.where(x > 0, 1 - (-x).sigmoid(), x.sigmoid())


def compute_reference(gate: Tensor, value: Tensor, scale: Tensor) -> Tensor:
    return gate * compute_sigmoid(gate) * value * scale.unsqueeze(-1)


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, gate: Tensor, value: Tensor, scale: Tensor) -> Tensor:
            ctx.save_for_backward(gate, value, scale)
            return functional.silu(gate) * value * scale.unsqueeze(-1)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            gate, value, scale = ctx.saved_tensors
            sigmoid = compute_sigmoid(gate)
            scaled, activation = cotangent * scale.unsqueeze(-1), gate * sigmoid
            gradients = [
                scaled * value * sigmoid * (1 + gate * compute_sigmoid(-gate)),
                scaled * activation,
            ]
            if is_faulty:
                gradients = [
                    torch.cat([gradient[-1:], torch.zeros_like(gradient[1:])]) for gradient in gradients
                ]
            return *gradients, (cotangent * activation * value).sum(-1)

    return Rule


def make_arguments() -> list:
    return make_tensors((4, 6), (4, 6), (4,))


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments())
