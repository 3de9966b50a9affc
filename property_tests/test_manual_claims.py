"""Every derivative in `manual` has a claim, each claim holds, and each catches mistakes planted in it."""

import inspect

import numpy as np
import pytest

from derivs import manual, manual_claims
from derivs.claims import claims_in
from property_tests import test_plain_gradient_check as plain

CLAIMS = claims_in(manual_claims)
# Whatever is not listed here counts as a derivative, so a new function cannot go unpaired unnoticed.
NOT_DERIVATIVES = {
    "sigmoid", "loss", "logit_loss", "sample_loss", "likelihood", "log_likelihood", "total_cost", "cost",
    "l2_penalty",
}  # fmt: skip


def unpaired():
    paired = {inspect.unwrap(claim.df) for claim in CLAIMS.values()}
    functions = inspect.getmembers(manual, inspect.isfunction)
    return {name for name, function in functions if function not in paired} - NOT_DERIVATIVES


def test_every_derivative_is_paired_with_a_function(monkeypatch):
    assert not unpaired()
    monkeypatch.setattr(manual, "third_derivative", lambda z: z, raising=False)
    assert unpaired() == {"third_derivative"}


@pytest.mark.parametrize("name", CLAIMS)
def test_the_formula_agrees_with_both_references(name):
    report = CLAIMS[name].check()
    assert report, report
    assert {"jax", "differences"} <= set(report.references)


# For each formula, edits to its code: a sign, a lost 1/m or factor, and a wrong index or operand.
MISTAKES = {
    "sigmoid_derivative": [("1 - a", "1 + a"), ("a * ", ""), ("abs(z)", "abs(z[::-1])")],
    "loss_derivative": [("-(y / a)", "y / a"), ("(1 - y) /", "1 /"), ("(y / a)", "(y[0] / a)")],
    "loss_derivative_as_one_fraction": [("a - y", "y - a"), ("a * (1 - a)", "a"), ("a - y", "a - y[0]")],
    "logit_loss_derivative": [("tail) - np", "tail) + np"), ("1 - y, ", "1, "), ("1 - y, ", "1 - y[0], ")],
    "sample_weight_gradient": [("+ b", "- b"), ("x * ", "np.ones_like(x) * "), ("x * ", "x[::-1] * ")],
    "sample_bias_gradient": [("return ", "return -"), ("return ", "return b * "), ("x @", "x[::-1] @")],
    "log_likelihood_gradient": [("@ -", "@ "), (", y)", ", y) / len(y)"), (", y)", ", y[::-1])")],
    "total_gradient": [("X.T", "-X.T"), (", y)", ", y) / len(y)"), ("X.T", "X[::-1].T")],
    "gradient": [("return ", "return -"), (" / len(y)", ""), ("len(y)", "len(theta)")],
    "gradient_loop": [("+=", "-="), (" / m", ""), (" * X[i, j]", ""), ("X[i, j]", "X[i, j - 1]")],
    "hessian": [("R.T", "-R.T"), (" / len(y)", ""), ("np.sqrt", ""), ("[:, None]", "[::-1, None]")],
    "propagate": [("X.T", "-X.T"), ("dz / m", "dz"), ("(dz) / m", "(dz)"), ("np.sum(dz)", "dz[0]")],
    "propagate_loop": [("db +=", "db -="), ("db / m", "db"), (" * X[i, j]", ""), ("dw[j]", "dw[j - 1]")],
    "l2_gradient": [("l2 * w", "-l2 * w"), ("l2 * w", "w"), ("l2 * w", "l2 * w[::-1]")],
    "l2_hessian": [("l2 * ", "-l2 * "), ("l2 * ", ""), ("(len(w))", "(len(w))[::-1]")],
}  # fmt: skip


def plant(monkeypatch, function, right, wrong, path):
    """Edit the function's own code, so that its claim runs the mistake. Return the line that holds it."""
    header, _, body = inspect.getsource(function).split('"""')
    assert body.count(right) == 1
    scope = dict(vars(manual))
    path.write_text(source := header.rstrip() + body.replace(right, wrong), "utf-8")
    exec(compile(source, str(path), "exec"), scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)
    return (header.rstrip() + body.partition(right)[0]).count("\n") + 1


@pytest.mark.parametrize(
    ("name", "right", "wrong"), [(name, *edit) for name in CLAIMS for edit in MISTAKES[name]]
)
def test_check_locates_planted_mistake(name, right, wrong, monkeypatch, tmp_path):
    line = plant(monkeypatch, getattr(manual, name), right, wrong, path := tmp_path / "planted.py")
    report = CLAIMS[name].check()
    assert report.verdict == "wrong", report
    assert report.location, report
    assert report.location.file == str(path), report
    # A verified edit of a neighboring line may be as good: without its square root, R.T @ R becomes R.T @ X.
    assert report.location.line == line or (wrong, right) == ("", "np.sqrt"), report


@pytest.mark.parametrize(("right", "wrong"), MISTAKES["gradient"])
def test_the_plain_check_catches_them_too(right, wrong, monkeypatch, tmp_path):
    check = plain.test_the_gradient_is_the_slope_of_the_cost.hypothesis.inner_test
    problem = np.ones(3), np.eye(5, 3), np.ones(5)
    check(*problem)
    plant(monkeypatch, manual.gradient, right, wrong, tmp_path / "planted.py")
    with pytest.raises(AssertionError):
        check(*problem)
