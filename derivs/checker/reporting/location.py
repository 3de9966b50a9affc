"""Where a fault is, as plain data."""

from dataclasses import dataclass
from pathlib import Path

MAX_INLINE_ADDRESS_LENGTH = 32  # A longer address gets its own line, so that the code does not wrap.


@dataclass(frozen=True)
class Location:
    """Lines of `file`, counted from 1, with `end_line` included. `text` is their source.

    `reason` is a sentence that says why they are named.
    """

    file: str
    line: int
    end_line: int
    text: str
    reason: str


def format_diff(location: Location, suggestion: str | None) -> str:
    """The lines beside their address, marked `-` and followed by the suggestion's if there is one."""
    old, new = (text.expandtabs(4).splitlines() for text in (location.text, suggestion or ""))
    margin = min((len(line) - len(line.lstrip()) for line in old + new if line.strip()), default=0)
    marked = [("|" if suggestion is None else "-", line) for line in old] + [("+", line) for line in new]
    path = Path(location.file)
    address = f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{location.line}"
    rows = [f"{mark} {line[margin:]}" for mark, line in marked]
    if len(address) > MAX_INLINE_ADDRESS_LENGTH:
        return "\n".join([address, *rows, location.reason])
    labels = [address] + [" " * len(address)] * (len(rows) - 1)
    return "\n".join([*(f"{label}  {row}" for label, row in zip(labels, rows, strict=True)), location.reason])
