"""A progress bar that appears only once a check has proved slow, and only where someone is watching."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

DELAY_SECONDS = 2.0


@contextmanager
def show_progress(total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to be called with the number of inputs done so far."""
    started = time.monotonic()
    shown: list[Any] = []

    with ExitStack() as stack:

        def advance(done: int) -> None:
            if not shown and time.monotonic() - started > DELAY_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                console = Console(stderr=True)
                watched = console.is_terminal or console.is_jupyter
                bar = Progress(console=console, transient=True, disable=not watched, redirect_stdout=False)
                shown.extend(
                    [stack.enter_context(bar) if watched else bar, bar.add_task("Checking", total=total)]
                )
            if shown:
                shown[0].update(shown[1], completed=done)

        yield advance
