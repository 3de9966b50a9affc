"""A chain evaluated at one point: the forward and backward passes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from derivs.errors import InputError
from derivs.expressions import SINGULARITIES, list_symbols, to_text
from derivs.teaching.chain import Chain, Link
from derivs.teaching.notation import format_point

# Paths can double at every fork. Past this many links in all, a total is not written out path by path.
MAX_LISTED_LINKS = 16


@dataclass(frozen=True)
class Evaluation:
    """`local_derivatives` is by link. `gradients` has the derivative of the output by each name."""

    chain: Chain
    values: dict[str, float]
    local_derivatives: dict[Link, float]
    gradients: dict[str, float]

    @classmethod
    def compute(cls, chain: Chain, point: Mapping[str, float]) -> Self:
        """Run both passes. Raises `InputError` if a number is not finite."""
        if missing := [name for name in chain.inputs if name not in point]:
            example = ",".join(f"{name}=1" for name in missing)
            raise InputError(f"there is no value for {', '.join(missing)}. Give one, as in --at {example}")
        values = chain.forward({name: point[name] for name in chain.inputs})
        result = cls(chain, values, *chain.backward(values))
        for name, tree in chain.definitions.items():
            result._require_finite(values[name], f"{name} = {to_text(tree)}", name, "Choose another point")
        for link in chain.links:
            remedy = "Choose another point, or name fewer inputs in --wrt"
            result._require_finite(
                result.local_derivatives[link],
                f"{link.label} = {to_text(link.derivative)}",
                link.result,
                remedy,
            )
            result._require_finite(
                result.compute_contribution(link), chain.format_total(link.source), link.result, remedy
            )
        return result

    def _require_finite(self, value: float, description: str, result: str, remedy: str) -> None:
        if not math.isfinite(value):
            where = format_point({name: self.values[name] for name in self.chain.list_sources(result)})
            raise InputError(f"{description} is undefined or too large{where and ' at ' + where}. {remedy}")

    def describe_kink(self, link: Link) -> str:
        """A sentence on the part of the link's formula that has no derivative here, or nothing."""
        if not (node := self.chain.find_kink(link, self.values)):
            return ""
        where = format_point({name: self.values[name] for name in list_symbols(node) if name in self.values})
        return f"{to_text(node)} has a {SINGULARITIES[node.name]} at {where}, and so no derivative there."

    def compute_contribution(self, link: Link) -> float:
        """The link's term in the gradient of its source."""
        return self.gradients[link.result] * self.local_derivatives[link]

    def list_paths(self, name: str) -> list[tuple[Link, ...]]:
        """Every way back from the output to `name`, or none if they are too long to write out."""
        paths = list(islice(self._iter_paths(name), MAX_LISTED_LINKS + 1))
        return paths if sum(map(len, paths)) <= MAX_LISTED_LINKS else []

    def _iter_paths(self, name: str) -> Iterator[tuple[Link, ...]]:
        if name == self.chain.output:
            yield ()
        for link in self.chain.list_links_to(name):
            yield from ((*path, link) for path in self._iter_paths(link.result))
