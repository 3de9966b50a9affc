"""An evaluated chain as slides: a sentence and some equations each, and the matching parts of the graph."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from derivs.expressions import SINGULARITIES, to_text
from derivs.teaching.chain import Chain, Link
from derivs.teaching.drawing import make_key
from derivs.teaching.explanation import Explanation
from derivs.teaching.mathml import render_derivative, render_formula, render_name, render_operator
from derivs.teaching.notation import join_words, strip_braces, use_indicators


class Slide(NamedTuple):
    """`revealed` parts stay visible from this slide on. `highlighted` ones come most important first."""

    html: str
    equations: list[str]
    revealed: list[str]
    highlighted: list[str]

    def render_html(self) -> str:
        revealed, highlighted = (escape(" ".join(keys)) for keys in (self.revealed, self.highlighted))
        return (
            f'<li data-revealed="{revealed}" data-highlighted="{highlighted}">{self.html}'
            f'<div class="equations">{"".join(self.equations)}</div></li>'
        )


def build_slides(explanation: Explanation) -> Iterator[Slide]:
    """The numbers are placeholders, which the page fills in."""
    chain = explanation.evaluation.chain
    subject = join_words(chain.wrt) if len(chain.wrt) <= 4 else f"each of {len(chain.wrt)} inputs"
    yield Slide(
        _render_text("Start", f"How does {chain.output} change with {subject}?")
        + "<p>Type or drag an input, and every number follows. <i>All</i> shows them all.</p>",
        [],
        [make_key("value", name) for name in chain.inputs],
        [make_key("node", name) for name in chain.inputs],
    )
    yield from (_build_forward_slide(chain, name) for name in chain.definitions)
    yield Slide(
        _render_text("Backward", f"Start at the end: {chain.output} changes with itself at a rate of 1."),
        [_render_total(chain, chain.output)],
        [make_key("gradient", chain.output)],
        [make_key("node", chain.output)],
    )
    for link in chain.links:
        yield _build_backward_slide(chain, link)
        if len(fork := chain.list_links_to(link.source)) > 1 and link == fork[-1]:
            yield _build_fork_slide(chain, fork)
    yield Slide(
        _render_text(explanation.verdict.capitalize(), explanation.confirmation, 'data-inputs="original"')
        + _render_text(
            "Totals", "These are at your inputs, where the checker has not run.", 'data-inputs="edited"'
        ),
        [_render_inline_total(chain, name) for name in chain.wrt],
        [],
        [make_key("node", name) for name in chain.wrt],
    )


def _build_forward_slide(chain: Chain, name: str) -> Slide:
    sources, key = chain.list_sources(name), make_key("value", name)
    return Slide(
        _render_text("Forward", f"Compute {name}{' from ' if sources else ''}{join_words(sources)}."),
        [_render_equation(render_name(name), render_formula(chain.definitions[name]), _render_number(key))],
        [key],
        [make_key("node", name), *(make_key("edge", source, name) for source in sources)],
    )


def _build_backward_slide(chain: Chain, link: Link) -> Slide:
    result, source = link.result, link.source
    partial, key = render_derivative("∂", result, source), make_key("local", source, result)
    factors = (_render_number(each, is_operand=True) for each in (make_key("gradient", result), key))
    product = [
        render_derivative("d", chain.output, result) + render_operator("·") + partial,
        render_operator("·").join(factors),
        _render_number(make_key("term", source, result)),
    ]
    sentence = f"Multiply the derivative of {result} by {source} with the gradient that has reached {result}."
    revealed = [key]
    if len(chain.list_links_to(source)) == 1:
        product.insert(0, render_derivative("d", chain.output, source))
        revealed.append(make_key("gradient", source))
    else:
        sentence += f" That is one of the terms for {source}."
    html = _render_text("Backward", sentence)
    derivative = use_indicators(link.derivative)
    if derivative != link.derivative:
        html += "<p>1[…] is 1 where the condition holds, and 0 elsewhere.</p>"
    if singularities := chain.list_singularities(link):
        descriptions = " or ".join(
            f"the {SINGULARITIES[node.name]} of {to_text(node)}" for node in singularities
        )
        warning = f"This point is on {descriptions}. The mean of the derivatives on either side is used."
        html += _render_text(
            "No derivative", warning, f'data-kink="{escape(make_key("kink", source, result))}"'
        )
    sides = [render_formula(derivative)] if derivative.kind != "number" else []
    equations = [_render_equation(partial, *sides, _render_number(key)), _render_equation(*product)]
    return Slide(
        html,
        equations,
        revealed,
        [make_key("node", source), make_key("edge", source, result), make_key("node", result)],
    )


def _build_fork_slide(chain: Chain, fork: list[Link]) -> Slide:
    source = fork[0].source
    terms = (_render_number(make_key("term", source, link.result), is_operand=True) for link in fork)
    return Slide(
        _render_text(
            "Fork", f"{source} reaches {chain.output} through {len(fork)} links, so their terms add."
        ),
        [_render_total(chain, source, render_operator("+").join(terms))],
        [make_key("gradient", source)],
        [make_key("node", source), *(make_key("edge", source, link.result) for link in fork)],
    )


def _render_text(title: str, sentence: str, attribute: str = "") -> str:
    return f"<p {attribute}><b>{title}.</b> {escape(strip_braces(sentence))}</p>"


def _render_equation(first: str, *sides: str) -> str:
    """Each side is a formula of its own, so that a narrow screen can break the line between them."""
    pieces = [first, *('<mo form="infix">=</mo>' + side for side in sides)]
    return "<span>" + "".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces) + "</span>"


def _render_total(chain: Chain, name: str, *sides: str) -> str:
    number = _render_number(make_key("gradient", name))
    return _render_equation(render_derivative("d", chain.output, name), *sides, number)


def _render_inline_total(chain: Chain, name: str) -> str:
    """With a slash in place of a fraction, so that a dozen totals fit on the last slide."""
    above, below = (f"<mi>d</mi>{render_name(each)}" for each in (chain.output, name))
    slash = '<mo lspace="0" rspace="0" stretchy="false">/</mo>'
    return _render_equation(above + slash + below, _render_number(make_key("gradient", name)))


def _render_number(key: str, is_operand: bool = False) -> str:
    """A placeholder. The page puts brackets round an operand that needs them."""
    role = key.partition(":")[0]
    return f'<mn class="{role}" data-number="{escape(key)}"{" data-operand" if is_operand else ""}></mn>'
