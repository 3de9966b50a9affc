"""Short expressions over the operands in scope, with their values at every execution of a statement."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from derivs.checker.repair.edits import group
from derivs.checker.repair.scope import Dialect, Scope

OPERATION_COST = 0.5  # of one operation that the user has not written anywhere
LITERAL_COST = 0.25  # below that of a size, since 2 is a far commoner factor than a size that equals 2
MAX_COMBINED_COUNT = 36  # The cheapest operands, which are combined in pairs.

_FUNCTIONS = {
    "exp": np.exp,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sign": np.sign,
    "cos": np.cos,
    "sin": np.sin,
    "log": np.log,
}
_FORMULAS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "1 - {0}": (lambda a: 1 - a, 0.8),
    "1 + {0}": (lambda a: 1 + a, 1.0),
    "{0} - 1": (lambda a: a - 1, 1.0),
    "{0} ** 2": (np.square, 0.9),
    "1 - {0} ** 2": (lambda a: 1 - a**2, 1.0),
    "{0} * (1 - {0})": (lambda a: a * (1 - a), 1.1),
    "{0} > 0": (lambda a: 1.0 * (a > 0), 0.9),
}


class Term(NamedTuple):
    """`stack` has the executions along its first axis."""

    text: str
    cost: float
    stack: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape[1:]

    def align_rank(self, ndim: int) -> np.ndarray:
        """The stack, with the axes that broadcasting one execution's value to `ndim` axes would insert."""
        return self.stack.reshape(len(self.stack), *(1,) * (ndim - len(self.shape)), *self.shape)


