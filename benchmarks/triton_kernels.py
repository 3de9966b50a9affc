"""Triton kernels with custom backward passes. With TRITON_INTERPRET=1 they run on a CPU."""

import torch
import triton
import triton.language as tl

TILE = 32


@triton.jit
def normalize_rows(x_pointer, weight_pointer, y_pointer, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0) * width + columns, columns < width
    x = tl.load(x_pointer + offsets, mask, 0.0).to(tl.float32)
    weight = tl.load(weight_pointer + columns, mask, 0.0).to(tl.float32)
    y = x / tl.sqrt(tl.sum(x * x) / width + 1e-6) * weight
    tl.store(y_pointer + offsets, y.to(y_pointer.dtype.element_ty), mask)


@triton.jit
def differentiate_rows(
    x_pointer, weight_pointer, u_pointer, dx_pointer, dw_pointer, width, factor, BLOCK: tl.constexpr
):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0) * width + columns, columns < width
    x = tl.load(x_pointer + offsets, mask, 0.0).to(tl.float32)
    u = tl.load(u_pointer + offsets, mask, 0.0).to(tl.float32)
    scaled = u * tl.load(weight_pointer + columns, mask, 0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x) / width + 1e-6)
    normalized = x * scale
    dx = factor * scale * (scaled - normalized * tl.sum(scaled * normalized) / width)
    tl.store(dx_pointer + offsets, dx.to(dx_pointer.dtype.element_ty), mask)
    tl.atomic_add(dw_pointer + columns, u * normalized, mask)


@triton.jit
def multiply_tiles(a_pointer, b_pointer, c_pointer, height, depth, width, TILE: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        inner = start + tl.arange(0, TILE)
        a = tl.load(
            a_pointer + rows * depth + inner[None, :], (rows < height) & (inner[None, :] < depth), 0.0
        )
        b = tl.load(
            b_pointer + inner[:, None] * width + columns, (inner[:, None] < depth) & (columns < width), 0.0
        )
        total += tl.dot(a, b)  # TF32 for float32 operands
    tl.store(
        c_pointer + rows * width + columns,
        total.to(c_pointer.dtype.element_ty),
        (rows < height) & (columns < width),
    )


def compute_rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def make_rms_norm(factor):
    """RMSNorm, whose weight gradient uses atomic additions. `factor` multiplies the gradient of x."""

    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            assert weight.shape == x.shape[1:]
            x, weight = x.contiguous(), weight.contiguous()
            ctx.save_for_backward(x, weight)
            y, width = torch.empty_like(x), x.shape[1]
            normalize_rows[(len(x),)](x, weight, y, width, triton.next_power_of_2(width))
            return y

        @staticmethod
        def backward(ctx, cotangent):
            x, weight = ctx.saved_tensors
            dx, dw, width = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32), x.shape[1]
            block = triton.next_power_of_2(width)
            differentiate_rows[(len(x),)](x, weight, cotangent.contiguous(), dx, dw, width, factor, block)
            return dx, dw.to(weight.dtype)

    return RmsNorm


def multiply_matrices(a, b):
    assert a.shape[1] == b.shape[0]
    c = a.new_empty(len(a), b.shape[1])
    grid = triton.cdiv(len(a), TILE), triton.cdiv(b.shape[1], TILE)
    multiply_tiles[grid](a.contiguous(), b.contiguous(), c, *a.shape, b.shape[1], TILE)
    return c


def make_matrix_product(factor):
    """A tiled matrix product. `factor` multiplies the gradient of the left operand."""

    class MatrixProduct(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return multiply_matrices(a, b)

        @staticmethod
        def backward(ctx, cotangent):
            a, b = ctx.saved_tensors
            return factor * multiply_matrices(cotangent, b.T), multiply_matrices(a.T, cotangent)

    return MatrixProduct
