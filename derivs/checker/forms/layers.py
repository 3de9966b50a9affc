"""Layers: `forward -> (output, cache)` with `backward(cotangent, cache)`, or an object with such methods."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from derivs import trees
from derivs.checker.calling.bound import copy_leaf
from derivs.checker.calling.problem import Problem, get_parameter_names
from derivs.checker.forms import plain
from derivs.checker.frontends import is_inexact
from derivs.errors import InputError

GRADIENT_NAMES = ("d{}", "d_{}", "grad_{}", "grad{}", "{}_grad", "{}_gradient", "{}")
PARAMETER_CONTAINERS = {"params": "grads", "parameters": "gradients"}  # with those of their gradients


def is_layer(value: Any) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("forward", "backward"))


def split_layer_call(forward: Any, rest: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The layer or its two functions, and the example's arguments."""
    if is_layer(forward):
        return (forward,), rest
    if not rest:
        raise InputError("give forward and backward functions, or an object that has them as methods")
    return (forward, rest[0]), rest[1:]


def get_forward(given: Sequence[Any]) -> Any:
    return given[0].forward if len(given) == 1 else given[0]


def adapt_layer(problem: Problem) -> Problem:
    """Which gradients the layer has is known only once it has run, so the rest waits for the check."""
    return replace(problem, complete=_complete_layer)


