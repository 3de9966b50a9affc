"""Definite integrals by the double-exponential rule (Takahasi and Mori, 1974).

The nodes are fixed, not adaptive, so the result is a smooth function of any parameter and a derivative may be
taken through it. Every other node gives a second estimate for free.
"""

from collections.abc import Callable
from functools import cache

from derivs.expressions.interpretation import UnsupportedError
from derivs.expressions.reals import LimitError, Real, mp

# Halving the spacing squares the error of this rule, so estimates that agree to 1e-6 leave about 1e-12.
_NODES_PER_UNIT = (16, 32, 32)  # nodes, by the number of infinite ends
_CONVERGENCE_RTOL = 1e-6
_HALF_WIDTH = 4  # units on each side of the middle; the last node lies within 1e-30 of a finite end


@cache
def _build_nodes(infinite_ends: int) -> list[tuple[Real, Real]]:
    """Return the points and weights for (0, 1), (0, ∞) or the whole line."""
    nodes = []
    per_unit = _NODES_PER_UNIT[infinite_ends]
    for k in range(-_HALF_WIDTH * per_unit, _HALF_WIDTH * per_unit + 1):
        t = mp.mpf(k) / per_unit
        u, du = mp.pi / 2 * mp.sinh(t), mp.pi / 2 * mp.cosh(t) / per_unit
        if infinite_ends == 0:
            nodes.append(((1 + mp.tanh(u)) / 2, du / mp.cosh(u) ** 2 / 2))
        else:
            nodes.append((mp.exp(u), du * mp.exp(u)) if infinite_ends == 1 else (mp.sinh(u), du * mp.cosh(u)))
    return nodes


def integrate(integrand: Callable[[Real], Real], low: Real, high: Real) -> Real:
    if low > high:
        return -integrate(integrand, high, low)
    infinite_ends = mp.isinf(low) + mp.isinf(high)
    start = mp.zero if infinite_ends == 2 else high if mp.isinf(low) else low
    length = high - low if not infinite_ends else -1 if start == high else 1
    terms = []
    for x, weight in _build_nodes(infinite_ends):
        try:
            terms.append(integrand(start + length * x) * weight * abs(length))
        except LimitError:  # e^{-x} far out in a tail; if the tail matters, the check below fails
            if not infinite_ends or abs(x) < 10:
                raise
            terms.append(mp.zero)
    fine, coarse = mp.fsum(terms), 2 * mp.fsum(terms[::2])
    if max(abs(fine - coarse), abs(terms[0]), abs(terms[-1])) > _CONVERGENCE_RTOL * mp.fsum(
        terms, absolute=True
    ):
        raise UnsupportedError(
            "an integral does not converge numerically: it may diverge, oscillate or have a kink"
        )
    return fine
