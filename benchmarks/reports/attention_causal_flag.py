"""The backward pass of attention visits only the lower triangle of the scores, whatever `is_causal` is.

Example: `is_causal=True`; trigger: False. Loose: the report gives the symptom, and the cause is inferred from
it. There is one head and no scale.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import compute_attention_gradients, make_checks, make_tensors

SOURCE = "https://github.com/triton-lang/triton/issues/5660"
CATEGORY = "option"
EXPECTED = "wrong"


def compute_weights(query: Tensor, key: Tensor, is_causal: bool) -> Tensor:
    scores = query @ key.T
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1)


def compute_reference(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    return compute_weights(query, key, is_causal) @ value


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
            ctx.save_for_backward(query, key, value)
            ctx.is_causal = is_causal
            return compute_reference(query, key, value, is_causal)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            query, key, value = ctx.saved_tensors
            weights = compute_weights(query, key, ctx.is_causal)
            weights = weights.tril() if is_faulty else weights
            return *compute_attention_gradients(weights, query, key, value, cotangent), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    return [*make_tensors((6, 4), (6, 4), (6, 4)), not is_trigger]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
