"""High-precision scalars, and the built-in functions of them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import mpmath

# A context of our own, so that the user's mpmath settings are neither used nor changed. A fourth derivative
# by differences spends 4 × 20 digits, which leaves 30.
mp = mpmath.mp.clone()
mp.dps = 110

# Past these, one operation on exact digits takes seconds; no derivation needs them.
MAX_EXPONENT = 10_000
MAX_MAGNITUDE_BITS = 100_000

Real = Any  # an `mp.mpf`, or an `mp.mpc` where a formula has the imaginary unit; mpmath has no type hints


class DomainError(ArithmeticError):
    """The formula has no real value at this point."""


class LimitError(ArithmeticError):
    """Evaluating the formula would pass a limit of size."""


def require_finite(value: Real, *operands: Real) -> Real:
    """Return `value` if it is finite and within the size limit. Real `operands` must give a real value."""
    if (
        isinstance(value, mp.mpc)
        and operands
        and not any(isinstance(operand, mp.mpc) for operand in operands)
    ):
        raise DomainError("a value is not a finite real number")
    if value and not abs(mp.mag(value)) <= MAX_MAGNITUDE_BITS:
        if not mp.isfinite(value):
            raise DomainError("a value is not a finite real number")
        raise LimitError(f"a value is beyond 2^±{MAX_MAGNITUDE_BITS:,}")
    return value


def _require_moderate(value: Real) -> Real:
    if abs(value) > MAX_EXPONENT:
        raise LimitError(f"an exponent or an argument is beyond the limit of {MAX_EXPONENT:,}")
    return value


@lru_cache(maxsize=1024)
def parse_literal(digits: str) -> Real:
    if len(digits) > mp.dps or len(digits.partition("e")[2]) > len(str(MAX_EXPONENT)):
        raise LimitError(f"a number has more than {mp.dps} digits")
    return require_finite(mp.mpf("0" + digits))


def divide(numerator: Real, denominator: Real) -> Real:
    if not denominator:
        raise DomainError("it divides by zero")
    return require_finite(numerator / denominator)


def power(base: Real, exponent: Real) -> Real:
    if not base and exponent < 0:
        raise DomainError("it divides by zero")
    return require_finite(base ** _require_moderate(exponent), base, exponent)


def _sigmoid(z: Real) -> Real:
    return 1 / (1 + mp.exp(-z))


_RANGE_LIMITED: dict[str, Callable[..., Real]] = {
    **{name: getattr(mp, name) for name in "exp erf erfc factorial binomial".split()},
    **{name: getattr(mp, name) for name in "sin cos tan cot sec csc sinh cosh tanh coth sech csch".split()},
    "sigmoid": _sigmoid,
    "softplus": lambda z: mp.log1p(mp.exp(z)),
}
_UNLIMITED: dict[str, Callable[..., Real]] = {
    "log": mp.ln,
    "sqrt": mp.sqrt,
    "abs": abs,
    "sign": mp.sign,
    **{f"arc{name}": getattr(mp, f"a{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "logit": lambda p: mp.ln(p / (1 - p)),
    "relu": lambda z: max(z, mp.zero),
    "max": max,
    "min": min,
}
SCALAR_FUNCTIONS = {
    name: 2 if name in ("max", "min", "binomial") else 1 for name in _RANGE_LIMITED | _UNLIMITED
}


@lru_cache(maxsize=4096)  # interpretations and perturbations of a step repeat the same arguments
def apply_builtin(function: str, *arguments: Real) -> Real:
    """Apply a built-in function to as many arguments as `SCALAR_FUNCTIONS` says."""
    try:
        if function in _RANGE_LIMITED:
            return require_finite(_RANGE_LIMITED[function](*map(_require_moderate, arguments)), *arguments)
        return require_finite(_UNLIMITED[function](*arguments), *arguments)
    except (ZeroDivisionError, ValueError, TypeError) as error:  # a pole, or an ordering of complex numbers
        raise DomainError(f"{function} is undefined there") from error
