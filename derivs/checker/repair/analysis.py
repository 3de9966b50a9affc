"""What each intermediate of df is at one probe, and how the result depends on it."""

import ast
from functools import cached_property
from typing import NamedTuple

import numpy as np

from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.calling.user_state import get_outer_variables
from derivs.checker.repair import guards
from derivs.checker.repair.execution import Runner, is_same_result
from derivs.checker.repair.instrument import Intervention, Recorder
from derivs.checker.repair.probes import Probe
from derivs.checker.repair.scope import Scope, ScopeReader
from derivs.checker.repair.source import SourceFunction, Statement

# One Jacobian takes a call for each entry of the value. These keep it a small part of the search.
MAX_JACOBIAN_COLUMN_COUNT = 600
MAX_JACOBIAN_TIME_FRACTION = 0.1
MAX_WEIGHTED_GAP = 2.0  # A fit is exact within this many of the screen's tolerances.

# What is added to the cost of an edit in a statement that is unlikely to be the faulty one.
MISSES_WRONG_PENALTY = 1.5  # It does not affect every derivative that is wrong.
AFFECTS_RIGHT_PENALTY = 0.6  # It affects one that is right.
AFFECTS_F_PENALTY = 1.5  # It is in a function that f runs too.
HELPER_PENALTY = 0.05


class Influence(NamedTuple):
    """The leaves whose derivatives depend on a value, and the results of statements that do."""

    groups: frozenset[int]
    descendants: frozenset[ast.expr]


