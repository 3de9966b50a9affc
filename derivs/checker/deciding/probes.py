"""Choose the directions along which one sample is probed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from derivs.checker.calling.sample import Sample, draw_proportional_steps
from derivs.checker.deciding.failure import Outcome
from derivs.checker.types import Agreement

MAX_AXIS_COUNT = 64  # Up to this many entries, one input can be probed along each of them.
MIN_TERM_RATIO = 1e-3  # An entry with a smaller term than this fraction of the mean needs a probe of its own.


def align_step(sample: Sample, step: np.ndarray) -> np.ndarray:
    """The step with the signs of the claimed gradient, along which its terms cannot cancel."""
    if sample.is_dense and sample.y.size == 1:
        gradient = sample.jacobian[0]
        return np.where(np.isfinite(gradient) & (gradient != 0), np.copysign(step, gradient), step)
    return step


def split_step(sample: Sample, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A step that preserves zeros and ties, and the part of `step` in each entry or leaf."""
    layout, x = sample.inputs, sample.x
    steps = [draw_proportional_steps(layout, x[None], rng)[0]] if x.any() else []
    parts: Sequence[Any] = (
        range(x.size) if x.size <= MAX_AXIS_COUNT else [leaf.span for leaf in layout.leaves]
    )
    if (
        len(parts) > MAX_AXIS_COUNT
    ):  # Leaves are probed in groups, so that the cost stays linear in their number.
        groups = np.array_split(np.arange(len(parts)), MAX_AXIS_COUNT)
        parts = [slice(parts[group[0]].start, parts[group[-1]].stop) for group in groups]
    for part in parts if len(parts) > 1 else ():
        steps.append(np.zeros(x.size))
        steps[-1][part] = step[part]
    return np.array(steps)


def is_resolved(sample: Sample, step: np.ndarray, outcome: Outcome, min_rtol: float) -> bool:
    """Whether the outcome along a dense step leaves nothing for the parts of `split_step` to show."""
    if not isinstance(outcome, Agreement) or outcome.is_zero:
        return False
    is_large, leaf_count = sample.x.size > MAX_AXIS_COUNT, len(sample.inputs.leaves)
    if outcome.resolution > min_rtol:
        return (is_large and leaf_count == 1) or sample.signature.budget.max_calls < np.inf
    terms = np.abs(sample.jacobian * step) if sample.is_dense else np.ones(1)
    is_balanced = terms[terms > 0].min(initial=np.inf) > MIN_TERM_RATIO * terms.mean()
    return bool(is_balanced) or (is_large and not 1 < leaf_count <= MAX_AXIS_COUNT)
