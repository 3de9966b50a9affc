"""The state of one evaluation, which every rule receives: its point, sizes, interpretation and trace."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from derivs.derivations.document.notation import split_name, strip_bold
from derivs.derivations.evaluation.point import Point
from derivs.derivations.evaluation.scope import Indices, Scope
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.evaluator import Budget, Evaluator
from derivs.expressions.interpretation import Interpretation, UnsupportedError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import LimitError, mp
from derivs.expressions.tree import EMPTY, Node, is_name

# Sizes that the proofreader chooses are at most 6, so only a written number approaches this.
MAX_INDEX = 1000
_DISTINCT_SIZES = (4, 2, 3, 5, 6)


@dataclass
class Trace:
    """What the evaluation of one side depended on."""

    free_names: set[str] = field(default_factory=set)  # the families of the free symbols
    defined_names: set[str] = field(default_factory=set)
    arbitrary_calls: set[tuple[Hashable, ...]] = field(default_factory=set)  # name, then arguments
    samples: dict[tuple[str, Indices, Indices], Value] = field(default_factory=dict)
    matches: dict[Hashable, Any] = field(default_factory=dict)  # the definition that each use refers to
    guesses: list[str] = field(default_factory=list)  # each says what was guessed and how to state it
    obstacles: list[str] = field(default_factory=list)  # guesses that not even an edit can confirm
    stale_names: list[str] = field(default_factory=list)  # whose definition may no longer apply
    guessed_shapes: list[str] = field(default_factory=list)
    has_unread_name: bool = False  # whether the operand of such a derivative is a name
    unread_variables: list[str] = field(default_factory=list)  # of derivatives whose operand ignores them


class State:
    """With `has_distinct_sizes` each size has its own value. Otherwise every axis has the point's span."""

    def __init__(
        self,
        rules: Mapping[str, Callable[["State", Node, Scope], Value]],
        point: Point,
        interpretation: Interpretation,
        budget: Budget,
        has_distinct_sizes: bool = False,
    ) -> None:
        self.point, self.interpretation, self.has_distinct_sizes = point, interpretation, has_distinct_sizes
        self.context, self.assumptions, self.origin = point.context, point.assumptions, point.span.start
        self.notation = self.context.document.notation
        self.evaluator = Evaluator(
            {kind: partial(rule, self) for kind, rule in rules.items()}, interpretation, budget
        )
        self.evaluate = self.evaluator.evaluate
        self.root = Scope()
        self.trace = Trace()
        self.sizes: dict[str, int] = {}
        self.open_names: set[tuple[str, Indices]] = set()  # whose definitions are being evaluated
        self.lookups: dict[Hashable, list] = {}
        self.recurrence_starts: dict[str, Indices] = {}

    def add_guess(self, guess: str) -> None:
        self.trace.guesses.append(guess)

    def get_size(self, name: str) -> int:
        if name not in self.sizes:
            span = self.point.span
            common = self.interpretation.choose("last index", [span[-1], len(span)][: 2 - span.start])
            distinct = _DISTINCT_SIZES[len(self.sizes) % len(_DISTINCT_SIZES)]
            self.sizes[name] = distinct if self.has_distinct_sizes else common
        return self.sizes[name]

    def evaluate_integer(self, node: Node, scope: Scope) -> int:
        """Evaluate an index or a bound."""
        if node.kind == "symbol":
            if node.name in scope.indices:
                return scope.indices[node.name]
            if (argument := scope.arguments.get(node.name)) and argument.tree.kind == "symbol":
                return self.evaluate_integer(argument.tree, argument.scope)
            if node.name == "∞":
                self.add_guess("an infinite sum or product was truncated, which tests it term by term only")
            if node.name not in scope.arguments and "class" not in self.context.get_properties(node.name):
                return self.get_size(node.name)
        if node.kind == "compare":
            raise UnsupportedError(f"the script {to_text(node)} is not supported. Write it beside the step")
        if node.args and is_name(node) and node in self.notation.bounds:  # as in n_l
            return self.get_size(to_text(node))
        if node.kind in ("add", "subtract"):
            left, right = (self.evaluate_integer(argument, scope) for argument in node.args)
            if node.kind == "subtract" and node.args[1].name in scope.indices and left <= right:
                self.add_guess(f"{to_text(node)} may be out of range. Write its range beside the step")
            return left + right if node.kind == "add" else left - right
        value = self.evaluate(node, scope)
        if arrays.get_shape(value) or not mp.isint(value):
            raise UnsupportedError(
                f"{to_text(node)} is an index or a bound, but is not known to be an integer"
            )
        if abs(value) > MAX_INDEX:
            raise LimitError(f"an index or a bound is beyond the limit of {MAX_INDEX:,}")
        return int(value)

    def get_span(self, length: Node = EMPTY) -> range:
        """Return the indices along an axis whose declared length is `length`."""
        if not self.has_distinct_sizes:
            return self.point.span
        if length == EMPTY:
            raise UnsupportedError("a length is not declared")
        return range(self.origin, self.evaluate_integer(length, self.root) + 1)

    def resolve_indices(self, name: Node, scope: Scope) -> tuple[str, Indices, Indices]:
        """Return the symbol of `name`, and the values of its upper and lower indices."""
        if not name.args:
            return name.name, (), ()
        base, upper, lower = split_name(name)
        evaluate = self.evaluate_integer
        return base, tuple([evaluate(i, scope) for i in upper]), tuple([evaluate(i, scope) for i in lower])

    def select_entry(self, value: Value, index: Indices) -> Value:
        return arrays.select_entry(value, [k - self.origin for k in index]) if index else value

    def build_array(self, entries: list[Value], lengths: list[int], is_row: bool = False) -> Value:
        """Arrange `entries` as a scalar, a vector or a matrix."""
        if len(lengths) != 1:
            return arrays.make_array(entries, *lengths) if lengths else entries[0]
        if not is_row and not self.context.shapes.has_columns:
            is_row = self.interpretation.choose_flag("vectors are rows", False, is_fallback=True)
        return arrays.make_array(entries, *((1, len(entries)) if is_row else (len(entries), 1)))


def get_owner(name: str, upper: Indices, scope: Scope) -> Hashable:
    """Return what a perturbation of `name` belongs to: an argument of the current call, or the name."""
    return strip_bold(name) if upper else scope.arguments.get(strip_bold(name), strip_bold(name))
