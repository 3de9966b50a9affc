"""`derivs demo`: verify the formulas, catch a wrong one, and train with the right one."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

import click

import derivs
from derivs.verdict import Verdict, exit_status

if TYPE_CHECKING:
    import numpy as np

# Inputs for each formula: enough to meet most shapes and scales, in a few seconds for all of them.
EXAMPLES = 40
HELD_OUT_SHARE = 0.2


@click.command()
def command() -> None:
    """Verify the built-in formulas, catch and fix a wrong one, then train.

    The formulas are those of logistic regression, written by hand in derivs/manual.py.
    """
    _heading("1. The hand-written derivatives, against JAX and finite differences")
    verdicts = _verify_formulas()
    _heading("\n2. A planted mistake: the gradient of the mean loss, without its 1/m")
    caught = _catch_mistake()
    if status := exit_status([*verdicts, Verdict.VERIFIED if caught else Verdict.INCONCLUSIVE]):
        raise SystemExit(status)
    _heading("\n3. Training with the verified gradient")
    _train()


def _heading(text: str) -> None:
    click.secho(f"{text}\n", bold=True)


def _verify_formulas() -> list[Verdict]:
    from derivs import manual_claims
    from derivs.claims import claims_in

    reports = []
    for claim in claims_in(manual_claims).values():
        reports.append(report := claim.check(max_examples=EXAMPLES))
        formulas = (inspect.getdoc(claim.df) or "").partition("\n")[0].split(",  ")
        slopes = ",  ".join(formulas[1:] or formulas)  # where there are several, the first is the loss
        click.echo(f"  {click.style(report.verdict, fg='green' if report else 'red')}  {slopes}")
    if all(reports):
        click.echo()
        for reference, name in (("jax", "JAX"), ("differences", "finite differences")):
            if gaps := [report.distances[reference] for report in reports if reference in report.distances]:
                click.echo(f"  Largest relative gap from {name}: {max(gaps):.1g}")
    for report in reports:
        if not report:
            click.echo(f"\n{report}")
    return [report.verdict for report in reports]


def _catch_mistake() -> bool:
    import numpy as np

    from derivs import manual

    def gradient(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return X.T @ (manual.sigmoid(X @ theta) - y)

    theta, X, y = np.array([0.5, -1.0]), np.array([[1.0, 2.0], [1.0, -1.0], [1.0, 0.5]]), np.array([1, 0, 1])
    report = derivs.check(manual.cost, gradient, theta, X, y)
    click.echo(report)
    return report.verdict is Verdict.WRONG


def _train() -> None:
    from derivs.data import BREAST_CANCER_CREDIT, breast_cancer
    from derivs.tables.holdout import hold_out

    X, y, _ = breast_cancer()
    l2 = 1 / len(y)
    fit = derivs.train(X, y, l2=l2)
    click.echo(f"Data: {BREAST_CANCER_CREDIT}")
    click.echo(f"Is a tumour malignant? {len(X)} rows of {X.shape[1]} raw measurements, with l2 = 1/{len(y)}")
    click.echo(f"{fit.message} of Newton's method. Loss {fit.history.loss[0]:.4f} -> {fit.loss:.4f}")
    click.echo(f"Held-out accuracy: {hold_out(X, y, HELD_OUT_SHARE, l2=l2)}")
