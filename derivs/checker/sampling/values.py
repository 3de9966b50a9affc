"""The inputs that are tried when the user gives one example: mixtures that expose typical faults."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from derivs.checker.calling.layout import Layout
from derivs.checker.tolerances import FLOAT16_EPS, FLOAT64_EPS

SMALLEST, LARGEST = 1e-9, 1e3  # exp overflows at 710, and a guard of 1e-8 in a denominator shows at 1e-9.
SMALLEST_16_BIT, LARGEST_16_BIT = 1e-3, 1e2  # The squares of these fit a float16.
ORIGIN_INDEX = (
    19  # The index at which every entry is 0. Norms and ratios fail there, so it is not left to chance.
)
SWEEP_EXTENT = 4.0  # The usual range of an entry with no bounds, in units of the example's scale.
GOLDEN = (1 + 5**0.5) / 2  # Its multiples fill a range evenly, however many are taken.


class ValueSampler:
    """`constants` are numbers at which the code may branch."""

    def __init__(
        self,
        layout: Layout,
        example: np.ndarray,
        constants: np.ndarray | None = None,
        eps: float = FLOAT64_EPS,
    ) -> None:
        self.layout, self.example = layout, example
        constants = np.ones(1) if constants is None else constants
        self.constants = constants
        self.scale = np.ones(example.size)
        for leaf in layout.leaves:
            sizes = np.abs(example[leaf.span])
            if sizes.any():
                self.scale[leaf.span] = sizes[sizes > 0].mean()
        sizes = np.abs(example[example != 0])
        smallest, largest = (SMALLEST_16_BIT, LARGEST_16_BIT) if eps >= FLOAT16_EPS else (SMALLEST, LARGEST)
        self.min_size = min(smallest, sizes.min(initial=1.0))
        self.max_size = max(largest, 10 * sizes.max(initial=0.0))
        in_range = constants[np.abs(constants) <= self.max_size]
        self._constant_sizes = np.unique(np.abs(in_range))
        self._signed_constants, self._sweep_count = in_range, 0
        self._kinds: list[Callable[[int, np.random.Generator], np.ndarray]] = [
            self.draw_near_example,
            self._draw_one_magnitude,
            self._draw_outliers,
            self._draw_sweep,
            self._draw_usual_scale,
            self._draw_large,
            self._draw_zeros_and_ties,
            self._draw_rescaled_example,
            self._draw_outliers,
            self._draw_many_magnitudes,
            self._draw_zeros_and_ties,
            self._draw_sweep,
            self._draw_one_magnitude,
        ]

    def draw_block(self, first: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Inputs number `first` onwards. The kinds alternate, so that even a short run has some of each."""
        xs = np.empty((count, self.example.size))
        for offset in range(min(count, len(self._kinds))):
            chosen = xs[offset :: len(self._kinds)]
            chosen[:] = self._kinds[(first + offset) % len(self._kinds)](len(chosen), rng)
        xs[first + np.arange(count) == ORIGIN_INDEX] = 0
        return self.fold_inside(np.sign(xs) * np.abs(xs).clip(self.min_size, self.max_size))

    def fold_inside(self, xs: np.ndarray) -> np.ndarray:
        xs = self.layout.fold(xs)
        return np.where(self.layout.contains(xs)[:, None], xs, self.example)

    def draw_ordinary(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Unrelated inputs of the example's scale. Every other one also has its signs."""
        xs = self.scale * rng.normal(size=(count, self.example.size))
        xs[::2] = self.draw_near_example(len(xs[::2]), rng)
        return self.fold_inside(xs)

    def draw_near_example(self, count: int, rng: np.random.Generator) -> np.ndarray:
        spread = 10 ** rng.uniform(-2, 0, (count, 1))
        noise = rng.normal(size=(count, self.example.size))
        return np.where(self.example == 0, self.scale * noise * spread, self.example * np.exp(spread * noise))

    def _draw_signed(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Entries of about 1: of both signs, or signed like the example, or all of one sign."""
        noise = rng.normal(size=(count, self.example.size))
        mode = rng.random((count, 1))
        signs = np.where(mode < 0.8, np.where(self.example < 0, -1, 1), np.where(mode < 0.9, 1, -1))
        return np.where(mode < 0.6, noise, signs * np.abs(noise))

    def _draw_usual_scale(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._draw_signed(count, rng) * self.scale * 10 ** rng.uniform(-0.5, 1, (count, 1))

    def _draw_one_magnitude(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._draw_signed(count, rng) * _draw_magnitudes(SMALLEST, LARGEST, count, rng)[:, None]

    def _draw_large(self, count: int, rng: np.random.Generator) -> np.ndarray:
        offset = rng.choice([0, 0, 0, 5, -5], (count, 1))
        return (self._draw_signed(count, rng) + offset) * _draw_magnitudes(2, 2 * LARGEST, count, rng)[
            :, None
        ]

    def _draw_rescaled_example(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A branch may be correct only at the example, so some multiples keep its zeros and ties."""
        xs = self.draw_near_example(count, rng) * _draw_magnitudes(1e-4, LARGEST, count, rng)[:, None]
        if self.example.any() and len(np.unique(np.append(self.example, 0))) <= self.example.size:
            xs[::3] = self.example * rng.uniform(0.3, 3, (len(xs[::3]), 1))
            xs[::6] *= -1
        return xs

    def _draw_many_magnitudes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        sizes = 10 ** rng.uniform(np.log10(SMALLEST), np.log10(LARGEST), (count, self.example.size))
        return np.copysign(sizes, self._draw_signed(count, rng))

    def _draw_mask(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A mask with one entry set, and perhaps some or all of the others."""
        mask = rng.random((count, self.example.size)) < rng.choice([0, 0.2, 0.5, 1], (count, 1))
        mask[np.arange(count), rng.integers(self.example.size, size=count)] = True
        return mask

    def _draw_outliers(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = (count, self.example.size)
        close = rng.normal(size=shape) * 10 ** rng.uniform(-5, -0.5, shape)
        options = [
            LARGEST * rng.uniform(0.75, 1, shape),
            10 ** rng.uniform(0, np.log10(LARGEST), shape),
            10 ** rng.uniform(np.log10(SMALLEST), 0, shape),
            *[rng.choice(self._constant_sizes, shape) * (1 + close)] * 2,
        ]
        outliers = np.choose(rng.integers(len(options), size=(count, 1)), options)
        return np.where(
            self._draw_mask(count, rng),
            np.copysign(outliers, self._draw_signed(count, rng)),
            self.draw_near_example(count, rng),
        )

    def _draw_sweep(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Into narrow bands: just above and below each constant, then evenly over the usual range."""
        indices = self._sweep_count + np.arange(count)[:, None]
        self._sweep_count += count
        offsets = (-1) ** indices * 10 ** rng.uniform(-3, -2, (count, self.example.size))
        beside = self._signed_constants.take(indices // 2, mode="wrap") * (1 + offsets)
        fractions = (indices * GOLDEN + rng.random((count, self.example.size)) * GOLDEN**-10) % 1
        even = self.layout.interpolate(fractions, SWEEP_EXTENT * self.scale)
        chosen = np.where(indices < 2 * len(self._signed_constants), beside, even)
        return np.where(self._draw_mask(count, rng), chosen, self.draw_near_example(count, rng))

    def _draw_zeros_and_ties(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = (count, self.example.size)
        usual = np.where(
            rng.random((count, 1)) < 0.5, self.draw_near_example(count, rng), self._draw_signed(count, rng)
        )
        options: list[Any] = [
            0.0,
            0.0,
            usual.max(1, keepdims=True),
            rng.choice(usual[0], (count, 1)),
            rng.integers(-2, 4, shape),
            rng.choice(self._constant_sizes, shape) * rng.choice([1, 1, -1], shape),
        ]
        index = (np.arange(count) + rng.integers(len(options))) % len(options)
        return np.where(self._draw_mask(count, rng), np.choose(index[:, None], options), usual)


def _draw_magnitudes(low: float, high: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Magnitudes from low to high, one from each equal interval of their logarithms."""
    return low * (high / low) ** ((rng.permutation(count) + rng.random(count)) / count)


def extract_constants(reachable: Iterable[Any]) -> np.ndarray:
    """The numbers among the objects that the functions and their arguments reach.

    Small whole numbers come last, since most are powers, axes and indices.
    """
    written = {part for part in reachable if type(part) in (int, float, np.float64)}
    numbers = {float(number) for number in written if SMALLEST <= abs(number) <= 1 / SMALLEST}
    return np.array(sorted(numbers | {1.0}, key=lambda x: (x.is_integer() and abs(x) < 5, x)))
