"""Edits that add a missing term or factor.

The result of a backward pass is linear in each adjoint. So with the Jacobian J of the result in a value v,
and the residual r, a missing term t solves J·t = r and a missing factor solves J·(v·t) = r + J·v.
Thousands of terms are tested against these equations in one matrix product, without running any code.
"""

import ast
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from derivs.checker.repair import terms
from derivs.checker.repair.analysis import MAX_WEIGHTED_GAP, Analysis
from derivs.checker.repair.edits import Edit, group, replace_node
from derivs.checker.repair.scope import count_operations
from derivs.checker.repair.source import Statement
from derivs.checker.repair.terms import Term

INSERTION_COST = 1.25  # just above that of a changed token
NAMED_CALL_COST = (
    0.15  # After `p = sigmoid(z)`, a factor belongs where p is used, so that p keeps its meaning.
)
LOOP_COST = 0.15  # A factor that is the same in every iteration belongs after the loop.
FITTED_CONSTANT_COST = 3.5  # above that of any name, size or short formula with the same value
MAX_FITTED_DIGITS = 3  # A longer number is the value of some expression, and poor advice.
MAX_SOLUTION_COUNT = 6  # of each equation. More are coincidences or equivalent spellings.
MAX_CHECKED_PAIR_COUNT = 2_000
MAX_LEFT_COUNT, MAX_RIGHT_COUNT = 200, 4_000  # the cheapest terms, whose pairs are tested
MAX_POOL_ENTRY_COUNT = 500_000


class Equation(NamedTuple):
    """A t that solves `matrix @ t = target`, or whose reciprocal does, repairs the node in `template`."""

    matrix: np.ndarray
    target: np.ndarray
    template: str
    cost: float
    is_reciprocal: bool = False

    def select_solutions(self, rows: np.ndarray) -> np.ndarray:
        gaps = np.abs((1 / rows if self.is_reciprocal else rows) @ self.matrix.T - self.target).max(axis=1)
        return np.flatnonzero(gaps <= MAX_WEIGHTED_GAP)[:MAX_SOLUTION_COUNT]


def list_symbols(statement: Statement, node: ast.expr) -> str:
    """The operators that may follow the node. Inside a product, a factor belongs to the whole product."""
    parent = statement.function.parents.get(node)
    operator = parent.op if isinstance(parent, ast.BinOp | ast.UnaryOp) else None
    is_factor = isinstance(operator, ast.Mult | ast.Div | ast.USub)
    return "*/" * (not is_factor) + "+-" * (not isinstance(operator, ast.Add | ast.Sub))


def list_sites(analysis: Analysis, statement: Statement) -> Iterator[ast.expr]:
    """The float values in the statement that could hold the fault. If a value cannot, nor can its parts."""
    pending: list[ast.AST] = list(statement.results)
    while pending:
        node = pending.pop(0)
        if isinstance(node, ast.expr) and analysis.is_float(node):
            influence = analysis.get_influence(node) if node in statement.results else None
            if (influence and not analysis.wrong_groups <= influence.groups) or not analysis.can_explain(
                node
            ):
                continue
            yield node
        if getattr(node, "attr", "") not in ("shape", "dtype", "device", "size"):
            pending += [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node)


