"""Interval widths against split conformal prediction and MAPIE, around SVR.

All three share the pretraining rows, the calibration rows and a target risk of 0.1.
Pick-to-Learn and split conformal hold it with confidence 0.95. MAPIE's default is the
weaker, marginal guarantee: it holds on average over data sets.
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mapie.regression import SplitConformalRegressor
from scipy.stats import binom
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from tqdm import tqdm

from benchmarks.datasets import REGRESSION, load_table
from benchmarks.report import geometric_mean, print_table
from p2l_sklearn import P2LRegressor

RISK, DELTA = 0.1, 0.05
BASE = TransformedTargetRegressor(
    make_pipeline(StandardScaler(), SVR(C=10)), transformer=StandardScaler()
)


def trial(table: str, seed: int) -> dict[str, Any]:
    """Fit the three methods on one draw of one table."""
    X, y = (part.to_numpy() for part in load_table(table))
    X, X_unseen, y, y_unseen = train_test_split(X, y, test_size=0.3, random_state=seed)
    model = P2LRegressor(BASE, target_risk=RISK, delta=DELTA, random_state=seed).fit(
        X, y
    )
    train = model.pretrain_set_
    held = np.setdiff1d(np.arange(len(y)), train)
    split = clone(BASE).fit(X[train], y[train])
    errors = np.sort(np.abs(split.predict(X[held]) - y[held]))
    allowed = np.count_nonzero(
        binom.cdf(np.arange(len(held)), len(held), RISK) <= DELTA
    )
    centre, reach = split.predict(X_unseen), errors[-allowed]
    mapie = SplitConformalRegressor(split, confidence_level=1 - RISK, prefit=True)
    _, ends = mapie.conformalize(X[held], y[held]).predict_interval(X_unseen)
    intervals = {
        "P2L": model.predict_interval(X_unseen),
        "Conformal": (centre - reach, centre + reach),
        "MAPIE": ends[:, :, 0].T,
    }
    result: dict[str, Any] = {"Table": table}
    for name, (lower, upper) in intervals.items():
        result[f"{name} width"] = np.mean(upper - lower)
        result[f"{name} misses"] = np.mean((y_unseen < lower) | (y_unseen > upper))
    return result


def main() -> None:
    """Print each table's means over the seeds, and the ratio of the widths."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tables", nargs="+", default=REGRESSION)
    parser.add_argument("--n-jobs", type=int, default=1)
    args = parser.parse_args()
    jobs = list(product(args.tables, range(args.seeds)))
    run = Parallel(args.n_jobs, return_as="generator")
    trials = pd.DataFrame(
        tqdm(run(delayed(trial)(*job) for job in jobs), total=len(jobs))
    )
    print_table(trials.groupby("Table", sort=False).mean().reset_index())
    ratio = geometric_mean(trials["P2L width"] / trials["Conformal width"])
    print(f"P2L width / conformal width, geometric mean: {ratio:.3f}")


if __name__ == "__main__":
    main()
