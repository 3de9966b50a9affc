"""How long `explain` and `lesson` take. Neither has a peer that does the same job."""

from collections.abc import Callable, Iterator

import derivs
from benchmarks.timing import Row, best, command
from derivs.teaching.lesson import render_page

# Close to the limit on names: two results for each layer, and every one of them a fork.
LAYERS = [f"a{n + 1} = cos(a{n}) + b{n}; b{n + 1} = (a{n} - b{n})/3" for n in range(48)]
LONG_CHAIN = "; ".join([*LAYERS, "L = a48*b48"])


def rows() -> Iterator[Row]:
    work: dict[str, Callable[[], object]] = {
        "explain, logistic regression": lambda: str(derivs.explain()),
        "explain, a chain of 99 names": lambda: str(derivs.explain(LONG_CHAIN, "a0=0.5,b0=1")),
        "lesson, the page": lambda: render_page(derivs.explain()),
        "`derivs explain`, a new process": lambda: command("explain"),
        "`derivs lesson`, a new process": lambda: command("lesson"),
    }
    for name, run in work.items():
        yield Row(name, best(run))
