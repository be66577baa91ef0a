"""The models that a release stores: one for each learner, input and mode.

Run as a module, with a release first on the path, this fits them and pickles them.
"""

import pickle
import sys
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC

import p2l_sklearn
from p2l_sklearn import P2LSearch, get_certificate, risk_bound_scorer
from tests.guarantee.cases import CASES, N, build

METHODS = ["predict", "predict_proba", "decision_function"]
GRID = {"pretrain_size": [0.4, 0.6]}
TARGET = {"target_risk": 0.15}
FIND = {"decision_threshold": None}


def around(wrap, name="svc", **params):
    model, X, y, fit_params = build(name, shuffle=True, **params)
    return wrap(model), X, y, fit_params


def groups_for_the_base():
    base = GridSearchCV(SVC(), {"C": [1, 10]}, cv=GroupKFold(2))
    model, X, y, _ = build("svc", max_rounds=2, shuffle=True, pretrain_size=0.5)
    return model.set_params(estimator=base), X, y, {"groups": np.arange(N) // 2}


MODELS = {name: partial(build, name) for name in CASES} | {
    "focused": partial(build, "forest", bound="focused", shuffle=True),
    "one-sided": partial(build, "logistic", bound="one-sided", picks_per_round=3),
    "unseeded": partial(build, "sgd", random_state=None, shuffle=True),
    "target-met": partial(build, "svc", target_risk=0.3),
    "target-missed": partial(build, "logistic", target_risk=0.05),
    "target-net": partial(build, "net", **TARGET),
    "too-few-rows": partial(build, "svc", target_risk=0.01),
    "threshold-found": partial(build, "svr", **FIND),
    "threshold-found-net": partial(build, "net-regressor", **FIND, **TARGET),
    "threshold-and-target": partial(build, "lasso", **TARGET),
    "constant": partial(build, "svc", pretrain_size=0, max_rounds=0),
    "constant-regressor": partial(build, "svr", pretrain_size=0, max_rounds=0),
    "groups-for-the-base": groups_for_the_base,
    "search": partial(around, lambda model: P2LSearch(model, GRID)),
    "search-target": partial(
        around, lambda model: P2LSearch(model, GRID), "lasso", **FIND
    ),
    "grid-search": partial(
        around,
        lambda model: make_pipeline(
            Normalizer(), GridSearchCV(model, GRID, cv=2, scoring=risk_bound_scorer)
        ),
    ),
}


def outputs(model, X):
    region = {"set": ["predict_set"], "interval": ["predict_interval"], None: []}
    return {
        method: np.asarray(getattr(model, method)(deepcopy(X)))
        for method in METHODS + region[get_certificate(model).region]
        if hasattr(model, method) and len(getattr(model, "classes_", [0])) > 0
    }


def store(folder):
    warnings.simplefilter("ignore")
    for name, make in MODELS.items():
        model, X, y, fit_params = make()
        unfitted = pickle.dumps(model)
        model.fit(X, y, **fit_params)
        record = get_certificate(model).to_dict()
        stored = pickle.dumps(model), unfitted, outputs(model, X), record
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(stored))
    print(p2l_sklearn.__version__)


if __name__ == "__main__":
    store(Path(sys.argv[1]))
