"""Arguments, checks and formulas that the re-created bug reports in `benchmarks/reports` share."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import derivs


def make_tensors(*shapes: tuple[int, ...], seed: int = 0, dtype: torch.dtype = torch.float64) -> list[Tensor]:
    """Return one standard normal tensor that requires a gradient for each of `shapes`."""
    generator = torch.Generator().manual_seed(seed)
    tensors = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    return [tensor.to(dtype).requires_grad_() for tensor in tensors]


def make_checks(make_rule: Callable, make_arguments: Callable) -> tuple[Callable, Callable]:
    """Return `check_faulty` and `check_corrected`, which run `check_rule` on the example with no options."""

    def check_version(is_faulty: bool) -> "derivs.Report":
        return derivs.check_rule(make_rule(is_faulty), *make_arguments())

    return partial(check_version, is_faulty=True), partial(check_version, is_faulty=False)


def encode_labels(labels: Tensor, logits: Tensor) -> Tensor:
    """Return `labels` as one-hot rows with the class count and the dtype of `logits`."""
    return torch.nn.functional.one_hot(labels, logits.shape[-1]).to(logits.dtype)


def compute_attention_gradients(
    weights: Tensor, query: Tensor, key: Tensor, value: Tensor, cotangent: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `query`, `key` and `value`, given the softmax `weights` of `query @ key.T`."""
    weight_gradient = cotangent @ value.T
    score_gradient = weights * (weight_gradient - (weights * weight_gradient).sum(-1, keepdim=True))
    return score_gradient @ key, score_gradient.T @ query, weights.T @ cotangent
