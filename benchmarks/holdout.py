"""Pick-to-Learn's bound and error against hold-out splits, and the trade-off.

Every method gets the same rows, and its error is measured on others.
"""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.utils import _safe_indexing as take

from benchmarks.datasets import CLEAN, NOISY, bayes_error, draw
from benchmarks.learners import LEARNERS, make_base
from benchmarks.report import geometric_mean, print_table, run_all
from p2l_sklearn import P2LClassifier, holdout_bound

REFERENCE = "Hold-out 70/30"
SPLITS = {"Hold-out 50/50": 0.5, REFERENCE: 0.7, "Hold-out 85/15": 0.85}
SETTINGS: dict[str, dict[str, Any]] = {
    "Default": {},
    "Budget, 0.6": {"pick_budget": "auto", "pretrain_size": 0.6},
    "Budget, 0.75": {"pick_budget": "auto", "pretrain_size": 0.75},
}
QUICK = ("Logistic", "SVC")  # These get three times the seeds, on all but large tables.


def trial(learner: str, table: str, seed: int) -> list[dict[str, Any]]:
    """Fit every method on one draw of one table."""
    X, X_unseen, y, y_unseen = draw(table, seed, n_unseen=10_000)
    base, found = make_base(learner, X, seed), {}
    with warnings.catch_warnings(action="ignore"):
        for name, share in SPLITS.items():
            cut = int(share * len(y))
            model = clone(base).fit(take(X, slice(cut)), y[:cut])
            errors = int((model.predict(take(X, slice(cut, None))) != y[cut:]).sum())
            found[name] = model, holdout_bound(errors, len(y) - cut)
        for name, settings in SETTINGS.items():
            # The rows are in random order, so all methods can start from the first.
            model = P2LClassifier(base, shuffle=False, random_state=seed, **settings)
            found[name] = model.fit(X, y), model.risk_bound_
    return [
        {"Learner": learner, "Table": table, "Seed": seed, "Method": name}
        | {"Bound": bound, "Error": 1 - model.score(X_unseen, y_unseen)}
        for name, (model, bound) in found.items()
    ]


def ratios(trials: pd.DataFrame) -> pd.DataFrame:
    """Divide each method's means over the seeds by the 70/30 hold-out's."""
    means = trials.groupby(["Method", "Learner", "Table"], sort=False)[
        ["Bound", "Error"]
    ].mean()
    found = means.apply(
        lambda column: (
            column
            / means.loc[REFERENCE, column.name]
            .reindex(column.index.droplevel(0))
            .to_numpy()
        )
    )
    found = found.reset_index()
    return found.assign(
        Tables=found["Table"].map(lambda t: "noisy" if t in NOISY else "clean")
    )


def summary(found: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Tabulate the geometric means, as bound / error."""
    means = found.groupby([*by, "Method"], sort=False)[["Bound", "Error"]].agg(
        geometric_mean
    )
    cells = means.apply(lambda row: f"{row.Bound:.2f} / {row.Error:.2f}", axis=1)
    return cells.unstack("Method", sort=False)[list(SETTINGS)].reset_index()


def trade_off(found: pd.DataFrame) -> Figure:
    """Draw bound against error: each learner faintly, and the mean of all."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for ax, (kind, rows) in zip(
        figure.subplots(1, 2), found.groupby("Tables"), strict=True
    ):
        each = rows.groupby(["Method", "Learner"])[["Error", "Bound"]].agg(
            geometric_mean
        )
        means = each.groupby("Method").agg(geometric_mean)
        ax.plot(*means.loc[list(SPLITS)].T.to_numpy(), "ks-", label="Hold-out")
        for name in SPLITS:
            ax.annotate(name[-5:], means.loc[name], (6, 4), textcoords="offset points")
        for index, name in enumerate(SETTINGS):
            style = {"color": f"C{index}", "marker": "o^v"[index]}
            ax.scatter(*each.loc[name].T.to_numpy(), s=16, alpha=0.4, **style)
            ax.scatter(*means.loc[name], s=90, label=name, zorder=3, **style)
        ax.set(
            title=f"{kind.capitalize()} tables", xlabel="Error / the 70/30 hold-out's"
        )
    figure.axes[0].set(ylabel="Bound / the 70/30 hold-out's")
    figure.axes[0].legend()
    return figure


def main() -> None:
    """Print the tables, and save the figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", default=[*CLEAN, *NOISY])
    parser.add_argument("--learners", nargs="+", default=list(LEARNERS)[:-1])
    parser.add_argument("--n-jobs", type=int, default=1)
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results"
    )
    args = parser.parse_args()

    def seeds(learner: str, table: str) -> range:
        if table.endswith("20000"):
            return range(max(1, args.seeds - 1))
        return range(args.seeds * (3 if learner in QUICK else 1))

    jobs = [
        (a, b, seed) for a in args.learners for b in args.tables for seed in seeds(a, b)
    ]
    trials = pd.DataFrame(
        [row for rows in run_all(trial, jobs, args.n_jobs) for row in rows]
    )
    args.results.mkdir(exist_ok=True)
    trials.to_csv(args.results / "holdout.csv", index=False)
    found = ratios(trials)
    trade_off(found).savefig(args.results / "trade_off.png", dpi=90)
    print(f"Bayes error of waves: {bayes_error('waves'):.3f}\n")
    print_table(summary(found.assign(Tables="all"), ["Tables"]))
    for by in (["Tables"], ["Learner"], ["Tables", "Learner"], ["Table"]):
        print_table(summary(found, by))
    if NOISY[-1] in args.tables:
        print_table(summary(found[found["Table"] == NOISY[-1]], ["Table", "Learner"]))
    ends = found.groupby("Method", sort=False)[["Bound", "Error"]].agg(["min", "max"])
    print_table(ends.set_axis(map(" ".join, ends.columns), axis=1).reset_index(), 2)


if __name__ == "__main__":
    main()
