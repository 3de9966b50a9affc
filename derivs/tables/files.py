"""Read the header and cells of a delimited text file."""

import csv
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice, product
from pathlib import Path
from typing import Any, Self, TextIO

import pandas as pd

from derivs.errors import InputError
from derivs.tables.columns import format_values, normalize_text

# Parsing takes several times a file's size in memory. Larger data is better passed as arrays.
MAX_BYTES = 10**9
# Room for any title or preamble, while a misspelt target is still refused at once.
MAX_HEADER_LINE = 100
# Each column costs about a millisecond, however few rows there are.
MAX_COLUMNS = 10_000

SEPARATORS = ",;\t|"
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class TableFile:
    """A file, and where and what its header is. `target` is spelt as in the header."""

    path: Path
    encoding: str
    header_row: int
    last_header_line: int  # A later one, if a name is wrapped inside its cell.
    separator: str
    header: list[str]
    target: str

    @classmethod
    def find_header(cls, path: Path, target: str, encoding: str) -> Self:
        """The header is the first line with `target` as one of its cells. That settles the separator too."""
        if not path.is_file():
            raise InputError(f"{path} is not a regular file. Save the table as a file, and give its name")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 10**9} GB. Pass arrays to derivs.train instead")
        widest: list[str] = []
        with _open_text(path, encoding) as file:
            lines = [line.removeprefix(BYTE_ORDER_MARK) for line in islice(file, MAX_HEADER_LINE)]
        for start, separator in product(range(len(lines)), SEPARATORS):
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                header = [" ".join(cell.split()) for cell in next(reader)]
            except csv.Error:  # With the wrong separator a long line is one cell, too long for the reader.
                continue
            named = [*filter(None, header)]
            if len(named) > 1 and (match := _match_name(target, named)):
                return cls(path, encoding, start + 1, start + reader.line_num, separator, header, match)
            widest = max(widest, named, key=len)
        if len(widest) < 2:
            raise InputError(f"{path} has no table. Separate its columns by commas, semicolons, tabs or bars")
        raise InputError(f"no column is named {target!r}. {_suggest_name(target, widest)}")

    @property
    def names(self) -> list[str]:
        if len(self.header) > MAX_COLUMNS:
            raise InputError(
                f"{self.path} has over {MAX_COLUMNS:,} columns. Pass arrays to derivs.train instead"
            )
        names = [name or f"column {number}" for number, name in enumerate(self.header, 1)]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each its own name")
        return names

    def find_feature(self, name: str) -> str:
        """The header's spelling of a column other than the target."""
        features = [other for other in self.names if other != self.target]
        if match := _match_name(name, features):
            return match
        raise InputError(f"no feature column is named {name!r}. {_suggest_name(name, features)}")

    def read_cells(self, **options: Any) -> pd.DataFrame:
        """The rows that are not empty, indexed by their numbers as a spreadsheet shows them."""
        names = self.names
        with _open_text(self.path, self.encoding) as file:
            for _ in range(self.last_header_line):
                file.readline()
            cells = pd.read_csv(
                file,
                sep=self.separator,
                names=names,
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                **options,
            )
        cells.index += self.header_row + 1
        unnamed = [name for name, given in zip(names, self.header, strict=True) if not given]
        return cells.drop(columns=[name for name in unnamed if cells[name].isna().all()]).dropna(how="all")


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file's text, with a message for each way in which reading it can fail."""
    try:
        file = path.open(encoding=encoding)
    except LookupError as error:
        raise InputError(f"{encoding!r} is not a text encoding. Try utf-8, cp1252 or utf-16") from error
    try:
        # pandas only warns when it cuts a long row short.
        with file, warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in {encoding}. Save it as CSV in UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"the rows of {path} do not match its header. Counting from the line below it:\n"
            f"{str(error).strip()}\n"
            "Give each row one cell for each column, and put quotes around cells that hold the separator"
        ) from error


def _match_name(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that is `name`, or else the only one that equals it after `normalize_text`."""
    if name.strip() in names:
        return name.strip()
    alike = [other for other in names if normalize_text(other) == normalize_text(name)]
    return alike[0] if len(alike) == 1 else None


def _suggest_name(name: str, names: Collection[str]) -> str:
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose one of {format_values(names)}"
