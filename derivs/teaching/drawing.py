"""An evaluated chain as an SVG graph. The lesson uses its `data-part` and `data-number` attributes."""

import re
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from derivs.expressions import to_text
from derivs.teaching.evaluation import Evaluation
from derivs.teaching.layout import Size, Slot, compute_layout
from derivs.teaching.notation import strip_braces, typeset_number, typeset_text

# Dark enough to read as text on white. The lesson page uses the same ones.
VALUE, LOCAL, GRADIENT, INK, GREY = "#007a5a", "#0066a3", "#b84a00", "#1c2430", "#667080"
FONT_SIZE, LINE_HEIGHT, PADDING, ARROW_LENGTH = 16, 20, 8, 8
# The mean width of a character in the wider of the common sans-serif fonts, DejaVu Sans.
CHARACTER_WIDTH = 0.6 * FONT_SIZE
# A longer formula is truncated in its box. The table always has all of it.
WRAP_CHARACTERS, WRAP_LINES = 22, 4
# Space for a number that the lesson may replace, such as 0.12345.
NUMBER_CHARACTERS = 7


class Line(NamedTuple):
    """Text, and the number that follows it, if there is a `key`."""

    text: str
    color: str
    key: str = ""
    number: str = ""


def make_key(kind: str, *names: str) -> str:
    """Identify the "node", "value" or "gradient" of a name, or the "edge", "local" or "term" between two."""
    return ":".join((kind, *names))


def render_svg(evaluation: Evaluation, viewport: Size | None = None) -> str:
    """The graph in one row from left to right, or wrapped to fit `viewport`."""
    chain = evaluation.chain
    boxes = {name: _build_box_lines(evaluation, name) for name in evaluation.values}
    labels: dict[tuple[str, str], list[Line]] = {
        (source, result): []
        for result in reversed(chain.definitions)
        for source in chain.list_sources(result)
    }
    for link, derivative in evaluation.local_derivatives.items():
        key = make_key("local", link.source, link.result)
        labels[link.source, link.result] = [
            Line(strip_braces(link.label), LOCAL, key),
            Line("= ", LOCAL, key, typeset_number(derivative)),
        ]
    layout = compute_layout(
        {name: _measure_lines(lines, PADDING) for name, lines in boxes.items()},
        {edge: _measure_lines(lines, 2) for edge, lines in labels.items()},
        viewport,
    )
    width, height = round(layout.width), round(layout.height)
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", viewBox=f"0 0 {width} {height}")
    _set_attributes(
        root, width=width, height=height, font_family="sans-serif", font_size=FONT_SIZE, text_anchor="middle"
    )
    SubElement(root, "title").text = f"The graph of {strip_braces(chain.output)}, with values and derivatives"
    _add_element(root, "rect", width=width, height=height, fill="white")
    for edge, lines in labels.items():
        _draw_edge(_add_element(root, "g", data_part=make_key("edge", *edge)), layout.routes[edge], lines)
    for name, lines in boxes.items():
        fill = "#eef1f5" if name in chain.definitions else "white"
        _draw_box(_add_element(root, "g", data_part=make_key("node", name)), layout.nodes[name], lines, fill)
    return tostring(root, encoding="unicode")


def _build_box_lines(evaluation: Evaluation, name: str) -> list[Line]:
    chain, lines = evaluation.chain, []
    if name in chain.definitions:
        lines += [Line(text, INK) for text in _wrap_formula(f"{name} = {to_text(chain.definitions[name])}")]
    for kind, label, color, numbers in (
        ("value", name, VALUE, evaluation.values),
        ("gradient", chain.format_total(name), GRADIENT, evaluation.gradients),
    ):
        if name in numbers:
            lines.append(
                Line(f"{strip_braces(label)} = ", color, make_key(kind, name), typeset_number(numbers[name]))
            )
    return lines


def _wrap_formula(formula: str) -> list[str]:
    """Break before a + or −, or failing that before a · or /, but never inside a name or a short bracket."""
    lines = [""]
    for term in re.split(r"(?= [+−] (?![^()]{0,6}\)))|(?<= =)", typeset_text(formula)):
        for piece in re.split("(?=[·/])|(?<=,)", term) if len(term) > WRAP_CHARACTERS else [term]:
            if lines[-1] and len(lines[-1] + piece) > WRAP_CHARACTERS:
                lines.append("")
            lines[-1] = (lines[-1] + piece).lstrip()
    return lines if len(lines) <= WRAP_LINES else [*lines[: WRAP_LINES - 1], lines[WRAP_LINES - 1] + " …"]


def _measure_lines(lines: list[Line], padding: float) -> Size:
    lengths = [
        len(line.text) + (max(len(line.number), NUMBER_CHARACTERS) if line.number else 0) for line in lines
    ]
    return max(lengths, default=0) * CHARACTER_WIDTH + padding, len(lines) * LINE_HEIGHT + 2 * padding


def _set_attributes(element: Element, **attributes: str | float) -> Element:
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{round(value, 1):g}")
    return element


def _add_element(parent: Element, tag: str, **attributes: str | float) -> Element:
    return _set_attributes(SubElement(parent, tag), **attributes)


def _draw_lines(group: Element, slot: Slot, lines: list[Line], line_height: float = LINE_HEIGHT) -> None:
    for index, line in enumerate(lines):
        baseline = slot.y + (index - (len(lines) - 1) / 2) * line_height + 0.35 * FONT_SIZE
        text = _add_element(group, "text", x=slot.x, y=baseline, fill=line.color)
        text.text = line.text
        if line.key:
            _set_attributes(text, data_part=line.key)
        if line.number:
            _add_element(text, "tspan", data_number=line.key).text = line.number


def _draw_box(group: Element, slot: Slot, lines: list[Line], fill: str) -> None:
    x, y = slot.x - slot.span / 2, slot.y - slot.height / 2
    _add_element(group, "rect", x=x, y=y, width=slot.span, height=slot.height, rx=8, fill=fill, stroke=GREY)
    _draw_lines(group, slot, lines)


def _draw_edge(group: Element, route: list[Slot], lines: list[Line]) -> None:
    """Level through each slot, and curved between columns. It runs between the two lines of its label."""
    path_data = f"M{route[0].x + route[0].span / 2:.1f},{route[0].y:.1f}"
    for before, after in pairwise(route):
        start, end = before.x + before.span / 2, after.x - after.span / 2
        tip = end - ARROW_LENGTH if after is route[-1] else end
        middle = (start + tip) / 2
        if after.wrap_route:
            right, level, left = after.wrap_route
            path_data += f"H{right:.1f}V{level:.1f}H{left:.1f}V{after.y:.1f}"
        else:
            path_data += (
                f"H{start:.1f}C{middle:.1f},{before.y:.1f} {middle:.1f},{after.y:.1f} {tip:.1f},{after.y:.1f}"
            )
    _add_element(group, "path", d=path_data, fill="none", stroke=GREY, stroke_width=1.3)
    _add_element(
        group,
        "path",
        d=f"M{end:.1f},{route[-1].y:.1f}l-{ARROW_LENGTH},-{ARROW_LENGTH / 2}v{ARROW_LENGTH}z",
        fill=GREY,
    )
    _draw_lines(group, route[-2], lines, line_height=LINE_HEIGHT + 4)
