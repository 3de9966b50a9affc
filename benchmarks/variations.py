"""Print the CPU time that the variations add to a default check, as a fraction of its time with `vary=()`."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

import derivs
from benchmarks.score_reports import CASE_NAMES
from derivs import manual

REPEAT_COUNT = 3


def measure_seconds(check: Callable[[], Any], is_jax: bool) -> float:
    """For JAX, compiling is included in each repeat."""
    times = []
    for _ in range(REPEAT_COUNT):
        if is_jax:
            jax.clear_caches()
        start = time.process_time()
        check()
        times.append(time.process_time() - start)
    return min(times)


def generate_checks() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """The framework, the name and the check, which takes the option `vary`."""
    rng = np.random.default_rng(0)
    for size in (3, 3000):
        yield "NumPy", f"sine of {size}", partial(derivs.check, np.sin, np.cos, rng.normal(size=size))
    for row_count, column_count in ((8, 3), (200, 10), (5000, 50)):
        features, labels = rng.normal(size=(row_count, column_count)), rng.integers(2, size=row_count) * 1.0
        args = (np.zeros(column_count), features, labels)
        yield (
            "NumPy",
            f"logistic {features.shape}",
            partial(derivs.check, manual.cost, manual.gradient, *args),
        )
    for name in CASE_NAMES:
        case = import_module(f"benchmarks.reports.{name}")
        yield "JAX" if name.startswith("jax") else "PyTorch", name, partial(check_case, case)


def check_case(case: Any, vary: Any = None) -> Any:
    with patch.object(derivs, "check_rule", partial(derivs.check_rule, vary=vary)):
        return case.check_corrected()


def main() -> None:
    fractions: dict[str, list[float]] = {}
    for framework, name, check in generate_checks():
        plain, varied = (
            measure_seconds(partial(check, vary=vary), framework == "JAX") for vary in ((), None)
        )
        fractions.setdefault(framework, []).append(varied / plain - 1)
        print(f"{name}: {plain:.3f} s, {varied / plain - 1:+.0%}", flush=True)
    for framework, values in fractions.items():
        median = statistics.median(values)
        print(f"{framework}, {len(values)} checks: median {median:+.0%}, most {max(values):+.0%}")


if __name__ == "__main__":
    main()
