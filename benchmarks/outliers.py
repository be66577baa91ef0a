"""The share of real outliers that is caught, at a certified rate of false alarms.

Some classes of a table are the normal rows, and the others the outliers, which no fit
sees. The peer is a split-conformal threshold with the same rows and the same guarantee.
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor
from sklearn.svm import OneClassSVM

from benchmarks.datasets import load_table, with_preprocessing
from benchmarks.report import print_table, run_all
from p2l_sklearn import P2LOutlierDetector

DELTA, RISKS = 0.05, (0.01, 0.05)
# Each table's outliers, by their classes' positions in sorted order.
OUTLIERS = {
    "satimage": [1, 3, 4],
    "hypothyroid": [0],
    "digits": [8, 9],
    "segment": [2, 4],
    "car": [1, 3],
}
# The docs report these. The default was chosen on the other two.
REPORTED = ["satimage", "hypothyroid", "digits"]


def detectors(seed: int) -> dict[str, Any]:
    """Return the bases, unfitted."""
    return {
        "IsolationForest": IsolationForest(random_state=seed),
        "OneClassSVM": OneClassSVM(nu=0.1),
        "LocalOutlierFactor": LocalOutlierFactor(novelty=True),
        "GaussianMixture": GaussianMixture(3, reg_covar=0.01, random_state=seed),
    }


def conformal_offset(scores: np.ndarray, risk: float) -> float:
    """Return the order statistic of held-out scores that the binomial bound allows."""
    n = len(scores)
    allowed = np.count_nonzero(binom.cdf(np.arange(n), n, risk) <= DELTA)
    return np.sort(scores)[allowed - 1]


def trial(table: str, seed: int) -> list[dict[str, Any]]:
    """Fit every method on one draw of one table."""
    X, y = load_table(table)
    is_outlier = np.isin(pd.factorize(y, sort=True)[0], OUTLIERS[table])
    normal, unseen = train_test_split(X[~is_outlier], test_size=0.3, random_state=seed)
    new, half, results = pd.concat([X[is_outlier], unseen]), len(normal) // 2, []
    for name, detector in detectors(seed).items():
        base = with_preprocessing(detector)
        peer = clone(base).fit(normal[:half])
        held, scores = peer.score_samples(normal[half:]), peer.score_samples(new)
        for risk in RISKS:
            flags = {"Conformal": scores < conformal_offset(held, risk)}
            for method, params in {
                "Default": {},
                "Refits": {"pick_budget": "auto"},
            }.items():
                model = P2LOutlierDetector(
                    base, target_risk=risk, shuffle=False, **params
                )
                flags[method] = model.fit(normal).predict(new) == -1
            result = {"Table": table, "Detector": name, "Certified": risk}
            for method, flagged in flags.items():
                caught, false = np.split(flagged, [is_outlier.sum()])
                result |= {
                    f"{method} caught": caught.mean(),
                    f"{method} false": false.mean(),
                }
            results.append(result)
    return results


def main() -> None:
    """Print the means over the seeds, then their means and ranges over the pairs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", default=REPORTED, choices=OUTLIERS)
    args = parser.parse_args()
    trials = run_all(trial, product(args.tables, range(args.seeds)))
    results = pd.DataFrame([result for each in trials for result in each])
    means = results.groupby(["Certified", "Table", "Detector"]).mean()
    print_table(means.reset_index())
    means["Refits less default"] = means["Refits caught"] - means["Default caught"]
    for summary in ("mean", "min", "max"):
        print(summary)
        print_table(means.groupby("Certified").agg(summary).reset_index())


if __name__ == "__main__":
    main()
