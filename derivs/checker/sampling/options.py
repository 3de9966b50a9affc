"""Other values for the arguments that are not arrays: flags, named options, integers and floats."""

import dis
from collections.abc import Iterable
from itertools import pairwise
from types import CodeType
from typing import Any

import numpy as np

from derivs.checker.frontends import get_number_kind, to_numpy
from derivs.checker.sampling.calls import Argument

MAX_CHOICE_COUNT = 4  # The other values that are tried for one string.
# Options that libraries define, and that a rule may pass on without naming them.
LIBRARY_CHOICES = (("mean", "sum", "none"), ("none", "tanh"))
# These are neither 0 nor 1, and lie inside the unit interval, as a probability or a rate must.
FLOAT_FOR_ZERO = 0.25
FLOAT_FACTOR = 0.75
# A smaller constant, such as an epsilon, affects the result too little to show that it is ignored.
MIN_VISIBLE_FLOAT = 1e-3


def is_flag(argument: Argument) -> bool:
    return isinstance(argument.value, bool | np.bool_)


def get_float(argument: Argument) -> float | None:
    """The value of a float, or of a float array with one entry."""
    value = argument.value
    is_scalar = isinstance(value, float | np.floating) or (
        argument.array is not None and argument.array.size == 1
    )
    return float(to_numpy(value).item()) if is_scalar and get_number_kind(value) == "f" else None


def convert_number(argument: Argument, number: float) -> Any:
    if argument.array is None:
        return type(argument.value)(number)
    return argument.convert(np.full(argument.shape, number))


def list_floats(value: float) -> list[float]:
    """Other values of a float argument, with the same sign. The second serves if the first is rejected."""
    if not np.isfinite(value):
        return [float(np.sign(value)) * FLOAT_FACTOR] if np.isinf(value) else []
    if abs(value) < MIN_VISIBLE_FLOAT:
        return [float(np.copysign(FLOAT_FOR_ZERO, value)), 2.0]
    return [FLOAT_FACTOR * value, 2 * value]


def list_integers(value: int) -> list[int]:
    """The neighbors of an integer argument, which may be an axis, a count or a stride."""
    return [value + 1, value - 1]


def find_named_choices(name: str, reachable: Iterable[Any]) -> list[str]:
    """The strings with which the user's code compares a variable or an attribute of this name."""
    choices: list[str] = []
    for code in (each for each in reachable if type(each) is CodeType):
        if name not in (*code.co_varnames, *code.co_names, *code.co_freevars):
            continue
        instructions = list(dis.get_instructions(code))
        for load, constant in pairwise(instructions):
            loaded = load.argval[-1] if type(load.argval) is tuple and load.argval else load.argval
            if "LOAD" in load.opname and loaded == name and constant.opname == "LOAD_CONST":
                following = [each.opname for each in instructions if each.offset > constant.offset][:1]
                if following in (["COMPARE_OP"], ["CONTAINS_OP"]):
                    values = (
                        constant.argval
                        if isinstance(constant.argval, tuple | frozenset)
                        else [constant.argval]
                    )
                    choices += sorted(value for value in values if isinstance(value, str))
    return list(dict.fromkeys(choices))


def list_choices(value: str, named_choices: list[str]) -> list[str]:
    """Other values of a string option."""
    related = next((list(family) for family in LIBRARY_CHOICES if {value, *named_choices} <= set(family)), [])
    return [choice for choice in dict.fromkeys(named_choices + related) if choice != value][:MAX_CHOICE_COUNT]
