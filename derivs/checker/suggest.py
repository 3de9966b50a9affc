"""Run the search for a repair, with a full check of each edit that it proposes."""

import sys
from contextlib import suppress
from dataclasses import replace

from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.calling.problem import Problem
from derivs.checker.calling.sample import draw_cotangent, evaluate_sample
from derivs.checker.deciding.failure import Failure
from derivs.checker.forms.plain import WrtImplied
from derivs.checker.list_search import create_search
from derivs.checker.repair.probes import draw_generic_sample
from derivs.checker.repair.search import Confirmation, Repair, find_repair
from derivs.checker.runner import CheckRunner, Stream
from derivs.checker.types import CalibrationError
from derivs.checker.varying.search import search_variations
from derivs.errors import InputError
from derivs.verdict import Verdict

MIN_CONFIRMATION_INPUT_COUNT = 40  # for a check of fewer inputs, such as one that reproduces a failure
VARIATION_TIME_FRACTION = 0.5  # Of the time left. JAX compiles for each new shape, and could use it all.


def suggest_repair(failure: Failure, larger: Failure | None, runner: CheckRunner) -> Repair:
    """`larger` is the same fault at a call with more entries. The budget's current deadline applies."""
    problem, rng = runner.problem, runner.make_rng(Stream.REPAIR)
    if problem.rebuild is None or _is_hypothesis_searching():
        return Repair()
    # Copies of arbitrary objects can fail in any way, and the verdict must not be lost to that.
    with suppress(BudgetExceeded, Exception):
        # The inputs of a strategy may have a structure that nearby ones lack.
        # The first cotangent starts with 1, which would hide a factor that is missing.
        bound = failure.sample.bound
        if bound.cotangent is not None:
            bound = bound.with_cotangent(draw_cotangent(bound.cotangent.size, rng) * 33 / 32)
        is_free = problem.inputs is None
        nearby = draw_generic_sample(bound, rng) if is_free else evaluate_sample(bound, failure.sample.x)
        samples = list(filter(None, [larger.sample if larger else None, nearby]))
        return find_repair(problem, failure, samples, lambda edited: _check_edited(edited, runner), rng)
    return Repair()


def _is_hypothesis_searching() -> bool:
    """A property test fails hundreds of times as it shrinks, and only the last report is shown."""
    hypothesis = sys.modules.get("hypothesis")
    if hypothesis is None or not hypothesis.currently_in_test_context():
        return False
    return not hypothesis.control.current_build_context().is_final


def _check_edited(problem: Problem, original: CheckRunner) -> Confirmation:
    count = max(original.config.max_examples, MIN_CONFIRMATION_INPUT_COUNT)
    config = replace(original.config, seed=original.config.seed + 1, max_examples=count)
    runner = CheckRunner(problem, config, original.budget)
    statistics = runner.statistics
    try:
        for _ in create_search(runner).run(None):
            if statistics.is_wrong:
                break
    except WrtImplied as implied:
        return _check_edited(implied.problem, original)
    except (CalibrationError, InputError):
        return Confirmation(Verdict.INCONCLUSIVE)
    if statistics.is_wrong:
        return Confirmation(Verdict.WRONG, statistics.failure)
    if not statistics.is_sufficient(config, False):
        return Confirmation(Verdict.INCONCLUSIVE)
    verdict = Verdict.UNSTABLE if statistics.failure else Verdict.VERIFIED
    budget, deadline = runner.budget, runner.budget.deadline
    budget.restart(VARIATION_TIME_FRACTION * budget.get_seconds_left())
    variations = search_variations(runner, False)
    budget.deadline = deadline
    if variations.varied_failure:
        return Confirmation(Verdict.WRONG, variations.varied_failure.failure)
    return Confirmation(verdict, assumptions=tuple(variations.assumptions))
