"""Symbolic derivatives, against finite differences of the formulas."""

import math

import numpy as np
import pytest

from derivs import InputError
from derivs.expressions import (
    SCALAR_FUNCTIONS,
    Node,
    call,
    differentiation,
    evaluate,
    number,
    parse_formula,
    symbol,
    to_text,
)
from derivs.expressions.differentiation import PARTIAL_DERIVATIVES, differentiate

NO_SLOPE = {"factorial", "binomial"}
FUNCTIONS = sorted(set(SCALAR_FUNCTIONS) - NO_SLOPE)


def compute_difference(tree, point, name, step=1e-6):
    above, below = (evaluate(tree, point | {name: point[name] + move}) for move in (step, -step))
    return (above - below) / (2 * step)


def do_derivatives_agree(tree, point):
    return all(
        evaluate(differentiate(tree, name), point)
        == pytest.approx(compute_difference(tree, point, name), rel=1e-6, abs=1e-8)
        for name in point
    )


def build_call(function):
    return call(function, *map(parse_formula, ["x*y", "y - x"][: SCALAR_FUNCTIONS[function]]))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_differentiate_supports_every_function(function):
    points = [{"x": x, "y": y} for x, y in ((0.3, 0.8), (0.7, 0.9), (-0.4, 0.6), (1.2, 1.5), (2.1, 1.4))]
    inside = [point for point in points if math.isfinite(evaluate(build_call(function), point))]
    assert len(inside) >= 2
    assert all(do_derivatives_agree(build_call(function), point) for point in inside)


def test_finite_difference_detects_planted_error(monkeypatch):
    monkeypatch.setattr(
        differentiation, "PARTIAL_DERIVATIVES", PARTIAL_DERIVATIVES | {"tanh": ("1 + tanh(u)^2",)}
    )
    assert not do_derivatives_agree(build_call("tanh"), {"x": 0.3, "y": 0.8})


def draw_tree(random, depth):
    if depth == 0 or random.random() < 0.15:
        return [*map(symbol, "xxyy"), *map(number, [0, 1, 2, 3, 0.5, 0.37, "1e-2"])][random.integers(11)]
    kind = str(random.choice(["add", "subtract", "multiply", "multiply", "divide", "power", "negate", "sin"]))
    first = draw_tree(random, depth - 1)
    if kind in ("sin", "negate"):
        return call(kind, first) if kind == "sin" else Node(kind, (first,))
    return Node(kind, (first, draw_tree(random, 1 if kind == "power" else depth - 1)))


def test_differentiate_matches_finite_difference_on_random_trees():
    random, point, compared = np.random.default_rng(0), {"x": 0.7312, "y": 1.2345}, 0
    for tree in (draw_tree(random, 4) for _ in range(400)):
        derivative_tree = differentiate(tree, "x")
        value, expected = evaluate(derivative_tree, point), compute_difference(tree, point, "x")
        if math.isfinite(value) and abs(expected) < 1e4 and abs(evaluate(tree, point)) < 1e3:
            assert value == pytest.approx(expected, rel=1e-5, abs=1e-6), to_text(tree)
            assert evaluate(parse_formula(to_text(derivative_tree)), point) == pytest.approx(value)
            compared += 1
    assert compared > 250


@pytest.mark.parametrize(
    ("formula", "derivative_tree"),
    [
        ("w*x + b", "w"),
        ("x*x*x", "3*x^2"),
        ("(x - y)^2/2", "x - y"),
        ("0.5*x^2", "x"),
        ("0.37*x^2", "0.74*x"),
        ("1/(1 + exp(-x))", "exp(-x)/(1 + exp(-x))^2"),
        ("-(y*log(x) + (1 - y)*log(1 - x))", "-y/x + (1 - y)/(1 - x)"),
        ("x - x", "0"),
    ],
)
def test_differentiate_simplifies_result(formula, derivative_tree):
    assert to_text(differentiate(parse_formula(formula), "x")) == derivative_tree


def test_differentiate_rejects_unsupported_function_of_variable():
    assert to_text(differentiate(parse_formula("x/n!"), "x")) == "1/factorial(n)"
    with pytest.raises(InputError, match="no derivative"):
        differentiate(parse_formula("x/n!"), "n")
