"""The small edits of a formula: one sign, factor, exponent, index, variable, transpose or term.

Unrelated formulas are almost never one edit apart. An edit that makes a step hold therefore shows both that
equality was meant and that the interpretation is right.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from derivs.derivations.document.notation import get_letter, iterate_uses
from derivs.expressions.printing import to_text
from derivs.expressions.tree import (
    BINDERS,
    EMPTY,
    Node,
    is_name,
    iterate_terms,
    join_terms,
    list_factors,
    number,
    replace_argument,
    symbol,
    walk,
)

# In the order of search. A removal is weak evidence, since a correct step may drop a term that is
# known to be 0 or a factor that is known to be 1.
EDIT_KINDS = ("sign", "factor", "exponent", "transpose", "index", "variable", "removal")
_MAX_REPLACEMENTS = 10  # names that may replace a variable
_MIN_QUOTED_LENGTH = 5  # a shorter subexpression, such as x_i or -1, occurs in too many places
_ONE, _TWO = number(1), number(2)

Rebuild = Callable[[Node], Node]


class Edit(NamedTuple):
    """Replaces the subtree `old` with `new`, which turns the side `original` into `tree`."""

    kind: str
    side: int
    old: Node
    new: Node
    tree: Node
    original: Node

    def describe(self) -> str:
        old = to_text(self.old)
        match self.new:
            case Node("add" | "subtract", arguments) if arguments == self.old.args:
                return f"with the other sign before {to_text(arguments[1])}"
            case Node("multiply", (Node("number", _, "2"), term)) if term == self.old:
                return f"with {old} doubled"
            case Node("power", (base, Node("number", _, "2"))) if base == self.old:
                return f"with one {old} squared"
            case Node("sum" | "product", (_, index, low, *_)) if (
                self.kind == "index" and low != self.old.args[2]
            ):
                return f"with {index.name} starting at {low.name}"
        before, after = self.original, self.tree
        while before is not self.old:  # descend to the smallest subtree that shows where the edit is
            pairs = [pair for pair in zip(before.args, after.args, strict=True) if pair[0] is not pair[1]]
            if len(to_text(pairs[0][0])) < _MIN_QUOTED_LENGTH:
                break
            before, after = pairs[0]
        return f"with {to_text(after)} in place of {to_text(before)}"


@dataclass
class Vocabulary:
    """What an edit may introduce: only the step's own sizes, indices and names."""

    sizes: Sequence[Node]
    indices: Sequence[tuple[str, Node]]  # each with the kind of script that it occurs in
    names: Sequence[Node]
    has_arrays: bool


def _iterate_sites(
    node: Node, rebuild: Rebuild, frozen: set[Node], parent: str = ""
) -> Iterator[tuple[Node, Rebuild, str]]:
    """Yield each subtree that may be edited, a function that replaces it, and its parent's kind."""
    yield node, rebuild, parent
    if (
        is_name(node)
        or node.kind == "opaque"
        or node.name == "argument"
        or (node in frozen and node.kind not in ("add", "subtract", "multiply", "power"))
    ):
        return
    is_unary = node.kind in (*BINDERS, "sub", "derivative", "expectation", "optimum", "at", "limit")
    first = 1 if node.kind in ("apply", "probability") else 0
    for index in range(first, 1 if is_unary else len(node.args)):
        if node.args[index] != EMPTY:
            kind = "term" if node.kind in ("add", "subtract") and index else node.kind

            def rebuild_child(new: Node, index: int = index) -> Node:
                return rebuild(replace_argument(node, index, new))

            yield from _iterate_sites(node.args[index], rebuild_child, frozen, kind)


def iterate_negations(node: Node, is_term: bool = False) -> Iterator[tuple[Node, Node]]:
    """Yield each term that `node` depends on linearly, and `node` with that term negated."""
    if is_term and node.kind not in ("add", "subtract"):
        yield node, Node("negate", (node,))
    is_sum = node.kind in ("add", "subtract")
    is_linear = node.kind in ("negate", "divide", "sum", "integral", "transpose") or node.name in (
        "E",
        "variation",
    )
    for index in range(2 if is_sum or node.kind == "multiply" else int(is_linear and bool(node.args))):
        for term, negated in iterate_negations(node.args[index], is_sum):
            yield term, replace_argument(node, index, negated)


