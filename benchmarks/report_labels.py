"""Confirm the label of a re-created bug report against float64 autodiff of a plain implementation.

Nothing here calls `derivs`. A procedure is a function `(function, arguments) -> list of tensors` that runs
forward and backward passes in one particular order.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from benchmarks.report_tools import make_tensors

# The accepted error, in units of `estimate_rounding_error`. A float32 or float64 rule rounds at each of a few
# dozen operations; a bfloat16 rule computes in float32 and rounds once.
MAX_ERROR = {torch.float64: 32, torch.float32: 32, torch.bfloat16: 1}
# A fault exceeds the accepted error by this factor, so that no label depends on the value of MAX_ERROR.
MIN_FAULT_RATIO = 20
# From nearly linear to saturated: exp overflows float32 at 89 and float64 at 710.
INPUT_SCALES = (1e-3, 0.1, 1.0, 10.0, 100.0, 1e3)
# Enough sign patterns that one of them changes each ill-conditioned difference.
PERTURBATION_COUNT = 4


def is_float_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def map_floats(transform: Callable[[Tensor], Tensor], arguments: Sequence) -> list:
    """Return `arguments` with each float tensor replaced by a transformed copy that is a leaf."""
    return [
        transform(item.detach().clone()).requires_grad_(item.requires_grad) if is_float_tensor(item) else item
        for item in arguments
    ]


def select_inputs(arguments: Sequence) -> list[Tensor]:
    return [item for item in arguments if is_float_tensor(item) and item.requires_grad]


def compute_outputs(function: Callable, arguments: Sequence) -> list[Tensor]:
    result = function(*arguments)
    return list(result) if isinstance(result, tuple) else [result]


def make_cotangents(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return cotangents whose values are representable in bfloat16, and so equal in every dtype."""
    cotangents = make_tensors(*(output.shape for output in outputs), seed=1, dtype=torch.bfloat16)
    return map_floats(lambda cotangent: cotangent.to(outputs[0].dtype), cotangents)


def backpropagate(outputs: Sequence[Tensor], arguments: Sequence, **options: bool) -> list[Tensor]:
    return list(torch.autograd.grad(outputs, select_inputs(arguments), make_cotangents(outputs), **options))


def compute_gradients(function: Callable, arguments: Sequence) -> list[Tensor]:
    return backpropagate(compute_outputs(function, arguments), arguments)


def compute_sum_gradients(function: Callable, arguments: Sequence) -> list[Tensor]:
    """Differentiate the sum of the outputs, whose cotangents are ones with stride 0."""
    total = sum(output.sum() for output in compute_outputs(function, arguments))
    return list(torch.autograd.grad(total, select_inputs(arguments)))


def compute_concatenated_gradients(function: Callable, arguments: Sequence) -> list[Tensor]:
    """Concatenate each output with zeros on its last axis, so that its cotangent is a strided view."""
    outputs = [torch.atleast_1d(output) for output in compute_outputs(function, arguments)]
    return backpropagate([torch.cat([output, torch.zeros_like(output)], -1) for output in outputs], arguments)


def compute_shared_input_gradients(function: Callable, arguments: Sequence) -> list[Tensor]:
    """Add a second loss, whose backward pass reads the inputs after the backward pass of `function`."""
    squares = [tensor.square() for tensor in select_inputs(arguments)]
    return backpropagate([*squares, *compute_outputs(function, arguments)], arguments)


def compute_interleaved_gradients(function: Callable, arguments: Sequence) -> list[Tensor]:
    """Run a second forward pass, at other inputs, before the backward pass of the first."""
    outputs = compute_outputs(function, arguments)
    compute_outputs(function, map_floats(lambda tensor: tensor / 2, arguments))
    return backpropagate(outputs, arguments)


def compute_second_derivatives(function: Callable, arguments: Sequence) -> list[Tensor]:
    """Differentiate the gradients with respect to the inputs and the cotangents."""
    outputs = compute_outputs(function, arguments)
    cotangents = make_cotangents(outputs)
    gradients = torch.autograd.grad(outputs, select_inputs(arguments), cotangents, create_graph=True)
    return backpropagate(gradients, [*arguments, *cotangents], materialize_grads=True)


PROCEDURES = (
    compute_outputs,
    compute_gradients,
    compute_sum_gradients,
    compute_concatenated_gradients,
    compute_shared_input_gradients,
    compute_interleaved_gradients,
    compute_second_derivatives,
)


def wrap_jax(function: Callable) -> Callable:
    """Return a JAX `function` as a PyTorch function whose derivatives of every order come from `jax.vjp`."""

    class Adapter(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
            ctx.save_for_backward(*inputs)
            with jax.enable_x64(True):
                outputs = function(*(jnp.asarray(tensor.detach().numpy()) for tensor in inputs))
            return tuple(torch.from_numpy(np.array(output)) for output in jax.tree.leaves(outputs))

        @staticmethod
        def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, ...]:
            input_count = len(ctx.saved_tensors)

            def compute_vjp(*arrays: jax.Array) -> tuple[jax.Array, ...]:
                _, pullback = jax.vjp(
                    lambda *inputs: jax.tree.leaves(function(*inputs)), *arrays[:input_count]
                )
                return pullback(list(arrays[input_count:]))

            return wrap_jax(compute_vjp)(*ctx.saved_tensors, *cotangents)

    return Adapter.apply


