"""The search over a list of calls that the user gives as `inputs`. Each is probed as it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from derivs.checker.deciding.failure import Failure
from derivs.checker.runner import CheckRunner
from derivs.checker.search import ExampleSearch, Search, StrategySearch
from derivs.checker.types import CalibrationError


@dataclass
class ListSearch:
    runner: CheckRunner

    def run(self, replay: dict[str, Any] | None) -> Iterator[None]:
        runner, errors = self.runner, []
        for index, call in enumerate(runner.problem.inputs):
            try:
                bound = runner.bind(call)
            except CalibrationError as error:
                if error.kind == "example":
                    raise CalibrationError(error.kind, f"inputs[{index}]: {error}") from None
                errors.append(error)
                runner.statistics.record_input(None, [], is_ordinary=True)
            else:
                runner.probe_input(bound, bound.example)
            yield
        if len(errors) == len(runner.problem.inputs):
            raise errors[0]

    def shrink(self, failure: Failure) -> Failure:
        return failure

    def encode_replay(self, failure: Failure) -> None:
        return None

    def find_larger_failure(self, failure: Failure) -> None:
        return None


def create_search(runner: CheckRunner) -> Search:
    if isinstance(runner.problem.inputs, list):
        return ListSearch(runner)
    return ExampleSearch(runner) if runner.problem.inputs is None else StrategySearch(runner)
