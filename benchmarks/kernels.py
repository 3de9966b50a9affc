"""Check Triton kernels and PyTorch's fused operators on a CUDA GPU, correct and with a 3% error."""

import sys
import time
from functools import partial

import torch
from torch.nn import functional

import derivs
from benchmarks import triton_kernels as kernels

ERROR_FACTOR = 1.03


def make_scaled(operator, factor):
    """The operator, with the gradient of its first argument multiplied by `factor`."""

    class ScaleGradient(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, cotangent: factor * cotangent)

    return lambda x, *others: operator(ScaleGradient.apply(x), *others)


def attend(*operands):
    return functional.scaled_dot_product_attention(*operands, is_causal=True)


def normalize_layer(x, weight):
    return functional.layer_norm(x, weight.shape, weight)


def list_cases():
    """Each is a name, a function from the factor to the rule, the shapes, the dtype and the reference."""
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        yield "Triton RMSNorm", kernels.make_rms_norm, [(64, 128), (128,)], dtype, None
        yield "Triton RMSNorm", kernels.make_rms_norm, [(64, 128), (128,)], dtype, kernels.compute_rms_norm
        yield "Triton product", kernels.make_matrix_product, [(64, 96), (96, 64)], dtype, None
        yield "Triton product", kernels.make_matrix_product, [(64, 96), (96, 64)], dtype, torch.matmul
        yield "attention", partial(make_scaled, attend), [(2, 2, 32, 32)] * 3, dtype, None
        yield "layer norm", partial(make_scaled, normalize_layer), [(64, 64), (64,)], dtype, None
    for reference in (None, kernels.compute_rms_norm):
        yield "Triton RMSNorm", kernels.make_rms_norm, [(4096, 4096), (4096,)], torch.bfloat16, reference


def main() -> bool:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")  # TF32, as in most training scripts
    has_failed = False
    print("| Rule | Shape | dtype | `reference=` | Correct | Wrong |\n|---|---|---|---|---|---|")
    for name, make_rule, shapes, dtype, reference in list_cases():
        if len(sys.argv) > 1 and sys.argv[1] not in f"{name} {shapes[0]} {dtype}":
            continue
        args = [torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True) for shape in shapes]
        cells = []
        for factor, expected in ((1.0, "verified"), (ERROR_FACTOR, "wrong")):
            start = time.perf_counter()
            report = derivs.check_rule(make_rule(factor), *args, reference=reference)
            cells.append(f"{report.verdict} in {time.perf_counter() - start:.1f} s")
            if report.verdict != expected:
                has_failed = True
                print(f"expected {expected}:\n{report!s:.700}", file=sys.stderr)
        print(
            f"| {name} | {shapes[0]} | {dtype} | {'yes' if reference else 'no'} | {' | '.join(cells)} |",
            flush=True,
        )
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
