"""Decide one step.

It is verified if its sides agree under a sensitive interpretation. It is wrong if they differ under an
interpretation that guessed nothing, or if one small edit makes them agree. Otherwise it is inconclusive.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from derivs.checker.diagnosis.patterns import Diagnosis, Mismatch, name_pattern
from derivs.derivations.checking.assumptions import Hypothesis, Support, list_hypotheses
from derivs.derivations.checking.comparison import RTOL, Comparison, Outcome, Sample, Status, resolve_tree
from derivs.derivations.checking.edits import EDIT_KINDS, Edit, are_one_edit_apart, iterate_candidates
from derivs.derivations.checking.guesses import find_guess, find_obstacle
from derivs.derivations.checking.lemmas import Lemmas
from derivs.derivations.checking.variants import (
    build_chain_rule_variant,
    iterate_local_variants,
    iterate_weaker_variants,
)
from derivs.derivations.document.chains import Chain
from derivs.derivations.document.notation import get_family, iterate_uses, list_free_indices
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.evaluation.derivatives import LayoutError
from derivs.derivations.evaluation.point import Assumption
from derivs.derivations.evaluation.shapes import DEFAULT_LENGTH
from derivs.expressions import arrays
from derivs.expressions.evaluator import Budget
from derivs.expressions.interpretation import EvaluationError, Interpretation, ShapeMismatchError
from derivs.expressions.printing import to_text
from derivs.expressions.reals import DomainError, LimitError
from derivs.expressions.tree import Node, get_default_parse, has_derivative, is_name, list_symbols, walk
from derivs.verdict import Verdict

# Operations, of about 20 µs each, that one comparison may take.
MAX_OPERATIONS = 60_000
# Operations after which a search starts no new interpretation. On public documents, ten times as many
# verify about 2% more steps. Only a step that is about to be reported as wrong is searched to the end.
SHORT_SEARCH, _VARIANT_SEARCH, _MAIN_SEARCH, _FULL_SEARCH = 1_000, 2_000, 4_000, 25_000
_CONFIRMATION_FACTOR = 15  # how far one interpretation, tested at all its points, may exceed those
_EDIT_OPERATIONS = 8_000  # half for each of the first two variants of a step, and a share for each other
# An assumption or an edit is itself unusual, so it is combined with only the first few interpretations.
_COMBINED_INTERPRETATIONS = 4
_DIAGNOSIS_POINTS = 6  # over which a pattern, such as a constant factor, must persist
# Properties that are drawn for arrays of the default length, and mean nothing at another.
_LENGTH_DEPENDENT = {"simplex", "one-hot", "unit", "orthogonal", "class"}


@dataclass
class Result:
    """`outcome` and `edit` are kept for an inconclusive step too, whose neighbors may corroborate them."""

    verdict: Verdict
    reason: str = ""
    outcome: Outcome | None = None
    edit: Edit | None = None
    diagnosis: Diagnosis | None = None
    is_corroborated: bool = False  # whether `edit` is evidence enough for a mismatch that rests on a guess

    def downgrade(self, reason: str) -> "Result":
        """Make a wrong step inconclusive, if there is a `reason`."""
        if reason and self.verdict == Verdict.WRONG:
            self.verdict, self.reason = Verdict.INCONCLUSIVE, reason
        return self


@dataclass
class History:
    """What the earlier steps of a document established."""

    choices: dict[Hashable, int] = field(default_factory=dict)  # that verified them
    lemmas: Lemmas = field(default_factory=Lemmas)


@dataclass
class StepCheck:
    context: StepContext
    history: History = field(default_factory=History)
    chain: Chain | None = None
    is_anchored: bool = False  # whether decided steps lead from a derivative to the left side
    comparisons: list[Comparison] = field(default_factory=list)  # of the variants that were tried

    def verify(self, is_quick: bool = False) -> Result:
        """Return a verified result, or else an inconclusive one with the most likely outcome."""
        for variant in iterate_local_variants(self.context):
            if result := self._search(variant, SHORT_SEARCH):
                return result
        result = self._search(self.context, SHORT_SEARCH if is_quick else _MAIN_SEARCH)
        return result or Result(Verdict.INCONCLUSIVE, outcome=_rank_outcomes(self.comparisons[-1])[0])

    def decide(self, result: Result) -> Result:
        """Continue from the `result` of `verify`."""
        outcome, main = result.outcome, self.comparisons[-1]
        if result.verdict != Verdict.INCONCLUSIVE or result.reason or outcome is None:
            return result
        guess = self._find_guess(outcome)
        samples = [each.sample for each in main.outcomes if each.sample]
        hypotheses = list_hypotheses(
            self.context, self.chain, set[str]().union(*(each.free_names for each in samples))
        )
        stated = [each for each in hypotheses if each.support == Support.STATED]
        if hypothesis := self._find_hypothesis(main, stated):
            return Result(Verdict.VERIFIED, f"given that {hypothesis.phrase}")
        if verified := (guess and self._verify_weaker_variants(outcome)) or self._verify_with_lemmas():
            return verified
        result = self._find_edit(stated) or Result(Verdict.WRONG, outcome=outcome)
        if guess and not result.is_corroborated:
            return result.downgrade(guess)
        if (equal := main.search(_FULL_SEARCH)) and not _is_insensitive(equal, result):
            return _check_distinct_sizes(self.context, equal)
        if not (main.is_complete or result.is_corroborated):
            return result.downgrade("it has too many interpretations to try. Declare the shapes")
        if (
            not outcome.is_mismatch
            and not result.is_corroborated
            and any(each.status != Status.INVALID for each in main.outcomes)
        ):
            return result.downgrade(outcome.reason)
        describe_error(result)
        likeliest = [_rank_outcomes(comparison)[0] for comparison in self.comparisons]
        unstated = [
            each
            for each in hypotheses
            if each.support != Support.STATED
            and (result.outcome not in likeliest or _may_explain(each, result))
        ]
        hypothesis = self._find_hypothesis(main, unstated)
        if hypothesis and hypothesis.support == Support.PLAUSIBLE:
            result.edit = None
            return result.downgrade(f"it holds only if {hypothesis.phrase}. {hypothesis.remedy}")
        if hypothesis:
            condition = f"would be true if {hypothesis.phrase.replace(' is ', ' were ')}"
            result.reason += f"; it {condition}"
            if result.edit or not result.diagnosis:
                result.diagnosis = Diagnosis("assumption", condition)
        return result

    def _search(self, context: StepContext, operations: int) -> Result | None:
        comparison = Comparison(context, Budget(min(MAX_OPERATIONS, _CONFIRMATION_FACTOR * operations)))
        self.comparisons.append(comparison)
        if outcome := comparison.search(operations, self.history.choices):
            return _check_distinct_sizes(
                replace(context, hidden=frozenset()) if context.hidden and context.variables else context,
                outcome,
            )
        return None

    def _find_guess(self, outcome: Outcome) -> str:
        if outcome.is_mismatch:
            return find_guess(self.context, outcome, self.is_anchored)
        traces = outcome.sample.traces if outcome.sample else []
        guessed = ", ".join(dict.fromkeys(name for trace in traces for name in trace.guessed_shapes))
        # A product of derivatives is often shorthand, whose shapes are not meant to match.
        is_shorthand = self.context.unknowns or any(
            map(has_derivative, self.context.trees[len(outcome.sample.values) if outcome.sample else 0 :])
        )
        is_declared = not (
            guessed or is_shorthand or any(trace.guesses or trace.obstacles for trace in traces)
        )
        if is_declared and isinstance(outcome.error, ShapeMismatchError):
            return ""
        return outcome.reason + (
            f". Declare the shape of {guessed}" if guessed and ". " not in outcome.reason else ""
        )

    def _verify_weaker_variants(self, outcome: Outcome) -> Result | None:
        context = self.context
        is_plain = all(node.kind != "transpose" for node in context.nodes)
        scalar_variants = [(context, "taking every symbol as a scalar")] * (
            isinstance(outcome.error, LayoutError) and is_plain
        )
        if chain_rule := build_chain_rule_variant(context):
            scalar_variants.append(
                (chain_rule, "as an instance of the chain rule, taking every symbol as a scalar")
            )
        for variant, phrase in scalar_variants:
            if Comparison(variant, Budget(MAX_OPERATIONS), [Assumption("scalars")]).search(SHORT_SEARCH):
                return Result(Verdict.VERIFIED, phrase)
        for variant, phrase in iterate_weaker_variants(context):
            if result := self._verify_variant(variant, phrase):
                return result
        return None

    def _verify_with_lemmas(self) -> Result | None:
        if substitution := self.history.lemmas.substitute(self.context):
            context, offset, is_stale = substitution
            phrase = f"given the result on line {context.document.text.locate(offset - 1).line}"
            for variant in [*islice(iterate_local_variants(context), 1), context]:
                if result := self._verify_variant(variant, phrase):
                    return result
                if is_stale:
                    self.comparisons.pop()  # so that no edit is searched for under it
        return None

    def _verify_variant(self, variant: StepContext, phrase: str) -> Result | None:
        result = self._search(variant, _VARIANT_SEARCH)
        return replace(result, reason=phrase) if result and result.verdict == Verdict.VERIFIED else None

    def _find_hypothesis(self, main: Comparison, hypotheses: Sequence[Hypothesis]) -> Hypothesis | None:
        """Return the first of `hypotheses` under which the step holds."""
        budget = Budget(MAX_OPERATIONS)
        outcomes = [each for each in main.outcomes if each.status == Status.UNEQUAL] or main.outcomes
        for hypothesis in hypotheses:
            comparison = Comparison(self.context, budget, hypothesis.assumptions)
            for tried in outcomes[: 1 if hypothesis.support == Support.NONE else _COMBINED_INTERPRETATIONS]:
                outcome = comparison.run_interpretation(Interpretation(dict(tried.interpretation.choices)))
                if budget.remaining < 0:
                    return hypothesis if hypothesis.support == Support.PLAUSIBLE else None
                # Holding a quantity fixed explains nothing if it only makes a derivative vanish.
                is_fixing = hypothesis.assumptions[0].kind in ("free", "direct")
                if outcome.status == Status.EQUAL and not (is_fixing and _count_unread(outcome)):
                    return hypothesis
        return None

    def _find_edit(self, stated: Sequence[Hypothesis]) -> Result | None:
        """Return the best edit of any variant: the first that is corroborating, or else the first."""
        comparisons = list(self.comparisons)
        for hypothesis in stated[:2]:
            comparisons.append(Comparison(self.context, Budget(MAX_OPERATIONS), hypothesis.assumptions))
            comparisons[-1].search(0)
        distinct = {(*each.context.trees, each.outcomes[0].signature): each for each in comparisons[::-1]}
        comparisons = [each for each in comparisons if each in distinct.values()]
        results = []
        for index, comparison in enumerate(comparisons):
            for result in iterate_edits(
                comparison, _EDIT_OPERATIONS // (2 if index < 2 else len(comparisons))
            ):
                if result.is_corroborated:
                    return result
                results.append(result)
        return next(iter(results), None)


def _rank_outcomes(comparison: Comparison) -> list[Outcome]:
    """Sort by likelihood. Interpretations whose shapes match come first."""
    valid = [
        outcome for outcome in comparison.outcomes if outcome.status != Status.INVALID
    ] or comparison.outcomes
    if valid[0].status == Status.UNEQUAL_SHAPES:
        valid = sorted(valid, key=lambda outcome: outcome.status != Status.UNEQUAL)
    return valid


def iterate_edits(comparison: Comparison, operations: int = _EDIT_OPERATIONS) -> Iterator[Result]:
    """Yield the first edit that makes the step hold, under each of the most likely interpretations."""
    context, budget = comparison.context, Budget(operations + 2 * comparison.first_cost)
    outcomes = [each for each in _rank_outcomes(comparison) if each.is_mismatch][:_COMBINED_INTERPRETATIONS]
    outcomes += [each for each in comparison.outcomes[:1] if not each.is_mismatch]
    is_result = has_derivative(context.trees[0]) and all(
        node.kind != "derivative" for node in walk(context.trees[1])
    )
    closure = context.build_closure(context.trees[:1]) if is_result else []
    inputs = [
        use
        for tree in closure
        for use in iterate_uses(tree)
        if is_name(use) and set(list_free_indices(use)) <= set(context.indices)
    ]
    with suppress(LimitError):
        for outcome in outcomes:
            sample, choices = outcome.sample, outcome.interpretation.choices
            if sample is None or not (kinds := _list_useful_kinds(context, outcome, sample)):
                continue
            sample.state.evaluator.budget = budget
            trees = [resolve_tree(tree, choices) for tree in context.trees]
            for edit in iterate_candidates(
                trees, list(sample.state.sizes), context.shapes.has_arrays, kinds, inputs
            ):
                if not sample.agrees_after_edit(edit.side, edit.tree, trees[1 - edit.side]):
                    continue
                budget.spend(comparison.first_cost)
                edited = replace(context, trees=[trees[0], edit.tree] if edit.side else [edit.tree, trees[1]])
                confirmation = Comparison(edited, Budget(MAX_OPERATIONS), comparison.assumptions)
                confirmed = confirmation.run_interpretation(Interpretation(dict(choices)))
                is_vacuous = not context.premises and all(each.is_zero for each in confirmed.agreeing)
                if (
                    confirmed.status == Status.EQUAL
                    and not is_vacuous
                    and _count_unread(confirmed) <= _count_unread(outcome)
                ):
                    is_strong = edit.kind != "removal" and not are_one_edit_apart(
                        trees, context.shapes.has_arrays
                    )
                    yield Result(Verdict.WRONG, outcome=outcome, edit=edit, is_corroborated=is_strong)
                    break


def _is_insensitive(equal: Outcome, result: Result) -> bool:
    """Whether `equal` holds with and without the edit of `result`, as the edited term vanishes under it."""
    edit = result.edit
    if not (edit and result.is_corroborated and equal.sample) or edit.kind in ("transpose", "variable"):
        return False  # a definition may well make a matrix symmetric, or two names equal
    trees = equal.sample.state.context.trees
    with suppress(LimitError):
        is_whole_side = to_text(edit.original) == to_text(
            resolve_tree(trees[edit.side], equal.interpretation.choices)
        )
        return is_whole_side and all(
            each.agrees_after_edit(edit.side, edit.tree, trees[1 - edit.side]) for each in equal.agreeing
        )
    return False


def _count_unread(outcome: Outcome) -> int:
    """Count the derivatives that vanish because nothing links operand and variable."""
    return (
        len({name for trace in outcome.sample.traces for name in trace.unread_variables})
        if outcome.sample
        else 0
    )


def _list_useful_kinds(context: StepContext, outcome: Outcome, sample: Sample) -> Sequence[str]:
    """Return the kinds of edit that could make the sides agree. A name that one side lacks rules out most."""
    opaque = [
        {node for node in walk(get_default_parse(tree)) if node.kind == "opaque"} for tree in context.trees
    ]
    if (
        context.code
        or opaque[0] != opaque[1]
        or find_obstacle(context, sample)
        or isinstance(outcome.error, LimitError)
    ):
        return ()
    if not outcome.is_mismatch:
        return ("transpose", "exponent", "index") if outcome.status == Status.INVALID else ("sign",)
    if context.is_equation:
        return EDIT_KINDS
    if build_chain_rule_variant(context):  # it may be about another graph than the definitions describe
        return ("index", "removal")
    if any(
        trace.unread_variables and not arrays.compute_max_norm(value)
        for trace, value in zip(sample.traces, sample.values, strict=True)
    ):
        return ()
    left, right = (
        trace.free_names | {str(call[0]) for call in trace.arbitrary_calls} for trace in sample.traces
    )
    if len(right - left) + len(left.intersection(map(get_family, context.unknowns)) - right) > 1 or (
        right - left and left - right
    ):
        return ("removal",) if not left - right else ()
    return ("variable", "index", "removal") if right - left else EDIT_KINDS


def _may_explain(hypothesis: Hypothesis, result: Result) -> bool:
    """An unstated assumption never hides a wrong sign, or an edit of a name that it is not about."""
    edit = result.edit
    if edit is None or not result.is_corroborated:
        return True
    kinds = {each.kind for each in hypothesis.assumptions}
    names = {name for each in hypothesis.assumptions for name in (each.name, *list_symbols(each.condition))}
    is_about_edit = not set(map(get_family, names)).isdisjoint(
        map(get_family, list_symbols(edit.old, edit.new))
    )
    is_fixing = bool(kinds & {"free", "direct", "one step"})
    return edit.kind != "sign" and (is_fixing or (edit.kind != "factor" and is_about_edit))


def describe_error(result: Result) -> None:
    """Fill in the diagnosis and the reason of a wrong step."""
    outcome, edit = result.outcome, result.edit
    assert outcome
    if outcome.is_mismatch and outcome.sample and not outcome.sample.state.context.is_equation:
        result.diagnosis = _find_pattern(outcome, outcome.sample)
    if edit and (result.diagnosis is None or result.diagnosis.kind not in ("sign", "scale", "transposed")):
        result.diagnosis = Diagnosis("term", f"would be true {edit.describe()}")
    elif not outcome.is_mismatch:
        result.diagnosis = Diagnosis("shape", f"is ill-formed: {outcome.reason}")
    if edit and result.diagnosis:
        result.diagnosis.details.update(
            side=("left", "right")[edit.side], old=to_text(edit.old), new=to_text(edit.new)
        )
    side = (
        "left" if edit and not edit.side and result.diagnosis and result.diagnosis.kind == "term" else "right"
    )
    result.reason = (
        f"the {side} side {result.diagnosis.message}" if result.diagnosis else "the two sides differ"
    )


def _find_pattern(outcome: Outcome, first: Sample) -> Diagnosis | None:
    if outcome.status == Status.UNEQUAL_SHAPES:
        left, right = map(arrays.describe_shape, first.values)
        return Diagnosis("shape", f"is {right}, but the left is {left}")
    state, mismatches = first.state, []
    comparison = Comparison(
        state.context, Budget(MAX_OPERATIONS), list(state.assumptions), state.has_distinct_sizes
    )
    with suppress(EvaluationError, DomainError, LimitError):
        for sample in comparison.iterate_samples(outcome.interpretation, range(_DIAGNOSIS_POINTS)):
            actual, claimed = (np.array(arrays.to_floats(value)) for value in sample.values)
            if (
                not sample.agrees
                and sample.compute_gap(sample.values) < np.inf
                and actual.dtype == claimed.dtype == float
            ):
                actual, claimed = np.broadcast_arrays(actual, claimed)
                mismatches.append(Mismatch(claimed, actual, RTOL * float(np.max(np.abs(actual)))))
    return name_pattern(mismatches, {f"{name} is {size} here": size for name, size in state.sizes.items()})


def _check_distinct_sizes(context: StepContext, outcome: Outcome) -> Result:
    """All sizes were equal so far, which would hide 1/n in place of 1/m."""
    assert outcome.sample
    verified, choices = Result(Verdict.VERIFIED, outcome=outcome), outcome.interpretation.choices
    has_size_as_factor = any(use.name in outcome.sample.state.sizes for use in context.uses)
    properties = {word for name in outcome.sample.free_names for word in context.get_properties(name)}
    has_fixed_length = context.shapes.lengths != [DEFAULT_LENGTH] or "origin" in choices
    if not (has_size_as_factor or context.code) or has_fixed_length or properties & _LENGTH_DEPENDENT:
        return verified
    comparison = Comparison(context, Budget(MAX_OPERATIONS), has_distinct_sizes=True)
    outcomes = [comparison.run_interpretation(Interpretation(dict(choices)))]
    for neighbor in outcomes[0].interpretation.iterate_neighbors(shapes_match=True):
        is_new = not neighbor.choices.keys() <= outcome.interpretation.option_counts.keys()
        if is_new and outcomes[-1].status != Status.EQUAL:  # a choice that only distinct sizes bring up
            outcomes.append(comparison.run_interpretation(neighbor))
    best = min(outcomes, key=lambda each: each.status.value)
    if best.status != Status.UNEQUAL or best.sample is None or len(sizes := best.sample.state.sizes) < 2:
        return verified
    result = Result(
        Verdict.WRONG, f"it holds only if {' = '.join(sizes)}", best, None, _find_pattern(best, best.sample)
    )
    are_known = set(sizes) <= context.document.declared.sizes | context.document.defined.bounds
    has_guess = any(trace.guesses for trace in best.sample.traces)
    return result.downgrade(
        "" if are_known and not has_guess else f"{result.reason}. Use one letter if they are one size"
    )


def check_step(context: StepContext, history: History | None = None) -> Result:
    """Decide a step that stands in no chain."""
    check = StepCheck(context, history or History())
    return check.decide(check.verify())


def verify_step(context: StepContext, trees: Sequence[Node], history: History) -> bool:
    """Whether `trees` are equal in `context`, after a short search."""
    return StepCheck(replace(context, trees=trees), history).verify(is_quick=True).verdict == Verdict.VERIFIED
