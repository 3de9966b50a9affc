"""Run a recorded call of a PyTorch rule again."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from derivs.auditing.replay import Replay, Selector, copy_to_numpy, select_floats
from derivs.auditing.torch_interception import StoredCall
from derivs.auditing.torch_storage import StoredTensor
from derivs.checker.calling.problem import get_parameter_names


class _DefineCotangent(torch.autograd.Function):
    """An identity that replaces an undefined cotangent with zeros."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> torch.Tensor:
        return cotangent


@dataclass
class TorchReplay(Replay):
    """`shared` holds the indices of the leaves that are the program's own tensors, and are held fixed."""

    autocast: dict[str, torch.dtype] = field(default_factory=dict)
    shared: set[int] = field(default_factory=set)

    def convert_array(self, value: np.ndarray, example: Any) -> Any:
        tensor = torch.as_tensor(np.array(value if example.is_complex() else value.real))
        return torch.empty_like(example).copy_(tensor).requires_grad_(example.requires_grad)

    def call_rule(self, leaves: list[Any]) -> list[Any]:
        def clone_leaf(index: int, leaf: Any) -> Any:
            """The rule may overwrite its arguments."""
            return leaf.clone() if torch.is_tensor(leaf) and index not in self.shared else leaf

        return self._call_function([clone_leaf(index, leaf) for index, leaf in enumerate(leaves)])

    def _call_function(self, leaves: list[Any]) -> list[Any]:
        args, kwargs = self.unflatten(leaves)
        function = self.function.apply if issubclass(type(self.function), type) else self.function
        with ExitStack() as stack:
            for device_type, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device_type, dtype, cache_enabled=False))
            return select_floats(pytree.tree_leaves(function(*args, **kwargs)))

    def compute_vjp(
        self, primals: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        inputs = self.convert_primals(primals)
        outputs = self.call_rule(self.replace_leaves(self.differentiated, inputs))
        pairs = zip(outputs, self.convert_arrays(cotangents, outputs), strict=True)
        tracked, vectors = zip(*((y, u.detach()) for y, u in pairs if y.requires_grad), strict=True)
        return list(map(copy_to_numpy, torch.autograd.grad(tracked, inputs, vectors, materialize_grads=True)))

    def make_adapter(self, indices: list[int], select_outputs: Selector) -> Any:
        def adapter(*arguments: Any) -> Any:
            leaves = self.replace_leaves(indices, arguments)
            if torch.is_grad_enabled():  # As in the program, the rule computes all its gradients together.
                for index in self.differentiated:
                    leaves[index].requires_grad_()
            return pytree.tree_map(_DefineCotangent.apply, select_outputs(self._call_function(leaves)))

        return self.name_adapter(adapter, indices)

    def get_adapter_indices(self) -> list[int]:
        passed = (isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in self.leaves)
        return [index for index, is_passed in enumerate(passed) if is_passed and index not in self.shared]

    def needs_adapter(self) -> bool:
        has_keywords = any(isinstance(argument, str) for argument, _ in self.paths)
        return bool(self.autocast or self.shared) or has_keywords or super().needs_adapter()


def load_replay(call: StoredCall) -> TorchReplay:
    entries, structure = pytree.tree_flatten_with_path(call.arguments)
    stored = [leaf for _, leaf in entries]
    leaves = [leaf.load_tensor() if isinstance(leaf, StoredTensor) else leaf for leaf in stored]
    for index in call.differentiated:
        leaves[index].requires_grad_()
    replay = TorchReplay(
        call.rule.name,
        call.function,
        _get_argument_names(call.function),
        leaves,
        [(_get_argument(path[1]), pytree.keystr(path[2:])) for path, _ in entries],
        structure.unflatten,
        list(call.differentiated),
        autocast=call.autocast,
    )
    if any(map(callable, leaves)):
        _share_parameters(replay, stored)
    return replay


def _get_argument(key: Any) -> int | str:
    return key.idx if isinstance(key, pytree.SequenceKey) else key.key


def _get_argument_names(function: Any) -> list[str]:
    if not isinstance(function, type):
        return [argument.name for argument in function._schema.arguments]
    cls: Any = function
    takes_context = cls.setup_context is torch.autograd.Function.setup_context
    return get_parameter_names(cls.forward)[int(takes_context) :]


def _share_parameters(replay: TorchReplay, stored: list[Any]) -> None:
    """Use the original of each tensor that the forward pass reads through a module or function.

    A checkpointing or adjoint rule receives these only so that autograd routes their gradients, and its
    output does not depend on a copy. `check_rule` can vary a parameter of a module among the arguments. Any
    other such tensor is held fixed.
    """
    modules = [leaf for leaf in replay.leaves if isinstance(leaf, torch.nn.Module)]
    parameters = {parameter for module in modules for parameter in module.parameters()}
    primals = replay.get_primals()
    outputs = replay.compute_outputs(primals)
    generator = np.random.default_rng(0)
    for position, index in enumerate(replay.differentiated):
        moved = list(primals)
        moved[position] = primals[position] + generator.standard_normal(primals[position].shape)
        try:
            if all(map(np.array_equal, outputs, replay.compute_outputs(moved))):
                replay.shared.add(index)
        except Exception:  # The forward pass has read the tensor, and rejected it.
            continue
    for index in sorted(replay.shared):
        original = stored[index].original()
        if original is not None and original.is_leaf:
            replay.leaves[index] = original
        if original in parameters:
            replay.shared.remove(index)
        else:
            replay.differentiated.remove(index)
    if replay.shared:
        names = ", ".join(map(replay.get_leaf_name, sorted(replay.shared)))
        replay.assumptions.append(f"the gradients for {names} are right: forward reads them indirectly")
