"""Read a student's answer. Unlike a formula, it may hold a step: a slope jumps where its function bends."""

import re
from collections.abc import Sequence

from derivs.errors import InputError
from derivs.expressions import CONSTANTS, Node, list_symbols, parse_formula
from derivs.teaching.reading import check_length
from derivs.teaching.typos import reject_misspellings, reject_unpaired

STEP_HINT = "For a slope that jumps, (u > v) is 1 where it holds and 0 elsewhere, and sign(u) is 1 or -1."

_SIDE = r"((?:[^()<>≤≥]|\([^()<>≤≥]*+\))++)"
_COMPARISON = re.compile(rf"(?:^|(?<=\()){_SIDE}([<>]=?|[≤≥]){_SIDE}(?=\)|$)")
_STEP = re.compile(rf"(?<![A-Za-z])(?:step|heaviside)\s*\({_SIDE}\)", re.IGNORECASE)


def read_answer(answer: str, known: Sequence[str]) -> Node:
    """The tree of what follows the last equals sign, which may use only the `known` names."""
    typed = re.split("(?<![<>])=", check_length(answer))[-1].strip()
    reject_unpaired(typed)
    text = _COMPARISON.sub(_convert_comparison, typed if "step" in known else _STEP.sub(r"(\1 > 0)", typed))
    reject_misspellings(text, known)
    try:
        tree = parse_formula(text, known)
    except InputError as error:
        if re.search("[<>≤≥]", typed) or text != typed:
            raise InputError(f"cannot read `{typed}`. {STEP_HINT}") from error
        raise
    if unknown := [name for name in list_symbols(tree) if name not in known and name not in CONSTANTS]:
        raise InputError(f"{unknown[0]} is not known here. Use {', '.join(known)}")
    return tree


def _convert_comparison(comparison: re.Match[str]) -> str:
    """A comparison as arithmetic. Answers are never tried on a tie, so > and ≥ are alike."""
    left, relation, right = comparison.groups()
    difference = left if right.strip() == "0" else f"{left} - ({right})"
    return f"(1 {'+' if relation[0] in '>≥' else '-'} sign({difference}))/2"
