"""A multimap ordered by offset, so that a step sees the statements that apply at its position."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
# A look-up considers only this many entries, so that its cost does not grow with the document.
MAX_LOOKUP_ENTRIES = 12


class Timeline(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, list[tuple[int, T]]] = defaultdict(list)

    def add(self, key: Hashable, offset: int, value: T) -> None:
        insort(self._entries[key], (offset, value), key=lambda entry: entry[0])

    def list_offsets(self) -> list[int]:
        return [offset for entries in self._entries.values() for offset, _ in entries]

    def _split_entries(self, key: Hashable, offset: int) -> tuple[list[tuple[int, T]], int]:
        entries = self._entries.get(key, [])
        return entries, bisect_right(entries, offset, key=lambda entry: entry[0])

    def get_before(self, key: Hashable, offset: int) -> list[T]:
        """Return the latest entries up to `offset`, nearest first."""
        entries, cut = self._split_entries(key, offset)
        return [value for _, value in reversed(entries[max(0, cut - MAX_LOOKUP_ENTRIES) : cut])]

    def get_after(self, key: Hashable, offset: int) -> list[T]:
        entries, cut = self._split_entries(key, offset)
        return [value for _, value in entries[cut : cut + MAX_LOOKUP_ENTRIES]]

    def get_around(self, key: Hashable, offset: int) -> list[T]:
        return self.get_before(key, offset) + self.get_after(key, offset)
