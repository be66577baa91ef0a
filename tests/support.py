"""Data, toy estimators and assertions that several test modules share."""

from typing import ClassVar

import numpy as np
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.datasets import make_classification

from benchmarks.datasets import load_table


def blobs(n=200, classes=2, seed=0, noise=0.05):
    return make_classification(
        n,
        n_features=6,
        n_informative=4,
        n_redundant=0,
        n_classes=classes,
        n_clusters_per_class=1,
        flip_y=noise,
        class_sep=1.2,
        random_state=seed,
    )


def line(n=200, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, X @ [1.0, -0.5, 0.2] + noise * rng.normal(size=n)


def table(name, n):
    """Return n rows of a real table in random order, with their shuffled index."""
    X, y = load_table(name)
    X = X.sample(n, random_state=0)
    return X, y[X.index]


def unpicked(model, n_rows):
    used = np.concatenate([model.pretrain_set_, model.compression_set_])
    return np.setdiff1d(np.arange(n_rows), used)


def refitted_on(model):
    """Return the last training list."""
    picks = [row for entry in model.history_[:-1] for row in entry.picks]
    return np.concatenate([model.pretrain_set_, picks]).astype(int)


def assert_rate(count, trials, rate):
    """Assert that count is a plausible draw from Binomial(trials, rate)."""
    assert binom.ppf(5e-4, trials, rate) <= count <= binom.isf(5e-4, trials, rate)


def assert_rate_at_most(count, trials, rate):
    assert count <= binom.isf(5e-4, trials, rate)


class Zero(RegressorMixin, BaseEstimator):
    """Predicts a constant, and records the length of its list."""

    def __init__(self, value=0.0):
        self.value = value

    def fit(self, X, y):
        self.n_rows_ = len(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.value)


class Centroids(ClassifierMixin, BaseEstimator):
    """A classifier with only ``predict``, which logs what each fit was given."""

    calls: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None, tag=None):
        self.calls.append({"X": X, "y": y, "sample_weight": sample_weight, "tag": tag})
        X = np.asarray(X)
        self.classes_ = np.unique(y)
        self.centres_ = np.array([X[y == c].mean(axis=0) for c in self.classes_])
        return self

    def predict(self, X):
        distances = ((np.asarray(X)[:, None] - self.centres_) ** 2).sum(axis=2)
        return self.classes_[distances.argmin(axis=1)]
