"""The questions on a chain, and the mistaken answers that each one invites."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.expressions import (
    ONE,
    Node,
    differentiate,
    iterate_terms,
    list_symbols,
    rewrite,
    symbol,
    to_text,
    walk,
)
from derivs.teaching.chain import Chain, Link
from derivs.teaching.notation import join_words

_INNER = symbol("(inner)")  # no formula can hold this name


class Question(NamedTuple):
    """The slope of one link or, if `total`, the sum of what all the links to one name pass back."""

    label: str
    prompt: str
    answer: Node
    links: tuple[Link, ...]
    total: bool
    shorthands: tuple[str, ...]


def iter_questions(chain: Chain) -> Iterator[Question]:
    """Each link, and each total once its links are done. An answer may use the totals that came before."""
    done: tuple[str, ...] = ()
    for link in chain.links:
        formula = f"{link.result} = {to_text(chain.definitions[link.result])}"
        held = ", if the other names stay fixed" if len(chain.list_sources(link.result)) > 1 else ""
        prompt = f"How does {formula} change with {link.source}{held}?"
        yield Question(link.label, prompt, link.derivative, (link,), False, done)
        fork = chain.list_links_to(link.source)
        if link != fork[-1]:
            continue
        if results := [branch.result for branch in fork if branch.result != chain.output]:
            short = join_words(
                [f"{chain.get_shorthand(name)} for {chain.format_total(name)}" for name in results]
            )
            prompt = f"So how does {chain.output} change with {link.source}? You may write {short}."
            answer = _combine_nodes("add", [_build_contribution(chain, branch) for branch in fork])
            yield Question(chain.format_total(link.source), prompt, answer, tuple(fork), True, done)
        done += (chain.get_shorthand(link.source),)


def _combine_nodes(kind: str, parts: Sequence[Node]) -> Node:
    return reduce(lambda left, right: Node(kind, (left, right)), parts)


def _build_contribution(chain: Chain, link: Link) -> Node:
    """What a link passes back, as a formula."""
    if link.result == chain.output:
        return link.derivative
    return Node("multiply", (symbol(chain.get_shorthand(link.result)), link.derivative))


def iter_mistakes(chain: Chain, question: Question) -> Iterator[tuple[Diagnosis, Node]]:
    """What a student may have computed in place of the answer, each with what to tell them."""
    if not question.total:
        return _iter_link_mistakes(chain, question.links[0])
    if len(question.links) > 1:
        return _iter_fork_mistakes([_build_contribution(chain, link) for link in question.links])
    return _iter_path_mistakes(*question.answer.args)


def _iter_link_mistakes(chain: Chain, link: Link) -> Iterator[tuple[Diagnosis, Node]]:
    for outer in _iter_outer_derivatives(chain.definitions[link.result], link.source):
        yield Diagnosis("inner", "is the slope of an outer part only. What is inside has a slope too"), outer
    yield Diagnosis("value", f"is {link.result} itself, not its slope"), symbol(link.result)
    too_far = (
        f"is {chain.format_total(link.source)}, all the way back from {chain.output}. One link is asked for"
    )
    yield Diagnosis("total", too_far), symbol(chain.get_shorthand(link.source))
    yield Diagnosis("inverted", "is upside down"), Node("divide", (ONE, link.derivative))
    for other in chain.links:
        if other.result == link.result and other != link:
            yield (
                Diagnosis("variable", f"is the slope by {other.source}, not by {link.source}"),
                other.derivative,
            )
    if len(parts := list(iterate_terms(link.derivative))) > 1:
        for sign, term in parts:
            without = Node("subtract" if sign > 0 else "add", (link.derivative, term))
            yield Diagnosis("term", "is missing a term"), without


def _iter_outer_derivatives(tree: Node, source: str) -> Iterator[Node]:
    """The slope by each inner part that holds `source`, as if that part were `source` itself."""
    for inner in dict.fromkeys(node for node in walk(tree) if node.args and source in list_symbols(node)):
        if inner != tree:
            yield _replace_node(differentiate(_replace_node(tree, inner, _INNER), _INNER.name), _INNER, inner)


def _replace_node(tree: Node, old: Node, new: Node) -> Node:
    return rewrite(tree, lambda node: new if node == old else node)


def _iter_path_mistakes(upstream: Node, local: Node) -> Iterator[tuple[Diagnosis, Node]]:
    yield Diagnosis("path", "is just the last link. Along a path, the links multiply"), local
    yield Diagnosis("path", "stops one link short"), upstream
    yield Diagnosis("path", "adds the links. Along a path, they multiply"), Node("add", (upstream, local))


def _iter_fork_mistakes(contributions: list[Node]) -> Iterator[tuple[Diagnosis, Node]]:
    for index in range(len(contributions)):
        rest = _combine_nodes("add", contributions[:index] + contributions[index + 1 :])
        for partial in (contributions[index], rest):
            yield Diagnosis("fork", "does not follow every path. At a fork, the paths add"), partial
    yield (
        Diagnosis("fork", "multiplies the paths. At a fork, they add"),
        _combine_nodes("multiply", contributions),
    )


def iter_sign_changes(tree: Node) -> Iterator[Node]:
    """The tree with one plus or minus turned round, in every way."""
    match tree:
        case Node("add" | "subtract" as kind, (left, right)):
            yield Node("subtract" if kind == "add" else "add", (left, right))
            yield Node(kind, (Node("negate", (left,)), right))
        case Node("call", (argument,), function):
            yield Node("call", (Node("negate", (argument,)),), function)
    for index, argument in enumerate(tree.args):
        for changed in iter_sign_changes(argument):
            yield tree._replace(args=(*tree.args[:index], changed, *tree.args[index + 1 :]))
