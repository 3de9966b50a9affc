"""The first wrong intermediate of df, where no edit repairs it.

A result of a statement is cleared if it equals a true value of f, if it feeds one that does, or if no value
of it could make the derivative right. It is shown to be wrong if a true value in its place makes the
derivative right. The fault lies in the first such result or in an uncleared one that feeds it, and is
reported only if those stand together.
"""

import ast
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from derivs.checker.repair.adjoints import TrueValues
from derivs.checker.repair.analysis import MAX_WEIGHTED_GAP, Analysis
from derivs.checker.repair.scope import count_operations, get_callee_name
from derivs.checker.repair.source import Statement
from derivs.checker.reporting.location import Location

MAX_LINE_COUNT = 3  # A longer range does not say where the fault is.

_ALLOCATORS = {"zeros", "zeros_like", "empty", "empty_like", "new_zeros", "copy", "clone"}


class Locator:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._mismatch_times: dict[ast.expr, float] = {}

    @cached_property
    def _true_values(self) -> TrueValues:
        return TrueValues(self._analysis)

    def holds_true_values(self, statement: Statement) -> bool:
        nodes = [node for node in statement.results if self._analysis.is_float(node)]
        return bool(nodes) and all(self._find_mismatch_time(node) == np.inf for node in nodes)

    def _find_mismatch_time(self, node: ast.expr) -> float:
        """When it first gives something other than a true value, or infinity."""
        if node not in self._mismatch_times:
            events = self._analysis.recording.events[node]
            # A factor such as 1/m may be applied later, unless it is what is missing.
            allow_scale = not self._is_repaired_by_scale(node)
            times = (
                time
                for time, value in events
                if value.array is None or not self._true_values.match_value(value.array, allow_scale)
            )
            self._mismatch_times[node] = events[0].time if self._is_renaming(node) else next(times, np.inf)
        return self._mismatch_times[node]

    def _is_renaming(self, node: ast.expr) -> bool:
        """As `d_pre = dh` is. It gives a true adjoint, which may be that of the wrong variable."""
        statement = self._analysis.results[node]
        is_assignment = isinstance(statement.node, ast.Assign) and node is statement.expression
        return is_assignment and isinstance(node, ast.Name) and self._analysis.is_float(node)

    def _is_repaired_by_scale(self, node: ast.expr) -> bool:
        stack = self._analysis.recording.stack_values(node)
        influence = self._analysis.get_influence(node)
        is_relevant = influence and self._analysis.wrong_groups <= influence.groups
        return bool(
            stack is not None
            and is_relevant
            and self._is_repaired_by(node, stack.reshape(1, -1), slice(None))
        )

    def _is_repaired_by(self, node: ast.expr, rows: np.ndarray, is_selected: np.ndarray | slice) -> bool:
        """Whether a multiple of a row, in place of the node, makes the selected measurements right."""
        analysis = self._analysis
        jacobian, stack = analysis.get_jacobian(node, is_override=True), analysis.recording.stack_values(node)
        if jacobian is None or stack is None or analysis.residual is None or not len(rows):
            return False
        required = (analysis.residual + jacobian @ stack.ravel())[is_selected]
        effects = rows @ jacobian[is_selected].T
        factors = effects @ required / (effects * effects).sum(axis=1)
        if np.count_nonzero(np.abs(required) > MAX_WEIGHTED_GAP) < 2 or stack.size == 1:
            factors = np.sign(factors)  # Some multiple of anything would fit.
        gaps = np.linalg.norm(factors[:, None] * effects - required, axis=1)
        tolerance = self._true_values.rtol * np.linalg.norm(required)
        return bool((gaps <= min(tolerance, 0.1 * np.linalg.norm(analysis.residual[is_selected]))).any())

    def _is_shown_wrong(self, node: ast.expr, is_selected: np.ndarray) -> bool:
        stack = self._analysis.recording.stack_values(node)
        if stack is None:
            return False
        if len(stack) == 1:
            return self._is_repaired_by(node, self._true_values.get_rows(stack.size), is_selected)
        loops = [
            each for each in self._true_values.stacks if each.size == stack.size and len(each) == len(stack)
        ]
        rows = [order.ravel() for each in loops for order in (each, each[::-1]) if np.isfinite(each).all()]
        return self._is_repaired_by(node, np.array(rows), is_selected)

    def _has_own_logic(self, node: ast.expr) -> bool:
        """False where it only copies, allocates, or calls a function whose statements are examined too."""
        if self._is_renaming(node):
            return True
        if isinstance(node, ast.Call):
            names = {function.code.co_name for function in self._analysis.runner.functions}
            if get_callee_name(node) in names:
                return any(map(count_operations, node.args))
            return get_callee_name(node) not in _ALLOCATORS and count_operations(node) > 0
        statement = self._analysis.results[node]
        is_stored = isinstance(statement.node, ast.AugAssign | ast.Expr) or any(
            isinstance(each, ast.Subscript) for each in statement.targets
        )
        return (
            count_operations(node) > 0
            or is_stored
            or (isinstance(node, ast.Subscript) and self._analysis.is_float(node))
        )

    def _feeds(self, node: ast.expr, other: ast.expr) -> bool:
        influence = self._analysis.get_influence(node)
        return influence is None or other in influence.descendants

    def _list_suspects(self, groups: frozenset[int], is_selected: np.ndarray) -> Iterator[ast.expr]:
        """The uncleared results that affect the wrong derivatives in `groups`."""
        analysis = self._analysis
        nodes = [node for node in analysis.results if analysis.recording.events.get(node)]
        sizes = {node: np.prod(analysis.recording.events[node][0].value.shape) for node in nodes}
        right = [node for node in nodes if self._find_mismatch_time(node) == np.inf]
        cleared = [node for node in right if self._is_distinctive(node)]
        for node in nodes:
            influence = analysis.get_influence(node)
            if node in right or (influence and not groups <= influence.groups):
                continue
            if influence and any(
                each in influence.descendants and sizes[each] >= sizes[node] for each in cleared
            ):
                continue
            if analysis.can_explain(node, is_selected):
                yield node

    def _is_distinctive(self, node: ast.expr) -> bool:
        """Whether its match says something about its inputs, which that of zeros or a mask does not."""
        arrays = [event.value.array for event in self._analysis.recording.events[node]]
        return self._analysis.is_float(node) and any(array is not None and array.any() for array in arrays)

    def locate_fault(self) -> Location | None:
        analysis = self._analysis
        if analysis.residual is None:
            return None
        is_selected = np.ones(len(analysis.residual), bool)
        suspects = sorted(
            self._list_suspects(analysis.wrong_groups, is_selected), key=self._find_mismatch_time
        )
        first = next((node for node in suspects if self._is_shown_wrong(node, is_selected)), None)
        if first is not None:
            earlier = suspects[: suspects.index(first)]
            suspects = [*(node for node in earlier if self._feeds(node, first)), first]
        suspects = [node for node in suspects if self._has_own_logic(node)]
        statements = {analysis.results[node] for node in suspects}
        if len({statement.function for statement in statements}) != 1:
            return None
        ranges = [_get_lines(analysis.results[node], node) for node in suspects]
        line, end_line = min(each[0] for each in ranges), max(each[1] for each in ranges)
        if len(statements) > 1 and end_line - line >= MAX_LINE_COUNT:
            return None
        subject = "This value is" if len(statements) == 1 else "One of these values is"
        reason = f"{subject} the first to differ from the true intermediates and adjoints of f."
        return statements.pop().function.create_location(line, end_line, reason)


def _get_lines(statement: Statement, node: ast.expr) -> tuple[int, int]:
    """Only the item, where a statement returns several over several lines."""
    return (node.lineno, node.end_lineno or node.lineno) if len(statement.results) > 1 else statement.lines
