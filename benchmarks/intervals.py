"""Interval widths beside split conformal prediction, crepes and MAPIE.

All share the training half, the calibration half and one guarantee: a risk of 0.1
with confidence 0.95. The peers get it by calibrating at the order statistic that the
binomial bound allows, in place of their default, which holds only on average.
"""

import argparse
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from crepes import WrapRegressor
from crepes.extras import DifficultyEstimator
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy.stats import binom
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from xgboost import XGBRegressor

from benchmarks.datasets import REGRESSION, load_table
from benchmarks.report import geometric_mean, print_table, run_all
from p2l_sklearn import P2LRegressor

RISK, DELTA = 0.1, 0.05
BASE = TransformedTargetRegressor(
    make_pipeline(StandardScaler(), SVR(C=10)), transformer=StandardScaler()
)
# The same 25 neighbours that crepes' difficulty estimator uses.
SCALE = make_pipeline(StandardScaler(), KNeighborsRegressor(25))
QUANTILES = XGBRegressor(
    objective="reg:quantileerror", quantile_alpha=[0.05, 0.95], max_depth=3, n_jobs=1
)
PEERS = {"Plain": "Conformal", "Scaled": "crepes", "Quantile": "MAPIE"}


class Column(RegressorMixin, BaseEstimator):
    """One column of a fitted model, as MAPIE takes its quantiles."""

    def __init__(self, model: Any, index: int) -> None:
        self.model = model
        self.index = index

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> "Column":
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X)[:, self.index]


def load(table: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a real table, or "uneven": 3,000 rows whose noise varies tenfold."""
    if table != "uneven":
        X, y = load_table(table)
        return X.to_numpy(), y.to_numpy()
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (3000, 3))
    noise = (0.1 + 0.9 * X[:, 1] ** 2) * rng.normal(size=3000)
    return X, np.sin(3 * X[:, 0]) + X[:, 2] + noise


def peers(train: tuple[Any, Any], held: tuple[Any, Any], X_new: Any) -> dict[str, Any]:
    """Return each peer's intervals on the new rows."""
    n = len(held[1])
    allowed = np.count_nonzero(binom.cdf(np.arange(n), n, RISK) <= DELTA)
    level = 1 - (allowed + 0.01) / (n + 1)  # It selects the allowed-th largest score.
    fitted, both = clone(BASE).fit(*train), clone(QUANTILES).fit(*train)
    plain = SplitConformalRegressor(fitted, confidence_level=level, prefit=True)
    residuals = train[1] - cross_val_predict(BASE, *train, cv=3)
    scaled = WrapRegressor(fitted)
    scaled.calibrate(*held, de=DifficultyEstimator().fit(train[0], residuals=residuals))
    columns = [Column(both, index) for index in (0, 1, 0)]
    quantile = ConformalizedQuantileRegressor(columns, level, prefit=True).conformalize(
        *held
    )
    return {
        "Conformal": plain.conformalize(*held).predict_interval(X_new)[1][:, :, 0].T,
        "crepes": scaled.predict_int(X_new, confidence=level).T,
        "MAPIE": quantile.predict_interval(X_new, symmetric_correction=True)[1][
            :, :, 0
        ].T,
    }


def trial(table: str, seed: int) -> dict[str, Any]:
    """Fit every method on one draw of one table."""
    X, X_new, y, y_new = train_test_split(
        *load(table, seed), test_size=0.3, random_state=seed
    )
    settings = {"target_risk": RISK, "shuffle": False, "random_state": seed}
    models = {
        "Plain": P2LRegressor(BASE, **settings),
        "Scaled": P2LRegressor(BASE, scale_estimator=SCALE, **settings),
        "Quantile": P2LRegressor(
            QUANTILES, loss="quantile", pick_budget="auto", reweight=True, **settings
        ),
    }
    intervals = {
        name: model.fit(X, y).predict_interval(X_new) for name, model in models.items()
    }
    half = len(y) // 2
    with warnings.catch_warnings(action="ignore"):
        intervals |= peers((X[:half], y[:half]), (X[half:], y[half:]), X_new)
    result: dict[str, Any] = {"Table": table}
    for name, (lower, upper) in intervals.items():
        result[f"{name} width"] = np.mean(np.maximum(upper - lower, 0))
        result[f"{name} misses"] = np.mean((y_new < lower) | (y_new > upper))
    return result


def main() -> None:
    """Print each table's means over the seeds, and the ratios of the widths."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", default=[*REGRESSION, "uneven"])
    args = parser.parse_args()
    trials = run_all(trial, product(args.tables, range(args.seeds)))
    means = pd.DataFrame(trials).groupby("Table", sort=False).mean()
    for part in ("width", "misses"):
        print_table(means.filter(like=part).reset_index())
    ratios = pd.DataFrame(
        {
            f"{a} / {b}": means[f"{a} width"] / means[f"{b} width"]
            for a, b in PEERS.items()
        }
    )
    ratios.loc["Geometric mean"] = ratios.agg(geometric_mean)
    print_table(ratios.reset_index())


if __name__ == "__main__":
    main()
