"""Proofread a document: decide which `=` signs are steps, and check each in the context of its chain."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from derivs.derivations.checking import roles
from derivs.derivations.checking.comparison import Status
from derivs.derivations.checking.equations import check_consequence
from derivs.derivations.checking.guesses import find_obstacle
from derivs.derivations.checking.variants import limit_sum_scope
from derivs.derivations.checking.verdicts import (
    History,
    Result,
    StepCheck,
    check_step,
    describe_error,
    verify_step,
)
from derivs.derivations.document.definitions import Link, list_parse_errors
from derivs.derivations.document.marks import Mark, read_marks
from derivs.derivations.document.model import Document, read_document
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.reporting import build_step
from derivs.derivations.steps import Step, Steps
from derivs.expressions.tree import EMPTY, has_derivative, list_symbols, number
from derivs.verdict import Verdict

_MAX_EARLIER_SIDES = 8  # of its chain that a step considers, besides the first
_GC_THRESHOLD = 100_000  # allocations between collections: about 20 MB
INTERNAL_ERROR = "internal error"
_MAX_CONDITIONS = 2  # the nearest conditions that a step may rest on


def proofread(path: str | os.PathLike[str]) -> Steps:
    """Test each `=` of the derivations in a Markdown, LaTeX or notebook file at random values.

    `path` is the file. The files that a LaTeX document includes are checked with it. Returns the steps in
    order. Definitions, updates and conditions are not steps.
    """
    return check_document(read_document(path))


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """Evaluation allocates many scopes, and collecting them less often saves a quarter of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD if thresholds[0] else 0, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_defer_garbage_collection()
def check_document(document: Document, report_progress: Callable[[int], None] = lambda count: None) -> Steps:
    """`report_progress` receives the number of the document's links that have just been checked."""
    marks = list(read_marks(document))
    proofreader = Proofreader(document)
    for mark in marks:
        for link in mark.links:
            proofreader.marks[link].add(mark.word)
    for _, group in groupby(
        sorted(document.defined.links, key=lambda link: link.chain.number), lambda link: link.chain
    ):
        links = list(group)
        try:
            proofreader.check_chain(links)
        except Exception as error:  # a defect that one formula exposes must not cost the rest of the document
            failure = Result(
                Verdict.INCONCLUSIVE, f"{INTERNAL_ERROR} ({error!r:.80}). Please report this formula"
            )
            proofreader.results |= {
                link: failure for link in links if link.role == "claim" or link in proofreader.results
            }
        report_progress(len(links))
    steps = {
        link: replace(
            build_step(document, link.right.offset, [link.left.tree, link.right.tree], result),
            repairs=proofreader.repairs.get(link),
        )
        for link, result in proofreader.results.items()
    }
    unused = [mark for mark in marks if mark.word == "slip" and not _mark_deliberate(mark, steps)]
    missing = Result(Verdict.INCONCLUSIVE, "the formula under this mark has no step")
    ordered = [(link.right.offset, step) for link, step in steps.items()]
    ordered += [
        (mark.offset, replace(build_step(document, mark.offset, [EMPTY] * 2, missing), deliberate=True))
        for mark in unused
    ]
    return Steps(step for _, step in sorted(ordered, key=lambda pair: pair[0]))