def convert_rule(rule: Any) -> Callable:
    """Return `rule` as a function of tensors."""
    if isinstance(rule, jax.custom_jvp | jax.custom_vjp):
        return wrap_jax(rule)
    return getattr(rule, "apply", rule)


def convert_arguments(arguments: Sequence) -> list:
    return [
        torch.tensor(np.asarray(item), requires_grad=True) if isinstance(item, jax.Array) else item
        for item in arguments
    ]


def get_dtype(arguments: Sequence) -> torch.dtype:
    return select_inputs(arguments)[0].dtype


def estimate_rounding_error(
    reference: Callable, procedure: Callable, arguments: Sequence, expected: Sequence[Tensor]
) -> list[float]:
    """Return, for each tensor in `expected`, the error that rounding the inputs and the result causes.

    Magnitudes below 1, the scale of the cotangents, count as 1: a saturated gradient may underflow.
    """
    epsilon = torch.finfo(get_dtype(arguments)).eps
    generator = torch.Generator().manual_seed(0)

    def perturb_tensor(tensor: Tensor) -> Tensor:
        signs = torch.randn(tensor.shape, generator=generator).sign().double()
        return tensor.double() * (1 + epsilon * signs)

    errors = [epsilon * max(1.0, tensor.abs().max().item()) for tensor in expected]
    for _ in range(PERTURBATION_COUNT):
        for index, perturbed in enumerate(procedure(reference, map_floats(perturb_tensor, arguments))):
            errors[index] = max(errors[index], (perturbed - expected[index]).abs().max().item())
    return errors


def measure_error(function: Callable, reference: Callable, procedure: Callable, arguments: Sequence) -> float:
    """Return the largest error of `function` over the accepted error; infinity for a non-finite result."""
    actual = procedure(function, map_floats(torch.clone, arguments))
    expected = procedure(reference, map_floats(Tensor.double, arguments))
    assert all(tensor.isfinite().all() for tensor in expected), f"non-finite reference: {procedure.__name__}"
    if not all(tensor.isfinite().all() for tensor in actual):
        return math.inf
    rounding_errors = estimate_rounding_error(reference, procedure, arguments, expected)
    return max(
        (actual_tensor - expected_tensor).abs().max().item() / (MAX_ERROR[get_dtype(arguments)] * error)
        for actual_tensor, expected_tensor, error in zip(actual, expected, rounding_errors, strict=True)
    )


def confirm_corrected(function: Callable, reference: Callable, arguments: Sequence) -> None:
    """Assert that `function` passes `gradcheck`, and is accurate in every procedure, dtype and scale."""
    torch.autograd.gradcheck(function, map_floats(Tensor.double, arguments))
    dtypes = {get_dtype(arguments), torch.float32, torch.float64}
    for dtype, scale in product(dtypes, INPUT_SCALES):
        scaled = map_floats(lambda tensor, dtype=dtype, scale=scale: (tensor * scale).to(dtype), arguments)
        if scale > 1 and not all(output.isfinite().all() for output in compute_outputs(reference, scaled)):
            continue  # The function's own value overflows dtype.
        for procedure in PROCEDURES:
            ratio = measure_error(function, reference, procedure, scaled)
            assert ratio <= 1, f"corrected rule: {ratio=:.3g} in {procedure.__name__}, {dtype=}, {scale=}"


def confirm_fault(
    make_rule: Callable,
    reference: Callable,
    example: Sequence,
    trigger: Sequence | None = None,
    procedure: Callable = compute_gradients,
) -> None:
    """Assert that the faulty rule has the right value and a wrong derivative, and the corrected rule neither.

    The fault must show when `procedure` runs on `trigger`, or on `example` if `trigger` is None. If either is
    given, the first derivative of the faulty rule must be right at `example`.
    """
    is_latent = trigger is not None or procedure is not compute_gradients
    calls = [convert_arguments(arguments) for arguments in (example, trigger) if arguments is not None]
    faulty, corrected = convert_rule(make_rule(True)), convert_rule(make_rule(False))
    for arguments in calls:
        confirm_corrected(corrected, reference, arguments)
        ratio = measure_error(faulty, reference, compute_outputs, arguments)
        assert ratio <= 1, f"faulty rule: {ratio=:.3g} in the forward pass"
    if is_latent:
        ratio = measure_error(faulty, reference, compute_gradients, calls[0])
        assert ratio <= 1, f"faulty rule: {ratio=:.3g} at the example"
    ratio = measure_error(faulty, reference, procedure, calls[-1])
    assert ratio >= MIN_FAULT_RATIO, f"faulty rule: {ratio=:.3g} at the trigger, below {MIN_FAULT_RATIO}"
