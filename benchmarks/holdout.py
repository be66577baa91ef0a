"""Pick-to-Learn's bound and error against those of a hold-out, at any split.

For each seed, every method gets the same rows, and its error is measured on others.
"""

import argparse
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

from benchmarks.datasets import (
    CLEAN,
    NOISY,
    bayes_error,
    draw,
    mnist_components,
    with_preprocessing,
)
from benchmarks.learners import LEARNERS
from benchmarks.ratios import SPLITS, compare
from benchmarks.report import print_table, run_all
from p2l_sklearn import P2LClassifier, holdout_bound

SETTINGS: dict[str, dict[str, Any]] = {
    "Budget, 0.6": {"pick_budget": "auto", "pretrain_size": 0.6},
    "Budget, 0.7": {"pick_budget": "auto", "pretrain_size": 0.7},
    "Budget, 0.8": {"pick_budget": "auto", "pretrain_size": 0.8},
    "Defaults": {},
}
# The gaps are a few percent, so it takes many seeds, and hence small ensembles.
SMALLER: dict[str, dict[str, Any]] = {
    "Logistic": {},
    "SVC": {},
    "Forest": {"n_estimators": 40},
    "LightGBM": {"n_estimators": 30, "learning_rate": 0.25, "max_bin": 63},
}
QUICK = ("Logistic", "SVC")
MOST_ROWS, MOST_UNSEEN = 1500, 3000
COLUMNS = ["Learner", "Table", "Seed", "Method", "Bound", "Error"]


def rows_for(table: str, seed: int) -> tuple[np.ndarray, ...]:
    """Return X, X_unseen, y and y_unseen as arrays of numbers, in random order."""
    if table.endswith(".npz"):
        X, y = mnist_components(Path(table))
        order = np.random.default_rng(seed).permutation(len(y))
        rows, unseen = order[:MOST_ROWS], order[-MOST_UNSEEN:]
        return X[rows], X[unseen], y[rows], y[unseen]
    X, X_unseen, y, y_unseen = draw(table, seed, MOST_UNSEEN)
    if not isinstance(X, pd.DataFrame):
        return X, X_unseen, y, y_unseen
    # Fitted on the unseen rows' features, so that no certifying row influences it.
    encoder = with_preprocessing("passthrough").fit(X_unseen)
    X, y = encoder.transform(pd.concat([X, X_unseen])), np.concatenate([y, y_unseen])
    cut = min(len(y) - len(y_unseen), MOST_ROWS)
    return X[:cut], X[cut:][:MOST_UNSEEN], y[:cut], y[cut:][:MOST_UNSEEN]


def trial(learner: str, table: str, seed: int, methods: Sequence[str]) -> list[Any]:
    """Fit these methods on one draw of one table, and return a record for each."""
    X, X_unseen, y, y_unseen = rows_for(table, seed)
    base = LEARNERS[learner](seed).set_params(**SMALLER.get(learner, {}))
    if learner == "SVC" and table in NOISY:
        base.set_params(C=1)  # C=10 overfits noise.
    records = []
    for method in methods:
        with warnings.catch_warnings(action="ignore"):
            model, bound = certify(method, base, X, y, seed)
        error = np.mean(model.predict(X_unseen) != y_unseen)
        records.append([learner, table, seed, method, bound, error])
    return records


def certify(
    method: str, base: Any, X: np.ndarray, y: np.ndarray, seed: int
) -> tuple[Any, float]:
    """Return a method's model and bound. Each starts from the first rows."""
    if method in SPLITS:
        cut = int(SPLITS[method] * len(y) + 1e-9)
        model = clone(base).fit(X[:cut], y[:cut])
        errors = int((model.predict(X[cut:]) != y[cut:]).sum())
        return model, holdout_bound(errors, len(y) - cut)
    model = P2LClassifier(base, shuffle=False, random_state=seed, **SETTINGS[method])
    return model.fit(X, y), model.risk_bound_


def seeds_for(learner: str, method: str, seeds: int) -> int:
    """Give quick learners more seeds, and the defaults, whose gap is wide, fewer."""
    seeds *= 2 if learner in QUICK else 1
    return math.ceil(seeds / 3) if method == "Defaults" else seeds


