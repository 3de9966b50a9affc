"""How numbers, names and derivatives are written for students."""

import re
from collections.abc import Mapping, Sequence

from derivs.expressions import ONE, ZERO, Node, iterate_terms, number, rewrite
from derivs.expressions.algebra import simplify_node

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SCIENTIFIC = re.compile(r"(?<![\w.])([\d.]+)[eE]([-+]?\d+)")


def format_number(value: float) -> str:
    """A number for a terminal, to five significant digits."""
    return f"{value + 0.0:.5g}"


def format_point(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {format_number(value)}" for name, value in values.items())


def join_words(words: Sequence[str]) -> str:
    """Words as in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def strip_braces(text: str) -> str:
    """Names as they are typed: weight_in for the parser's weight_{in}."""
    return re.sub(r"_\{(\w+)\}", r"_\1", text)


def typeset_text(text: str) -> str:
    """Plain formula text with printed operators, and 7×10⁻⁶ for 7e-06, whose e could pass for Euler's."""
    text = _SCIENTIFIC.sub(lambda match: f"{match[1]}×10{str(int(match[2])).translate(_SUPERSCRIPTS)}", text)
    return strip_braces(text).replace("*", "·").replace("-", "−")


def typeset_number(value: float) -> str:
    """A number for a page or a figure. `formatNumber` in lesson/evaluator.js gives the same text."""
    return typeset_text(format_number(value))


def use_indicators(derivative: Node) -> Node:
    """For display only: the derivative of relu, max or min as 1[z > 0] in place of (1 + sign(z))/2."""
    rewritten = rewrite(derivative, _replace_step)
    return derivative if rewritten == derivative else rewrite(rewritten, simplify_node)


def _replace_step(node: Node) -> Node:
    match node:
        case Node("add" | "subtract" as kind, (first, Node("call", (argument,), "sign"))) if first == ONE:
            sides = [ZERO, ZERO]  # the terms that the argument adds, and those that it subtracts
            for sign, term in iterate_terms(argument):
                sides[sign < 0] = simplify_node(Node("add", (sides[sign < 0], term)))
            condition = Node("compare", tuple(sides), ">" if kind == "add" else "<")
            return Node("multiply", (number(2), Node("indicator", (condition,))))
    return node
