"""The paper's section 5: P2L, a test set and PAC-Bayes on binary MNIST."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.paper import figures, report
from benchmarks.paper.holdout import holdout_trial, holdout_trial_bound
from benchmarks.paper.nets import MNIST_SETTINGS
from benchmarks.paper.pac_bayes import pac_bayes_trial, pac_bayes_trial_bound
from benchmarks.paper.pick import budget_trial, p2l_trials
from benchmarks.paper.plan import add_plan_options, on_grid, splits
from benchmarks.paper.problems import Mnist
from benchmarks.paper.runner import Trial, make_parser, run_trials

N_ROWS = 1000
BEST_SHARES = {"p2l": 0.5, "holdout": 0.7, "pac_bayes": 0.6, "budget": 0.6}
FIRST_PART = 6  # The earlier parts chose the batch size and the budget.
BUDGET = {"budget": 24, "rounds": 6, "refit_epochs": 20}
SHARES = (0.2, 0.5, 0.8)
DELTA = 0.035
PAPER = {
    DELTA: {
        "P2L, two-sided": "0.143 / 0.072",
        "Test set": "0.129 / 0.079",
        "PAC-Bayes": "0.177 / 0.088",
    },
    0.001: {"P2L, two-sided": "0.163", "Test set": "0.155"},
}


def plan(options: argparse.Namespace) -> dict[str, list[Trial]]:
    """List each method's trials."""
    net = MNIST_SETTINGS | {"module__bfloat16": options.bfloat16}
    if options.quick:
        net |= {"module__width": 8, "max_epochs": 4}
    cuts = {
        method: splits(
            options,
            20 if options.quick else N_ROWS,
            best,
            SHARES,
            0 if options.quick else FIRST_PART,
        )
        for method, best in BEST_SHARES.items()
    }
    dropouts = [{"net": net | {"module__dropout": rate}} for rate in (0.05, 0.2)]
    grid = pac_bayes_grid(net, n_draws=100 if options.quick else 10_000)
    return {
        "p2l": p2l_trials(cuts["p2l"], net, options.refit_epochs),
        "budget": on_grid(budget_trial, cuts["budget"], [{"net": net, **BUDGET}]),
        "holdout": on_grid(holdout_trial, cuts["holdout"], dropouts),
        "pac_bayes": on_grid(pac_bayes_trial, cuts["pac_bayes"], grid),
    }


def pac_bayes_grid(net: dict[str, Any], n_draws: int) -> list[dict[str, Any]]:
    """Return the points kept of the paper's grid, which has 864."""
    epochs, batch_size = net["max_epochs"] // 2, 250
    settings = {
        "net": net | {"max_epochs": epochs, "batch_size": batch_size},
        "posterior": {
            "lr": 0.001,
            "momentum": 0.9,
            "epochs": epochs,
            "batch_size": batch_size,
            "delta": DELTA,
        },
        "n_draws": n_draws,
    }
    return [settings | {"prior_sd": prior_sd} for prior_sd in (0.01, 0.02)]


def score(results: dict[str, pd.DataFrame], delta: float) -> dict[str, pd.DataFrame]:
    """Return the bound and the risk of each method on each split."""
    holdout, pac_bayes = results["holdout"], results["pac_bayes"]
    return {
        **report.p2l_rows(results["p2l"], delta),
        **report.budget_rows(results["budget"], delta),
        **report.baseline_rows("Test set", holdout, holdout_trial_bound, delta),
        **report.baseline_rows("PAC-Bayes", pac_bayes, pac_bayes_trial_bound, delta),
    }


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line."""
    parser = make_parser(__doc__)
    add_plan_options(parser, trials=12, sweep_trials=0, refit_epochs=20)
    parser.add_argument("--mnist", type=Path, help="mnist.npz (default: from OpenML)")
    parser.add_argument(
        "--bfloat16", action="store_true", help="faster training on recent CPUs"
    )
    options = parser.parse_args(arguments)
    if max(options.trials, options.sweep_trials) > 60 - FIRST_PART:
        parser.error("54 parts of 1,000 rows were not tuned on: ask for no more.")
    if options.quick:
        vars(options).update(trials=2, sweep_trials=1, refit_epochs=2)
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the trials that are not yet saved, then print the tables."""
    options = parse(arguments)
    problem = Mnist(options.mnist)
    results = run_trials(problem, plan(options), options.results, options.n_jobs)
    best = {m: results[m].query(f"share == {s}") for m, s in BEST_SHARES.items()}
    for delta, paper in PAPER.items():
        print(f"\nδ = {delta}\n")
        print(report.headline_table(score(best, delta), paper))
    print(
        f"The budget's training, in hold-out fits: {best['budget']['cost'].mean():.2f}"
    )
    if options.sweep_trials:
        last = results["p2l"]["seed"].min() + options.sweep_trials
        rows = score({m: results[m].query(f"seed < {last}") for m in results}, DELTA)
        sweep = {name: rows[name] for name in PAPER[DELTA]}
        print(report.sweep_table(sweep))
        figures.save(figures.sweep_figure({f"δ = {DELTA}": sweep}), "mnist", options)


if __name__ == "__main__":
    main()
