"""The operation of df that first overflows or cancels, among those that the result depends on."""

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from derivs.checker.repair.analysis import Analysis
from derivs.checker.repair.instrument import Intervention
from derivs.checker.repair.scope import get_callee_name
from derivs.checker.repair.source import Statement
from derivs.checker.reporting.location import Location
from derivs.checker.tolerances import NEGLIGIBLE_FRACTION

CANCELLATION_RATIO = 1e-2  # A sum has cancelled if it is this much smaller than its operands.
MAX_QUOTED_LENGTH = 60

_SUMS = {"sum", "mean", "dot", "cumsum", "matmul", "einsum", "add", "subtract", "sub"}


def locate_instability(analysis: Analysis) -> Location | None:
    if analysis.claimed is None:
        return None
    for statement, node, description in (*_find_overflows(analysis), *_find_cancellations(analysis)):
        text = " ".join(statement.function.file.get_text(node).split())
        subject = f"`{text}`" if len(text) <= MAX_QUOTED_LENGTH else "An operation here"
        return statement.function.create_location(*statement.lines, f"{subject} {description}.")
    return None


def _list_operations(analysis: Analysis) -> list[tuple[Statement, Any]]:
    """In the order of their first execution."""
    pairs = [(statement, node) for statement in analysis.statements for node in statement.nodes]
    operations = [
        pair for pair in pairs if isinstance(pair[1], ast.BinOp | ast.Call) and analysis.is_float(pair[1])
    ]
    return sorted(operations, key=lambda pair: analysis.recording.events[pair[1]][0].time)


def _get_operands(analysis: Analysis, node: Any, index: int) -> list[np.ndarray]:
    """The arrays that execution `index` of the operation reads."""
    children = (
        [node.left, node.right]
        if isinstance(node, ast.BinOp)
        else [getattr(node.func, "value", node.func), *node.args]
    )
    arrays = []
    for child in children:
        events = analysis.recording.events.get(child, ())
        value = events[index].value if index < len(events) else analysis.recording.get_value(child)
        arrays += [value.array] if value and value.array is not None else []
    return arrays


def _changes_result(analysis: Analysis, intervention: Intervention) -> bool:
    """Whether it changes a wrong measurement by a sizable part of its error."""
    probe, claimed = analysis.probe, analysis.claimed
    changed = analysis.runner.run_observed(probe, intervention)
    if changed is None or claimed is None:
        return False
    is_large = np.abs(changed - claimed) >= NEGLIGIBLE_FRACTION * np.abs(claimed - probe.expected.value)
    is_wrong = probe.find_mismatches(claimed) | ~np.isfinite(claimed)
    return bool(np.where(np.isfinite(claimed), is_large, np.isfinite(changed))[is_wrong].any())


def _find_overflows(analysis: Analysis) -> Iterator[tuple[Statement, ast.expr, str]]:
    """Operations that make a non-finite value of finite ones. That of 1 / (1 + exp(x)) does no harm."""
    origins = []
    for statement, node in _list_operations(analysis):
        for index, (time, value) in enumerate(analysis.recording.events[node]):
            if value.array is not None and not np.isfinite(value.array).all():
                operands = _get_operands(analysis, node, index)
                if all(np.isfinite(operand).all() for operand in operands):
                    origins.append((time, statement, node, _describe_origin(node, value.array, operands)))
                break
    origins.sort(key=lambda origin: origin[0])
    for _, statement, node, description in origins:
        if _changes_result(
            analysis, Intervention(node, lambda array, _: np.where(np.isfinite(array), array, 1.0))
        ):
            yield statement, node, description
            return
    if origins and analysis.residual is None and len({origin[1] for origin in origins}) == 1:
        yield origins[0][1:]  # Each of several is enough to make the result non-finite.


def _describe_origin(node: ast.expr, array: np.ndarray, operands: list[np.ndarray]) -> str:
    if isinstance(getattr(node, "op", None), ast.Div) and operands and not operands[-1].all():
        return "divides by zero"
    return "gives NaN" if np.isnan(array).any() else "overflows"


def _find_cancellations(analysis: Analysis) -> Iterator[tuple[Statement, ast.expr, str]]:
    """Sums in which one rounding error of the operands accounts for the error of the result."""
    absorptions = []
    for statement, node in _list_operations(analysis) if analysis.residual is not None else ():
        is_sum = (
            get_callee_name(node) in _SUMS
            if isinstance(node, ast.Call)
            else isinstance(node.op, ast.Add | ast.Sub | ast.MatMult)
        )
        values: list[Any] = [event.value for event in analysis.recording.events[node]]
        if not is_sum or any(value.array is None for value in values):
            continue
        sizes = [
            _estimate_term_size(node, _get_operands(analysis, node, index)) for index in range(len(values))
        ]
        errors = [value.eps * size for value, size in zip(values, sizes, strict=True)]

        def add_rounding(array: np.ndarray, index: int, errors: list[np.ndarray] = errors) -> np.ndarray:
            return array + errors[min(index, len(errors) - 1)] * analysis.rng.uniform(1, 2, array.shape)

        if _changes_result(analysis, Intervention(node, add_rounding)):
            if any(
                (np.abs(value.array) < CANCELLATION_RATIO * size).any()
                for value, size in zip(values, sizes, strict=True)
            ):
                yield statement, node, "cancels, so that rounding errors dominate it"
                return
            absorptions.append((statement, node, "rounds away digits that the result depends on"))
    yield from absorptions


def _estimate_term_size(node: ast.expr, operands: list[np.ndarray]) -> np.ndarray:
    if isinstance(getattr(node, "op", None), ast.Add | ast.Sub) and len(operands) == 2:
        return np.maximum(*map(np.abs, operands))
    is_product = isinstance(node, ast.BinOp) or get_callee_name(node) in ("dot", "matmul", "einsum")  # type: ignore[arg-type]
    sizes = [np.abs(operand).max(initial=0) for operand in operands]
    return np.asarray(np.prod(sizes) if is_product else max(sizes, default=0))
