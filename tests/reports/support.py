"""One small table of three classes, whose names look like markup."""

import json

import numpy as np
from sklearn.linear_model import LogisticRegression

from p2l_sklearn import P2LClassifier, Report
from tests.support import blobs

X, codes = blobs(600, classes=3, noise=0.1)
y = np.array(["<b>", "$^$", "c"])[codes]
BY = np.where(X[:, 0] > 0, "high", "low")
COSTS = {("c", "<b>"): 10, ("$^$", "c"): 0.5, ("c", "c"): 0.25}
SHARES = {"c": 0.01, "<b>": 0.09, "$^$": 0.9}
BASELINE = LogisticRegression().fit(X[:12] + 0.5, y[:12])


def fitted(**params):
    return P2LClassifier(LogisticRegression(), random_state=0, **params).fit(X, y)


def doubt(estimator, X, y):
    return 2 * (1 - estimator.predict_proba(X).max(axis=1))


EVERYTHING = {
    "metrics": [
        *("risk", "recall", "precision", "balanced_accuracy", "f1", "roc_auc"),
        *("brier", "calibration", "cost", "win_rate", "mean_loss", doubt),
    ],
    "bins": [0, 0.3, 1],
    "costs": COSTS,
    "baseline": BASELINE,
    "max_loss": 2,
}


def through_json(report):
    return Report.from_dict(json.loads(json.dumps(report.to_dict(), allow_nan=False)))
