"""Convert the arguments of `train`, or raise an `InputError` that names the cause."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from derivs.errors import InputError

MAX_MAGNITUDE = 1e140  # Squares of entries, summed over any number of rows, must not overflow float64.


def parse_features(X: Any) -> np.ndarray:
    """A matrix of finite real numbers. An array of any real dtype is not copied."""
    X = _convert_array(X, "X")
    if X.ndim != 2:
        raise InputError(f"X has shape {X.shape}. Pass (rows, features), as X.reshape(-1, 1) for one feature")
    if X.dtype.kind not in "biufO":
        raise InputError(f"X has dtype {X.dtype}. Convert it to real numbers")
    try:
        X = X.astype(float) if X.dtype.kind == "O" or X.itemsize > 8 else X
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"X holds a value that is not a number ({error}). Convert or fill it") from error
    # The sum of squares is the quickest single pass that reveals NaN, infinity and huge entries.
    if X.dtype.kind == "f" and not float(np.vdot(flat := X.ravel("K"), flat)) <= MAX_MAGNITUDE**2:
        for row, column in np.argwhere(~(np.abs(X) <= np.float64(MAX_MAGNITUDE)))[:1]:
            if np.isfinite(value := X[row, column]):
                raise InputError(f"X[{row}, {column}] is {value:g}, beyond ±{MAX_MAGNITUDE:g}. Rescale it")
            kind = "NaN" if np.isnan(value) else "infinite"
            raise InputError(f"X[{row}, {column}] is {kind}. Fill in such values, or leave out their rows")
    return X


def parse_labels(y: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The two classes in sorted order, and for each row whether it is of the second."""
    labels = _convert_array(y, "y")
    if labels.shape not in ((row_count,), (row_count, 1)):
        found = f"{len(labels)} labels" if labels.ndim == 1 else f"shape {labels.shape}"
        raise InputError(f"X has {row_count} rows but y has {found}. Pass one label for each row")
    if not row_count:
        raise InputError("X has no rows. Pass at least one sample of each class")
    try:
        for row in np.flatnonzero(labels != labels)[:1]:
            raise InputError(f"y[{row}] is NaN. Fill in missing labels, or leave out their rows")
        classes = np.unique(labels)
    except TypeError as error:
        raise InputError("y has missing labels, or labels of mixed types. Use two of one type") from error
    if len(classes) != 2:
        count = "only one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(f"y has {count}, starting with {classes[:5].tolist()}. Pass exactly two classes")
    return classes, labels.ravel() == classes[1]


def _convert_array(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray()")
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries. Fill them in, or leave out their rows")
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array ({error}). Pass rows of equal length") from error


def get_column_names(X: Any) -> tuple[str, ...] | None:
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def parse_number(name: str, value: Any, nonzero: bool = False) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf or (nonzero and value == 0):
        raise InputError(f"{name} is {value!r}. Pass a finite number {'above 0' if nonzero else 'from 0 up'}")
    return float(value)


def parse_count(name: str, value: Any, minimum: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} is {value!r}. Pass a whole number of {minimum} or more")
    return int(value)
