"""A traced function as a flat list of JAX primitives, which any kind of arithmetic can run."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import jax
from jax.extend import core

Rule = Callable[[core.JaxprEqn], Callable[..., Any]]

_CALLS = {"jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"}
_JAX = os.path.dirname(jax.__file__) + os.sep


class Step(NamedTuple):
    eqn: core.JaxprEqn
    inputs: list[int]  # indices of slots
    outputs: list[int]


class Program:
    """Calls are inlined and `stop_gradient` is dropped, so what is left is the function's own arithmetic.

    That keeps a user's derivative rule from being its own reference. With `keep_library_rules`, JAX's own
    rules stay, since they are better behaved than the code that they wrap.
    """

    def __init__(self, traced: core.ClosedJaxpr, keep_library_rules: bool = False) -> None:
        self._keep = keep_library_rules
        self.slots: list[Any] = [None] * len(traced.jaxpr.invars)
        self.steps: list[Step] = []
        self.outputs = self._inline(traced, range(len(self.slots)))

    def _add_slot(self, value: Any = None) -> int:
        self.slots.append(value)
        return len(self.slots) - 1

    def _inline(self, traced: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = getattr(traced, "jaxpr", traced)
        slot_of = dict(zip(jaxpr.invars, inputs, strict=True))
        slot_of.update(zip(jaxpr.constvars, map(self._add_slot, getattr(traced, "consts", ())), strict=True))

        def read(atoms: Sequence[Any]) -> list[int]:
            return [self._add_slot(a.val) if isinstance(a, core.Literal) else slot_of[a] for a in atoms]

        for eqn in jaxpr.eqns:
            name, operands = eqn.primitive.name, read(eqn.invars)
            if name == "stop_gradient":
                results = operands
            elif name in _CALLS and not (self._keep and _is_library_rule(eqn)):
                results = self._inline(eqn.params.get("call_jaxpr") or eqn.params["jaxpr"], operands)
            else:
                results = [self._add_slot() for _ in eqn.outvars]
                self.steps.append(Step(eqn, operands, results))
            slot_of.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def compile(
        self,
        rule: Rule,
        lift: Callable[[Any], Any] = lambda value: value,
        outputs: Sequence[int] | None = None,
    ) -> Callable[..., list[Any]]:
        """The program as a function, with `rule` for each primitive and `lift` for each given value.

        It returns the slots at `outputs`, which default to the program's results.
        """
        returned = self.outputs if outputs is None else outputs
        steps = [(rule(eqn), ins, outs, eqn.primitive.multiple_results) for eqn, ins, outs in self.steps]
        constants = [value if value is None else lift(value) for value in self.slots]

        def run(*inputs: Any) -> list[Any]:
            slots = [*map(lift, inputs), *constants[len(inputs) :]]
            for apply, ins, outs, has_multiple_results in steps:
                result = apply(*[slots[i] for i in ins])
                if has_multiple_results:
                    for i, value in zip(outs, result, strict=True):
                        slots[i] = value
                else:
                    slots[outs[0]] = result
            return [slots[i] for i in returned]

        return run

    @cached_property
    def operation_count(self) -> int:
        """Roughly how many scalar operations one run takes."""
        return sum(_count_operations(eqn) for eqn, _, _ in self.steps)

    @cached_property
    def primitive_names(self) -> list[str]:
        """The name of every primitive used, those inside loops and branches too."""
        return [inner.primitive.name for eqn, _, _ in self.steps for inner in _walk_equations(eqn)]

    def hides_custom_rule(self) -> bool:
        """Whether a user's derivative rule sits where it could not be inlined, such as in a loop."""
        return any(
            (inner.primitive.name.startswith("custom_") and "call_jaxpr" in inner.params
            and not _is_library_rule(inner))
            or (inner.primitive.name == "stop_gradient" and not _is_library_rule(eqn))
            for eqn, _, _ in self.steps
            for inner in _walk_equations(eqn)
        )  # fmt: skip


def bind_primitive(eqn: core.JaxprEqn) -> Callable[..., Any]:
    """The rule that hands a primitive to JAX itself."""
    return lambda *operands: eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))


def _is_library_rule(eqn: core.JaxprEqn) -> bool:
    if eqn.primitive.name != "custom_jvp_call":
        return False
    return (eqn.params["call_jaxpr"].jaxpr.debug_info.func_filename or "").startswith(_JAX)


def _walk_equations(eqn: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    yield eqn
    for jaxpr in core.jaxprs_in_params(eqn.params):
        for inner in jaxpr.eqns:
            yield from _walk_equations(inner)


def get_shape(atom: Any) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def get_dtype(atom: Any) -> Any:
    return atom.aval.dtype


def _count_operations(eqn: core.JaxprEqn) -> int:
    size = max((prod(get_shape(atom)) for atom in (*eqn.invars, *eqn.outvars)), default=0)
    if eqn.primitive.name != "dot_general":
        return size
    summed = eqn.params["dimension_numbers"][0][0]
    return prod(get_shape(eqn.outvars[0])) * prod(get_shape(eqn.invars[0])[axis] for axis in summed)
