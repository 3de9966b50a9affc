"""Parse the ellipsis in a_1 + … + a_n as a running index."""

from collections.abc import Sequence

from derivs.expressions.tree import (
    ELLIPSIS,
    EMPTY,
    Node,
    ParseError,
    is_name,
    list_symbols,
    number,
    rewrite,
    symbol,
    walk,
)

_GENERATED_INDICES = ("ι", "ιι", "ιιι")  # indices that documents do not use


def expand_ellipsis(items: Sequence[Node], kind: str) -> list[Node]:
    """Replace the ellipsis in `items`, and its neighbors, by one sum, product or vector."""
    if ELLIPSIS not in items:
        return list(items)
    position = items.index(ELLIPSIS)
    if position == 0 or position == len(items) - 1 or items.count(ELLIPSIS) > 1:
        raise ParseError("an ellipsis needs one term before it and one after. Write the sum or product out")
    after = list(items[position + 1 :])
    taken = set(list_symbols(after[0]))
    index = symbol(next((name for name in _GENERATED_INDICES if name not in taken), _GENERATED_INDICES[-1]))
    ends: set[tuple[Node, Node]] = set()
    body = _generalize_terms(items[position - 1], after[0], index, ends)
    if body is not None and len(ends) == 1:
        low, high = ends.pop()
        start = position - 1
        while start and _instantiate_term(body, index, int(low.name) - 1) == items[start - 1]:
            start, low = start - 1, number(int(low.name) - 1)
        in_strides = start and _generalize_terms(items[start - 1], after[0], index, set()) is not None
        if not in_strides:
            return [*items[:start], Node(kind, (body, index, low, high, EMPTY)), *after[1:]]
    raise ParseError(
        "the terms beside the ellipsis show no single running index. Write the sum or product out"
    )


def _generalize_terms(first: Node, last: Node, index: Node, ends: set[tuple[Node, Node]]) -> Node | None:
    """Anti-unify two terms, and add to `ends` the index's value in each."""
    if first == last:
        return first
    if (
        first.kind == "number"
        and first.name.isdigit()
        and len(first.name) < 4
        and not any(n.kind in ("sub", "sup") for n in walk(last))
    ):
        ends.add((first, last))
        return index
    if last.kind == "power" and is_name(first) and first == last.args[0]:
        first = Node("power", (first, number(1)))
    if not first.args or (first.kind, first.name, len(first.args)) != (last.kind, last.name, len(last.args)):
        return None
    args = [_generalize_terms(a, b, index, ends) for a, b in zip(first.args, last.args, strict=True)]
    return None if None in args else first._replace(args=tuple(arg for arg in args if arg))


def _instantiate_term(body: Node, index: Node, value: int) -> Node | None:
    def substitute(node: Node) -> Node:
        if node.kind == "power" and node.args[1] in (number(0), number(1)):
            return node.args[0] if value else number(1)
        return number(value) if node == index else node

    return rewrite(body, substitute) if value >= 0 else None
