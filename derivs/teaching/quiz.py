"""Mark a student's answers, by their values at many points."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from derivs.checker.diagnosis.patterns import Diagnosis, Mismatch, name_pattern
from derivs.expressions import Node, list_symbols, to_text
from derivs.teaching.answers import STEP_HINT, read_answer
from derivs.teaching.chain import Chain
from derivs.teaching.notation import format_number, format_point, join_words
from derivs.teaching.questions import Question, iter_mistakes, iter_questions, iter_sign_changes
from derivs.teaching.reading import Names, Point, read_chain
from derivs.teaching.samples import Sample, draw_samples, draw_simple_samples, is_within_tolerance
from derivs.verdict import Verdict

# Less than this share of the points is a coincidence. An answer need not have a value at all of them: a
# sound form such as exp(log(x)) has none for negative x.
MIN_FRACTION = 0.2


@dataclass(frozen=True)
class Mark:
    """True only for a right answer. The message never holds the right formula."""

    verdict: Verdict
    message: str
    diagnosis: Diagnosis | None = None
    counterexample: dict[str, float] | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.VERIFIED


@dataclass(frozen=True)
class Quiz:
    """`samples` decide whether an answer is right. `examples` are simpler, to show that it is not."""

    chain: Chain
    questions: tuple[Question, ...]
    samples: tuple[Sample, ...]
    examples: tuple[Sample, ...]

    @classmethod
    def of(
        cls, formulas: str | None = None, at: Point = None, *, wrt: Names = None, split: bool | None = None
    ) -> Self:
        """Takes what `explain` takes. `at` is optional: it is where a counterexample is looked for first."""
        chain, point = read_chain(formulas, at, wrt, split)
        return cls(
            chain, tuple(iter_questions(chain)), draw_samples(chain, point), draw_simple_samples(chain, point)
        )

    @property
    def introduction(self) -> str:
        lines = "\n".join(f"  {name} = {to_text(tree)}" for name, tree in self.chain.definitions.items())
        hint = f"\n{STEP_HINT}" if any(map(self.chain.list_singularities, self.chain.links)) else ""
        return (
            f"Work back from {self.chain.output} to {join_words(self.chain.wrt)}, where\n\n{lines}\n\n"
            f"Answer with a formula in any of these names, in plain text or LaTeX.{hint}"
        )

    def mark(self, question: Question, answer: str) -> Mark:
        """Whether the answer equals the derivative. One that cannot be read raises `InputError`."""
        tree = read_answer(answer, [*self.chain.inputs, *self.chain.definitions, *question.shorthands])
        reading = f"Read as {to_text(tree)}"
        comparisons = list(self._compare_at_samples(tree, question.answer))
        if len(comparisons) < MIN_FRACTION * len(self.samples):
            sample = next(p for p in self.examples + self.samples if not p.compare(tree, question.answer))
            point = self._select_values(sample, question, tree)
            diagnosis = Diagnosis("undefined", "has no real value")
            return Mark(
                Verdict.WRONG,
                f"{reading}\nNot yet: it {diagnosis} {_format_location(point)}.",
                diagnosis,
                point,
            )
        if all(map(is_within_tolerance, comparisons)):
            return Mark(Verdict.VERIFIED, "Right.")
        diagnosis = self._diagnose(question, tree, comparisons)
        sample, comparison = next(
            (sample, comparison)
            for sample in self.examples + self.samples
            if (comparison := sample.compare(tree, question.answer)) and not is_within_tolerance(comparison)
        )
        point = self._select_values(sample, question, tree)
        evidence = _format_mismatch(float(comparison.claimed), float(comparison.actual), question.label)
        message = f"{reading}\nNot yet: it {diagnosis}.\n{evidence} {_format_location(point)}."
        return Mark(Verdict.WRONG, message, diagnosis, point)

    def _compare_at_samples(self, claimed: Node, actual: Node) -> Iterator[Mismatch]:
        return (comparison for sample in self.samples if (comparison := sample.compare(claimed, actual)))

    def _is_equivalent(self, claimed: Node, actual: Node) -> bool:
        """Whether `actual` has the same value wherever `claimed` has one. 1 is not 1/step(x)."""
        defined = (sample for sample in self.samples if sample.compare(claimed, claimed))
        comparisons = (sample.compare(claimed, actual) for sample in defined)
        first = next(comparisons, None)
        return first is not None and all(
            comparison and is_within_tolerance(comparison)
            for comparison in itertools.chain([first], comparisons)
        )

    def _select_values(self, sample: Sample, question: Question, tree: Node) -> dict[str, float]:
        """The values in the question and in the student's formula. Those in the answer would give it away."""
        asked = [name for link in question.links for name in self.chain.list_sources(link.result)]
        return {name: sample.values[name] for name in [*asked, *list_symbols(tree)] if name in sample.values}

    def _diagnose(self, question: Question, tree: Node, comparisons: list[Mismatch]) -> Diagnosis:
        for diagnosis, mistake in iter_mistakes(self.chain, question):
            if self._is_equivalent(tree, mistake):
                return diagnosis
        pattern = name_pattern(sorted(comparisons, key=is_within_tolerance))
        if pattern and pattern.kind in ("sign", "scale"):
            return pattern
        if any(self._is_equivalent(changed, question.answer) for changed in iter_sign_changes(tree)):
            return Diagnosis("sign", "has one sign wrong inside it")
        if sum(map(is_within_tolerance, comparisons)) >= MIN_FRACTION * len(comparisons):
            return Diagnosis("region", "is right for some values only")
        return pattern or Diagnosis("unknown", f"does not equal {question.label}")


def _format_location(point: Mapping[str, float]) -> str:
    return f"at {format_point(point)}"


def _format_mismatch(claimed: float, actual: float, label: str) -> str:
    show = format_number if format_number(claimed) != format_number(actual) else repr
    return f"Yours is {show(claimed)}, but {label} is {show(actual)},"
