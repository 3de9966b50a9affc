"""The left side of a definition: a name, with indices and parameters."""

from typing import NamedTuple

from derivs.derivations.document.notation import split_name
from derivs.expressions.tree import Node, get_base, get_default_parse, is_name, number


class Target(NamedTuple):
    """The left side of a possible definition."""

    name: str
    indices: tuple[Node, ...]
    parameters: tuple[Node, ...] | None
    squared: bool = False


def parse_target(tree: Node) -> Target | None:
    tree = get_default_parse(tree)
    tree = tree.args[0] if tree.kind == "probability" else tree
    if (root := get_squared_name(tree)) and (inner := parse_target(root)):
        return inner._replace(squared=True)
    head, parameters = (
        (get_default_parse(tree.args[0]), tree.args[1:]) if tree.kind == "apply" else (tree, None)
    )
    if not is_name(head) or not all(
        _is_parameter(get_default_parse(p), len(parameters or ())) for p in parameters or ()
    ):
        return None
    name, upper, lower = split_name(head)
    return Target(name, upper + lower, parameters and tuple(map(get_default_parse, parameters)))


def _is_parameter(node: Node, among: int) -> bool:
    """A name; or beside others a variance, as in f(x; μ, σ²), or a prediction, as in Cost(h(x), y)."""
    is_prediction = node.kind == "apply" and all(map(is_name, node.args))
    return is_name(node) or (among > 1 and (is_prediction or get_squared_name(node) is not None))


def get_squared_name(node: Node) -> Node | None:
    """Return the σ of σ²."""
    is_square = node.kind == "power" and node.args[1] == number(2) and is_name(node.args[0])
    return node.args[0] if is_square and get_base(node.args[0]).name.startswith(("σ", "s")) else None
