"""Which data sets and shares an experiment of section 5 or 6 runs on."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from benchmarks.paper.runner import Trial


def add_plan_options(parser: argparse.ArgumentParser, **defaults: int) -> None:
    """Add the options that size an experiment."""
    add = parser.add_argument
    add("--trials", type=count, help="data sets at each method's best share")
    add("--sweep-trials", type=count, help="data sets at other shares, to plot")
    add("--refit-epochs", type=count, help="P2L's epochs in a round")
    parser.set_defaults(**defaults)


def count(text: str) -> int:
    """Read a whole number, 1 or more."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too few: give 1 or more.")
    return int(text)


def splits(
    options: argparse.Namespace,
    n_rows: int,
    best: float,
    shares: Sequence[float],
    first: int = 0,
) -> list[dict[str, Any]]:
    """List the data sets at the paper's best share, then those of the sweep."""
    counts = {best: options.trials}
    counts |= {share: options.sweep_trials for share in shares if share != best}
    return [
        {"seed": seed, "n_rows": n_rows, "share": share}
        for share, count in counts.items()
        for seed in range(first, first + count)
    ]


def on_grid(
    function: Callable[..., dict[str, Any]],
    splits: Iterable[dict[str, Any]],
    grid: Sequence[dict[str, Any]],
) -> list[Trial]:
    """Return a trial for each split at each point of the grid."""
    return [partial(function, **split, **point) for split in splits for point in grid]
