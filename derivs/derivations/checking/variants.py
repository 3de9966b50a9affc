"""Restate a step so that it needs less of the document: only what differs between its sides.

A step that holds for arbitrary values of a name, or of a subexpression that both sides share, also holds
for the value that the document gives it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from derivs.derivations.document.notation import (
    get_family,
    get_letter,
    iterate_uses,
    list_free_indices,
    strip_bold,
)
from derivs.derivations.evaluation.context import StepContext
from derivs.expressions.printing import to_text
from derivs.expressions.tree import (
    EMPTY,
    Node,
    get_default_parse,
    has_derivative,
    is_name,
    iterate_terms,
    join_terms,
    list_symbols,
    number,
    symbol,
    walk,
)

_MAX_EXPANSIONS = 12  # definitions that are expanded one at a time
_MAX_VARIED_NAMES = 6  # candidates for the variable on which a constant does not depend
_CONSTANT_NAMES = ("C", "c", "K", "const", "Const", "constant", "cst")


def iterate_local_variants(context: StepContext) -> Iterator[StepContext]:
    """Yield variants that imply the step: with no definitions, and then with those that one side needs."""
    trees = _abstract_shared_subtrees(*_cancel_shared_terms(*context.trees))
    defined = {strip_bold(name) for name in map(get_letter, context.uses) if context.get_definitions(name)}
    seen = [(list(context.trees), frozenset[str]())]
    for expanded in (set(), _list_expanded_names(context, trees)):
        variant = replace(context, trees=trees, hidden=frozenset(defined - expanded))
        while needed := _list_differentiated_names(variant, context) & variant.hidden:
            variant = replace(variant, hidden=variant.hidden - needed)
        hidden = variant.hidden.intersection(strip_bold(get_letter(use)) for use in variant.uses)
        if (trees, hidden) not in seen:
            seen.append((trees, hidden))
            yield variant


def _cancel_shared_terms(left: Node, right: Node) -> tuple[Node, Node]:
    if "ambiguous" in (left.kind, right.kind):
        return left, right
    terms = [Counter(iterate_terms(tree)) for tree in (left, right)]
    shared = terms[0] & terms[1]
    if not shared or not (terms[0] - shared and terms[1] - shared):
        return left, right
    return join_terms((terms[0] - shared).elements()), join_terms((terms[1] - shared).elements())


def _abstract_shared_subtrees(left: Node, right: Node) -> list[Node]:
    """Make opaque each derivative, limit or optimum that both sides have, unless it is differentiated."""
    kinds = ("derivative", "limit", "at", "optimum", "differential", "prime", "cases")
    shared = {node for node in walk(left) if node.kind in kinds} & set(walk(right))

    def abstract(node: Node) -> Node:
        if node in shared and node.kind != "prime":
            return Node("opaque", (Node("error"), *map(symbol, list_symbols(node))), to_text(node))
        if node.kind in kinds or not node.args:
            return node
        return node._replace(args=tuple(map(abstract, node.args)))

    trees = [abstract(left), abstract(right)] if shared else [left, right]
    # Beside other derivatives, a shared one is likely to be needed, as in the chain rule.
    return [left, right] if any(has_derivative(tree) for tree in trees) else trees


def _list_differentiated_names(variant: StepContext, context: StepContext) -> set[str]:
    """Return the names through whose definitions, in `context`, a derivative of `variant` passes."""
    names = set()
    for node in variant.nodes:
        if node.kind in ("derivative", "prime", "differential", "optimum"):
            variables = {get_family(get_letter(use)) for part in node.args[1:] for use in iterate_uses(part)}
            if node.kind == "differential":
                variables = set(map(get_family, context.moving_names))
            for name in variant.get_sources(node.args[0]):
                bodies = context.document.defined.list_bodies(name, context.offset)
                sources = {family for body in bodies for family in context.get_source_families(body)}
                if all(use.kind == "apply" for use in variant.uses if get_letter(use) == name):
                    parameters = [
                        each for own in context.get_definitions(name)[:1] for each in own.parameters or ()
                    ]
                    arities = {len(use.args) - 1 for use in variant.uses if get_letter(use) == name}
                    sources -= (
                        set(map(get_family, list_symbols(*parameters)))
                        if arities == {len(parameters)}
                        else set()
                    )
                is_variable = any(is_name(each) and get_letter(each) == name for each in node.args[1:])
                if not variables or (variables & sources and (not is_variable or context.is_recurrent(name))):
                    names.add(strip_bold(name))
    return names


def _list_expanded_names(context: StepContext, trees: Sequence[Node]) -> set[str]:
    """Expand the defined names that only one side uses, outermost first, until the sides match."""
    sides = [
        {use for use in iterate_uses(tree) if context.get_definitions(get_letter(use))} for tree in trees
    ]
    expanded: set[str] = set()
    for _ in range(_MAX_EXPANSIONS):
        candidates = {get_letter(use) for use in sides[0] ^ sides[1]} - expanded
        if not candidates:
            break
        name = max(sorted(candidates), key=lambda each: len(context.get_sources(symbol(each))))
        expanded.add(name)
        uses = {
            use
            for body in context.document.defined.list_bodies(name, context.offset)
            for use in iterate_uses(body)
        }
        for side in sides:
            if name in map(get_letter, side):
                side |= {use for use in uses if context.get_definitions(get_letter(use))}
    return set(map(strip_bold, expanded))


def limit_sum_scope(left: Node, right: Node) -> Node:
    """Drop the parses of `right` that put a term back under the sum that it has just been taken out of.

    Σ x_i - μ may be meant as one sum, but not by a writer who has just needed brackets for Σ (x_i - μ).
    """

    def list_constant_terms(tree: Node) -> set[Node]:
        sums = [node for node in walk(tree) if node.kind == "sum"]
        pairs = [(part, total.args[1].name) for total in sums for part in walk(total.args[0])]
        return {
            part.args[1]
            for part, index in pairs
            if part.kind in ("add", "subtract") and index not in list_symbols(part.args[1])
        }

    if right.kind != "ambiguous":
        return right
    moved = list_constant_terms(get_default_parse(left)) - list_constant_terms(right.args[0])
    return right._replace(
        args=tuple(parse for parse in right.args if moved.isdisjoint(list_constant_terms(parse)))
    )


def iterate_weaker_variants(context: StepContext) -> Iterator[tuple[StepContext, str]]:
    """Yield variants that rest on an assumption, each with a phrase that states it."""
    operands = [context.list_differentiated_names(tree) for tree in context.trees]
    losses = operands[1] & context.get_sources(context.trees[0]) if operands[0] else set()
    losses = {
        name
        for name in losses
        if not any(name in context.get_sources(symbol(other)) for other in losses - {name})
    }
    activations = {get_letter(use) for use in context.uses if use.kind == "apply" and len(use.args) == 2}
    if losses and (names := sorted(name for name in losses | activations if context.is_defined(name))):
        yield (
            replace(context, hidden=frozenset(map(strip_bold, names))),
            f"for an arbitrary {', '.join(names)}",
        )
    definitions = [
        each for name in map(get_letter, context.uses) for each in context.get_definitions(name)[:1]
    ]
    distant = {
        strip_bold(each.name)
        for each in definitions
        if not (each.parameters or context.is_in_section(each.offset))
    }
    if distant and any(map(has_derivative, context.trees)):
        yield replace(context, hidden=frozenset(distant)), "without the definitions from other sections"
    written = [{get_letter(use) for use in iterate_uses(tree) if is_name(use)} for tree in context.trees]
    shared = sorted(name for name in written[0] & written[1] - operands[0] if context.is_defined(name))
    if shared and all(map(has_derivative, context.trees)):
        yield (
            replace(context, hidden=frozenset(map(strip_bold, shared))),
            f"with {', '.join(shared)} held fixed",
        )
    if variant := _build_variation(context):
        yield variant, "up to an additive constant"


def build_chain_rule_variant(context: StepContext) -> StepContext | None:
    """If both sides consist of derivatives of names, make each distinct name an undefined symbol."""
    letters: dict[Node, str] = {}

    def rename(node: Node) -> Node:
        if node.kind == "apply":
            return rename(node.args[0])
        if node.kind == "sub" and set(list_symbols(*node.args[1:])) <= summed:
            return node._replace(args=(rename(node.args[0]), *node.args[1:]))
        return symbol(letters.setdefault(node, f"L{len(letters)}"))

    def rename_operands(node: Node) -> Node:
        if node.kind == "derivative" and all(map(_is_named, node.args)):
            return node._replace(args=tuple(map(rename, node.args)))
        if node.kind not in ("multiply", "add", "sum", "transpose"):
            return EMPTY
        count = 1 if node.kind == "sum" else 2
        return node._replace(args=(*map(rename_operands, node.args[:count]), *node.args[count:]))

    summed = {node.args[1].name for node in context.step_nodes if node.kind == "sum"}
    trees = [rename_operands(get_default_parse(tree)) for tree in context.trees]
    parts = [part for node in walk(*trees) for part in node.args[: 1 if node.kind == "sum" else None]]
    return None if EMPTY in (*trees, *parts) else replace(context, trees=trees, earlier_sides=())


def _is_named(operand: Node) -> bool:
    return is_name(get_default_parse(operand)) or get_default_parse(operand).kind == "apply"


def _build_variation(context: StepContext) -> StepContext | None:
    """For a side that ends in + C, compare how the two sides change as one of their variables does."""
    trees = list(context.trees)
    for side, tree in enumerate(context.trees):
        options = []
        for parse in tree.args if tree.kind == "ambiguous" else [tree]:
            terms = list(iterate_terms(parse))
            kept = [term for term in terms if not _is_free_constant(context, term[1], parse)]
            options += [join_terms(kept)] if 0 < len(kept) < len(terms) else []
        if options:
            trees[side] = options[0] if len(options) == 1 else Node("ambiguous", tuple(options))
    if trees == list(context.trees):
        return None
    names = context.get_sources(trees[0]) & context.get_sources(trees[1])
    names = {name for name in names if not (context.is_defined(name) or context.is_size(name))} - {"e", "π"}
    called = {get_letter(use) for use in context.uses if use.kind == "apply"}
    ordered = sorted(
        names - called - set(list_free_indices(trees[1])), key=lambda name: (name[0].isascii(), name)
    )
    groups = [[name] for name in ordered[:_MAX_VARIED_NAMES]]
    groups += [group for group in ([n for n in ordered if not n[0].isascii()], ordered) if len(group) > 1]
    if not groups:
        return None
    rows = [Node("row", tuple(map(symbol, group))) for group in groups]
    sides = [
        Node("ambiguous", tuple(Node("optimum", (tree, row), "variation") for row in rows), "variation")
        for tree in trees
    ]
    return replace(context, trees=sides)


def _is_free_constant(context: StepContext, term: Node, side: Node) -> bool:
    name = get_letter(term) if is_name(term) or (term.kind == "prime" and is_name(term.args[0])) else ""
    is_elsewhere = (
        sum(node.name == name for node in walk(side)) > 1 or name in context.document.notation.sizes
    )
    is_defined = any(context.is_in_section(each.offset) for each in context.get_definitions(name))
    return name in _CONSTANT_NAMES and not (is_elsewhere or is_defined) and term != number(0)
