"""Run a traced function in high precision, to approximate its value in exact arithmetic."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from derivs.checker.ir import numpy_rules
from derivs.checker.ir.program import Program, get_dtype

DIGITS = 90  # A step of 1e-30 uses up 30 of them, and leaves 60 for f's own cancellation.
STEP = 1e-30
ABSOLUTE_ERROR = 1e-45  # A smaller derivative may be lost in those 60, as in 1 + erf(-20).
MAX_OPERATION_COUNT = 60_000  # Scalar operations in one run: about a third of a second.
CHEAP_OPERATION_COUNT = 2_000  # Up to here a run costs no more than extrapolated finite differences.
MAX_ARGUMENT = 1e12  # exp or sin of more than this would need a number too long to work with.

_PLAIN = "add add_any sub mul neg abs eq ne lt le gt ge and or not max min copy clamp select_n".split()
_SAME_NAME = "log log1p sqrt asin acos atan atan2 asinh acosh atanh sign floor ceil erf erfc"
_GROWING = "exp expm1 sin cos tan sinh cosh tanh"
_INDEXING = {"gather", "scatter", "dynamic_slice", "dynamic_update_slice", "pad", "reshape", "tile"}


class Unsupported(Exception):
    """The program uses a primitive that has no high-precision form here."""


@cache
def _get_context() -> Any:
    import mpmath  # Most checks never get here, and it is slow to import.

    context = mpmath.mp.clone()
    context.dps = DIGITS
    return context


@cache
def _get_functions() -> dict[str, Callable[..., Any]]:
    mp = _get_context()

    def bounded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: function(x if not abs(x) > MAX_ARGUMENT else mp.sign(x) * mp.inf)

    exp = bounded(mp.exp)
    return {
        **{name: getattr(mp, name) for name in _SAME_NAME.split()},
        **{name: bounded(getattr(mp, name)) for name in _GROWING.split()},
        "div": lambda a, b: a / b if b else a * mp.inf,
        "pow": lambda a, b: a**b if abs(b) < MAX_ARGUMENT else mp.nan,
        "square": lambda x: x * x,
        "rsqrt": lambda x: 1 / mp.sqrt(x),
        "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        "exp2": lambda x: exp(x * mp.ln2),
        "logistic": lambda x: 1 / (1 + exp(-x)),
        "lgamma": lambda x: mp.re(mp.loggamma(x)),
        "digamma": mp.digamma,
    }


def _vectorize(function: Callable[..., Any], operands: int) -> Callable[..., Any]:
    """Apply to each entry, with NaN where mpmath would raise or turn complex, as NumPy has it."""
    mp = _get_context()

    def real(*numbers: Any) -> Any:
        try:
            result = function(*map(mp.mpf, numbers))
        except (ArithmeticError, ValueError):
            return mp.nan
        return mp.nan if isinstance(result, mp.mpc) else result

    return np.frompyfunc(real, operands, 1)


def to_high_precision(value: Any) -> Any:
    """Floats as high-precision numbers; integers and booleans as they are."""
    array = numpy_rules.widen(value)
    return (
        np.asarray(np.frompyfunc(_get_context().mpf, 1, 1)(array), object) if array.dtype == float else array
    )


def _get_rule(eqn: JaxprEqn) -> Callable[..., Any]:
    name = eqn.primitive.name
    atoms = (*eqn.invars, *eqn.outvars)
    if any(jnp.issubdtype(get_dtype(atom), jnp.complexfloating) for atom in atoms):
        raise Unsupported(name)
    if not any(map(numpy_rules.is_float, atoms)) or name in _PLAIN:
        return numpy_rules.get_rule(eqn)
    if name == "convert_element_type" and numpy_rules.is_float(eqn.outvars[0]):
        return lambda x: x if numpy_rules.is_float(eqn.invars[0]) else to_high_precision(np.asarray(x, float))
    if name == "iota":
        return lambda: to_high_precision(numpy_rules.get_rule(eqn)())
    if name == "is_finite":
        return lambda x: np.asarray(np.frompyfunc(_get_context().isfinite, 1, 1)(x), bool)
    if name == "integer_pow":
        return _vectorize(lambda x: x ** eqn.params["y"], 1)
    if name in _get_functions():
        return _vectorize(_get_functions()[name], len(eqn.invars))
    if structural := numpy_rules.get_structural_rule(eqn):
        return structural
    if name in _INDEXING:
        return _make_indexing_rule(eqn)
    raise Unsupported(name)


def _make_indexing_rule(eqn: JaxprEqn) -> Callable[..., Any]:
    """Have JAX move the entries' positions about, then put the entries there."""

    fill_value = eqn.params.get("fill_value")
    if fill_value is not None:  # It is a value, and must not be read as a position.
        eqn = eqn.replace(params={**eqn.params, "fill_value": -1})

    def apply(*operands: Any) -> Any:
        entries: list[Any] = []
        positions = list(operands)
        for i, atom in enumerate(eqn.invars):
            if numpy_rules.is_float(atom):
                positions[i] = len(entries) + np.arange(np.size(operands[i])).reshape(np.shape(operands[i]))
                entries.extend(np.ravel(operands[i]))
        moved = np.nan_to_num(numpy_rules.make_jax_rule(eqn)(*positions), nan=-1).astype(int)
        return np.array([*entries, _get_context().mpf("nan" if fill_value is None else fill_value)], object)[
            moved
        ]

    return apply


def compile_program(program: Program) -> Callable[..., list[Any]] | None:
    """The program in high precision, or None if it is too large or uses what mpmath lacks."""
    try:
        return (
            program.compile(_get_rule, to_high_precision)
            if program.operation_count <= MAX_OPERATION_COUNT
            else None
        )
    except Unsupported:
        return None
