"""The backward kernel of a custom operator reads both cotangents with the row stride of a contiguous input.

Example: contiguous cotangents; trigger: the outputs are concatenated, which doubles the row stride. Loose:
`as_strided` replaces the pointer arithmetic of a Triton kernel.
"""

from typing import Any

import torch
from torch import Tensor

from benchmarks.report_labels import compute_concatenated_gradients, confirm_fault
from benchmarks.report_tools import make_checks, make_tensors

SOURCE = "https://github.com/pytorch/pytorch/issues/194719"
CATEGORY = "layout"
EXPECTED = "wrong"


def compute_reference(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return 2 * x * weight, 3 * x * weight


def make_rule(is_faulty: bool) -> torch.library.CustomOpDef:
    def save_inputs(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.save_for_backward(*inputs)

    def compute_backward(ctx: Any, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        if is_faulty:
            first, second = (item.as_strided(item.shape, (item.shape[1], 1)) for item in (first, second))
        product_gradient = 2 * first + 3 * second
        return product_gradient * weight, (product_gradient * x).sum_to_size(weight.shape)

    name = "reports::scale_twice_faulty" if is_faulty else "reports::scale_twice"
    operator = torch.library.custom_op(name, compute_reference, mutates_args=())
    operator.register_autograd(compute_backward, setup_context=save_inputs)
    return operator


def make_arguments() -> list:
    return make_tensors((2, 4), (4,))


check_faulty, check_corrected = make_checks(make_rule, make_arguments)


def confirm_label() -> None:
    confirm_fault(make_rule, compute_reference, make_arguments(), procedure=compute_concatenated_gradients)
