"""PyTorch rules are recorded wherever they run, and the program is unaffected."""

import threading

import pytest

import derivs
from derivs.auditing.results import get_exit_status

pytestmark = pytest.mark.usefixtures("skip_repair")

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint")


def make_cube(factor, name):
    """x**3, whose gradient is right if `factor` is 3."""

    class Cube(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x**3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, cotangent):
            return factor * ctx.saved_tensors[0] ** 2 * cotangent

    Cube.__qualname__ = Cube.__name__ = name
    return Cube


Cube, WrongCube = make_cube(3, "Cube"), make_cube(2, "WrongCube")
wrong_cube = WrongCube.apply  # an alias that is bound before any audit starts


def get_statuses(audit):
    return {result.name.rpartition(".")[2]: result.status for result in audit.results}


def draw_tensor(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


class Block(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.linear, self.dropout, self.activation = torch.nn.Linear(3, 3), torch.nn.Dropout(0.2), activation

    def forward(self, x):
        return self.activation(self.dropout(self.linear(x)).tanh())


def train_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        Block(Cube.apply), torch.nn.Sequential(Block(Cube.apply), Block(wrong_cube)), Block(Cube.apply)
    )
    model[0].register_full_backward_hook(lambda *_: None)
    model(draw_tensor(4, 3)).sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def test_audit_names_only_the_wrong_rule_in_a_nested_module():
    expected_gradients, expected_state = train_model(), torch.get_rng_state()
    with derivs.audit() as audit:
        gradients = train_model()
    assert all(map(torch.equal, gradients, expected_gradients))
    assert torch.equal(torch.get_rng_state(), expected_state)
    assert get_statuses(audit) == {"WrongCube": "wrong", "Cube": "verified"}
    failure = audit.results[0]
    assert failure.callers == ("Sequential.1.1 (Block)",)
    assert (failure.file, failure.line) == (__file__, WrongCube.backward.__code__.co_firstlineno)
    assert audit.reports[f"{__name__}.WrongCube"].verdict == "wrong"
    with pytest.raises(AssertionError, match="2 rules: 1 wrong, 1 verified"):
        audit.require()


def compute_loss(x):
    return wrong_cube(x.sin()).sum()


def run_checkpoint(x, **options):
    x = x.detach().requires_grad_()
    checkpoint.checkpoint(compute_loss, x, **options).backward()
    return x.grad


def make_selective_contexts():
    return checkpoint.create_selective_checkpoint_contexts(lambda *_, **__: True)


def run_in_thread(x):
    gradients = []
    thread = threading.Thread(target=lambda: gradients.extend(torch.autograd.grad(compute_loss(x), x)))
    thread.start()
    thread.join()
    return gradients[0]


TRANSFORMS = {
    "grad": torch.func.grad(compute_loss),
    "vmap of grad": torch.func.vmap(torch.func.grad(compute_loss), in_dims=1),
    "grad of vmap": torch.func.grad(lambda x: torch.func.vmap(compute_loss)(x).sum()),
    "autograd of vmap": lambda x: torch.autograd.grad(torch.func.vmap(compute_loss)(x).sum(), x)[0],
    "reentrant checkpoint": lambda x: run_checkpoint(x, use_reentrant=True),
    "checkpoint": lambda x: run_checkpoint(x, use_reentrant=False),
    "selective checkpoint": lambda x: run_checkpoint(
        x, use_reentrant=False, context_fn=make_selective_contexts
    ),
    "thread": run_in_thread,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_audit_records_under_transform(name):
    expected = TRANSFORMS[name](draw_tensor(2, 3))
    with derivs.audit() as audit:
        gradient = TRANSFORMS[name](draw_tensor(2, 3))
    assert torch.equal(gradient, expected)
    assert get_statuses(audit) == {"WrongCube": "wrong"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_audit_lists_rule_in_code_that_was_compiled_earlier():
    compiled, x = torch.compile(compute_loss, backend="eager", fullgraph=True), draw_tensor(3)
    expected = torch.autograd.grad(compiled(x), x)[0]
    with derivs.audit() as audit:
        gradient = torch.autograd.grad(compiled(x), x)[0]
    assert torch.equal(gradient, expected)
    assert get_statuses(audit) == {"WrongCube": "unrecorded"}
    assert not audit


@torch.library.custom_op("audit_tests::scaled_product", mutates_args=())
def scaled_product(factors: list[torch.Tensor], *, scale: float) -> torch.Tensor:
    return scale * factors[0] * factors[1]


def save_factors(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(*inputs[0])


def omit_scale(ctx, cotangent):
    return [cotangent * ctx.saved_tensors[1], cotangent * ctx.saved_tensors[0]]


scaled_product.register_autograd(omit_scale, setup_context=save_factors)


@pytest.mark.parametrize(("scales", "expected"), [([1.0], "verified"), ([1.0, 2.0], "wrong")])
def test_audit_checks_custom_op_with_each_constant(scales, expected):
    with derivs.audit() as audit:
        for scale in scales:
            torch.ops.audit_tests.scaled_product([draw_tensor(3), draw_tensor(3).exp()], scale=scale)
    assert get_statuses(audit) == {"audit_tests::scaled_product": expected}


def test_audit_ignores_custom_op_given_as_object():
    for entry in (scaled_product, torch.ops.audit_tests.scaled_product, "scaled_product"):
        with derivs.audit(ignore=entry) as audit:
            scaled_product([draw_tensor(3), draw_tensor(3)], scale=2.0)
        assert get_statuses(audit) == {"audit_tests::scaled_product": "ignored"}


def test_audit_skips_calls_that_need_no_gradient():
    with derivs.audit() as audit:
        wrong_cube(torch.ones(3))
        wrong_cube(draw_tensor(0, 3))
        with torch.no_grad():
            wrong_cube(draw_tensor(3))
        assert not derivs.check_rule(WrongCube, draw_tensor(3), max_examples=1)
    assert audit.reports == {}


def test_audit_removes_interception_after_exception():
    module = torch.autograd.function
    before = dict(vars(module._SingleLevelFunction)), module.custom_function_call
    with pytest.raises(FloatingPointError), derivs.audit() as audit:
        wrong_cube(draw_tensor(3))
        raise FloatingPointError
    assert (dict(vars(module._SingleLevelFunction)), module.custom_function_call) == before
    assert get_statuses(audit) == {"WrongCube": "wrong"}


def test_audit_lists_unrecordable_calls():
    with derivs.audit(memory_limit=100) as audit:
        wrong_cube(draw_tensor(26))
        Cube.apply(draw_tensor(3) * torch.nan)
    causes = [result.cause for result in audit.results]
    assert "NaN" in causes[0]
    assert "memory_limit=100" in causes[1]
    assert [report.verdict for report in audit.reports.values()] == ["inconclusive"] * 2


class AssumeContiguous(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**2

    @staticmethod
    def backward(ctx, cotangent):
        (x,) = ctx.saved_tensors
        return 2 * x.as_strided(x.shape, (1,)) * cotangent


@pytest.mark.parametrize(("stride", "expected"), [(1, 0), (2, 1)])
def test_audit_keeps_strides_and_values_of_arguments(stride, expected):
    with derivs.audit() as audit:
        x = draw_tensor(6).clone()
        AssumeContiguous.apply(x[::stride])
        x.detach().fill_(torch.nan)
    assert get_exit_status(audit.results) == expected


def make_recompute(factor):
    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, run, x, *parameters):
            ctx.run, ctx.x, ctx.parameters = run, x, parameters
            return run(x)

        @staticmethod
        def backward(ctx, cotangent):
            with torch.enable_grad():
                x = ctx.x.detach().requires_grad_()
                first, *rest = torch.autograd.grad(ctx.run(x), (x, *ctx.parameters), cotangent)
            return None, first, *(factor * gradient for gradient in rest)

    return Recompute


@pytest.mark.parametrize(("factor", "expected"), [(1, "verified"), (2, "wrong")])
def test_audit_varies_parameters_of_a_module_argument(factor, expected):
    layer = torch.nn.Linear(3, 2)
    with derivs.audit() as audit:
        make_recompute(factor).apply(layer, draw_tensor(2, 3), *layer.parameters()).sum().backward()
        gradient = layer.weight.grad.clone()
    assert get_statuses(audit) == {"Recompute": expected}
    assert torch.equal(layer.weight.grad, gradient)


def test_audit_holds_parameters_of_a_closure_fixed():
    weight = draw_tensor(3)
    with derivs.audit() as audit:
        make_recompute(1).apply(lambda x: (x * weight.to(x.dtype)).sin(), draw_tensor(3), weight)
    assert get_statuses(audit) == {"Recompute": "verified"}
    assert "reads them indirectly" in audit.results[0].cause


class MatrixProduct(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, cotangent):
        a, b = ctx.saved_tensors
        return cotangent @ b.T, a.T @ cotangent


def test_audit_replays_autocast():
    with derivs.audit() as audit, torch.autocast("cpu"):
        MatrixProduct.apply(draw_tensor(4, 3).bfloat16(), draw_tensor(3, 5))
    assert get_statuses(audit) == {"MatrixProduct": "verified"}
