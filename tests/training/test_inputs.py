"""What `train` and a fit accept, and what they say to the rest."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import derivs
from derivs.tables.holdout import hold_out
from derivs.trainer.objective import MAX_FEATURES
from tests.training.problems import make_gaussian

X, y = make_gaussian(rows=40, columns=2)


@pytest.mark.parametrize("classes", [(-1, 1), (False, True), (2.5, 7.0), ("no", "yes"), (b"a", b"b")])
def test_train_accepts_any_two_labels(classes):
    plain, fit = derivs.train(X, y), derivs.train(X, [classes[label] for label in y])
    assert np.array_equal(fit.theta, plain.theta)
    assert fit.probability(X).shape == (40,)
    assert fit.predict(X).tolist() == [classes[int(p > 0.5)] for p in plain.probability(X)]


@pytest.mark.parametrize(
    "form",
    [np.ndarray.tolist, pd.DataFrame, *(lambda X, t=t: X.astype(t) for t in ("u1", "f2", "f4", "g", "O"))],
)
@pytest.mark.parametrize("method", ["newton", "batch"])
def test_train_accepts_any_numeric_array(form, method):
    whole = np.round(40 * X + 128)
    options = {"method": method, "max_iter": 3, "tol": 0}
    expected = derivs.train(whole, y, **options).theta
    assert derivs.train(form(whole), y[:, None], **options).theta == pytest.approx(expected)


def replace_entry(array, value, dtype=float):
    array = array.astype(dtype)
    array[(3, 1)[: array.ndim]] = value
    return array


INVALID_INPUTS = [
    ({"X": replace_entry(X, np.nan)}, r"X\[3, 1\] is NaN"),
    ({"X": replace_entry(X, np.nan, np.float32)[:, ::-1]}, r"X\[3, 0\] is NaN"),
    ({"X": replace_entry(X, -np.inf)}, r"X\[3, 1\] is infinite"),
    ({"X": replace_entry(X, 1e200)}, "Rescale"),
    ({"X": replace_entry(X, None, object)}, "is NaN"),
    ({"X": replace_entry(X, "many", object)}, "not a number"),
    ({"X": X.astype(complex)}, "real numbers"),
    ({"X": np.ma.masked_greater(X, 1)}, "masked"),
    ({"X": sparse.csr_array(X)}, "toarray"),
    ({"X": X[:, 0]}, "reshape"),
    ({"X": [[1, 2], [3]]}, "equal length"),
    ({"X": X[:0], "y": y[:0]}, "no rows"),
    ({"X": np.zeros((40, MAX_FEATURES + 1))}, "at most 4000.*'batch'"),
    ({"y": y[:-1]}, "40 rows but y has 39"),
    ({"y": np.eye(2)[y]}, "one label for each row"),
    ({"y": np.ones(40)}, "only one class"),
    ({"y": replace_entry(y, 2)}, "3 classes"),
    ({"y": replace_entry(np.ones(40), np.nan)}, r"y\[3\] is NaN"),
    ({"y": replace_entry(y, None, object)}, "missing labels"),
    ({"y": replace_entry(y, pd.NA, object)}, "missing labels"),
    ({"method": "adam"}, "'newton', 'batch', 'sgd'"),
    ({"l2": -1}, "l2 is -1"),
    ({"l2": np.nan}, "l2 is nan"),
    ({"learning_rate": 0}, "above 0"),
    ({"batch_size": 0}, "batch_size is 0"),
    ({"max_iter": 2.5}, "whole number"),
    ({"tol": "small"}, "tol is 'small'"),
    ({"seed": -1}, "seed is -1"),
    ({"gradient": 3}, "Pass a function"),
    ({"callback": 3}, "Pass a function"),
]


@pytest.mark.parametrize(
    ("changes", "message"), INVALID_INPUTS, ids=[message for _, message in INVALID_INPUTS]
)
def test_train_rejects_invalid_input(changes, message):
    with pytest.raises(derivs.InputError, match=message):
        derivs.train(**{"X": X, "y": y, **changes})


def test_probability_rejects_other_columns():
    frame = pd.DataFrame(X, columns=["age", "dose"])
    fit = derivs.train(frame, y)
    assert np.array_equal(fit.predict(frame), fit.predict(X))
    for other, message in [
        (X[:, :1], "1 columns"),
        (frame[["dose", "age"]], "in order"),
        (X * np.nan, "NaN"),
    ]:
        with pytest.raises(derivs.InputError, match=message):
            fit.probability(other)


def test_hold_out_excludes_test_rows():
    random = np.random.default_rng(0)
    noise, labels = random.normal(size=(200, 300)), np.arange(200) % 4 == 0
    assert np.array_equal(derivs.train(noise, labels, l2=1e-3).predict(noise), labels)
    held_out = hold_out(noise, labels, 0.4, l2=1e-3)
    assert (held_out.rows, held_out.baseline) == (80, 0.75)
    assert held_out.accuracy < 0.8
