"""Write values and functions down: as code to paste, abbreviated for reading, and as plain data."""

import ast
import inspect
import math
import re
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from derivs import trees
from derivs.checker.calling.problem import Problem, get_parameter_names
from derivs.checker.calling.user_state import get_outer_variables
from derivs.checker.frontends import is_tensor, to_numpy
from derivs.checker.frontends.numpy_frontend import is_table
from derivs.checker.types import RunConfig

MAX_NUMBER_COUNT = 300  # More than this make a line that nobody would paste.
MAX_INLINE_COUNT = 12  # Up to here an argument is spelled out, even if the caller has a name for it.


def find_name(target: Any, scope: Mapping[str, Any]) -> str | None:
    """How the caller would write it: a variable, or an attribute of one."""
    own = getattr(target, "__name__", "")
    if own in scope and scope[own] is target:
        return own
    if name := next((name for name, value in scope.items() if value is target and name.isidentifier()), None):
        return name
    for name, value in scope.items() if own.isidentifier() else ():
        if value is getattr(target, "__self__", scope) or (
            inspect.ismodule(value) and vars(value).get(own) is target
        ):
            return f"{name}.{own}"
    package, _, within = (getattr(target, "__module__", None) or "").partition(".")
    module = sys.modules.get(f"{package}.{within}")
    if module and scope.get(package) is sys.modules.get(package) and vars(module).get(own) is target:
        return f"{package}.{within}.{own}"
    return None


def get_label(function: Any, scope: Mapping[str, Any], default: str) -> str:
    """A short name for a headline."""
    owner = getattr(function, "__self__", None)
    own = getattr(function, "__name__", "")
    own = owner.__name__ if own == "apply" and isinstance(owner, type) else own
    return own if own.isidentifier() else find_name(function, scope) or default


def _write_function(function: Any, scope: Mapping[str, Any]) -> str | None:
    """Code for the function, if the caller can write it."""
    if function is True:
        return "True"
    if name := find_name(function, scope):
        return name
    if isinstance(function, partial) and (inner := _write_function(function.func, scope)):
        given = [("", value) for value in function.args] + [
            (f"{k}=", v) for k, v in function.keywords.items()
        ]
        spelled = [(key, _write_argument(value, scope)) for key, value in given]
        if all(text for _, text in spelled):
            maker = find_name(partial, scope) or "functools.partial"
            return f"{maker}({', '.join([inner, *(f'{key}{text}' for key, text in spelled)])})"
    return _write_lambda(function)


def _write_argument(value: Any, scope: Mapping[str, Any]) -> str | None:
    """Code for the value: its digits if they are few, or else the caller's name for it."""
    known = (
        find_name(value, scope) if _count_numbers(value) > MAX_INLINE_COUNT or not _is_data(value) else None
    )
    return known or (
        write_value(value) if _count_numbers(value) <= MAX_NUMBER_COUNT and _is_data(value) else None
    )


def _write_lambda(function: Any) -> str | None:
    if getattr(function, "__name__", "") != "<lambda>":
        return None
    try:
        module = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError, TypeError):
        return None
    ends = [(line, end) for _, line, _, end in function.__code__.co_positions() if line and end]
    last = max(ends, default=None)
    lambdas = (node for node in ast.walk(module) if isinstance(node, ast.Lambda))
    # Nested lambdas end at the same place.
    same_end = (node for node in lambdas if (node.body.end_lineno, node.body.end_col_offset) == last)
    names = get_parameter_names(function)
    found = next((node for node in same_end if [arg.arg for arg in node.args.args] == names), None)
    if found is None:
        return None
    # The numbers that it closes over, or took as defaults, have no names where the line is pasted.
    defaults = zip(found.args.defaults, function.__defaults__ or (), strict=True)
    found.args.defaults = [ast.Constant(v) if type(v) in (int, float) else node for node, v in defaults]
    for name, value in get_outer_variables(function).items():
        if name in function.__code__.co_freevars and type(value) in (int, float):
            found.args.kwonlyargs.append(ast.arg(name))
            found.args.kw_defaults.append(ast.Constant(value))
    return ast.unparse(found)


def _is_array(value: Any) -> bool:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return False
    return isinstance(value, np.ndarray | np.generic | jax.Array) or is_tensor(value) or is_table(value)


