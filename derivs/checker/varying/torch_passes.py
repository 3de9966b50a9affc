"""A PyTorch rule's forward pass, with a graph that can be differentiated several times."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from derivs import trees
from derivs.checker.calling.problem import Problem
from derivs.checker.forms.leaves import SearchedLeaves
from derivs.checker.ir.torch_trace import copy_tensor
from derivs.checker.varying.passes import Copiers, ForwardPass


class _Copy(torch.autograd.Function):
    """A copy in any memory layout, whose backward pass is the identity."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, copier: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        return copier(x).detach()

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, None]:
        return cotangent, None


def _record_graph(
    problem: Problem, args: Sequence[Any], copiers: Copiers
) -> tuple[SearchedLeaves, list[Any], list[Any], Any]:
    """The searched leaves, the graph's leaves, the copies of those that the rule receives, and its value."""
    searched = SearchedLeaves(problem, problem.torch_rule.convert_args(args))
    leaves = [value.detach().requires_grad_() for value in searched.values]
    inputs = [
        _Copy.apply(leaf, copiers.get(path, copy_tensor))
        for path, leaf in zip(searched.paths, leaves, strict=True)
    ]
    by_path, build = trees.flatten(searched.build_args(inputs))
    constants = {
        path: copier(by_path[path]) for path, copier in copiers.items() if path not in searched.paths
    }
    return (
        searched,
        leaves,
        inputs,
        problem.torch_rule.call_with_graph(build(list((by_path | constants).values()))),
    )


def _pair_outputs(value: Any, cotangent: Any) -> tuple[list[Any], list[Any]]:
    pairs = zip(trees.get_leaves(value), trees.get_leaves(cotangent), strict=True)
    kept = [(y, u) for y, u in pairs if y is not None and y.requires_grad]
    return [y for y, _ in kept], [u for _, u in kept]


def record_forward(problem: Problem, args: Sequence[Any], copiers: Copiers) -> ForwardPass:
    searched, leaves, inputs, value = _record_graph(problem, args, copiers)

    def pull_back(cotangent: Any) -> Any:
        outputs, cotangents = _pair_outputs(value, cotangent)
        gradients = torch.autograd.grad(
            outputs, leaves, cotangents, retain_graph=True, materialize_grads=True
        )
        return searched.build_derivatives(gradients)

    def is_dirty(index: int) -> bool:
        return not inputs[index].grad_fn.name().startswith(_Copy.__name__)

    return ForwardPass(value, pull_back, inputs, is_dirty)


def has_custom_backward(value: Any) -> bool:
    """Whether the graph of a recorded value has a Function or a custom operator in it."""
    pending = [leaf.grad_fn for leaf in trees.get_leaves(value) if leaf is not None]
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    custom: list[Any] = [node for node in nodes if isinstance(node, BackwardCFunction)]
    return any(not node.name().startswith(_Copy.__name__) for node in custom)


def compute_second_vjp(
    problem: Problem, args: Sequence[Any], cotangent: Any, weights: Any
) -> tuple[Any, Any]:
    """The gradients of <weights, vjp(args, cotangent)> for the searched arguments and for the cotangent."""
    searched, leaves, _, value = _record_graph(problem, args, {})
    cotangent = trees.map_leaves(lambda u: u if u is None else u.detach().requires_grad_(), cotangent)
    cotangent_leaves, build_cotangent = trees.flatten(cotangent)
    outputs, cotangents = _pair_outputs(value, cotangent)
    gradients = torch.autograd.grad(outputs, leaves, cotangents, create_graph=True, materialize_grads=True)
    weight_leaves = SearchedLeaves(problem, problem.torch_rule.convert_args(weights)).values
    variables = leaves + [u for u in cotangent_leaves.values() if u is not None]
    roots, weight_leaves = _pair_outputs(list(gradients), [each.detach() for each in weight_leaves])
    if roots:  # `backward` raises for a once_differentiable rule, where `grad` would return zeros.
        torch.autograd.backward(roots, weight_leaves)
    second = iter([torch.zeros_like(each) if each.grad is None else each.grad for each in variables])
    for_inputs = searched.build_derivatives([next(second) for _ in leaves])
    return for_inputs, build_cotangent([u if u is None else next(second) for u in cotangent_leaves.values()])