def iterate_candidates(
    trees: Sequence[Node],
    sizes: Sequence[str],
    has_arrays: bool,
    kinds: Sequence[str] | None = None,
    inputs: Sequence[Node] = (),
) -> Iterator[Edit]:
    """Yield the edits of the right side, then the left, and removals last. Shared subtrees are skipped.

    `inputs` are names from definitions, which the result of a derivative may need.
    """
    nodes = [set(walk(tree)) for tree in trees]
    scripts = [node for node in walk(*trees) if node.kind in ("sub", "sup")]
    names = dict.fromkeys(use for tree in trees[::-1] for use in iterate_uses(tree) if is_name(use))
    vocabulary = Vocabulary(
        [symbol(size) for size in sizes],
        list(
            dict.fromkeys((node.kind, index) for node in scripts for index in node.args[1:] if not index.args)
        ),
        [name for name in dict.fromkeys([*names, *inputs]) if name.name not in ("e", "π")][
            :_MAX_REPLACEMENTS
        ],
        has_arrays,
    )
    edits = []
    for side in (1, 0):
        # A variable that the other side lacks may be defined in words, so replacing it would prove nothing.
        own, linked = ({get_letter(use) for use in iterate_uses(trees[k])} for k in (side, 1 - side))
        linked |= set(map(get_letter, inputs))
        has_bounds = any(
            node.kind in ("sum", "product") and node.args[3] != EMPTY for node in nodes[1 - side]
        )
        for node, rebuild, parent in _iterate_sites(trees[side], lambda new: new, nodes[1 - side]):
            for kind, new in _iterate_replacements(node, parent, vocabulary):
                if kind == "variable" and not (
                    get_letter(node) in linked and (get_letter(new) in own or new in inputs)
                ):
                    continue
                if kind == "transpose" and "𝟙" in to_text(node):
                    continue  # 1 may be a row, a column or a matrix of ones
                if kind == "variable" and inputs and not side:
                    continue  # another operand makes any derivative come out right
                if kind == "index" and node.kind in ("sum", "product") and not has_bounds:
                    kind = "removal"  # the other side has an array, whose length is only guessed
                if new != node and kind in (kinds or EDIT_KINDS):
                    edits.append((kind, side, node, new, rebuild))
    edits.sort(key=lambda edit: (edit[0] == "removal", -edit[1], EDIT_KINDS.index(edit[0])))
    return (Edit(kind, side, old, new, rebuild(new), trees[side]) for kind, side, old, new, rebuild in edits)


def _iterate_replacements(node: Node, parent: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Node]]:
    is_sum = node.kind in ("add", "subtract")
    if node.kind in ("row", "compare", "cases") and parent:
        if node.kind == "compare" and node.name in "<>":
            yield "sign", node._replace(name="<" if node.name == ">" else ">")
        return
    is_term = parent not in ("multiply", "negate", "transpose", "divide", "probability", *BINDERS) and not (
        is_sum and parent in ("add", "subtract")
    )
    if is_term:
        yield from _iterate_term_edits(node, parent, vocabulary)
    if is_sum:
        yield "sign", node._replace(kind="add" if node.kind == "subtract" else "subtract")
        terms = list(iterate_terms(node))
        if parent not in ("add", "subtract"):
            yield from (("removal", join_terms(terms[:k] + terms[k + 1 :])) for k in range(len(terms)))
    elif node.kind == "number":
        if node.name.isdigit() and len(node.name) < 4 and parent != "power":
            yield from (
                ("factor", number(int(node.name) + change))
                for change in (1, -1)
                if int(node.name) + change > 0
            )
    elif node.kind == "power" and node.args[0] != symbol("e"):
        yield "exponent", node.args[0]
        if re.fullmatch(r"-?\d", text := to_text(node.args[1])):
            yield from (
                ("exponent", replace_argument(node, 1, number(k)))
                for k in (int(text) + 1, int(text) - 1, -int(text))
                if k not in (0, 1)
            )
    elif node.kind == "divide":
        yield "factor", node._replace(args=node.args[::-1])
        yield "factor", node._replace(kind="multiply")
        yield "removal", node.args[0]
    elif node.kind == "multiply":
        if parent == "multiply" and vocabulary.has_arrays:
            yield "exponent", Node("power", (node, number(-1)))
        yield from _iterate_product_edits(node, parent, vocabulary)
    elif node.kind == "transpose":
        yield "transpose", node.args[0]
    elif node.kind in ("sum", "product"):
        yield from _iterate_bound_edits(node)
    elif node.kind == "apply":
        head = node.args[0]
        yield (
            "exponent",
            replace_argument(node, 0, head.args[0] if head.kind == "prime" else Node("prime", (head,))),
        )
    if node.kind in ("sub", "sup"):
        yield from (("index", each) for each in _iterate_index_edits(node, vocabulary.indices))
    if node.kind == "derivative" and node.args[1].kind in ("sub", "sup"):
        yield from (
            ("index", replace_argument(node, 1, each))
            for each in _iterate_index_edits(node.args[1], vocabulary.indices)
        )
    if is_name(node) and node.name not in ("e", "π"):
        yield from (("variable", name) for name in vocabulary.names)
    if node.kind not in ("number", "negate", "multiply", "power") and parent in (
        "multiply",
        "divide",
        "term",
        "add",
        "subtract",
        "negate",
        "sum",
    ):
        yield "exponent", Node("power", (node, _TWO))
        if parent in ("multiply", "divide"):
            yield "exponent", Node("power", (node, number(-1)))
    if (
        vocabulary.has_arrays
        and node.kind not in ("number", "transpose")
        and parent in ("multiply", "term", "add", "subtract", "")
    ):
        yield "transpose", Node("transpose", (node,))


