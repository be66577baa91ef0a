"""The base classifiers that the comparisons share, each on one thread."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from xgboost import XGBClassifier

from benchmarks.datasets import with_preprocessing

LEARNERS: dict[str, Callable[[int], Any]] = {
    "Logistic": lambda seed: LogisticRegression(max_iter=1000),
    "SVC": lambda seed: SVC(C=10),
    "Forest": lambda seed: RandomForestClassifier(random_state=seed),
    "LightGBM": lambda seed: LGBMClassifier(verbose=-1, n_jobs=1, random_state=seed),
    "XGBoost": lambda seed: XGBClassifier(n_jobs=1, random_state=seed),
    "HistGB": lambda seed: HistGradientBoostingClassifier(random_state=seed),
    "MLP": lambda seed: MLPClassifier(random_state=seed),
    "Neighbours": lambda seed: KNeighborsClassifier(),
}


def make_base(name: str, X: Any, seed: int) -> Any:
    """Return a learner for X: with preprocessing if that is a real table."""
    model = LEARNERS[name](seed)
    if isinstance(X, pd.DataFrame):
        return with_preprocessing(model)
    return model.set_params(C=1) if name == "SVC" else model  # C=10 overfits noise.
