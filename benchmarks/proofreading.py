"""How long proofreading takes, and how that grows with the document. No peer does the same job."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import derivs

REPEATS = 3
DOCUMENTS = Path(__file__).parents[1] / "tests" / "derivations" / "documents"
# A scalar, an indexed and a matrix derivation, two of them with an error: about one printed page together.
PARTS = ("sigmoid_zh.md", "logistic_chain_rule.md", "two_layer_network.md")


def measure_best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=REPEATS))


def run_command(path: Path) -> None:
    result = subprocess.run(
        [sys.executable, "-m", "derivs", "proofread", path], capture_output=True, check=False
    )
    if result.returncode != 1:
        raise RuntimeError(f"the errors were not found: {result.stderr.decode()}")


def rows() -> Iterator[tuple[str, float, str | None, float | None, float | None]]:
    page = "\n".join((DOCUMENTS / name).read_text("utf-8") for name in PARTS)
    with tempfile.TemporaryDirectory() as directory:
        for name, pages in (("a page", 1), ("ten pages", 10)):
            path = Path(directory) / f"{pages}.md"
            path.write_text("\n".join([page] * pages), "utf-8")
            size = f"{name} of {len(derivs.proofread(path))} steps"
            yield f"proofread, {size}", measure_best(partial(derivs.proofread, path)), None, None, None
            yield (
                f"`derivs proofread`, {size}, a new process",
                measure_best(partial(run_command, path)),
                None,
                None,
                None,
            )
