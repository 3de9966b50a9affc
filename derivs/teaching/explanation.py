"""`explain`: an evaluated chain, the checker's verdict on its totals, and the ways to show it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from io import StringIO
from pathlib import Path

from rich.console import Console, Group
from rich.text import Text

from derivs.checker.reporting.report import Report
from derivs.checks import check
from derivs.errors import InputError
from derivs.output import replacing
from derivs.teaching import drawing
from derivs.teaching.evaluation import Evaluation
from derivs.teaching.reading import Names, Point, read_chain
from derivs.teaching.table import build_tables
from derivs.verdict import Verdict

# Wide enough that the tables of short formulas do not wrap, where there is no terminal to measure.
TEXT_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as tables, and shows in a notebook as a graph above them. `report` is the checker's."""

    evaluation: Evaluation
    report: Report

    @property
    def values(self) -> dict[str, float]:
        """The value of every input and result."""
        return self.evaluation.values

    @property
    def gradients(self) -> dict[str, float]:
        """The derivative of the output with respect to every name on the way back."""
        return self.evaluation.gradients

    @property
    def kinks(self) -> list[str]:
        """A sentence for each part of the formulas that has no derivative at this point."""
        return list(
            dict.fromkeys(filter(None, map(self.evaluation.describe_kink, self.evaluation.chain.links)))
        )

    @property
    def verdict(self) -> Verdict:
        """The checker's, except on a kink: it accepts a subgradient there, but the chain rule fails."""
        return Verdict.INCONCLUSIVE if self.kinks else self.report.verdict

    @property
    def confirmation(self) -> str:
        """Why the totals have that verdict."""
        if self.kinks:
            return f"{' '.join(self.kinks)} The chain rule needs one. Choose a point to either side."
        if not self.report:
            return f"The checker could not confirm the totals: {self.report.diagnosis}"
        return "The checker perturbed each input, and measured the same totals."

    def svg(self) -> str:
        return drawing.render_svg(self.evaluation)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, as SVG."""
        if Path(path).suffix.lower() != ".svg":
            raise InputError(f"cannot write {path}: the graph is drawn as SVG. End the name with .svg")
        with replacing(path) as temporary_path:
            temporary_path.write_text(self.svg() + "\n", encoding="utf-8")

    def show(self, console: Console | None = None) -> None:
        """Print the tables, in colour on a terminal."""
        verdict = Text.assemble((self.verdict.upper(), "bold"), "  ", self.confirmation)
        (console or Console()).print(Group(*build_tables(self.evaluation), verdict))

    def __repr__(self) -> str:
        self.show(
            Console(file=(text := StringIO()), width=TEXT_WIDTH, color_system=None, force_jupyter=False)
        )
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return f'<div style="overflow-x: auto">{self.svg()}</div><pre>{escape(repr(self))}</pre>'


def explain(
    formulas: str | None = None, at: Point = None, *, wrt: Names = None, split: bool | None = None
) -> Explanation:
    """Walk the chain rule through scalar formulas; by default, logistic regression on one sample.

    `formulas` are definitions such as "z = w*x + b; L = z^2", in plain text or LaTeX. `at` gives the inputs'
    values, and `wrt` names those to go back to; by default, all. `split` names the result of every operation,
    which by default is done only to a lone formula.
    """
    evaluation = Evaluation.compute(*read_chain(formulas, at, wrt, split))
    chain, point = evaluation.chain, {name: evaluation.values[name] for name in evaluation.chain.inputs}

    def compute_output(inputs: Mapping[str, float]) -> float:
        return chain.forward({**point, **inputs})[chain.output]

    def compute_gradients(inputs: Mapping[str, float]) -> dict[str, float]:
        gradients = chain.backward(chain.forward({**point, **inputs}))[1]
        return {name: gradients[name] for name in inputs}

    return Explanation(
        evaluation,
        check(compute_output, compute_gradients, {name: point[name] for name in chain.wrt}, max_examples=1),
    )
