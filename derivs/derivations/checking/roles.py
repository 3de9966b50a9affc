"""Whether an `=` was meant as an identity. An equation to solve is false at random values."""

from collections import Counter
from collections.abc import Iterable

from derivs.derivations.checking.verdicts import Result
from derivs.derivations.document import keywords
from derivs.derivations.document.chains import MAX_CONTEXT_LENGTH, Chain
from derivs.derivations.document.declarations import match_constraint
from derivs.derivations.document.definitions import Link, list_parse_errors
from derivs.derivations.document.model import Document
from derivs.derivations.document.notation import get_letter, list_free_indices
from derivs.derivations.document.targets import parse_target
from derivs.expressions.tree import (
    Node,
    get_default_parse,
    has_derivative,
    is_constant,
    iterate_terms,
    list_symbols,
    number,
    walk,
)

_REMEDY = "Mark it `claim` or `condition`"


def is_likely_condition(link: Link) -> bool:
    """Whether the `=` imposes a condition, as ∇J = 0 does, unless it turns out to hold identically."""
    left, right = link.left.tree, link.right.tree
    if is_constant(left) != is_constant(right):
        return (number(0) in (left, right) and not _is_jacobian_entry(left)) or link.role == "equation"
    is_imposed = keywords.CONDITION.search(keywords.get_last_clause(link.chain.before)) is not None
    return link.role == "equation" and (link.is_solving or is_imposed or is_constraint(link))


def _is_jacobian_entry(tree: Node) -> bool:
    """Whether `tree` is like ∂p_i/∂z_j, which is not set to zero to find an optimum."""
    if tree.kind != "derivative":
        return False
    upper, lower = (set(list_free_indices(part)) for part in tree.args[:2])
    return bool(upper & set("ijk") and lower) and upper.isdisjoint(lower)


def is_constraint(link: Link) -> bool:
    left, right = link.left.tree, link.right.tree
    return bool(match_constraint(left, right) or match_constraint(right, left))


def is_circular(document: Document, link: Link, result: Result) -> bool:
    """Whether a condition holds only because it, or its solution, was taken as given."""
    names = list_symbols(link.left.tree, link.right.tree)
    is_declared = is_constraint(link) and not any(
        document.defined.find(name, link.right.offset) for name in names
    )
    return is_declared or (
        result.outcome is not None and "stated values" in result.outcome.interpretation.choices
    )


def introduces_name(link: Link) -> bool:
    """Whether `link` names part of its left side, as wᵀ(…)w = wᵀSw does, which defines that name."""
    left, right = link.left.tree, link.right.tree
    names = set(list_symbols(left))
    is_replaced = bool(names - set(list_symbols(right))) and len(list_symbols(right)) > 1
    return link.has_new_name and is_replaced and not has_derivative(left) and not list_parse_errors(left)


def may_redefine(document: Document, link: Link, result: Result) -> bool:
    """Whether a name is given a new formula, with nothing to show that it is the old one rewritten."""
    if link.role != "restatement":
        return False
    prose, offset, get_section = (
        _get_sentence(document, link.chain),
        link.right.offset,
        document.text.get_section,
    )
    old = document.defined.find(get_letter(get_default_parse(link.left.tree)), offset - 1)
    if not old or get_section(old[0].offset) != get_section(offset) or keywords.CHANGING.search(prose):
        return True
    return not (is_derived_from(result, old[0].bodies) or keywords.REWRITING.search(prose))


def is_derived_from(result: Result, earlier: Iterable[Node]) -> bool:
    """Whether the edited side took algebra to reach from the `earlier` formulas, and is no copy.

    The same terms with other weights, such as λ/2 for λ, are another convention however they are written.
    """
    edit = result.edit
    if edit is None or edit.kind == "removal":
        return False
    return not any(
        _count_symbols(edit.tree) == _count_symbols(tree)
        or (edit.kind == "factor" and len(list(iterate_terms(edit.tree))) == len(list(iterate_terms(tree))))
        for tree in map(get_default_parse, earlier)
    )


def _count_symbols(tree: Node) -> Counter[str]:
    """Count what is invariant under reordering terms and changing coefficients."""
    return Counter(node.name for node in walk(tree) if node.kind in ("symbol", "call", "power"))


def find_role_doubt(document: Document, link: Link, result: Result) -> str:
    """Return the reason why unequal sides may not be an error, or ""."""
    if link.left.warning or link.right.warning:
        return link.right.warning or link.left.warning
    prose = _get_sentence(document, link.chain)
    if hedge := keywords.HEDGE.search(prose):
        return f'it fails, but the words "{hedge[0]}" may allow for that. Write ≈, or mark it `claim`'
    has_new_index = not set(list_free_indices(link.right.tree)) <= set(
        list_free_indices(link.chain.sides[0].tree)
    )
    if has_new_index and keywords.ONE_SAMPLE.search(prose):
        return "it fails, but the prose may mean one term of the sum. Give that term a name of its own"
    if may_redefine(document, link, result) or (link.role == "restatement" and not result.diagnosis):
        return f"it may be a new definition; against the old one, {result.reason}. Mark it `claim` if not"
    sample = result.outcome.sample if result.outcome else None
    if sample and not sample.free_names:
        return ""  # arithmetic, with nothing to solve for
    if is_constant(link.right.tree) and not has_derivative(link.left.tree):
        return f"it is not an identity, but may be a condition or a worked example. {_REMEDY}"
    if link.role != "equation":
        return ""
    tokens = [
        item for token in link.left.tokens for item in (token.items if token.is_group("{") else [token])
    ]
    if (
        link.left.tree.kind == "multiply"
        and all(token.kind == "name" for token in tokens[:2])
        and not result.edit
    ):
        return f"the left may be one name, or a product that is being defined. {_REMEDY}"
    other = link.left.tree if not result.edit or result.edit.side else link.right.tree
    uses_definitions = sample is not None and any(trace.defined_names for trace in sample.traces)
    if (
        len(link.chain.sides) > 2
        or uses_definitions
        or is_derived_from(result, [other])
        or _expands_brackets(link)
    ):
        return ""
    return f"it is not an identity, but may be an equation to solve. {_REMEDY}"


def _get_sentence(document: Document, chain: Chain) -> str:
    """Return the sentence around `chain`, without the words that introduced a definition before it."""
    previous = document.chains[max(0, chain.number - 1)]
    is_definition = (
        previous is not chain and len(previous.sides) == 2 and parse_target(previous.sides[0].tree)
    )
    start = max(
        0,
        chain.offset - MAX_CONTEXT_LENGTH,
        previous.offset if is_definition and previous.stands_alone else 0,
    )
    before = keywords.get_last_clause(document.text.prose[start : chain.offset])
    after = keywords.normalize_prose(chain.after).lstrip(" ,;").partition(".")[0]
    return f"{before} ; {after}" if after[:1].islower() else before


def _expands_brackets(link: Link) -> bool:
    """Whether one term with brackets is rewritten in the same symbols, as (a+b)² or (AB)ᵀ may be."""
    left, right = get_default_parse(link.left.tree), get_default_parse(link.right.tree)
    has_brackets = any(token.is_group("(", "‖") for token in link.left.tokens)
    names = set(list_symbols(left))
    return (
        has_brackets
        and left.kind not in ("add", "subtract", "divide")
        and len(names) > 1
        and names == set(list_symbols(right))
    )
