"""`derivs audit`: run a program, and check the custom rules that it differentiates."""

import os
import runpy
import sys
import traceback
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click

from derivs.auditing.results import get_exit_status
from derivs.auditing.session import MEMORY_LIMIT, TIME_BUDGET, audit
from derivs.cli.check import redirect_stdout_descriptor
from derivs.errors import InputError
from derivs.output import printable

_MEBIBYTE = 2**20


@click.command(
    "audit",
    short_help="Run a program, and check every custom rule that it differentiates.",
    context_settings={"allow_interspersed_args": False, "show_default": True},
)
@click.argument("program", metavar="SCRIPT")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as in python -m.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and send the program's output to stderr.")
@click.option("--ignore", multiple=True, metavar="PATTERN", help="Do not check these rules. Repeatable.")
@click.option("--max-examples", type=click.IntRange(min=1), default=1, help="Inputs for each recording.")
@click.option("--vary", multiple=True, metavar="VARIATION", help="Also vary each call. Repeatable.")
@click.option("--time-budget", type=float, default=TIME_BUDGET, help="Seconds for each recording.")
@click.option(
    "--memory-limit",
    type=click.IntRange(min=1),
    default=MEMORY_LIMIT // _MEBIBYTE,
    help="MiB for all recordings.",
)
def command(
    program: str,
    arguments: tuple[str, ...],
    is_module: bool,
    as_json: bool,
    memory_limit: int,
    **options: Any,
) -> None:
    """Run SCRIPT, and check each torch.autograd.Function, custom_op, jax.custom_vjp and jax.custom_jvp that
    it differentiates, at the arguments that it received.

    Options go before SCRIPT. Ctrl-C stops the program and checks what has been recorded.
    """
    if not is_module and not Path(program).exists():
        raise InputError(f"{program} does not exist. Give a Python script, or a module's name after -m")
    session = audit(memory_limit=memory_limit * _MEBIBYTE, **options)
    with ExitStack() as stack:
        # The program may replace sys.stdout, so it is restored in either case.
        stack.enter_context(redirect_stdout(sys.stderr if as_json else sys.stdout))
        if as_json:
            stack.enter_context(redirect_stdout_descriptor())
        stack.enter_context(patch.object(sys, "argv", [program, *arguments]))
        directory = Path.cwd() if is_module else Path(program).resolve().parent
        stack.enter_context(patch.object(sys, "path", [str(directory), *sys.path]))
        with session:
            has_succeeded = _run_program(program, is_module)
    click.echo(session.to_json(indent=2) if as_json else session)
    status = get_exit_status(session.results)
    sys.exit(status if has_succeeded or status == 1 else 2)


def _run_program(program: str, is_module: bool) -> bool:
    """Run it as `__main__`, and return whether it ended normally or by Ctrl-C."""
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(program), run_name="__main__")
    except KeyboardInterrupt:
        click.echo("\nInterrupted. Checking the calls recorded so far; Ctrl-C again exits.", err=True)
    except SystemExit as error:
        if error.code not in (0, None):
            click.echo(printable(f"Error: {program} exited with {error.code!r}"), err=True)
            return False
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            frames = frames.tb_next
        click.echo(printable("".join(traceback.format_exception(type(error), error, frames))), err=True)
        return False
    return True
