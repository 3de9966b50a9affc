"""Text that maps each of its offsets to the file, line and column where it was typed."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from derivs.errors import InputError

# A long textbook is about 2 MB of text. Notebooks embed their images, so the file may be larger.
MAX_CHARACTERS = 2_000_000
MAX_FILE_BYTES = 50_000_000


class Position(NamedTuple):
    """All numbers count from 1. In a notebook, `line` counts within `cell`."""

    file: str
    cell: int | None
    line: int
    column: int


@dataclass(eq=False)
class Source:
    """The text of a file or of one notebook cell."""

    file: str
    text: str
    cell: int | None = None

    @cached_property
    def line_offsets(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


class Fragment(NamedTuple):
    """A piece of text. One that a macro generated has the offset of the macro's call."""

    text: str
    source: Source
    offset: int
    is_generated: bool = False


@dataclass
class MappedText:
    fragments: list[Fragment] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    length: int = 0

    def append(self, fragment: Fragment) -> None:
        self.fragments.append(fragment)
        self.starts.append(self.length)
        self.length += len(fragment.text)
        if self.length > MAX_CHARACTERS:
            raise make_length_error(fragment.source.file)

    def join(self) -> str:
        return "".join(fragment.text for fragment in self.fragments)

    def locate(self, offset: int) -> Position:
        index = bisect_right(self.starts, offset) - 1
        _, source, source_offset, is_generated = self.fragments[index]
        if not is_generated:
            source_offset += offset - self.starts[index]
        line = bisect_right(source.line_offsets, source_offset)
        return Position(source.file, source.cell, line, source_offset - source.line_offsets[line - 1] + 1)


def make_length_error(file: str) -> InputError:
    return InputError(f"{file} has more than the limit of {MAX_CHARACTERS:,} characters of text. Split it")


def read_text(path: Path, errors: str = "strict") -> str:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a .md, .tex or .ipynb document")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Split it")
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check its permissions") from None
