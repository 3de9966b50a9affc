"""The backward pass of SSIM reads the saved image as if it were contiguous.

Example: a contiguous image; trigger: a permuted one. Loose: the report gives the symptom, and the cause is
inferred from it. Only the luminance term is kept, with a window of one pixel.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/MrNeRF/optimized-fused-ssim/issues/1"
CATEGORY = "layout"
EXPECTED = "wrong"


LUMINANCE_CONSTANT = 0.01**2  # SSIM's C1 for a data range of 1.


def compute_reference(image: Tensor, target: Tensor) -> Tensor:
    return ((2 * image * target + LUMINANCE_CONSTANT) / (image**2 + target**2 + LUMINANCE_CONSTANT)).mean()


def make_rule(is_faulty: bool) -> type[torch.autograd.Function]:
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, image: Tensor, target: Tensor) -> Tensor:
            ctx.save_for_backward(image, target)
            return compute_reference(image, target)

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> tuple:
            image, target = ctx.saved_tensors
            if is_faulty:
                image = image.as_strided(image.shape, torch.empty(image.shape).stride())
            denominator = image**2 + target**2 + LUMINANCE_CONSTANT
            similarity = (2 * image * target + LUMINANCE_CONSTANT) / denominator
            return cotangent * 2 * (target - image * similarity) / denominator / similarity.numel(), None

    return Rule


def make_arguments(is_trigger: bool = False) -> list:
    image, target = (
        tensor.detach().sigmoid() for tensor in make_tensors((1, 3, 4, 5), (1, 3, 4, 5), dtype=torch.float32)
    )
    if is_trigger:
        image = image.transpose(1, 3).contiguous().transpose(1, 3)
    return [image.requires_grad_(), target]


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), make_arguments(is_trigger=True))
