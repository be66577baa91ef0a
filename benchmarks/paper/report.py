"""Turn saved trials into bounds, and bounds into Markdown tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from benchmarks.paper.pick import budget_trial_bound, p2l_trial_bound

TrialBound = Callable[[Any, float], float]

SPLIT = ["n_rows", "share", "seed"]


def best_of_grid(
    trials: pd.DataFrame, bound: TrialBound, delta: float, *, corrected: bool = True
) -> pd.DataFrame:
    """For each split, keep the trial with the lowest bound.

    Choosing among G trials costs delta / G each. The paper waives that for its
    baselines, as ``corrected=False`` does; such a figure is not a certificate.
    """
    sizes = trials.groupby(SPLIT)["seed"].transform("size")
    bounds = [
        bound(trial, delta / size if corrected else delta)
        for trial, size in zip(trials.itertuples(), sizes, strict=True)
    ]
    scored = trials.assign(bound=bounds).dropna(subset="bound")
    return scored.sort_values("bound", kind="stable").drop_duplicates(SPLIT)


def p2l_rows(trials: pd.DataFrame, delta: float) -> dict[str, pd.DataFrame]:
    """Return the same fits under each of P2L's bounds."""
    return {
        f"P2L, {name}": best_of_grid(
            trials, partial(p2l_trial_bound, bound=name), delta
        )
        for name in ("two-sided", "one-sided", "focused")
    }


def budget_rows(trials: pd.DataFrame, delta: float) -> dict[str, pd.DataFrame]:
    """Return the fits with a fixed budget."""
    return {"P2L, budget": best_of_grid(trials, budget_trial_bound, delta)}


def baseline_rows(
    name: str, trials: pd.DataFrame, bound: TrialBound, delta: float
) -> dict[str, pd.DataFrame]:
    """Return a grid search as the paper reports it, and corrected for the choice."""
    return {
        name: best_of_grid(trials, bound, delta, corrected=False),
        f"{name}, δ/G": best_of_grid(trials, bound, delta),
    }


def headline_table(
    rows: Mapping[str, pd.DataFrame], paper: Mapping[str, str] | None = None
) -> str:
    """Tabulate each method's trials at one share, beside the paper's figures."""
    header = ["Method", "Share", "Bound", "Risk", "Trials", "Risk > bound"]
    lines = [
        [
            name,
            f"{trials['share'].iloc[0]:g}",
            mean_and_spread(trials["bound"]),
            mean_and_spread(trials["risk"]),
            str(len(trials)),
            str((trials["risk"] > trials["bound"]).sum()),
            *([paper.get(name, "")] if paper else []),
        ]
        for name, trials in rows.items()
        if len(trials)
    ]
    return markdown([*header, "Paper"] if paper else header, lines)


def sweep_table(rows: Mapping[str, pd.DataFrame]) -> str:
    """Tabulate each method at each share."""
    lines = [
        [
            name,
            f"{share:g}",
            mean_and_spread(trials["bound"]),
            mean_and_spread(trials["risk"]),
            str(len(trials)),
        ]
        for name, all_trials in rows.items()
        for share, trials in all_trials.groupby("share")
    ]
    return markdown(["Method", "Share", "Bound", "Risk", "Trials"], lines)


def mean_and_spread(values: pd.Series, spec: str = ".3f") -> str:
    """Format a mean and, of two values or more, their standard deviation."""
    mean = f"{values.mean():{spec}}"
    return f"{mean} ± {values.std():{spec}}" if len(values) > 1 else mean


def markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Format a table."""
    table = [header, ["---"] * len(header), *lines]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)
