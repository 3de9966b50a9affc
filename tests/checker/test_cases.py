"""The labelled cases: every verdict is right, and JAX takes part in most that are written in NumPy."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import derivs

DIRECTORY = Path(__file__).parents[2] / "benchmarks" / "cases"
sys.path.insert(0, str(DIRECTORY))
from score import load  # noqa: E402

pytestmark = pytest.mark.usefixtures("skip_repair")

CASES = {case.name: case for case in load(DIRECTORY)}


def checked(case, **options):
    return derivs.check(case.f, case.grad, case.x.copy(), domain=case.domain, **options)


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    case = CASES[name]
    report = checked(case)
    assert report.verdict == case.truth.replace("right", "verified"), report
    if not report:
        again = derivs.check(case.f, case.grad, *report.counterexample, domain=case.domain, max_examples=1)
        assert again.verdict == report.verdict


@pytest.mark.parametrize("name", ["shoelace_on_map_coordinates", "vertex_in_world_coordinates"])
def test_check_verifies_untraceable_quantized_function(name):
    case = CASES[name]
    assert checked(replace(case, f=lambda x: case.f(np.frombuffer(x.tobytes()).reshape(x.shape))))


def test_jax_takes_part_in_most_numpy_cases():
    correct = [c for c in CASES.values() if c.truth == "right" and not c.name.startswith("jax_")][::3]
    uses_jax = ["jax" in checked(case, max_examples=4).references for case in correct]
    assert sum(uses_jax) >= 0.7 * len(uses_jax)
