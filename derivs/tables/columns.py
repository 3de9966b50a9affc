"""Convert a column of cells to numbers or labels."""

import re
import shlex
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from derivs.errors import InputError

# Each category becomes a column. With more than this, the column is most likely an identifier.
MAX_CATEGORIES = 100

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", ".")
_UNIT = r"\s*([%‰$€£¥₹])\s*"
_WITH_DECIMALS = r"[-+−]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?"
_WITH_THOUSANDS = r"[-+−]?[1-9]\d?\d?[{mark}]\d\d\d"


@dataclass(frozen=True)
class Notation:
    """How numbers are written."""

    decimal: str = "."
    thousands: str | None = None

    def __post_init__(self) -> None:
        if self.decimal == self.thousands:
            raise InputError(f"{self.decimal!r} cannot mark both decimals and thousands. Give two marks")

    @classmethod
    def infer_from(cls, cells: pd.DataFrame, *, point_is_ambiguous: bool) -> Self:
        """One cell such as 0,25 settles the decimal mark. If all are like 1,250, only the user can."""
        text = _strip_units(pd.Series(cells.to_numpy().ravel()).dropna())
        for mark in ".,":
            decimals = text[text.str.fullmatch(_WITH_DECIMALS.format(mark=mark))]
            if not decimals.str.fullmatch(_WITH_THOUSANDS.format(mark=mark)).all():
                return cls(mark)
        for mark in ",." if point_is_ambiguous else ",":
            options = f"--decimal {mark} or --thousands {mark}"
            cause = f"where {mark!r} could mark decimals or thousands. Pass {options}"
            pattern = _WITH_THOUSANDS.format(mark=mark)
            for _, column in cells.items():
                _reject_cells(column, _strip_units(column.dropna()).str.fullmatch(pattern), cause)
        return cls()

    def parse_numbers(self, column: pd.Series) -> pd.Series:
        """Each cell's value, correctly rounded, or NaN if it is not a number in this notation."""
        if _is_numeric(column):
            return column.astype(float)
        separators = " \xa0\u202f" if self.thousands == " " else self.thousands or ""
        # Groups of two digits are the Indian convention, as in 12,34,567. The last group always has three.
        grouped = rf"|[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}" if separators else ""
        pattern = rf"[-+−]?(?:(?:\d+{grouped})(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+)(?:[eE][-+−]?\d+)?"
        text = _get_text(column)
        marks = str.maketrans({"−": "-", **dict.fromkeys(separators, ""), self.decimal: "."})
        return text.where(text.str.fullmatch(pattern), "nan").str.translate(marks).map(float).astype(float)


def parse_labels(
    column: pd.Series, positive: str | None, notation: Notation
) -> tuple[np.ndarray, tuple[str, str]]:
    """Whether each row has the positive label, and the two labels, with the positive one last."""
    _reject_cells(column, _is_missing(column), "a missing label. Fill it in, or delete the row")
    codes, spellings = pd.factorize(_get_text(column))
    # Numeric labels are compared and sorted by value, so that 1, +1 and 1.0 are the same label.
    candidates = pd.Series([*spellings, spellings[0] if positive is None else positive])
    numbers = notation.parse_numbers(candidates)
    keys = numbers if numbers.iloc[:-1].notna().all() else candidates.map(normalize_text)
    classes, first_indices, class_codes = np.unique(keys.iloc[:-1], return_index=True, return_inverse=True)
    names = spellings[first_indices].tolist()
    if len(names) != 2:
        count = "only one label" if len(names) == 1 else f"{len(names)} different labels"
        raise InputError(
            f"column {column.name!r} has {count} ({format_values(names)}). The target needs exactly two"
        )
    if positive is not None and keys.iloc[-1] not in classes:
        raise InputError(f"no row is labelled {positive!r}. Give --positive one of {format_values(names)}")
    index = 1 if positive is None else classes.tolist().index(keys.iloc[-1])
    return class_codes[codes] == index, (names[1 - index], names[index])


