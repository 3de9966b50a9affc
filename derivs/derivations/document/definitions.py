"""Classify the `=` signs of a document as definitions, updates and links that may be claims."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from derivs.derivations.document import keywords
from derivs.derivations.document.chains import Chain, Side
from derivs.derivations.document.notation import (
    Notation,
    get_differential_base,
    get_family,
    get_letter,
    iterate_uses,
    list_free_indices,
    strip_bold,
)
from derivs.derivations.document.scanner import ScannedText
from derivs.derivations.document.targets import Target, parse_target
from derivs.derivations.document.timeline import Timeline
from derivs.expressions.tree import (
    BINDERS,
    EMPTY,
    Node,
    call,
    get_base,
    get_default_parse,
    has_derivative,
    is_constant,
    is_name,
    list_symbols,
    number,
    rewrite,
    symbol,
    walk,
)

# The names that one step may depend on. A derivation of backpropagation has about 30.
MAX_CLOSURE = 300
# How far ahead, in characters, a definition is still taken to apply: a paragraph for a value, a page for a
# function, whose name is seldom reused.
_VALUE_LOOKAHEAD, _FUNCTION_LOOKAHEAD = 500, 3000


@dataclass(eq=False)
class Definition:
    """`bodies` are the later sides of its chain, any of which may be the one that can be evaluated."""

    name: str
    indices: tuple[Node, ...]
    parameters: tuple[Node, ...] | None
    bodies: tuple[Node, ...]
    offset: int
    is_value: bool = False  # a number or a solution, which holds in one case and not throughout
    error: str = ""

    @cached_property
    def open_indices(self) -> list[str]:
        """Indices in the body that the left side does not have, as the i of z = θ^T x^{(i)}."""
        own = {name for part in (*self.indices, *(self.parameters or ())) for name in list_symbols(part)}
        return [name for body in self.bodies for name in list_free_indices(body) if name not in own]

    @cached_property
    def content_hash(self) -> int:
        """Equal for definitions that differ only in their position."""
        return hash((self.name, self.indices, self.parameters, self.bodies, self.is_value))

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether it is a function of its parameters alone, such as the sigmoid, in any section."""
        parameters = {"e", "π", *list_symbols(*self.parameters or ())}
        has_function = any(node.kind == "call" or node.name == "e" for node in walk(*self.bodies[:1]))
        return has_function and set(list_symbols(*self.bodies[:1])) <= parameters

    def accepts(self, arguments: Sequence[Node]) -> bool:
        """Writers omit and add arguments that are names. With any other count, it is another function."""
        return (
            self.parameters is None or len(self.parameters) == len(arguments) or all(map(is_name, arguments))
        )

    def substitute(self, old: Node, new: Node) -> "Definition":
        return replace(
            self, bodies=tuple(rewrite(b, lambda node: new if node == old else node) for b in self.bodies)
        )

    @property
    def is_derivative(self) -> bool:
        """Whether it names a derivative, perhaps with a sign or a rate, as in Δw = -η ∂E/∂w."""
        body = get_default_parse(self.bodies[0]) if self.bodies else EMPTY
        while body.kind == "negate" or (body.kind == "multiply" and not body.args[0].args):
            body = body.args[-1]
        return body.kind == "derivative"


class Link(NamedTuple):
    """An `=` that may be a step. `role` is "claim", "restatement", "definition" or "equation"."""

    chain: Chain
    position: int  # of its right side in the chain
    role: str
    has_new_name: bool  # whether the right side has a name that no earlier equation or definition has
    is_solving: bool  # whether something was set to zero just before

    @property
    def left(self) -> Side:
        return self.chain.sides[self.position - 1]

    @property
    def right(self) -> Side:
        return self.chain.sides[self.position]


