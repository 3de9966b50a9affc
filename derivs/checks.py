"""The public checks. Each states a Problem and hands it to the one checker."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, Unpack

import jax

from derivs.checker.calling.problem import Function, Problem, get_parameter_names
from derivs.checker.forms import layers, plain, rules
from derivs.checker.reporting.report import Report
from derivs.checker.run import run_check
from derivs.checker.types import RunConfig, convert_vary
from derivs.errors import InputError

MAX_EXAMPLES = 200
TIME_BUDGET = 30.0


class Options(TypedDict, total=False):
    """The keywords that every check takes."""

    wrt: int | str | tuple[int | str, ...]
    domain: Any
    inputs: Any
    max_examples: int
    seed: int
    time_budget: float
    max_calls: int | None
    reference: Function | None
    vary: str | Sequence[str] | None


def check(f: Function, df: Function | Literal[True], *args: Any, **options: Unpack[Options]) -> Report:
    """Is `df(*args)` the derivative of `f(*args)`? The report is true only if so.

    `args` is one example call. `df` returns shape `f.shape + x.shape`, in the structure of x, or `x.shape`
    where f acts entry by entry. With `df=True`, f returns `(value, derivative)`.

    Keywords:
        wrt: the position or name of the argument to search, or a tuple of them. 0 by default.
        domain: a pair of numbers, a set from `derivs.domains`, or such sets by argument or leaf.
        inputs: a list or a Hypothesis strategy of argument tuples, in place of the example.
        max_examples: how many inputs to try, 200 by default. With 1, only the example.
        seed: asks for other inputs.
        time_budget: seconds after which the search stops, 30 by default.
        max_calls: a limit on the calls of f, for the verdict and the diagnosis together. None by default.
        reference: a plain implementation of f. It is run and differentiated in float64.
        vary: what to vary besides the values: "shapes", "indices", "flags", "layouts", "state", "arguments",
            "order", several of them, or "all". Any mismatch is then a failure. `()` varies only the values.
            By default all are tried, and a mismatch that a precondition may explain is an assumption.
    """
    return run_check(*create_problem("check", (f, df), args, options))


def verify(f: Function, df: Function | Literal[True], *args: Any, **options: Unpack[Options]) -> Report:
    """Like `check`, but raise VerificationError, an AssertionError, unless the derivative is verified."""
    __tracebackhide__ = True
    return run_check(*create_problem("check", (f, df), args, options)).require()


def check_vjp(f: Function, vjp: Function, *args: Any, **options: Unpack[Options]) -> Report:
    """Is `vjp(*args, cotangent)` the backward pass of f? The keywords are those of `check`."""
    return run_check(*create_problem("check_vjp", (f, vjp), args, options))


def check_jvp(f: Function, jvp: Function, *args: Any, **options: Unpack[Options]) -> Report:
    """Is `jvp(*args, tangent)` the derivative of f along the tangent? The keywords are those of `check`."""
    return run_check(*create_problem("check_jvp", (f, jvp), args, options))


def check_hessian(gradient: Function, hessian: Function, *args: Any, **options: Unpack[Options]) -> Report:
    """Is `hessian(*args)` the derivative of the gradient, and symmetric?"""
    return run_check(*create_problem("check_hessian", (gradient, hessian), args, options))


def check_hvp(gradient: Function, hvp: Function, *args: Any, **options: Unpack[Options]) -> Report:
    """Is `hvp(*args, vector)` the Hessian times the vector, as `hessp` is in SciPy?"""
    return run_check(*create_problem("check_hvp", (gradient, hvp), args, options))


def check_rule(fn: Any, *args: Any, **options: Unpack[Options]) -> Report:
    """Is the derivative that PyTorch or JAX computes for `fn` correct?

    `fn` is a `torch.autograd.Function`, a custom operator, a module, a `jax.custom_vjp` or `jax.custom_jvp`
    function, or any function of tensors or JAX arrays. By default it is checked for the tensors that
    require a gradient, or else for every float array, and for a module's parameters.

    The keywords are those of `check`.
    """
    return run_check(*create_problem("check_rule", (fn,), args, options))


def check_layer(forward: Any, *args: Any, **options: Unpack[Options]) -> Report:
    """Is `backward` the backward pass of `forward`, in `check_layer(forward, backward, *args)`?

    `forward(*args)` returns `(output, cache)`, and `backward(cotangent, cache)` returns a gradient for each
    float argument. In `check_layer(layer, *args)` they are methods of an object, which may keep the cache
    and its parameters' gradients as attributes. The keywords are those of `check`.
    """
    return run_check(*create_problem("check_layer", *layers.split_layer_call(forward, args), options))


_ADAPTERS: dict[str, Callable[[Problem], Problem]] = {
    "check": plain.adapt_derivative,
    "check_vjp": plain.adapt_vjp,
    "check_jvp": plain.adapt_jvp,
    "check_hessian": plain.adapt_hessian,
    "check_hvp": plain.adapt_hvp,
    "check_rule": rules.adapt_rule,
    "check_layer": layers.adapt_layer,
}


def create_problem(
    entry: str, given: tuple[Any, ...], args: tuple[Any, ...], options: Options
) -> tuple[Problem, RunConfig]:
    """Validate a call of the public function `entry`, made two frames up."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise InputError(
            f"there is no option {min(unknown)!r}: no step or tolerance needs setting. There are {known}"
        )
    f, df, inputs = given[0], given[-1], _convert_inputs(options.get("inputs"))
    if entry == "check_layer" and len(given) == 1:
        f, df = f.forward, f.backward
    if not callable(f) or not (callable(df) or (df is True and entry == "check")):
        odd = df if callable(f) else f
        raise InputError(
            f"expected a function, but got {type(odd).__name__}. Pass the function, not its result"
        )
    if bool(args) == (inputs is not None):
        raise InputError("give either one example call, as in check(f, df, x), or calls as inputs=")
    args = inputs[0] if isinstance(inputs, list) else args
    if args and entry != "check_rule":
        _check_arity(f, args)
    if args and callable(df) and entry not in ("check_rule", "check_layer"):
        _check_arity(df, args + (None,) * (entry in ("check_vjp", "check_jvp", "check_hvp")))
    reference = options.get("reference")
    if not (reference is None or callable(reference)):
        raise InputError(f"reference is a {type(reference).__name__}. It must be a plain implementation of f")
    names = get_parameter_names(f)
    wrt = options.get("wrt", rules.choose_default_wrt(f, args) if entry == "check_rule" else 0)
    caller = sys._getframe(2)
    problem = Problem(
        f,
        df,
        args,
        _resolve_wrt(wrt, names, len(args)),
        options.get("domain"),
        inputs,
        entry,
        given,
        names=names,
        scope=caller.f_globals | dict(caller.f_locals),
        reference=reference,
        given_reference=reference,
        is_wrt_default="wrt" not in options,
        uses_x64=bool(jax.config.jax_enable_x64),  # type: ignore[attr-defined]
    )

    def rebuild(given: tuple[Any, ...], args: tuple[Any, ...]) -> Problem:
        return _ADAPTERS[entry](replace(problem, f=given[0], df=given[-1], given=given, args=args))

    return _ADAPTERS[entry](replace(problem, rebuild=rebuild)), create_config(options)


