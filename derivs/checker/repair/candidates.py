"""All edits of df in batches, the likely and the cheap first. Each is built only when it is reached."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np

from derivs.checker.repair import statements as statement_edits
from derivs.checker.repair import synthesis, terms
from derivs.checker.repair.analysis import MISSES_WRONG_PENALTY, Analysis
from derivs.checker.repair.edits import Edit, replace_node
from derivs.checker.repair.mutations import Mutator
from derivs.checker.repair.source import SourceFunction, Statement

# The costs, penalty included, up to which edits that must be run belong to each of three batches.
COMMON_COST, OCCASIONAL_COST, MAX_COST = 1.3, 2.15, 3.3
MIN_COST = 0.8  # that of deleting a minus sign
SECANT_STEP_COUNT = 6


def list_constants(functions: Iterable[SourceFunction]) -> list[float]:
    nodes = (node for function in functions for statement in function.statements for node in statement.nodes)
    return sorted(
        {node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is float}
    )


class CandidateGenerator:
    def __init__(self, analysis: Analysis, statements: Sequence[Statement]) -> None:
        self._analysis = analysis
        penalties = {statement: analysis.compute_penalty(statement) for statement in statements}
        least = min(penalties.values(), default=0.0)
        self._penalties = {statement: penalty - least for statement, penalty in penalties.items()}
        self._suspects = [
            statement for statement in statements if self._penalties[statement] < MISSES_WRONG_PENALTY
        ]
        self._constants = list_constants([*analysis.runner.functions, *analysis.forward.functions])
        self._get_mutations = cache(self._list_mutations)
        self._get_sites = cache(self._list_sites)
        self._get_operands = cache(lambda statement: terms.list_operands(analysis.get_scope(statement)))
        self._get_compound_terms = cache(self._list_compound_terms)

    def generate_batches(self, includes_terms: bool) -> Iterator[list[Edit]]:
        """Each batch is sorted by cost. A later one may repeat an edit."""
        batches = [
            self._select_mutations(COMMON_COST),
            self._select_mutations(OCCASIONAL_COST),
            self._select_mutations(MAX_COST),
        ]
        if includes_terms:
            common, occasional, rare = batches
            batches = [
                common,
                chain(self._solve_for_operands(), occasional),
                chain(self._solve_for_compound_terms(), self._enumerate_insertions(OCCASIONAL_COST)),
                self._solve_for_pairs(),
                chain(rare, self._enumerate_insertions(MAX_COST)),
                self._fit_constants(),
            ]
        for batch in batches:
            edits = (replace(edit, cost=edit.cost + self._penalties[edit.statement]) for edit in batch)
            yield sorted(edits, key=lambda edit: edit.cost)

    def _list_mutations(self, statement: Statement) -> list[Edit]:
        scope = self._analysis.get_scope(statement)
        return [
            *Mutator(statement, scope, self._analysis.recording, self._constants).generate_edits(),
            *statement_edits.mutate_assignment(statement, scope),
            *statement_edits.move_statement(statement),
        ]

    def _select_mutations(self, max_cost: float) -> Iterator[Edit]:
        for statement, penalty in self._penalties.items():
            if penalty + MIN_COST <= max_cost:
                yield from (
                    edit for edit in self._get_mutations(statement) if edit.cost + penalty <= max_cost
                )

    def _list_sites(self, statement: Statement) -> dict[ast.expr, synthesis.Site | None]:
        """A node has no Site if the result is not linear in it."""
        analysis = self._analysis
        jacobians = {node: analysis.get_jacobian(node) for node in synthesis.list_sites(analysis, statement)}
        return {
            node: None if jacobian is None else synthesis.Site(analysis, statement, node, jacobian)
            for node, jacobian in jacobians.items()
        }

    def _iterate_linear_sites(self) -> Iterator[tuple[Statement, synthesis.Site]]:
        for statement in self._suspects:
            for site in filter(None, self._get_sites(statement).values()):
                self._analysis.check_deadline()
                yield statement, site

    def _list_compound_terms(self, statement: Statement) -> list[terms.Term]:
        return terms.list_compound_terms(
            self._get_operands(statement), self._analysis.get_scope(statement).dialect
        )

    def _solve_for_operands(self) -> Iterator[Edit]:
        for statement, site in self._iterate_linear_sites():
            yield from site.solve_for_terms(self._get_operands(statement))

    def _solve_for_compound_terms(self) -> Iterator[Edit]:
        for statement, site in self._iterate_linear_sites():
            yield from site.solve_for_terms(self._get_compound_terms(statement))

    def _solve_for_pairs(self) -> Iterator[Edit]:
        for statement, site in self._iterate_linear_sites():
            yield from site.solve_for_pairs(self._get_compound_terms(statement))

    def _enumerate_insertions(self, max_cost: float) -> Iterator[Edit]:
        """In a loop, a repair also changes later iterations' operands, which the equations leave out."""
        analysis = self._analysis
        for statement in self._suspects:
            nodes = [
                node
                for node, site in self._get_sites(statement).items()
                if not site or analysis.recording.counts[node] > 1
            ]
            operands = self._get_operands(statement) if nodes else []
            pool = terms.remove_duplicates(operands + terms.list_formulas(operands))
            pool += terms.list_unstored_operands(analysis.get_scope(statement)) if nodes else []
            for node in nodes:
                edits = synthesis.enumerate_insertions(analysis, statement, node, pool)
                yield from (edit for edit in edits if edit.cost + self._penalties[statement] <= max_cost)

    def _fit_constants(self) -> Iterator[Edit]:
        for statement in self._suspects:
            for node in statement.nodes:
                is_operand = isinstance(
                    statement.function.parents.get(node), ast.BinOp | ast.UnaryOp | ast.Assign
                )
                if isinstance(node, ast.Constant) and type(node.value) in (int, float) and is_operand:
                    yield from self._fit_literal(statement, node, float(node.value))  # type: ignore[arg-type]
        for _, site in self._iterate_linear_sites():
            yield from site.solve_for_constant()

    def _fit_literal(self, statement: Statement, node: ast.expr, start: float) -> Iterator[Edit]:
        """The value of a literal that makes the residual least, by the secant method."""
        analysis, probe = self._analysis, self._analysis.probe
        previous, previous_residual, value = start, analysis.residual, 1.01 * start or 0.01
        for _ in range(SECANT_STEP_COUNT if previous_residual is not None else 0):
            claimed = analysis.runner.run_edited(
                probe, replace_node(statement, node, repr(value), 0.0).compile_codes()
            )
            if claimed is None:
                return
            if probe.accepts(claimed):
                for text in synthesis.format_constant(value):
                    yield replace_node(statement, node, text, synthesis.FITTED_CONSTANT_COST - 0.1)
                return
            residual = (probe.expected.value - claimed) * probe.weights
            slope = (residual - previous_residual) / (value - previous)
            previous, previous_residual, value = (
                value,
                residual,
                float(value - slope @ residual / (slope @ slope)),
            )
            if not np.isfinite(value) or value == previous:
                return
