"""Parse and evaluate one scalar formula, outside any document."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from derivs.errors import InputError
from derivs.expressions import reals
from derivs.expressions.evaluator import Evaluator, ScalarScope
from derivs.expressions.printing import to_text
from derivs.expressions.reals import SCALAR_FUNCTIONS, mp
from derivs.expressions.syntax.groups import tokenize
from derivs.expressions.syntax.parser import Parser
from derivs.expressions.syntax.tokens import Token, flatten_tokens, split_tokens
from derivs.expressions.syntax.words import find_formula_words
from derivs.expressions.tree import Node, ParseError, call, is_name, list_symbols, rewrite, symbol, walk

CONSTANTS = {"e": +mp.e, "π": +mp.pi}
_OPERATIONS = ("add", "subtract", "negate", "multiply", "divide", "power")


def parse_formula(text: str, names: Collection[str] = ()) -> Node:
    """Parse one scalar expression.

    `names` are declared symbols: without `lr`, "lr" is l times r, and without `e`, "e^2" is exp(2).
    """
    with _add_error_context(text):
        return _parse_scalar(_tokenize_formula(text, names), names)


def parse_equation(text: str, names: Collection[str] = ()) -> tuple[str, Node]:
    """Parse `name = expression`. The left may be a word, or have arguments: `L(a, y)`."""
    word = re.match(r"\s*([A-Za-z]{3,}|(?!d)[A-Za-z]{2})\d*\s*[=(]", text)
    with _add_error_context(text):
        sides = split_tokens(_tokenize_formula(text, [*names, *(word.groups() if word else ())]), "=", "≔")
        if len(sides) != 2:
            raise ParseError("write it as name = expression, with one =")
        left = sides[0][:-1] if len(sides[0]) > 1 and sides[0][-1].is_group("(") else sides[0]
        name = _parse_scalar(left, names)
        if name.kind != "symbol":
            raise ParseError("put a single name on the left of the =")
        return name.name, _parse_scalar(sides[1], names)


def evaluate(tree: Node, values: Mapping[str, float]) -> float:
    """Evaluate a scalar tree to 110 digits and round to a float. Return NaN where it has no real value."""
    missing = [name for name in list_symbols(tree) if name not in values and name not in CONSTANTS]
    if missing:
        raise InputError(f"`{to_text(tree)}` needs a value for {', '.join(missing)}")
    scope = ScalarScope(CONSTANTS | {name: mp.mpf(float(value)) for name, value in values.items()})
    evaluator = Evaluator({"symbol": lambda node, scope: reals.require_finite(scope.values[node.name])})
    try:
        return float(evaluator.evaluate(tree, scope))
    except ArithmeticError:
        return math.nan


@contextmanager
def _add_error_context(text: str) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        raise ParseError(f"cannot read `{text}`: {error}") from None


def _tokenize_formula(text: str, names: Collection[str]) -> list[Token]:
    words = {name.rstrip("0123456789") for name in names} | find_formula_words(text)
    return tokenize(text.strip().strip("$"), words=words)


def _parse_scalar(tokens: list[Token], names: Collection[str]) -> Node:
    letters = {
        token.text + tail for token in flatten_tokens(tokens) if len(token.text) == 1 for tail in ("", "_")
    }
    tree = rewrite(Parser(variables=letters - {"σ"}).parse_with_depth_limit(tokens), _normalize_node)
    for node in walk(tree):
        _require_scalar(node)
    return tree if "e" in names else rewrite(tree, _rewrite_exponential)


def _normalize_node(node: Node) -> Node:
    match node:
        case Node("sub", (Node("symbol", _, name), *indices)) if not any(index.args for index in indices):
            written = "".join(index.name for index in indices)
            script = f"_{written}" if len(written) == 1 else f"_{{{written}}}"
            return symbol(name + (written if written.isdigit() else script))
        case Node("apply", (Node("symbol", _, "σ"), argument)):
            return call("sigmoid", argument)
        case Node("apply", (head, argument)) if is_name(head) and not re.fullmatch("[A-Za-z]{3,}", head.name):
            return Node("multiply", (head, argument))
        case Node("multiply", factors, sign) if sign != "⊗":
            return Node("multiply", factors)
    return node


def _rewrite_exponential(node: Node) -> Node:
    return call("exp", node.args[1]) if node.kind == "power" and node.args[0] == symbol("e") else node


def _require_scalar(node: Node) -> None:
    if node.kind == "apply" or (node.kind == "call" and node.name not in SCALAR_FUNCTIONS):
        known = ", ".join(sorted(SCALAR_FUNCTIONS))
        raise ParseError(f"`{to_text(node)}` is not a known function of numbers. Those are {known}")
    if node.kind == "call" and len(node.args) != SCALAR_FUNCTIONS[node.name]:
        raise ParseError(f"{node.name} takes {SCALAR_FUNCTIONS[node.name]} argument(s), not {len(node.args)}")
    if node.kind not in ("number", "symbol", "call", *_OPERATIONS):
        raise ParseError(
            f"`{to_text(node)}` is not plain arithmetic. Use numbers, names, + - * / ^ and functions"
        )
