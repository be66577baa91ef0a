"""What a certified fit costs on tables, in hold-outs, and how that grows with rows."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC, SVR

from benchmarks.datasets import chance, draw
from benchmarks.learners import LEARNERS, make_base
from benchmarks.report import timed
from p2l_sklearn import P2LClassifier, P2LRegressor

BUDGET = {"pick_budget": "auto", "pretrain_size": 0.7}
AT_200K = ("Logistic", "LightGBM", "XGBoost", "HistGB")  # The others take minutes.

Problem = tuple[str, Any, Any, Any]


def problems() -> Iterator[Problem]:
    """Yield a name, a base, X and y."""
    for name in LEARNERS:
        for size in (2000, 20_000, 200_000)[: 3 if name in AT_200K else 2]:
            X, _, y, _ = draw(f"waves-{size}", 0, n_unseen=1)
            yield name, make_base(name, X, 0), X, y
    rng = np.random.default_rng(0)
    for size in (1000, 10_000):
        X = rng.normal(size=(size, 10))
        yield "SVR", SVR(), X, 4 * chance("waves", X) + rng.normal(0, 0.5, size)
    images, digits = load_digits(return_X_y=True)
    for size in (600, 6000):
        rows = rng.integers(len(digits), size=size)
        noisy = images[rows] + rng.normal(0, 8, (size, 64))
        yield "SVC, 10 classes", SVC(), noisy, digits[rows]
    for size in (1500, 15_000):
        X, y = make_blobs(size, 10, centers=100, cluster_std=3, random_state=0)
        yield "SVC, 100 classes", SVC(), X, y
    for size in (1000, 6000):
        towns = rng.zipf(1.5, (size, 1))
        encoded = make_pipeline(OneHotEncoder(), LogisticRegression())
        yield "Unknown categories", encoded, towns, towns[:, 0] % 2


def measure(problem: Problem) -> dict[str, Any]:
    """Time a hold-out's fit and predictions, and two certified fits."""
    name, base, X, y = problem
    wrapper = P2LRegressor if y.dtype.kind == "f" else P2LClassifier

    def hold_out(seed: int) -> None:
        cut = round(0.7 * len(y))
        with suppress(ValueError):  # An encoder refuses categories that it never saw.
            clone(base).fit(X[:cut], y[:cut]).predict(X[cut:])

    def certified(seed: int, **params: Any) -> None:
        wrapper(base, random_state=seed, **params).fit(X, y)

    # In turn, since a machine's speed drifts. Each seed has its own k, so no bound is
    # cached.
    fits, runs = (hold_out, partial(certified, **BUDGET), certified), []
    with warnings.catch_warnings(action="ignore"):
        while len(runs) < 3 or (len(runs) < 9 and np.sum(runs) < 10):
            runs.append([timed(partial(fit, len(runs)))[0] for fit in fits])
    times = np.array(runs)
    _, budget, default = np.median(times / times[:, :1], axis=0)
    return {
        "Base": name,
        "Rows": f"{len(y):,}",
        "Hold-out, s": f"{np.median(times[:, 0]):.3g}",
        "Budget": budget,
        "Default": default,
    }
