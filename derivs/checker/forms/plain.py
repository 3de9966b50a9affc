"""Gradients with their values, Hessians, and products with a vector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from derivs import trees
from derivs.checker.calling.problem import Problem, Property
from derivs.checker.deciding import properties
from derivs.checker.frontends import get_number_kind, is_inexact
from derivs.errors import InputError


class WrtImplied(Exception):
    """df returns one derivative for each of several arguments, so `problem` is what the user means."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def adapt_derivative(problem: Problem) -> Problem:
    """With `df=True`, f returns (value, derivative), as with `jac=True` in SciPy."""
    if problem.df is not True:
        return problem
    function = problem.f

    def compute_both(*args: Any) -> Any:
        result = function(*args)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("with df=True, f must return the pair (value, derivative)")
        return result

    def compute_value(*args: Any) -> Any:
        return compute_both(*args)[0]

    return replace(
        problem, f=wraps(function)(compute_value), df=wraps(function)(compute_both), df_returns_value=True
    )


def _add_property(problem: Problem, added: Property, **changes: Any) -> Problem:
    return replace(problem, properties=(*problem.properties, added), **changes)


def adapt_vjp(problem: Problem) -> Problem:
    return _add_property(problem, properties.LINEAR_VJP, form="vjp")


def adapt_jvp(problem: Problem) -> Problem:
    return _add_property(problem, properties.LINEAR_JVP, form="jvp", is_wrt_default=False)


def adapt_hessian(problem: Problem) -> Problem:
    return _add_property(problem, properties.SYMMETRIC, is_square=True, is_wrt_default=False)


def adapt_hvp(problem: Problem) -> Problem:
    return adapt_hessian(adapt_jvp(problem))


def infer_wrt(problem: Problem, args: Sequence[Any], result: Any) -> Problem | None:
    """The problem for which df's `result` has one derivative, or None, for each of the first arguments.

    Arguments that hold no floats may be left out of the result.
    """
    if not (problem.is_wrt_default and type(result) in (tuple, list) and 1 < len(result) <= len(args)):
        return None
    positions = list(range(len(args)))
    if len(result) < len(args):
        floats = [i for i in positions if any(map(is_inexact, trees.get_leaves(args[i])))]
        positions = floats if len(floats) >= len(result) else positions
    pairs = [
        (index, position)
        for index, position in enumerate(positions[: len(result)])
        if result[index] is not None
    ]
    if not pairs or not all(
        any(map(get_number_kind, trees.get_leaves(args[position]))) for _, position in pairs
    ):
        return None
    return _select_derivatives(problem, pairs)


def _select_derivatives(problem: Problem, pairs: Sequence[tuple[int, int]]) -> Problem:
    """Each pair is an index in df's result, and the position of the argument that it belongs to."""
    df, rebuild = problem.df, problem.rebuild

    def select(derivatives: Any) -> tuple[Any, ...]:
        return tuple(derivatives[index] for index, _ in pairs)

    @wraps(df)
    def compute_derivatives(*args: Any) -> Any:
        returned = df(*args)
        return (returned[0], select(returned[1])) if problem.df_returns_value else select(returned)

    wrt = tuple(position for _, position in pairs)
    domain = (
        {0: problem.domain} if 0 in wrt and not isinstance(problem.domain, dict | None) else problem.domain
    )
    return replace(
        problem,
        df=compute_derivatives,
        wrt=wrt,
        domain=domain,
        is_wrt_default=False,
        is_wrt_implied=True,
        rebuild=rebuild and (lambda given, args: _select_derivatives(rebuild(given, args), pairs)),
    )