class Definitions:
    def __init__(self, text: ScannedText, notation: Notation, declared_inputs: Timeline[int]) -> None:
        self.text, self.notation, self.declared_inputs = text, notation, declared_inputs
        self.table: Timeline[Definition] = Timeline()  # by family
        self.functions: Timeline[Definition] = Timeline()  # by the name without its label
        self.updates: Timeline[Node] = Timeline()  # by the next value that each gives, such as x_{k+1}
        self.operand_offsets: Timeline[int] = Timeline()  # by plain name: where its derivative is taken
        self.links: list[Link] = []
        self.inputs: set[str] = set()  # the families that definitions are made of
        self.bounds: set[str] = set()  # the sizes that their sums run to
        self.differentiated: set[str] = set()  # the families with respect to which a derivative is taken
        self.written: set[str] = set()  # the same, but as written
        self.seen: set[str] = set()  # the names used so far in equations

    def find(self, name: str, offset: int, later: bool = False) -> list[Definition]:
        """Return the definitions of `name` before `offset`, nearest first, or with `later` those after it.

        A chapter sees those of earlier ones unless it defines the name itself, or presents it as an input.
        """
        found = (self.table.get_after if later else self.table.get_before)(get_family(name), offset)
        found = [definition for definition in found if strip_bold(definition.name) == strip_bold(name)]
        chapter = self.text.get_chapter(offset)
        own = [d for d in found if self.text.get_chapter(d.offset) == chapter]
        is_input = chapter in map(
            self.text.get_chapter, self.declared_inputs.get_before(strip_bold(name), offset)[:1]
        )
        return own if later or own or is_input else found

    def find_label_variant(self, name: str, offset: int) -> list[Definition]:
        """Return the definition of the same function with or without a parameter label: h for h_θ."""
        found = self.functions.get_around(name.partition("_")[0], offset)
        return [
            d
            for d in found
            if ("_" in name) != ("_" in d.name) and (name + d.name).partition("_")[2][:1] in "θwWβ"
        ][:1]

    def is_in_scope(self, definition: Definition, offset: int) -> bool:
        """Whether a step may be expected to use it: it comes before, or just after, as in "where z = …"."""
        if definition.parameters:
            return definition.offset <= offset + _FUNCTION_LOOKAHEAD
        is_near = self.text.get_section(definition.offset) <= self.text.get_section(offset)
        return is_near and definition.offset <= offset + _VALUE_LOOKAHEAD

    def build_closure(
        self, trees: Sequence[Node], offset: int, later: bool = True, hidden: Collection[str] = ()
    ) -> list[Node]:
        """Return `trees` and the bodies of the definitions that they depend on, except those of `hidden`."""
        closure, names = list(trees), set[str]()
        for tree in closure:
            for name in map(get_letter, iterate_uses(tree)):
                if name not in names and len(names) < MAX_CLOSURE and strip_bold(name) not in hidden:
                    names.add(name)
                    closure += self.list_bodies(name, offset, later)
        return closure

    def list_bodies(self, name: str, offset: int, later: bool = True) -> list[Node]:
        """Return the first body of each kind of definition that `name` has at `offset`. dx has those of x."""
        ahead = [
            each for each in self.find(name, offset, later=True)[:later] if self.is_in_scope(each, offset)
        ]
        nearest = self.find(name, offset) or ahead or self.find_label_variant(name, offset)
        if not nearest and (base := get_differential_base(name)) and self.find(base, offset):
            return [symbol(base)]
        kinds = {(each.indices, not each.parameters): each for each in reversed(nearest) if not each.is_value}
        return [each.bodies[0] for each in kinds.values() if each.bodies]

    def substitute_updates(self, tree: Node, offset: int) -> Node:
        """Replace each next value, such as x_{k+1}, with the update that gives it."""
        return rewrite(
            tree, lambda node: [*self.updates.get_before(node, offset), node][0] if is_name(node) else node
        )

    def read(self, chains: Sequence[Chain]) -> None:
        is_solving, section = False, 0
        for chain in chains:
            if len(chain.sides) == 1:
                continue
            trees = [side.tree for side in chain.sides]
            if section != self.text.get_section(chain.offset) or has_derivative(trees[0]):
                is_solving, section = False, self.text.get_section(chain.offset)
            is_solving = (
                is_solving
                or keywords.SOLVING.search(keywords.normalize_prose(chain.before)[-120:]) is not None
            )
            is_solved = is_solving and not has_derivative(trees[0]) and self._was_used(trees[0])
            for position in range(1, len(trees)):
                if role := self._classify_link(chain, position, is_solved):
                    self.links.append(
                        Link(chain, position, role, self._has_new_name(chain, position), is_solving)
                    )
            is_set_to_zero = number(0) in trees and not any(
                parse_target(tree) for tree in trees if len(trees) == 2
            )
            is_solving = is_solving or (is_set_to_zero and chain.sides[1].relation in "=≐")
            for derivative in (node for tree in trees for node in walk(tree) if node.kind == "derivative"):
                self._note_derivative(derivative.args[0], derivative.args[1], chain.offset)
            self.written.update(map(strip_bold, list_symbols(*trees)))
            self.seen.update(get_family(name) for tree in trees for name in list_symbols(tree))
        self.links.sort(key=lambda link: link.right.offset)

    def _has_new_name(self, chain: Chain, position: int) -> bool:
        right = chain.sides[position]
        known = self.written.union(
            map(strip_bold, list_symbols(*(side.tree for side in chain.sides[:position])))
        )
        names = {get_letter(use) for use in iterate_uses(get_default_parse(right.tree))} - {"e", "π", "I"}
        return any(
            strip_bold(name) not in known and not self.list_bodies(name, right.offset)
            for name in names - self.notation.sizes
        )

    def _note_derivative(self, operand: Node, variable: Node, offset: int) -> None:
        self.differentiated.update(map(get_family, list_symbols(variable)[:1]))
        if is_name(operand):
            self.operand_offsets.add(strip_bold(get_letter(operand)), offset, offset)

    def _was_used(self, tree: Node) -> bool:
        left = parse_target(tree)
        return left is not None and left.parameters is None and get_family(left.name) in self.seen

    def _classify_link(self, chain: Chain, position: int, is_solved: bool) -> str | None:
        """Record the link if it defines something. Otherwise return its role, or None if it is no claim."""
        left, right = chain.sides[position - 1], chain.sides[position]
        if right.relation not in ("=", "≔", "≡", "≕") or not all(s.tokens or s.error for s in (left, right)):
            return None
        if right.tokens and right.tokens[0].is_sign("±") and len(right.tokens) == 2:
            return None  # the values that a label takes
        if _is_time_step(left.tree, right.tree) and not self.find(get_letter(left.tree), right.offset):
            return None
        leading = left.relation in tuple("<>≤≥→") or all(
            parse_target(side.tree) for side in chain.sides[:position]
        )
        name = parse_target(left.tree) if leading and right.relation != "≕" else None
        if (
            name
            and (name.name in self.notation.indices | self.notation.sizes)
            and self._is_counting(name, right)
        ):
            return None
        if name and self._is_differential_claim(name, chain):
            return "claim"
        if name:
            return self._classify_named_link(name, chain, position, is_solved)
        if self._is_new(right, chain.sides[:position]) or (
            right.relation != "=" and parse_target(right.tree)
        ):
            self._define(parse_target(right.tree), chain.sides[position - 1 :: -1], right.offset)
            return None
        if right.relation in ("≔", "≕") or chain.is_in_comment:
            return None
        if position == 1 and right.tree.name == "list" and not has_derivative(left.tree):
            return None  # names a collection, as in X^M = {x_1, …, x_M}
        if position > 1 and self._define_abbreviations(left.tree, right):
            return None
        return "claim" if position > 1 or has_derivative(left.tree) else "equation"

    def _is_differential_claim(self, name: Target, chain: Chain) -> bool:
        """Whether this is df = … dx for a defined f, and not the gradient `dz` of a backward pass."""
        base, offset = get_differential_base(name.name), chain.sides[1].offset
        if not base or not self.find(base, offset) or self.find(name.name, offset):
            return False
        sources = set(list_symbols(*self.build_closure([symbol(base)], offset, later=False)[1:]))
        trees = [side.tree for side in chain.sides[1:]]
        moving = {get_differential_base(each) for each in list_symbols(*trees) if not self.find(each, offset)}
        return bool(moving & sources - {base}) or any(node.kind == "differential" for node in walk(*trees))

    def _define_abbreviations(self, left: Node, right: Side) -> bool:
        """Define the ψ of cos(3t) = cos(ψ): a new name in the position of a subexpression."""
        pending, pairs = [(get_default_parse(left), get_default_parse(right.tree))], dict[Node, Node]()
        while pending:
            old, new = pending.pop()
            if old == new:
                continue
            is_new = is_name(new) and get_family(get_letter(new)) not in self.seen | set(
                map(get_family, list_symbols(left))
            )
            if (
                is_new
                and not is_name(old)
                and not self.find(get_letter(new), right.offset)
                and pairs.setdefault(new, old) == old
            ):
                continue
            if not old.args or (old.kind, old.name, len(old.args)) != (new.kind, new.name, len(new.args)):
                return False
            pending += zip(old.args, new.args, strict=True)
        if any(
            strip_bold(get_letter(name)) in ("I", "δ", "𝟙", "e", "π", *self.notation.sizes) for name in pairs
        ):
            return False
        for name, body in pairs.items():
            self._define(parse_target(name), [replace(right, tree=body)], right.offset)
        return bool(pairs)

    def _is_counting(self, name: Target, right: Side) -> bool:
        """Whether this is i = j or n = 3, and not the definition of something else with that letter."""
        simple = not any(
            node.kind not in ("symbol", "number", "add", "subtract") for node in walk(right.tree)
        )
        return not name.indices and name.parameters is None and simple and len(list_symbols(right.tree)) < 2

    def _is_known(self, name: Target, offset: int) -> bool:
        return any(
            not d.is_value
            and (d.parameters is None or name.parameters is not None or not name.indices)
            and not any(a != b and a.kind == "number" for a, b in zip(d.indices, name.indices, strict=False))
            and (d.name == name.name or len(d.indices) != len(name.indices))
            for d in self.find(name.name, offset - 1)
        )

    def _is_new(self, side: Side, earlier: Sequence[Side] = ()) -> bool:
        """Whether the side is a name that nothing so far has given a meaning."""
        name = parse_target(side.tree)
        if name is None or self.find(name.name, side.offset):
            return False
        if (
            strip_bold(name.name) == "I"
            or (name.name == "δ" and len(name.indices) == 2)
            or name.name in self.notation.sizes
        ):
            return False
        closure = self.build_closure([s.tree for s in earlier], side.offset, later=False)
        return get_family(name.name) not in {
            get_family(used) for tree in closure for used in list_symbols(tree)
        } and (
            get_family(name.name) not in self.seen
            or not any(has_derivative(s.tree) for s in earlier)
            or name.name[0] in "dδ"
        )

    def _classify_named_link(self, name: Target, chain: Chain, position: int, is_solved: bool) -> str | None:
        right = chain.sides[position]
        own = [
            use for use in iterate_uses(right.tree) if strip_bold(get_letter(use)) == strip_bold(name.name)
        ]
        is_next_value = any(index.kind == "add" for index in name.indices)
        if own and is_next_value:
            self.updates.add(chain.sides[position - 1].tree, chain.sides[-1].offset + 1, right.tree)
        if own and (is_next_value or any(parse_target(use) == name for use in own)):
            return None  # an update
        is_solved = is_solved or any(node.name in ("argmin", "argmax") for node in walk(right.tree))
        if own and not name.indices and any(node.kind == "matrix" for node in walk(right.tree)):
            return None  # a list of its own entries
        if not self._is_known(name, right.offset):
            dependencies = self.build_closure([right.tree], right.offset, later=False)[1:]
            if (
                not name.indices
                and name.parameters is None
                and any(symbol(name.name) in iterate_uses(t) for t in dependencies)
            ):
                return "equation"
            self._define(name, chain.sides[position:], right.offset, is_solved)
            return "definition"
        if self._is_new(right, chain.sides[:position]):
            self._define(parse_target(right.tree), chain.sides[position - 1 : position], right.offset)
            return None
        known = self.find(name.name, right.offset - 1)
        is_same_chapter = self.text.get_chapter(known[0].offset) == self.text.get_chapter(right.offset)
        is_derivative = known[0].is_derivative and not known[0].is_value
        if (
            (is_derivative or self._is_evaluation(name, known[0], right.offset))
            and right.relation == "="
            and is_same_chapter
        ):
            return "claim"
        self._define(name, chain.sides[position:], right.offset, is_solved)
        is_data = is_constant(right.tree) or right.tree.kind == "matrix"
        restates = right.relation == "=" and not chain.is_in_comment and not is_data
        repeats = right.tree in known[0].bodies[:1] and known[0].parameters == name.parameters
        return "restatement" if restates and is_same_chapter and not repeats else "definition"

    def _is_evaluation(self, name: Target, known: Definition, offset: int) -> bool:
        """Whether this is J(θ_b) after J(θ), where the document has said what θ_b is."""
        return any(
            new != old
            and get_letter(new)[:1] == get_letter(old)[:1]
            and (
                self.updates.get_before(new, offset)
                or (get_letter(new) != get_letter(old) and self.find(get_letter(new), offset))
            )
            for new, old in zip(name.parameters or (), known.parameters or (), strict=False)
        )

    def _is_residual_e(self, body: Node, offset: int) -> bool:
        """Whether the only letter is an e that the document defines, and so not Euler's number."""
        return is_constant(body) and symbol("e") in iterate_uses(body) and bool(self.find("e", offset))

    def _define(
        self, name: Target | None, sides: Sequence[Side], offset: int, is_solved: bool = False
    ) -> None:
        assert name
        bodies = list(_iterate_equal_trees(sides))
        cases = [
            body for body in bodies[:1] if _is_special_case(body) and not self._is_residual_e(body, offset)
        ]
        is_label = bool(bodies) and bodies[0].name in self.notation.summation_indices  # as in "if y = k"
        is_at_point = bool(cases) and any(
            get_letter(each)[:1] not in "xyzt" for each in name.parameters or ()
        )  # as in P(Ω) = 1
        is_value = is_solved or is_at_point or (name.parameters is None and (bool(cases) or is_label))
        bodies = [
            call("sqrt", body) if name.squared else body for body in bodies if body != number(0) or is_value
        ]
        error = "" if bodies else [sides[0].error, *list_parse_errors(sides[0].tree)][-1] or "it is empty"
        definition = Definition(
            name.name,
            name.indices,
            name.parameters,
            tuple(dict.fromkeys(bodies[:1] + bodies[-1:])),
            offset,
            is_value,
            error,
        )
        self.table.add(get_family(name.name), offset, definition)
        self.inputs.update(get_family(used) for body in bodies[:1] for used in list_symbols(body))
        self.bounds.update(n.args[3].name for body in bodies[:1] for n in walk(body) if n.kind in BINDERS)
        if name.parameters:
            self.functions.add(name.name.partition("_")[0], offset, definition)


def list_parse_errors(tree: Node) -> list[str]:
    return [node.name for node in walk(get_default_parse(tree)) if node.kind == "error" and node.name]


def _is_time_step(left: Node, right: Node) -> bool:
    """Whether this has the form of w(t+1) = w(t) + …."""
    if left.kind != "apply" or left.args[-1].kind != "add" or left.args[-1].args[1] != number(1):
        return False
    return left._replace(args=(*left.args[:-1], left.args[-1].args[0])) in walk(right)


def _is_special_case(body: Node) -> bool:
    """A number holds in one case only; and data that is a model plus noise does not move with the model."""
    return is_constant(body) or (
        get_default_parse(body).kind == "add" and get_base(get_default_parse(body).args[1]).name[:1] == "ε"
    )


def _iterate_equal_trees(sides: Sequence[Side]) -> Iterator[Node]:
    for k, side in enumerate(sides):
        if k and side.relation not in ("=", "≔", "≡", ""):
            return
        if side.tree != EMPTY and not list_parse_errors(side.tree):
            yield side.tree
