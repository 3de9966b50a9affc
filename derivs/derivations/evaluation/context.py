"""What a document means for one step: the definitions that apply, its indices and its undefined functions."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from derivs.derivations.document.definitions import Definition
from derivs.derivations.document.model import Document
from derivs.derivations.document.notation import (
    get_differential_base,
    get_family,
    get_letter,
    get_shape_key,
    iterate_uses,
    list_free_indices,
    strip_bold,
)
from derivs.derivations.evaluation.shapes import Shapes
from derivs.expressions.tree import (
    BINDERS,
    EMPTY,
    Node,
    get_base,
    get_default_parse,
    is_name,
    list_symbols,
    number,
    symbol,
    walk,
)

_PIECEWISE_FUNCTIONS = ("abs", "relu", "max", "min", "sign")
_MAX_VARIABLES = 4  # candidates for what a prime refers to


def has_branches(nodes: Iterable[Node], indices: Collection[str]) -> bool:
    """Whether the value may follow different formulas in different regions."""
    return any(
        (
            node.kind == "call"
            and node.name in _PIECEWISE_FUNCTIONS
            and not get_letter(node.args[0])[:1].isupper()
        )
        or (node.kind == "call" and node.name == "norm" and node.args[1] == number(1))
        or (node.kind == "compare" and node.name in "<>≤≥" and not set(list_symbols(node)) <= set(indices))
        for node in nodes
    )


@dataclass(eq=False)
class StepContext:
    """`trees` are the two sides. The names in `hidden` are free: their definitions are ignored."""

    document: Document
    offset: int
    trees: Sequence[Node]
    earlier_sides: Sequence[Node] = ()  # of the same chain
    hidden: frozenset[str] = frozenset()
    premises: Sequence[Node] = ()  # the sides of an equation that the step may assume
    is_equation: bool = False  # whether the sides are equal only at the solutions of the premises
    code: Callable[[list[Any]], Any] | None = None  # the function that a "code" node calls
    _definitions: dict[str, list[Definition]] = field(default_factory=dict, init=False)
    _properties: dict[str, list[str]] = field(default_factory=dict, init=False)
    _sources: dict[Node, set[str]] = field(default_factory=dict, init=False)

    @cached_property
    def closure(self) -> list[Node]:
        return self.build_closure([*self.trees, *self.premises])

    def build_closure(self, trees: Sequence[Node]) -> list[Node]:
        return self.document.defined.build_closure(trees, self.offset, hidden=self.hidden)

    @cached_property
    def nodes(self) -> list[Node]:
        return list(walk(*self.closure))

    @cached_property
    def step_nodes(self) -> list[Node]:
        return list(walk(*self.trees))

    @cached_property
    def uses(self) -> list[Node]:
        return list(dict.fromkeys(use for tree in self.closure for use in iterate_uses(tree)))

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.document, self.offset, self.nodes, self.uses, self.get_definitions)

    def is_in_section(self, offset: int) -> bool:
        return self.document.text.get_section(offset) == self.section

    @cached_property
    def section(self) -> int:
        return self.document.text.get_section(self.offset)

    def get_definitions(self, name: str) -> list[Definition]:
        """Return those before the step, nearest first, and then those after it. For h_θ, those of h apply."""
        if name not in self._definitions:
            defined = self.document.defined
            found = defined.find(name, self.offset) + defined.find(name, self.offset, later=True)
            calls = [
                node.args[1:] for node in self.step_nodes if node.kind == "apply" and get_letter(node) == name
            ]
            if not all(any(each.accepts(arguments) for each in found) for arguments in calls):
                found = []
            is_free = strip_bold(name) in self.hidden or "constant" in self.get_properties(name)
            self._definitions[name] = (
                [] if is_free else found or defined.find_label_variant(name, self.offset)
            )
        return self._definitions[name]

    def is_defined(self, name: str) -> bool:
        return any(
            not each.is_value and each.bodies and self.is_in_scope(each)
            for each in self.get_definitions(name)
        )

    def is_in_scope(self, definition: Definition) -> bool:
        return self.document.defined.is_in_scope(definition, self.offset)

    def get_properties(self, name: str) -> list[str]:
        if name not in self._properties:
            self._properties[name] = self.document.declared.properties.get_before(
                strip_bold(name), self.offset
            )
        return self._properties[name]

    def get_sources(self, tree: Node) -> set[str]:
        """Return all the names that `tree` depends on, through definitions too."""
        if tree not in self._sources:
            self._sources[tree] = {
                get_letter(use) for body in self.build_closure([tree]) for use in iterate_uses(body)
            }
        return self._sources[tree]

    def get_source_families(self, tree: Node) -> set[str]:
        return set(map(get_family, self.get_sources(tree)))

    def is_recurrent(self, name: str) -> bool:
        bodies = [body for definition in self.get_definitions(name)[:1] for body in definition.bodies]
        return any(name in self.get_sources(body) for body in bodies)

    def is_size(self, name: str) -> bool:
        """Whether a letter that is a size somewhere in the document is one in this step."""
        if name not in self.document.notation.sizes:
            return False
        bare = symbol(name)
        is_array = (
            get_shape_key(bare) in self.shapes.operand_ranks or self.shapes.get_declared(bare) is not None
        )
        return not is_array and bare not in self.variables

    @cached_property
    def variables(self) -> list[Node]:
        """The variables of the derivatives."""
        found = [variable for node in self.nodes if node.kind == "derivative" for variable in node.args[1:]]
        return [variable for variable in dict.fromkeys(found) if variable != EMPTY]

    @cached_property
    def moving_names(self) -> list[str]:
        """The names x whose differential dx the step uses, and the document does not define."""
        names = (get_letter(use) for use in self.uses)
        bases = (get_differential_base(name) for name in names if not self.get_definitions(name))
        operands = (node.args[0] for node in self.nodes if node.kind == "differential")
        found = list(dict.fromkeys(filter(None, bases)))
        return found or [
            name for tree in operands for name in sorted(self.get_sources(tree)) if not self.is_defined(name)
        ]

    @cached_property
    def nonrandom_names(self) -> set[str]:
        """The names that occur outside every expectation, or are bound by an operator, or are defined."""
        names = {name for name in map(get_letter, self.uses) if self.is_size(name)} | {"e", "π", "I"}
        pending = [*self.trees, *self.variables]
        pending += [
            node.args[1] for node in self.nodes if node.kind in ("expectation", "integral", "optimum")
        ]
        while pending:
            node = pending.pop()
            if node.kind == "symbol" and strip_bold(node.name) not in names:
                names.add(strip_bold(node.name))
                pending += [body for each in self.get_definitions(node.name)[:1] for body in each.bodies[:1]]
            elif node.kind != "expectation":
                pending += node.args
        heads = {
            get_letter(use) for use in self.uses if use.kind == "apply" or self.is_defined(get_letter(use))
        }
        return names | set(map(strip_bold, heads))

    @cached_property
    def indices(self) -> list[str]:
        """The free indices: those of the step itself, and those that a definition leaves open."""
        found = [name for tree in [*self.trees, *self.premises] for name in list_free_indices(tree)]
        found += [
            i
            for use in self.uses
            for each in self.get_definitions(get_letter(use))[:1]
            for i in each.open_indices
        ]
        bounds = {name for node in self.nodes if node.kind in BINDERS for name in list_symbols(node.args[3])}
        bounds |= self.document.notation.final_indices
        return [i for i in dict.fromkeys(found) if i not in bounds and "class" not in self.get_properties(i)]

    @cached_property
    def unsummed_indices(self) -> set[str]:
        """The indices that the summation convention leaves free: those written only once in some side."""
        sides = [list(walk(get_default_parse(tree))) for tree in self.trees]
        return {i for nodes in sides for i in self.indices if nodes.count(symbol(i)) == 1}

    @cached_property
    def has_branches(self) -> bool:
        return has_branches(self.nodes, self.document.notation.indices)

    @cached_property
    def unknowns(self) -> dict[str, list[Node]]:
        """Names that are differentiated but not defined, each with the variables that it depends on."""
        variables: dict[str, list[Node]] = {}
        called = {get_letter(use) for use in self.uses if use.kind == "apply"}
        for name, variable in dict.fromkeys(self._iterate_differentiated()):
            letter = strip_bold(get_letter(variable))
            is_part = get_family(name) == get_family(letter) or (
                not letter.isascii() and letter in name[1:] and name in called
            )
            if not (
                self.is_defined(name) or is_part or (is_name(variable) and name in self.get_sources(variable))
            ):
                variables.setdefault(name, []).append(variable)
        return {name: self._select_downstream(own, variables) for name, own in variables.items()}

    def list_differentiated_names(self, tree: Node) -> set[str]:
        """Return the names that are the whole operand of a derivative in `tree`, or in its definitions."""
        operands = [
            get_default_parse(node.args[0])
            for node in walk(*self.build_closure([tree]))
            if node.kind == "derivative"
        ]
        return {get_letter(operand) for operand in operands if is_name(operand) or operand.kind == "apply"}

    def _iterate_differentiated(self) -> Iterator[tuple[str, Node]]:
        """Use only the default parse: d/dx a x² does not make a depend on x."""
        for node in walk(*map(get_default_parse, self.closure)):
            operand = get_default_parse(node.args[0]) if node.kind == "derivative" else EMPTY
            if is_name(operand) or operand.kind == "apply":
                arguments = operand.args[1:] if operand.kind == "apply" else ()
                passed = {
                    "",
                    *(name for argument in arguments for name in self.get_source_families(argument)),
                }
                yield from (
                    (get_letter(operand), v) for v in node.args[1:] if get_family(get_letter(v)) not in passed
                )

    def _select_downstream(self, variables: list[Node], unknowns: dict[str, list[Node]]) -> list[Node]:
        """Keep the variables that are inputs of no other: of w and a, only a if a depends on w."""
        inputs = {
            get_family(name): {family for variable in own for family in self.get_source_families(variable)}
            for name, own in unknowns.items()
        }
        upstream: set[str] = set()
        for variable in variables:
            reached = self.get_source_families(variable)
            for _ in inputs:
                reached = reached.union(*(inputs[name] for name in reached & inputs.keys()))
            upstream |= reached - {get_family(get_letter(variable))}
        return [
            variable for variable in variables if get_family(get_letter(variable)) not in upstream
        ] or variables

    def list_implicit_variables(self, operand: Node) -> list[Node]:
        """Return what a prime or a bare ∇ on `operand` may refer to, the most likely first."""
        nodes = list(walk(*self.earlier_sides, *self.trees))
        found = [node.args[1] for node in nodes if node.kind == "derivative" and node.args[1] != EMPTY][:1]
        found = [
            each if set(list_free_indices(each)) <= set(self.indices) else get_base(each) for each in found
        ]
        for node in nodes:
            if node.kind == "apply" and node.args[0].kind == "prime":
                found += node.args[1:2]
            elif node.kind == "derivative" and node.args[0].kind == "apply":
                found += node.args[0].args[1:2]
        for definition in self.get_definitions(get_letter(operand))[:1] if is_name(operand) else ():
            found += definition.parameters or ()
        uses = [use for tree in self.build_closure([operand]) for use in iterate_uses(tree)]
        free = [use for use in uses if not self.is_defined(get_letter(use)) and not self.is_size(use.name)]
        found += sorted(free, key=lambda use: get_letter(use)[0] not in "xzθwt")
        names = [name for name in dict.fromkeys(found) if is_name(name) and name.name not in ("e", "π")]
        return names[:_MAX_VARIABLES] or [symbol("x")]
