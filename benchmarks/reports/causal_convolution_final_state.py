"""A causal convolution routes the final state's cotangent as if the sequence were as long as the state.

With a shorter sequence the slots are shifted, and the initial state loses its term. Example: 8 tokens and a
filter of width 4; trigger: 2 tokens. Loose: there is no batch axis or activation, and the state omits the
oldest slot, which the filter never reads.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/fla-org/flash-linear-attention/issues/1140"
CATEGORY = "shape"
EXPECTED = "wrong"


def compute_reference(x: Tensor, state: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    history = torch.cat([state, x])
    return (history.unfold(0, len(weight), 1) * weight.T).sum(-1), history[len(x) :].clone()


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, state: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
            ctx.save_for_backward(x, state, weight)
            return compute_reference(x, state, weight)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor, state_cotangent: Tensor) -> tuple:
            x, state, weight = ctx.saved_tensors
            history, width = torch.cat([state, x]), len(weight)
            weight_gradient = (history.unfold(0, width, 1) * cotangent.unsqueeze(-1)).sum(0).T
            history_gradient = sum(
                functional.pad(cotangent * weight[tap], (0, 0, tap, width - 1 - tap)) for tap in range(width)
            ).sum_to_size(history.shape)
            start = max(len(x), len(state)) if is_faulty else len(x)
            history_gradient = history_gradient + functional.pad(
                state_cotangent[: len(history) - start], (0, 0, start, 0)
            )
            return history_gradient[len(state) :], history_gradient[: len(state)], weight_gradient

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return make_tensors((2 if is_trigger else 8, 5), (3, 5), (4, 5))


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
