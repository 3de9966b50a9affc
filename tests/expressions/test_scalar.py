"""Parsing, evaluating and printing one scalar formula."""

import doctest
import math

import pytest

import derivs.expressions
from derivs import InputError
from derivs.expressions import evaluate, list_symbols, parse_equation, parse_formula, to_text

A, X, Y = 0.3, 1.7, 0.6
VALUES = {"a": A, "x": X, "y": Y, "w1": 2.0, "dw1": 5.0, "α": 0.1, "y_{hat}": 0.9, "h_{in}": 3.0}
FORMULAS = {
    "a*(1-a)": A * (1 - A),
    "a(1-a)^2": A * (1 - A) ** 2,
    "a(x)^2": A * X**2,
    "-x^2": -(X**2),
    "2^3^2": 512,
    "x**-2": X**-2,
    "a/x/y": A / X / Y,
    "a/x*y": A / X * Y,
    "a - -x": A + X,
    "a-(x-y)": A - X + Y,
    "1e-3*x": X / 1000,
    "1e10 + 2.5E+3": 1e10 + 2500,
    "ylog2(x) + log10(x)": Y * math.log2(X) + math.log10(X),
    "np.log1p(a) * math.expm1(x)": math.log1p(A) * math.expm1(X),
    r"\log2(x)": math.log(2) * X,
    "factorial(4)/3!": 4,
    "h_in*x": 3 * X,
    r"\sin^{-1} a": math.asin(A),
    r"{a \over x + y}": A / (X + Y),
    "e^-x": math.exp(-X),
    "x^(1/2)": math.sqrt(X),
    "max(0, a-x)": 0,
    "|a-x|": X - A,
    "w_1 - alpha*dw1": 1.5,
    "y_hat - y": 0.9 - Y,
    "-(ylog(a) +(1-y)log(1-a))": -(Y * math.log(A) + (1 - Y) * math.log(1 - A)),
    r"\frac 12 \sigma(ax+y)^2": 0.5 / (1 + math.exp(-A * X - Y)) ** 2,
    r"\frac{e^{-x}}{(1+e^{-x}{)}^2}": math.exp(-X) / (1 + math.exp(-X)) ** 2,
    r"\sin^2 x \cos y": math.sin(X) ** 2 * math.cos(Y),
    r"\log_2 x": math.log2(X),
    r"\sqrt[3]{x}": X ** (1 / 3),
    "（x−a）²×α": (X - A) ** 2 / 10,
}


@pytest.mark.parametrize(("text", "expected"), FORMULAS.items())
def test_evaluate_returns_value_before_and_after_printing(text, expected):
    tree = parse_formula(text)
    assert evaluate(tree, VALUES) == pytest.approx(expected, rel=1e-12)
    assert evaluate(parse_formula(to_text(tree)), VALUES) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "name", "used"),
    [
        ("z = w*x + b", "z", ["w", "x", "b"]),
        ("L(a, y) = (a-y)^2", "L", ["a", "y"]),
        ("loss = z^2", "loss", ["z"]),
        ("dw1 = x1*dz", "dw1", ["x1", "dz"]),
    ],
)
def test_parse_equation_returns_name_and_tree(text, name, used):
    found, tree = parse_equation(text)
    assert (found, list_symbols(tree)) == (name, used)


def test_parse_formula_keeps_declared_e():
    assert evaluate(parse_formula("e^2"), {}) == pytest.approx(math.e**2)
    assert evaluate(parse_formula("e^2 + exp(e)", names=["e"]), {"e": 3}) == pytest.approx(9 + math.exp(3))


def test_parse_formula_takes_one_letter_for_latex_subscript():
    assert list_symbols(parse_formula(r"w_ix \cdot 2")) == ["w_i", "x"]


def test_parse_formula_keeps_declared_names():
    assert list_symbols(parse_formula("lr*g")) == ["l", "r", "g"]
    assert list_symbols(parse_formula("lr*g", names=["lr"])) == ["lr", "g"]


@pytest.mark.parametrize("text", ["log(-x)", "1/(x-x)", "(-x)^a", "9^9^9^9", "exp(exp(exp(9)))"])
def test_evaluate_returns_nan_outside_domain(text):
    assert math.isnan(evaluate(parse_formula(text), VALUES))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1+", "ends"),
        ("(a", "is not closed"),
        (r"\frac{a}{b", "is not closed"),
        ("a)", "closes no bracket"),
        ("a ? b", "not understood"),
        ("foo(x)", "not a known function"),
        ("max(x)", "takes 2"),
        (r"\sum_i x_i", "not plain arithmetic"),
        ("(" * 500 + "x" + ")" * 500, "limit"),
        ("+".join("x" * 500), "deep"),
    ],
    ids=range(10),
)
def test_parse_formula_names_cause_of_error(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_formula(text)


def test_evaluate_names_missing_value():
    with pytest.raises(InputError, match="value for q"):
        evaluate(parse_formula("q*x"), VALUES)


def test_package_docstring_runs():
    result = doctest.testmod(derivs.expressions)
    assert result.attempted and not result.failed
