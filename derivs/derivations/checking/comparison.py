"""Compare the two sides of a step at random points, under each interpretation of their notation in turn."""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from derivs.derivations.checking import sampling
from derivs.derivations.checking.edits import iterate_negations
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.evaluation.point import Assumption, Point
from derivs.derivations.evaluation.rules import RULES, evaluate_side
from derivs.derivations.evaluation.scope import Scope
from derivs.derivations.evaluation.state import State, Trace
from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.evaluator import Budget
from derivs.expressions.interpretation import (
    EvaluationError,
    Interpretation,
    InterpretationError,
    UnsupportedError,
)
from derivs.expressions.printing import to_text
from derivs.expressions.reals import DomainError, LimitError
from derivs.expressions.tree import Node, has_derivative, number, walk

# Difference quotients err by 1e-21, integrals by about 1e-12, and a Python function by 1e-16 times its
# condition number. An error in a derivation changes the leading digits.
RTOL = 1e-9
# A side below this is zero: it is what a difference quotient leaves of a true 0.
ZERO_ATOL = 1e-15
# A step is not reported as wrong before all interpretations with this many non-default choices are tried.
MAX_CHOICES = 2
# Further points at which a term that has been zero so far may turn out to matter, as with a one-hot label.
_EXTRA_POINTS = 6
_SETUP_OPERATIONS = 30  # the measured cost of starting an interpretation, in node evaluations


class Status(Enum):
    EQUAL = auto()
    UNEQUAL = auto()
    UNEQUAL_SHAPES = auto()
    INVALID = auto()  # the interpretation makes a side ill-formed, or the step vacuous
    UNSUPPORTED = auto()


