"""Typeset formulas, read back as text, must mean what was typed."""

from xml.etree import ElementTree

import pytest

from derivs.expressions import evaluate, parse_formula, symbol
from derivs.teaching import mathml

POINT = {"a": 0.7, "b": 1.9, "c": 0.4, "w1": 1.3}
FORMS = {"mfrac": "(({})/({}))", "msup": "{}^({})", "msqrt": "sqrt({})", "msub": "{}{}", "mspace": "*"}


def read_mathml(element):
    """Only what the eye groups is bracketed: a row adds no brackets of its own."""
    parts = [read_mathml(child) for child in element]
    return FORMS[element.tag].format(*parts) if element.tag in FORMS else element.text or "".join(parts)


@pytest.mark.parametrize(
    "text",
    [
        "a - (b - c)",
        "a - (-b)*c",
        "-(a + b)*c",
        "a*(-b)",
        "(a + b)*(b - c)/(a*2)",
        "(-a)^2 - a^2",
        "(a^b)^c + a^(b^c)",
        "exp(a)^2 + (a*b)^c",
        "2*3*w1*sqrt(a + b)",
        "max(a, b - c)*sigmoid(-a) + abs(c - b)^3",
    ],
)
def test_render_formula_preserves_precedence(text):
    tree = parse_formula(text)
    seen = read_mathml(ElementTree.fromstring(mathml.render_formula(tree)))
    assert evaluate(parse_formula(seen), POINT) == pytest.approx(evaluate(tree, POINT)), seen


def test_render_name_escapes_markup():
    assert "".join(ElementTree.fromstring(mathml.render_formula(symbol("<b>_{&}"))).itertext()) == "<b>&"
