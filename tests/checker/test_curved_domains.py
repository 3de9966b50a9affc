"""The domains `unit_norm` and `rotation`."""

import numpy as np
import pytest

import derivs
from derivs import domains

MATRIX = np.random.default_rng(0).normal(size=(3, 3))
DIRECTION = np.array([0.6, 0.0, 0.8])


def compute_rayleigh_quotient(x):
    return x @ MATRIX @ x / (x @ x)


def compute_inverse_trace(rotation):
    return np.trace(MATRIX @ np.linalg.inv(rotation))


@pytest.mark.parametrize(
    ("domain", "f", "df", "example"),
    [
        ("unit_norm", compute_rayleigh_quotient, lambda x: (MATRIX + MATRIX.T) @ x, DIRECTION),
        ("rotation", compute_inverse_trace, lambda rotation: MATRIX, np.eye(3)),
    ],
    ids=["unit_norm", "rotation"],
)
def test_check_compares_only_derivatives_along_domain(domain, f, df, example):
    assert derivs.check(f, df, example, domain=domain, max_examples=40).verdict == "verified"
    assert derivs.check(f, df, example, max_examples=1).verdict == "wrong"
    report = derivs.check(f, lambda x: 1.001 * df(x), example, domain=domain)
    assert report.verdict == "wrong"
    assert domains.as_domain(domain).contains(report.counterexample[0][None])


@pytest.mark.parametrize("domain", [domains.unit_norm, domains.rotation], ids=str)
@pytest.mark.parametrize("scale", [0.0, 1e-200, 1.0, 1e200])
def test_fold_maps_any_batch_into_domain(domain, scale):
    assert domain.contains(domain.fold(scale * np.random.default_rng(0).normal(size=(5, 2, 3, 3)))).all()


def test_check_rejects_reflection_as_rotation():
    with pytest.raises(derivs.InputError, match="rotation"):
        derivs.check(np.trace, lambda x: np.eye(2), np.diag([1.0, -1.0]), domain="rotation")
