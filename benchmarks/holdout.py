"""Pick-to-Learn's bound and error against a 70/30 hold-out split.

For each seed, 30% of a table is set aside as unseen rows. Every method gets the rest.
"""

import argparse
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC
from tqdm import tqdm

from benchmarks.datasets import CLASSIFICATION, load_table, with_preprocessing
from benchmarks.report import geometric_mean, print_table
from p2l_sklearn import P2LClassifier, holdout_bound

DELTA = 0.05
BASES = {
    "SVC(C=10)": lambda seed: SVC(C=10),
    "Logistic regression": lambda seed: LogisticRegression(max_iter=1000),
    "Random forest": lambda seed: RandomForestClassifier(random_state=seed),
}


def trial(base_name: str, table: str, seed: int) -> dict[str, Any]:
    """Fit the three methods on one draw of one table."""
    X, y = load_table(table)
    X, X_unseen, y, y_unseen = train_test_split(X, y, test_size=0.3, random_state=seed)
    base = with_preprocessing(BASES[base_name](seed))
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.3, shuffle=False
    )
    holdout = clone(base).fit(X_train, y_train)
    errors = int((holdout.predict(X_test) != y_test).sum())
    model = P2LClassifier(base, bound="focused", delta=DELTA, random_state=seed).fit(
        X, y
    )
    return {
        "Base": base_name,
        "Table": table,
        "Focused bound": model.risk_bound_,
        "Two-sided bound": replace(model.certificate_, bound="two-sided").risk_bound,
        "Hold-out bound": holdout_bound(errors, len(y_test), DELTA),
        "P2L error": 1 - model.score(X_unseen, y_unseen),
        "Hold-out error": 1 - holdout.score(X_unseen, y_unseen),
        "All-rows error": 1 - clone(base).fit(X, y).score(X_unseen, y_unseen),
    }


def main() -> None:
    """Print each table's means over the seeds, then their geometric means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tables", nargs="+", default=CLASSIFICATION)
    parser.add_argument("--n-jobs", type=int, default=1)
    args = parser.parse_args()
    jobs = list(product(BASES, args.tables, range(args.seeds)))
    run = Parallel(args.n_jobs, return_as="generator")
    trials = pd.DataFrame(
        tqdm(run(delayed(trial)(*job) for job in jobs), total=len(jobs))
    )
    means = trials.groupby(["Base", "Table"], sort=False).mean()
    print_table(means.reset_index(), digits=4)
    summary = means.groupby("Base", sort=False).agg(geometric_mean)
    focused = summary["Focused bound"]
    summary["Focused / hold-out"] = focused / summary["Hold-out bound"]
    summary["Focused / two-sided"] = focused / summary["Two-sided bound"]
    print_table(summary.reset_index(), digits=4)


if __name__ == "__main__":
    main()
