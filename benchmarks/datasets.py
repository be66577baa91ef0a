"""The data that the benchmarks share. See data/README.md for the credits."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import fetch_openml, load_breast_cancer, load_digits
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

BUNDLED = {"digits": load_digits, "breast_cancer": load_breast_cancer}
CLASSIFICATION = ["segment", "satimage", "car", "german", "hypothyroid", *BUNDLED]
REGRESSION = ["concrete", "airfoil", "power_plant"]


def load_table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return a table's features and target."""
    if name in BUNDLED:
        return BUNDLED[name](return_X_y=True, as_frame=True)
    table = pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv.gz")
    return table.drop(columns="target"), table["target"]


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
    """Return X, y, X_test, y_test, with pixels in [0, 1] and digits 5-9 as class 1."""
    if path is None:
        pixels, digits = fetch_openml("mnist_784", return_X_y=True, as_frame=False)
    else:
        with np.load(path) as arrays:
            pixels = np.concatenate([arrays["x_train"], arrays["x_test"]])
            digits = np.concatenate([arrays["y_train"], arrays["y_test"]])
    X = pixels.reshape(len(pixels), -1).astype(np.float32) / 255
    y = (digits.astype(int) >= 5).astype(np.int64)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]