def _count_numbers(value: Any) -> int:
    leaves = trees.flatten(value)[0].values()
    return sum(
        math.prod(leaf.shape) if _is_array(leaf) else np.size(leaf) if type(leaf) is list else 1
        for leaf in leaves
    )


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def write_value(value: Any) -> str:
    """Python that gives the value back exactly, given `np`, and `jnp`, `pd` or `torch` for their arrays."""

    def write_leaf(leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            return _Text(f"np.{leaf.dtype}({leaf.item()!r})")
        if not _is_array(leaf):
            return leaf
        array = to_numpy(leaf)
        numbers = repr(array.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
        if is_table(leaf):
            return _Text(
                f"pd.{type(leaf).__name__}({numbers}, {', '.join(repr(list(a)) for a in leaf.axes)})"
            )
        if is_tensor(leaf):
            options = "" if leaf.is_cpu else f", device={str(leaf.device)!r}"
            options += ", requires_grad=True" if leaf.requires_grad else ""
            return _Text(f"torch.tensor({numbers}, dtype={leaf.dtype}{options})")
        dtype = "" if array.dtype in (float, int, bool, complex) else f", dtype={str(array.dtype)!r}"
        maker = "np.matrix" if isinstance(leaf, np.matrix) else "np.array"
        return _Text(f"{'jnp.array' if isinstance(leaf, jax.Array) else maker}({numbers}{dtype})")

    return repr(trees.map_leaves(write_leaf, value))


def abbreviate(value: Any) -> str:
    def abbreviate_leaf(leaf: Any) -> Any:
        if not _is_array(leaf):
            return leaf
        array = to_numpy(leaf)
        if array.size > MAX_INLINE_COUNT:
            return _Text(f"<array of shape {array.shape}>")
        return _Text(
            np.array2string(array, 10**6, separator=", ", formatter={"float_kind": "{:.10g}".format}).replace(
                "\n", ""
            )
        )

    return repr(trees.map_leaves(abbreviate_leaf, value))


def to_plain_data(value: Any) -> Any:
    """The value as lists, dicts, strings and finite numbers."""
    if _is_array(value):
        array = to_numpy(value)
        return (
            array.tolist()
            if array.dtype.kind == "f" and np.isfinite(array).all()
            else to_plain_data(array.tolist())
        )
    if isinstance(value, list | tuple):
        return [to_plain_data(part) for part in value]
    if isinstance(value, complex):
        return {"real": to_plain_data(value.real), "imag": to_plain_data(value.imag)}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if node := trees.branches(value):
        return {str(key): to_plain_data(part) for key, part in node[0].items()}
    return value if isinstance(value, int | str | None) else repr(value)


def is_short(args: tuple[Any, ...]) -> bool:
    return _count_numbers(args) <= MAX_NUMBER_COUNT


def write_reproducer(
    problem: Problem, args: tuple[Any, ...] | None, is_example: bool, config: RunConfig
) -> str:
    """A call that fails again: at the counterexample `args` if that is short, or else by the same search."""
    scope = problem.scope
    options = (
        {"wrt": repr(problem.wrt)}
        if problem.wrt != 0 and not (problem.is_wrt_implied or problem.hidden_arg_count)
        else {}
    )
    if problem.domain is not None:
        options["domain"] = re.sub(r"(?<![\w.'])inf\b", "np.inf", repr(problem.domain))
    if config.vary is not None:
        options["vary"] = repr(config.vary)
    if config.seed:
        options["seed"] = str(config.seed)

    unnamed: list[str] = []

    def or_placeholder(text: str | None, name: str) -> str:
        unnamed.extend([] if text else [name])
        return text or name

    changed = args and (
        [args[position] for position in problem.positions] if problem.inputs is None else args
    )
    options["max_examples"] = "1"
    if args is None or not is_short(tuple(changed or ())) or problem.hidden_arg_count:
        args = problem.args[: len(problem.args) - problem.hidden_arg_count]
        if problem.inputs is not None:
            args = ()
            options["inputs"] = or_placeholder(find_name(problem.inputs, scope), "inputs")
        if problem.inputs is not None or not is_example:
            options["max_examples"] = str(config.max_examples)
    if problem.given_reference is not None:
        options["reference"] = or_placeholder(_write_function(problem.given_reference, scope), "reference")
    functions = zip(problem.given, ("f", "df"), strict=False)
    parts = [
        or_placeholder(_write_function(each, scope), get_label(each, scope, name)) for each, name in functions
    ]
    parts += [
        or_placeholder(_write_argument(arg, scope), problem.get_argument_name(i))
        for i, arg in enumerate(args)
    ]
    parts += [f"{key}={value}" for key, value in options.items()]
    call = f"derivs.{'verify' if problem.entry == 'check' else problem.entry}({', '.join(parts)})"
    remark = f"  # with your own {', '.join(unnamed)}" * bool(unnamed)
    return call + ".require()" * (problem.entry != "check") + remark


def _is_data(value: Any) -> bool:
    leaves = trees.flatten(value)[0].values()
    return all(
        _is_array(leaf) or isinstance(leaf, int | float | complex | str | list | None) for leaf in leaves
    )