def _convert_inputs(inputs: Any) -> Any:
    """In a list of calls, a value that is not a tuple is the only argument."""
    if not isinstance(inputs, list | tuple):
        return inputs
    if not inputs:
        raise InputError("inputs is empty. Give at least one tuple of arguments")
    return [call if type(call) is tuple else (call,) for call in inputs]


def create_config(options: Options) -> RunConfig:
    def chosen(name: str, default: Any) -> Any:
        return default if options.get(name) is None else options.get(name)

    count, seed, seconds = (
        len(options["inputs"])
        if isinstance(options.get("inputs"), list | tuple)
        else chosen("max_examples", MAX_EXAMPLES),
        chosen("seed", 0),
        chosen("time_budget", TIME_BUDGET),
    )
    if not (isinstance(count, Integral) and int(count) >= 1):
        raise InputError(f"max_examples is {count!r}. It must be a whole number, 1 or more")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"seed is {seed!r}. It must be a whole number, 0 or more")
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise InputError(f"time_budget is {seconds!r}. It must be a positive number of seconds")
    max_calls = options.get("max_calls")
    if not (max_calls is None or (isinstance(max_calls, Integral) and max_calls >= 1)):
        raise InputError(f"max_calls is {max_calls!r}. It must be a whole number, 1 or more")
    return RunConfig(int(count), int(seed), float(seconds), max_calls, convert_vary(options.get("vary")))


def _check_arity(function: Function, args: tuple[Any, ...]) -> None:
    try:
        inspect.signature(function).bind(*args)
    except ValueError:
        return  # a built-in that does not say what it takes
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        raise InputError(
            f"{name} cannot be called with {len(args)} positional argument(s): {error}"
        ) from None


def _resolve_wrt(wrt: Any, names: list[str], count: int) -> int | tuple[int, ...]:
    def position(one: Any) -> int:
        if isinstance(one, str) and one in names:
            return names.index(one)
        if isinstance(one, Integral) and int(one) >= -count:
            return int(one) + count * (int(one) < 0)
        raise InputError(
            f"wrt={wrt!r} names no argument. Give a position from 0, a name in {names}, or a tuple"
        )

    if not isinstance(wrt, tuple | list):
        return position(wrt)
    positions = tuple(map(position, wrt))
    if not positions or len(set(positions)) < len(positions):
        raise InputError(f"wrt={wrt!r} must name at least one argument, and each only once")
    return positions
