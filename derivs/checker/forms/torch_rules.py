"""Any PyTorch callable: the gradient that autograd computes for it, against its forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from derivs import trees
from derivs.checker.calling.bound import BoundFunction
from derivs.checker.calling.problem import Problem, Property, get_parameter_names
from derivs.checker.deciding.properties import SAME_FORWARD_VALUE
from derivs.checker.forms import plain
from derivs.checker.forms.leaves import SearchedLeaves
from derivs.checker.frontends import is_inexact, is_tensor, to_numpy
from derivs.checker.ir.torch_trace import copy_tensor

MAX_SEPARATE_COUNT = 8  # Leaves, or outputs, that are also differentiated alone.
Sides = tuple[np.ndarray, np.ndarray]


class _Alias(torch.autograd.Function):
    """A copy with the same strides, which a forward pass may overwrite."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return copy_tensor(x)

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> torch.Tensor:
        return cotangent


class _DropCotangent(torch.autograd.Function):
    """Its input receives an undefined cotangent."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> None:
        return None


class _Holder(torch.nn.Module):
    """Lets `functional_call` replace parameters for a whole forward and backward pass."""

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.held = torch.nn.ModuleList(modules)

    def forward(self, action: Callable[[], Any]) -> Any:
        return action()


def _copy_input(leaf: torch.Tensor) -> torch.Tensor:
    return leaf.clone() if leaf.is_contiguous() else _Alias.apply(leaf)


class TorchRule:
    """The callable as f and df. For a module, its parameters and buffers follow the user's arguments."""

    def __init__(self, problem: Problem) -> None:
        given: Any = problem.f
        self.function_class: Any = given if isinstance(given, type) else getattr(given, "__self__", None)
        if not (
            isinstance(self.function_class, type) and issubclass(self.function_class, torch.autograd.Function)
        ):
            self.function_class = None
        self.function: Any = self.function_class.apply if self.function_class else given
        self.module = given if isinstance(given, torch.nn.Module) else None
        self.problem = self._add_module_state(replace(problem, names=self._get_names(given)))
        # Without tensors in the example, its arrays stand for tensors.
        self._converts_arrays = not any(map(is_tensor, trees.get_leaves(problem.args)))
        self._output_paths: set[trees.Path] | None = None
        self._holder, self._aliases = self._find_aliases(problem.args)

    def _get_names(self, given: Any) -> list[str]:
        if self.function_class:
            takes_context = self.function_class.setup_context is torch.autograd.Function.setup_context
            return get_parameter_names(self.function_class.forward)[takes_context:]
        return get_parameter_names(self.module.forward if self.module else given)

    def _add_module_state(self, problem: Problem) -> Problem:
        if self.module is None or problem.inputs is not None:
            return problem
        state = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        parameters = {name: tensor for name, tensor in state.items() if tensor.requires_grad}
        constants = {name: tensor for name, tensor in state.items() if not tensor.requires_grad}
        count, wrt = len(problem.args), problem.wrt
        if problem.is_wrt_default and parameters:
            inputs = [
                i
                for i in problem.positions
                if i < count and any(map(is_inexact, trees.get_leaves(problem.args[i])))
            ]
            wrt = (*inputs, count)
        names = [*map(problem.get_argument_name, range(count)), "parameters", "buffers"]
        return replace(
            problem, args=(*problem.args, parameters, constants), wrt=wrt, names=names, hidden_arg_count=2
        )

    def _find_aliases(self, args: Sequence[Any]) -> tuple[_Holder, dict[str, trees.Path]]:
        """Parameters of the modules among the arguments that are also passed as arguments themselves."""
        leaves = trees.flatten(tuple(args))[0]
        holder = _Holder([leaf for leaf in leaves.values() if isinstance(leaf, torch.nn.Module)])
        paths = {id(leaf): path for path, leaf in leaves.items() if is_tensor(leaf)}
        return holder, {
            name: paths[id(each)] for name, each in holder.named_parameters() if id(each) in paths
        }

    def convert_args(self, args: Sequence[Any]) -> list[Any]:
        def convert(position: int, arg: Any) -> Any:
            is_number = (
                isinstance(arg, np.ndarray | np.generic | float) and position in self.problem.positions
            )
            is_array = self._converts_arrays and isinstance(arg, np.ndarray)
            return torch.as_tensor(to_numpy(arg)) if is_number or is_array else arg

        return [convert(position, arg) for position, arg in enumerate(args)]

    def _run(self, args: Sequence[Any], finish: Callable[[Any], Any]) -> Any:
        """Call the function, and pass its differentiable outputs to `finish`."""

        def call_function() -> Any:
            if self.problem.hidden_arg_count:
                result = torch.func.functional_call(self.function, (args[-2], args[-1]), tuple(args[:-2]))
            else:
                result = self.function(*args)
            return finish(result)

        if not self._aliases:
            return call_function()
        replaced = {name: trees.fetch(tuple(args), path) for name, path in self._aliases.items()}
        return torch.func.functional_call(self._holder, replaced, (call_function,))

    def _record(
        self, args: Sequence[Any], finish: Callable[[Any, list[Any]], Any], only: int | None = None
    ) -> Any:
        """The forward pass, with every searched leaf requiring a gradient or with `only` one of them."""
        searched = SearchedLeaves(self.problem, self.convert_args(args))
        leaves = [leaf.detach().requires_grad_(only in (None, i)) for i, leaf in enumerate(searched.values)]

        def select_outputs(result: Any) -> Any:
            if only is None:
                self._output_paths = _list_differentiable_paths(result)
            return finish(self._select_outputs(result), leaves)

        return searched, self._run(searched.build_args(list(map(_copy_input, leaves))), select_outputs)

    def _select_outputs(self, result: Any) -> Any:
        if is_tensor(result):
            return result
        leaves, build = trees.flatten(result)
        return build([leaf if path in (self._output_paths or ()) else None for path, leaf in leaves.items()])

    def forget_outputs(self) -> None:
        """Find the differentiable outputs anew at the next call, since another call may have others."""
        self._output_paths = None

    def call_with_graph(self, args: Sequence[Any]) -> Any:
        """The differentiable outputs, for arguments that are already part of a graph."""
        return self._run(args, self._select_outputs)

    def compute_value(self, *args: Any) -> Any:
        if self._output_paths is None:  # Only a recorded pass shows which outputs are differentiable.
            return self._record(args, lambda value, leaves: value)[1]
        with torch.no_grad():
            return self._run(self.convert_args(args), self._select_outputs)

    def compute_vjp(self, *args: Any, only: int | None = None, defined: Sequence[int] | None = None) -> Any:
        """With `defined`, only the outputs at these indices get a cotangent. The others' are undefined."""

        def pull_back(value: Any, leaves: list[Any]) -> Any:
            pairs = [
                (y, u)
                for y, u in zip(trees.get_leaves(value), trees.get_leaves(args[-1]), strict=True)
                if y is not None
            ]
            if defined is not None:
                pairs = [
                    (y if i in defined else _DropCotangent.apply(y), u) for i, (y, u) in enumerate(pairs)
                ]
            pairs = [(y, u) for y, u in pairs if y.requires_grad]
            if pairs:  # `backward` also supports reentrant checkpointing, which `grad` does not.
                torch.autograd.backward([y for y, _ in pairs], [u for _, u in pairs])
            return value, [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]

        searched, (value, gradients) = self._record(args[:-1], pull_back, only)
        return value, searched.build_derivatives(gradients)

    def compute_jvp(self, *args: Any) -> Any:
        searched = SearchedLeaves(self.problem, self.convert_args(args[:-1]))
        tangents = filter(is_inexact, trees.get_leaves(args[-1]))

        def get_tangent(output: Any) -> Any:
            primal, tangent = forward_ad.unpack_dual(output)
            return torch.zeros_like(primal) if tangent is None else tangent.clone()

        with forward_ad.dual_level():
            duals = [
                forward_ad.make_dual(x.detach(), torch.as_tensor(v).detach())
                for x, v in zip(searched.values, tangents, strict=True)
            ]
            return self._run(
                searched.build_args(duals),
                lambda result: trees.map_leaves(
                    lambda y: y if y is None else get_tangent(y), self._select_outputs(result)
                ),
            )

    def _call_vjp(
        self, bound: BoundFunction, x: np.ndarray, cotangent: np.ndarray | None = None, **options: Any
    ) -> np.ndarray:
        result = bound.signature.call(partial(self.compute_vjp, **options), bound.build_df_args(x, cotangent))
        return bound.convert_to_matrix(result[1])[0]

    def compare_single_leaves(self, bound: BoundFunction, x: np.ndarray, scale: float) -> Sides:
        leaves = bound.signature.inputs.leaves
        if len(leaves) == 1:
            return np.zeros(0), np.zeros(0)
        together = self._call_vjp(bound, x)
        alone = together.copy()
        for index, leaf in enumerate(leaves[:MAX_SEPARATE_COUNT]):
            alone[leaf.span] = self._call_vjp(bound, x, only=index)[leaf.span]
        return alone, together

    def compare_undefined_cotangents(self, bound: BoundFunction, x: np.ndarray, scale: float) -> Sides:
        outputs, cotangent = bound.signature.outputs.leaves, bound.cotangent
        assert cotangent is not None
        undefined, zeroed = [self._call_vjp(bound, x, defined=())], [np.zeros(x.size)]
        for index, output in enumerate(outputs[:MAX_SEPARATE_COUNT] if len(outputs) > 1 else ()):
            masked = np.zeros(cotangent.size)
            masked[output.span] = cotangent[output.span]
            undefined.append(self._call_vjp(bound, x, defined=[index]))
            zeroed.append(self._call_vjp(bound, x, masked))
        return np.concatenate(undefined), np.concatenate(zeroed)

    def compare_jvp(self, bound: BoundFunction, x: np.ndarray, scale: float) -> Sides:
        """<u, jvp(v)> and <vjp(u), v>, for a few tangents v."""
        signature, draws = bound.signature, np.random.default_rng(0).normal(size=(3, x.size))
        tangents = signature.inputs.project_tangents(np.tile(x, (len(draws), 1)), draws)
        tangents = np.array(list(map(bound.round_input, tangents)))
        results = (
            signature.call(self.compute_jvp, [*bound.build_args(x), bound.build_args.build_searched(v)])
            for v in tangents
        )
        forward = np.array([bound.reduce_outputs(signature.flatten_value(result))[0] for result in results])
        return forward, tangents @ self._call_vjp(bound, x)


