"""Recall at a certified precision, beside MAPIE's controller on the same rows.

Both use one model that was fitted on the pretraining rows, the same certifying rows and
the same confidence. Where a method certifies no cut-off, its recall counts as 0.
"""

import argparse
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController

from benchmarks.datasets import draw
from benchmarks.learners import make_base
from benchmarks.report import print_table, run_all
from p2l_sklearn import P2LClassifier, certified_cut_off

# Each table's class, by its position in sorted order, and the precisions asked for.
REPORTED = {
    "breast_cancer": (0, (0.8, 0.85)),
    "hypothyroid": (0, (0.6, 0.7)),
    "satimage": (3, (0.5, 0.6)),
    "german": (0, (0.75, 0.8)),
    "waves-2000": (1, (0.8, 0.9)),
}
TUNING = {"segment": (2, (0.7, 0.8)), "ridges-2000": (1, (0.8, 0.9))}
TABLES = REPORTED | TUNING
LEARNERS = ("Logistic", "Forest", "LightGBM")


def ours(model: Any, X: Any, y: np.ndarray, precision: float) -> Any:
    """Return the rule of ``certified_cut_off``, or None."""
    try:
        return certified_cut_off(model, X, y, label=1, precision=precision)[0]
    except ValueError as error:
        if "can be certified" not in str(error):
            raise
        return None


def mapie(model: Any, X: Any, y: np.ndarray, precision: float) -> Any:
    """Return MAPIE's controller with its defaults, or None."""
    rows = model.certifying_set_
    controller = BinaryClassificationController(
        model.predict_proba, "precision", precision, confidence_level=1 - model.delta
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(X.take(rows, axis=0), y[rows])
    return None if controller.best_predict_param is None else controller


def trial(table: str, learner: str, seed: int) -> list[dict[str, Any]]:
    """Choose both cut-offs for one draw, and measure them on its unseen rows."""
    label, precisions = TABLES[table]
    X, X_unseen, y, y_unseen = draw(table, seed)
    y, is_class = (y == label).astype(int), y_unseen == label
    model = P2LClassifier(make_base(learner, X, seed), pick_budget=0, random_state=seed)
    model.fit(X, y)
    results = []
    for precision in precisions:
        result = {"Table": table, "Learner": learner, "Precision": precision}
        for name, choose in {"Ours": ours, "MAPIE": mapie}.items():
            rule = choose(model, X, y, precision)
            says = rule.predict(X_unseen) == 1 if rule else np.zeros_like(is_class)
            result[f"{name} recall"] = says[is_class].mean()
            result[f"{name} found"] = float(rule is not None)
            result[f"{name} short"] = float((is_class[says] - precision).sum() < 0)
        results.append(result)
    return results


def main() -> None:
    """Print the means over the seeds and learners, and the range of the gain."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tables", nargs="+", default=list(REPORTED), choices=TABLES)
    args = parser.parse_args()
    trials = run_all(trial, product(args.tables, LEARNERS, range(args.seeds)))
    results = pd.DataFrame([result for each in trials for result in each])
    means = results.groupby(["Table", "Precision", "Learner"]).mean()
    print_table(means.groupby(["Table", "Precision"]).mean().reset_index(), 2)
    gain = means["Ours recall"] - means["MAPIE recall"]
    print(
        f"Gain in recall: {gain.min():.2f} to {gain.max():.2f}, mean {gain.mean():.2f}"
    )


if __name__ == "__main__":
    main()
