"""A report's bounds beside a hold-out's, and what it costs in time.

Every bound is a report of one claim about the rarest class, with confidence 0.95. The
hold-out trains on the same 70% of the rows as the fit with no picks. It has the
exact binomial bound for rates, and the kl bound for means and an AUC's disjoint pairs.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import _safe_indexing as take

from benchmarks.datasets import draw, with_preprocessing
from benchmarks.learners import make_base
from benchmarks.paper.pac_bayes_bound import kl_inverse
from benchmarks.report import print_machine, print_table, run_all
from p2l_sklearn import P2LClassifier, certified_report, holdout_bound

DELTA, MISS, LOW = 0.05, 10, 0.2
TABLES = ["hypothyroid", "satimage", "german", "waves-20000"]
LEARNERS = ["Logistic", "LightGBM"]
SETTINGS = {
    "No picks": {"pick_budget": 0, "pretrain_size": 0.7},
    "Budget": {"pick_budget": "auto", "pretrain_size": 0.6},
    "Defaults": {},
}
RARE = {"labels": [1]}


def rare_class(table: str, seed: int) -> tuple[Any, ...]:
    """Draw a table, with its rarest class as 1 and the rest as 0."""
    X, X_new, y, y_new = draw(table, seed)
    rarest = np.bincount(np.concatenate([y, y_new])).argmin()
    return X, X_new, (y == rarest).astype(int), (y_new == rarest).astype(int)


def fit(base: Any, X: Any, y: Any, seed: int, params: dict[str, Any]) -> Any:
    """Fit quietly."""
    with warnings.catch_warnings(action="ignore"):
        return P2LClassifier(
            base, loss="cross_entropy", random_state=seed, **params
        ).fit(X, y)


def beside_a_hold_out(learner: str, table: str, seed: int) -> list[dict[str, Any]]:
    """Bound each metric in each setting, on one draw of one table."""
    X, X_new, y, y_new = rare_class(table, seed)
    base = make_base(learner, X, seed)
    tree = DecisionTreeClassifier(max_depth=2, random_state=seed)
    baseline = (with_preprocessing(tree) if hasattr(X, "columns") else tree).fit(
        X_new, y_new
    )
    asked: dict[str, dict[str, Any]] = {
        **dict.fromkeys(["recall", "precision", "f1", "roc_auc"], RARE),
        "win_rate": {"baseline": baseline},
        "calibration": RARE | {"bins": [0, LOW]},
        "brier": {},
        "cost": {"costs": {(1, 0): MISS}},
    }
    models = {name: fit(base, X, y, seed, params) for name, params in SETTINGS.items()}
    train, test = models["No picks"].pretrain_set_, models["No picks"].certifying_set_
    peer = clone(base).fit(take(X, train), y[train])
    found = {"Hold-out": _hold_out(peer, baseline, take(X, test), y[test])}
    for setting, model in models.items():
        found[setting] = {
            name: certified_report(model, X, y, metrics=name, **options)
            .claims[-1]
            .bound
            for name, options in asked.items()
        }
    return [
        {"Metric": name, "Table": table} | {key: found[key][name] for key in found}
        for name in asked
    ]


def _hold_out(model: Any, baseline: Any, X: Any, y: Any) -> dict[str, float]:
    said, chance = model.predict(X), model.predict_proba(X)[:, 1]
    (_, alarms), (misses, hits) = metrics.confusion_matrix(y, said).tolist()
    ours, theirs, low = said == y, baseline.predict(X) == y, y[chance <= LOW]

    def lower(good: int, bad: int, delta: float = DELTA) -> float:
        return 1 - holdout_bound(int(bad), int(good + bad), delta) if good else 0.0

    def by_kl(mean: float, count: int = len(y)) -> float:
        return kl_inverse(mean, -math.log(DELTA) / count)

    overlap, pairs = lower(hits, alarms + misses), np.bincount(y).min()
    return {
        "recall": lower(hits, misses),
        "precision": lower(hits, alarms),
        "f1": 2 * overlap / (1 + overlap),
        "roc_auc": 1 - by_kl(1 - metrics.roc_auc_score(y, chance), pairs),
        "win_rate": lower(np.sum(ours & ~theirs), np.sum(theirs & ~ours)),
        "calibration": 1 - lower(np.sum(low == 0), low.sum(), DELTA / 2),
        "brier": by_kl(metrics.brier_score_loss(y, chance)),
        "cost": MISS * by_kl((MISS * misses + alarms) / MISS / len(y)),
    }


def _seconds(function: Callable[[], Any]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def timings() -> None:
    """Time one report on a million rows, then reports with many subgroups."""
    X, _, y, _ = draw("waves-1000000", 0, 1)
    model = fit(
        LogisticRegression(), X, y, 0, SETTINGS["Budget"] | {"pretrain_size": 0.5}
    )
    five = ["recall", "precision", "f1", "roc_auc", "brier"]

    def by_scikit_learn() -> None:
        chance = model.estimator_.predict_proba(X)[:, 1]
        for score in (metrics.recall_score, metrics.precision_score, metrics.f1_score):
            score(y, (chance > 0.5).astype(int))
        metrics.roc_auc_score(y, chance)
        metrics.brier_score_loss(y, chance)

    ours = _seconds(lambda: certified_report(model, X, y, metrics=five, **RARE))
    theirs = _seconds(by_scikit_learn)
    print(
        f"Five metrics on a million rows: {ours:.2f} s, scikit-learn {theirs:.2f} s\n"
    )
    lines = []
    for size in (200_000, 1_000_000):
        rows = X[:size], y[:size]
        model = fit(LogisticRegression(), *rows, 0, {"pick_budget": 1000})
        line: dict[str, Any] = {"Rows": str(size)}
        for count in (0, 10, 100, 1000):
            by = np.arange(size) % count if count else None
            line[f"{count} subgroups"] = _seconds(
                partial(certified_report, model, *rows, by=by)
            )
        lines.append(line)
    print_table(pd.DataFrame(lines), digits=2)


def main() -> None:
    """Print the parts that are asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["hold-out", "time"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "hold-out" in args.parts:
        trials = run_all(
            beside_a_hold_out, product(LEARNERS, TABLES, range(args.seeds))
        )
        table = pd.DataFrame([line for trial in trials for line in trial])
        means = table.groupby(["Metric", "Table"], sort=False).mean()
        print_table(means.loc[table["Metric"].unique()].reset_index())
    if "time" in args.parts:
        print_machine()
        timings()


if __name__ == "__main__":
    main()
