"""How far stand-in weights remove the bias of predicted probabilities on a rare class.

10,000 rows have eight normal features, and an event rate of 0.082.
"""

import argparse
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone
from skorch import NeuralNetClassifier
from torch import nn, optim

from benchmarks.learners import LEARNERS
from benchmarks.paper.holdout import seeded
from benchmarks.report import print_table, run_all
from p2l_sklearn import P2LClassifier

NAMES = [
    "Logistic",
    "skorch net",
    "MLP",
    "LightGBM",
    "XGBoost",
    "HistGB",
    "Forest",
    "Neighbours",
]


def _net(seed: int) -> NeuralNetClassifier:
    return NeuralNetClassifier(
        lambda: nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)),
        criterion=nn.CrossEntropyLoss,
        optimizer=optim.Adam,
        lr=0.005,
        max_epochs=25,
        batch_size=1024,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
    )


def trial(name: str, seed: int) -> dict[str, Any]:
    """Return each model's mean probability over the event rate, and its Brier score."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20_000, 8)).astype("float32")
    chance = expit(X @ [1, 0.7, 0.5, -0.5, 0.3, 0, 0, 0] - 3.2)
    X, X_new, chance, truth = X[:10_000], X[10_000:], chance[:10_000], chance[10_000:]
    y, base = (rng.random(10_000) < chance).astype(int), LEARNERS.get(name, _net)(seed)
    if name == "MLP":
        base.set_params(hidden_layer_sizes=(16,))
    with seeded(seed), warnings.catch_warnings(action="ignore"):
        models = {
            "Hold-out": clone(base).fit(X[:7000], y[:7000]),
            "Unweighted": P2LClassifier(base, reweight=False, random_state=seed).fit(
                X, y
            ),
            "Default": P2LClassifier(base, random_state=seed).fit(X, y),
        }
        found = {key: model.predict_proba(X_new)[:, 1] for key, model in models.items()}
    # The expected Brier score, as the true chances are known.
    brier = {
        k: np.mean((p - truth) ** 2 + truth * (1 - truth)) for k, p in found.items()
    }
    return {
        "Base": name,
        **{f"{key} mean / rate": p.mean() / truth.mean() for key, p in found.items()},
        "Default Brier / hold-out's": brier["Default"] / brier["Hold-out"],
    }


def main() -> None:
    """Print the means over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    trials = run_all(trial, product(NAMES, range(parser.parse_args().seeds)))
    print_table(
        pd.DataFrame(trials).groupby("Base", sort=False).mean().reset_index(), 2
    )


if __name__ == "__main__":
    main()
