"""Reports and operating points beside their peers, in one run and at one guarantee.

Everything holds with confidence 0.95. "P2L" has the defaults, and "Budget" has
pick_budget="auto" with pretrain_size=0.6. A peer trains on 70% of the rows and
calibrates on the rest.
"""

import argparse
import math
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from scipy.special import gammaln
from scipy.stats import binom
from sklearn.base import clone
from sklearn.utils import _safe_indexing as take

from benchmarks.datasets import draw
from benchmarks.learners import make_base
from benchmarks.paper.pac_bayes_bound import kl_inverse
from benchmarks.report import geometric_mean, print_table, run_all
from p2l_sklearn import P2LClassifier, certified_report, holdout_bound

DELTA, MISSES, MAX_LOSS = 0.05, 0.1, 3.0
TABLES = ["hypothyroid", "breast_cancer", "german", "waves-2000"]
LEARNERS = ["Logistic", "LightGBM"]


def trial(learner: str, table: str, seed: int) -> dict[str, Any]:
    """Compare on one draw of one table. The rarer class is the one to be found."""
    X, X_new, y, y_new = draw(table, seed)
    if y.mean() > 0.5:
        y, y_new = 1 - y, 1 - y_new
    base, cut = make_base(learner, X, seed), int(0.7 * len(y))
    X_held, y_held = take(X, slice(cut, None)), y[cut:]
    with warnings.catch_warnings(action="ignore"):
        peer = clone(base).fit(take(X, slice(cut)), y[:cut])
        model = P2LClassifier(base, loss="cross_entropy", random_state=seed).fit(X, y)
        cut_off = clone(model).set_params(target_risk=MISSES, target_class=1).fit(X, y)
        budgeted = clone(model).set_params(pick_budget="auto", pretrain_size=0.6)
        fits = {"P2L": model, "Budget": budgeted.fit(X, y)}
        found = {
            "P2L": cut_off.predict(X_new) if cut_off.risk_bound_ < 1 else None,
            "Hold-out": _at_a_threshold(peer, X_held, y_held, X_new),
            "MAPIE": _by_risk_control(peer, X_held, y_held, X_new),
        }
    result: dict[str, Any] = {"Learner": learner, "Table": table}
    reports = {
        name: certified_report(fit, X, y, metrics="recall")
        for name, fit in fits.items()
    }
    for label in (0, 1):
        misses = peer.predict(X_held)[y_held == label] != label
        for name, report in reports.items():
            result[f"{name} misses {label}"] = 1 - report.bound("recall", label)
        result[f"Hold-out misses {label}"] = holdout_bound(
            int(misses.sum()), len(misses), DELTA / 2
        )
    for name, predictions in found.items():
        # A method that can certify no cut-off has to flag every row.
        flagged = 1.0 if predictions is None else np.mean(predictions[y_new == 0])
        result[f"{name} specificity"] = 1 - flagged
    return result | _mean_losses(model, peer, X, y, cut)


def _at_a_threshold(peer: Any, X: Any, y: Any, X_new: Any) -> Any:
    scores = np.sort(peer.predict_proba(X)[y == 1, 1])
    size = np.count_nonzero(
        binom.cdf(np.arange(len(scores)), len(scores), MISSES) <= DELTA
    )
    return peer.predict_proba(X_new)[:, 1] >= scores[size - 1] if size else None


def _by_risk_control(peer: Any, X: Any, y: Any, X_new: Any) -> Any:
    controller = BinaryClassificationController(
        peer.predict_proba, "recall", 1 - MISSES, 1 - DELTA
    )
    controller.calibrate(X, y)
    return None if controller.best_predict_param is None else controller.predict(X_new)


def _mean_losses(model: Any, peer: Any, X: Any, y: Any, cut: int) -> dict[str, float]:
    """Bound the mean cross-entropy, cut off at MAX_LOSS, in three ways."""

    def mean_loss(fitted: Any, rows: np.ndarray) -> float:
        chances = fitted.predict_proba(take(X, rows))[np.arange(len(rows)), y[rows]]
        return float(np.mean(-np.log(chances.clip(math.exp(-MAX_LOSS))))) / MAX_LOSS

    # The kl bound for a compression set of k rows, with the prior 6 / (π (k + 1))² on
    # its size. It is given only the picks that the model depends on, to its advantage.
    picks = [row for entry in model.history_[:-1] for row in entry.picks]
    others = np.setdiff1d(model.certifying_set_, picks)
    k, m = len(picks), len(others)
    subsets = gammaln(k + m + 1) - gammaln(k + 1) - gammaln(m + 1)
    price = subsets + math.log(2 * math.sqrt(m) * (math.pi * (k + 1)) ** 2 / 6 / DELTA)
    held = np.arange(cut, len(y))
    report = certified_report(model, X, y, metrics="mean_loss", max_loss=MAX_LOSS)
    return {
        "P2L loss": report.bound("mean_loss"),
        "kl loss": MAX_LOSS * kl_inverse(mean_loss(model, others), price / m),
        "Hold-out loss": MAX_LOSS
        * kl_inverse(mean_loss(peer, held), -math.log(DELTA) / len(held)),
    }


def main() -> None:
    """Print each table's means over the seeds, then the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    args = parser.parse_args()
    trials = run_all(trial, product(LEARNERS, args.tables, range(args.seeds)))
    means = pd.DataFrame(trials).groupby(["Learner", "Table"], sort=False).mean()
    for part in ("misses", "specificity", "loss"):
        print_table(means.filter(like=part).reset_index())
    pairs = [
        (f"{name} misses {label}", f"Hold-out misses {label}")
        for name in ("P2L", "Budget")
        for label in (0, 1)
    ]
    for ours, theirs in [
        *pairs,
        ("P2L loss", "kl loss"),
        ("P2L loss", "Hold-out loss"),
    ]:
        ratio = means[ours] / means[theirs]
        ends = f"from {ratio.min():.2f} to {ratio.max():.2f}"
        print(f"{ours} / {theirs}: {geometric_mean(ratio):.2f}, {ends}")
    print(means.filter(like="specificity").mean().round(3).to_string())


if __name__ == "__main__":
    main()
