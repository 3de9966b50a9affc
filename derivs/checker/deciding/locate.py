"""Narrow a mismatch along a direction down to one entry, by bisection."""

import numpy as np

from derivs.checker.calling.sample import Sample
from derivs.checker.references.cache import TraceCache
from derivs.checker.tolerances import CLAIM_ROUNDING_ULPS, FLOAT64_EPS, FORMULA_RTOL


def locate_entries(
    sample: Sample, step: np.ndarray, row: int, gap: float, step_size: float | None, traces: TraceCache
) -> np.ndarray:
    """The entry with most of the `gap` along `step`. Tied entries that move together stay together.

    The derivative comes from central differences at `step_size` or, without one, from autodiff.
    """

    def compute_gap(entries: np.ndarray) -> float:
        part = np.zeros(step.size)
        part[entries] = step[entries]
        v = sample.project(part)
        if step_size is None:
            derivative = traces.compute_derivatives([sample], v[None]).estimate.value[0]
        else:
            ahead, behind = (sample.bound.evaluate(sample.x + side * step_size * v) for side in (1, -1))
            derivative = (ahead - behind) / (2 * step_size)
        return float((derivative - sample.apply_claim(v))[row])

    if step_size is None and sample.is_dense and sample.inputs.is_free:
        gradients = traces.compute_derivatives([sample], step[None]).gradients
        if gradients is not None and np.isfinite(gradients).all():
            expected, claimed = gradients[0] * step, sample.jacobian[0] * step
            sizes = np.abs(expected) + np.abs(claimed)
            noise = CLAIM_ROUNDING_ULPS * sample.signature.df_eps * (sizes.sum() + sample.magnitude[0])
            errors = FORMULA_RTOL * sizes + noise + FLOAT64_EPS**4
            return np.array([np.argmax(np.abs(expected - claimed) / errors)])

    entries = np.flatnonzero(step)
    entries = entries[np.argsort(np.abs(step[entries]), kind="stable")]
    starts = np.flatnonzero(np.diff(np.abs(step[entries]), prepend=-1, append=-1))
    low, high = 0, len(starts) - 1
    while high - low > 1:
        middle = (low + high) // 2
        first_gap = compute_gap(entries[starts[low] : starts[middle]])
        if abs(first_gap) >= abs(gap - first_gap):
            high, gap = middle, first_gap
        else:
            low, gap = middle, gap - first_gap
    return entries[starts[low] : starts[high]]
