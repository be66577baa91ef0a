"""What the check for copied rows catches and lets by, and what copies cost a bound.

Run with ``python -m benchmarks.copies``.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier

from benchmarks.datasets import CLEAN, REGRESSION, draw, load_table
from p2l_sklearn import P2LClassifier, P2LRegressor

Rng = np.random.Generator
SEEDS = range(10)


def one_hot(codes: np.ndarray) -> np.ndarray:
    """Give each value of each column a column of its own."""
    return np.hstack([column[:, None] == np.unique(column) for column in codes.T]) * 1


# Independent draws, of which many are equal by chance.
DISCRETE: dict[str, Callable[[Rng, int], np.ndarray]] = {
    "3 columns of 4 values": lambda rng, n: rng.integers(4, size=(n, 3)),
    "12 binary columns": lambda rng, n: rng.integers(2, size=(n, 12)),
    "10 binary columns, one-hot": lambda rng, n: one_hot(rng.integers(2, size=(n, 10))),
    "40 rare flags": lambda rng, n: 1 * (rng.random((n, 40)) < 0.04),
    "3 long-tailed codes": lambda rng, n: rng.zipf(1.7, size=(n, 3)),
    "1 rounded column": lambda rng, n: rng.normal(size=(n, 1)).round(2),
    "2 rounded columns": lambda rng, n: rng.normal(size=(n, 2)).round(1),
    "4 rounded, correlated": lambda rng, n: (
        rng.normal(size=(n, 1)) + rng.normal(0, 0.3, size=(n, 4))
    ).round(1),
    "half of the rows all zero": lambda rng, n: (
        rng.normal(size=(n, 5)) * rng.integers(2, size=(n, 1))
    ),
}
# Each returns the positions of the rows to keep, given y.
COPIES: dict[str, Callable[[Rng, np.ndarray], np.ndarray]] = {
    "as it is": lambda rng, y: np.arange(len(y)),
    "appended": lambda rng, y: np.tile(np.arange(len(y)), 2),
    "bootstrap": lambda rng, y: rng.integers(len(y), size=len(y)),
    "oversampled": lambda rng, y: np.append(
        np.arange(len(y)), rng.choice(rarest(y), 2 * len(rarest(y)))
    ),
}


def rarest(y: np.ndarray) -> np.ndarray:
    """Return the rows of the rarest class, or those with the largest targets."""
    values, counts = np.unique(y, return_counts=True)
    is_rare = y > np.median(y) if len(values) > 20 else y == values[counts.argmin()]
    return np.flatnonzero(is_rare)


def verdict(X: Any, y: np.ndarray) -> str:
    """Say what a fit makes of these rows."""
    is_regression = len(np.unique(y)) > 20
    model = (
        P2LRegressor(DummyRegressor())
        if is_regression
        else P2LClassifier(DummyClassifier())
    )
    certificate = model.set_params(pick_budget=0).fit(X, y).certificate_
    if certificate.withdrawn:
        return "withdrawn"
    return "caveat" if certificate.caveats else "certified"


def tables() -> pd.DataFrame:
    """Judge each public table, as it is and with copies."""
    found, rng = {}, np.random.default_rng(0)
    for name in [*CLEAN, "german", "segment", "car", *REGRESSION]:
        X, y = load_table(name)
        kept = {way: keep(rng, y.to_numpy()) for way, keep in COPIES.items()}
        found[name] = {w: verdict(X.iloc[r], y.to_numpy()[r]) for w, r in kept.items()}
    return pd.DataFrame(found).T


def by_chance() -> pd.DataFrame:
    """Count the seeds on which independent rows get no certificate / a caveat."""
    found: dict[str, dict[int, str]] = {}
    for name, make in DISCRETE.items():
        for n in (200, 2000, 50_000):
            draws = (make(np.random.default_rng(seed), n) for seed in SEEDS)
            # A label with no noise is the hardest case.
            verdicts = [verdict(X, X[:, 0] > X[:, 0].mean()) for X in draws]
            counts = map(verdicts.count, ("withdrawn", "caveat"))
            found.setdefault(name, {})[n] = " / ".join(map(str, counts))
    return pd.DataFrame(found).T


def cost() -> pd.DataFrame:
    """Copy a share of the rows once, and certify a model that learns rows by heart."""
    found = []
    for share in (0, 0.05, 0.1, 0.2, 0.3, 0.5, 1):
        for seed in SEEDS:
            X, X_new, y, y_new = draw("ridges-2000", seed, 5000)
            rows = np.append(np.arange(2000), np.arange(round(share * 2000)))
            model = P2LClassifier(
                ExtraTreesClassifier(30), pick_budget=0, random_state=seed
            )
            model.fit(X[rows], y[rows], groups=np.arange(len(rows)))  # No check.
            bound, risk = model.risk_bound_, 1 - model.score(X_new, y_new)
            found.append(
                {"copied": share, "bound": bound, "risk": risk, "wrong": bound < risk}
            )
    return pd.DataFrame(found).groupby("copied").mean().round(3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(tables(), by_chance(), cost(), sep="\n\n")