class Analysis:
    """`claimed` is None if df fails at the probe. `forward` runs f."""

    def __init__(self, probe: Probe, runner: Runner, forward: Runner, rng: np.random.Generator) -> None:
        self.probe, self.runner, self.forward, self.rng = probe, runner, forward, rng
        self.recording = Recorder()
        self.claimed = runner.run_observed(probe, self.recording)
        self.statements = list(self.recording.statements)  # those that ran, in order
        self.results = {node: statement for statement in self.statements for node in statement.results}
        self._scopes: dict[Statement, Scope] = {}
        self._influences: dict[ast.expr, Influence | None] = {}
        self._jacobians: dict[tuple[ast.expr, bool], np.ndarray | None] = {}

    def matches_source(self) -> bool:
        """Whether the source gives the result of the code that is loaded. A file may have changed since."""
        return is_same_result(self.claimed, self.runner.run_edited(self.probe, {}), self.probe)

    @cached_property
    def wrong_groups(self) -> frozenset[int]:
        if self.claimed is None:
            return frozenset()
        return frozenset(self.probe.groups[self.probe.find_mismatches(self.claimed)].tolist())

    @cached_property
    def residual(self) -> np.ndarray | None:
        """The change that the measurements need, in units of their tolerances."""
        if self.claimed is None or not np.isfinite(self.claimed).all():
            return None
        return (self.probe.expected.value - self.claimed) * self.probe.weights

    def get_scope(self, statement: Statement) -> Scope:
        if statement not in self._scopes:
            reader = ScopeReader(statement, [*self.runner.functions, *self.forward.functions])
            self.runner.run_observed(self.probe, reader)
            self._scopes[statement] = reader.get_scope()
        return self._scopes[statement]

    def is_float(self, node: ast.expr) -> bool:
        events = self.recording.events.get(node)
        return bool(events) and events[0].value.kind == "f" and not isinstance(node, ast.Constant)  # type: ignore[index]

    def _add_noise(self, array: np.ndarray, _: int) -> np.ndarray:
        size = np.abs(array[np.isfinite(array)]).max(initial=0) or 1.0
        return array + 0.1 * size * self.rng.uniform(0.1, 1, array.shape)

    def get_influence(self, node: ast.expr) -> Influence | None:
        """None if it is not known, as for an index."""
        if node not in self._influences:
            intervention = Intervention(node, self._add_noise, self.results)
            is_measurable = self.residual is not None and self.is_float(node)
            changed = self.runner.run_observed(self.probe, intervention) if is_measurable else None
            self._influences[node] = None
            if changed is not None and intervention.execution_count:
                has_moved = ~(np.abs(changed - self.claimed) * self.probe.weights <= 1)
                descendants = (
                    each
                    for each in self.results
                    if each is not node and self._has_changed(each, intervention)
                )
                self._influences[node] = Influence(
                    frozenset(self.probe.groups[has_moved].tolist()), frozenset(descendants)
                )
        return self._influences[node]

    def _has_changed(self, node: ast.expr, changed: Recorder) -> bool:
        pairs = zip(self.recording.events.get(node, ()), changed.events.get(node, ()), strict=False)
        return any(
            old.value.array is None
            or new.value.array is None
            or not np.array_equal(old.value.array, new.value.array)
            for old, new in pairs
        )

    def compute_penalty(self, statement: Statement) -> float:
        influences = [
            self.get_influence(node) for node in statement.results if self.recording.get_value(node)
        ]
        known = [influence.groups for influence in influences if influence]
        penalty = HELPER_PENALTY * (statement.function is not self.runner.functions[0])
        if known and len(known) == len(influences):
            if not self.wrong_groups <= frozenset().union(*known):
                penalty += MISSES_WRONG_PENALTY
            if all(groups - self.wrong_groups for groups in known):
                penalty += AFFECTS_RIGHT_PENALTY
        is_shared = any(function.code is statement.function.code for function in self.forward.functions)
        is_only_function = statement.function is self.runner.functions[0]
        is_forward = is_shared and not is_only_function and all(map(self._affects_f, statement.results))
        return penalty + AFFECTS_F_PENALTY * is_forward

    def _affects_f(self, node: ast.expr) -> bool:
        """For a node in a function that f runs too. It is assumed where it cannot be measured."""
        if not self.is_float(node) or self._is_forward_compiled:
            return True
        changed = self.forward.run_observed(self.probe, Intervention(node, self._add_noise))
        return not is_same_result(changed, self._outputs, self.probe)

    @cached_property
    def _outputs(self) -> np.ndarray | None:
        return self.forward.run_edited(self.probe, {})

    @cached_property
    def _is_forward_compiled(self) -> bool:
        return self.forward.disables_jit or bool(find_kernel_callers(self.forward, self.probe))

    def get_jacobian(self, node: ast.expr, is_override: bool = False) -> np.ndarray | None:
        """The effect on the residual's units of a change in each entry of each execution of the node.

        None unless the effect is linear, as it is for any adjoint. With `is_override`, a change in one
        iteration of a loop does not reach the node's later executions.
        """
        stack = self.recording.stack_values(node) if self.is_float(node) else None
        if stack is None or self.residual is None or not np.isfinite(stack).all():
            return None
        key = (node, is_override and len(stack) > 1)
        if key not in self._jacobians:
            self._jacobians[key] = (
                self._measure_jacobian(node, stack, key[1]) if self.can_afford(stack.size) else None
            )
        return self._jacobians[key]

    def check_deadline(self) -> None:
        """For work that makes no calls, at which the budget would stop it."""
        if self.probe.sample.signature.budget.get_seconds_left() < 0:
            raise BudgetExceeded

    def can_afford(self, call_count: int, runner: Runner | None = None) -> bool:
        budget = self.probe.sample.signature.budget
        seconds = call_count * (runner or self.runner).seconds_per_call
        has_time = seconds <= MAX_JACOBIAN_TIME_FRACTION * budget.get_seconds_left()
        has_calls = call_count <= MAX_JACOBIAN_TIME_FRACTION * (budget.max_calls - budget.call_count)
        return 0 < call_count <= MAX_JACOBIAN_COLUMN_COUNT and has_time and has_calls

    def _measure_jacobian(self, node: ast.expr, stack: np.ndarray, is_override: bool) -> np.ndarray | None:
        def measure_effect(step: np.ndarray) -> np.ndarray:
            intervention = Intervention(
                node, lambda array, index: (stack[index] if is_override else array) + step[index]
            )
            changed = self.runner.run_observed(self.probe, intervention)
            return (np.nan if changed is None else changed - self.claimed) * self.probe.weights

        size = np.abs(stack).max() or 1.0
        step = size * self.rng.uniform(-0.5, 0.5, stack.shape)
        effect = measure_effect(step)
        if not np.abs(effect + measure_effect(-step)).max() <= MAX_WEIGHTED_GAP:
            return None
        axes = np.eye(stack.size).reshape(-1, *stack.shape)
        jacobian = np.array([measure_effect(size * axis) / size for axis in axes]).T
        return jacobian if np.abs(jacobian @ step.ravel() - effect).max() <= MAX_WEIGHTED_GAP else None

    def can_explain(self, node: ast.expr, is_selected: np.ndarray | slice = slice(None)) -> bool:
        """False if no value of the node would make the selected measurements right."""
        jacobian = self.get_jacobian(node)
        if jacobian is None or self.residual is None:
            return True
        jacobian, residual = jacobian[is_selected], self.residual[is_selected]
        # The default cutoff would count the rounding errors of the columns as directions that they span.
        change = np.linalg.lstsq(jacobian, residual, rcond=np.sqrt(self.probe.sample.signature.df_eps))[0]
        return bool(np.abs(jacobian @ change - residual).max() <= MAX_WEIGHTED_GAP)


def find_kernel_callers(runner: Runner, probe: Probe) -> list[SourceFunction]:
    """The functions that call compiled code. Only the user's own, unedited code is run to find them."""
    recording = Recorder()
    runner.run_observed(probe, recording)
    callers = []
    for function in runner.functions:
        values = [
            recording.objects.get(node) for statement in function.statements for node in statement.nodes
        ]
        for each in runner.subject.problem.reachable:
            if getattr(each, "__code__", None) is function.code:
                values += get_outer_variables(each).values()
        if guards.calls_kernel(function, values):
            callers.append(function)
    return callers
