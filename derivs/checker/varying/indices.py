"""The variation "indices": special, dropped and repeated values in integer arrays, and empty groups."""

from collections.abc import Iterator

import numpy as np

from derivs.checker.sampling import indices
from derivs.checker.sampling.calls import Argument
from derivs.checker.varying.observation import Observation, Severity, get_severity, search_with_options
from derivs.checker.varying.probe import Probe, Status
from derivs.checker.varying.prober import Outputs, Prober, are_outputs_equal

MAX_ARRAY_COUNT = 4  # Index arrays that are varied, and integer arguments that are put into each.
MAX_INDEX = 2**24  # Larger integers are seeds or hashes.
LIBRARY_IGNORE_INDEX = -100  # The default of PyTorch's losses.
MIN_AXIS = -4  # A constant from here to -1 in the code is an axis, and a lower one may be a special index.


def search_indices(prober: Prober) -> Iterator[Observation]:
    yield from _search_arrays(prober)
    yield from search_with_options(prober, lambda: _search_arrays(prober))


def _search_arrays(prober: Prober) -> Iterator[Observation]:
    arrays = [each for each in prober.call.constants if each.is_index_array and each.shape]
    for argument in arrays[:MAX_ARRAY_COUNT]:
        if np.abs(argument.numbers.astype(float)).max() < MAX_INDEX:
            yield from IndexSearch(prober, argument).run()
    masks = [each for each in prober.call.constants if each.shape and _is_mask(each.numbers)]
    for argument in masks[:MAX_ARRAY_COUNT]:
        yield from _search_empty_rows(prober, argument)


