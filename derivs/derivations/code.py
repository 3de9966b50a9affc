"""Check a Python function against a formula in a document."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from derivs.derivations.checking.verdicts import check_step
from derivs.derivations.document.model import Document, read_document
from derivs.derivations.document.notation import list_free_indices
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.reporting import build_step
from derivs.derivations.steps import Step
from derivs.errors import InputError
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import InterpretationError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import DomainError, mp
from derivs.expressions.tree import EMPTY, Node, get_default_parse, symbol


def check_formula(
    path: str | os.PathLike[str], left: str, function: Callable[..., Any], *arguments: str
) -> Step:
    """Check that `function` computes what the document says that `left` equals.

    `left` is the left side of a formula in the document, such as r"\\nabla_\\theta J". The last side of the
    last chain that starts so is compared with `function(*arguments)` at random values. Each argument is an
    expression in the document's notation, and is passed as a float or a NumPy array. If `left` has free
    indices, the function returns the whole vector or matrix. The step is true only if verified.
    """
    if not callable(function):
        raise InputError(f"`function` must be callable, not {type(function).__name__}")
    document = read_document(path)
    left_tree, *argument_trees = (_parse_argument(document, text) for text in (left, *arguments))
    offset, formula = _find_last_side(document, left_tree, f"{path} has no formula that starts `{left} =`")
    indices = [symbol(name) for name in list_free_indices(left_tree)]
    code = Node("code", tuple(argument_trees), getattr(function, "__name__", "function"))
    selected = Node("sub", (code, *indices)) if indices else code
    context = StepContext(
        document, offset, [formula, selected], [*argument_trees, left_tree], code=_wrap_function(function)
    )
    step = build_step(document, offset, context.trees, check_step(context))
    return replace(step, right=f"{code.name}({', '.join(map(to_text, argument_trees))})")


def _parse_argument(document: Document, text: object) -> Node:
    if not isinstance(text, str):
        raise InputError(
            f"give the left side and the arguments as text in the document's notation, not {text!r:.40}"
        )
    try:
        return get_default_parse(document.parse_formula(text))
    except InputError as error:
        raise InputError(f"cannot read `{text}`: {error}") from None


def _find_last_side(document: Document, left_tree: Node, error_message: str) -> tuple[int, Node]:
    """Return the last side that a chain gives for `left_tree`, other than a 0 to which it is set."""
    chains = [
        chain for chain in document.chains if chain.sides[1:] and chain.sides[1].relation in ("=", "≔", "≡")
    ]
    for chain in reversed(chains):
        if get_default_parse(chain.sides[0].tree) == left_tree:
            sides = [
                side for side in chain.sides[1:] if side.relation in ("=", "≔", "≡") and side.tree.name != "0"
            ]
            if sides and sides[-1].error:
                raise InputError(f"line {document.text.locate(sides[-1].offset).line}: {sides[-1].error}")
            if sides:
                return sides[-1].offset, sides[-1].tree
    starts = dict.fromkeys(to_text(chain.sides[0].tree) for chain in chains if chain.sides[0].tree != EMPTY)
    raise InputError(f"{error_message}. Its formulas start: {', '.join(list(starts)[:12]) or 'nowhere'}")


def _wrap_function(function: Callable[..., Any]) -> Callable[[Sequence[Value]], Value]:
    def call(values: Sequence[Value]) -> Value:
        arguments = [np.array(arrays.to_floats(v)) if arrays.get_shape(v) else float(v) for v in values]
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(*arguments), dtype=float)
        except Exception as error:  # a wrong guess at the shapes is the likeliest cause
            raise InterpretationError(f"the function raised {type(error).__name__}: {error}") from error
        if result.ndim > 2 or not result.size:
            raise InterpretationError(f"the function returned an array of shape {result.shape}")
        if not np.all(np.isfinite(result)):
            raise DomainError("the function's value is not finite")
        rows = len(result) if result.ndim else 1
        return arrays.make_array([mp.mpf(float(entry)) for entry in result.flat], rows, result.size // rows)

    return call
