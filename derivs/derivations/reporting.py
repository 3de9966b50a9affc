"""Turn a result into a step: its position, how it was parsed, and the values that show it to be false."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from derivs.derivations.checking.comparison import resolve_tree
from derivs.derivations.checking.verdicts import Result
from derivs.derivations.document.model import Document
from derivs.derivations.evaluation.names import build_indexed_name
from derivs.derivations.steps import Step
from derivs.expressions.arrays import to_floats
from derivs.expressions.printing import to_text
from derivs.expressions.tree import Node
from derivs.verdict import Verdict

_DIGITS = 12  # kept of a drawn value: all that it has, without its dither


def build_step(document: Document, offset: int, trees: Sequence[Node], result: Result) -> Step:
    file, cell, line, column = document.text.locate(offset)
    outcome = result.outcome
    left, right = (
        to_text(resolve_tree(tree, outcome.interpretation.choices if outcome else {})) for tree in trees
    )
    step = Step(file, line, column, result.verdict, left, right, result.reason, cell=cell)
    if result.verdict != Verdict.WRONG:
        return step
    step = replace(step, diagnosis=result.diagnosis)
    if not (outcome and outcome.sample and outcome.is_mismatch):
        return step
    sample = outcome.sample
    drawn = {key: value for trace in sample.traces for key, value in trace.samples.items()}
    point = {to_text(build_indexed_name(*key)): _round_values(to_floats(drawn[key])) for key in sorted(drawn)}
    counterexample = sample.state.sizes | dict(sample.state.root.indices) | point
    return replace(
        step, counterexample=counterexample, values=(to_floats(sample.values[0]), to_floats(sample.values[1]))
    )


def _round_values(value: Any) -> Any:
    return [_round_values(entry) for entry in value] if isinstance(value, list) else round(value, _DIGITS)