class IndexSearch:
    def __init__(self, prober: Prober, argument: Argument) -> None:
        self.prober, self.argument, self.example, self.name = (
            prober,
            argument,
            argument.numbers,
            argument.name,
        )
        self.is_grouping = argument in prober.resizer.groupings

    def _build_args(self, array: np.ndarray) -> tuple[object, ...]:
        return self.prober.call.replace({self.argument: self.argument.convert(array)})

    def _probe(self, array: np.ndarray | None) -> Probe:
        is_new = array is not None and not np.array_equal(array, self.example)
        return self.prober.probe(self._build_args(array) if array is not None and is_new else None)

    def _evaluate_with(self, value: int, position: int) -> Outputs | None:
        array = self.example.astype(np.int64)
        array.flat[position] = value
        return self.prober.evaluate_forward(self._build_args(array))

    def run(self) -> Iterator[Observation]:
        prober, example, name = self.prober, self.example, self.name
        if prober.is_opaque and not (prober.is_rule or prober.is_explicit):
            return  # The integers may be sizes or strides, and a plain pair's own buffers cannot be padded.
        for array in indices.make_empty_groups(example, self.is_grouping):
            if (probe := self._probe(array)).has_failed:
                severity = get_severity(prober.is_rule and probe.is_silent)
                yield Observation(
                    probe, severity, f"no group in {name} is empty", f"a group in {name} is empty"
                )
                break
        if self.is_grouping:
            return
        yield from self._search_integer_arguments()
        labels = np.unique(example).tolist()
        is_binary = labels in ([0, 1], [-1, 1]) and not prober.is_opaque
        if is_binary and self._probe(indices.insert_index(example, 2)).is_silent:
            yield Observation(Probe(Status.MISMATCH), Severity.ADVISORY, f"{name} is {labels[0]} or 1", "")
        elif not prober.is_opaque:
            yield from self._search_negative_indices()
        if indices.DISTINCT.holds(example) or example.ndim > 1:
            yield from self._search_repetitions()
        if indices.SORTED.holds(example) and not prober.is_opaque:
            probe = self._probe(example[..., ::-1])
            if probe.has_failed:
                yield Observation(probe, Severity.MISMATCH, f"{name} is sorted", f"{name} is not sorted")
        if example.min() > 0 and not prober.is_explicit:
            probe = self._probe(indices.insert_index(example, 0))
            if probe.has_failed:
                yield Observation(probe, Severity.ADVISORY, f"{name} has no 0", "")

    def _search_repetitions(self) -> Iterator[Observation]:
        array, name = indices.repeat_index(self.example), self.name
        if not (probe := self._probe(array)).has_failed:
            return
        if self._leaves_output_empty(array):
            severity = get_severity(self.prober.is_rule and probe.is_silent)
            yield Observation(probe, severity, f"no group in {name} is empty", f"a group in {name} is empty")
        else:
            yield Observation(
                probe, Severity.MISMATCH, f"{name} has no repeated index", f"{name} repeats an index"
            )

    def _leaves_output_empty(self, repeated: np.ndarray) -> bool:
        """Whether the array holds the starts of groups, so that the first output row loses its members."""
        example = self.example
        if not (
            example.ndim == 1
            and example[0] == 0
            and indices.SORTED.holds(example)
            and example[-1] >= len(example)
        ):
            return False
        before, after = self.prober.example_outputs, self.prober.evaluate_forward(self._build_args(repeated))
        return any(
            new.ndim and len(new) in (len(example), len(example) - 1) and old[0].any() and not new[0].any()
            for old, new in zip(before or (), after or (), strict=False)
        )

    def _search_integer_arguments(self) -> Iterator[Observation]:
        prober, example, name = self.prober, self.example, self.name
        for integer in [each for each in prober.call.constants if each.is_integer][:MAX_ARRAY_COUNT]:
            value = int(integer.value)
            inserted = example if value in example else indices.insert_index(example, value)
            is_safe = not prober.is_on_accelerator or value < MIN_AXIS or 0 <= value <= example.max()
            if inserted is None or not (is_safe and prober.can_pad_index(value)):
                continue
            is_special = self._is_special(integer, inserted)
            if not (is_special or 0 <= value <= example.max()):
                continue
            arrays = [inserted, *(indices.spread_index(example, value) if is_special else ())]
            failed = next(
                ((array, probe) for array in arrays if (probe := self._probe(array)).has_failed), None
            )
            if failed:
                is_total = bool((failed[0] == value).all())
                condition = f"entry of {name} equals {integer.name}"
                assumption = f"{'not every' if is_total else 'no'} {condition}"
                severity = get_severity(prober.is_rule and failed[1].is_silent)
                yield Observation(
                    failed[1], severity, assumption, f"{'every' if is_total else 'an'} {condition}"
                )
            elif is_special and not 0 <= value <= example.max() and not prober.is_opaque:
                probe = prober.probe(prober.call.replace({integer: type(integer.value)(example.flat[0])}))
                if probe.has_failed:
                    condition = "a valid index"
                    yield Observation(
                        probe,
                        Severity.MISMATCH,
                        f"{integer.name} is not {condition}",
                        f"{integer.name} is {condition}",
                    )

    def _is_special(self, integer: Argument, inserted: np.ndarray) -> bool:
        """Whether the forward pass compares the indices with this argument, as with an `ignore_index`."""
        prober, value = self.prober, int(integer.value)
        if prober.is_opaque:  # A read at an index that is not special gives the padding, which is NaN.
            sizes = {
                size for each in (*prober.call.arrays, *(prober.example_outputs or ())) for size in each.shape
            }
            return value not in sizes and not (0 <= value <= self.example.max())
        other = next(n for n in range(value + 1, value + self.example.size + 2) if n not in self.example)

        def evaluate(array: np.ndarray, number: int) -> Outputs | None:
            changes = {self.argument: self.argument.convert(array), integer: type(integer.value)(number)}
            return prober.evaluate_forward(prober.call.replace(changes))

        def is_affected(array: np.ndarray) -> bool:
            outputs = evaluate(array, value)
            return outputs is not None and not are_outputs_equal(outputs, evaluate(array, other))

        ordinary = self.example[self.example != value]
        return (
            bool(ordinary.size)
            and not is_affected(np.where(self.example == value, ordinary[0], self.example))
            and is_affected(inserted)
        )

    def _search_negative_indices(self) -> Iterator[Observation]:
        prober, name = self.prober, self.name
        written = {
            each for each in prober.problem.reachable if type(each) is int and -MAX_INDEX < each < MIN_AXIS
        }
        for value in dict.fromkeys([-1, *sorted(written)[:2], LIBRARY_IGNORE_INDEX]):
            probe = self._probe(None if value in self.example else indices.insert_index(self.example, value))
            if not probe.is_silent:
                continue
            if (value == -1 or value in written) and self._is_dropped(value):
                trigger = f"{name} contains {value}, which the forward pass drops"
                yield Observation(
                    probe,
                    get_severity(prober.is_rule and self._is_deliberate(value)),
                    f"{name} has no {value}",
                    trigger,
                )
            else:
                yield Observation(
                    probe,
                    Severity.ADVISORY,
                    f"{name} has no {'negative entry' if value == -1 else value}",
                    "",
                )
            return

    def _is_deliberate(self, value: int) -> bool:
        """JAX drops indices by design. Other code that drops every unknown value merely compares them."""
        beyond = 2 * max(
            size
            for each in (*self.prober.call.arrays, *(self.prober.example_outputs or ()))
            for size in each.shape
        )
        beyond += int(self.example.max())
        return self.prober.is_jax or not are_outputs_equal(
            self._evaluate_with(value, 0), self._evaluate_with(beyond, 0)
        )

    def _is_dropped(self, value: int) -> bool:
        """Whether the forward pass neither wraps the index, nor clamps it, nor computes with it."""
        prober = self.prober
        sizes = {
            size for each in (*prober.call.arrays, *(prober.example_outputs or ())) for size in each.shape
        }
        sizes = {size for size in sizes if size > self.example.max()}

        def is_aliased(index: int) -> bool:
            """An alias counts only if it is in range, and so differs from an index beyond every axis."""
            outputs, beyond = self._evaluate_with(index, 0), self._evaluate_with(-2 * max(sizes) - 1, 0)
            aliases = [self._evaluate_with(index % size, 0) for size in sizes]
            wraps = not are_outputs_equal(outputs, beyond) and any(
                are_outputs_equal(outputs, each) for each in aliases
            )
            return wraps or are_outputs_equal(outputs, self._evaluate_with(0, 0))

        if not sizes or is_aliased(value):
            return False
        below = self._evaluate_with(value - 1, 0)
        return (
            below is None or are_outputs_equal(below, self._evaluate_with(value, 0)) or is_aliased(value - 1)
        )


def _is_mask(array: np.ndarray) -> bool:
    return array.dtype == bool or (
        array.dtype.kind == "f" and set(np.unique(array)) in ({0, 1}, {1}, {0, -np.inf})
    )


def _search_empty_rows(prober: Prober, mask: Argument) -> Iterator[Observation]:
    """A mask that excludes a whole row. Conventions differ there, so only a non-finite derivative counts."""
    for value in (0, -np.inf if np.isinf(mask.numbers).any() else 1):
        array = mask.numbers.copy()
        array[(0,) * (array.ndim - 1)] = value
        if np.array_equal(array, mask.numbers):
            continue
        probe = prober.probe(prober.call.replace({mask: mask.convert(array)}))
        if probe.status is Status.NON_FINITE:
            row = f"a row of {mask.name}" if array.ndim > 1 else mask.name
            condition = f"is all {array.flat[0].item()}"
            yield Observation(
                probe, get_severity(prober.is_rule), f"{row} never {condition}", f"{row} {condition}"
            )
