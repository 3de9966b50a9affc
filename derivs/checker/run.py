"""One check from start to finish."""

from typing import Any

from derivs.checker import summary
from derivs.checker.calling.budget import Budget, BudgetExceeded, CallInterrupted
from derivs.checker.calling.isolation import isolate
from derivs.checker.calling.problem import Problem
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.checker.explain import explain_failure
from derivs.checker.forms.plain import WrtImplied
from derivs.checker.frontends import jax_frontend
from derivs.checker.list_search import create_search
from derivs.checker.reporting.progress import show_progress
from derivs.checker.reporting.report import Report, in_property_test
from derivs.checker.runner import CheckRunner
from derivs.checker.types import CalibrationError, RunConfig
from derivs.checker.varying.reporting import annotate_report
from derivs.checker.varying.search import VariationResult, VariedCallSearch, search_variations
from derivs.errors import InputError


def run_check(problem: Problem, config: RunConfig, replay: dict[str, Any] | None = None) -> Report:
    """`replay` is a failure to try first, from an earlier `Report.replay`."""
    budget = Budget(config.time_budget, config.max_calls)
    try:
        with isolate(problem.reachable), budget.watch_calls():
            problem = problem.complete(problem) if problem.complete else problem
            try:
                return _search_and_report(CheckRunner(problem, config, budget), replay)
            except WrtImplied as implied:
                return _search_and_report(CheckRunner(implied.problem, config, budget), replay)
    finally:
        budget.latest_input = None
        jax_frontend.release_constants()


def _search_and_report(runner: CheckRunner, replay: dict[str, Any] | None) -> Report:
    search = create_search(runner)
    statistics, obstacle, is_cut_short = runner.statistics, None, False
    try:
        with show_progress(runner.config.max_examples) as advance:
            for _ in search.run(replay):
                advance(statistics.tried)
                if statistics.is_wrong:
                    break
    except CallInterrupted:
        obstacle, is_cut_short = summary.describe_interruption(runner), True
    except BudgetExceeded:
        is_cut_short = True
    except CalibrationError as error:
        if error.kind == "example" and not in_property_test():
            raise InputError(error) from None
        obstacle, statistics.failure = Diagnosis(error.kind, f"{error}."), None
    variations = VariationResult()
    if not (statistics.failure or obstacle) and statistics.is_sufficient(runner.config, is_cut_short):
        variations = search_variations(runner, is_cut_short)
    if varied := variations.varied_failure:
        statistics.failure, search = varied.failure, VariedCallSearch(runner)
    explanation = explain_failure(statistics.failure, runner, search) if statistics.failure else None
    return annotate_report(
        summary.build_report(runner, explanation, obstacle, is_cut_short), runner, variations
    )