def _list_differentiable_paths(result: Any) -> set[trees.Path]:
    floats = {
        path: leaf for path, leaf in trees.flatten(result)[0].items() if is_tensor(leaf) and is_inexact(leaf)
    }
    return {path for path, leaf in floats.items() if leaf.requires_grad} or set(floats)


def adapt_torch_rule(problem: Problem) -> Problem:
    rule = TorchRule(problem)
    properties = [
        SAME_FORWARD_VALUE,
        Property(
            "needs-grad",
            "a gradient changes when the others are not needed: see needs_input_grad",
            rule.compare_single_leaves,
        ),
        Property(
            "undefined-cotangent",
            "an undefined cotangent gives another gradient than a cotangent of zeros",
            rule.compare_undefined_cotangents,
            raises="the backward pass raises when an output's cotangent is undefined",
        ),
    ]
    if rule.function_class and rule.function_class.jvp is not torch.autograd.Function.jvp:
        properties.append(
            Property("jvp", "the jvp method disagrees with the backward pass", rule.compare_jvp)
        )
    reference = problem.reference
    if reference is not None:
        reference = partial(_call_reference, rule, reference)
    adapted = replace(
        rule.problem,
        f=rule.compute_value,
        df=rule.compute_vjp,
        properties=tuple(properties),
        df_returns_value=True,
        torch_rule=rule,
        reference=reference,
    )
    return plain.adapt_vjp(replace(adapted, is_wrt_default=False))


def _call_reference(rule: TorchRule, reference: Callable[..., Any], *args: Any) -> Any:
    """The reference of a module is a module with the same parameter names, or a function of its inputs."""
    args = tuple(rule.convert_args(args))
    if not rule.problem.hidden_arg_count:
        return rule._select_outputs(reference(*args))
    if isinstance(reference, torch.nn.Module):
        return rule._select_outputs(torch.func.functional_call(reference, (args[-2], args[-1]), args[:-2]))
    holder, state = (
        _Holder([rule.function]),
        {f"held.0.{name}": x for name, x in (args[-2] | args[-1]).items()},
    )
    return rule._select_outputs(torch.func.functional_call(holder, state, (partial(reference, *args[:-2]),)))
