"""A JAX function with custom rules: the derivative that JAX computes, against the function's values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs import trees
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.problem import Function, Problem, Property, get_parameter_names
from derivs.checker.deciding.properties import SAME_FORWARD_VALUE
from derivs.checker.forms import plain
from derivs.checker.forms.leaves import SearchedLeaves
from derivs.checker.frontends import is_inexact


def _convert_args(args: Sequence[Any]) -> Any:
    return trees.map_leaves(
        lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, tuple(args)
    )


def _drop_integers(result: Any) -> Any:
    """Outputs such as indices have no derivative."""
    return trees.map_leaves(lambda leaf: leaf if _is_inexact_array(leaf) else None, result)


def _is_inexact_array(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact))


def adapt_jax_rule(problem: Problem) -> Problem:
    rule: Any = problem.f
    function = rule.fun if isinstance(rule, jax.custom_vjp | jax.custom_jvp) else rule

    def compute_value(*args: Any) -> Any:
        return _drop_integers(function(*_convert_args(args)))

    def compute_vjp(*args: Any, only: int | None = None) -> Any:
        """With `only`, the other searched leaves are constants, and get gradients of 0."""
        searched = SearchedLeaves(problem, _convert_args(args[:-1]))
        values = list(map(jnp.asarray, searched.values))
        indices = range(len(values)) if only is None else [only]

        def call_rule(*leaves: Any) -> Any:
            replaced = dict(zip(indices, leaves, strict=True))
            return _drop_integers(
                rule(*searched.build_args([replaced.get(i, x) for i, x in enumerate(values)]))
            )

        value, pull_back = jax.vjp(call_rule, *(values[i] for i in indices))
        # JAX pairs complex numbers without a conjugate, and derivs with one.
        cotangent = jax.tree.map(lambda y, u: _conjugate(jnp.asarray(u, y.dtype)), value, args[-1])
        gradients = dict(zip(indices, map(_conjugate, pull_back(cotangent)), strict=True))
        return value, searched.build_derivatives(
            [gradients[i] if i in gradients else jnp.zeros_like(x) for i, x in enumerate(values)]
        )

    def compute_jvp(*args: Any) -> Any:
        searched = SearchedLeaves(problem, _convert_args(args[:-1]))
        values = list(map(jnp.asarray, searched.values))
        tangents = filter(is_inexact, trees.get_leaves(args[-1]))
        return jax.jvp(
            lambda *leaves: _drop_integers(rule(*searched.build_args(leaves))),
            values,
            [jnp.asarray(tangent, x.dtype) for tangent, x in zip(tangents, values, strict=True)],
        )

    def compute_separately(
        bound: BoundFunction, x: np.ndarray, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the gradients with one leaf perturbed at a time, and with all of them."""
        signature, total = bound.signature, np.zeros(x.size)
        for index in range(len(signature.inputs.leaves)):
            _, gradients = signature.call(
                lambda *args, index=index: compute_vjp(*args, only=index), bound.build_df_args(x)
            )
            total += bound.convert_to_matrix(gradients)[0]
        return total, bound.compute_product(x, bound.cotangent)  # type: ignore[arg-type]

    properties = [SAME_FORWARD_VALUE]
    if getattr(rule, "symbolic_zeros", False) and isinstance(rule, jax.custom_vjp):
        properties.append(
            Property(
                "needs-grad",
                "a gradient changes when the other arguments are not perturbed",
                compute_separately,
            )
        )
    adapted = replace(
        problem,
        f=compute_value,
        properties=tuple(properties),
        names=get_parameter_names(function),
        df_returns_value=True,
    )
    if isinstance(rule, jax.custom_jvp):
        return plain.adapt_jvp(replace(adapted, df=compute_jvp))
    return plain.adapt_vjp(replace(adapted, df=compute_vjp))


def record_vjp(problem: Problem, args: Sequence[Any]) -> tuple[Any, Function]:
    """The rule's value, and its backward pass as a function of the cotangent."""
    searched = SearchedLeaves(problem, _convert_args(args))
    value, pull_back = jax.vjp(
        lambda *leaves: _drop_integers(problem.given[0](*searched.build_args(leaves))),
        *map(jnp.asarray, searched.values),
    )

    def run_backward(cotangent: Any) -> Any:
        cotangent = jax.tree.map(lambda y, u: _conjugate(jnp.asarray(u, y.dtype)), value, cotangent)
        return searched.build_derivatives(list(map(_conjugate, pull_back(cotangent))))

    return value, run_backward


def _conjugate(array: Any) -> Any:
    return jnp.conj(array) if jnp.iscomplexobj(array) else array
