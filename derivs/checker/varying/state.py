"""The variation "state": passes in the orders that real programs use, and arrays that they overwrite."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from derivs import trees
from derivs.checker import tolerances
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.frontends import get_eps, is_inexact, to_numpy
from derivs.checker.sampling import indices, options
from derivs.checker.sampling.calls import Argument
from derivs.checker.types import ContractViolation, UserCodeError
from derivs.checker.varying.observation import Observation, Severity, get_severity
from derivs.checker.varying.passes import ForwardPass, Passes

OTHER_INPUT_SHIFT = 0.25  # The second call's input differs by this fraction of a step length.


def search_state(passes: Passes) -> Iterator[Observation]:
    problem, prober = passes.problem, passes.prober
    if prober.is_jax and not (prober.is_rule and problem.form == "vjp"):
        return
    search = StateSearch(passes)
    if problem.torch_rule:
        yield from search.find_overwritten_arrays()
    if prober.is_rule or not problem.df_returns_value:
        yield from search.compare(
            search.interleave_forward_passes,
            "a second forward pass changes the derivative of the first. Is a result kept outside the call?",
            "no other forward pass runs between a forward pass and its backward pass",
            "another forward pass runs before the backward pass",
            "y = f(x) + f(other_x); y.sum().backward()"
            if problem.torch_rule
            else "f(x); f(other_x); then the derivative at x",
        )
    if prober.is_rule:
        yield from search.compare(
            search.repeat_backward_pass,
            "a second backward pass gives another gradient than the first. Does it overwrite a saved array?",
            "backward runs once for each forward pass",
            "backward runs twice for one forward pass",
            "y = f(x).sum(); y.backward(retain_graph=True); y.backward()"
            if problem.torch_rule
            else "_, pull_back = jax.vjp(f, x); pull_back(u); pull_back(u)",
        )
    if not prober.is_jax:
        yield from search.compare(
            search.keep_result,
            "a later call overwrites the derivative that an earlier one returned",
            "each returned derivative is used before the next call",
            "a returned derivative is kept until after the next call",
            "first = the derivative at x; second = the derivative at other_x; first has changed",
            may_be_fault=False,
        )


def _copy_numbers(tree: Any) -> list[np.ndarray]:
    return [to_numpy(leaf).copy() for leaf in trees.get_leaves(tree) if is_inexact(leaf)]


def _is_changed(tree: Any, copies: list[np.ndarray]) -> bool:
    pairs = zip(_copy_numbers(tree), copies, strict=True)
    # A reversible layer restores its input up to rounding.
    return not all(
        np.allclose(new, old, rtol=0, atol=_get_rounding(old), equal_nan=True) for new, old in pairs
    )


def _get_rounding(array: np.ndarray) -> float:
    return tolerances.CLAIM_ROUNDING_ULPS * get_eps(array) * float(np.abs(array).max(initial=0.0))


class StateSearch:
    def __init__(self, passes: Passes) -> None:
        self.passes, self.sample, self.prober = passes, passes.sample, passes.prober
        self.claim = passes.compute_claim(self.sample.x)
        step = OTHER_INPUT_SHIFT * self.sample.draw_direction(self.prober.rng)
        step *= (
            np.minimum(np.abs(self.sample.x), 1) if self.sample.inputs.is_free and self.sample.x.all() else 1
        )
        self.other_x = self.sample.inputs.fold((self.sample.x + step)[None])[0]

    def compare(
        self,
        compute_claim: Callable[[], np.ndarray],
        message: str,
        assumption: str,
        trigger: str,
        composition: str,
        may_be_fault: bool = True,
    ) -> Iterator[Observation]:
        """Compare the claim from a composition of passes with that from one forward and one backward pass."""
        passes = self.passes
        try:
            if not passes.differs(compute_claim(), self.claim, passes.compute_claim):
                return
            if passes.differs(passes.compute_claim(self.sample.x), self.claim, passes.compute_claim):
                self.claim = passes.compute_claim(self.sample.x)
                return  # The function itself has changed, as with a running statistic.
            probe = passes.make_probe("state", message)
        except (UserCodeError, ContractViolation) as error:
            probe = passes.make_probe("state", "the backward pass fails", error)
        severity = get_severity(may_be_fault and self.prober.is_rule and probe.is_silent)
        yield Observation(probe, severity, assumption, trigger, composition)

    def _vary_constant(self, argument: Argument) -> Any:
        number = options.get_float(argument)
        if options.is_flag(argument):
            return not argument.value
        if number is not None:
            return options.convert_number(argument, [*options.list_floats(number), number][0])
        if not argument.shape:
            return argument.value
        if not argument.is_index_array:
            return argument.convert(self.prober.resizer.draw_array(argument, argument.shape))
        is_ordered = indices.SORTED.holds(argument.numbers) and self.prober.is_opaque
        return (
            argument.value
            if is_ordered
            else argument.convert(indices.shuffle_indices(argument.numbers, self.prober.rng))
        )

    def _run_other_forward(self) -> ForwardPass | None:
        with suppress(UserCodeError):
            return self.passes.run_forward(self.other_x)
        return None

    def interleave_forward_passes(self) -> np.ndarray:
        """The later passes have other values, and then other constants too."""
        call, forward = self.prober.call, self.passes.run_forward(self.sample.x)
        self._run_other_forward()
        if call.constants and not self.prober.is_jax:
            args = call.replace({argument: self._vary_constant(argument) for argument in call.constants})
            with suppress(UserCodeError):
                self.passes.run_forward(self.other_x, bound=BoundFunction(self.sample.signature, args))
        return self.passes.flatten_claim(self.passes.run_backward(forward))

    def repeat_backward_pass(self) -> np.ndarray:
        passes = self.passes
        forward = passes.run_forward(self.sample.x)
        passes.run_backward(forward, passes.build_vector(-0.75))
        return passes.flatten_claim(passes.run_backward(forward))

    def keep_result(self) -> np.ndarray:
        passes = self.passes
        result = passes.run_backward(passes.run_forward(self.sample.x))
        if other := self._run_other_forward():
            with suppress(UserCodeError):
                passes.run_backward(other, passes.build_vector(-0.75))
        return passes.flatten_claim(result)

    def find_overwritten_arrays(self) -> Iterator[Observation]:
        """The caller's inputs, outputs and cotangents must keep their values, unless marked dirty."""
        passes, layout = self.passes, self.sample.inputs
        before = _copy_numbers(passes.problem.select_searched(self.sample.bound.build_args(self.sample.x)))
        forward, cotangent = passes.run_forward(self.sample.x), passes.build_vector()
        watched: dict[str, tuple[Any, str]] = {
            "the cotangent": (cotangent, "y = f(x) + other_branch(x); y.backward(u)  # both branches read u"),
            "the output": (forward.value, "y = f(x); y.backward(u); print(y)"),
        }
        for index, (leaf, array) in enumerate(zip(layout.leaves, forward.inputs, strict=True)):
            composition = f"x = z.exp(); f(x).sum().backward()  # x is {leaf.name}, which exp has saved"
            watched[leaf.name] = array, composition
            if _is_changed(array, before[index : index + 1]) and not forward.is_dirty(index):
                yield self._report_overwrite("forward", leaf.name, composition)
        copies = {name: _copy_numbers(array) for name, (array, _) in watched.items()}
        passes.run_backward(forward, cotangent)
        for name, (array, composition) in watched.items():
            if _is_changed(array, copies[name]):
                yield self._report_overwrite("backward", name, composition)

    def _report_overwrite(self, stage: str, name: str, composition: str) -> Observation:
        declaration = " without mark_dirty" if stage == "forward" else ""
        probe = self.passes.make_probe("state", f"the {stage} pass overwrites {name}{declaration}")
        return Observation(
            probe, Severity.FAULT, f"nothing else reads {name}", f"other code reads {name}", composition
        )
