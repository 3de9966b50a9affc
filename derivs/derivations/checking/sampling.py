"""Choose the points at which a step is tested: both signs, every branch, and solutions of its premise."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, count, islice, pairwise

import numpy as np

from derivs.derivations.document.notation import get_family
from derivs.derivations.evaluation.context import StepContext, has_branches
from derivs.derivations.evaluation.point import SIGNED, UNIT, Interval, hash_key
from derivs.derivations.evaluation.rules import check_condition, evaluate_side
from derivs.derivations.evaluation.scope import STEP, Scope
from derivs.derivations.evaluation.state import State
from derivs.expressions import arrays
from derivs.expressions.interpretation import UnsupportedError
from derivs.expressions.reals import DomainError, mp
from derivs.expressions.tree import Node, walk

_NEGATIVE: Interval = (-2, -0.1)
_LARGE: Interval = (1.1, 3)
# Tried in turn where a side is undefined at the planned point.
FALLBACK_INTERVALS = (UNIT, UNIT, _LARGE, SIGNED, UNIT, SIGNED, _LARGE, SIGNED, (5, 20))
_MAX_THRESHOLDS = 6  # of one step's branches; each adds a point on either side of 0
_MAX_ASSIGNMENTS = 40  # of the indices, in search of one that meets the stated conditions
# Newton's method doubles its digits, and a Jacobian in float64 adds 16 per iteration on a linear equation.
_MAX_NEWTON_ITERATIONS, _RESIDUAL_ATOL = 10, 1e-24
_MAX_UNKNOWNS = 9  # one matrix


def plan_points(context: StepContext) -> list[Sequence[Interval]]:
    """Return the intervals of each point. Positive points come first, since formulas often assume them.

    Four points take each value of a label twice. Pairs of indices have more cases to meet.
    """
    plan: list[Sequence[Interval]] = [[UNIT], [UNIT], [_NEGATIVE], [SIGNED]]
    if len(context.indices) > 1 or context.shapes.lengths[0] > len(plan):
        plan += [[UNIT], [_LARGE], [SIGNED], [UNIT]]
    if context.has_branches:
        thresholds = _list_thresholds(context)
        ends = [
            -3 * thresholds[-1],
            *(-each for each in thresholds[::-1]),
            0,
            *thresholds,
            3 * thresholds[-1],
        ]
        intervals = [(low + (high - low) / 20, high - (high - low) / 20) for low, high in pairwise(ends)]
        plan += [[interval] for interval in intervals] + [intervals, [SIGNED]] * 2
    return plan


def _list_thresholds(context: StepContext) -> list[float]:
    """Return the magnitudes at which a branch may change: its constants, and combinations of two."""
    branches = [node for node in context.nodes if has_branches([node], context.document.notation.indices)]
    literals = {node.name for node in walk(*branches) if node.kind == "number"}
    constants = sorted({float(text) for text in literals if len(text) < 12 and 1e-9 < float(text) < 1e9})
    pairs = [value for a, b in combinations(constants[:3], 2) for value in (b / a, a / b, b - a, a + b)]
    return sorted(
        [*dict.fromkeys(round(value, 9) for value in [*constants, *pairs, 1] if value > 1e-9)][
            :_MAX_THRESHOLDS
        ]
    )


def assign_indices(state: State) -> None:
    """Give the free indices values that meet the assumed conditions."""
    conditions = [each.condition for each in state.assumptions if each.kind == "given"]
    for indices in islice(_iterate_assignments(state, bool(conditions)), _MAX_ASSIGNMENTS):
        state.root = Scope(indices)
        if all(check_condition(state, condition, state.root) for condition in conditions):
            return
    raise DomainError("the condition beside it is never met")


def _iterate_assignments(state: State, has_conditions: bool) -> Iterator[dict[str, int]]:
    """The indices all differ at the first point, are equal at the second, and later are random."""
    names, number, span = state.context.indices, state.point.number, state.point.span
    successors = {
        n.args[0].name for n in state.context.step_nodes if n.kind == "add" and n.args[1].name == "1"
    }
    values = range(1, 3) if state.has_distinct_sizes else span[: -1 if successors & set(names) else None]
    if number < 4:
        stride = (1, 0, -1, 0)[number]
        yield {
            name: values[(number // 2 + number % 2 + stride * k) % len(values)]
            for k, name in enumerate(names)
        }
    for turn in count():
        pool = list(
            values[:2] if len(names) > 2 and not has_conditions else values
        )  # so that many indices meet
        pool += [0] if has_conditions and turn > _MAX_ASSIGNMENTS // 2 else []
        yield {name: pool[hash_key(name, number, turn) % len(pool)] for name in names}


def solve_premise(state: State, unknown: str) -> None:
    """Move the entries of `unknown` until the two sides of the step's premise are equal, by Gauss-Newton."""
    entries = state.point.entries

    def compute_residual() -> list:
        state.trace.samples.clear()
        state.root = Scope(state.root.indices)
        left, right = (evaluate_side(state, tree, state.root) for tree in state.context.premises)
        return arrays.list_entries(arrays.subtract(left, right))

    residual = compute_residual()
    keys = [key for key in entries if get_family(key[0]) == get_family(unknown)]
    if not 0 < len(keys) <= _MAX_UNKNOWNS or any(isinstance(entry, mp.mpc) for entry in residual):
        raise UnsupportedError(f"the equation cannot be solved for {unknown}")
    jacobian, previous_norm = np.zeros((len(residual), len(keys))), 0.0
    for _ in range(_MAX_NEWTON_ITERATIONS):
        norm = float(max(map(abs, residual)))
        if norm < _RESIDUAL_ATOL:
            state.root = Scope(state.root.indices)
            return
        if norm > 1e-6 * previous_norm:  # the Jacobian is kept while it converges quickly
            for column, key in enumerate(keys):
                entries[key] += STEP
                jacobian[:, column] = [
                    (new - old) / STEP for new, old in zip(compute_residual(), residual, strict=True)
                ]
                entries[key] -= STEP
        if not np.isfinite(jacobian).all() or not np.isfinite(norm):
            break
        update, squared_error, *_ = np.linalg.lstsq(jacobian, np.array(residual, dtype=float))
        if not update.any() or (squared_error.size and squared_error[0] ** 0.5 > norm / 100):
            raise UnsupportedError(f"the equation cannot be solved for {unknown}")
        for key, change in zip(keys, update, strict=True):
            entries[key] -= float(change)
        residual, previous_norm = compute_residual(), norm
    raise DomainError(f"no solution for {unknown} was found")


def get_rounding_allowance(side: Node) -> float:
    """Return one unit in the last place of a side that is a decimal of several digits, as in 0.197."""
    text = (side.args[0] if side.kind == "negate" else side).name
    decimal = re.fullmatch(r"\d*\.(\d{1,300})", text)
    return 10.0 ** -len(decimal[1]) if decimal and len(text.strip("0.")) > 1 else 0.0
