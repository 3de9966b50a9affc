"""PyTorch and JAX code in float32, float16 and bfloat16, with and without a reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas

import derivs

pytestmark = pytest.mark.usefixtures("skip_repair")

torch = pytest.importorskip("torch")
functional = torch.nn.functional

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


def make_tensors(*shapes, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


def normalize(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def make_kernel(
    is_opaque=True, x_factor=1.0, weight_factor=1.0, projection=1.0, skipped_rows=slice(0), shift=0.0
):
    """RMSNorm as a fused kernel: 16 bits in and out, and float32 inside."""

    def load(tensor):
        assert tensor.itemsize == 2
        return torch.from_numpy(tensor.detach().float().numpy()) if is_opaque else tensor.float()

    class Kernel(torch.autograd.Function):
        call_count = 0

        @staticmethod
        def forward(ctx, x, weight):
            Kernel.call_count += 1
            ctx.save_for_backward(x, weight)
            output = normalize(load(x), load(weight))
            output[-1] += shift
            return output.to(x.dtype)

        @staticmethod
        def backward(ctx, cotangent):
            x, weight, u = map(load, (*ctx.saved_tensors, cotangent))
            scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            normalized, scaled = x * scale, u * weight
            x_gradient = scale * (
                scaled - projection * normalized * (scaled * normalized).mean(-1, keepdim=True)
            )
            x_gradient[skipped_rows] = 0
            gradients = x_factor * x_gradient, weight_factor * (u * normalized).sum(0)
            return tuple(gradient.to(cotangent.dtype) for gradient in gradients)

    return Kernel


@DTYPES
@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        (lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True), [(1, 2, 8, 8)] * 3),
        (lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine), [(4, 16), (16,), (16,)]),
        (lambda x: x.log_softmax(-1), [(4, 16)]),
    ],
    ids=["attention", "layer_norm", "log_softmax"],
)
def test_check_rule_verifies_builtin_operators(operator, shapes, dtype):
    assert derivs.check_rule(operator, *make_tensors(*shapes, dtype=dtype), max_examples=40)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mode", ["opaque", "traced", "reference"])
@pytest.mark.parametrize(
    ("fault", "name"),
    [({}, None), ({"x_factor": 1.02}, "x"), ({"weight_factor": 0.98}, "weight"), ({"projection": 0.0}, "x")],
    ids=["correct", "x", "weight", "missing_term"],
)
def test_check_rule_resolves_two_percent_within_40_calls(fault, name, mode, dtype):
    kernel = make_kernel(mode != "traced", **fault)
    reference = normalize if mode == "reference" else None
    report = derivs.check_rule(
        kernel, *make_tensors((64, 64), (64,), dtype=dtype), max_calls=40, reference=reference
    )
    assert kernel.call_count <= 40
    assert report.verdict == ("wrong" if name else "verified"), report
    assert report.diagnosis.details["leaves"] == [name] if name else report.resolution < 0.02


def test_reference_names_wrong_rows():
    report = derivs.check_rule(
        make_kernel(skipped_rows=slice(48, 64)), *make_tensors((64, 64), (64,)), reference=normalize
    )
    assert "x[48:64, :]" in report.diagnosis.message


def test_reference_detects_forward_mismatch():
    report = derivs.check_rule(make_kernel(shift=0.5), *make_tensors((64, 64), (64,)), reference=normalize)
    assert report.diagnosis.kind == "forward"
    assert "f[63, :]" in report.diagnosis.message


@pytest.mark.parametrize(("f", "kind"), [(np.sin, None), (lambda x: np.sin(x) + 1e-3, "forward")])
def test_reference_applies_to_numpy(f, kind):
    report = derivs.check(lambda x: f(np.frombuffer(x.tobytes())), np.cos, np.ones(3), reference=np.sin)
    assert (report.diagnosis and report.diagnosis.kind) == kind
    assert kind or "jax" in report.references


@pytest.mark.parametrize(
    ("accumulator", "verdict"), [(torch.float32, "verified"), (torch.bfloat16, "unstable")]
)
def test_16_bit_accumulator_is_unstable(accumulator, verdict):
    class AddBias(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, bias):
            return (
                (x + bias).float().square().sum().to(x.dtype)
                if ctx.save_for_backward(x, bias) is None
                else None
            )

        @staticmethod
        def backward(ctx, cotangent):
            x, bias = ctx.saved_tensors
            terms = 2 * cotangent * (x + bias)
            dtype = accumulator if x.dtype == torch.bfloat16 else x.dtype
            return None, sum(terms.to(dtype).unbind()).to(x.dtype)

    x, bias = make_tensors((1024, 2), (2,))
    assert derivs.check_rule(AddBias, x.detach().abs() + 2, bias, max_examples=1).verdict == verdict


def test_function_that_reads_its_dtype_is_verified():
    """The default epsilon of rms_norm depends on the dtype, so widening changes the function."""
    x, weight = make_tensors((4, 8), (8,), dtype=torch.float16)

    def f(x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 50 * torch.finfo(x.dtype).eps).rsqrt() * weight

    assert derivs.check_rule(f, x, weight, max_examples=10, vary=())


@pytest.mark.parametrize(("factor", "verdict"), [(1, "verified"), (2, "wrong")])
def test_infinite_entries_of_example_stay_fixed(factor, verdict):
    def compute_vjp(x, cotangent):
        return factor * torch.autograd.grad(x.softmax(-1), x, cotangent)[0]

    logits = torch.tensor([0.3, -torch.inf, 1.2, -0.4], requires_grad=True)
    assert derivs.check_vjp(lambda x: x.softmax(-1), compute_vjp, logits, max_examples=20).verdict == verdict


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shares_gradient", [True, False])
def test_tie_is_not_mistaken_for_rounding(shares_gradient, dtype):
    class Maximum(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.amax(-1)

        @staticmethod
        def backward(ctx, cotangent):
            is_maximum = ctx.saved_tensors[0] == ctx.saved_tensors[0].amax(-1, keepdim=True)
            return (
                cotangent[:, None] * is_maximum / (is_maximum.sum(-1, keepdim=True) if shares_gradient else 1)
            )

    report = derivs.check_rule(Maximum, *make_tensors((3, 4), dtype=dtype), max_examples=60, vary=())
    assert report.verdict == ("verified" if shares_gradient else "wrong")


def test_gradient_that_vanishes_at_singular_matrix_is_wrong():
    def compute_gradient(x):
        determinant = torch.linalg.det(x)
        return determinant * torch.linalg.inv(x).T if determinant else torch.zeros_like(x)

    singular = torch.tensor([[1.0, 2.0, 0.5], [2.0, 4.0, 1.0], [0.3, -1.0, 2.0]], dtype=torch.float64)
    assert derivs.check(torch.linalg.det, compute_gradient, singular, max_examples=1).verdict == "wrong"


def test_garbage_in_float64_is_not_checked():
    def read_raw(x):
        return np.frombuffer(x.tobytes(), np.float32)[: x.size]

    example = np.float32([0.3, -1.2, 0.8])
    assert derivs.check(
        lambda x: np.sin(read_raw(x)), lambda x: np.cos(read_raw(x)), example, max_examples=20
    )


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "verified"), (1.1, "wrong")])
@pytest.mark.parametrize("kind", ["apply", "module", "custom_op", "function"])
def test_check_rule_accepts_any_callable(kind, factor, verdict):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        def backward(ctx, cotangent):
            return 3 * factor * cotangent

    class Model(torch.nn.Linear):
        def forward(self, x):
            return functional.linear(x, Scale.apply(self.weight), self.bias).tanh()

    if kind == "custom_op":
        name = f"scale_{verdict}"
        operator = torch.library.custom_op(
            f"derivs_test::{name}", lambda x: 3 * x, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        operator.register_autograd(lambda ctx, cotangent: 3 * factor * cotangent)
        assert (
            derivs.check_rule(operator, *make_tensors(3, dtype=torch.float32), max_examples=10).verdict
            == verdict
        )
        function = getattr(torch.ops.derivs_test, name)
    else:
        function = {"apply": Scale.apply, "module": Model(3, 2), "function": lambda x: Scale.apply(x).sin()}[
            kind
        ]
    report = derivs.check_rule(function, *make_tensors(3, dtype=torch.float32), max_examples=10)
    assert report.verdict == verdict, report
    assert kind != "module" or report or 'parameters["weight"]' in report.diagnosis.message


@pytest.mark.parametrize("handles_none", [True, False])
def test_check_rule_passes_undefined_cotangents(handles_none):
    class Split(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, first, second):
            if handles_none:
                terms = [weight * u for weight, u in ((2, first), (3, second)) if u is not None]
                return sum(terms) if terms else None
            return 2 * first + 3 * second

    report = derivs.check_rule(Split, *make_tensors(3, dtype=torch.float64), max_examples=5)
    assert (report.diagnosis and report.diagnosis.kind) == (None if handles_none else "undefined-cotangent")


@pytest.mark.parametrize(("factor", "kind"), [(2, None), (3, "jvp")])
def test_check_rule_compares_jvp_method(factor, kind):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, cotangent: 2 * cotangent)
        jvp = staticmethod(lambda ctx, tangent: factor * tangent)

    report = derivs.check_rule(Double, *make_tensors(3, dtype=torch.float64), max_examples=5)
    assert (report.diagnosis and report.diagnosis.kind) == kind


@pytest.mark.parametrize(
    "leak", [lambda x: x.sum().item(), lambda x: sum(x.tolist()), lambda x: float(x.detach().numpy().sum())]
)
def test_replay_is_refused_when_data_leaves_torch(leak):
    def f(x):
        return x.sin().sum() + 1e-3 * leak(x)

    report = derivs.check(f, torch.cos, *make_tensors(3, dtype=torch.float32), max_examples=10)
    assert report.verdict == "wrong"
    assert "torch" not in report.references


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "verified"), (1.05, "wrong")])
def test_pallas_kernel_in_interpreter(factor, verdict):
    def launch(formula, *arrays):
        def kernel(*references):
            references[-1][...] = formula(*(reference[...] for reference in references[:-1]))

        return pallas.pallas_call(
            kernel, jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype), interpret=True
        )(*arrays)

    sine = jax.custom_vjp(lambda x: launch(jnp.sin, x))
    sine.defvjp(lambda x: (sine(x), x), lambda x, u: (launch(lambda x, u: factor * u * jnp.cos(x), x, u),))
    assert derivs.check_rule(sine, jnp.linspace(-1, 2, 8), max_examples=10).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "verified"), (1.05, "wrong")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_triton_kernel_in_interpreter(dtype, factor, verdict):
    pytest.importorskip("triton")
    from benchmarks.triton_kernels import make_rms_norm

    report = derivs.check_rule(
        make_rms_norm(factor), *make_tensors((2, 32), (32,), dtype=dtype), max_calls=60
    )
    assert report.verdict == verdict, report


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_check_rejects_backward_that_reads_between_strided_elements(dtype):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, cotangent):
            (x,) = ctx.saved_tensors
            return 2 * x.as_strided(x.shape, (1,)) * cotangent

    x = torch.linspace(0.3, 2.0, 10, dtype=dtype)[::2].requires_grad_()
    assert derivs.check_rule(Square.apply, x).verdict == "wrong"
