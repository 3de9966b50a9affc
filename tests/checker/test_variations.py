"""Faults that show only at another call than the example, and the policy for them."""

import ctypes
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivs
from derivs.checker.varying.size_patterns import describe_sizes

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:A claim inside a test")
QUICK = {"max_examples": 8}
SYMMETRIC = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 2.0]])


def draw_tensor(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)


def make_rule(forward, backward):
    """A Function from `forward(x, *others)` and `backward(cotangent, x, *others)`, the gradient for x."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, *others):
            ctx.save_for_backward(x)
            ctx.others = others
            return forward(x, *others)

        @staticmethod
        def backward(ctx, cotangent):
            return backward(cotangent, *ctx.saved_tensors, *ctx.others), *[None] * len(ctx.others)

    return Rule


def read_contiguously(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def compute_loss(logits, labels, ignore_index):
    return torch.nn.functional.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="sum")


def compute_loss_gradient(cotangent, logits, labels, ignore_index):
    return cotangent * (logits.softmax(-1) - (labels[:, None] == torch.arange(logits.shape[1])).double())


def sum_groups(x, offsets):
    return torch.stack([part.sum() for part in x.tensor_split(offsets[1:-1])])


def spread_over_groups(cotangent, x, offsets):
    starts = torch.zeros(len(x) + 1, dtype=torch.int64).index_fill(0, offsets[1:-1], 1)
    return cotangent[starts.cumsum(0)[:-1]]


def reduce_squares(x, reduction):
    return x.square().sum() if reduction == "sum" else x.square().mean()


class Reduction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, reduction="mean"):
        ctx.save_for_backward(x)
        return reduce_squares(x, reduction)

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent * ctx.saved_tensors[0] / ctx.saved_tensors[0].numel(), None


class SharedCache(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        SharedCache.cosine = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * SharedCache.cosine


class ConsumedCache(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.cosine = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, cotangent):
        return ctx.cosine.mul_(cotangent).clone()


class InPlaceDouble(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, is_declared):
        if is_declared == "yes":
            ctx.mark_dirty(x)
            return x.mul_(2)
        return x.data.mul_(2).clone()

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent, None


def compute_tiled_gradient(cotangent, x):
    return cotangent * x.cos() * (torch.arange(len(x)) < len(x) // 4 * 4)


TILED = make_rule(torch.sin, compute_tiled_gradient)
FAULTS = {
    "partial tile": (TILED, [draw_tensor(8)], "shapes", "len(x) is not a multiple of 4"),
    "second tile": (
        make_rule(torch.sin, lambda u, x: u * x.cos() * (torch.arange(len(x)) < 2**6)),
        [draw_tensor(3)],
        "shapes",
        "len(x) exceeds 64",
    ),
    "two sizes together": (
        make_rule(torch.sin, lambda u, x: u * x.cos() * (len(x) == 4 or x.shape[1] == 7)),
        [draw_tensor(4, 7)],
        "shapes",
        "x.shape[0] is ",
    ),
    "wrong axis of a square": (
        make_rule(lambda x: x.sin().mean(1), lambda u, x: u[:, None] * x.cos() / len(x)),
        [draw_tensor(3, 3)],
        "shapes",
        "x.shape[0] differs from x.shape[1]",
    ),
    "ignore_index": (
        make_rule(compute_loss, compute_loss_gradient),
        [draw_tensor(4, 5), torch.tensor([0, 3, 1, 4]), -100],
        "indices",
        "an entry of args[1] equals args[2]",
    ),
    "empty group": (
        make_rule(sum_groups, spread_over_groups),
        [draw_tensor(7), torch.tensor([0, 2, 5, 7])],
        "indices",
        "a group in args[1] is empty",
    ),
    "flag": (
        make_rule(lambda x, is_centered: x - is_centered * x.mean(), lambda u, x, is_centered: u),
        [draw_tensor(3), False],
        "flags",
        "args[1] is True",
    ),
    "flag and size together": (
        make_rule(
            lambda x, is_fast: x.sin(), lambda u, x, is_fast: u * x.cos() * (not is_fast or len(x) < 5)
        ),
        [draw_tensor(4), False],
        "shapes",
        "args[1] is True and len(x) exceeds 4",
    ),
    "omitted option": (Reduction, [draw_tensor(3)], "flags", "reduction is 'sum'"),
    "scale of 1": (
        make_rule(lambda x, scale: (scale * x).sin(), lambda u, x, scale: u * (scale * x).cos()),
        [draw_tensor(3), 1.0],
        "arguments",
        "args[1] is not 1",
    ),
    "cotangent strides": (
        make_rule(torch.sin, lambda u, x: read_contiguously(u) * x.cos()),
        [draw_tensor(3)],
        "layouts",
        "the cotangent is broadcast from one number",
    ),
    "input strides": (
        make_rule(torch.sin, lambda u, x: u * read_contiguously(x).cos()),
        [draw_tensor(3, 2)],
        "layouts",
        "x is transposed in memory",
    ),
    "shared cache": (SharedCache, [draw_tensor(3)], "state", "another forward pass runs"),
    "consumed cache": (ConsumedCache, [draw_tensor(3)], "state", "backward runs twice"),
    "overwritten input": (InPlaceDouble, [draw_tensor(3), "no"], "state", "other code reads x"),
    "overwritten cotangent": (
        make_rule(torch.sin, lambda u, x: u.data.mul_(x.detach().cos())),
        [draw_tensor(3)],
        "state",
        "other code reads the cotangent",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_check_rule_finds_and_reproduces_trigger(name):
    rule, args, variation, trigger = FAULTS[name]
    assert derivs.check_rule(rule, *args, vary=(), **QUICK).verdict == "verified"
    report = derivs.check_rule(rule, *args, **QUICK)
    assert report.verdict == "wrong", str(report)
    assert report.diagnosis.details["variation"] == variation
    assert f"The example itself passes. It fails only when {trigger}" in str(report)
    with pytest.raises(derivs.VerificationError, match="WRONG"):
        exec(report.reproduce, globals() | {"rule": rule})


def test_check_rule_accepts_declared_overwrite():
    report = derivs.check_rule(InPlaceDouble, draw_tensor(3), "yes", **QUICK)
    assert (report.verdict, report.assumptions) == ("verified", ())


def test_check_rule_shrinks_other_dimensions():
    rule = make_rule(torch.sin, lambda u, x: u * x.cos() * (torch.arange(x.shape[1]) < 6))
    assert derivs.check_rule(rule, draw_tensor(4, 5), **QUICK).counterexample[0].shape == (1, 7)


def test_check_rule_accepts_size_that_forward_pass_rejects():
    rule = make_rule(lambda x: x.view(-1, 4).sin().flatten(), compute_tiled_gradient)
    report = derivs.check_rule(rule, draw_tensor(8), vary="all", **QUICK)
    assert (report.verdict, report.assumptions) == ("verified", ())


ASSUMPTIONS = {
    "double backward is not correct": (
        make_rule(torch.sin, lambda u, x: u * x.detach().cos()),
        [draw_tensor(3)],
        "order",
    ),
    "double backward is not correct where an entry is 0": (
        make_rule(torch.cos, lambda u, x: -u * torch.where(x == 0, 0, x.sin())),
        [draw_tensor(3)],
        "order",
    ),
    "len(x) is 3": (make_rule(torch.mean, lambda u, x: u.expand_as(x) / 3), [draw_tensor(3)], "shapes"),
    "args[1] has no repeated index": (
        make_rule(lambda x, rows: x[rows], lambda u, x, rows: torch.zeros_like(x).index_put((rows,), u)),
        [draw_tensor(5), torch.tensor([4, 0, 2])],
        "indices",
    ),
    "args[1] is symmetric": (
        make_rule(lambda x, matrix: matrix @ x, lambda u, x, matrix: matrix @ u),
        [draw_tensor(3), torch.tensor(SYMMETRIC)],
        "arguments",
    ),
}


@pytest.mark.parametrize("assumption", ASSUMPTIONS)
def test_check_rule_reports_assumption_unless_vary_names_it(assumption):
    rule, args, variation = ASSUMPTIONS[assumption]
    report = pickle.loads(pickle.dumps(derivs.check_rule(rule, *args, **QUICK)))
    assert report.verdict == "verified", str(report)
    assert assumption in report.assumptions
    assert assumption in str(report) and assumption in report.to_dict()["assumptions"]
    assert derivs.claim_rule(rule, *args, vary=variation, **QUICK).check().verdict == "wrong"


def test_check_rule_does_not_blame_size_for_lost_structure():
    """Resizing redraws `inverse` apart from `order`, and at some small sizes they match by chance."""
    rule = make_rule(lambda x, order, inverse: x[order], lambda u, x, order, inverse: u[inverse])
    order = torch.tensor([2, 0, 3, 1])
    assert derivs.check_rule(rule, draw_tensor(4), order, order.argsort(), **QUICK).verdict == "verified"


def test_check_rule_does_not_blame_size_at_which_weights_cannot_sum_to_one():
    rule = make_rule(torch.dot, lambda u, x, weights: u.expand_as(x) / len(x))
    assert derivs.check_rule(rule, draw_tensor(4), torch.full((4,), 0.25).double(), **QUICK)


def test_check_rule_passes_only_valid_shapes_to_fused_attention():
    """The fused kernel reads outside its buffers if the keys and the values differ in length."""
    lengths = set()

    def attend(query, key, value):
        result = torch.nn.functional.scaled_dot_product_attention(query, key, value)
        lengths.add((key.shape[-2], value.shape[-2]))
        return result

    assert derivs.check_rule(
        attend, *(draw_tensor(1, 2, 3, 4, seed=n) for n in range(3)), vary="shapes", **QUICK
    )
    assert len(lengths) > 1 and all(key_length == value_length for key_length, value_length in lengths)


def test_check_treats_column_vectors_as_convention():
    def compute_gradient(theta, x, y):
        return 2 * np.sum((theta * x - y) * x) / len(x)

    x, y = np.random.default_rng(0).normal(size=(2, 5, 1))
    report = derivs.check(
        lambda theta, x, y: np.mean((theta * x - y) ** 2), compute_gradient, 0.5, x, y, **QUICK
    )
    assert report.verdict == "verified", str(report)


def test_check_rule_finds_dropped_index_in_jax():
    @jax.custom_vjp
    def sum_segments(data, segments):
        return jax.ops.segment_sum(data, segments, num_segments=3)

    sum_segments.defvjp(lambda data, ids: (sum_segments(data, ids), ids), lambda ids, u: (u[ids], None))
    report = derivs.check_rule(sum_segments, jnp.arange(4.0), jnp.array([0, 1, 1, 2]), **QUICK)
    assert report.verdict == "wrong"
    assert "contains -1, which the forward pass drops" in str(report)


def test_check_rule_does_not_blame_size_at_which_jax_clamps_index():
    rows = np.array([0, 2])

    @jax.custom_vjp
    def select_rows(x):
        return x[rows]

    select_rows.defvjp(lambda x: (x[rows], x), lambda x, u: (jnp.zeros_like(x).at[rows].add(u),))
    report = derivs.check_rule(select_rows, jnp.arange(3.0), vary="shapes", max_examples=1)
    assert (report.verdict, report.assumptions) == ("verified", ("no index is out of bounds",))


@pytest.mark.parametrize(("dtype", "expected"), [(torch.float32, "verified"), (torch.bfloat16, "unstable")])
def test_check_rule_finds_16_bit_accumulator(dtype, expected):
    def sum_rows(cotangent, bias, x):
        is_narrow = cotangent.dtype == torch.bfloat16
        return sum(cotangent.to(dtype if is_narrow else cotangent.dtype).unbind()).to(cotangent.dtype)

    bias, x = draw_tensor(2).detach().bfloat16().requires_grad_(), draw_tensor(4, 2).detach().bfloat16()
    assert (
        derivs.check_rule(make_rule(torch.add, sum_rows), bias, x, vary="shapes", **QUICK).verdict == expected
    )


def test_check_rule_keeps_opaque_kernel_inside_padded_buffers():
    """The kernel copies whole tiles of 8 entries, so at other lengths it reads and writes past the end."""
    calls = []

    def copy_tiles(source, labels):
        result = torch.empty_like(source)
        byte_count = -(-source.numel() // 8) * 8 * source.itemsize
        capacity = min(each.untyped_storage().nbytes() for each in (source, result))
        calls.append((source.shape, byte_count <= capacity, int(labels.min()), int(labels.max())))
        ctypes.memmove(result.data_ptr(), source.data_ptr(), min(byte_count, capacity))
        return result

    rule = make_rule(copy_tiles, lambda u, x, labels: u)
    assert (
        derivs.check_rule(rule, draw_tensor(4, 4), torch.tensor([0, 3, 1, 2]), **QUICK).verdict == "verified"
    )
    shapes, is_inside, lowest, highest = zip(*calls, strict=True)
    assert len(set(shapes)) > 3 and all(rows == columns >= 4 for rows, columns in shapes)
    assert all(is_inside) and min(lowest) == 0 and max(highest) == 3


def test_check_does_not_resize_opaque_pair_by_default():
    shapes = set()

    def compute_gradient(x):
        shapes.add(x.shape)
        result = np.empty_like(x)
        ctypes.memmove(result.ctypes.data, x.ctypes.data, x.nbytes)
        return result

    assert derivs.check(lambda x: x @ x / 2, compute_gradient, np.ones(3), **QUICK)
    assert shapes == {(3,)}
    assert derivs.check(lambda x: x @ x / 2, compute_gradient, np.ones(3), vary="shapes", **QUICK)
    assert len(shapes) > 1


def test_check_notes_variations_that_max_calls_prevents():
    report = derivs.check(np.sin, np.cos, np.ones(3), max_calls=60)
    assert report.verdict == "verified"
    assert any("variations were not completed" in note for note in report.notes)


@pytest.mark.parametrize("vary", ["shape", ("shapes", 1), True])
def test_check_rejects_unknown_variation(vary):
    with pytest.raises(derivs.InputError, match="vary is"):
        derivs.check(np.sin, np.cos, 1.0, vary=vary)


@pytest.mark.parametrize(
    ("passing", "failing", "expected"),
    [
        ([4, 8, 12], [1, 2, 3, 5, 6], "is not a multiple of 4"),
        ([1, 2, 4, 8], [3, 5, 6], "is not a power of two"),
        ([1, 2, 3], [4, 9], "exceeds 3"),
        ([2, 3, 9], [1], "is 1"),
        ([1, 2, 3, 4, 8], [5, 6, 7, 9], "exceeds 4 and is not a multiple of it"),
        ([2, 3, 6, 8], [5, 7], "is 5 or 7"),
    ],
)
def test_describe_sizes_names_pattern(passing, failing, expected):
    assert describe_sizes(passing, failing, {}).failing == expected
