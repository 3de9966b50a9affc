"""Recognize, from behavior alone, the rules that are not meant to be a derivative of a fixed function."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from derivs.auditing.replay import Replay, copy_to_numpy, select_floats

Arrays = Sequence[np.ndarray]

REPEAT_COUNT = 8  # Dropout with p=0.1 on 8 entries gives the same mask in all repeats with probability 1e-3.
# Repeats that differ by less than this fraction of the largest entry are nondeterministic sums, not samples.
RANDOMNESS_RTOL = 1e-3
# Relative to the argument's size. It is 8 ulps of bfloat16, so that rounding does not look like a step.
SWEEP_STEP = 2.0**-4
# Of the outputs that change over a step, a continuous function changes nearly all in both halves of the step.
MAX_CONTINUOUS_FRACTION = 0.25
# Bisection towards a jump increases the difference quotient without bound. That of exp grows 3 times.
COARSE_BISECTION_COUNT, FINE_BISECTION_COUNT = 3, 18
MIN_JUMP_RATIO = 8.0
SMALL_SCALE = 0.05  # The size of an argument at which softmax-like functions are not saturated.
FAR_SCALE = 1e3  # Multiplies the argument's size to reach past any threshold or clamp.
PASS_THROUGH_RTOL = 2.0**-6  # 2 ulps of bfloat16


class Exemption(NamedTuple):
    """`status` is "surrogate" or "random"."""

    status: str
    reason: str


def detect_exemption(replay: Replay, outputs: Arrays) -> Exemption | None:
    with suppress(TimeoutError):
        randomness = detect_random_forward(replay, outputs) or _detect_random_backward(replay, outputs)
        return randomness or _detect_surrogate(replay)
    return None


def detect_random_forward(
    replay: Replay, outputs: Arrays, repeat_count: int = REPEAT_COUNT
) -> Exemption | None:
    """`outputs` are those of an earlier call at the recorded arguments."""
    if any(_differ(outputs, replay.compute_outputs(replay.get_primals())) for _ in range(repeat_count)):
        return Exemption("random", "Its forward pass gives different outputs for the same arguments.")
    return None


def _detect_random_backward(replay: Replay, outputs: Arrays) -> Exemption | None:
    primals, cotangents = replay.get_primals(), _draw_like(outputs, np.random.default_rng(0))

    def compute_gradients(seed: int) -> Arrays:
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(seed)
        return replay.compute_vjp(primals, cotangents)

    with suppress(Exception):  # The check reports a backward pass that raises.
        gradients = compute_gradients(0)
        # A gradient that changes although the seed is fixed reads stale state, which is a fault.
        if _differ(gradients, compute_gradients(1)) and not _differ(gradients, compute_gradients(0)):
            return Exemption("random", "Its backward pass draws random numbers.")
    return None


def _detect_surrogate(replay: Replay) -> Exemption | None:
    for position, index in enumerate(replay.differentiated):
        with suppress(Exception):  # A rule that rejects moved arguments gives no evidence.
            if reason := _PrimalProbe(replay, position).find_surrogate_reason(replay.get_leaf_name(index)):
                return Exemption("surrogate", reason)
    return None


def _differ(first: Arrays, second: Arrays) -> bool:
    for a, b in zip(first, second, strict=True):
        atol = RANDOMNESS_RTOL * np.abs(a[np.isfinite(a)]).max(initial=0)
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=atol, equal_nan=True):
            return True
    return False


def _draw_like(arrays: Arrays, generator: np.random.Generator) -> list[np.ndarray]:
    return [generator.standard_normal(array.shape) for array in arrays]


def _find_changes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))


class _PrimalProbe:
    """The rule as a function of one primal, at its recorded value, two near points and two far ones."""

    def __init__(self, replay: Replay, position: int) -> None:
        self._replay, self._position = replay, position
        self._primals = replay.get_primals()
        self._generator = np.random.default_rng(0)
        recorded = self._primals[position]
        size = max(_get_size(recorded), 1.0)
        offset = size * self._generator.standard_normal(recorded.shape)
        self._near_points = [recorded, offset - recorded, SMALL_SCALE * offset / size]
        self._far_points = [FAR_SCALE * offset, -FAR_SCALE * offset]
        self._points = self._near_points + self._far_points
        self._outputs = [self._compute_outputs(point) for point in self._points]

    def _replace_primal(self, value: np.ndarray) -> list[np.ndarray]:
        return [value if i == self._position else primal for i, primal in enumerate(self._primals)]

    def _compute_outputs(self, value: np.ndarray) -> list[np.ndarray]:
        return self._replay.compute_outputs(self._replace_primal(value))

    def find_surrogate_reason(self, name: str) -> str | None:
        for output in range(len(self._outputs[0])):
            values = [outputs[output] for outputs in self._outputs]
            if not any(_find_changes(values[0], other).any() for other in values[1:]):
                is_replaced = values[0].any() and self._are_all_outputs_copies()
                if is_replaced and any(gradient.any() for _, gradient in self._compute_gradients(output)):
                    return f"Its forward pass returns another argument, and the gradient goes to {name}."
                continue
            if all(map(self._is_copy, values, self._points)):
                # Beside computed outputs, a copy of an input is a residual connection or a saved value.
                if self._are_all_outputs_copies():
                    return f"Its forward pass returns {name} unchanged, so it only modifies the gradient."
                continue
            pairs = list(self._compute_gradients(output))
            if not any(gradient.any() for _, gradient in pairs):
                continue
            if self._is_step_function(output):
                return f"Its forward pass is a step function of {name}, and the gradient is not zero."
            if self._is_jump_of_binary_input(output):
                return f"Its forward pass is discontinuous at {name}, whose entries are all 0 or 1."
            if all(_is_passed_through(*pair, may_mask=True) for pair in pairs) and self._has_jump(output):
                return f"Its forward pass quantizes {name}, and the gradient passes straight through."
            if all(_is_passed_through(*pair, may_mask=False) for pair in pairs):
                if self._is_clamp(output):
                    return f"Its forward pass clamps {name}, and the gradient passes straight through."
                if self._is_assignment(output):
                    return f"Its forward pass writes into {name}, and the gradient passes straight through."
        return None

    def _round_primal(self, value: np.ndarray) -> np.ndarray:
        example = self._replay.leaves[self._replay.differentiated[self._position]]
        return copy_to_numpy(self._replay.convert_array(value, example))

    def _is_copy(self, output: np.ndarray, point: np.ndarray) -> bool:
        return output.shape == point.shape and not _find_changes(output, self._round_primal(point)).any()

    def _are_all_outputs_copies(self) -> bool:
        arguments = list(map(copy_to_numpy, select_floats(self._replay.leaves)))
        return all(any(np.array_equal(y, x) for x in arguments) for y in self._outputs[0])

    def _compute_gradients(self, output: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A cotangent of this output and the claimed gradient, at each near point."""
        for point, outputs in zip(self._near_points, self._outputs, strict=False):
            cotangents = [np.zeros(value.shape) for value in outputs]
            cotangents[output] = self._generator.standard_normal(outputs[output].shape)
            gradients = self._replay.compute_vjp(self._replace_primal(point), cotangents)
            yield cotangents[output], gradients[self._position]

    def _is_step_function(self, output: int) -> bool:
        for point, sign in product(self._near_points, (1, -1)):
            direction = self._generator.uniform(0.5, 1, point.shape) * self._generator.choice(
                (-1, 1), point.shape
            )
            step = sign * SWEEP_STEP * (_get_size(point) or 1.0) * direction
            start, middle, end = (self._compute_outputs(point + t * step)[output] for t in (0, 0.5, 1))
            first, second = _find_changes(start, middle), _find_changes(middle, end)
            if np.count_nonzero(first & second) > MAX_CONTINUOUS_FRACTION * np.count_nonzero(first | second):
                return False
        return True

    def _is_jump_of_binary_input(self, output: int) -> bool:
        """Whether the primal is a spike train or mask, and the output changes as much over a shorter step."""
        recorded = self._points[0]
        if set(np.unique(recorded)) != {0, 1}:
            return False
        short, long = (
            _get_gap(self._outputs[0][output], self._compute_outputs(recorded + step)[output])
            for step in (SWEEP_STEP / MIN_JUMP_RATIO, SWEEP_STEP)
        )
        return short > long / 2

    def _has_jump(self, output: int) -> bool:
        """Bisect between two near points. This also finds quantizers whose scale depends on the primal."""
        start, end = [(self._points[index], self._outputs[index][output]) for index in (0, 1)]
        quotients = []
        for _ in range(FINE_BISECTION_COUNT):
            point = self._round_primal((start[0] + end[0]) / 2)
            middle = (point, self._compute_outputs(point)[output])
            start, end = max(
                (start, middle), (middle, end), key=lambda half: _get_gap(half[0][1], half[1][1])
            )
            quotients.append(_get_gap(start[1], end[1]) / (_get_gap(start[0], end[0]) or np.inf))
        return quotients[-1] > MIN_JUMP_RATIO * quotients[COARSE_BISECTION_COUNT - 1]

    def _is_clamp(self, output: int) -> bool:
        """Whether the output is the primal, clipped between the outputs at the two far points."""
        *near_values, first, second = (outputs[output] for outputs in self._outputs)
        low, high = np.minimum(first, second), np.maximum(first, second)
        is_bounded = np.maximum(np.abs(low), np.abs(high)) < np.abs(self._far_points[0]) / 2
        clipped = [np.clip(point, low, high) for point in self._near_points]
        return bool((is_bounded & (low < high)).any()) and np.allclose(
            near_values, clipped, PASS_THROUGH_RTOL
        )

    def _is_assignment(self, output: int) -> bool:
        """Whether each entry of the output is that of the primal, or one of another primal."""
        others = [primal.ravel() for index, primal in enumerate(self._primals) if index != self._position]
        value = self._outputs[-1][output]
        replaced = value[_find_changes(value, self._round_primal(self._points[-1]))]
        return bool(others and replaced.any() and np.isin(replaced, np.concatenate(others)).all())


def _get_gap(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).max())


def _get_size(array: np.ndarray) -> float:
    finite = array[np.isfinite(array)]
    return float(np.sqrt(np.mean(np.abs(finite) ** 2))) if finite.size else 0.0


def _is_passed_through(cotangent: np.ndarray, gradient: np.ndarray, may_mask: bool) -> bool:
    if gradient.shape != cotangent.shape:
        return False
    return bool(np.all(np.isclose(gradient, cotangent, PASS_THROUGH_RTOL) | (may_mask & (gradient == 0))))
