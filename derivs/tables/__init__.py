"""Read a table of features and one column of labels. No row is dropped and no value guessed in silence."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from derivs.errors import InputError
from derivs.tables import columns
from derivs.tables.columns import Notation
from derivs.tables.files import TableFile

__all__ = ["Notation", "Table", "read_table"]

# The decimal mark is inferred from about this many cells. A later one that disagrees is refused, not misread.
NOTATION_CELLS = 20_000
# The features as float64, after categories have become columns, stay within 4 GB.
MAX_ENTRIES = 5 * 10**8


@dataclass(frozen=True)
class Table:
    """`y` is true for the second of `classes`. A name such as `sex=male` is that of a 0/1 column."""

    X: np.ndarray
    y: np.ndarray
    names: list[str]
    classes: tuple[str, str]


def read_table(
    path: Path,
    target: str,
    *,
    positive: str | None = None,
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    notation: Notation | None = None,
    encoding: str = "utf-8",
) -> Table:
    """The header is the first line that names `target`. Errors name options of `derivs train`."""
    file = TableFile.find_header(path, target, encoding)
    ignore, categorical = [*map(file.find_feature, ignore)], [*map(file.find_feature, categorical)]
    if notation is None:
        first = file.read_cells(nrows=NOTATION_CELLS // len(file.names) + 1, dtype=str).drop(
            columns=[*ignore, *categorical], errors="ignore"
        )
        notation = Notation.infer_from(first, point_is_ambiguous=file.separator == ";")
    # pandas would drop a thousands separator wherever it stands, so cells that have one are left as text.
    text_columns = dict.fromkeys([*categorical, file.target], str)
    cells = file.read_cells(decimal=notation.decimal, dtype=text_columns)
    if cells.empty:
        raise InputError(f"{path} has no rows under its header. Add the data, one sample a row")
    y, classes = columns.parse_labels(cells.pop(file.target), positive, notation)
    features: list[tuple[str, np.ndarray]] = []
    for name, column in cells.drop(columns=ignore, errors="ignore").items():
        if name not in file.header:  # most often saved row numbers
            raise InputError(f"{name} has no name. Name it, or leave it out with --ignore {name!r}")
        features += columns.parse_features(column, notation, categorical=name in categorical)
        if len(features) * len(y) > MAX_ENTRIES:
            raise InputError(f"the features have over {MAX_ENTRIES:,} entries. Leave some out with --ignore")
    if not features:
        raise InputError(f"there is no column to predict {file.target!r} from. Keep at least one feature")
    names, values = zip(*features, strict=True)
    return Table(np.array(values, dtype=float).T, y, list(names), classes)
