"""The variation "order": differentiate a rule's backward pass, as a gradient penalty or a Hessian does.

The backward pass, as a function of the input and the cotangent together, is checked like any other function.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivs import domains, trees
from derivs.checker.calling import compiling
from derivs.checker.calling.bound import BoundFunction, CallSignature
from derivs.checker.calling.budget import Budget
from derivs.checker.calling.layout import Layout
from derivs.checker.calling.problem import Problem
from derivs.checker.calling.sample import draw_cotangent, evaluate_sample
from derivs.checker.forms.leaves import SearchedLeaves
from derivs.checker.types import UserCodeError
from derivs.checker.varying.observation import Observation, Severity
from derivs.checker.varying.passes import Passes
from derivs.checker.varying.probe import Probe, screen_sample

LARGE_VALUE = 800.0  # exp overflows float64 at 710.

PullBack = Callable[[np.ndarray, np.ndarray], np.ndarray]


def search_order(passes: Passes) -> Iterator[Observation]:
    prober, sample = passes.prober, passes.sample
    if not prober.is_rule or sample.signature.is_16_bit or not sample.inputs.is_free:
        return
    pull_back = _make_torch_pull_back(passes) if passes.problem.torch_rule else _make_jax_pull_back(passes)
    composition = "jax.hessian(lambda x: f(x).sum())(x)"
    if passes.problem.torch_rule:
        composition = "torch.autograd.functional.hessian(lambda x: f(x).square().sum(), x)"
    for region, x in _list_inputs(passes).items():
        second = _probe_second_order(passes, pull_back, x)
        error = second and second.sample and second.sample.error
        if second and second.is_silent:
            probe = passes.make_probe("order", "the derivative of the backward pass is wrong")
            assumption = f"double backward is not correct{region}"
        elif isinstance(error, UserCodeError):
            probe = passes.make_probe("order", "the backward pass cannot be differentiated", error)
            assumption = f"double backward is not supported{region}"
        else:
            continue
        probe = replace(probe, args=sample.bound.build_counterexample(x))
        yield Observation(
            probe, Severity.MISMATCH, assumption, f"it is differentiated twice{region}", composition
        )
        return


def _list_inputs(passes: Passes) -> dict[str, np.ndarray]:
    """The call's input, and those at which the branches and the exponentials of a backward pass matter."""
    x, layout = passes.sample.x, passes.sample.inputs
    if passes.problem.inputs is not None or passes.prober.runner.config.max_examples == 1:
        return {"": x}
    is_first = np.isin(np.arange(x.size), [leaf.start for leaf in layout.leaves])
    inputs = {
        "": x,
        " where an entry is 0": np.where(is_first, 0.0, x),
        " at 0": np.zeros(x.size),
        " at large inputs": np.where(np.arange(x.size) == 0, LARGE_VALUE, x),
        " at large negative inputs": np.where(np.arange(x.size) == 0, -LARGE_VALUE, x),
    }
    return {region: each for region, each in inputs.items() if layout.contains(each[None])[0]}


def _probe_second_order(passes: Passes, pull_back: PullBack, x: np.ndarray) -> Probe | None:
    """The function is z -> product(x, vector), where z joins x and the tangent or cotangent."""
    sample, rng = passes.sample, passes.prober.rng
    bound, size = sample.bound, x.size
    z = np.concatenate([x, draw_cotangent(size, rng) if bound.cotangent is None else bound.cotangent])

    def compute_product(z: np.ndarray) -> np.ndarray:
        return bound.compute_product(z[:size], z[size:])

    product = np.zeros(sample.signature.outputs.size if bound.cotangent is None else size)
    problem = Problem(compute_product, pull_back, (z,), 0, None, None, "check_vjp", (), form="vjp")
    outputs = Layout.from_arrays([("product", (), product, domains.reals)])
    eps = sample.signature.df_eps
    signature = CallSignature(
        problem,
        Budget(),
        problem.make_layout((z,)),
        compute_product,
        pull_back,
        True,
        outputs,
        product,
        eps,
        eps,
    )
    second = evaluate_sample(
        BoundFunction(signature, (z,)).with_cotangent(draw_cotangent(product.size, rng)), z
    )
    return None if second is None else screen_sample(second, rng)


def _make_torch_pull_back(passes: Passes) -> PullBack:
    from derivs.checker.varying.torch_passes import compute_second_vjp

    bound, size = passes.sample.bound, passes.sample.x.size

    def pull_back(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        *args, cotangent = bound.build_df_args(z[:size], z[size:])
        with passes.prober.pad_allocations():
            for_x, for_cotangent = compute_second_vjp(
                passes.problem, args, cotangent, bound.build_args(weights)
            )
        return np.concatenate(
            [bound.convert_to_matrix(for_x)[0], passes.signature.flatten_value(for_cotangent)]
        )

    return pull_back


def _make_jax_pull_back(passes: Passes) -> PullBack:
    problem, signature, bound = passes.problem, passes.signature, passes.sample.bound
    size, is_vjp = passes.sample.x.size, problem.form == "vjp"
    *args, vector = bound.build_df_args(passes.sample.x, None if is_vjp else passes.sample.x)
    searched, (vector_leaves, build_vector) = SearchedLeaves(problem, args), trees.flatten(vector)
    vector_layout = signature.outputs if is_vjp else signature.inputs
    product_layout = signature.inputs if is_vjp else signature.outputs

    def split(layout: Layout, flat: Any, templates: list[Any]) -> list[Any]:
        return [
            part.astype(jnp.result_type(each))
            for part, each in zip(layout.split(flat), templates, strict=True)
        ]

    def compute_product(z: Any) -> Any:
        paths = [leaf.path for leaf in vector_layout.leaves]
        parts = split(vector_layout, z[size:], [vector_leaves[path] for path in paths])
        traced_vector = build_vector(list((vector_leaves | dict(zip(paths, parts, strict=True))).values()))
        result = problem.df(
            *searched.build_args(split(signature.inputs, z[:size], searched.values)), traced_vector
        )[1]
        arrays = [
            (jnp.ravel(trees.fetch(result, leaf.path)), leaf.is_complex) for leaf in product_layout.leaves
        ]
        return jnp.concatenate(
            [part for y, is_complex in arrays for part in ((y.real, y.imag) if is_complex else (y,))]
        )

    def compute_vjp(z: Any, weights: Any) -> Any:
        product, pull_back = jax.vjp(compute_product, jnp.asarray(z))
        return pull_back(weights.astype(product.dtype))[0]

    example = [np.zeros(size + vector_layout.size), np.zeros(product_layout.size)]
    function = compiling.compile_function(signature, compute_vjp, example, np.inf) or compute_vjp

    def pull_back(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(signature.call(function, (z, weights), is_counted=False), float)
        except UserCodeError as error:
            raise error.__cause__ or error from None

    return pull_back
