"""`derivs quiz`."""

import sys
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from derivs.cli.explain import add_formula_options
from derivs.errors import InputError
from derivs.output import printable
from derivs.verdict import Verdict, exit_status

if TYPE_CHECKING:
    from derivs.teaching.quiz import Question, Quiz


@click.command("quiz")
@add_formula_options
def command(**options: Any) -> None:
    """Type each link of the chain, and have it marked.

    Any equal form is right. A wrong answer gets a diagnosis and a counterexample. FORMULAS, as for
    `derivs explain`, replace logistic regression; they need no --at.
    """
    from derivs.teaching.quiz import Quiz

    quiz = Quiz.of(**options)
    click.echo(quiz.introduction + "\nType skip to pass over a question, or quit to stop.")
    attempts: list[list[Verdict]] = [[] for _ in quiz.questions]
    try:
        for number, (question, verdicts) in enumerate(zip(quiz.questions, attempts, strict=True), 1):
            click.secho(f"\n{number} of {len(attempts)}. {question.prompt}", bold=True)
            _ask_question(quiz, question, verdicts)
    except EOFError:
        click.echo()
    last = [verdicts[-1] if verdicts else Verdict.INCONCLUSIVE for verdicts in attempts]
    at_once = attempts.count([Verdict.VERIFIED])
    click.echo(f"\n{last.count(Verdict.VERIFIED)} of {len(attempts)} right, {at_once} at the first try.")
    click.get_current_context().exit(exit_status(last))


def _ask_question(quiz: "Quiz", question: "Question", verdicts: list[Verdict]) -> None:
    """Ask until the answer is right or the question is skipped. An unreadable answer costs no try."""
    while Verdict.VERIFIED not in verdicts and (answer := _read_answer(question.label)).lower() != "skip":
        if not answer:
            continue
        try:
            mark = quiz.mark(question, answer)
        except InputError as error:
            click.echo(f"  {printable(error)}")
        else:
            verdicts.append(mark.verdict)
            click.secho(indent(mark.message, "  "), fg="green" if mark else "red")


def _read_answer(label: str) -> str:
    # Not click.prompt, which cannot tell the end of the input from Ctrl-C.
    try:
        answer = input(f"  {label} = ").strip()
    except UnicodeDecodeError as error:
        raise InputError("the answers are not text in this terminal's encoding. Use UTF-8") from error
    if not sys.stdin.isatty():
        click.echo(printable(answer))
    if answer.lower() == "quit":
        raise EOFError
    return answer
