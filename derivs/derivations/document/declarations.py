"""Shapes and constraints: as declared in maths or in words, and as implied by how a name is used."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivs.derivations.document import keywords
from derivs.derivations.document.chains import Chain, Side
from derivs.derivations.document.notation import (
    build_name,
    get_family,
    get_head,
    get_letter,
    get_shape_key,
    split_name,
    strip_bold,
)
from derivs.derivations.document.timeline import Timeline
from derivs.expressions.printing import to_text
from derivs.expressions.syntax.lexicon import BOLD
from derivs.expressions.syntax.tokens import flatten_tokens
from derivs.expressions.tree import (
    EMPTY,
    Node,
    get_base,
    is_name,
    list_factors,
    list_symbols,
    number,
    symbol,
    walk,
)

_RANKS = {"scalar": 0, "vector": 1, "row": 1, "matrix": 2}
INPUT_PROPERTIES = {
    "real",
    "binary",
    "±1",
    "one-hot",
}  # the properties with which a document presents its data
_SETS = {
    "0,1": "binary",
    "1,0": "binary",
    "-1,1": "±1",
    "-1,+1": "±1",
    "+1,-1": "±1",
    "1,-1": "±1",
    "±1": "±1",
}
_COUNTS = tuple("mndNK")  # letters that may count something
_WORDS_BEFORE = 6  # the length of "a real symmetric n × n matrix"


class Shape(NamedTuple):
    """`axes` are the declared lengths, as symbols or numbers; NOTHING where only the rank is known."""

    axes: tuple[Node, ...]
    is_row: bool = False
    offset: int = 0
    is_formal: bool = False  # given by a formula, as opposed to keywords that may describe another name


class Declarations:
    def __init__(self) -> None:
        self.shapes: Timeline[Shape] = Timeline()  # by form
        self.properties: Timeline[str] = Timeline()  # by plain name
        self.ranges: Timeline[tuple[str, float]] = Timeline()  # by plain name: a relation and a bound
        self.implied_ranks: Timeline[int] = Timeline()  # by form: a rank that a use calls for
        self.index_counts: Timeline[int] = Timeline()  # by form: how many more indices it is seen with
        self.extents: Timeline[Node] = Timeline()  # by family and axis from the end: the bound of a sum
        self.general_properties: set[str] = set()  # properties that words state of no symbol in particular
        self.denied: Timeline[int] = Timeline()  # by property: where words say that it need not hold
        self.inputs: Timeline[int] = Timeline()  # by plain name: where it is described as an input
        self.sizes: set[str] = set()

    def declare(self, name: Node, words: Sequence[str], offset: int, axes: tuple[Node, ...] = ()) -> None:
        """Record properties and ranks, named as in the tables of `keywords`."""
        rank = next((word for word in words if word in _RANKS), None)
        if rank and (axes or name.kind != "sub" or rank == "scalar"):
            self._add_shape(name, Shape(axes or (EMPTY,) * _RANKS[rank], rank == "row", offset))
        elif rank:
            self.implied_ranks.add(get_shape_key(name), offset, _RANKS[rank])
        for word in words:
            if word not in _RANKS:
                self.properties.add(strip_bold(get_base(name).name), offset, word)
        if INPUT_PROPERTIES & set(words):
            self.inputs.add(strip_bold(get_base(name).name), offset, offset)

    def _add_shape(self, name: Node, shape: Shape) -> None:
        known = self.shapes.get_before(get_shape_key(name, exact=True), shape.offset)
        if known and len(known[0].axes) == len(shape.axes) and EMPTY in shape.axes and not shape.is_row:
            return
        self.shapes.add(get_shape_key(name, exact=True), shape.offset, shape)
        self.sizes.update(size for axis in shape.axes for size in list_symbols(axis))

    def read(self, chains: Sequence[Chain], prose: str) -> None:
        attributed = self._read_words(chains)
        for chain in chains:
            for _, word in keywords.find_keywords(
                keywords.PROPERTIES, keywords.normalize_prose(chain.before), denied=True
            ):
                self.denied.add(word, chain.offset, chain.offset)
            if len(chain.sides) == 1 and (
                keywords.COUNTED.match(chain.after) or chain.before.endswith(" of ")
            ):
                self.sizes.update({chain.sides[0].tree.name} & set(_COUNTS))
            for side in chain.sides:
                self._read_uses(side.tree, side.offset)
        self._read_relations(chains)
        in_formulas = " ; ".join(chain.after for chain in chains if not chain.is_in_comment)
        for text in map(keywords.normalize_prose, (prose, in_formulas)):
            stated = [name for _, name in keywords.find_keywords(keywords.PROPERTIES, text)]
            self.general_properties |= {
                n for n in keywords.find_general_properties(text) if stated.count(n) > attributed.count(n)
            }

    def _read_relations(self, chains: Sequence[Chain]) -> None:
        listed: list[Node] = []
        for chain in chains:
            left, *others = chain.sides
            listed = [*listed[-8:], left.tree] if chain.before.strip() == "," else [left.tree]
            for before, side in zip(chain.sides, others, strict=False):
                names = [name for name in (listed if before is left else [before.tree]) if is_name(name)]
                text_form = "".join(token.text for token in flatten_tokens(side.tokens))
                for name in names if side.relation == "∈" or text_form == "±1" else ():
                    self._read_membership(name, text_form, side)
                self._read_bound(before.tree, side.relation, side.tree, side.offset)
            listed = [] if others else listed

    def _read_membership(self, name: Node, text_form: str, side: Side) -> None:
        space, text_form, offset = side.tree, text_form.replace(BOLD, ""), side.offset
        raised = space.args[1] if space.kind in ("power", "sup") else EMPTY
        axes = tuple(list_factors(raised)) if raised != EMPTY else ()
        if re.match(r"[ℝR]|[𝕊S][\^_]", text_form) and (axes or "^" not in text_form) and len(axes) <= 2:
            word = "positive definite" if "+" in text_form and "_" in text_form else "symmetric"
            words = [word] if text_form[0] in "𝕊S" else []
            axes = axes * 2 if words and len(axes) == 1 else axes
            self.declare(name, ["real", *words], offset)
            self._add_shape(name, _build_shape(axes, offset))
        elif text_form == "±1":
            self.declare(name, [text_form], offset)
        elif side.tokens and side.tokens[0].is_group("❴"):
            members = "".join(token.text for token in flatten_tokens(side.tokens[:1]))
            self.declare(name, [_SETS.get(members, "class")], offset)
            if len(axes) in (1, 2):
                self._add_shape(name, _build_shape(axes, offset))
        elif space.kind == "matrix" and len(space.args[0].args) == 2:
            self._read_bound(name, ">", space.args[0].args[0], offset)
            self._read_bound(name, "<", space.args[0].args[1], offset)

    def _read_bound(self, left: Node, relation: str, right: Node, offset: int) -> None:
        sense = {">": ">", "≥": ">", "<": "<", "≤": "<"}.get(relation)
        if relation == "≻" and is_name(left):
            self.declare(left, ["positive definite"], offset)
        if sense and is_name(right) and not is_name(left):
            left, right, sense = right, left, "<" if sense == ">" else ">"
        if sense and is_name(left) and re.fullmatch(r"-?\d{1,6}(\.\d+)?", to_text(right)):
            self.ranges.add(strip_bold(get_base(left).name), offset, (sense, float(to_text(right))))
            self.implied_ranks.add(get_shape_key(left), offset, 0)
        if relation == "=" and (constraint := match_constraint(left, right) or match_constraint(right, left)):
            self.declare(constraint[0], [constraint[1]], offset)

    def _read_words(self, chains: Sequence[Chain]) -> list[str]:
        """Attach the keywords around each name in a sentence to that name, and return them."""
        attached: list[str] = []
        for names, phrase, offset in _iterate_mentions(chains):
            found = [
                *keywords.find_keywords(keywords.RANKS, phrase),
                *keywords.find_keywords(keywords.PROPERTIES, phrase),
            ]
            words = [word for _, word in sorted(found, key=lambda pair: pair[0])]
            size = re.search(r"(\w) ?× ?(\w)", phrase) if "matrix" in words else None
            axes = tuple(number(s) if s.isdigit() else symbol(s) for s in size.groups()) if size else ()
            implied = [word for _, word in keywords.find_keywords(keywords.NOUNS, phrase)]
            for name in names:
                self.declare(name, words + implied, offset, () if number(1) in axes else axes)
            attached += words
        return attached

    def _read_uses(self, tree: Node, offset: int) -> None:
        for node in walk(tree):
            for operand, rank in iterate_array_operands(node):
                self.implied_ranks.add(get_shape_key(operand), offset, rank)
            if (
                node.kind in ("apply", "probability")
                and get_letter(node).startswith("𝓝")
                and len(node.args) > 2
            ):
                covariance = node.args[-1].args[0] if node.args[-1].kind == "power" else node.args[-1]
                if is_name(covariance) and get_letter(covariance)[0].isupper():
                    self.declare(covariance, ["positive definite"], offset)
            if node.kind == "sub" and is_name(node):
                name, upper, lower = split_name(node)
                self.index_counts.add(
                    get_shape_key(build_name(strip_bold(name), upper, ())), offset, len(lower)
                )
                if len(lower) > 1:
                    self.index_counts.add(
                        get_shape_key(build_name(strip_bold(name), upper, lower[:-1])), offset, 1
                    )
            if node.kind == "sum" and node.args[3] != EMPTY:
                self._read_extents(node, offset)
            if node.kind == "indicator" and node.args[0].name in ("=", "≠"):
                self._read_labels(node.args[0].args[0], node.args[0].args[1], offset)
            if node.kind == "sub":
                for index in node.args[1:]:
                    self._read_labels(index, symbol("k"), offset)

    def _read_labels(self, left: Node, right: Node, offset: int) -> None:
        """A name that is compared with an index, or used as one, holds the number of a class."""
        for name, other in ((left, right), (right, left)):
            if is_name(name) and (name.args or name.name == "y"):
                self.declare(name, ["binary" if other in (number(0), number(1)) else "class"], offset)

    def _read_extents(self, total: Node, offset: int) -> None:
        for node in walk(total.args[0]):
            if node.args and is_name(node) and total.args[1] in node.args[1:]:
                name, upper, lower = split_name(node)
                self.extents.add(
                    (get_family(name), [*upper, *lower].index(total.args[1])), offset, total.args[3]
                )


def _build_shape(axes: tuple[Node, ...], offset: int) -> Shape:
    long = tuple(axis for axis in axes if axis != number(1))
    return Shape(long, len(axes) == 2 and axes[0] == number(1), offset, True)


def match_constraint(left: Node, right: Node) -> tuple[Node, str] | None:
    """Return the name and the property that an equation such as A^T = A or Σ y_i = 1 states."""
    if is_name(right) and left == Node("transpose", (right,)):
        return right, "symmetric"
    if right == number(1) and left.kind == "sum" and is_name(left.args[0]) and left.args[4] == EMPTY:
        return left.args[0], "simplex"
    names = [node for node in walk(left) if is_name(node)]
    if not names or not (right == number(1) or strip_bold(get_base(right).name) == "I"):
        return None
    name, flipped = names[0], Node("transpose", (names[0],))
    if left.kind == "multiply" and set(left.args) == {name, flipped}:
        return name, "unit" if right == number(1) else "orthogonal"
    norm = left.args[0] if left.kind == "power" else left
    return (name, "unit") if norm == Node("call", (name, number(2)), "norm") else None


def iterate_array_operands(node: Node) -> Iterator[tuple[Node, int]]:
    """Yield the names that must be arrays here, each with its likely rank: 2 for a capital, or else 1."""
    for name, rank in _iterate_operands(node):
        if is_name(name) and len(split_name(name)[2]) < 2:
            yield name, rank or 1 + get_base(name).name[0].isupper()


def _iterate_operands(node: Node) -> Iterator[tuple[Node, int]]:
    match node:
        case Node("transpose", (operand,)) | Node("call", (operand, *_), "norm" | "softmax" | "inner"):
            yield from ((term, 0) for term in _iterate_last_factors(operand))
        case Node("call", (operand, *_), "tr" | "det" | "frobenius" | "adj"):
            yield from (
                (factor, 0) for factor in list_factors(operand) if get_base(factor).name[:1].isupper()
            )
        case Node("power", (Node("symbol", _, name) as base, Node("negate"))) if name[0].isupper():
            yield base, 2
        case Node("multiply", (left, right), sign):
            *_, last = list_factors(left)
            if sign == "⊙" or last.kind == "transpose":
                yield from ((term, 0) for term in _iterate_last_factors(right))
            if sign == "⊙":
                yield last, 0


def _iterate_last_factors(node: Node) -> Iterator[Node]:
    if node.kind in ("add", "subtract", "negate"):
        for arg in node.args:
            yield from _iterate_last_factors(arg)
    else:
        yield node.args[1] if node.kind == "multiply" else node


def _iterate_mentions(chains: Sequence[Chain]) -> Iterator[tuple[list[Node], str, int]]:
    """Yield each list of names in a sentence, with the phrase before it and the predicate after it."""
    mentions: list[tuple[list[Node], int]] = []
    gaps = [""]
    for chain in chains:
        left = chain.sides[0].tree
        gaps[-1] += chain.before
        in_words = len(chain.sides) == 1 and not is_name(left) and left.kind != "apply"
        is_count = (
            len(chain.sides) == 1
            and left.name in _COUNTS
            and re.match(r"\s*[a-z-]*(entr|real|dim|feat|comp|elem)", chain.after)
        )
        if in_words or is_count:
            gaps[-1] += " " + to_text(left).replace("*", "×" if left.name == "×" else "") + " "
        elif mentions and keywords.JOINER.match(gaps[-1]) and gaps[-1].strip() and is_name(left):
            mentions[-1][0].append(left)
            gaps[-1] = ""
        else:
            subject = left if is_name(left) else get_head(left) if left.kind == "apply" else EMPTY
            mentions.append(([subject] if is_name(subject) else [], chain.offset))
            gaps.append("")
    gaps[-1] += chains[-1].after if chains else ""
    for (names, offset), before, after in zip(mentions, gaps, gaps[1:], strict=False):
        before, after = map(keywords.normalize_prose, (before, after))
        yield names, f"{_extract_noun_phrase(before)} ; {_extract_predicate(after)}", offset


def _extract_noun_phrase(before: str) -> str:
    """Return the last few words before a name, back to the article or preposition that starts them."""
    if subject := re.search(r"(?:^|[.,;:]|\band)\s*the ((?:[\w-]+ ){1,3})(?:is|are)\s*$", before, re.I):
        before = "" if " of " in subject[0] else subject[1]  # as in "the one-hot target is y"
    clause = re.split(
        r"[.,;:()]|\b(?:an?|the|of|with|and|to|is|are|by|for|in|that|where|let)\b|[的和与对是为]",
        before,
        flags=re.I,
    )[-1]
    return " ".join(clause.split()[-_WORDS_BEFORE:])[-60:]


def _extract_predicate(after: str) -> str:
    """Return what "is …" says of a name, up to the end of that clause."""
    if not keywords.COPULA.match(after):
        return ""
    clause = keywords.CLAUSE_END.split(after)[0]
    return re.split(r"(?<=\w),|\b(?:and (?:let|the|an?)|with|whose|where|then|so|times|respect)\b", clause)[0]
