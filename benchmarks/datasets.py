"""The data that the benchmarks share. See data/README.md for the credits."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import (
    fetch_openml,
    load_breast_cancer,
    load_diabetes,
    load_digits,
)
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

BUNDLED = {"digits": load_digits, "breast_cancer": load_breast_cancer}
# The docs report these. Tune on others: segment, car, diabetes_high and ridges-<rows>.
CLEAN = ["satimage", "hypothyroid", "digits", "breast_cancer"]
NOISY = ["german", "waves-2000"]
REGRESSION = ["concrete", "airfoil", "power_plant"]


def load_table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return a table's features and target."""
    if name in BUNDLED:
        return BUNDLED[name](return_X_y=True, as_frame=True)
    if name == "diabetes_high":
        X, y = load_diabetes(return_X_y=True, as_frame=True)
        return X, (y > y.median()).astype(int)
    table = pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv.gz")
    return table.drop(columns="target"), table["target"]


def chance(kind: str, X: np.ndarray) -> np.ndarray:
    """Return P(y = 1) for rows of ten standard normal features."""
    a, b, c, d, e, f = X.T[:6]
    if kind == "waves":
        return expit(1.7 * a - 1.2 * b + 1.6 * np.sin(2 * c) + d * e + 0.6 * f)
    return expit(1.2 * (a + b) - 1.8 * np.abs(c) + 1.4 + 0.9 * d - 0.8 * e * (f > 0))


def bayes_error(kind: str) -> float:
    """Return the least error that any model can have on a synthetic table."""
    p = chance(kind, np.random.default_rng(0).normal(size=(10**6, 10)))
    return float(np.minimum(p, 1 - p).mean())


def draw(name: str, seed: int, n_unseen: int = 20_000) -> tuple[Any, ...]:
    """Return X, X_unseen, y and y_unseen, in random order, with y as 0, 1, 2, ...

    A name such as ``waves-2000`` is a synthetic table with that many rows. A real
    table gives up 30% of its rows as the unseen ones.
    """
    kind, _, size = name.partition("-")
    if not size:
        X, y = load_table(name)
        return train_test_split(
            X, pd.factorize(y, sort=True)[0], test_size=0.3, random_state=seed
        )
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(int(size) + n_unseen, 10))
    y = (rng.random(len(X)) < chance(kind, X)).astype(int)
    return tuple(train_test_split(X, y, test_size=n_unseen, shuffle=False))


def with_preprocessing(model: Any) -> Pipeline:
    """Put imputation, scaling and one-hot encoding ahead of a model."""
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    strings = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (strings, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, model)


def load_binary_mnist(path: Path | None) -> tuple[np.ndarray, ...]:
    """Return MNIST with digits 5-9 as class 1."""
    X, y, X_test, y_test = load_mnist(path)
    return X, (y >= 5).astype(np.int64), X_test, (y_test >= 5).astype(np.int64)


@cache
def mnist_components(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return MNIST's training images as 50 principal components of its test images."""
    X, y, X_test, _ = load_mnist(path)
    return PCA(50, random_state=0).fit(X_test).transform(X), y


def load_mnist(path: Path | None) -> tuple[np.ndarray, ...]:
    """Return X, y, X_test, y_test, with pixels in [0, 1]."""
    if path is None:
        pixels, digits = fetch_openml("mnist_784", return_X_y=True, as_frame=False)
    else:
        with np.load(path) as arrays:
            pixels = np.concatenate([arrays["x_train"], arrays["x_test"]])
            digits = np.concatenate([arrays["y_train"], arrays["y_test"]])
    X = pixels.reshape(len(pixels), -1).astype(np.float32) / 255
    y = digits.astype(np.int64)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]
