"""Typing errors that the parser would read as another formula, or refuse without saying why."""

import re
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches

from derivs.errors import InputError
from derivs.expressions import SCALAR_FUNCTIONS, ZERO, Node, list_symbols, parse_formula, to_text, walk

# The similarity of two four-letter words that differ by one letter, or by one swap.
MIN_SIMILARITY = 0.75

_WORD_AND_BRACKET = re.compile(r"(?<![\\A-Za-z_])([A-Za-z]\w*)(?<!_)\s*([(\[{]?)")


def reject_unpaired(text: str) -> None:
    """Raise for a bracket with no partner."""
    for opener, closer in ("()", "[]", "{}"):
        if imbalance := text.count(opener) - text.count(closer):
            fault = f"a `{opener}` is not closed" if imbalance > 0 else f"a `{closer}` was never opened"
            raise InputError(f"cannot read `{text}`: {fault}. Add the missing bracket")


def reject_misspellings(text: str, names: Collection[str]) -> None:
    """Raise for a word that would fall apart into factors, as tanhh(x) does into tanh(h)*x."""
    uses = dict.fromkeys(_WORD_AND_BRACKET.findall(text))
    alone = {word.replace("_", "") for word in [*names, *(word for word, bracket in uses if not bracket)]}
    for word, bracket in (use for use in uses if use[0] not in names and len(use[0]) > 1):
        if bracket and (tree := _try_parse(f"{word}(0)", names)) and not _is_intended_product(tree, alone):
            raise InputError(
                f"`{word}` is not a known function. Those are {', '.join(sorted(SCALAR_FUNCTIONS))}. "
                "For a product, put * between its factors"
            )
        near = get_close_matches(word, names, 1, MIN_SIMILARITY)
        if (
            near
            and (tree := _try_parse(word, names))
            and tree.args
            and not alone.issuperset(list_symbols(tree))
        ):
            raise InputError(
                f"`{word}` is not a name here, so it reads as {to_text(tree)}. Did you mean {near[0]}?"
            )


def suggest_name(names: Collection[str], typed: Collection[str]) -> str:
    """A question about the first of `typed` that is nearly one of `names`, or nothing."""
    pairs = ((word, name) for word in typed for name in get_close_matches(word, names, 1, MIN_SIMILARITY))
    return next((f"Is `{word}` meant to be {name}?" for word, name in pairs), "")


def _try_parse(text: str, names: Collection[str]) -> Node | None:
    with suppress(InputError):  # then the whole formula is refused too, with the parser's reason
        return parse_formula(text, names)
    return None


def _is_intended_product(called: Node, alone: Collection[str]) -> bool:
    """Whether a word before (0) is a function of that 0, after factors that also appear on their own."""
    factors, calls = list_symbols(called), [node for node in walk(called) if node.kind == "call"]
    if not factors and called.kind != "multiply":
        return True
    if len(factors) == 1 and not calls and not re.match("[A-Za-z]{2}", factors[0]):
        return True
    return all(ZERO in walk(call) for call in calls) and all(f.replace("_", "") in alone for f in factors)