class Site:
    """A node whose value the result is linear in."""

    def __init__(
        self, analysis: Analysis, statement: Statement, node: ast.expr, jacobian: np.ndarray
    ) -> None:
        stack, residual = analysis.recording.stack_values(node), analysis.residual
        assert stack is not None and residual is not None
        self._statement, self._node, self._shape, self._rng = statement, node, stack.shape, analysis.rng
        value, required = stack.ravel(), residual + jacobian @ stack.ravel()
        self._scaling = Equation(jacobian * value, required, "{node} * {term}", INSERTION_COST)
        equations = {
            "*": self._scaling,
            "/": Equation(jacobian * value, required, "{node} / {term}", INSERTION_COST, is_reciprocal=True),
            "+": Equation(jacobian, residual, "{node} + {term}", INSERTION_COST + 0.1),
            "-": Equation(-jacobian, residual, "{node} - {term}", INSERTION_COST + 0.1),
        }
        self._equations = [equations[symbol] for symbol in list_symbols(statement, node)]
        self._equations.append(
            Equation(jacobian, required, "{term}", INSERTION_COST + 0.2 + 0.2 * count_operations(node))
        )

    def _create_edit(self, equation: Equation, text: str, cost: float) -> Edit:
        operand = group(self._statement.function.file.get_text(self._node))
        replacement = equation.template.format(node=operand, term=text)
        if (
            isinstance(self._node, ast.Call)
            and self._node is self._statement.expression
            and self._statement.targets
        ):
            cost += NAMED_CALL_COST
        cost += LOOP_COST * (self._shape[0] > 1)
        return replace_node(self._statement, self._node, replacement, equation.cost + cost)

    def _broadcast_terms(self, pool: list[Term]) -> tuple[list[Term], np.ndarray]:
        count, shape = self._shape[0], self._shape[1:]
        fitting = [
            term
            for term in pool
            if len(term.stack) == count and terms.broadcast_shapes(term.shape, shape) == shape
        ]
        fitting = fitting[: min(MAX_RIGHT_COUNT, MAX_POOL_ENTRY_COUNT // int(np.prod(self._shape)))]
        rows = np.empty((len(fitting), *self._shape))
        for row, term in enumerate(fitting):
            rows[row] = term.align_rank(len(shape))
        return fitting, rows.reshape(len(fitting), int(np.prod(self._shape)))

    def solve_for_terms(self, pool: list[Term]) -> Iterator[Edit]:
        fitting, rows = self._broadcast_terms(pool)
        for equation in self._equations:
            for index in equation.select_solutions(rows):
                yield self._create_edit(equation, fitting[index].text, fitting[index].cost)

    def solve_for_pairs(self, pool: list[Term]) -> Iterator[Edit]:
        """Two terms joined by an operator. One random combination of the equations screens all pairs."""
        fitting, rows = self._broadcast_terms(pool)
        costs, left = np.array([term.cost for term in fitting]), rows[:MAX_LEFT_COUNT]
        for equation in (each for each in self._equations if not each.is_reciprocal and fitting):
            weights = self._rng.uniform(-1, 1, len(equation.target))
            vector, target = weights @ equation.matrix, weights @ equation.target
            left_sums, right_sums = (left @ vector)[:, None], rows @ vector
            combinations: dict[str, tuple[np.ndarray, Callable[..., np.ndarray]]] = {
                "{1} * {0}": ((left * vector) @ rows.T, np.multiply),
                "{1} / {0}": ((vector / left) @ rows.T, lambda a, b: b / a),
                "{0} / {1}": ((left * vector) @ (1 / rows).T, np.divide),
                "{0} + {1}": (left_sums + right_sums, np.add),
                "{0} - {1}": (left_sums - right_sums, np.subtract),
                "{1} - {0}": (right_sums - left_sums, lambda a, b: b - a),
            }
            for template, (projections, combine) in combinations.items():
                first, second = np.nonzero(
                    np.abs(projections - target) <= MAX_WEIGHTED_GAP * np.linalg.norm(weights)
                )
                order = np.argsort(costs[first] + costs[second], kind="stable")[:MAX_CHECKED_PAIR_COUNT]
                first, second = first[order], second[order]
                for index in equation.select_solutions(combine(rows[first], rows[second])):
                    pair = fitting[first[index]], fitting[second[index]]
                    text = group(template.format(*(term.text for term in pair)))
                    yield self._create_edit(
                        equation, text, pair[0].cost + pair[1].cost + terms.OPERATION_COST
                    )

    def solve_for_constant(self) -> Iterator[Edit]:
        effect = self._scaling.matrix.sum(axis=1)
        factor = effect @ self._scaling.target / (effect @ effect)
        if "*" in list_symbols(self._statement, self._node) and np.isfinite(factor):
            for text in format_constant(factor):
                yield self._create_edit(self._scaling, text, FITTED_CONSTANT_COST - INSERTION_COST)


def format_constant(number: float) -> Iterator[str]:
    """The short decimal, or else the simple fraction, that the number is."""
    decimal, fraction = f"{number:.{MAX_FITTED_DIGITS}g}", Fraction(number).limit_denominator(12)
    if np.isclose(float(decimal), number, rtol=1e-5, atol=0):
        yield group(decimal)
    elif np.isclose(float(fraction), number, rtol=1e-5, atol=0):
        yield group(f"{fraction.numerator} / {fraction.denominator}")


def enumerate_insertions(
    analysis: Analysis, statement: Statement, node: ast.expr, pool: list[Term]
) -> Iterator[Edit]:
    """Every term that fits, for a node whose equations are not linear, or are too large. Each must be run."""
    value, operand = analysis.recording.get_value(node), group(statement.function.file.get_text(node))
    for term in pool:
        if value and terms.broadcast_shapes(term.shape, value.shape) == value.shape:
            for symbol in list_symbols(statement, node):
                is_plausible = (
                    symbol == "*"
                    or (symbol == "/" and not term.shape)
                    or (symbol == "+" and term.shape == value.shape)
                )
                cost = INSERTION_COST + LOOP_COST + term.cost + (0.0 if is_plausible else 0.6)
                yield replace_node(statement, node, f"{operand} {symbol} {term.text}", cost)