@dataclass
class Proofreader:
    document: Document
    marks: dict[Link, set[str]] = field(default_factory=lambda: defaultdict(set))
    results: dict[Link, Result] = field(default_factory=dict)  # of the links that are steps
    repairs: dict[Link, int] = field(default_factory=dict)  # the line of the error that a step undoes
    history: History = field(default_factory=History)
    conditions: list[tuple[Link, set[str]]] = field(default_factory=list)  # each with its free names
    last_equation: Link | None = None  # the line of a solution that the next one may follow from

    def check_chain(self, links: Sequence[Link]) -> None:
        is_anchored = has_derivative(links[0].left.tree)
        for link in links:
            if "skip" not in self.marks[link] and (result := self._check_link(link, is_anchored)):
                self.results[link] = result
                is_anchored = is_anchored and result.verdict != Verdict.INCONCLUSIVE
                if result.verdict == Verdict.VERIFIED and result.outcome:
                    self.history.choices |= result.outcome.interpretation.choices
                    self.history.choices.pop("stated values", None)
        steps = [link for link in links if link in self.results]
        for first, second in pairwise(steps):
            if first.right is second.left:
                self._compare_across(first, second)
        self._find_repairs(steps)
        sides = links[0].chain.sides
        equal_count = next(
            (k for k, side in enumerate(sides) if k and side.relation not in ("=", "≔", "≡")), len(sides)
        )
        failures = [link.position for link in links if self._is_unusable(link)]
        self.history.lemmas.add(sides[: min([equal_count, *failures])])

    def _is_unusable(self, link: Link) -> bool:
        """Whether later steps must not quote `link`: it is wrong, or sets a derivative to zero."""
        result = self.results.get(link)
        is_set_to_zero = link.right.tree == number(0) and has_derivative(link.chain.sides[0].tree)
        return result.verdict == Verdict.WRONG if result else is_set_to_zero

    def _build_context(self, link: Link) -> StepContext:
        sides = link.chain.sides
        earlier = [sides[0], *sides[max(1, link.position - _MAX_EARLIER_SIDES) : link.position]]
        offset = link.right.offset - (link.role in ("restatement", "definition"))  # to see the old definition
        trees = [
            self.document.defined.substitute_updates(side.tree, offset) for side in (link.left, link.right)
        ]
        return StepContext(
            self.document, offset, [trees[0], limit_sum_scope(*trees)], [side.tree for side in earlier]
        )

    def _check_link(self, link: Link, is_anchored: bool) -> Result | None:
        """Return the result, or None if `link` is no step. One that holds identically always is."""
        is_claimed = bool(self.marks[link] & {"claim", "slip"})
        if link.role == "definition":
            return self._check_next_equation(link, self._build_context(link))
        is_condition = "condition" in self.marks[link] or (not is_claimed and roles.is_likely_condition(link))
        is_optional = not is_claimed and (
            is_condition or roles.may_redefine(self.document, link, Result(Verdict.WRONG))
        )
        for name, side in (("left", link.left), ("right", link.right)):
            if side.error:
                return (
                    None
                    if is_optional
                    else Result(Verdict.INCONCLUSIVE, f"the {name} side could not be parsed: {side.error}")
                )
        context = self._build_context(link)
        check = StepCheck(context, self.history, link.chain, is_anchored)
        result = check.verify(is_quick=is_condition)
        if result.verdict == Verdict.VERIFIED and not (
            is_condition and roles.is_circular(self.document, link, result)
        ):
            return result
        if not is_claimed and (is_condition or link.role != "claim"):
            if "condition" not in self.marks[link] and (
                consequence := self._check_next_equation(link, context)
            ):
                return consequence
            if is_condition or link.role == "equation":
                self.last_equation = link
            if is_condition or self._is_relation(link, result):
                if result.outcome and result.outcome.sample and not roles.is_constraint(link):
                    self.conditions.append((link, result.outcome.sample.free_names))
                return None
        result = check.decide(result)
        if is_claimed:
            return result
        if result.verdict == Verdict.INCONCLUSIVE and not result.edit and roles.introduces_name(link):
            return None
        if result.verdict != Verdict.VERIFIED and roles.may_redefine(self.document, link, result):
            return None
        if result.verdict != Verdict.VERIFIED and (result.edit is None or result.edit.kind != "sign"):
            result = self._apply_conditions(link, context, result)
        return (
            result.downgrade(roles.find_role_doubt(self.document, link, result))
            if result.verdict == Verdict.WRONG
            else result
        )

    def _is_relation(self, link: Link, result: Result) -> bool:
        """Whether `link` relates different quantities, as Ax = b does, and so is no identity."""
        sample = result.outcome.sample if result.outcome and result.outcome.is_mismatch else None
        if link.role != "equation" or sample is None:
            return False
        left, right = (
            trace.free_names | {str(call[0]) for call in trace.arbitrary_calls} for trace in sample.traces
        )
        return bool(left - right and right - left) and not any(trace.defined_names for trace in sample.traces)

    def _check_next_equation(self, link: Link, context: StepContext) -> Result | None:
        """Check `link` as the next line in solving the last equation."""
        previous, chain = self.last_equation, link.chain
        if (
            previous is None
            or link.position > 1
            or link.right.relation != "="
            or not context.is_in_section(previous.right.offset)
        ):
            return None
        between = self.document.chains[previous.chain.number + 1 : chain.number]
        is_implied = "⇒" in chain.before
        if (
            not (chain.stands_alone or is_implied)
            or sum(len(each.sides) > 1 and each.stands_alone for each in between) > 1
        ):
            return None
        premise = [previous.left.tree, previous.right.tree]
        if (
            roles.is_constraint(link)
            or EMPTY in (*premise, *context.trees)
            or set(premise) == set(context.trees)
        ):
            return None
        line = self.document.text.locate(previous.right.offset).line
        result = check_consequence(replace(context, is_equation=True), premise, line, self.history)
        if result and result.edit and not roles.is_derived_from(result, premise):
            result = None  # a parallel equation, as w·x + b = -1 is to w·x + b = 1
        if result:
            self.last_equation = link
            return result.downgrade(
                link.left.warning or link.right.warning or previous.left.warning or previous.right.warning
            )
        if is_implied and not between and link.role != "definition":
            self.last_equation = link
            return Result(Verdict.INCONCLUSIVE, f"it could not be derived from the equation on line {line}")
        return None

    def _apply_conditions(self, link: Link, context: StepContext, result: Result) -> Result:
        """A step may rest on an earlier condition in its section, which random values do not meet."""
        sample = result.outcome.sample if result.outcome else None
        follows_derivative = has_derivative(link.chain.sides[0].tree) or has_derivative(link.left.tree)
        for other, names in self.conditions[: -_MAX_CONDITIONS - 1 : -1] if sample else ():
            # A derivative is worked out in general, before it is set to zero.
            is_goal = follows_derivative and (
                other.is_solving or number(0) in (other.left.tree, other.right.tree)
            )
            is_relevant = (
                sample and names and names <= sample.free_names and context.is_in_section(other.right.offset)
            )
            if is_relevant and not is_goal and other.chain is not link.chain:
                line = self.document.text.locate(other.right.offset).line
                verified = check_consequence(context, [other.left.tree, other.right.tree], line, self.history)
                reason = f"it fails, but may rest on the condition on line {line}. Mark it `claim` if not"
                return verified or result.downgrade(
                    "" if result.edit and result.edit.kind != "removal" else reason
                )
        return result

    def _compare_across(self, first: Link, second: Link) -> None:
        """Given A = B = C, compare A with C.

        If they are equal, an edit of B needs no further corroboration. If they differ although both steps
        hold, B was interpreted in two ways.
        """
        results, context = (self.results[first], self.results[second]), self._build_context(second)
        trees = [self._build_context(first).trees[0], context.trees[1]]
        if all(result.verdict == Verdict.VERIFIED for result in results):
            outcomes = [result.outcome.interpretation.choices if result.outcome else {} for result in results]
            if first.role == "claim" and outcomes[1] and outcomes[0] != outcomes[1]:
                across = check_step(replace(context, trees=trees))
                self.results[second] = across if across.verdict == Verdict.WRONG else results[1]
            return
        if (
            results[0].verdict != Verdict.INCONCLUSIVE
            or results[1].verdict == Verdict.VERIFIED
            or EMPTY in trees
        ):
            return
        if not any(
            result.edit or (_is_value_mismatch(result) and _shares_names(result)) for result in results
        ):
            self._skip_middle_side(first, second, replace(context, trees=trees))
            return
        middle = first.right.tree
        is_plain = not has_derivative(middle) and set(list_symbols(middle)) <= set(list_symbols(*trees))
        is_plain = (
            is_plain
            and all(_is_value_mismatch(result) for result in results)
            and not list_parse_errors(middle)
        )
        is_suspect = (is_plain or any(result.edit for result in results)) and not first.right.warning
        if is_suspect and verify_step(context, trees, self.history):
            for link, result in zip((first, second), results, strict=True):
                if result.verdict == Verdict.INCONCLUSIVE and result.outcome and result.outcome.is_mismatch:
                    result.verdict = Verdict.WRONG
                    describe_error(result)
                    self.results[link] = result

    def _skip_middle_side(self, first: Link, second: Link, context: StepContext) -> None:
        """Where B of A = B = C cannot be evaluated, decide the second step by comparing A with C."""
        result = check_step(context, self.history)
        if result.verdict == Verdict.VERIFIED:
            self.results[second] = replace(result, reason="its right side equals the side before its left")
        doubts = (roles.find_role_doubt(self.document, link, result) for link in (first, second))
        if result.verdict == Verdict.WRONG and result.is_corroborated and not any(doubts):
            self.results[second] = replace(
                result, reason=f"against the side before its left, {result.reason}"
            )

    def _find_repairs(self, steps: Iterable[Link]) -> None:
        """Tell an error from the step that only returns to the value before it."""
        error: Link | None = None
        for link in steps:
            result = self.results[link]
            if result.verdict != Verdict.WRONG:
                continue
            context = self._build_context(link)
            if error and verify_step(
                context, [self._build_context(error).trees[0], context.trees[1]], self.history
            ):
                line = self.repairs[link] = self.document.text.locate(error.right.offset).line
                result.reason, error = (
                    f"it only returns to the right value, after the error on line {line}",
                    None,
                )
            else:
                error = error or link


def _is_value_mismatch(result: Result) -> bool:
    outcome = result.outcome
    if outcome is None or outcome.sample is None or outcome.status != Status.UNEQUAL:
        return False
    return not find_obstacle(outcome.sample.state.context, outcome.sample)


def _shares_names(result: Result) -> bool:
    """Whether both sides call the same undefined functions, so that no definition is missing."""
    traces = result.outcome.sample.traces if result.outcome and result.outcome.sample else []
    return len({frozenset(call[0] for call in trace.arbitrary_calls) for trace in traces}) == 1


def _mark_deliberate(mark: Mark, steps: dict[Link, Step]) -> bool:
    """Mark the first wrong step and its repair as deliberate, or else the last step, which then fails."""
    links = [link for link in mark.links if link in steps]
    if not links:
        return False
    error = next((link for link in links if steps[link].verdict == Verdict.WRONG), links[-1])
    for position in range(error.position, len(error.chain.sides)):
        link = error._replace(position=position, role=error.role if position == error.position else "claim")
        if link == error or (link in steps and steps[link].repairs == steps[error].line):
            steps[link] = replace(steps[link], deliberate=True)
    return True
