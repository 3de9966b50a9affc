"""Turn a user's formulas and values into a chain, or say why it cannot be done."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from derivs.errors import InputError
from derivs.expressions import CONSTANTS, Node, evaluate, list_symbols, parse_equation, parse_formula, walk
from derivs.teaching.chain import Chain, build_links, split_definitions
from derivs.teaching.typos import reject_misspellings, reject_unpaired, suggest_name

LOGISTIC = "z = w1*x1 + w2*x2 + b; a = sigmoid(z); L = -(y*log(a) + (1 - y)*log(1 - a))"
LOGISTIC_AT = {"w1": 0.5, "x1": 2.0, "w2": -1.0, "x2": 0.5, "b": 0.25, "y": 1.0}
LOGISTIC_WRT = ("w1", "w2", "b")

# Far more than can be followed by eye; at these limits `explain` still takes only seconds.
MAX_CHARACTERS = 5000
MAX_NAMES = 100
MAX_OPERATIONS = 200

Point = Mapping[str, float] | str | None
Names = Collection[str] | str | None


def read_chain(
    formulas: str | None, at: Point, wrt: Names, split: bool | None
) -> tuple[Chain, dict[str, float]]:
    """The chain, and the values that were given for its inputs. With no formulas, logistic regression."""
    given, wrt_names = _read_point(at), _read_names(wrt)
    words = [*(name for name, _ in given), *wrt_names]
    definitions = _sort_definitions(
        _read_definitions(check_length(LOGISTIC if formulas is None else formulas), words)
    )
    used = dict.fromkeys(name for tree in definitions.values() for name in list_symbols(tree))
    inputs = tuple(
        name for name in used if name not in definitions and (name in words or name not in CONSTANTS)
    )
    if not inputs:
        raise InputError("the formulas have no input to take a derivative by. Use a name, as in `y = x^2`")
    point = {_find_input(name, inputs): value for name, value in given}
    if len(point) < len(given):
        raise InputError("an input is given two values. Keep one")
    wrt_names = [_find_input(name, inputs) for name in wrt_names]
    if formulas is None:
        point, wrt_names = LOGISTIC_AT | point, wrt_names or list(LOGISTIC_WRT)
    if split or (split is None and len(definitions) == 1):
        definitions = split_definitions(definitions, inputs)
    if len(definitions) + len(inputs) > MAX_NAMES:
        raise InputError(f"the chain has more than {MAX_NAMES} names. Shorten it, or turn split off")
    chosen = tuple(name for name in inputs if name in wrt_names or not wrt_names)
    return Chain(definitions, inputs, chosen, build_links(definitions, chosen)), point


def _find_input(name: str, inputs: Collection[str]) -> str:
    """The input as the parser spells it: w1 for w_1, and α for alpha."""
    for spelling in (name, f"\\{name}"):
        with suppress(InputError):
            tree = parse_formula(spelling, [name])
            if tree.kind == "symbol" and tree.name in inputs:
                return tree.name
    raise InputError(f"`{name}` is not an input of the formulas. Their inputs are {', '.join(inputs)}")


def _read_names(names: Names) -> list[str]:
    items = names.split(",") if isinstance(names, str) else names or []
    if not isinstance(items, Collection) or not all(isinstance(name, str) for name in items):
        raise InputError(f"wrt is {names!r}. Pass names of inputs, such as ['w', 'b']")
    return [name.strip() for name in items if name.strip()]


def _read_point(at: Point) -> list[tuple[str, float]]:
    pairs: Iterable[tuple[object, object]]
    if isinstance(at, str):
        if comma := re.search(r"([^,;]*\d),(\d[\d.]*)\s*(?:[,;]|$)", at):
            raise InputError(
                f"`{comma[1].strip()},{comma[2]}` has a comma in its number, but commas separate the inputs. "
                "Write numbers as in w=1.5,x=1000"
            )
        pairs = [part.partition("=")[::2] for part in re.split("[,;]", at) if part.strip()]
    elif isinstance(at, Mapping | None):
        pairs = (at or {}).items()
    else:
        raise InputError(f"at is {at!r}. Pass the inputs' values by name, such as {{'w': 1, 'x': 2}}")
    return [(str(name).strip(), _read_number(name, value)) for name, value in pairs]


def _read_number(name: object, value: Any) -> float:
    """A number, or text for one such as "1e6" or "pi/2"."""
    number = math.nan
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
    if isinstance(value, str) and math.isnan(number):
        with suppress(InputError):
            number = evaluate(parse_formula(value), {})
    if not math.isfinite(number):
        given = "missing" if isinstance(value, str) and not value.strip() else repr(value)
        raise InputError(
            f"the value of {name} is {given}. Give each input one finite number, as in w=1,x=0.5"
        )
    return number


def check_length(text: str) -> str:
    """The text of some formulas, if it is text and within the limit."""
    if not isinstance(text, str):
        raise InputError(f"a formula is of type {type(text).__name__}. Pass it as text, such as 'z = w*x'")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than the limit of {MAX_CHARACTERS:,} characters. Shorten it")
    return text


def _read_definitions(formulas: str, words: Collection[str]) -> dict[str, Node]:
    # `\;` is a space in LaTeX, and `#` starts a comment.
    lines = [line.strip() for line in re.split(r"(?<!\\);|\n", re.sub("#.*", "", formulas)) if line.strip()]
    if not lines:
        raise InputError("there are no formulas. Write some, such as `z = w*x + b; L = z^2`")
    if "=" not in lines[-1]:
        lines[-1] = "result = " + lines[-1].strip("$")
    words = [*words, *(left[1] for line in lines if (left := re.match(r"(\w+)\s*[=(]", line)))]
    for line in lines:
        reject_unpaired(line)
    reject_misspellings("\n".join(lines), words)
    equations = [parse_equation(line, words) for line in lines]
    for name, times in Counter(name for name, _ in equations).items():
        if times > 1:
            raise InputError(f"{name} is defined {times} times. Give each result its own name")
    if sum(bool(node.args) for _, tree in equations for node in walk(tree)) > MAX_OPERATIONS:
        raise InputError(
            f"the formulas have more than the limit of {MAX_OPERATIONS} operations. Shorten them"
        )
    return dict(equations)


def _sort_definitions(definitions: dict[str, Node]) -> dict[str, Node]:
    """Each definition after those that it uses, with the one output last."""
    uses = {
        name: [used for used in list_symbols(tree) if used in definitions]
        for name, tree in definitions.items()
    }
    try:
        order = list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        cycle = " → ".join(error.args[1])
        raise InputError(
            f"the formulas go round in a circle, {cycle}. Give the new value a new name"
        ) from None
    ends = [name for name in definitions if not any(name in used for used in uses.values())]
    if len(ends) > 1:
        inputs = [
            name for tree in definitions.values() for name in list_symbols(tree) if name not in definitions
        ]
        remedy = suggest_name(ends, inputs) or "Use or remove all but one"
        raise InputError(f"nothing uses {' or '.join(ends)}, but a chain has one end. {remedy}")
    return {name: definitions[name] for name in order}
