"""Observe the calls of `jax.custom_vjp` and `jax.custom_jvp` functions.

Beside each call runs a probe: a `custom_jvp` function of the same arguments that has no output. JAX runs its
rule only where the call is differentiated, and tells it which arguments are. The call itself is unchanged.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from derivs.auditing.recorder import (
    MAX_COTANGENT_BYTES,
    CallKey,
    Cotangents,
    Recorder,
    UnrecordableError,
    make_call_key,
)
from derivs.auditing.rule import (
    Rule,
    describe_calling_function,
    find_user_function,
    get_qualified_name,
    is_called_by_checker,
)


@dataclass(frozen=True)
class TracedCall:
    """A call without its tracers: `leaves` has None at `traced`, and `key_types` the PRNG of each."""

    rule: Rule
    function: Any
    structure: Any
    leaves: list[Any]
    traced: list[int]
    key_types: list[Any]
    caller: str
    uses_x64: bool
    cotangents: Cotangents = field(default_factory=dict)


def install_interception(stack: ExitStack, recorder: Recorder) -> None:
    observer = _Observer(recorder)
    jax.clear_caches()  # Functions that were traced earlier would hide their rules.
    stack.callback(observer.remove_probes)
    for rule_class in (jax.custom_vjp, jax.custom_jvp):
        stack.enter_context(patch.object(rule_class, "__call__", observer.wrap_call(rule_class.__call__)))


def identify_function(function: Any) -> Rule | None:
    """None for a rule of JAX's own."""
    # With `jax.custom_gradient`, only `fwd` leads to the user's code.
    is_reverse = isinstance(function, jax.custom_vjp)
    derivative = find_user_function((function.bwd, function.fwd) if is_reverse else function.jvp)
    if derivative is None:
        return None
    return Rule.from_function(get_qualified_name(find_user_function(function.fun) or derivative), derivative)


