"""The variation "shapes": resize each dimension, name the sizes that fail, and shrink the failing call."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from derivs.checker.sampling import dimensions
from derivs.checker.sampling.calls import Argument, convert_arrays
from derivs.checker.sampling.dimensions import Dimension, Sizes
from derivs.checker.varying.accumulation import search_accumulation
from derivs.checker.varying.observation import Observation, Severity, get_severity, search_with_options
from derivs.checker.varying.probe import Probe, Status
from derivs.checker.varying.prober import Prober, are_outputs_equal
from derivs.checker.varying.size_patterns import describe_sizes

MAX_GROUP_COUNT = 6  # Distinct axis sizes that are varied.
MAX_DIMENSION_COUNT = 8
MAX_SCANNED_SIZE = 17  # After a fault, every size up to this is tried, which shows tiles of up to 16.
MAX_OPAQUE_RATIO = 4  # Opaque code may pack up to this many arrays into one axis, as an LSTM's gates are.


def search_shapes(prober: Prober) -> Iterator[Observation]:
    if prober.is_opaque and not (prober.is_rule or prober.is_explicit):
        return
    parents = find_dimensions(prober)
    is_thorough = (prober.is_rule or prober.is_explicit) and not prober.is_jax
    yield from ShapeSearch(prober, parents).run(is_thorough)
    if not prober.is_jax:
        yield from search_with_options(prober, lambda: ShapeSearch(prober, parents).run(is_thorough=False))
    if prober.is_rule and not (prober.is_opaque or prober.is_jax or prober.is_explicit):
        yield from _search_ranks(prober)
    if prober.is_rule and prober.is_native_16_bit:
        yield from search_accumulation(prober, list(parents))


def find_dimensions(prober: Prober) -> dict[Dimension, Dimension]:
    """Each dimension that the forward pass lets change, with the group of equal axes that it is part of."""
    call, parents = prober.call, dict[Dimension, Dimension]()
    groups = sorted(dimensions.group_axes(call), key=lambda group: (not group.is_differentiated, group.size))

    def is_accepted(dimension: Dimension) -> bool:
        sizes = {dimension: dimension.size + dimension.step}
        arrays = prober.resizer.draw_arrays(sizes)
        return arrays is not None and prober.accepts(prober.resizer.build_args(sizes, arrays))

    for group in groups[:MAX_GROUP_COUNT]:
        if prober.is_opaque:
            if any(group.axes[0] in dimension.axes for dimension in parents):
                continue
            related = [other for other in groups if other.size <= MAX_OPAQUE_RATIO * group.size]
            candidates = [dimensions.attach_counts(dimensions.merge_multiples(group, related), call)]
        else:
            merged = dimensions.merge_multiples(group, groups)
            pairs = [dimensions.merge_multiples(group, [other]) for other in groups]
            candidates = [group, dimensions.attach_counts(group, call), *pairs, merged]
        steps = (1, *dimensions.list_steps(group.size))
        stepped = (replace(each, step=step) for step, each in product(steps, dict.fromkeys(candidates)))
        whole = next(filter(is_accepted, stepped), None)
        parts = []
        if not prober.is_opaque:
            parts = dimensions.split_dimension(replace(group, step=whole.step if whole else 1), is_accepted)
        if whole and sum(len(part.axes) for part in parts) < len(group.axes):
            parts.append(whole)
        parents |= dict.fromkeys(parts, whole or group)
    if prober.is_rule and not prober.is_opaque:
        for dimension in [each for each in parents if len(each.axes) > 1 and each.size > 1]:
            # One axis may be a multiple of the others, as the query heads of grouped attention are.
            doubled = (
                Dimension((axis,), step=axis.size) for axis in dimension.axes[:2] if axis.argument.is_searched
            )
            parents |= dict.fromkeys(filter(is_accepted, doubled), dimension)
    return dict(list(parents.items())[:MAX_DIMENSION_COUNT])


class ShapeSearch:
    def __init__(self, prober: Prober, parents: dict[Dimension, Dimension]) -> None:
        self.prober, self.resizer, self.parents = prober, prober.resizer, parents
        self.dimensions = list(self.parents)
        self._reported_parents: set[Dimension] = set()
        self._probes: dict[tuple[tuple[Dimension, int], ...], tuple[Probe, dict[Argument, np.ndarray]]] = {}

    def run(self, is_thorough: bool) -> Iterator[Observation]:
        if self._passes_in_combination() if is_thorough else self._passes_jointly():
            return
        is_explained = False
        for dimension in self.dimensions:
            for observation in self.scan(dimension):
                is_explained = True
                yield observation
        combined = (dict(key) for key, (probe, _) in self._probes.items() if len(key) > 1 and probe.is_silent)
        if not is_explained and (sizes := next(combined, None)):
            yield self._describe_combination(sizes)

    def _describe_combination(self, sizes: dict[Dimension, int]) -> Observation:
        """A failure that needs several dimensions to change at once."""
        for dimension in list(sizes):
            fewer = {each: size for each, size in sizes.items() if each != dimension}
            sizes = fewer if fewer and self._probe(fewer).is_silent else sizes
        trigger = " and ".join(f"{dimension} is {size}" for dimension, size in sizes.items())
        is_fault = self.prober.is_rule and all(dimension.is_differentiated for dimension in sizes)
        assumption = " or ".join(f"{dimension} is not {size}" for dimension, size in sizes.items())
        observation = Observation(self._probe(sizes), get_severity(is_fault), assumption, trigger)
        return self._find_lost_structure(sizes) or observation

    def _probe(self, sizes: Sizes) -> Probe:
        key = tuple(sizes.items())
        if key not in self._probes:
            arrays = self.resizer.draw_arrays(sizes) if self._is_allowed(sizes) else None
            args = None if arrays is None else self.resizer.build_args(sizes, arrays)
            self._probes[key] = self.prober.probe(args), arrays or {}
        return self._probes[key][0]

    def _is_allowed(self, sizes: Sizes) -> bool:
        """Opaque code may have the example's sizes built in, so its arrays only grow."""
        call = self.prober.call
        if self.prober.is_opaque and any(size < dimension.size for dimension, size in sizes.items()):
            return False
        is_adjacent = all(size <= dimension.size + 2 * dimension.step for dimension, size in sizes.items())
        return is_adjacent or dimensions.count_entries(call, sizes) <= dimensions.MAX_RESIZED_ENTRY_COUNT

    def _list_disjoint(self, excluded: Iterable[Dimension] = ()) -> list[Dimension]:
        used, disjoint = {axis for dimension in excluded for axis in dimension.axes}, []
        for dimension in self.dimensions:
            if used.isdisjoint(dimension.axes):
                disjoint.append(dimension)
                used.update(dimension.axes)
        return disjoint

    def _passes_in_combination(self) -> bool:
        """Whether every listed size passes. Most sizes share a call with those of the other dimensions."""
        disjoint = self._list_disjoint()
        if len(disjoint) < 2:
            return False
        plans, shared = list[Sizes](), {}
        for dimension in self.dimensions:
            sizes = [size for size in self._list_sizes(dimension) if self._is_allowed({dimension: size})]
            # At size 1 many terms vanish, which would hide a fault of another dimension.
            alone = [size for size in sizes if size in (1, sizes[0]) or dimension not in disjoint]
            plans += [{dimension: size} for size in alone]
            shared[dimension] = [size for size in sizes if size not in alone]
        call_count = max(map(len, shared.values()))
        for index in range(call_count):
            # The lists are rotated, so that each dimension is at times the larger and at times the smaller.
            positions = {each: (index + 2 * offset) % call_count for offset, each in enumerate(disjoint)}
            sizes_by_dimension = {
                each: shared[each][n] for each, n in positions.items() if n < len(shared[each])
            }
            if self._probe(sizes_by_dimension).status in (Status.REJECTED, Status.UNDECIDED):
                plans += [{each: size} for each, size in sizes_by_dimension.items()]
            else:
                plans.append(sizes_by_dimension)
        return not any(self._probe(plan).has_failed for plan in plans)

    def _passes_jointly(self) -> bool:
        """Whether the claim passes with all dimensions resized at once, which needs few distinct shapes."""
        disjoint = self._list_disjoint()
        increments = [{each: 1 + index % 2 for index, each in enumerate(disjoint)}]
        if self.prober.is_rule or self.prober.is_explicit:
            increments.append(
                {each: -1 if index % 2 else each.size // each.step + 1 for index, each in enumerate(disjoint)}
            )
            increments.append(
                {each: each.size // each.step + 2 if index % 2 else -1 for index, each in enumerate(disjoint)}
            )
        plans = (
            {each: max(each.size + count * each.step, each.step) for each, count in increment.items()}
            for increment in increments
        )
        return not disjoint or all(self._probe(sizes).has_passed for sizes in plans)

    def _list_sizes(self, dimension: Dimension) -> list[int]:
        sizes = dimensions.list_sizes(dimension, self.prober.problem.reachable)
        if self.prober.is_jax:
            return sizes[:5] if self.prober.is_rule or self.prober.is_explicit else sizes[:1]
        return sizes if self.prober.is_rule or self.prober.is_explicit else sizes[:2]

    def scan(self, dimension: Dimension) -> Iterator[Observation]:
        prober = self.prober
        probes = {size: self._probe({dimension: size}) for size in self._list_sizes(dimension)}
        if not any(probe.has_failed for probe in probes.values()):
            return
        may_be_fault = prober.is_rule and any(probe.is_silent for probe in probes.values())
        if may_be_fault or (any(probe.has_passed for probe in probes.values()) and not prober.is_jax):
            probes |= self._scan_densely(dimension, probes)
        failed_sizes = sorted(
            (size for size in probes if probes[size].has_failed),
            key=lambda n: (not probes[n].is_silent, n == 1, n),
        )
        size = failed_sizes[0]
        probe = probes[size]
        if explanation := self._find_other_cause(dimension, size):
            yield explanation
            return
        passing = {dimension.size, *(size for size in probes if probes[size].has_passed)}
        failing = [each for each in failed_sizes if probes[each].is_silent == probe.is_silent]
        parent = self.parents[dimension]
        siblings = [axis for axis in parent.axes if axis not in dimension.axes]
        sibling = min(siblings, key=lambda axis: axis.position != dimension.axes[0].position, default=None)
        is_relative = bool(
            sibling and min(dimension.size, size) > 1 and self._probe({parent: size}).has_passed
        )
        if is_relative and not probe.is_silent:
            if parent in self._reported_parents:
                return  # The same relation, seen from its other side.
            self._reported_parents.add(parent)
        pattern = describe_sizes(passing, failing, {dimension.size: str(sibling)} if is_relative else {})
        has_other_pass = is_relative or bool(passing - {dimension.size})
        is_fault = probe.is_silent and (
            (prober.is_rule and dimension.is_differentiated and has_other_pass)
            or self._is_lost_factor(dimension)
        )
        if is_fault or prober.is_explicit:
            probe = self._shrink(dimension, size)
        assumption, trigger = f"{dimension} {pattern.passing}", f"{dimension} {pattern.failing}"
        yield Observation(probe, get_severity(is_fault), assumption, trigger)

    def _scan_densely(self, dimension: Dimension, known: dict[int, Probe]) -> dict[int, Probe]:
        """Every small size, and a bisection if only sizes above some threshold fail."""
        step, count = dimension.step, dimension.size // dimension.step
        counts = [4, -(-count // 2), count + 4, count + 8, 2 * count]
        if not self.prober.is_jax:
            counts += [*range(1, MAX_SCANNED_SIZE + 1), 3 * count, 3 * count + 1]
        probes = known | {step * n: self._probe({dimension: step * n}) for n in counts if n != count}
        low = max([dimension.size, *(size for size in probes if probes[size].has_passed)]) // step
        high = min(size for size in probes if probes[size].has_failed) // step
        while high - low > 1:
            middle = (low + high) // 2
            probes[step * middle] = probe = self._probe({dimension: step * middle})
            low, high = (low, middle) if probe.has_failed else (middle, high)
        return probes

    def _find_other_cause(self, dimension: Dimension, size: int) -> Observation | None:
        """An assumption about another argument, if that explains the failure at this size."""
        probe = self._probe({dimension: size})
        counted = dimensions.attach_counts(dimension, self.prober.call)
        if counted != dimension and self._probe({counted: size}).has_passed:
            relation = f"{counted.counts[0].name} equals {dimension}"
            return Observation(probe, Severity.ADVISORY, relation, "")
        return self._find_lost_structure({dimension: size})

    def _find_lost_structure(self, sizes: Sizes) -> Observation | None:
        probe, arrays = self._probes[tuple(sizes.items())]
        prober = self.prober
        if (
            probe.is_silent
            and prober.has_index_error(probe.args)
            and not prober.has_index_error(prober.call.args)
        ):
            return Observation(probe, Severity.ADVISORY, "no index is out of bounds", "")
        if probe.is_silent and any(
            self.resizer.loses_inseparable_structure(*item) for item in arrays.items()
        ):
            assumption = " and ".join(f"{dimension} is {dimension.size}" for dimension in sizes)
            return Observation(probe, Severity.ADVISORY, assumption, "")
        for argument, array in self.resizer.draw_controls(arrays) if probe.is_silent else ():
            if self.prober.probe(self.prober.call.replace({argument: argument.convert(array)})).has_failed:
                return Observation(probe, Severity.ADVISORY, "", "")  # Another variation names the structure.
        return None

    def _repeat_example(self, dimension: Dimension, count: int) -> tuple[object, ...]:
        """The call with each array repeated along its axes of this dimension."""
        shapes = dimensions.compute_shapes({dimension: count * dimension.size})
        arrays = {
            each: np.tile(each.numbers, np.floor_divide(shape, each.shape)) for each, shape in shapes.items()
        }
        return self.prober.call.replace(convert_arrays(arrays))

    def _is_averaged(self, dimension: Dimension) -> bool:
        repeated = self.prober.evaluate_forward(self._repeat_example(dimension, 2))
        return are_outputs_equal(repeated, self.prober.example_outputs)

    def _is_lost_factor(self, dimension: Dimension) -> bool:
        """Whether the axis has size 1, and the claim takes a sum over it for a mean, or a mean for a sum.

        If f averages over a longer axis too, then this one only makes a row or a column of a vector.
        """
        if dimension.size > 1:
            return False
        is_batch = self.prober.is_rule and all(axis.position == 0 for axis in dimension.axes)
        if not is_batch and any(self._is_averaged(other) for other in self.dimensions if other.size > 1):
            return False
        probe = self.prober.probe(self._repeat_example(dimension, 3))
        if not probe.is_silent:
            return False
        return probe.lacks_factor(3) or (not dimension.is_differentiated and self._is_averaged(dimension))

    def _shrink(self, dimension: Dimension, size: int) -> Probe:
        """The failing call with the other dimensions as small as they can be."""
        sizes, best = {dimension: size}, self._probe({dimension: size})
        for other in self._list_disjoint([dimension]):
            for smaller in (n * other.step for n in ((2,) if self.prober.is_jax else (1, 2, 3))):
                if smaller >= other.size or not self._probe({other: smaller}).has_passed:
                    continue
                probe = self._probe(sizes | {other: smaller})
                if probe.has_failed and probe.is_silent == best.is_silent:
                    sizes[other], best = smaller, probe
                    break
        return best


def _search_ranks(prober: Prober) -> Iterator[Observation]:
    """Give the first differentiated array a leading axis, with those of the same rank or leading size."""
    call = prober.call
    first = next((each for each in call.arrays if each.is_searched and not each.is_fixed), None)
    if first is None:
        return
    alike = [each for each in call.arrays if each.shape[0] == first.shape[0] and not each.is_fixed]
    for batched in dict.fromkeys(
        [tuple(each for each in alike if len(each.shape) == len(first.shape)), (first,)]
    ):
        arrays = {
            each: np.stack(
                [
                    each.numbers,
                    prober.resizer.draw_array(each, each.shape) if each.is_searched else each.numbers,
                ]
            )
            for each in batched
        }
        probe = prober.probe(call.replace(convert_arrays(arrays)))
        if probe.is_silent:
            yield Observation(probe, Severity.ADVISORY, f"{first.name}.ndim is {len(first.shape)}", "")
        if not probe.is_rejected:
            return
