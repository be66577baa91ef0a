"""The paper's section 6: P2L against a test set on a noisy sinc curve."""

import argparse
from collections.abc import Sequence

import pandas as pd

from benchmarks.paper import figures, report
from benchmarks.paper.holdout import holdout_trial, holdout_trial_bound
from benchmarks.paper.nets import SINC_SETTINGS
from benchmarks.paper.pick import budget_trial, p2l_trials
from benchmarks.paper.plan import add_plan_options, on_grid, splits
from benchmarks.paper.problems import Sinc
from benchmarks.paper.runner import Trial, make_parser, run_trials

DELTA = 0.035
N_ROWS = 200
BEST_SHARE = 0.3
SHARES = (0.1, 0.3, 0.5, 0.8)
PAPER = {"P2L, two-sided": "0.172 / 0.064", "Test set": "0.250 / 0.173"}
BUDGET = {"budget": 6, "rounds": 3}
FAST_HOLDOUT = "Test set, P2L's training"
SWEPT = ("P2L, two-sided", "Test set", FAST_HOLDOUT)


def plan(options: argparse.Namespace) -> dict[str, list[Trial]]:
    """List each method's trials."""
    net = SINC_SETTINGS | ({"max_epochs": 5} if options.quick else {})
    # With full batches, the paper's learning rates leave the net underfitted.
    grid = [
        {"net": net | {"lr": lr, "optimizer__momentum": momentum, "batch_size": 10}}
        for lr in (0.001, 0.005, 0.01)
        for momentum in (0.9, 0.95)
    ]
    cuts = splits(options, 20 if options.quick else N_ROWS, BEST_SHARE, SHARES)
    budget = {"net": net, "refit_epochs": options.refit_epochs, **BUDGET}
    return {
        "p2l": p2l_trials(cuts, net, options.refit_epochs, BEST_SHARE),
        "budget": on_grid(budget_trial, cuts, [budget]),
        "holdout": on_grid(holdout_trial, cuts, grid),
        "fast_holdout": on_grid(holdout_trial, cuts, [{"net": net}]),
    }


def score(results: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the bound and the risk of each method on each split."""
    return {
        **report.p2l_rows(results["p2l"], DELTA),
        **report.budget_rows(results["budget"], DELTA),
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
    add_plan_options(parser, trials=30, sweep_trials=0, refit_epochs=1000)
    options = parser.parse_args(arguments)
    if options.quick:
        vars(options).update(trials=1, sweep_trials=1, refit_epochs=2)
    results = run_trials(Sinc(), plan(options), options.results, options.n_jobs)
    rows = score(results)
    print(f"\nδ = {DELTA}\n")
    print(report.headline_table(where(rows, f"share == {BEST_SHARE}"), PAPER))
    if options.sweep_trials:
        sweep = where(
            {name: rows[name] for name in SWEPT}, f"seed < {options.sweep_trials}"
        )
        print(report.sweep_table(sweep))
        figures.save(figures.sweep_figure({f"δ = {DELTA}": sweep}), "sinc", options)


if __name__ == "__main__":
    main()
