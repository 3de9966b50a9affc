"""Structure that an example array has and that a derivative may rely on, and new arrays that keep it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from derivs import domains

MAX_CATEGORY_COUNT = 3  # An array with at most this many distinct values, some repeated, is categorical.
MAX_FACTORIZED_SIZE = 256  # Larger matrices are too expensive to test for definiteness or orthogonality.


@dataclass(frozen=True)
class Structure:
    """`impose(x)` returns an array with the structure, for any x that `fits`.

    `is_degenerate` marks structure that can hide a fault, and so is never kept in a differentiated array.
    """

    description: str
    fits: Callable[[np.ndarray], bool]
    is_present: Callable[[np.ndarray], bool | np.bool_]
    impose: Callable[[np.ndarray], np.ndarray]
    is_degenerate: bool = False

    def holds(self, x: np.ndarray) -> bool:
        return bool(self.fits(x) and self.is_present(x))


def _make_projection(
    description: str,
    fits: Callable[[np.ndarray], bool],
    impose: Callable[[np.ndarray], np.ndarray],
    is_degenerate: bool = False,
) -> Structure:
    """A structure that is present exactly where imposing it changes nothing."""

    def is_present(x: np.ndarray) -> bool:
        return bool(np.abs(impose(x) - x).max() <= domains.CONSTRAINT_RTOL * np.abs(x).max())

    return Structure(description, fits, is_present, impose, is_degenerate)


def _is_real(x: np.ndarray) -> bool:
    return x.dtype.kind == "f"


def _has_rows(x: np.ndarray) -> bool:
    return x.ndim >= 1 and x.shape[-1] > 1


def _is_vector(x: np.ndarray) -> bool:
    return _is_real(x) and x.ndim == 1 and x.size > 2


def _is_matrix(x: np.ndarray) -> bool:
    return x.ndim >= 2 and min(x.shape[-2:]) > 1


def _is_square(x: np.ndarray) -> bool:
    return _is_matrix(x) and x.shape[-1] == x.shape[-2]


def _is_factorizable(x: np.ndarray) -> bool:
    return _is_matrix(x) and max(x.shape[-2:]) <= MAX_FACTORIZED_SIZE and bool(np.isfinite(x).all())


def _symmetrize(x: np.ndarray) -> np.ndarray:
    return np.triu(x) + np.triu(x, 1).mT.conj()


def _is_positive_definite(x: np.ndarray) -> bool:
    return bool(SYMMETRIC.is_present(x) and (np.linalg.eigvalsh(x) > 0).all())


def _make_positive_definite(x: np.ndarray) -> np.ndarray:
    return _symmetrize(x @ x.mT.conj() / x.shape[-1] + np.eye(x.shape[-1]))


def _is_orthonormal(x: np.ndarray) -> bool:
    gram = x.mT.conj() @ x if x.shape[-2] >= x.shape[-1] else x @ x.mT.conj()
    return bool(np.abs(gram - np.eye(gram.shape[-1])).max() < domains.CONSTRAINT_RTOL)


def _orthonormalize(x: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(x, full_matrices=False)
    return left @ right


def _make_one_hot(x: np.ndarray) -> np.ndarray:
    return (np.arange(x.shape[-1]) == x.argmax(-1)[..., None]).astype(x.dtype)


def _make_uniform_grid(x: np.ndarray) -> np.ndarray:
    return np.linspace(x[0], x[-1], len(x))


SYMMETRIC = _make_projection("is symmetric", _is_square, _symmetrize)

# From weak to strong: each is imposed after those before it, and the first that suffices is reported.
STRUCTURES = (
    _make_projection("is nonnegative", _is_real, np.abs),
    _make_projection("is nonpositive", _is_real, lambda x: -np.abs(x)),
    _make_projection("lies in [-1, 1]", _is_real, lambda x: np.where(np.abs(x) <= 1, x, 1 / x)),
    _make_projection("is sorted", _is_vector, np.sort, is_degenerate=True),
    _make_projection("is uniformly spaced", _is_vector, _make_uniform_grid, is_degenerate=True),
    _make_projection("has mean 0", lambda x: x.ndim > 0 and len(x) > 1, lambda x: x - x.mean(0), True),
    SYMMETRIC,
    Structure(
        "is positive definite",
        lambda x: _is_square(x) and _is_factorizable(x),
        _is_positive_definite,
        _make_positive_definite,
    ),
    Structure("is orthonormal", _is_factorizable, _is_orthonormal, _orthonormalize),
    _make_projection("is lower triangular", _is_matrix, np.tril, is_degenerate=True),
    _make_projection("is upper triangular", _is_matrix, np.triu, is_degenerate=True),
    _make_projection("sums to 1 along its last axis", _has_rows, lambda x: x / x.sum(-1, keepdims=True)),
    _make_projection(
        "has norm 1 along its last axis", _has_rows, lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)
    ),
    _make_projection("is one-hot", lambda x: _is_real(x) and _has_rows(x), _make_one_hot, is_degenerate=True),
)


def _make_categorical(example: np.ndarray) -> list[Structure]:
    """Labels and masks: the set of values, and the extremes if every row has them."""
    values = np.unique(example)
    is_categorical = (
        len(values) <= min(MAX_CATEGORY_COUNT, example.size - 1) or np.isin(values, (-1, 0, 1)).all()
    )
    if not (_is_real(example) and is_categorical):
        return []

    def snap_to_values(x: np.ndarray) -> np.ndarray:
        ranks = x.argsort(axis=None).argsort().reshape(x.shape)
        return np.where(np.isin(x, values), x, values[ranks * len(values) // x.size])

    def make_row_structure(value: float, column: int) -> Structure:
        def fill_column(x: np.ndarray) -> np.ndarray:
            is_missing = ~(x == value).any(-1, keepdims=True)
            return np.where(is_missing & (np.arange(x.shape[-1]) == column % x.shape[-1]), value, x)

        description = f"has a {value:g} in every row"
        return Structure(
            description, lambda x: x.ndim > 0, lambda x: (x == value).any(-1).all(), fill_column, True
        )

    description = "is all " if len(values) == 1 else "is "
    description += " or ".join(f"{value:g}" for value in values)
    categorical = Structure(description, _is_real, lambda x: np.isin(x, values).all(), snap_to_values, True)
    return [categorical, make_row_structure(values[0], -1), make_row_structure(values[-1], 0)]


def find_structures(example: np.ndarray) -> list[Structure]:
    """The structures of a float or complex array, in the order in which they are imposed."""
    categorical = [each for each in _make_categorical(example) if each.holds(example)]
    if not (np.isfinite(example).all() and example.any()):
        return categorical
    return categorical + [each for each in STRUCTURES if each.holds(example)]


def draw_floats(
    example: np.ndarray, shape: tuple[int, ...], structures: Sequence[Structure], rng: np.random.Generator
) -> np.ndarray:
    """Random values with the example's mean and spread, and with those of the structures that fit."""
    finite = example[np.isfinite(example)]
    mean = finite.mean() if finite.size else 0.0
    spread = (finite.std() if finite.size else 0.0) or abs(mean) / 3 or 1.0
    x = np.asarray(mean + spread * rng.normal(size=shape))
    if example.dtype.kind == "c":
        x = x + 1j * spread * rng.normal(size=shape)
    for structure in structures:
        if structure.fits(x):
            x = np.asarray(structure.impose(x))
    return x
