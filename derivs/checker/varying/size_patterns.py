"""Describe which sizes of a dimension pass and which fail."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple


class SizePattern(NamedTuple):
    """Both phrases follow the name of a dimension."""

    passing: str
    failing: str


def _generate_patterns(
    passing: Collection[int], names_by_size: Mapping[int, str]
) -> Iterator[tuple[SizePattern, Callable[[int], bool]]]:
    def format_size(size: int) -> str:
        return names_by_size.get(size, str(size))

    low, high = min(passing), max(passing)
    if low == high:
        verbs = ("equals", "differs from") if low in names_by_size else ("is", "is not")
        yield SizePattern(*(f"{verb} {format_size(low)}" for verb in verbs)), lambda size: size == low
    yield SizePattern(f"is at most {format_size(high)}", f"exceeds {format_size(high)}"), lambda n: n <= high
    failing = "is 1" if low == 2 and low not in names_by_size else f"is less than {format_size(low)}"
    yield SizePattern(f"is at least {format_size(low)}", failing), lambda size: size >= low
    yield SizePattern("is even", "is odd"), lambda size: size % 2 == 0
    yield SizePattern("is odd", "is even"), lambda size: size % 2 == 1
    yield SizePattern("is a power of two", "is not a power of two"), lambda size: size.bit_count() == 1
    for tile in range(low, 2, -1):
        pattern = SizePattern(f"is a multiple of {tile}", f"is not a multiple of {tile}")
        yield pattern, lambda size, tile=tile: size % tile == 0  # type: ignore[misc]
    for tile in sorted(passing)[1:]:
        pattern = SizePattern(
            f"is at most {tile} or a multiple of it", f"exceeds {tile} and is not a multiple of it"
        )
        yield pattern, lambda size, tile=tile: size <= tile or size % tile == 0  # type: ignore[misc]


def describe_sizes(
    passing: Collection[int], failing: Collection[int], names_by_size: Mapping[int, str]
) -> SizePattern:
    """The simplest condition that separates the sizes. `names_by_size` has other dimensions to compare with.

    Many faults vanish at size 1, so a pass there need not fit the condition.
    """
    for required in (set(passing), set(passing) - {1}):
        for pattern, is_passing in _generate_patterns(required, names_by_size) if required else ():
            if all(map(is_passing, required)) and not any(map(is_passing, failing)):
                return pattern
    *others, last = map(str, sorted(failing)[:4])
    listed = f"{', '.join(others)} or {last}" if others else last
    listed += ", among others" * (len(failing) > 4)
    return SizePattern(f"is not {listed}", f"is {listed}")