class Sample:
    """One point under one interpretation. It can evaluate the sides again after an edit."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.scopes = [Scope(state.root.indices), Scope(state.root.indices)]
        self.traces = [Trace(), Trace()]
        self.values: list[Value] = []

    def evaluate(self, side: int, tree: Node, trace: Trace | None = None) -> Value:
        self.state.trace = trace or Trace(
            samples=self.traces[side].samples, matches=self.traces[side].matches
        )
        return evaluate_side(self.state, tree, self.scopes[side])

    def compute_gap(self, values: Sequence[Value]) -> float:
        """Return the largest difference relative to the larger side, or infinity if the shapes differ."""
        if not have_same_shape(*values):
            return float("inf")
        gap = arrays.compute_max_norm(arrays.subtract(*values))
        if gap <= ZERO_ATOL + max(map(sampling.get_rounding_allowance, self.state.context.trees)):
            return 0.0
        return float(gap / max(map(arrays.compute_max_norm, values)))

    @cached_property
    def agrees(self) -> bool:
        return self.compute_gap(self.values) <= RTOL

    def agrees_after_edit(self, side: int, tree: Node, other_tree: Node) -> bool:
        try:
            other = (
                self.values[1 - side] if len(self.values) > 1 - side else self.evaluate(1 - side, other_tree)
            )
            return self.compute_gap([self.evaluate(side, tree), other]) <= RTOL
        except (EvaluationError, DomainError):
            return False
        except LimitError:
            if self.state.evaluator.budget.remaining < 0:
                raise
            return False

    @property
    def is_zero(self) -> bool:
        return all(arrays.compute_max_norm(value) <= ZERO_ATOL for value in self.values)

    @property
    def free_names(self) -> set[str]:
        return self.traces[0].free_names | self.traces[1].free_names


def have_same_shape(left: Value, right: Value) -> bool:
    """A scalar 0 matches any shape."""
    has_zero = any(not arrays.get_shape(value) and not value for value in (left, right))
    return has_zero or arrays.get_shape(left) == arrays.get_shape(right)


@dataclass(eq=False)
class Outcome:
    """The result of one interpretation. `sample` is the first mismatch, or where a side had no value."""

    status: Status
    interpretation: Interpretation
    sample: Sample | None = None
    error: Exception | None = None
    agreeing: list[Sample] = field(default_factory=list)

    @property
    def is_mismatch(self) -> bool:
        return self.status in (Status.UNEQUAL, Status.UNEQUAL_SHAPES)

    @property
    def signature(self) -> Hashable:
        """Equal for outcomes that reached the same ambiguities, and the same values or error."""
        values = self.sample.values if self.sample else []
        entries = tuple((arrays.get_shape(value), *arrays.list_entries(value)) for value in values)
        return entries, str(self.error), len(self.interpretation.option_counts) if self.error else 0

    @property
    def reason(self) -> str:
        if isinstance(self.error, DomainError):
            return f"no point was found where both sides have a value: {self.error}. Declare the ranges"
        return ("it is too large to check: " if isinstance(self.error, LimitError) else "") + str(self.error)


def resolve_tree(tree: Node, choices: Mapping[Hashable, int]) -> Node:
    """Replace each ambiguous node with the chosen parse. Unchanged subtrees keep their identity."""
    if tree.kind == "ambiguous":
        return resolve_tree(tree.args[min(choices.get(tree.name or tree, 0), len(tree.args) - 1)], choices)
    arguments = tuple(resolve_tree(argument, choices) for argument in tree.args)
    return (
        tree
        if all(a is b for a, b in zip(arguments, tree.args, strict=True))
        else tree._replace(args=arguments)
    )


class Comparison:
    def __init__(
        self,
        context: StepContext,
        budget: Budget,
        assumptions: Sequence[Assumption] = (),
        has_distinct_sizes: bool = False,
    ) -> None:
        self.context, self.budget, self.assumptions = context, budget, assumptions
        self.has_distinct_sizes = has_distinct_sizes
        self.plan = sampling.plan_points(context)
        self.outcomes: list[Outcome] = []
        self.first_cost = 0  # the operations that the default interpretation took
        self._pending = deque([Interpretation()])
        self._seen: set[Hashable] = set()  # the choices that were queued, and the signatures of the outcomes
        self._points: dict[Hashable, Point] = {}
        self._last_sample: Sample | None = None

    def search(self, operations: int, preferred: Mapping[Hashable, int] | None = None) -> Outcome | None:
        """Try interpretations breadth-first, and return the first under which the step holds.

        No new one is started after `operations`, and a later call resumes the search. `preferred` holds the
        choices that verified earlier steps, which are tried second.
        """
        floor = max(0, self.budget.remaining - operations)
        while self._pending and self.budget.remaining >= (
            floor if len(self.outcomes) != 1 or not operations else 0
        ):
            outcome = self.run_interpretation(self._pending.popleft())
            self.outcomes.append(outcome)
            if outcome.status == Status.EQUAL:
                return outcome
            self.first_cost = self.first_cost or min(
                operations, int(self.budget.limit - self.budget.remaining)
            )
            self.budget.remaining -= _SETUP_OPERATIONS
            if outcome.signature in self._seen:
                continue  # its last choice changed nothing, so combining that with others is futile
            self._seen.add(outcome.signature)
            shapes_match = Status.UNEQUAL in (outcome.status, self.outcomes[0].status)
            neighbors = list(outcome.interpretation.iterate_neighbors(shapes_match))
            if (
                len(self.outcomes) == 1
                and preferred
                and preferred.keys() & outcome.interpretation.option_counts.keys()
            ):
                neighbors.insert(0, Interpretation(dict(preferred)))
            for neighbor in neighbors:
                if (key := frozenset(neighbor.choices.items())) not in self._seen:
                    self._seen.add(key)
                    self._pending.append(neighbor)
        return None

    @property
    def is_complete(self) -> bool:
        """Whether the search has tried every plausible interpretation."""
        return self.budget.remaining >= 0 and all(len(each.choices) > MAX_CHOICES for each in self._pending)

    def run_interpretation(self, interpretation: Interpretation) -> Outcome:
        outcome = Outcome(Status.EQUAL, interpretation)
        try:
            if not self._add_samples(outcome, range(len(self.plan))):
                self._require_sensitivity(outcome)
        except (EvaluationError, DomainError, LimitError) as error:
            outcome.status = Status.INVALID if isinstance(error, InterpretationError) else Status.UNSUPPORTED
            outcome.sample, outcome.error = self._last_sample, error
        interpretation.choices = interpretation.get_used_choices()
        return outcome

    def _add_samples(self, outcome: Outcome, numbers: range) -> bool:
        """Extend `outcome` with a sample at each point, and return whether one is a mismatch."""
        for sample in self.iterate_samples(outcome.interpretation, numbers):
            if not sample.agrees:
                outcome.status = Status.UNEQUAL if have_same_shape(*sample.values) else Status.UNEQUAL_SHAPES
                outcome.sample = sample
                return True
            outcome.agreeing.append(sample)
        outcome.sample = outcome.agreeing[0]
        return False

    def _require_sensitivity(self, outcome: Outcome) -> None:
        """Reject an interpretation under which the step would also hold with one of its terms negated."""
        choices = outcome.interpretation.get_used_choices()
        trees = [resolve_tree(tree, choices) for tree in self.context.trees]
        is_assumed = any(each.kind not in ("given", "premise") for each in self.assumptions)
        is_default = not (choices or is_assumed or self.context.is_equation or trees[0].name == "variation")
        traces, is_zero = outcome.agreeing[0].traces, all(sample.is_zero for sample in outcome.agreeing)
        unread = [variable for trace in traces for variable in trace.unread_variables]
        is_claimed_zero = number(0) in trees and not self.context.premises
        if unread and ((is_zero and not is_claimed_zero) or all(trace.has_unread_name for trace in traces)):
            raise InterpretationError(
                f"nothing says how it depends on {unread[0]}. Define the quantities in between"
            )
        if (
            is_zero
            and number(0) not in trees
            and (choices or self.assumptions or trees[1].kind == "multiply")
        ):
            raise InterpretationError("both sides are zero, so that their agreement shows nothing")
        has_extra_points = False
        for side, tree in enumerate(trees):
            for term, negated in iterate_negations(tree):

                def is_insensitive(side: int = side, negated: Node = negated) -> bool:
                    return all(
                        each.agrees_after_edit(side, negated, trees[1 - side]) for each in outcome.agreeing
                    )

                if _may_vanish(term) or not is_insensitive():
                    continue
                if not has_extra_points:
                    has_extra_points = True
                    if self._add_samples(outcome, range(len(self.plan), len(self.plan) + _EXTRA_POINTS)):
                        return
                if not is_default and is_insensitive():
                    raise InterpretationError(f"it holds only where the term {to_text(term)} has no effect")

    def iterate_samples(self, interpretation: Interpretation, numbers: range) -> Iterator[Sample]:
        """Yield a sample at each point where both sides are defined, which must be half of them."""
        shapes = self.context.shapes
        length = interpretation.choose("length", shapes.lengths)
        span = range(
            interpretation.choose("origin", (1, 0) if 0 in shapes.literal_indices else (1,)), length + 1
        )
        failure_count = 0
        for index, point_number in enumerate(numbers):
            try:
                yield self._find_sample(interpretation, point_number, span)
            except DomainError:
                failure_count += 1
                if 2 * failure_count > max(index + 1, 2):
                    raise

    def _find_sample(self, interpretation: Interpretation, point_number: int, span: range) -> Sample:
        planned = self.plan[point_number % len(self.plan)]
        fallbacks = sampling.FALLBACK_INTERVALS[: 2 if self.context.premises else None]
        attempts = [planned] * (1 + self.context.has_branches) + [[interval] for interval in fallbacks]
        for attempt, intervals in enumerate(attempts):
            key = (point_number, attempt, span)
            if key not in self._points or self.context.premises:
                self._points[key] = Point(
                    self.context, self.assumptions, point_number, attempt, intervals, span
                )
            try:
                return self._create_sample(interpretation, self._points[key])
            except DomainError:
                if attempt == len(attempts) - 1:
                    raise
            except UnsupportedError:  # an integral or a limit may diverge for negative values only
                if intervals[0][0] >= 0:
                    raise
        raise AssertionError("the last attempt returns or raises")

    def _create_sample(self, interpretation: Interpretation, point: Point) -> Sample:
        state = State(RULES, point, interpretation, self.budget, self.has_distinct_sizes)
        self._last_sample = None
        sampling.assign_indices(state)
        for assumption in self.assumptions:
            if assumption.kind == "premise":
                sampling.solve_premise(state, assumption.name)
        sample = self._last_sample = Sample(state)
        for side, tree in enumerate(self.context.trees):
            sample.values.append(sample.evaluate(side, tree, sample.traces[side]))
        return sample


def _may_vanish(term: Node) -> bool:
    """Whether a correct step may write `term` although it is zero, as it does ∂c/∂x and 0·x."""
    return has_derivative(term) or any(node == number(0) or node.kind == "indicator" for node in walk(term))
