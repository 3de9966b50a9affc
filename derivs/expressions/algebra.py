"""Simplification of sums and products: drop `1*x` and `+ 0`, and collect like terms."""

from collections import Counter, defaultdict
from fractions import Fraction
from functools import reduce

from derivs.expressions.tree import Node, iterate_terms, number

ZERO, ONE = number(0), number(1)
# Only short plain numbers are multiplied out. Others, such as 1e-8, stay as they were written.
MAX_FOLDED_DIGITS = 6
# A coefficient is shown as 1/3 or x/2 up to this denominator, and beyond it as a decimal if it has one.
MAX_DENOMINATOR = 9

Powers = Counter[Node]  # each factor's power, negative in the denominator


def simplify_node(node: Node) -> Node:
    """Simplify one node whose arguments are simplified. Its value is unchanged wherever it was defined."""
    match node:
        case Node("add" | "subtract" | "negate"):
            return _collect_terms(node)
        case Node("multiply" | "divide"):
            return _build_product(*_factorize(node))
        case Node("power", (base, exponent)) if exponent in (ZERO, ONE):
            return base if exponent == ONE else ONE
        case Node("call", (Node("symbol", _, "e"),), "log"):
            return ONE
    return node


def _parse_coefficient(node: Node) -> Fraction | None:
    short = node.kind == "number" and len(node.name) <= MAX_FOLDED_DIGITS and "e" not in node.name.lower()
    return Fraction(node.name) if short else None


def _factorize(node: Node) -> tuple[Fraction, Powers]:
    """Split a product into its numerical coefficient and the powers of its other factors."""
    if (value := _parse_coefficient(node)) is not None:
        return value, Counter()
    match node:
        case Node("negate", (operand,)):
            coefficient, powers = _factorize(operand)
            return -coefficient, powers
        case Node("multiply" | "divide" as kind, (left, right)):
            (first, powers), (second, more) = _factorize(left), _factorize(right)
            if kind == "multiply":
                powers.update(more)
                return first * second, powers
            if second:
                powers.subtract(more)
                return first / second, powers
        case Node("power", (base, exponent)) if (
            whole := _parse_coefficient(exponent)
        ) and whole.denominator == 1:
            return Fraction(1), Counter({base: int(whole)})
    return Fraction(1), Counter({node: 1})


def _build_product(coefficient: Fraction, powers: Powers) -> Node:
    if not coefficient:
        return ZERO
    numerator, denominator = _split_fraction(abs(coefficient))
    for factor, power in sorted(powers.items(), key=lambda item: bool(item[0].args)):
        if power:
            raised = factor if abs(power) == 1 else Node("power", (factor, number(abs(power))))
            (numerator if power > 0 else denominator).append(raised)
    tree = (
        Node("divide", (_multiply_all(numerator), _multiply_all(denominator)))
        if denominator
        else _multiply_all(numerator)
    )
    return tree if coefficient > 0 else Node("negate", (tree,))


def _split_fraction(value: Fraction) -> tuple[list[Node], list[Node]]:
    """Split a positive number into the factors of its numerator and denominator."""
    decimal = f"{float(value):.{MAX_FOLDED_DIGITS}g}" if 0 < value < 10**MAX_FOLDED_DIGITS else "0"
    if value.denominator > MAX_DENOMINATOR and Fraction(decimal) == value:
        return [number(decimal)], []
    numerator, denominator = ([number(part)] if part != 1 else [] for part in value.as_integer_ratio())
    return numerator, denominator


def _multiply_all(factors: list[Node]) -> Node:
    return reduce(lambda left, right: Node("multiply", (left, right)), factors) if factors else ONE


def _collect_terms(node: Node) -> Node:
    coefficients: dict[Node, Fraction] = defaultdict(Fraction)
    for sign, term in iterate_terms(node):
        coefficient, powers = _factorize(term)
        coefficients[_build_product(Fraction(1), powers)] += sign * coefficient
    tree = ZERO
    for term, coefficient in coefficients.items():
        powers = _factorize(term)[1]
        if tree == ZERO:
            tree = _build_product(coefficient, powers)
        elif coefficient:
            tree = Node(
                "add" if coefficient > 0 else "subtract", (tree, _build_product(abs(coefficient), powers))
            )
    return tree
