"""Place the boxes of a graph in columns, from left to right, and wrap a long graph like lines of text."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

ROW_GAP, COLUMN_GAP, MARGIN = 14, 30, 12
# Between edges that run side by side, from the end of one row to the start of the next.
LANE = 9

Size = tuple[float, float]


@dataclass(eq=False)
class Slot:
    """Space for a box, or for an edge to pass. (x, y) is its centre, and `span` the width of its column."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    span: float = 0
    wrap_route: tuple[float, float, float] | None = (
        None  # the right, level and left of a way in from the row above
    )
    predecessors: list["Slot"] = field(default_factory=list)
    successors: list["Slot"] = field(default_factory=list)


Row = list[list[Slot]]  # columns, from left to right


@dataclass(frozen=True)
class Layout:
    """A route runs from an edge's source to its target. The label has the last slot between them."""

    nodes: dict[str, Slot]
    routes: dict[tuple[str, str], list[Slot]]
    width: float
    height: float


def compute_layout(
    nodes: Mapping[str, Size], edges: Mapping[tuple[str, str], Size], viewport: Size | None = None
) -> Layout:
    """`edges` gives the size of the label on each (source, target), with those into the last node first.

    Every edge out of a node must come before any edge into it. Columns are counted back from the last node,
    and nodes take every other one, so that each edge has its own slot for a label. Given `viewport`,
    the columns wrap into rows if they then fit in it.
    """
    depth: dict[str, int] = defaultdict(int)
    for source, target in edges:
        depth[source] = max(depth[source], depth[target] + 2)
    slots = {name: Slot(*size) for name, size in nodes.items()}
    columns: list[list[Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    for name, slot in slots.items():
        columns[depth[name]].append(slot)
    routes: dict[tuple[str, str], list[Slot]] = {}
    for (source, target), size in edges.items():
        between = [Slot(*size), *(Slot() for _ in range(depth[target] + 2, depth[source]))]
        for column, slot in enumerate(between, depth[target] + 1):
            columns[column].append(slot)
        routes[source, target] = [slots[source], *reversed(between), slots[target]]
        for before, after in pairwise(routes[source, target]):
            before.successors.append(after)
            after.predecessors.append(before)
    for slots_of_column in columns:
        _stack_column(slots_of_column, lambda slot: slot.successors)
    for labels in columns[1::2]:
        _stack_column(labels, lambda slot: slot.predecessors)
    columns.reverse()
    return Layout(slots, routes, *_position_rows(_choose_rows(columns, viewport) if viewport else [columns]))


def _stack_column(column: list[Slot], neighbors: Callable[[Slot], list[Slot]]) -> None:
    """Put each slot level with its neighbors, or as near as the rest of its column allows."""
    for slot in column:
        slot.y = fmean([neighbor.y for neighbor in neighbors(slot)] or [0])
    column.sort(key=lambda slot: slot.y)
    gaps = ((upper.height + lower.height) / 2 + ROW_GAP for upper, lower in pairwise(column))
    packed = list(accumulate(gaps, initial=0.0))
    offsets = [slot.y - position for slot, position in zip(column, packed, strict=True)]
    pushed_down, pushed_up = accumulate(offsets, max), reversed(list(accumulate(reversed(offsets), min)))
    for slot, position, down, up in zip(column, packed, pushed_down, pushed_up, strict=True):
        slot.y = position + (down + up) / 2


def _choose_rows(columns: Row, viewport: Size) -> list[Row]:
    """The wrapping with the fewest rows that fits `viewport`. If none fits, one row, which must scroll."""
    for end in range(len(columns), 0, -2):
        rows = _wrap_columns(columns, _measure_width(columns[:end]))
        width = max(map(_measure_width, rows)) + 2 * _measure_lanes(rows) + 2 * MARGIN
        height = sum(_measure_extent(row)[1] + _measure_gutter(row) for row in rows) + MARGIN
        if width <= viewport[0] and height <= viewport[1]:
            return rows
    return [columns]


def _wrap_columns(columns: Row, width: float) -> list[Row]:
    """Rows no wider than this, where that can be. Each after the first starts with a column of labels."""
    rows = [columns[:1]]
    for pair in zip(columns[1::2], columns[2::2], strict=True):
        if _measure_width([*rows[-1], *pair]) > width:
            rows.append([])
        rows[-1] += pair
    return rows


def _measure_span(column: list[Slot]) -> float:
    return max(slot.width for slot in column)


def _measure_width(row: Row) -> float:
    return sum(_measure_span(column) + COLUMN_GAP for column in row) - COLUMN_GAP


def _measure_extent(row: Row) -> tuple[float, float]:
    """The top of a row, and its height."""
    sides = [slot.y + half * slot.height for column in row for slot in column for half in (-0.5, 0.5)]
    return min(sides), max(sides) - min(sides)


def _list_entries(row: Row) -> list[Slot]:
    """The slots that edges reach from the row above, from the top down."""
    return sorted((slot for slot in row[0] if slot.predecessors), key=lambda slot: slot.y)


def _measure_gutter(row: Row) -> float:
    return MARGIN + LANE * len(_list_entries(row))


def _measure_lanes(rows: Sequence[Row]) -> float:
    """The space at each side for edges to turn in."""
    return LANE * max(len(_list_entries(row)) for row in rows)


def _position_rows(rows: Sequence[Row]) -> Size:
    """Set each slot's position, with one row under another, and return the whole size."""
    start = MARGIN + _measure_lanes(rows)
    right = bottom = 0.0
    for row in rows:
        top, height = _measure_extent(row)
        level = bottom + _measure_gutter(row)
        # The highest edge takes the outer lane on the right and the inner one on the left, so none cross.
        for lane, slot in enumerate(entries := _list_entries(row)):
            outer = LANE * (len(entries) - lane)
            slot.wrap_route = right + outer, bottom + MARGIN / 2 + outer - LANE / 2, start - LANE * (lane + 1)
        left = start
        for column in row:
            span = _measure_span(column)
            for slot in column:
                slot.x, slot.y, slot.span = left + span / 2, slot.y - top + level, span
            left += span + COLUMN_GAP
        right, bottom = left - COLUMN_GAP, level + height
    return max(map(_measure_width, rows)) + 2 * start, bottom + MARGIN
