"""Run a recorded call of a JAX rule again."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from derivs.auditing.jax_interception import TracedCall
from derivs.auditing.replay import Replay, Selector, copy_to_numpy, select_floats
from derivs.checker.calling.problem import get_parameter_names


@dataclass
class JaxReplay(Replay):
    uses_x64: bool = False

    @contextmanager
    def restore_settings(self) -> Iterator[None]:
        # JAX logs a traceback each time that a callback of the rule rejects a probed input.
        with (
            jax.enable_x64(self.uses_x64),
            patch.object(logging.getLogger("jax._src.callback"), "disabled", True),
        ):
            yield

    def complete_used_outputs(self, observed: set[int]) -> set[int]:
        """A `custom_jvp` rule receives no cotangents. It marks an auxiliary output by a tangent of zero."""
        if not isinstance(self.function, jax.custom_jvp):
            return observed
        primals, generator = self.get_primals(), np.random.default_rng(0)
        tangents = self.convert_primals([generator.standard_normal(primal.shape) for primal in primals])
        _, output_tangents = jax.jvp(self._call_with_primals, self.convert_primals(primals), tangents)
        return {index for index, tangent in enumerate(output_tangents) if tangent.any()}

    def _call_with_primals(self, *primals: Any) -> list[Any]:
        return self.call_rule(self.replace_leaves(self.differentiated, primals))

    def convert_array(self, value: np.ndarray, example: Any) -> Any:
        return jnp.asarray(value if jnp.iscomplexobj(example) else value.real, example.dtype)

    def call_rule(self, leaves: list[Any]) -> list[Any]:
        return select_floats(jax.tree.leaves(self.function(*self.unflatten(leaves)[0])))

    def compute_vjp(
        self, primals: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        outputs, pull_back = jax.vjp(self._call_with_primals, *self.convert_primals(primals))
        return list(map(copy_to_numpy, pull_back(self.convert_arrays(cotangents, outputs))))

    def make_adapter(self, indices: list[int], select_outputs: Selector) -> Any:
        def call_with_arrays(function: Any, *arrays: Any) -> Any:
            result = function(*self.unflatten(self.replace_leaves(indices, arrays))[0])
            return select_outputs(select_floats(jax.tree.leaves(result)))

        def call_plain(*arrays: Any) -> Any:
            return call_with_arrays(self.function.fun, *arrays)

        call_custom = partial(call_with_arrays, self.function)
        self.name_adapter(call_plain, indices)
        if isinstance(self.function, jax.custom_jvp):
            forward_adapter = jax.custom_jvp(call_plain)
            forward_adapter.defjvp(partial(jax.jvp, call_custom))
            return forward_adapter
        reverse_adapter = jax.custom_vjp(call_plain)
        reverse_adapter.defvjp(
            partial(jax.vjp, call_custom), lambda pull_back, cotangent: pull_back(cotangent)
        )
        return reverse_adapter

    def get_adapter_indices(self) -> list[int]:
        return self.differentiated  # An adapter would differentiate any other float argument too.


def load_replay(call: TracedCall, stored: list[Any], differentiated: list[int]) -> JaxReplay:
    leaves = list(stored)
    with jax.enable_x64(call.uses_x64):
        for index, (original, value) in enumerate(zip(call.leaves, stored, strict=True)):
            if isinstance(value, np.ndarray) and not isinstance(original, np.ndarray):
                leaves[index] = jnp.asarray(value)
        for index, key_type in zip(call.traced, call.key_types, strict=True):
            if key_type is not None:
                leaves[index] = jax.random.wrap_key_data(leaves[index], impl=key_type)
    entries = jax.tree.leaves_with_path(call.structure.unflatten(range(len(leaves))))
    return JaxReplay(
        call.rule.name,
        call.function,
        get_parameter_names(call.function.fun),
        leaves,
        [(path[1].idx, jax.tree_util.keystr(path[2:])) for path, _ in entries],
        call.structure.unflatten,
        list(differentiated),
        uses_x64=call.uses_x64,
    )
