"""A chain: named results in the order of evaluation, and the links that lead back through them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from derivs.expressions import (
    SINGULARITIES,
    Node,
    differentiate,
    evaluate,
    list_symbols,
    rewrite,
    symbol,
    walk,
)


class Link(NamedTuple):
    """`result` is computed from `source`, and `derivative` is the partial derivative ∂result/∂source."""

    result: str
    source: str
    derivative: Node

    @property
    def label(self) -> str:
        return f"∂{self.result}/∂{self.source}"


@dataclass(frozen=True)
class Chain:
    """`definitions` run forward, and `links` backward: each after all that lead back to its result."""

    definitions: dict[str, Node]
    inputs: tuple[str, ...]
    wrt: tuple[str, ...]
    links: tuple[Link, ...]

    @property
    def output(self) -> str:
        return next(reversed(self.definitions))

    def format_total(self, name: str) -> str:
        """The label of the output's derivative by `name`, along every path."""
        return f"d{self.output}/d{name}"

    def get_shorthand(self, name: str) -> str:
        """The usual short name of that derivative: dz for dL/dz, or ddz if dz is taken."""
        short = f"d{name}"
        return self.get_shorthand(short) if short in self.inputs or short in self.definitions else short

    def list_sources(self, name: str) -> list[str]:
        """The inputs and results that the definition of `name` uses."""
        return [
            used
            for used in list_symbols(self.definitions[name])
            if used in self.inputs or used in self.definitions
        ]

    def list_links_to(self, source: str) -> list[Link]:
        """The links that lead back to `source`. At a fork there are several."""
        return [link for link in self.links if link.source == source]

    def list_singularities(self, link: Link) -> list[Node]:
        """The calls in a link's formula, such as relu(x), that are not differentiable everywhere."""
        calls = (node for node in walk(self.definitions[link.result]) if node.kind == "call")
        return [node for node in calls if node.name in SINGULARITIES and link.source in list_symbols(node)]

    def find_kink(self, link: Link, values: Mapping[str, float]) -> Node | None:
        """The first of those that has none at these values: its argument is 0, or its two are equal."""
        for node in self.list_singularities(link):
            first, second, *_ = *(evaluate_tree(argument, values) for argument in node.args), 0.0
            if first == second:
                return node
        return None

    def forward(
        self, inputs: Mapping[str, float], factors: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """The value of every name, NaN where there is none. `factors` multiplies each result."""
        values = dict(inputs)
        for name, tree in self.definitions.items():
            values[name] = evaluate_tree(tree, values) * (factors[name] if factors else 1)
        return values

    def backward(self, values: Mapping[str, float]) -> tuple[dict[Link, float], dict[str, float]]:
        """Each link's local derivative, and the derivative of the output with respect to each name."""
        local_derivatives, gradients = {}, {self.output: 1.0}
        for link in self.links:
            local_derivatives[link] = evaluate_tree(link.derivative, values)
            gradients[link.source] = (
                gradients.get(link.source, 0.0) + gradients[link.result] * local_derivatives[link]
            )
        return local_derivatives, gradients


def evaluate_tree(tree: Node, values: Mapping[str, float]) -> float:
    return evaluate(tree, {name: values[name] for name in list_symbols(tree) if name in values})


def split_definitions(definitions: dict[str, Node], inputs: Collection[str]) -> dict[str, Node]:
    """The same chain with one operation in each definition. A repeated part is named once, and so forks."""
    unused_names = (
        name for name in map("u{}".format, count(1)) if name not in definitions and name not in inputs
    )
    parts: dict[str, Node] = {}
    names: dict[Node, str] = {}

    def name_node(node: Node) -> Node:
        if not node.args or not any(name in inputs or name in parts for name in list_symbols(node)):
            return node
        if node not in names:
            names[node] = next(unused_names)
            parts[names[node]] = node
        return symbol(names[node])

    for name, tree in definitions.items():
        parts[name] = tree._replace(args=tuple(rewrite(argument, name_node) for argument in tree.args))
    return parts


def build_links(definitions: dict[str, Node], wrt: Collection[str]) -> tuple[Link, ...]:
    dependent = set(wrt)
    for name, tree in definitions.items():
        if dependent.intersection(list_symbols(tree)):
            dependent.add(name)
    return tuple(
        Link(name, source, _reuse_result(name, tree, differentiate(tree, source)))
        for name, tree in reversed(definitions.items())
        for source in list_symbols(tree)
        if source in dependent
    )


def _reuse_result(name: str, tree: Node, derivative: Node) -> Node:
    """The derivative with the forward value used again, where it can be: a(1 − a) for a = σ(z)."""
    return rewrite(derivative, lambda node: symbol(name) if node == tree and tree.args else node)
