"""The evaluator. It implements arithmetic, and callers add a rule for each other kind of node."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from derivs.expressions import arrays, reals
from derivs.expressions.arrays import Value
from derivs.expressions.interpretation import Interpretation, UnsupportedError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import LimitError
from derivs.expressions.tree import Node

# The nesting of nodes, through definitions too. Most nodes take up to four Python frames.
MAX_DEPTH = 180

Rule = Callable[[Node, Any], Value]  # takes the node and the caller's scope


class Budget:
    """Counts operations, not seconds, so that a verdict does not depend on the machine's load."""

    def __init__(self, limit: float) -> None:
        self.limit = self.remaining = limit

    def spend(self, operation_count: int) -> None:
        self.remaining -= operation_count
        if self.remaining < 0:
            raise LimitError(f"it takes more than the limit of {self.limit:,} operations")


@dataclass
class Evaluator:
    """`rules` maps a node kind to its rule, and takes precedence over the built-in arithmetic."""

    rules: Mapping[str, Rule]
    interpretation: Interpretation = field(default_factory=Interpretation)
    budget: Budget = field(default_factory=lambda: Budget(float("inf")))
    depth: int = 0

    def evaluate(self, node: Node, scope: Any) -> Value:
        """Return the value of `node`. `scope.cache` memoizes it, and `scope.adjust_value` may perturb it."""
        if (cached := scope.cache.get(id(node))) is not None:
            return cached[1]
        if self.depth >= MAX_DEPTH:
            raise LimitError(f"its definitions nest deeper than the limit of {MAX_DEPTH}")
        self.depth += 1
        try:
            value = self.rules.get(node.kind, self.apply_operator)(node, scope)
        finally:
            self.depth -= 1
        self.budget.spend(getattr(value, "size", 1))
        value = scope.adjust_value(node, value)
        scope.cache[id(node)] = (node, value)  # holding the node keeps its id unique
        return value

    def apply_operator(self, node: Node, scope: Any) -> Value:
        operands = [self.evaluate(argument, scope) for argument in node.args]
        match node.kind:
            case "number":
                return reals.parse_literal(node.name)
            case "add":
                return arrays.add(*operands)
            case "subtract":
                return arrays.subtract(*operands)
            case "negate":
                return -operands[0]
            case "multiply":
                return arrays.multiply(operands, node.name, self.interpretation)
            case "divide":
                return arrays.divide(operands[0], operands[1], self.interpretation)
            case "power":
                return arrays.raise_power(operands[0], operands[1], self.interpretation)
            case "transpose":
                return arrays.transpose(operands[0])
            case "call":
                return arrays.apply_function(node.name, operands, self.interpretation)
        raise UnsupportedError(f"`{to_text(node)}` is not supported here")


@dataclass
class ScalarScope:
    """The values of the symbols in a formula outside any document."""

    values: Mapping[str, Value]
    cache: dict[int, tuple[Node, Value]] = field(default_factory=dict)

    def adjust_value(self, node: Node, value: Value) -> Value:
        return value