def parse_features(
    column: pd.Series, notation: Notation, *, categorical: bool
) -> list[tuple[str, np.ndarray]]:
    """Numbers as they are. Two words, or any categories, as a 0/1 column for each but the first."""
    quoted = shlex.quote(column.name)
    or_ignore = f"or leave the column out with --ignore {quoted}"
    _reject_cells(column, _is_missing(column), f"a missing value. Fill it in, delete the row, {or_ignore}")
    if not categorical and (_is_numeric(column) or _get_text(column).str.match(r"\W*\d").any()):
        unit = _find_unit(column)
        numbers = notation.parse_numbers(_strip_units(column) if unit else column)
        if (invalid := ~np.isfinite(numbers)).any():
            remedy = _suggest_remedy(column, invalid)
            _reject_cells(column, invalid, f"which is not a finite number. {remedy}, {or_ignore}")
        return [(f"{column.name} ({unit})" if unit else column.name, numbers.to_numpy())]
    codes, names = _encode_categories(column)
    if not 2 <= len(names) <= MAX_CATEGORIES:
        count = "only one category" if len(names) == 1 else f"{len(names)} categories"
        raise InputError(
            f"column {column.name!r} has {count} ({format_values(names)}). "
            f"Use 2 to {MAX_CATEGORIES}, {or_ignore}"
        )
    if len(names) > 2 and not categorical:
        raise InputError(
            f"column {column.name!r} holds text ({format_values(names)}). "
            f"Give each value a weight with --categorical {quoted}, {or_ignore}"
        )
    return [(f"{column.name}={name}", codes == code) for code, name in enumerate(names) if code]


def _find_unit(column: pd.Series) -> str:
    """The sign, such as % or $, that every cell has before or after its number. Otherwise nothing."""
    if _is_numeric(column):
        return ""
    text = _get_text(column)
    sign = re.search(_UNIT, text.iloc[0])
    pattern = sign and r"[-+−]?{0}\D?[\d\s.,']+|\D?[\d\s.,']+{0}".format(re.escape(sign[1]))
    return sign[1] if sign and text.str.fullmatch(pattern).all() else ""


def _strip_units(column: pd.Series) -> pd.Series:
    return _get_text(column).str.replace(_UNIT, "", regex=True)


def _suggest_remedy(column: pd.Series, invalid: pd.Series) -> str:
    """The remedies that apply to the first cell that is not a number."""
    cell = (_strip_units(column) if _find_unit(column) else _get_text(column))[invalid].iloc[0]
    if re.fullmatch(r"[-+−]?[\d\s.,']+(?:[eE][-+]?\d+)?", cell):
        return "Correct it, name the marks with --decimal and --thousands"
    remedy = "Write just a number in each cell, with no word or unit"
    if column.nunique() <= MAX_CATEGORIES:
        remedy += f", pass --categorical {shlex.quote(column.name)} if these are categories"
    return remedy


def normalize_text(text: str) -> str:
    """Normalise case, whitespace and the Unicode encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def format_values(values: Collection[str]) -> str:
    """The first 8 values, quoted and truncated."""
    return ", ".join(repr(value[:40]) for value in list(values)[:8]) + (", ..." if len(values) > 8 else "")


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _get_text(column: pd.Series) -> pd.Series:
    return column.astype(str).str.strip()


def _is_missing(column: pd.Series) -> pd.Series:
    return (
        column.isna()
        if _is_numeric(column)
        else column.isna() | _get_text(column).str.casefold().isin(MISSING)
    )


def _encode_categories(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's category, and their names in sorted order."""
    codes, _ = pd.factorize(_get_text(column).map(normalize_text), sort=True)
    return codes, _get_text(column.iloc[np.unique(codes, return_index=True)[1]]).tolist()


def _reject_cells(column: pd.Series, invalid: pd.Series, cause: str) -> None:
    """Raise for the first invalid cell, if there is one."""
    if invalid.any():
        row = invalid.idxmax()
        content = "is empty" if pd.isna(column[row]) else f"holds {format_values([str(column[row])])}"
        others = f" (the first of {invalid.sum()} such cells)" if invalid.sum() > 1 else ""
        raise InputError(f"row {row} of column {column.name!r} {content}{others}, {cause}")
