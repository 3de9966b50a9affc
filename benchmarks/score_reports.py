"""Score `derivs.check_rule`, at its default settings, on the re-created bug reports in benchmarks/reports.

A fault is detected if the corrected version is verified and the faulty one is wrong or unstable. It is
noted if both are verified and the faulty one has an additional assumption. NAMES selects modules. The cases
are model-written and model-labelled.
"""

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click

CASE_NAMES = sorted(path.stem for path in Path(__file__).with_name("reports").glob("*.py"))


def run_check(check: Callable) -> tuple[str, set[str]]:
    """Return the verdict and the assumptions of `check`; an exception is a verdict of its own."""
    try:
        report = check()
    except Exception as error:
        return f"raised {type(error).__name__}", set()
    return str(report.verdict), set(report.assumptions)


def score_cases(cases: dict[str, ModuleType]) -> None:
    counts: Counter[str] = Counter()
    for name, case in cases.items():
        corrected_verdict, corrected_assumptions = run_check(case.check_corrected)
        faulty_verdict, faulty_assumptions = run_check(case.check_faulty)
        is_verified = corrected_verdict == "verified"
        if is_verified and faulty_verdict in ("wrong", "unstable"):
            outcome = "detected"
        elif is_verified and faulty_verdict == "verified" and faulty_assumptions - corrected_assumptions:
            outcome = "noted"
        else:
            outcome = "missed"
        counts.update({outcome: 1, "verified": int(is_verified)})
        click.echo(
            f"{name} ({case.CATEGORY}): {outcome}; faulty {faulty_verdict}, corrected {corrected_verdict}"
        )
    click.echo(
        f"{counts['detected']}/{len(cases)} faults detected, {counts['noted']} noted, "
        f"{counts['verified']}/{len(cases)} corrected versions verified"
    )


def confirm_labels(cases: dict[str, ModuleType]) -> None:
    for name, case in cases.items():
        case.confirm_label()
        click.echo(f"{name} ({case.CATEGORY}): confirmed")
    click.echo(f"{len(cases)} labels confirmed")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(CASE_NAMES), metavar="[NAMES]...")
@click.option("--confirm", is_flag=True, help="Only confirm the labels, without running derivs.")
def main(names: tuple[str, ...], confirm: bool) -> None:
    cases = {name: import_module(f"benchmarks.reports.{name}") for name in names or CASE_NAMES}
    if confirm:
        confirm_labels(cases)
    else:
        score_cases(cases)


if __name__ == "__main__":
    main()
