"""The forward pass of attention applies an optional mask, which the backward pass never receives.

Example: `mask=None`; trigger: a sliding window. Loose: the mask is a boolean tensor instead of a callable,
and the backward pass normalizes the weights again instead of reading a saved log-sum-exp.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import compute_attention_gradients, make_checks, make_tensors

SOURCE = "https://github.com/Dao-AILab/flash-attention/issues/2424"
CATEGORY = "option"
EXPECTED = "wrong"


def compute_weights(query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    scores = query @ key.T
    return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1)


def compute_reference(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    return compute_weights(query, key, mask) @ value


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
            ctx.save_for_backward(query, key, value, mask)
            return compute_reference(query, key, value, mask)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            query, key, value, mask = ctx.saved_tensors
            weights = compute_weights(query, key, None if is_faulty else mask)
            return *compute_attention_gradients(weights, query, key, value, cotangent), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    mask = torch.ones(6, 6, dtype=torch.bool).tril().triu(-2) if is_trigger else None
    return [*make_tensors((6, 4), (6, 4), (6, 4)), mask]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
