"""The comparison, the examination with injected references, the verdict rule and the limits."""

import pickle
import threading
import time

import numpy as np
import pytest
from hypothesis import strategies

import derivs
from derivs.checker.calling.budget import Budget
from derivs.checker.calling.isolation import isolate
from derivs.checker.compare import Estimate, compare_estimates
from derivs.checker.deciding.examine import LineExamination
from derivs.checker.deciding.failure import Failure
from derivs.checker.references.cache import TraceCache
from derivs.checker.references.differences import Line
from derivs.checker.references.noise import NoiseHistory
from derivs.checker.reporting.replay import decode_call, encode_call
from derivs.checker.run import run_check
from derivs.checker.runner import CheckRunner
from derivs.checker.statistics import RunStatistics
from derivs.checker.types import Agreement, RunConfig, SkipReason
from derivs.checks import create_problem

X = np.linspace(0.3, 1.5, 10)


def compute_opaque(x):
    return np.sin(np.frombuffer(x.tobytes())).sum()


@pytest.mark.parametrize(
    ("reference", "agrees", "differs"),
    [
        (Estimate(1.3, 0.1), True, False),
        (Estimate(1.8, 0.1), False, False),
        (Estimate(2.3, 0.1), False, True),
        (Estimate(np.nan, 0.1), False, False),
        (Estimate(1.0, np.inf), False, False),
    ],
)
def test_compare_estimates_has_three_outcomes(reference, agrees, differs):
    comparison = compare_estimates(Estimate(1.0), reference)
    assert (comparison.agrees, comparison.differs) == (agrees, differs)


class InjectedReferences(TraceCache):
    """Autodiff that returns `factor` times the true derivative, for a function that counts as a formula."""

    has_formula = True

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def estimate_by_autodiff(self, line):
        return Estimate(self.factor * np.cos(line.sample.x) @ line.direction, 1e-15)


def examine(f, claim_factor, autodiff_factor):
    problem, config = create_problem("check", (f, lambda x: claim_factor * np.cos(x)), (X,), {})
    runner = CheckRunner(problem, config, Budget())
    with isolate():
        sample = runner.get_calibration(runner.bind(problem.args)).sample
        line = Line(sample, sample.make_axis(0), 0)
        traces = InjectedReferences(autodiff_factor)
        return LineExamination(line, traces, NoiseHistory(), np.random.default_rng(0)).decide()


def test_examination_lets_differences_overrule_autodiff():
    assert isinstance(examine(compute_opaque, claim_factor=1, autodiff_factor=2), Agreement)
    assert isinstance(examine(compute_opaque, claim_factor=2, autodiff_factor=2), Failure)


def test_examination_leaves_unconfirmed_mismatch_undecided():
    """The offset hides an error of 2e-5 from finite differences, and autodiff alone rejects nothing."""
    outcome = examine(lambda x: 1e9 + compute_opaque(x), claim_factor=1 + 2e-5, autodiff_factor=1)
    assert outcome is SkipReason.UNCONFIRMED


@pytest.mark.parametrize(
    ("outcomes", "is_sufficient"),
    [
        ([[Agreement(1e-6)]] * 20, True),
        ([[Agreement(1e-6)]] * 10 + [[SkipReason.NOT_DIFFERENTIABLE]] * 10, True),
        ([[Agreement(1e-6)]] * 10 + [[SkipReason.UNCONFIRMED]] * 10, False),
        ([[Agreement(1e-6), SkipReason.NOISE]] * 20, False),
        ([[Agreement(1e-9, is_zero=True)]] * 8 + [[SkipReason.UNRESOLVED]] * 12, False),
    ],
)
def test_statistics_count_no_dismissal_as_agreement(outcomes, is_sufficient):
    problem, config = create_problem("check", (np.sin, np.cos), (X,), {})
    runner, statistics = CheckRunner(problem, config, Budget()), RunStatistics()
    with isolate():
        sample = runner.get_calibration(runner.bind(problem.args)).sample
    for each in outcomes:
        statistics.record_input(sample, each, is_ordinary=False)
    assert statistics.is_sufficient(RunConfig(20, 0, 30.0), is_cut_short=False) == is_sufficient


@pytest.mark.parametrize(("factor", "verdict"), [(1, "verified"), (-1, "wrong"), (2, "wrong")])
@pytest.mark.parametrize("cast", [np.float64, np.float32])
@pytest.mark.parametrize("function", [compute_opaque, lambda x: np.sin(x).sum()], ids=["opaque", "traced"])
def test_max_calls_decides_within_ten_calls(function, cast, factor, verdict):
    calls = []

    def f(x):
        calls.append(None)
        return float(cast(function(x))) if function is compute_opaque else function(x)

    report = derivs.check(f, lambda x: factor * np.cos(x), X, max_calls=10)
    assert report.verdict == verdict, report
    assert len(calls) <= 10


def test_max_calls_does_not_reject_sawtooth():
    def compute_sawtooth(x):
        return np.mod(np.frombuffer(x.tobytes()), 1e-6).sum()

    assert derivs.check(compute_sawtooth, np.ones_like, X * np.pi, max_calls=10).verdict != "wrong"


def test_checker_error_is_not_attributed_to_user(monkeypatch):
    monkeypatch.setattr("derivs.checker.calling.linear.assemble_matrix", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        derivs.check(np.sin, np.cos, X)


@pytest.mark.parametrize("is_main_thread", [True, False])
def test_call_that_never_returns_is_interrupted(is_main_thread):
    def f(x):
        while np.frombuffer(x.tobytes()).max() > 100:
            time.sleep(0.01)
        return compute_opaque(x)

    reports = []
    thread = threading.Thread(target=lambda: reports.append(derivs.check(f, np.cos, X[:1], time_budget=0.5)))
    thread.run() if is_main_thread else (thread.start(), thread.join())
    assert (reports[0].verdict, reports[0].diagnosis.kind) == ("inconclusive", "time")
    assert "A call at x = [" in reports[0].diagnosis.message


def test_report_survives_pickling():
    report = derivs.check(lambda x, g: g(x), lambda x, g: -np.cos(x), X, lambda x: np.sin(x))
    restored = pickle.loads(pickle.dumps(report))
    assert str(restored) == str(report)
    assert restored.counterexample[0].tolist() == report.counterexample[0].tolist()


def test_stored_call_keeps_types_and_values():
    call = (np.float32([[1.5, np.inf]]), {"n": 3, 0: [0.1, None]}, np.int8(2), 1 + 2j, np.array([True]))
    assert repr(decode_call(encode_call(call))) == repr(call)
    assert encode_call((object(),)) is None


def test_stored_failure_replays_its_input():
    def declare(values):
        problem, config = create_problem(
            "check", (np.abs, np.ones_like), (), {"inputs": values, "max_examples": 20}
        )
        return lambda replay: run_check(problem, config, replay)

    replay = declare(strategies.floats(-2, -1))(None).replay
    assert declare(strategies.floats(1, 2))(None)
    assert declare(strategies.floats(1, 2))(replay).verdict == "wrong"
    assert declare(strategies.floats(-2, -1))({"count": 20, "seed": 3}).verdict == "wrong"  # format version 1
