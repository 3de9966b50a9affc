"""The values that a correct backward pass may hold: f's intermediates, their adjoints and their tangents.

They are measured by finite differences on an instrumented f, so f need not be traceable.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, combinations

import numpy as np

from derivs.checker.repair.analysis import Analysis
from derivs.checker.repair.instrument import Intervention, Recorder

MAX_RATIO_COUNT = 80  # adjoints of one size, whose ratios in pairs are the local derivatives
MAX_MATCH_RTOL = 0.02  # One-sided differences in float32 are good to about this.


class TrueValues:
    """`stacks` has the executions of one expression along the first axis."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._recording = analysis, Recorder()
        probe = analysis.probe
        self._outputs = analysis.forward.run_observed(probe, self._recording)
        self._step = np.sqrt(
            max(
                [event.value.eps for events in self._recording.events.values() for event in events[:1]],
                default=0,
            )
        )
        self.rtol = min(1e3 * self._step, MAX_MATCH_RTOL)
        self._primals = {
            node: stack
            for node in list(self._recording.events)
            if (stack := self._recording.stack_values(node)) is not None
        }
        self.is_complete = self._outputs is not None  # whether no adjoint was too expensive to measure
        adjoints = list(self._measure_adjoints()) if self.is_complete else []
        self.stacks = [
            *self._primals.values(),
            *adjoints,
            *(self._measure_tangents() if self.is_complete else ()),
        ]
        self._rows: dict[int, list[np.ndarray]] = defaultdict(list)
        for stack in self.stacks:
            for variant in (stack, stack.swapaxes(1, 2)) if stack.ndim == 3 else (stack,):
                self._rows[stack[0].size].extend(variant.reshape(len(stack), -1))
            if len(stack) > 1:  # A loop in f may be one array operation in df.
                self._rows[stack.size].append(stack.ravel())
        for size in {adjoint[0].size for adjoint in adjoints} - {1}:
            rows = np.array(
                [adjoint[0].ravel() for adjoint in adjoints if adjoint[0].size == size][:MAX_RATIO_COUNT]
            )
            self._rows[size].extend((rows[:, None] / rows).reshape(-1, size))

    def get_rows(self, size: int) -> np.ndarray:
        """The finite, nonzero values with this many entries, flattened."""
        rows = np.array(self._rows.get(size, ())).reshape(-1, size)
        return rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)]

    def _measure_adjoints(self) -> Iterator[np.ndarray]:
        """That of each use of a variable is one part of the variable's, and df may add up any of them."""
        analysis = self._analysis
        values = (analysis.recording.get_value(node) for node in analysis.results)
        sizes = {int(np.prod(value.shape)) for value in values if value}
        parts: dict[object, list[np.ndarray]] = defaultdict(list)
        for function in analysis.forward.functions:
            for node in (node for statement in function.statements for node in statement.nodes):
                stack = self._primals.get(node)
                is_float = stack is not None and self._recording.events[node][0].value.kind == "f"
                if stack is None or not is_float or not {stack.size, stack[0].size} & sizes:
                    continue
                if not analysis.can_afford(stack.size, analysis.forward):
                    self.is_complete = False
                    continue
                yield (adjoint := self._measure_adjoint(node, stack))
                if isinstance(node, ast.Name):
                    parts[function, node.id, stack.shape].append(adjoint)
        for uses in parts.values():
            yield from map(sum, combinations(uses, 2))
            yield from [*accumulate(uses)][2:] + [*accumulate(reversed(uses))][2:]
            yield from (total.sum(axis=0, keepdims=True) for total in (*uses, sum(uses)) if len(total) > 1)  # type: ignore[arg-type, union-attr]

    def _measure_adjoint(self, node: ast.expr, stack: np.ndarray) -> np.ndarray:
        probe = self._analysis.probe
        size = self._step * (np.abs(stack[np.isfinite(stack)]).max(initial=0) or 1.0)

        def measure_change(step: np.ndarray) -> float:
            outputs = self._analysis.forward.run_observed(
                probe, Intervention(node, lambda array, index: array + step[index])
            )
            return np.nan if outputs is None else probe.bound.reduce_outputs(outputs - self._outputs).sum()

        steps = size * np.eye(stack.size).reshape(-1, *stack.shape)
        return np.reshape([measure_change(step) / size for step in steps], stack.shape)

    def _measure_tangents(self) -> Iterator[np.ndarray]:
        """Along the tangent of a JVP, or else along ones, as in the derivative of an elementwise function."""
        probe = self._analysis.probe
        sample, moved = probe.sample, Recorder()
        direction = probe.directions[0] if sample.signature.problem.form == "jvp" else np.ones(sample.x.size)
        self._analysis.forward.run_observed(
            replace(probe, sample=replace(sample, x=sample.x + self._step * direction)), moved
        )
        for node, stack in self._primals.items():
            other = moved.stack_values(node)
            if other is not None and other.shape == stack.shape:
                yield (other - stack) / self._step

    def match_value(self, array: np.ndarray, allow_scale: bool = False) -> bool:
        """Whether it is a true value, up to its sign, or with `allow_scale` up to any factor."""
        flat = array.ravel()
        if not (flat.any() and np.isfinite(flat).all()):
            return not flat.any() or any(np.array_equal(array, row) for stack in self.stacks for row in stack)
        rows = self.get_rows(flat.size)
        factors = rows @ flat / (rows * rows).sum(axis=1)
        factors = factors if allow_scale and flat.size > 1 else np.sign(factors)
        return bool(
            (np.linalg.norm(factors[:, None] * rows - flat, axis=1) <= self.rtol * np.linalg.norm(flat)).any()
        )
