"""What the benchmarks share: a row of the table, and ways to time a call or a command."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """`target` is how many times as fast as the peer `derivs` aims to be."""

    work: str
    seconds: float
    peer: str | None = None
    peer_seconds: float | None = None
    target: float | None = None


def best(work: Callable[[], object], repeats: int = 3, setup: Callable[[], object] = lambda: None) -> float:
    return min(timeit.repeat(work, setup, number=1, repeat=repeats))


def python(*arguments: str) -> None:
    """Run a new interpreter in an empty directory."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run([sys.executable, *arguments], cwd=directory, check=True, capture_output=True)


def command(*arguments: str) -> None:
    python("-m", "derivs", *arguments)


def beside(work: str, seconds: float, peers: dict[str, float], target: float | None = None) -> Row:
    """A row that compares with the fastest of the peers."""
    peer = min(peers, key=peers.__getitem__)
    return Row(work, seconds, peer, peers[peer], target)
