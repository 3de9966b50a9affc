"""The ranks and lengths of the names in one step, from declarations or else from their use."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

from derivs.derivations.document.chains import MAX_CONTEXT_LENGTH
from derivs.derivations.document.declarations import Shape, iterate_array_operands
from derivs.derivations.document.definitions import Definition
from derivs.derivations.document.model import Document
from derivs.derivations.document.notation import (
    build_name,
    get_family,
    get_head,
    get_letter,
    get_shape_key,
    split_name,
    strip_bold,
)
from derivs.expressions.syntax.lexicon import BOLD
from derivs.expressions.tree import EMPTY, Node, get_base, is_name, symbol, walk

# Three entries tell a matrix from its transpose and a sum from its last term, and cost little.
DEFAULT_LENGTH, MAX_LENGTH = 3, 6
_ARRAY_FUNCTIONS = ("tr", "det", "norm", "frobenius", "diag", "softmax", "inner", "adj")
_COEFFICIENTS = "ηλγτρ"  # numbers, unless the document shows otherwise
_MATRICES = "ABCDHKMPQΣΛ"  # if arrays at all; other capitals are often vectors too


class Shapes:
    def __init__(
        self,
        document: Document,
        offset: int,
        nodes: Sequence[Node],
        uses: Sequence[Node],
        get_definitions: Callable[[str], list[Definition]],
    ) -> None:
        self.document, self.offset, self.nodes, self.get_definitions = (
            document,
            offset,
            nodes,
            get_definitions,
        )
        self.names = [use for use in uses if is_name(use)]
        self.calls = [use for use in uses if use.kind == "apply"]
        self.get_declared, self.get_ranks, self.get_extent = (
            cache(self._find_declared),
            cache(self._infer_ranks),
            cache(self._find_extent),
        )

    def _find_declared(self, name: Node) -> Shape | None:
        shapes, keys = self.document.declared.shapes, [get_shape_key(name, exact=True), get_shape_key(name)]
        found = [shape for key in keys for shape in shapes.get_before(key, self.offset)[:1]]
        later = [shape for key in keys for shape in shapes.get_after(key, self.offset)[:1]]
        return next(
            iter(
                found
                + [
                    shape
                    for shape in later
                    if self._is_in_section(shape)
                    and (shape.is_formal or shape.offset - self.offset < MAX_CONTEXT_LENGTH)
                ]
            ),
            None,
        )

    def _is_in_section(self, shape: Shape) -> bool:
        return self.document.text.get_section(shape.offset) == self.document.text.get_section(self.offset)

    def _infer_ranks(self, name: Node) -> tuple[int, ...]:
        """Return the plausible ranks of `name`, the most likely first."""
        return tuple(dict.fromkeys(self._list_stated_ranks(name) or self._list_guessed_ranks(name)))

    def _list_stated_ranks(self, name: Node) -> list[int]:
        """Use a declaration, a bold font, or the use of `name` in this step."""
        base, upper, lower = split_name(name)
        used = _add_vector_rank(base, self.operand_ranks.get(get_shape_key(name)))
        if declared := self.get_declared(name):
            is_reliable = declared.is_formal and self._is_in_section(declared)
            return [len(declared.axes), *([] if is_reliable else used or [1 + base[0].isupper(), 1, 0])]
        if BOLD in base and len(lower) < 2:
            return [2, 1] if base[0].isupper() else [1, 0][: 1 + bool(lower)]
        if get_shape_key(name) in self._matrix_factors and (
            used or any(n.name in ("⊙", "norm") for n in self.nodes)
        ):
            return [2]
        whole = self.get_declared(build_name(base, upper, ())) if lower else None
        if whole and whole.axes and not used and not self._is_indexed_further(name):
            return [max(0, len(whole.axes) - len(lower))]
        return used

    def _list_guessed_ranks(self, name: Node) -> list[int]:
        """Use the uses of `name` elsewhere, the indices that it has there, or its letter."""
        base, upper, lower = split_name(name)
        elsewhere = self._list_ranks_elsewhere(name)
        key = get_shape_key(build_name(strip_bold(base), upper, lower))
        indexed = [
            count
            for count in self.document.declared.index_counts.get_around(key, self.offset)[:1]
            if count <= 2
        ]
        if self._is_indexed_further(name):
            return [*elsewhere, *([1] if base.islower() and indexed else []), *indexed, 0]
        if not self.has_arrays:
            return [0, *elsewhere, *indexed]
        if (
            len(lower) > 1
            or base in _COEFFICIENTS
            or (lower and get_shape_key(build_name(base, upper, ())) in self.operand_ranks)
        ):
            return [*elsewhere, 0]
        if base[0].isupper():
            return [*elsewhere, *_add_vector_rank(base, 2), *([] if elsewhere else [0])]
        is_vector = bool(elsewhere or indexed) or get_shape_key(name) in self._vector_like
        return [1, 0] if is_vector else [0, 1]

    def _list_ranks_elsewhere(self, name: Node) -> list[int]:
        found = self.document.declared.implied_ranks.get_around(get_shape_key(name), self.offset)
        return _add_vector_rank(get_base(name).name, found[0] if found else None)

    @cached_property
    def has_arrays(self) -> bool:
        return (
            any(node.kind in ("transpose", "matrix") or node.name in ("⊙", "⊗") for node in self.nodes)
            or (
                any(node.name == "∇" for node in self.nodes)
                and not any(node.kind in ("expectation", "probability") for node in self.nodes)
            )
            or any(node.kind == "call" and node.name in _ARRAY_FUNCTIONS for node in self.nodes)
            or any(self._list_stated_ranks(name)[:1] not in ([], [0]) for name in self.names)
            or any(
                get_base(name).name[0].isupper() and self._list_ranks_elsewhere(name) for name in self.names
            )
        )

    @cached_property
    def operand_ranks(self) -> dict[str, int]:
        """The ranks of names that the step uses as arrays, itself or by passing them to a function."""
        ranks = {
            get_shape_key(name): rank for node in self.nodes for name, rank in iterate_array_operands(node)
        }
        for call in self.calls:
            for definition in self.get_definitions(get_base(get_head(call)).name)[:1]:
                inside = {
                    name
                    for body in definition.bodies
                    for node in walk(body)
                    for name, _ in iterate_array_operands(node)
                }
                for parameter, argument in zip(definition.parameters or (), call.args[1:], strict=False):
                    if parameter in inside and is_name(argument):
                        ranks[get_shape_key(argument)] = 1 + get_base(argument).name[0].isupper()
        return ranks

    @cached_property
    def _transposed_products(self) -> list[tuple[Node, Node]]:
        """The a and B of each a^T B, where both are names and the first is a small letter."""
        products = [node.args for node in self.nodes if node.kind == "multiply"]
        pairs = [(left.args[0], right) for left, right in products if left.kind == "transpose"]
        return [(a, b) for a, b in pairs if is_name(a) and is_name(b) and get_letter(a).islower()]

    @cached_property
    def has_columns(self) -> bool:
        """Whether a product such as a^T X shows that vectors are not rows."""
        return any(self.get_ranks(right) == (2,) for _, right in self._transposed_products)

    @cached_property
    def inner_product_operands(self) -> set[str]:
        """Two different small letters that meet as in θ^T x, and so are both columns."""
        pairs = [
            (a, b)
            for a, b in self._transposed_products
            if get_letter(b).islower() and get_letter(a) != get_letter(b)
        ]
        return {get_shape_key(name) for pair in pairs for name in pair}

    def _is_indexed_further(self, name: Node) -> bool:
        base, upper, lower = split_name(name)
        return get_shape_key(build_name(strip_bold(base), upper, lower)) in self._prefixes

    @cached_property
    def _prefixes(self) -> set[str]:
        scripted = map(split_name, self.names)
        return {
            get_shape_key(build_name(strip_bold(b), upper, lower[:k]))
            for b, upper, lower in scripted
            for k in range(len(lower))
        }

    @cached_property
    def _matrix_factors(self) -> set[str]:
        """The usual letters for matrices, where one stands just before a small letter, as in Wx."""
        pairs = [node.args for node in self.nodes if node.kind == "multiply" and not node.name]
        lefts = [
            left for left, right in pairs if is_name(left) and is_name(right) and get_letter(right).islower()
        ]
        return {
            get_shape_key(left)
            for left in lefts
            if get_letter(left) in tuple("AWUVX") and len(split_name(left)[2]) < 2
        }

    @cached_property
    def _vector_like(self) -> set[str]:
        """Small letters that follow a capital, as in Wx, or that stand under ∇."""
        found = [node.args[1] for node in self.nodes if node.kind == "derivative" and node.name == "∇"]
        products = [node.args for node in self.nodes if node.kind == "multiply"]
        found += [right for left, right in products if get_base(get_head(left)).name[:1].isupper()]
        return {get_shape_key(name) for name in found if is_name(name)}

    def _find_extent(self, name: str, axis: int) -> Node:
        """Return the upper bound of an index of `name`, from its declaration or the sums over it."""
        for alias in (name, name + BOLD, name.upper(), name.upper() + BOLD):
            shape = self.get_declared(symbol(alias))
            if shape and axis < len(shape.axes) and shape.axes[axis] != EMPTY:
                return shape.axes[axis]
        return next(
            iter(self.document.declared.extents.get_around((get_family(name), axis), self.offset)), EMPTY
        )

    @cached_property
    def literal_indices(self) -> set[int]:
        """The small numbers that are written as indices, or as the first value of one."""
        scripts = [index for node in self.nodes if node.kind == "sub" for index in node.args[1:]]
        starts = [node.args[2] for node in self.nodes if node.kind in ("sum", "product", "vector")]
        return {int(i.name) for i in scripts if i.name.isdigit() and len(i.name) == 1} | {
            0 for i in starts if i.name == "0"
        }

    @cached_property
    def axes(self) -> list[Node]:
        """The lengths that the step's names are declared with."""
        found = [axis for name in self.names if (shape := self.get_declared(name)) for axis in shape.axes]
        return [axis for axis in dict.fromkeys(found) if axis != EMPTY]

    @cached_property
    def lengths(self) -> list[int]:
        """The lengths worth trying for arrays: the default, and any that the document gives as a literal."""
        axes = self.axes + [node.args[3] for node in self.nodes if node.kind == "sum"]
        literal = [int(axis.name) for axis in axes if axis.name.isdigit() and len(axis.name) == 1]
        literal += [len(node.args) for node in self.nodes if node.kind in ("matrix", "row")]
        literal += [max(self.literal_indices), 2] if self.literal_indices - {0} else []
        fitting = [length for length in literal if 2 <= length <= MAX_LENGTH]
        return list(dict.fromkeys([max([DEFAULT_LENGTH, *fitting]), *fitting]))


def _add_vector_rank(name: str, rank: int | None) -> list[int]:
    if rank is None:
        return []
    return [2, 1] if rank == 2 and strip_bold(name) not in _MATRICES else [rank]