@cache
def broadcast_shapes(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None


def remove_duplicates(terms: list[Term]) -> list[Term]:
    """The cheapest term of each finite, nonzero value, in order of cost."""
    distinct: dict[object, Term] = {}
    for term in sorted(terms, key=lambda each: each.cost):
        checksum = term.stack.ravel() @ _get_checksum_weights(term.stack.size)
        if checksum and np.isfinite(checksum):
            distinct.setdefault((term.shape, f"{checksum:.11g}"), term)
    return list(distinct.values())


@cache
def _get_checksum_weights(size: int) -> np.ndarray:
    return 2 + np.cos(np.arange(size))


def list_operands(scope: Scope) -> list[Term]:
    """Operands of equal value are all kept, since they may differ at other shapes."""
    terms = [
        Term(group(each.text), each.cost, each.stack) for each in scope.operands if each.stack is not None
    ]
    count = len(terms[0].stack) if terms else 1
    terms += [
        Term(text, LITERAL_COST + extra, np.full(count, float(text)))
        for text, extra in (("2", 0), ("0.5", 0.1))
    ]
    terms += [
        Term(f"{each.text}[:, None]", each.cost + 0.2, each.stack[..., None])
        for each in terms
        if len(each.shape) == 1
    ]
    return sorted(terms, key=lambda each: each.cost)


def list_unstored_operands(scope: Scope) -> list[Term]:
    """Those of a long loop, with the value of the first execution only. They serve for their shapes."""
    arrays = ((each, each.value.array) for each in scope.operands if each.stack is None)
    return [Term(group(each.text), each.cost, array[None]) for each, array in arrays if array is not None]


def list_formulas(operands: list[Term]) -> list[Term]:
    """The derivatives of common activations in terms of one operand, and the like."""
    return [
        Term(group(template.format(term.text)), term.cost + OPERATION_COST * cost, function(term.stack))
        for term in remove_duplicates(operands)
        for template, (function, cost) in _FORMULAS.items()
        if not term.text[0].isdigit()
    ]


def list_compound_terms(operands: list[Term], dialect: Dialect) -> list[Term]:
    """One operation on the operands, and reductions of their products."""
    operands = remove_duplicates(operands)
    cheapest = operands[:MAX_COMBINED_COUNT]
    products = [term for pair in combinations(cheapest, 2) for term in _combine_terms(*pair, "*")]
    terms = operands + list_formulas(operands) + products
    for first, second in product(cheapest, repeat=2):
        terms += _combine_terms(first, second, "/-" + "+" * (first.text < second.text))
        terms += _multiply_matrices(first, second, dialect)
    for term in operands:
        terms += _apply_functions(term, dialect)
    for term in products:
        terms += [
            Term(group(f"1 {symbol} {term.text}"), term.cost + 0.3, 1 + sign * term.stack)
            for symbol, sign in (("+", 1), ("-", -1))
        ]
    for term in operands + products:
        terms += _reduce_term(term, dialect)
    return remove_duplicates(terms)


def _combine_terms(first: Term, second: Term, symbols: str) -> Iterator[Term]:
    if first is not second and (shape := broadcast_shapes(first.shape, second.shape)) is not None:
        left, right = first.align_rank(len(shape)), second.align_rank(len(shape))
        for symbol in symbols:
            function = {"*": np.multiply, "/": np.divide, "+": np.add, "-": np.subtract}[symbol]
            cost = first.cost + second.cost + OPERATION_COST * (1.0 if symbol == "*" else 1.2)
            yield Term(group(f"{first.text} {symbol} {second.text}"), cost, function(left, right))


def _transpose_term(term: Term) -> Term:
    return Term(f"{term.text}.T", term.cost + 0.1, term.stack.swapaxes(1, 2))


def _multiply_matrices(first: Term, second: Term, dialect: Dialect) -> Iterator[Term]:
    ranks = (len(first.shape), len(second.shape))
    if ranks == (1, 1) and dialect.module:
        stack = first.stack[:, :, None] * second.stack[:, None]
        yield Term(
            f"{dialect.module}.outer({first.text}, {second.text})",
            first.cost + second.cost + OPERATION_COST,
            stack,
        )
    if set(ranks) <= {1, 2} and 1 not in (*first.shape, *second.shape):
        variants = (
            [term, _transpose_term(term)] if len(term.shape) == 2 else [term] for term in (first, second)
        )
        for left, right in product(*variants):
            if left.shape[-1] == right.shape[0]:
                row, column = "i" * (ranks[0] - 1), "k" * (ranks[1] - 1)
                subscripts = f"e{row}j,ej{column}->e{row}{column}"
                stack = np.einsum(subscripts, left.stack, right.stack)
                yield Term(
                    group(f"{left.text} @ {right.text}"), left.cost + right.cost + OPERATION_COST, stack
                )


def _apply_functions(term: Term, dialect: Dialect) -> Iterator[Term]:
    if len(term.shape) == 2:
        yield _transpose_term(term)
    # PyTorch's functions do not take Python numbers.
    if dialect.module and not term.text[0].isdigit() and (term.shape or not dialect.is_torch):
        for name, function in _FUNCTIONS.items():
            yield Term(
                f"{dialect.module}.{name}({term.text})",
                term.cost + 1.2 * OPERATION_COST,
                function(term.stack),
            )
        if len(term.shape) == 1:
            stack = term.stack[..., None] * np.eye(term.shape[0])
            yield Term(f"{dialect.module}.diag({term.text})", term.cost + OPERATION_COST, stack)


def _reduce_term(term: Term, dialect: Dialect) -> Iterator[Term]:
    ndim, cost = len(term.shape), term.cost + OPERATION_COST
    if not ndim or 1 in term.shape:
        return
    axis_sets: list[tuple[int, ...]] = [(axis,) for axis in range(ndim) if ndim > 1]
    axis_sets += list(combinations(range(ndim), ndim - 1)) if ndim > 2 else []
    for name in ("sum", "mean"):
        reduce = getattr(term.stack, name)
        yield Term(f"{term.text}.{name}()", cost, reduce(tuple(range(1, ndim + 1))))
        for axes in axis_sets:
            option = f"{dialect.axis}={axes[0] if len(axes) == 1 else axes}"
            stack_axes = tuple(axis + 1 for axis in axes)
            yield Term(f"{term.text}.{name}({option})", cost, reduce(stack_axes))
            if axes != (0,):
                text = f"{term.text}.{name}({option}, {dialect.keepdims}=True)"
                yield Term(text, cost, reduce(stack_axes, keepdims=True))
