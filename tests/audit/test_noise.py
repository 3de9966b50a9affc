"""Deliberate gradients do not fail, and the faults that resemble them do."""

import pytest

import derivs

pytestmark = pytest.mark.usefixtures("skip_repair")

torch = pytest.importorskip("torch")


def audit_rule(forward, backward, x, select=lambda output: output, **options):
    """The result for a Function made of `forward(x)` and `backward(x, *cotangents)`."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, *cotangents):
            return backward(*ctx.saved_tensors, *cotangents)

    with derivs.audit(**options) as audit:
        select(Rule.apply(x.clone().requires_grad_())).sum().backward()
    (result,) = audit.results
    assert bool(audit) == (result.status in ("verified", "surrogate", "random"))
    return result


X = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
OFF_DIAGONAL = 1 - torch.eye(4)


def quantize_dynamically(x, level_count):
    scale = x.abs().max() / level_count
    return (x / scale).round() * scale


CASES = {
    "dynamic scale": ("surrogate", lambda x: quantize_dynamically(x, 127), lambda x, u: u, X),
    "dynamic scale in bfloat16": (
        "surrogate",
        lambda x: quantize_dynamically(x, 3),
        lambda x, u: u,
        X.bfloat16(),
    ),
    "exp without derivative": ("wrong", torch.exp, lambda x, u: u, 3 * X),
    "tanh in bfloat16": ("wrong", torch.tanh, lambda x, u: u, X.bfloat16()),
    "spike": ("surrogate", lambda x: (x > 0).to(x.dtype), lambda x, u: u / (1 + x**2), X),
    "silent spike": ("surrogate", lambda x: (x > 20).to(x.dtype), lambda x, u: u / (1 + x**2), X),
    "sign": ("surrogate", torch.sign, lambda x, u: u * (x.abs() < 1), X),
    "round": ("surrogate", torch.round, lambda x, u: u, X),
    "8 bits": ("surrogate", lambda x: (x * 127).round().clamp(-127, 127) / 127, lambda x, u: u, X),
    "clamp": ("surrogate", lambda x: x.clamp(-1, 1), lambda x, u: u, X),
    "reversal": ("surrogate", torch.clone, lambda x, u: -0.5 * u, X),
    "spike count": ("surrogate", lambda x: x.bool().sum(0) + x.sum(0), lambda x, u: -u * x, (X > 0).float()),
    "dropout": ("random", lambda x: x * (torch.rand_like(x) < 0.5), lambda x, u: u / 2, X),
    "gradient noise": ("random", torch.sin, lambda x, u: u * x.cos() + torch.randn_like(u), X),
    "relu without mask": ("wrong", torch.relu, lambda x, u: u, X),
    "product without mask": ("wrong", lambda x: x * (X > 0), lambda x, u: u, X),
    "inactive relu": ("wrong", torch.relu, lambda x, u: u * (x < 0), -X.abs()),
    "active relu": ("wrong", torch.relu, lambda x, u: 2 * u * (x > 0), X.abs()),
    "tanh without derivative": ("wrong", torch.tanh, lambda x, u: u, X),
    "sparse output": ("wrong", lambda x: (x - x.max() + 0.1).relu(), lambda x, u: u, X),
    "rounded sine": ("wrong", lambda x: x.bfloat16().sin().to(x.dtype), lambda x, u: -u * x.cos(), X),
    "constant": ("wrong", lambda x: x * 0, lambda x, u: u, X),
}


@pytest.mark.parametrize("name", CASES)
def test_audit_classifies_rule(name):
    expected, *rule = CASES[name]
    assert audit_rule(*rule).status == expected


@pytest.mark.parametrize(
    ("x", "factor", "expected"), [(X + X.T, 1, "verified"), (X + X.T, 3, "wrong"), (X, 1, "wrong")]
)
def test_audit_keeps_recorded_symmetry(x, factor, expected):
    result = audit_rule(lambda a: a.tril(-1).square().sum(), lambda a, u: factor * u * a * OFF_DIAGONAL, x)
    assert result.status == expected
    assert (result.cause == "Assumes that x is symmetric.") == (expected == "verified")


def test_audit_keeps_recorded_triangle():
    result = audit_rule(lambda a: a.tril() ** 2 + a.tril(), lambda a, u: (2 * a + 1) * u, X.tril())
    assert (result.status, result.cause) == ("verified", "Assumes that x is lower triangular.")


@pytest.mark.parametrize(("select", "expected"), [(lambda pair: pair[0], "verified"), (sum, "wrong")])
def test_audit_checks_only_differentiated_outputs(select, expected):
    assert audit_rule(lambda x: (x.sin(), x.exp()), lambda x, u, _: u * x.cos(), X, select).status == expected


@pytest.mark.parametrize(("max_examples", "expected"), [(1, "verified"), (50, "wrong")])
def test_audit_searches_beyond_recording_on_request(max_examples, expected):
    assert audit_rule(torch.abs, lambda x, u: u, X.abs(), max_examples=max_examples).status == expected


@pytest.mark.parametrize(("vary", "expected"), [((), "verified"), ("shapes", "wrong")])
def test_audit_varies_call_on_request(vary, expected):
    rule = (lambda x: (x**2).mean(), lambda x, u: 2 * x * u / 4)
    assert audit_rule(*rule, X[0], vary=vary).status == expected


@pytest.mark.parametrize(
    ("compute_loss", "expected"), [(lambda y: y.softmax(1) * X, "verified"), (lambda y: y * X, "wrong")]
)
def test_audit_accepts_rule_that_is_right_for_a_shift_invariant_loss(compute_loss, expected):
    rule = (lambda x: x.sin() - x.sin().mean(1, keepdim=True), lambda x, u: u * x.cos())
    assert audit_rule(*rule, X, compute_loss).status == expected
