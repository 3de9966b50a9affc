"""Scalar trees as MathML, which browsers typeset with no script."""

import re
from html import escape

from derivs.expressions import Node, walk
from derivs.teaching.notation import typeset_text

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_OPERATORS = {"add": "+", "subtract": "−"}
_THIN_SPACE = '<mspace width="0.15em"/>'


def make_element(kind: str, *children: str) -> str:
    return f"<{kind}>{''.join(children)}</{kind}>"


def render_operator(text: str) -> str:
    return make_element("mo", text)


def render_name(text: str) -> str:
    """A name, with the digits at its end, or what follows an underscore, set below the line."""
    stem, below = re.fullmatch(r"(.[^_]*?)(_.*|\d*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    written, index = make_element("mi", escape(stem)), escape(below.strip("_{}"))
    return (
        make_element("msub", written, make_element("mn" if index.isdigit() else "mi", index))
        if index
        else written
    )


def render_derivative(d: str, above: str, below: str) -> str:
    """A derivative, where `d` is "d" or "∂"."""
    return make_element(
        "mfrac", *(make_element("mrow", make_element("mi", d), render_name(text)) for text in (above, below))
    )


def add_brackets(inside: str, left: str = "(", right: str = ")") -> str:
    return make_element("mrow", render_operator(left), inside, render_operator(right))


def render_formula(tree: Node) -> str:
    return _render_node(tree)[0]


def _render_operand(node: Node, min_precedence: int) -> str:
    text, precedence = _render_node(node)
    return text if precedence >= min_precedence else add_brackets(text)


def _render_node(node: Node) -> tuple[str, int]:
    """One element, and its precedence."""
    match node:
        case Node("add" | "subtract" as kind, (left, right)):
            return make_element(
                "mrow",
                render_formula(left),
                render_operator(_OPERATORS[kind]),
                _render_operand(right, _PRODUCT),
            ), _SUM
        case Node("negate", (operand,)):
            return make_element("mrow", render_operator("−"), _render_operand(operand, _PRODUCT)), _SUM
        case Node("multiply", (left, right)):
            first = render_formula(left) if left.kind == "negate" else _render_operand(left, _PRODUCT)
            between = render_operator("·") if _needs_dot(left, right) else _THIN_SPACE
            product = make_element("mrow", first, between, _render_operand(right, _PRODUCT))
            return product, _SUM if left.kind == "negate" else _PRODUCT
        case Node("divide", (above, below)):
            return make_element("mfrac", render_formula(above), render_formula(below)), _PRODUCT
        case Node("power", (base, exponent)):
            return make_element("msup", _render_operand(base, _ATOM), render_formula(exponent)), _POWER
        case Node("call", (argument,), "exp"):
            return make_element("msup", make_element("mi", "e"), render_formula(argument)), _POWER
        case Node("call", (argument,), "sqrt"):
            return make_element("msqrt", render_formula(argument)), _POWER
        case Node("call", (argument,), "abs"):
            return add_brackets(render_formula(argument), "|", "|"), _ATOM
        case Node("indicator", (Node("compare", (left, right), relation),)):
            condition = render_formula(left) + render_operator(escape(relation)) + render_formula(right)
            return make_element("mrow", make_element("mn", "1"), add_brackets(condition, "[", "]")), _ATOM
        case Node("number", (), digits):
            text = typeset_text(digits)
            return make_element("mn", escape(text)), _ATOM if text == digits else _PRODUCT
        case Node("call", arguments, function):
            listed = add_brackets(render_operator(",").join(map(render_formula, arguments)))
            return make_element(
                "mrow", make_element("mi", "σ" if function == "sigmoid" else function), listed
            ), _ATOM
    return render_name(node.name), _ATOM


def _needs_dot(left: Node, right: Node) -> bool:
    """Side by side, words would run together, and so would a number or a fraction with what comes before."""
    opening = right
    while opening.kind in ("multiply", "power"):
        opening = opening.args[0]
    names = (node.name for side in (left, right) for node in walk(side) if node.kind == "symbol")
    return opening.kind in ("number", "divide", "indicator") or any(
        text[:2].isalpha() and len(text) > 1 for text in names
    )
