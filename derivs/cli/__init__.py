"""The `derivs` command. Each subcommand is a module that imports its machinery only when it runs."""

import signal
import sys
import threading
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from derivs.errors import InputError
from derivs.output import printable

COMMANDS = ("demo", "check", "audit", "proofread", "train", "explain", "lesson", "quiz")


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"derivs.cli.{name}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader has gone
        except (InputError, OSError) as error:
            raise BadInput(printable(error)) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(130)


def _keep_interrupts(unraisable: Any) -> None:
    """Python drops a Ctrl-C that lands in a garbage collector's callback, such as JAX's. Send it again."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="derivs")
def main() -> None:
    """Is this derivative right, and if not, where and why?

    Exit status: 0 all verified, 1 something is wrong or unstable, 2 bad usage or input,
    3 nothing wrong but something undecided.
    """
    sys.unraisablehook = _keep_interrupts
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # a narrow encoding may lack θ or ∂
            stream.reconfigure(errors="backslashreplace")