def _iterate_term_edits(term: Node, parent: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Node]]:
    if parent != "term":  # the sign of a later term belongs to its sum
        yield "sign", term.args[0] if term.kind == "negate" else Node("negate", (term,))
    for factor in (_TWO, *vocabulary.sizes) if parent != "power" else (_TWO,)[: term.kind != "number"]:
        yield "factor", Node("multiply", (factor, term))
        yield "factor", Node("divide", (term, factor))


def _iterate_product_edits(node: Node, parent: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Node]]:
    def multiply(factors: list[Node]) -> Node:
        return reduce(lambda left, right: Node("multiply", (left, right), node.name), factors)

    factors = list_factors(node) if node.name != "⊙" and node.args[0].name != "⊙" else list(node.args)
    for k, factor in enumerate(factors if parent != "multiply" else ()):
        yield "factor" if factor.kind == "number" else "removal", multiply(factors[:k] + factors[k + 1 :])
        if k and vocabulary.has_arrays:
            yield "transpose", multiply([*factors[: k - 1], factor, factors[k - 1], *factors[k + 1 :]])


def _iterate_bound_edits(series: Node) -> Iterator[tuple[str, Node]]:
    low, high = series.args[2:4]
    if low.kind == "number" and low.name in ("0", "1", "2"):
        yield from (
            ("index", replace_argument(series, 2, number(k)))
            for k in (1, 0, 2)
            if abs(k - int(low.name)) == 1
        )
    if high != EMPTY:
        yield from (("index", replace_argument(series, 3, each)) for each in _iterate_shifts(high))


def _iterate_shifts(index: Node) -> Iterator[Node]:
    if index.kind in ("add", "subtract") and index.args[1] == _ONE:
        yield index.args[0]
        yield index._replace(kind="add" if index.kind == "subtract" else "subtract")
    elif index.kind == "symbol":
        yield from (Node(kind, (index, _ONE)) for kind in ("subtract", "add"))


def _iterate_index_edits(node: Node, indices: Sequence[tuple[str, Node]]) -> Iterator[Node]:
    if len(node.args) == 3:
        yield node._replace(args=(node.args[0], node.args[2], node.args[1]))
    for position, index in enumerate(node.args[1:], 1):
        others = [
            each
            for kind, each in indices
            if kind == node.kind and (each.kind == "number") == (index.kind == "number")
        ]
        yield from (replace_argument(node, position, each) for each in [*others, *_iterate_shifts(index)])
    if node.args[0].kind == "sup":
        yield from (replace_argument(node, 0, each) for each in _iterate_index_edits(node.args[0], indices))


def are_one_edit_apart(trees: Sequence[Node], has_arrays: bool) -> bool:
    """Whether one edit makes the sides identical. Such a step substitutes something known, as A for Aᵀ."""
    texts = [to_text(tree) for tree in trees]
    return any(
        to_text(edit.tree) == texts[1 - edit.side] for edit in iterate_candidates(trees, (), has_arrays)
    )
