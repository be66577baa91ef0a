"""The paper's section 6: P2L against a test set on a noisy sinc curve."""

import argparse
from collections.abc import Sequence

import pandas as pd

from benchmarks.paper import figures, report
from benchmarks.paper.holdout import holdout_trial, holdout_trial_bound
from benchmarks.paper.nets import SINC_SETTINGS
from benchmarks.paper.pick import p2l_trials
from benchmarks.paper.plan import add_plan_options, on_grid, splits
from benchmarks.paper.problems import Sinc
from benchmarks.paper.runner import Trial, make_parser, run_trials

DELTA = 0.035
SIZES = (200, 500)
BEST_SHARE = 0.3
SHARES = (0.1, 0.3, 0.5, 0.8)
PAPER = {200: {"P2L, two-sided": "0.172 / 0.064", "Test set": "0.250 / 0.173"}}
FAST_HOLDOUT = "Test set, P2L's learning rate"
SWEPT = ("P2L, two-sided", "Test set", FAST_HOLDOUT)


def plan(options: argparse.Namespace) -> dict[str, list[Trial]]:
    """List each method's trials."""
    net = SINC_SETTINGS | ({"max_epochs": 5} if options.quick else {})
    sizes = (20,) if options.quick else SIZES
    grid = [
        {"net": net | {"lr": lr, "optimizer__momentum": momentum}}
        for lr in (0.001, 0.005, 0.01)
        for momentum in (0.9, 0.95)
    ]
    cuts = [cut for n in sizes for cut in splits(options, n, BEST_SHARE, SHARES)]
    best = [cut for cut in cuts if cut["share"] == BEST_SHARE]
    uncut = [cut for cut in best if cut["n_rows"] == sizes[0]]
    sweep = [cut for cut in cuts if cut["seed"] < options.sweep_trials]
    sweep += [cut | {"share": 0.0} for cut in sweep if cut["share"] == SHARES[0]]
    return {
        # The size that the paper tabulates keeps the paper's epochs in every round.
        "p2l": p2l_trials(uncut, net, net["max_epochs"], BEST_SHARE)
        + p2l_trials(best[len(uncut) :], net, options.refit_epochs),
        "p2l_sweep": p2l_trials(sweep, net, options.refit_epochs),
        "holdout": on_grid(holdout_trial, cuts, grid),
        "fast_holdout": on_grid(holdout_trial, cuts, [{"net": net}]),
    }


def score(results: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the bound and the risk of each method on each split."""
    return {
        **report.p2l_rows(results["p2l"], DELTA),
        **report.baseline_rows(
            "Test set", results["holdout"], holdout_trial_bound, DELTA
        ),
        FAST_HOLDOUT: report.best_of_grid(
            results["fast_holdout"], holdout_trial_bound, DELTA
        ),
    }


def where(rows: dict[str, pd.DataFrame], condition: str) -> dict[str, pd.DataFrame]:
    """Keep the trials of each method that meet a condition."""
    return {name: trials.query(condition) for name, trials in rows.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the trials that are not yet saved, then print the tables."""
    parser = make_parser(__doc__)
    add_plan_options(parser, trials=100, sweep_trials=20, refit_epochs=200)
    options = parser.parse_args(arguments)
    if options.quick:
        vars(options).update(trials=1, sweep_trials=1, refit_epochs=2)
    results = run_trials(Sinc(), plan(options), options.results, options.n_jobs)
    best = where(score(results), f"share == {BEST_SHARE}")
    swept = score(results | {"p2l": results["p2l_sweep"]})
    swept = where(
        {name: swept[name] for name in SWEPT}, f"seed < {options.sweep_trials}"
    )
    panels = {}
    for n in results["p2l"]["n_rows"].unique():
        panels[f"N = {n}"] = sweep = where(swept, f"n_rows == {n}")
        print(f"\nN = {n}, δ = {DELTA}\n")
        print(report.headline_table(where(best, f"n_rows == {n}"), PAPER.get(n)))
        print(report.sweep_table(sweep))
    figures.save(figures.sweep_figure(panels), "sinc", options)


if __name__ == "__main__":
    main()
