"""The expression tree. One node type serves all notation, so that traversal and rewriting are written once.

Scalar kinds, which are all that `parse_formula` returns:

    number, symbol        no arguments; `name` is the digits, or the symbol's name
    add, subtract         (left, right)
    multiply              (left, right); `name` is the written operator, "" for juxtaposition
    divide, power         (left, right)
    negate                (operand,)
    call                  (argument, ...); `name` is a built-in function, such as "log"

Kinds that documents add. An absent part is EMPTY.

    sub, sup              (base, index, ...) for x_{ij} and x^{(i)}
    apply                 (head, argument, ...) for a function of the document; `name` holds the separators
    probability           (call, event, ...), where `call` is the apply node that definitions are matched with
    transpose, prime, differential      (operand,)
    derivative            (operand, variable, ...); `name` is "d", "∂" or "∇"
    at, limit             (operand, variable, value) for f|_{x=a} and lim_{x→a} f
    sum, product, vector  (body, index, low, high, condition)
    integral              (body, variable, low, high)
    expectation           (body, variables, distribution, conditions); `name` is "E", "Var" or "Cov"
    optimum               (body, variables); `name` is "min", "max", "argmin" or "argmax"
    matrix, row           (row, ...) and (entry, ...); a row also holds a list of variables
    cases                 (value, condition, value, condition, ...)
    compare               (left, right); `name` is the relation
    indicator             (condition,)
    opaque                (error, symbol, ...) for a subexpression that is not interpreted; `name` is its text
    ambiguous             (parse, ...) for notation that parses in several ways, the default first
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from derivs.errors import InputError


class ParseError(InputError):
    """A formula could not be parsed."""


class ParseLimitError(ParseError):
    """A formula exceeds a limit on its size or nesting."""


class Node(NamedTuple):
    """An immutable, hashable tree. Match it as `Node("add", (left, right))`."""

    kind: str
    args: tuple["Node", ...] = ()
    name: str = ""


EMPTY = Node("empty")
ELLIPSIS = Node("ellipsis")
BINDERS = ("sum", "product", "vector", "integral")


def number(value: float | str) -> Node:
    text = str(value)
    return Node("negate", (number(text[1:]),)) if text.startswith("-") else Node("number", name=text)


def symbol(name: str) -> Node:
    return Node("symbol", name=name)


def call(function: str, *arguments: Node) -> Node:
    return Node("call", arguments, function)


def walk(*trees: Node) -> Iterator[Node]:
    """Yield every node in preorder."""
    pending = list(reversed(trees))
    while pending:
        node = pending.pop()
        yield node
        pending.extend(node.args[::-1])


def rewrite(tree: Node, transform: Callable[[Node], Node]) -> Node:
    """Return `tree` with `transform` applied to every node in postorder."""
    return transform(Node(tree.kind, tuple([rewrite(arg, transform) for arg in tree.args]), tree.name))


def replace_argument(node: Node, index: int, argument: Node) -> Node:
    return Node(node.kind, (*node.args[:index], argument, *node.args[index + 1 :]), node.name)


def list_symbols(*trees: Node) -> list[str]:
    """Return the distinct symbol names in order of appearance."""
    return list(dict.fromkeys(node.name for node in walk(*trees) if node.kind == "symbol"))


def list_factors(node: Node) -> list[Node]:
    if node.kind != "multiply":
        return [node]
    return list_factors(node.args[0]) + list_factors(node.args[1])


def iterate_terms(node: Node, sign: int = 1) -> Iterator[tuple[int, Node]]:
    """Yield each term of a sum with its sign, 1 or -1."""
    if node.kind in ("add", "subtract", "negate"):
        for term in node.args[:-1]:
            yield from iterate_terms(term, sign)
        yield from iterate_terms(node.args[-1], sign if node.kind == "add" else -sign)
    else:
        yield sign, node


def join_terms(terms: Iterable[tuple[int, Node]]) -> Node:
    """Invert `iterate_terms`. The sum of no terms is 0."""
    (sign, first), *others = list(terms) or [(1, number(0))]
    start = first if sign > 0 else Node("negate", (first,))
    return reduce(
        lambda total, term: Node("add" if term[0] > 0 else "subtract", (total, term[1])), others, start
    )


def measure_depth(tree: Node) -> int:
    level, depth = [tree], 0
    while level:
        level, depth = [arg for node in level for arg in node.args], depth + 1
    return depth


def get_base(node: Node) -> Node:
    """Return the node under the indices: x for x^{(i)}_j."""
    while node.kind in ("sub", "sup"):
        node = node.args[0]
    return node


def is_name(node: Node) -> bool:
    """Whether `node` is a symbol, with or without indices."""
    return get_base(node).kind == "symbol"


def get_default_parse(tree: Node) -> Node:
    return tree.args[0] if tree.kind == "ambiguous" else tree


def has_derivative(tree: Node) -> bool:
    return any(node.kind in ("derivative", "prime", "differential") for node in walk(tree))


def is_constant(tree: Node) -> bool:
    return tree != EMPTY and tree.kind != "opaque" and not set(list_symbols(tree)) - {"e", "π"}
