"""The traces of one signature, which are made on first use, or the reason why there are none."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from derivs.checker import frontends
from derivs.checker.calling.bound import BoundFunction, get_signature_key
from derivs.checker.calling.sample import Sample
from derivs.checker.compare import Estimate
from derivs.checker.ir.trace import Perturbation
from derivs.checker.references.autodiff import AutodiffReference, Derivatives
from derivs.checker.references.differences import Line
from derivs.checker.tolerances import FORMULA_RTOL, OPAQUE_RTOL
from derivs.checker.types import Untraceable

# Traces that are kept for each NumPy function, so that a property test does not trace at every example.
MAX_STORED_TRACE_COUNT = 256
_stored_traces: WeakKeyDictionary[Any, dict[Hashable, AutodiffReference]] = WeakKeyDictionary()


class TraceCache:
    """With `is_shared` the other arguments vary too. With `is_stored` later checks reuse the trace."""

    def __init__(self, is_shared: bool = False, is_stored: bool = False, is_lazy: bool = False) -> None:
        self._is_shared, self._is_stored = is_shared, is_stored
        self.is_lazy = is_lazy  # whether tracing waits for a mismatch
        self.reference: AutodiffReference | None = None
        self.refusal: str | None = None
        self._is_differentiable = True
        self._has_matched = False  # whether the trace has given f's value at any input

    @property
    def has_formula(self) -> bool:
        return self.reference is not None and self.reference.trace.is_formula and self._has_matched

    @property
    def min_rtol(self) -> float:
        """The smallest relative error that is reported."""
        return FORMULA_RTOL if self.has_formula else OPAQUE_RTOL

    def load(self, bound: BoundFunction, x: np.ndarray, is_fresh: bool = False) -> AutodiffReference | None:
        """With `is_fresh`, a trace from an earlier check is replaced, since f's closure may have changed."""
        if self.refusal is None and (self.reference is None or (is_fresh and self.reference.is_reused)):
            try:
                self.reference = self._load_stored(bound, x, is_fresh)
            except Untraceable as reason:
                self.reference, self.refusal = None, str(reason)
        return self.reference

    def _load_stored(self, bound: BoundFunction, x: np.ndarray, is_fresh: bool) -> AutodiffReference:
        signature, problem = bound.signature, bound.signature.problem
        frontend = frontends.select_tracing_frontend(bound.args, signature.example_result)
        if not (self._is_stored and frontend is frontends.numpy_frontend and problem.reference is None):
            return AutodiffReference(bound, x, self._is_shared)
        key, stored = (get_signature_key(bound.args), problem.wrt, signature.is_widened), {}
        with suppress(TypeError):  # Not every callable supports weak references.
            stored = _stored_traces.setdefault(problem.f, {})
        if key in stored and not is_fresh:
            stored[key].is_reused = True
            return stored[key]
        try:
            reference = AutodiffReference(bound, x, is_shared=True)
        except Untraceable:
            return AutodiffReference(bound, x, self._is_shared)
        if reference.trace.is_formula and (key in stored or len(stored) < MAX_STORED_TRACE_COUNT):
            stored[key] = reference
        return reference

    def compute_derivatives(
        self,
        samples: Sequence[Sample],
        directions: np.ndarray,
        expected_count: int = 1,
        perturbation: Perturbation | None = None,
    ) -> Derivatives:
        """The derivatives by autodiff, which are NaN wherever it has nothing valid to say."""
        first = samples[0]
        for is_fresh in (False, True):
            reference = self.load(first.bound, first.x, is_fresh)
            if reference is None or not self._is_differentiable:
                break
            try:
                derivatives = reference.compute_derivatives(samples, directions, expected_count, perturbation)
            except Untraceable as reason:
                self._is_differentiable = not reference.trace.is_formula and self._has_matched
                self.refusal = self.refusal or str(reason)
                break
            has_matched = not np.isnan(derivatives.estimate.value).all()
            self._has_matched |= has_matched
            if has_matched or not reference.is_reused:
                return derivatives
        missing = np.full((len(samples), first.y.size), np.nan)
        return Derivatives(Estimate(missing, missing), None)

    @property
    def name(self) -> str:
        return self.reference.trace.name if self.reference else ""

    def can_differentiate(self, sample: Sample) -> bool:
        if not self._has_matched:
            self.compute_derivatives([sample], sample.x[None])
        return self._has_matched and self._is_differentiable

    def estimate_by_autodiff(self, line: Line) -> Estimate:
        value, error = self.compute_derivatives([line.sample], line.direction[None]).estimate
        return Estimate(value[0, line.rows], error[0, line.rows])

    def estimate_in_high_precision(self, line: Line) -> Estimate | None:
        return self.reference.estimate_in_high_precision(line) if self.reference else None
