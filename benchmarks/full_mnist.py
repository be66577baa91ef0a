"""A small convolutional net on all 60,000 MNIST images, beside a hold-out."""

import argparse
from pathlib import Path

import pandas as pd
from skorch import NeuralNetClassifier
from torch import nn, optim

from benchmarks.datasets import load_mnist
from benchmarks.report import print_machine, print_table, timed
from benchmarks.speed.probes import peak_bytes
from p2l_sklearn import P2LClassifier, certified_report

DELTA = 0.01
SETTINGS = {
    "Budget": {"pretrain_size": 0.7, "pick_budget": 80, "picks_per_round": 40},
    "Hold-out 70/30": {"pretrain_size": 0.7, "pick_budget": 0},
}


def module() -> nn.Module:
    """Two convolutions and a hidden layer, on rows of 784 pixels."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, stride=2, padding=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def main() -> None:
    """Fit both from the same pretraining, and print the budget's report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="an .npz file, in place of OpenML")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    X, y, X_test, y_test = load_mnist(args.mnist)
    net = NeuralNetClassifier(
        module,
        criterion=nn.CrossEntropyLoss,
        optimizer=optim.Adam,
        lr=1e-3,
        max_epochs=8,
        batch_size=128,
        iterator_train__shuffle=True,
    )
    rows, models = [], {}
    for name, settings in SETTINGS.items():
        model = models[name] = P2LClassifier(
            net,
            delta=DELTA,
            refit_params={"max_epochs": 2, "lr": 1e-4},
            random_state=args.seed,
            **settings,
        )
        seconds, peak = timed(lambda model=model: peak_bytes(lambda: model.fit(X, y)))
        rows.append(
            {"Method": name, "Bound": model.risk_bound_}
            | {"Test error": 1 - model.score(X_test, y_test), "Seconds": round(seconds)}
            | {"Peak / X": f"{peak / X.nbytes:.2f}"}
        )
    print_machine()
    print_table(pd.DataFrame(rows), digits=4)
    for model in models.values():
        print(certified_report(model, X, y, metrics="recall"))


if __name__ == "__main__":
    main()