class _Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._has_probes = False

    def remove_probes(self) -> None:
        if self._has_probes:
            jax.effects_barrier()
            jax.clear_caches()

    def wrap_call(self, call_rule: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_observe(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = call_rule(function, *args, **kwargs)
            call = self._probe_call(function, args, kwargs)
            if call and isinstance(function, jax.custom_vjp):
                return _track_outputs(result, call.cotangents)
            return result

        return call_and_observe

    def _probe_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedCall | None:
        rule = identify_function(function) if self._recorder.is_open else None
        if rule is None or is_called_by_checker():
            return None
        leaves, structure = jax.tree.flatten((_bind_arguments(function.fun, args, kwargs), {}))
        traced = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
        tracers = [leaves[index] for index in traced]
        if not tracers:
            return None
        caller = describe_calling_function()
        if any(isinstance(tracer, jax.Ref) for tracer in tracers):
            self._recorder.register_rule(rule, caller, "it received a jax.Ref")
            return None
        call = TracedCall(
            rule,
            function,
            structure,
            [None if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves],
            traced,
            [jax.random.key_impl(tracer) if _is_key(tracer) else None for tracer in tracers],
            caller,
            jax.enable_x64.value,
        )
        probe = jax.custom_jvp(lambda *arrays: ())
        probe.defjvp(partial(self._observe_derivative, call), symbolic_zeros=True)
        probe(*(jax.random.key_data(tracer) if _is_key(tracer) else tracer for tracer in tracers))
        self._has_probes = True
        return call

    def _observe_derivative(self, call: TracedCall, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        fixed = _get_fixed_indices(call)
        primals = list(map(jnp.asarray, primals))  # A primal may be a Python scalar.
        flags = [
            not isinstance(tangent, SymbolicZero)
            and _is_float(primal)
            and primal.size > 0
            and index not in fixed
            for index, primal, tangent in zip(call.traced, primals, tangents, strict=True)
        ]
        if any(flags) and self._recorder.is_open:
            self._recorder.register_rule(call.rule, call.caller)
            if not self._recorder.is_ignored(call.rule):
                arrays = [(x.dtype, x.shape, flag) for x, flag in zip(primals, flags, strict=True)]
                key = make_call_key(arrays, call.leaves)
                differentiated = [index for index, flag in zip(call.traced, flags, strict=True) if flag]
                is_due = partial(self._recorder.count_call, call.rule, key)
                _send_to_host(primals, is_due, partial(self._record_call, call, key, differentiated))
        return (), ()

    def _record_call(self, call: TracedCall, key: CallKey, differentiated: list[int], *values: Any) -> None:
        def copy_call() -> Callable[[], Any]:
            leaves = [np.array(leaf) if _is_plain_array(leaf) else leaf for leaf in call.leaves]
            for index, value in zip(call.traced, values, strict=True):
                leaves[index] = np.array(value)
            if any(np.isnan(leaves[index]).any() for index in differentiated):
                raise UnrecordableError("its arguments contained NaN")
            return lambda: import_module("derivs.auditing.jax_replay").load_replay(
                call, leaves, differentiated
            )

        if self._recorder.is_open:
            byte_count = sum(leaf.nbytes for leaf in (*values, *filter(_is_plain_array, call.leaves)))
            self._recorder.record_call(call.rule, key, call.caller, byte_count, copy_call, call.cotangents)


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _is_plain_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray) and not _is_key(leaf)


def _bind_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """All arguments by position, defaults included, as JAX passes them to the rule."""
    if isinstance(function, partial):
        return args
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args


def _get_fixed_indices(call: TracedCall) -> set[int]:
    """The indices of the leaves in `nondiff_argnums`."""
    indices = call.structure.unflatten(range(len(call.leaves)))[0] if call.function.nondiff_argnums else ()
    return set(jax.tree.leaves([indices[position] for position in call.function.nondiff_argnums]))


def _send_to_host(arrays: Sequence[Any], is_due: Callable[[], bool], receive: Callable[..., None]) -> None:
    """Each time that the program reaches this point and `is_due()`, call `receive` with the values."""
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        if is_due():
            receive(*arrays)
        return

    @jax.custom_batching.custom_vmap
    def send(*values: Any) -> tuple[()]:
        # The first callback has no operands, so that most steps transfer nothing from the device.
        should_send = jax.pure_callback(lambda: np.bool_(is_due()), jax.ShapeDtypeStruct((), bool))
        jax.lax.cond(should_send, lambda: jax.debug.callback(receive, *values), lambda: None)
        return ()

    @send.def_vmap
    def send_first(batch_size: int, are_batched: list[bool], *values: Any) -> Any:
        """By default, `jax.debug.callback` is unrolled over the batch."""
        if batch_size:
            first = [x[0] if is_batched else x for x, is_batched in zip(values, are_batched, strict=True)]
            _send_to_host(first, is_due, receive)
        return (), ()

    send(*jax.lax.stop_gradient(list(arrays)))


def _track_outputs(result: Any, cotangents: Cotangents) -> Any:
    """The result, through an identity that stores the cotangent of each float output that has one."""
    leaves, structure = jax.tree.flatten(result)
    indices = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array) and _is_float(leaf)]
    if len(indices) < 2:
        return result

    def observe_cotangents(_: None, received: tuple[Any, ...]) -> tuple[Any, ...]:
        for index, cotangent in enumerate(received):
            if not isinstance(cotangent, SymbolicZero):
                is_kept = (
                    not isinstance(cotangent, jax.core.Tracer)
                    and jnp.asarray(cotangent).nbytes <= MAX_COTANGENT_BYTES
                )
                cotangents[index] = np.array(cotangent) if is_kept else None
        return received

    identity = jax.custom_vjp(lambda *outputs: outputs)
    identity.defvjp(lambda *outputs: (tuple(y.value for y in outputs), None), observe_cotangents, True)
    for index, output in zip(indices, identity(*(leaves[index] for index in indices)), strict=True):
        leaves[index] = output
    return jax.tree.unflatten(structure, leaves)
