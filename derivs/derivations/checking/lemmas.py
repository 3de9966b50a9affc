"""Earlier results, such as ∂a/∂z = a(1 - a), that a step may use although they follow from no definition."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from derivs.derivations.document.chains import Side
from derivs.derivations.document.notation import get_letter, iterate_uses, list_free_indices
from derivs.derivations.document.timeline import Timeline
from derivs.derivations.evaluation.context import StepContext
from derivs.expressions.tree import EMPTY, Node, get_default_parse, rewrite, symbol, walk

# The operators that a document typically evaluates once and then quotes.
_QUOTED_KINDS = (
    "derivative",
    "differential",
    "expectation",
    "probability",
    "apply",
    "sum",
    "integral",
    "call",
)


class Lemma(NamedTuple):
    indices: list[str]  # the free indices of the left side, in order
    results: tuple[Node, ...]
    offset: int


def _rename_indices(tree: Node, old: Sequence[str], new: Sequence[str]) -> Node:
    names = dict(zip(old, new, strict=True))
    return rewrite(
        tree, lambda node: symbol(names.get(node.name, node.name)) if node.kind == "symbol" else node
    )


def _build_key(tree: Node) -> Node:
    """Return a key that ignores index names, the choice of d or ∂, and the arguments of an operand."""
    indices = list_free_indices(tree)
    key = _rename_indices(tree, indices, [str(k) for k in range(len(indices))])
    if (
        key.kind == "derivative"
        and key.args[0].kind == "apply"
        and all(not part.args for part in key.args[0].args[1:])
    ):
        key = key._replace(args=(key.args[0].args[0], *key.args[1:]))
    return key._replace(name="") if key.kind == "derivative" else key


class Lemmas:
    def __init__(self) -> None:
        self._table: Timeline[Lemma] = Timeline()

    def add(self, sides: Sequence[Side]) -> None:
        """Record that `sides` are all equal."""
        left = get_default_parse(sides[0].tree)
        results = [side.tree for side in sides[1:] if side.tree != EMPTY and left not in walk(side.tree)]
        if left.kind in _QUOTED_KINDS and results:
            offset = sides[-1].offset + 1
            lemma = Lemma(list_free_indices(left), tuple(dict.fromkeys([results[-1], results[0]])), offset)
            self._table.add(_build_key(left), offset, lemma)

    def substitute(self, context: StepContext) -> tuple[StepContext, int, bool] | None:
        """Replace each subexpression of only one side that an earlier chain evaluates.

        Return the new context, the offset of a lemma used, and whether one may be stale.
        """
        used: list[Lemma] = []
        is_stale = False

        def substitute_node(node: Node, other_side: set[Node]) -> Node:
            nonlocal is_stale
            if node.kind in _QUOTED_KINDS and node not in other_side:
                lemmas = self._table.get_before(_build_key(node), context.offset)
                if lemmas:
                    used.append(lemma := lemmas[0])
                    names = map(get_letter, iterate_uses(node))
                    is_redefined = any(
                        lemma.offset < each.offset <= context.offset
                        for name in names
                        for each in context.get_definitions(name)
                    )
                    is_stale = is_stale or is_redefined or not context.is_in_section(lemma.offset)
                    results = [
                        _rename_indices(tree, lemma.indices, list_free_indices(node))
                        for tree in lemma.results
                    ]
                    return results[0] if len(results) == 1 else Node("ambiguous", tuple(results))
            return node._replace(args=tuple(substitute_node(argument, other_side) for argument in node.args))

        left, right = context.trees
        trees = [substitute_node(left, set(walk(right))), substitute_node(right, set(walk(left)))]
        is_repetition = (
            trees[1] in (trees[0], *trees[0].args)
            and trees[1] == right
            and trees[0].kind != "multiply"
            and len(used) == 1
            and trees[0] != left
            and left.kind in _QUOTED_KINDS
        )
        return (
            (replace(context, trees=trees), used[0].offset, is_stale) if used and not is_repetition else None
        )
