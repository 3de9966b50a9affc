"""Count right and wrong verdicts on randomly composed functions."""

from collections import Counter

import click
import numpy as np

import derivs
from benchmarks.random_functions import compose, spoil


def verdicts(seed: int, traceable: bool) -> tuple[str, str]:
    """The verdicts on a random function's derivative, as it is and with one entry off by 0.01%."""
    plain, df, x = compose(seed, kinked=seed % 2 == 1)
    f = plain if traceable else lambda x: plain(np.frombuffer(x.tobytes()))
    right, perturbed = (derivs.check(f, claim, x, seed=seed) for claim in (df, spoil(df, x, seed)))
    return right.verdict.value, perturbed.verdict.value


@click.command(help="Check randomly composed functions, with right derivatives and with perturbed ones.")
@click.option("--count", default=2000, show_default=True)
@click.option("--first", default=0, help="The first seed.")
@click.option("--untraceable", is_flag=True, help="Hide the functions from JAX.")
def main(count: int, first: int, untraceable: bool) -> None:
    seeds = range(first, first + count)
    results = [verdicts(seed, not untraceable) for seed in seeds]
    for column, (name, expected) in enumerate((("right", "verified"), ("perturbed", "wrong"))):
        seen = {seed: result[column] for seed, result in zip(seeds, results, strict=True)}
        unexpected = {seed: verdict for seed, verdict in seen.items() if verdict != expected}
        click.echo(f"{name}: {dict(Counter(seen.values()))}; other seeds: {unexpected}")


if __name__ == "__main__":
    main()