class Layer:
    """Each call runs on a fresh copy of a layer object, so its caches and gradients never accumulate."""

    def __init__(self, problem: Problem) -> None:
        given = problem.given
        owner = getattr(given[0], "__self__", None)
        has_owner = inspect.ismethod(given[0]) and owner is getattr(given[-1], "__self__", None)
        self.problem, self.instance = problem, given[0] if len(given) == 1 else owner if has_owner else None
        self.method_names = (
            ("forward", "backward") if len(given) == 1 else [getattr(f, "__name__", "") for f in given]
        )
        backward = getattr(self.instance, self.method_names[1]) if self.instance else given[1]
        self.backward_arity = _count_required_parameters(backward)
        self.gradient_paths: dict[trees.Path, trees.Path] = {}  # in the instance, by those of its parameters

    def _split_args(self, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """A copy of the instance with the parameters in `args`, and the arguments of `forward`."""
        instance = copy.deepcopy(self.instance)
        if not self.gradient_paths:
            return instance, args
        for (name, *keys), value in zip(self.gradient_paths, args[-1].values(), strict=True):
            if keys:
                getattr(instance, name)[keys[0]] = value
            else:
                setattr(instance, name, value)
        return instance, args[:-1]

    def _run_forward(self, instance: Any, args: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
        """The output, and the cache if `backward` takes one."""
        result = (getattr(instance, self.method_names[0]) if instance else self.problem.given[0])(*args)
        if self.backward_arity < 2:
            return result, ()
        if not (isinstance(result, tuple | list) and len(result) == self.backward_arity):
            raise InputError(
                f"backward takes {self.backward_arity} arguments, so forward must return "
                f"({'output, ' * (self.backward_arity - 1)}cache). It returned a {type(result).__name__}"
            )
        return result[0] if len(result) == 2 else tuple(result[:-1]), (result[-1],)

    def compute_value(self, *args: Any) -> Any:
        return self._run_forward(*self._split_args(args))[0]

    def run_passes(self, args: Sequence[Any], cotangent: Any = None) -> tuple[Any, Any, dict[int, Any]]:
        """The instance afterwards, the output, and the gradients by position. The cotangent is optional."""
        instance, inputs = self._split_args(args)
        output, cache = self._run_forward(instance, inputs)
        value = trees.map_leaves(copy_leaf, output)  # `backward` may overwrite the output
        cotangent = trees.map_leaves(copy_leaf, output) if cotangent is None else cotangent
        backward = getattr(instance, self.method_names[1]) if instance else self.problem.given[1]
        if self.backward_arity == 0:  # a loss, whose cotangent is taken to be 1
            result = trees.map_leaves(lambda leaf: leaf if leaf is None else leaf * cotangent, backward())
        else:
            result = backward(*(cotangent if self.backward_arity > 2 else [cotangent]), *cache)
        gradients = self._assign_positions(result, inputs)
        if self.gradient_paths:
            paths = zip(args[-1], self.gradient_paths.values(), strict=True)
            gradients[len(inputs)] = {name: trees.fetch(vars(instance), path) for name, path in paths}
        return instance, value, gradients

    def _assign_positions(self, result: Any, args: Sequence[Any]) -> dict[int, Any]:
        """Gradients follow the order of the arguments that hold floats, or are keyed by their names."""
        positions = [i for i, arg in enumerate(args) if any(map(is_inexact, trees.get_leaves(arg)))] or [0]
        if isinstance(result, dict):
            keys = {i: _find_gradient_name(self.problem.get_argument_name(i), result) for i in positions}
            if any(keys.values()):
                return {position: result[key] for position, key in keys.items() if key}
        is_sequence = isinstance(args[positions[0]], tuple | list) and len(positions) == 1
        if not isinstance(result, tuple | list) or is_sequence or trees.is_number_list(result):
            result = (result,)
        positions = list(range(len(args))) if len(result) > len(positions) else positions
        return {i: gradient for i, gradient in zip(positions, result, strict=False) if gradient is not None}

    def find_parameters(self, after: Any) -> dict[str, Any]:
        """The instance's arrays for which it holds a gradient `after` a backward pass, by name."""
        before, state, parameters = vars(self.instance), vars(after), {}
        candidates: list[tuple[trees.Path, trees.Path]] = [
            ((name,), (_find_gradient_name(name, state.keys() - {name}),)) for name in before
        ]
        for name, other in PARAMETER_CONTAINERS.items():
            if type(before.get(name)) in (dict, list) and type(state.get(other)) in (dict, list):
                for key in before[name] if type(before[name]) is dict else range(len(before[name])):
                    found = _find_gradient_name(key, state[other]) if isinstance(key, str) else key
                    candidates.append(((name, key), (other, found)))
        for path, gradient_path in candidates:
            try:
                value, gradient = trees.fetch(before, path), trees.fetch(state, gradient_path)
            except LookupError:
                continue
            # An array that the forward pass replaces is a cached input, and not a parameter.
            is_array = hasattr(value, "shape") and is_inexact(value) and hasattr(gradient, "shape")
            if (
                is_array
                and trees.fetch(state, path) is not gradient
                and self._is_kept(value, trees.fetch(state, path))
            ):
                self.gradient_paths[path] = gradient_path
                parameters[str(path[-1])] = value
        return parameters

    @staticmethod
    def _is_kept(before: Any, after: Any) -> bool:
        return getattr(after, "shape", None) == before.shape and bool((before == after).all())


def _find_gradient_name(name: str, keys: Any) -> str | None:
    return next((pattern.format(name) for pattern in GRADIENT_NAMES if pattern.format(name) in keys), None)


def _count_required_parameters(function: Any) -> int:
    names = get_parameter_names(function)
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return 2
    required = sum(parameters[name].default is inspect.Parameter.empty for name in names)
    has_variable_count = any(each.kind is each.VAR_POSITIONAL for each in parameters.values())
    return 2 if has_variable_count else max(required, min(len(names), 1))


def _complete_layer(problem: Problem) -> Problem:
    layer, args, wrt = Layer(problem), problem.args, problem.wrt
    changes: dict[str, Any] = {}
    if args and problem.is_wrt_default:
        try:
            after, _, gradients = layer.run_passes(trees.map_leaves(copy_leaf, args))
        except InputError:
            raise
        except Exception:  # The check itself reports where the layer raises.
            after, gradients = None, {}
        positions = [i for i in gradients if any(map(is_inexact, trees.get_leaves(args[i])))] or list(
            gradients
        )[:1]
        has_attributes = hasattr(after, "__dict__") and problem.inputs is None
        if has_attributes and (parameters := layer.find_parameters(after)):
            positions.append(len(args))
            names = [*map(problem.get_argument_name, range(len(args))), "parameters"]
            changes = {"args": (*args, parameters), "names": names, "hidden_arg_count": 1}
        wrt = tuple(positions) if len(positions) > 1 else positions[0] if positions else wrt

    def compute_vjp(*args: Any) -> tuple[Any, Any]:
        _, value, gradients = layer.run_passes(args[:-1], args[-1])
        return value, tuple(map(gradients.get, wrt)) if isinstance(wrt, tuple) else gradients.get(wrt)

    domain = problem.domain
    if isinstance(wrt, tuple) and problem.is_wrt_default and not isinstance(domain, dict | None):
        domain = {wrt[0]: domain}
    adapted = replace(
        problem,
        f=layer.compute_value,
        df=compute_vjp,
        wrt=wrt,
        domain=domain,
        df_returns_value=True,
        is_wrt_default=False,
        is_wrt_implied=problem.is_wrt_default,
        complete=None,
        **changes,
    )
    return plain.adapt_vjp(adapted)