def run(args: argparse.Namespace) -> pd.DataFrame:
    """Run the trials, and save them after each seed."""
    path = args.results / "holdout.csv"
    args.results.mkdir(parents=True, exist_ok=True)
    records = pd.read_csv(path).to_numpy().tolist() if args.resume else []
    done = {tuple(record[:4]) for record in records}
    for seed in range(2 * args.seeds):
        jobs = []
        for learner in args.learners:
            for table in args.tables:
                methods = [
                    method
                    for method in [*SPLITS, *args.settings]
                    if seed < seeds_for(learner, method, args.seeds)
                    and (learner, table, seed, method) not in done
                ]
                jobs += [(learner, table, seed, methods)] if methods else []
        if jobs:
            records += [r for found in run_all(trial, jobs, args.n_jobs) for r in found]
            pd.DataFrame(records, columns=COLUMNS).to_csv(path, index=False)
    return pd.DataFrame(records, columns=COLUMNS)


def cells(trials: pd.DataFrame, method: str) -> dict[str, str]:
    """Write each of a method's ratios with its interval."""
    return {
        name: "{:.2f} ({:.2f} to {:.2f})".format(*ratio)
        for name, ratio in compare(trials, method).items()
    }


def by_kind(trials: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Part the trials into those on clean and on noisy tables."""
    kinds = np.where(trials["Table"].isin(NOISY), "Noisy", "Clean")
    return dict(iter(trials.groupby(kinds)))


def print_tables(trials: pd.DataFrame, settings: Sequence[str]) -> None:
    """Print every method's ratios, then the bound at equal error in each group."""
    methods = [*SPLITS, *settings]
    print_table(pd.DataFrame([{"Method": m} | cells(trials, m) for m in methods]))
    groups = []
    for kind, rows in {"All": trials, **by_kind(trials)}.items():
        groups.append((kind, "All", rows))
        groups += [(kind, *each) for each in rows.groupby("Learner", sort=False)]
    groups += [(t, "All", rows) for t, rows in trials.groupby("Table", sort=False)]
    lines = [
        {"Tables": tables, "Learner": learner}
        | {name: cells(rows, name)["Bound at equal error"] for name in settings}
        for tables, learner, rows in groups
    ]
    print_table(pd.DataFrame(lines))


def trade_off(trials: pd.DataFrame, settings: Sequence[str]) -> Figure:
    """Draw the hold-out's curve, and each setting with its intervals."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    kinds = by_kind(trials)
    for place, (kind, rows) in enumerate(kinds.items(), start=1):
        ax = figure.add_subplot(1, len(kinds), place)
        curve = [
            compare(rows, name).loc["estimate", ["Error", "Bound"]] for name in SPLITS
        ]
        ax.plot(*np.transpose(curve), "ks-", label="Hold-out")
        for name, point in zip(SPLITS, curve, strict=True):
            ax.annotate(name[-5:], point, (-32, -10), textcoords="offset points")
        for name, marker in zip(settings, "^Dvo", strict=False):
            x, y = compare(rows, name)[["Error", "Bound"]].T.to_numpy()
            x_range, y_range = (np.abs(each[1:, None] - each[0]) for each in (x, y))
            ax.errorbar(x[0], y[0], y_range, x_range, fmt=marker, ms=8, label=name)
        ax.margins(0.12)
        ax.set(title=f"{kind} tables", xlabel="Error / the 70/30 hold-out's")
    figure.axes[0].set(ylabel="Bound / the 70/30 hold-out's")
    figure.axes[0].legend()
    return figure


def main() -> None:
    """Print the tables, and save the figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--tables", nargs="+", default=[*CLEAN, *NOISY], help="or MNIST's .npz file"
    )
    parser.add_argument("--learners", nargs="+", default=list(SMALLER))
    parser.add_argument("--settings", nargs="*", default=list(SETTINGS))
    parser.add_argument("--n-jobs", type=int, default=1)
    parser.add_argument("--resume", action="store_true", help="keep the saved trials")
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results"
    )
    args = parser.parse_args()
    trials = run(args)
    trade_off(trials, args.settings).savefig(args.results / "trade_off.png", dpi=90)
    print(f"Bayes error of waves: {bayes_error('waves'):.3f}\n")
    print_tables(trials, args.settings)


if __name__ == "__main__":
    main()
