"""The variation "layouts": the same numbers with other strides must give the same derivative."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from derivs import trees
from derivs.checker.sampling import memory
from derivs.checker.sampling.calls import Argument
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.checker.varying.observation import Observation, Severity, get_severity
from derivs.checker.varying.passes import Passes
from derivs.checker.varying.probe import Probe

MAX_ARRAY_COUNT = 6  # Inputs, and outputs, whose strides are varied.
MAX_PLAIN_LAYOUT_COUNT = 2  # For each array of a plain pair, whose mismatches are only assumptions.


def search_layouts(passes: Passes) -> Iterator[Observation]:
    prober = passes.prober
    if prober.is_jax or (prober.is_opaque and not (prober.is_rule or prober.is_explicit)):
        return  # A JAX array has no strides, and the buffers that a plain pair allocates cannot be padded.
    x = passes.sample.x
    forward = passes.run_forward(x)
    value = passes.signature.flatten_value(forward.value)
    claim = passes.flatten_claim(passes.run_backward(forward))
    if passes.problem.form == "vjp":
        yield from _search_cotangent_layouts(passes, claim)
    arrays = [each for each in prober.call.arrays if memory.has_strides(each.value) and not each.is_fixed]
    for argument in arrays[:MAX_ARRAY_COUNT]:
        yield from _search_input_layouts(passes, argument, value, claim)


def _list_layouts(passes: Passes, array: Any) -> list[memory.Strides]:
    is_thorough = passes.prober.is_rule or passes.prober.is_explicit
    return memory.list_strides(array)[: None if is_thorough else MAX_PLAIN_LAYOUT_COUNT]


def _make_copiers(layout: memory.Strides) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Functions that copy an array into the layout, and into a contiguous array of the same numbers."""

    def copy_contiguous(array: Any) -> Any:
        return memory.pad_leaf(copy_strided(array), strides=memory.compute_contiguous_strides(array.shape))

    copy_strided = partial(memory.pad_leaf, strides=layout.values)
    return copy_strided, copy_contiguous


def _search_cotangent_layouts(passes: Passes, claim: np.ndarray) -> Iterator[Observation]:
    leaves = trees.flatten(passes.build_vector())[0]
    paths = [path for path, leaf in leaves.items() if memory.has_strides(leaf)]

    def compute_claim(path: trees.Path, copier: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
        fresh, build = trees.flatten(passes.build_vector())
        return passes.compute_claim(x, vector=build(list((fresh | {path: copier(fresh[path])}).values())))

    for path in paths[:MAX_ARRAY_COUNT]:
        name = "the cotangent" + (f" of output{trees.format_path(path[1:])}" if path[1:] else "")
        for layout in sorted(_list_layouts(passes, leaves[path]), key=lambda each: any(each.values)):
            strided, contiguous = (partial(compute_claim, path, copier) for copier in _make_copiers(layout))
            try:
                expected = contiguous(passes.sample.x) if 0 in layout.values else claim
                if not passes.differs(strided(passes.sample.x), expected, contiguous):
                    continue
                probe = passes.make_probe("layout", f"the gradient depends on the strides of {name}")
            except (UserCodeError, ContractViolation) as error:
                probe = passes.make_probe(
                    "layout", f"the backward pass fails for these strides of {name}", error
                )
            severity = get_severity(passes.prober.is_rule and probe.is_silent)
            trigger = f"{name} {layout.description}, with strides {layout.values}"
            yield Observation(
                probe,
                severity,
                f"{name} is contiguous",
                trigger,
                f"y = f(x); {layout.consumer}.backward()" if passes.problem.torch_rule else "",
            )
            if probe.is_silent or not passes.prober.is_rule:
                return


def _search_input_layouts(
    passes: Passes, argument: Argument, value: np.ndarray, claim: np.ndarray
) -> Iterator[Observation]:
    name = argument.name
    is_contiguous = memory.get_strides(argument.value) == memory.compute_contiguous_strides(argument.shape)
    assumption = f"{name} is contiguous" if is_contiguous else f"{name} has the example's strides"
    for layout in _list_layouts(passes, argument.value):
        is_expanded = 0 in layout.values
        if is_expanded and (layout.values[-1] == 0 or argument.is_index_array or not argument.domain.free):
            continue  # Repeated entries would break what the example's values guarantee.
        comparison = _compare_input_layout(passes, argument, layout, None if is_expanded else (value, claim))
        if comparison:
            trigger = f"{name} {layout.description}, with strides {layout.values}"
            composition = f"f({layout.producer}).sum().backward()" if passes.problem.torch_rule else ""
            yield Observation(*comparison, assumption, trigger, composition)


def _compare_input_layout(
    passes: Passes, argument: Argument, layout: memory.Strides, known: tuple[np.ndarray, np.ndarray] | None
) -> tuple[Probe, Severity] | None:
    """`known` are the value and the claim for a contiguous array, unless the layout changes the numbers."""
    signature, name, x = passes.signature, argument.name, passes.sample.x
    strided, contiguous = ({argument.path: copier} for copier in _make_copiers(layout))

    def sum_repeated_rows(claim: np.ndarray) -> np.ndarray:
        """Repeated rows tie, so only the sum of their gradients is determined."""
        for leaf in signature.inputs.leaves if passes.is_gradient and known is None else ():
            if passes.problem.get_argument_path(leaf.path) == argument.path:
                rows = leaf.take_stack(claim[None])
                rows[...] = rows.sum(1 + leaf.is_complex, keepdims=True)
        return claim

    def compute_value(x: np.ndarray) -> np.ndarray:
        return signature.flatten_value(passes.run_forward(x, contiguous).value)

    def compute_claim(x: np.ndarray) -> np.ndarray:
        return sum_repeated_rows(passes.compute_claim(x, contiguous))

    try:
        expected_value, expected_claim = known or (compute_value(x), compute_claim(x))
        forward = passes.run_forward(x, strided)
        actual_value = signature.flatten_value(forward.value)
    except (UserCodeError, ContractViolation):
        return None  # The forward pass rejects these strides.
    if passes.differs(actual_value, expected_value, compute_value, signature.outputs):
        return passes.make_probe("layout", f"the value depends on the strides of {name}"), Severity.ADVISORY
    try:
        actual_claim = sum_repeated_rows(passes.flatten_claim(passes.run_backward(forward)))
    except (UserCodeError, ContractViolation) as error:
        message = f"the derivative fails for these strides of {name}"
        return passes.make_probe("layout", message, error), Severity.MISMATCH
    if not passes.differs(actual_claim, expected_claim, compute_claim):
        return None
    message = f"the derivative depends on the strides of {name}, and the value does not"
    return passes.make_probe("layout", message), get_severity(passes.prober.is_rule)
