"""The two searches: over values around one example call, and over calls from a Hypothesis strategy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from derivs import trees
from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.budget import BudgetExceeded
from derivs.checker.calling.isolation import isolate
from derivs.checker.calling.linear import MAX_DENSE_DIAGONAL_SIZE
from derivs.checker.deciding.failure import Failure
from derivs.checker.deciding.shrink import shrink_failure
from derivs.checker.reporting import replay as stored_inputs
from derivs.checker.reporting import reproducer
from derivs.checker.runner import CheckRunner, Stream
from derivs.checker.sampling.branches import sample_branches
from derivs.checker.sampling.values import ValueSampler, extract_constants
from derivs.checker.statistics import RunStatistics
from derivs.checker.types import CalibrationError

MAX_BATCH_SIZE = 256
MAX_BATCH_CELLS = 1_000_000  # Entries of Jacobians and outputs that one batch may hold.
FIRST_BLOCK_SIZE = 26  # Most faults show in the first two inputs of each kind.
ORDINARY_COUNT = 5  # Inputs of the example's scale, which get long steps and the tests of properties.
INPUTS_PER_COTANGENT = 8
BRANCH_FRACTION = 0.15  # Of the inputs, at most, go to branch conditions.
NATIVE_FRACTION = 0.2  # Of the inputs are also run in the example's own dtype.
LOSSY_MULTIPLES = (1.4, 2.0, 0.5, 0.1, 1e-3)
MAX_SHRINK_COUNT = 150  # Inputs that Hypothesis may have decided while it shrinks.


class Search(Protocol):
    def run(self, replay: dict[str, Any] | None) -> Iterator[None]:
        """Probe the inputs, starting with the stored failure `replay`, and yield after each batch."""

    def shrink(self, failure: Failure) -> Failure:
        """The same fault at a simpler input."""

    def encode_replay(self, failure: Failure) -> dict[str, Any] | None: ...

    def find_larger_failure(self, failure: Failure) -> Failure | None:
        """The fault at a call with more entries, where a diagnosis is less likely to fit by chance."""


def _probe_in_batches(
    runner: CheckRunner,
    inputs: list[tuple[BoundFunction, np.ndarray]],
    rng: np.random.Generator,
    is_ordinary: bool = False,
) -> Iterator[None]:
    """Each batch is about as large as all before it, so that a limit wastes at most half of the work."""
    while inputs:
        size = min(runner.statistics.tried + 1, _get_max_batch_size(inputs[0][0]))
        size = (
            1
            if runner.config.max_calls is not None
            else len(inputs)
            if len(inputs) < 1.5 * size < MAX_BATCH_SIZE and size > 3
            else size
        )
        runner.probe_batch(inputs[:size], rng, is_ordinary)
        inputs = inputs[size:]
        yield


def _get_max_batch_size(bound: BoundFunction) -> int:
    signature = bound.signature
    rows = signature.rows.size
    cells = signature.inputs.size * (
        rows if rows != signature.inputs.size else min(rows, MAX_DENSE_DIAGONAL_SIZE)
    )
    return min(max(MAX_BATCH_CELLS // (cells + 4 * signature.outputs.size), 1), MAX_BATCH_SIZE)


@dataclass
class ExampleSearch:
    runner: CheckRunner

    def run(self, replay: dict[str, Any] | None) -> Iterator[None]:
        runner, count = self.runner, self.runner.config.max_examples
        bound = runner.bind(runner.problem.args)
        signature, calibration = bound.signature, runner.get_calibration(bound)
        stored = np.array((replay or {}).get("x", []), float)
        if stored.shape == bound.example.shape and signature.inputs.contains(stored[None])[0]:
            runner.probe_input(bound, stored)
            yield
        runner.probe_input(bound, bound.example)
        yield
        if count == 1:
            return
        constants = extract_constants(runner.problem.reachable)
        sampler = ValueSampler(signature.inputs, bound.example, constants, signature.df_eps)
        is_integrated = signature.is_16_bit and signature.wide_f is None  # which decides ordinary inputs only
        ordinary_count = min(
            max(ORDINARY_COUNT, count // 6 if is_integrated else 0),
            max(count // 4, 1) if not is_integrated else count - 1,
        )
        done = 1
        for is_ordinary, xs in self._draw_blocks(bound, sampler, ordinary_count):
            xs = xs[: count - done]
            functions = [
                runner.draw_cotangent(bound, done + i) for i in range(0, len(xs), INPUTS_PER_COTANGENT)
            ]
            inputs = [(functions[i // INPUTS_PER_COTANGENT], x) for i, x in enumerate(xs)]
            yield from _probe_in_batches(runner, inputs, runner.make_rng(Stream.PROBES, done), is_ordinary)
            done += len(xs)
            if done >= count:
                break
        for _, sample in runner.statistics.lossy_samples:
            # Where df loses some digits, it may lose them all at a larger or a smaller input.
            xs = np.clip(np.outer(LOSSY_MULTIPLES, sample.x), -sampler.max_size, sampler.max_size)
            xs = xs[np.abs(xs).min(1, where=xs != 0, initial=np.inf) >= sampler.min_size]
            for x in xs[signature.inputs.contains(xs)] if len(xs) else ():
                if not runner.statistics.failure and (
                    failure := runner.probe_input(sample.bound, x, RunStatistics())
                ):
                    runner.statistics.record_failure(failure)
        if calibration.native:
            sampler = ValueSampler(signature.inputs, bound.example, constants, calibration.native.df_eps)
            native_count = min(
                max(int(NATIVE_FRACTION * count), min(count, FIRST_BLOCK_SIZE)), _get_max_batch_size(bound)
            )
            runner.check_native_precision(
                bound, sampler.draw_block(0, native_count, runner.make_rng(Stream.NATIVE))
            )
            yield

    def _draw_blocks(
        self, bound: BoundFunction, sampler: ValueSampler, ordinary_count: int
    ) -> Iterator[tuple[bool, np.ndarray]]:
        """Blocks of inputs without end, each with whether they are ordinary."""
        runner, max_size, drawn = self.runner, _get_max_batch_size(bound), 0
        for start in range(0, ordinary_count, max_size):
            yield (
                True,
                sampler.draw_ordinary(
                    min(max_size, ordinary_count - start), runner.make_rng(Stream.SEARCH, 0, start)
                ),
            )
        while True:
            size = min(
                FIRST_BLOCK_SIZE if not drawn else runner.config.max_examples - runner.statistics.tried,
                max_size,
            )
            yield False, sampler.draw_block(drawn, max(size, 1), runner.make_rng(Stream.SEARCH, 1, drawn))
            calibration = runner.get_calibration(bound)
            if not drawn and calibration.sample and bound.example.size <= tolerances.LARGE_ENTRY_COUNT:
                branch_count = int(BRANCH_FRACTION * runner.config.max_examples)
                rng = runner.make_rng(Stream.BRANCHES)
                yield (
                    False,
                    sample_branches(calibration.sample, calibration.traces, sampler, branch_count, rng),
                )
            drawn += max(size, 1)

    def shrink(self, failure: Failure) -> Failure:
        runner, sample = self.runner, failure.sample
        calibration = runner.get_calibration(sample.bound)
        # A rerun starts from the widened function and the first cotangent.
        bound = runner.draw_cotangent(BoundFunction(calibration.signature, sample.bound.args), 0)

        def confirm(x: np.ndarray) -> Failure | None:
            return runner.probe_input(bound, x, RunStatistics())

        if sample.bound.cotangent is not None and not np.array_equal(sample.bound.cotangent, bound.cotangent):  # type: ignore[arg-type]
            again = confirm(sample.x)
            if again is None or again.verdict != failure.verdict:
                bound = bound.with_cotangent(sample.bound.cotangent)
            else:
                failure = again
        if runner.config.max_examples == 1:
            return failure
        return shrink_failure(failure, confirm, runner.make_rng(Stream.SHRINKING))

    def encode_replay(self, failure: Failure) -> dict[str, Any] | None:
        x = failure.sample.x
        return {"x": x.tolist()} if x.size <= stored_inputs.MAX_ENTRY_COUNT else None

    def find_larger_failure(self, failure: Failure) -> None:
        return None


class StrategySearch:
    def __init__(self, runner: CheckRunner) -> None:
        from derivs.checker.sampling import strategies  # Hypothesis is slow to import.

        self.runner, self._strategies = runner, strategies
        self._groups: list[list[BoundFunction]] = []
        self._draw = (runner.config.max_examples, runner.config.seed)

    def run(self, replay: dict[str, Any] | None) -> Iterator[None]:
        runner, draws = self.runner, [self._draw]
        if replay and "call" in replay:
            yield from self._probe_calls([stored_inputs.decode_call(replay["call"])])
        elif replay and {"count", "seed"} <= replay.keys():
            draws.insert(0, (int(replay["count"]), int(replay["seed"])))
        for self._draw in dict.fromkeys(draws):
            # Drawing may take half of the time that is left, so that its inputs can still be probed.
            calls, is_complete = self._strategies.draw_calls(
                runner.problem.inputs, *self._draw, runner.budget.get_seconds_left() / 2
            )
            yield from self._probe_calls(calls)
            if not is_complete:
                raise BudgetExceeded

    def _probe_calls(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[None]:
        runner = self.runner
        by_signature: dict[Any, list[BoundFunction]] = defaultdict(list)
        last_error = None
        for index, call in enumerate(calls):
            try:
                bound = runner.bind(call)
                by_signature[bound.signature].append(runner.draw_cotangent(bound, index))
            except CalibrationError as error:
                last_error = error
                runner.statistics.record_input(None, [], is_ordinary=False)
        if last_error and not by_signature and len(calls) > 1:
            raise last_error
        self._groups = sorted(by_signature.values(), key=lambda group: group[0].example.size)
        for index, group in enumerate(self._groups):
            if len(calls) == 1:
                runner.probe_input(group[0], group[0].example)
                yield
                return
            inputs, rng = [(bound, bound.example) for bound in group], runner.make_rng(Stream.SEARCH, index)
            signature = group[0].signature
            # The last draws are the least degenerate, and stand in for inputs of the example's scale.
            count = len(inputs) if signature.is_16_bit else -(-ORDINARY_COUNT // len(self._groups))
            yield from _probe_in_batches(runner, inputs[:-count], rng)
            yield from _probe_in_batches(runner, inputs[-count:], rng, is_ordinary=True)
            for bound in group:
                runner.check_native_precision(bound, bound.example[None])
            yield

    def _probe_call(self, call: tuple[Any, ...]) -> Failure | None:
        try:
            bound = self.runner.bind(call)
        except CalibrationError:
            return None
        return self.runner.probe_input(bound, bound.example, RunStatistics())

    def shrink(self, failure: Failure) -> Failure:
        failures = [failure]
        results: dict[str, bool] = {}
        remaining = iter(range(MAX_SHRINK_COUNT))

        def fails(call: tuple[Any, ...]) -> bool:
            key = repr(reproducer.to_plain_data(call))
            if key not in results:
                is_exhausted = len(failures) > 1 and next(remaining, None) is None
                with isolate():  # again, since Hypothesis may call from another thread
                    found = None if is_exhausted else self._probe_call(call)
                results[key] = bool(found and found.verdict == failure.verdict)
                if found and results[key]:
                    failures.append(found)
            return results[key]

        with suppress(BudgetExceeded):
            self._strategies.shrink_call(self.runner.problem.inputs, *self._draw, fails)
        return failures[-1]

    def encode_replay(self, failure: Failure) -> dict[str, Any]:
        call = stored_inputs.encode_call(failure.sample.bound.args)
        return {"count": self._draw[0], "seed": self._draw[1]} if call is None else {"call": call}

    def find_larger_failure(self, failure: Failure) -> Failure | None:
        for bound in max(self._groups, key=lambda group: _rank_shapes(group[0]), default=[])[:5]:
            other = self.runner.probe_input(bound, bound.example, RunStatistics())
            if other and other.symptom == failure.symptom == "gap":
                return other
        return None


def _rank_shapes(bound: BoundFunction) -> tuple[bool, int, int]:
    """Greater for a call with several entries, and whose axis sizes differ enough to be told apart."""
    sizes = {n for leaf in trees.get_leaves(bound.args) for n in getattr(leaf, "shape", ()) if n > 1}
    return bound.example.size > 1, len(sizes), bound.example.size
