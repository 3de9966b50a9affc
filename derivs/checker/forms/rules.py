"""The derivative rules of JAX and PyTorch as Problems. The rule is only ever the claim, never a reference."""

import sys
from collections.abc import Sequence
from typing import Any

import jax

from derivs import trees
from derivs.checker.calling.problem import Problem
from derivs.checker.forms import jax_rules
from derivs.checker.frontends import contains_jax_array, is_inexact, is_tensor
from derivs.errors import InputError


def choose_default_wrt(rule: Any, args: Sequence[Any]) -> tuple[int, ...]:
    """The tensors that require a gradient; or else the float arrays; or else all floats."""
    fixed = getattr(rule, "nondiff_argnums", ())
    floats = {
        position: list(filter(is_inexact, trees.get_leaves(arg)))
        for position, arg in enumerate(args)
        if position not in fixed
    }
    predicates = [
        lambda x: getattr(x, "requires_grad", False),
        is_tensor,
        lambda x: hasattr(x, "shape"),
        is_inexact,
    ]
    for is_chosen in predicates:
        if chosen := tuple(position for position, leaves in floats.items() if any(map(is_chosen, leaves))):
            return chosen
    return (next(iter(floats), 0),)


def adapt_rule(problem: Problem) -> Problem:
    rule, torch = problem.f, sys.modules.get("torch")
    if isinstance(rule, jax.custom_vjp | jax.custom_jvp):
        return jax_rules.adapt_jax_rule(problem)
    is_function_class = torch and isinstance(rule, type) and issubclass(rule, torch.autograd.Function)
    if torch and (
        is_function_class
        or isinstance(rule, torch.nn.Module)
        or problem.inputs is not None
        or any(map(is_tensor, trees.get_leaves(problem.args)))
    ):
        from derivs.checker.forms import torch_rules

        return torch_rules.adapt_torch_rule(problem)
    if contains_jax_array(problem.args):
        return jax_rules.adapt_jax_rule(problem)
    raise InputError(
        f"check_rule got a {type(rule).__name__} and no tensor or JAX array. It takes a jax.custom_vjp or "
        "jax.custom_jvp function, or any function of tensors or JAX arrays. For NumPy use check or check_vjp"
    )
