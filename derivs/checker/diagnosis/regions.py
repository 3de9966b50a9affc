"""Find the range of one input entry in which a claim fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# The severity at a value of the entry: at most 1 is correct, more is wrong, and NaN is undecided.
Severity = Callable[[float], float]

GRID = (1e-9, 1e-6, 1e-3, 0.03, 0.3, 1.3, 4.3, 13.0, 43.0, 130.0, 430.0, 1000.0)
NEARBY_FACTORS = (
    0.6,
    1,
    1.6,
)  # Multiples of the failing value that join the grid, for narrow bands.
BISECTION_COUNT = 14  # From neighbours on the grid to about three digits.
MARGIN = 0.02  # A boundary is tested this far to either side.
SHARP_SEVERITY = (
    1e3  # A fault with an edge is this bad just inside it. One that merely fades from view is not.
)
NEAR_ZERO = 1e-5  # A fault that fades towards an edge at 0 drops out of view by here.


@dataclass(frozen=True)
class Region:
    """An open interval with either end infinite, a single value, or with `mirrored`, a range of |x|."""

    low: float
    high: float
    mirrored: bool = False

    def describe(self, name: str) -> str:
        name = f"|{name}|" if self.mirrored else name
        if self.low == self.high:
            return f"{name} = {self.low:g} exactly"
        if np.isfinite(self.low) and np.isfinite(self.high):
            return (
                f"|{name}| < {self.high:g}"
                if self.low == -self.high
                else f"{self.low:g} < {name} < {self.high:g}"
            )
        return f"{name} > {self.low:g}" if np.isfinite(self.low) else f"{name} < {self.high:g}"

    def list_edges(self) -> list[tuple[float, float]]:
        """For each end, a value just inside and one just outside."""
        if self.low == self.high:
            return [(self.low, self.low + side * (MARGIN * abs(self.low) or 0.1)) for side in (1, -1)]
        pairs = []
        for end, inward in ((self.low, 1), (self.high, -1)):
            step = min(MARGIN * abs(end) or 0.1, (self.high - self.low) / 2)
            pairs += [(end + inward * step, end - inward * step)] * bool(np.isfinite(end))
        return pairs

    def holds(self, severity: Severity) -> bool:
        return all(
            severity(inside) > 1 and not severity(outside) > 1 for inside, outside in self.list_edges()
        )


def _is_sharp(severity: Severity, inside: float, outside: float) -> bool:
    return severity(inside) > SHARP_SEVERITY and not severity(outside) > 1


def find_region(
    severity: Severity, start: float, constants: Sequence[float] | np.ndarray, sharply: bool
) -> Region | None:
    """The interval of failure around `start`, or None if it has no edge."""
    offset = 1e-3 * abs(start) or GRID[0]
    if (
        severity(start - offset) <= 1
        and severity(start + offset) <= 1
        and severity(start + offset / 1e3) <= 1
    ):
        return Region(start, start)
    centers = [*constants[:12], *(start * factor for factor in NEARBY_FACTORS if start)]
    sizes = sorted({*GRID, *(abs(center) * factor for center in centers for factor in (0.9, 1.1))})
    grid = [-size for size in reversed(sizes)] + sizes
    low = _find_edge(severity, start, [value for value in reversed(grid) if value < start], -np.inf)
    high = _find_edge(severity, start, [value for value in grid if value > start], np.inf)
    if sharply:  # Where a fault only fades from view, it has no edge.
        inside = Region(low, high).list_edges()
        low = low if np.isinf(low) or _is_sharp(severity, *inside[0]) else -np.inf
        high = high if np.isinf(high) or _is_sharp(severity, *inside[-1]) else np.inf
    region = Region(low, high)
    if not (low < high and region.list_edges()):
        return None
    near, far = sorted((abs(low), abs(high)))
    mirror = Region(-high, -low)
    if low * high > 0 and severity(-start) > 1 and (mirror.holds(severity) or not sharply):
        return Region(near, far, mirrored=True)
    return region


def _find_edge(severity: Severity, bad: float, candidates: Sequence[float], end: float) -> float:
    for i, value in enumerate(candidates):
        seen = severity(value)
        if seen > 1:
            bad = value
        elif seen <= 1 and (value * bad <= 0 or _fades_to_zero(severity, bad, value, candidates[i:])):
            return 0.0
        elif seen <= 1:
            return _bisect(severity, bad, value)
    return end


def _fades_to_zero(severity: Severity, bad: float, good: float, candidates: Sequence[float]) -> bool:
    """Whether the fault only drops out of view just short of 0, and the other side of 0 is right."""
    beyond = [value for value in candidates if value * bad < 0 and abs(value) > NEAR_ZERO][:4]
    if not (abs(good) < NEAR_ZERO and abs(bad) <= GRID[2] and beyond):
        return False
    seen = np.array([severity(value) for value in beyond])
    if (seen > 1).any() or np.isnan(seen).all():
        return False
    return not severity(_bisect(severity, bad, good) * (1 + MARGIN)) > SHARP_SEVERITY


def _bisect(severity: Severity, bad: float, good: float) -> float:
    for _ in range(BISECTION_COUNT):
        middle = np.sign(bad) * np.sqrt(bad * good)
        bad, good = (middle, good) if severity(middle) > 1 else (bad, middle)
    return float(f"{(bad + good) / 2:.3g}")
