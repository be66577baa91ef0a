"""The models that a release stores: one for each learner, input and mode.

Run as a module, with a release first on the path, this fits them and pickles them.
"""

import json
import pickle
import sys
import warnings
from copy import deepcopy
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC

import p2l_sklearn
from p2l_sklearn import P2LSearch, get_certificate, risk_bound_scorer
from tests.guarantee.cases import (
    CASES,
    NEWER_CASES,
    OUTLIER_CASES,
    UNRELEASED_CASES,
    N,
    build,
    cut,
)

METHODS = ["predict", "predict_proba", "decision_function"]
GRID = {"pretrain_size": [0.4, 0.6]}
TARGET = {"target_risk": 0.15}
CLASS_TARGET = {"target_risk": 0.4, "target_class": 1}
GROUPS = {"groups": np.arange(N) // 2}
REGIONS = {
    "set": "predict_set",
    "interval": "predict_interval",
    "adaptive_interval": "predict_interval",
}
FIND = {"decision_threshold": None}


def around(wrap, name="svc", **params):
    model, X, y, fit_params = build(name, shuffle=True, **params)
    return wrap(model), X, y, fit_params


def groups_for_the_base():
    base = GridSearchCV(SVC(), {"C": [1, 10]}, cv=GroupKFold(2))
    model, X, y, _ = build("svc", max_rounds=2, shuffle=True, pretrain_size=0.5)
    return model.set_params(estimator=base), X, y, GROUPS


def with_arguments(name, arguments, **params):
    model, X, y, fit_params = build(name, shuffle=True, pretrain_size=0.5, **params)
    return model, X, y, fit_params | arguments


def from_our_own_model():
    model, X, y, _ = build("logistic", shuffle=True, pretrain_size=0.3)
    seen = np.arange(N) < 50
    initial = clone(model).fit(cut(X, seen), y[seen])
    return model.set_params(initial_estimator=initial), X, y, {"seen": seen}


def unusual_columns():
    """Columns whose cells are objects, which the fingerprint must read as it did."""
    model, X, y, _ = build("logistic", shuffle=True)
    days = pd.date_range("2020-01-01", periods=N, tz="Europe/Rome")
    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.assign(
        moment=days,
        day=days.date,
        price=[Decimal(i) / 4 for i in range(N)],
        band=pd.cut(X[:, 0], 3),
    )
    numbers = make_column_transformer(("passthrough", ["x0", "x1", "x2", "x3"]))
    base = make_pipeline(numbers, model.estimator)
    return model.set_params(estimator=base), frame, y, {}


SINCE_0_1_0 = {name: partial(build, name) for name in CASES} | {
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
SINCE_0_2_0 = {name: partial(build, name) for name in NEWER_CASES} | {
    "no-budget": partial(build, "forest", pick_budget=0),
    "budget-and-target": partial(build, "logistic", pick_budget=3, target_risk=0.3),
    "class-target": partial(build, "logistic", **CLASS_TARGET),
    "class-target-forest": partial(build, "forest", **CLASS_TARGET),
    "class-target-net": partial(build, "net-cold", **CLASS_TARGET),
    "class-target-own-loss": partial(build, "svc-callable-loss", **CLASS_TARGET),
    "groups": partial(with_arguments, "logistic", GROUPS),
    "groups-budget": partial(with_arguments, "svc", GROUPS, pick_budget=4),
    "seen": partial(with_arguments, "logistic", {"seen": np.arange(N) < 30}),
    "own-initial": from_our_own_model,
    "unusual-columns": unusual_columns,
    "scaled-found": partial(build, "scaled-error", **FIND),
    "scaled-outputs": partial(
        build, "multi-output", scale_estimator=KNeighborsRegressor(), **FIND
    ),
    "quantile-found": partial(build, "quantile", **FIND),
    "search-budget": partial(around, lambda m: P2LSearch(m, GRID), "budget"),
    "search-class-target": partial(
        around, lambda m: P2LSearch(m, GRID), "logistic", **CLASS_TARGET
    ),
}
MODELS = {"0.1.0": SINCE_0_1_0, "0.2.0": SINCE_0_1_0 | SINCE_0_2_0}
# Move these to MODELS with the next release's package.
UNRELEASED = {
    name: partial(build, name) for name in UNRELEASED_CASES | OUTLIER_CASES
} | {
    "own-widths-found": partial(build, "own-widths", **FIND),
    "labels-sets": partial(build, "labels-each", **TARGET),
    "labels-constant": partial(build, "labels-chain", max_rounds=0),
    "outliers-constant": partial(build, "outliers-svm", pretrain_size=0, pick_budget=0),
    "outliers-groups": partial(with_arguments, "outliers-svm", GROUPS),
    "outliers-search": partial(around, lambda m: P2LSearch(m, GRID), "outliers-svm"),
}

DEMAND = np.random.default_rng(0).gamma(4, size=200)
DECISIONS = {
    "plain": {"initial": 0.0},
    "budget": {"pretrain_size": 0.2, "pick_budget": 3},
    "found": {"pretrain_size": 0.2, "threshold": None, "target_risk": 0.1},
}


def decide(name):
    return p2l_sklearn.pick_to_learn(
        lambda rows, previous: np.quantile(rows, 0.9),
        lambda stock, rows: rows - stock,
        DEMAND,
        random_state=0,
        **DECISIONS[name],
    )


def outputs(model, X):
    region = REGIONS.get(get_certificate(model).region)
    return {
        method: np.asarray(getattr(model, method)(deepcopy(X)))
        for method in filter(None, [*METHODS, region])
        if hasattr(model, method) and len(getattr(model, "classes_", [0])) > 0
    }


def has_report(version, name):
    """0.1.0 had no reports, and a classifier that was fitted on no rows has none."""
    return version != "0.1.0" and name != "constant"


def report_on(model, X, y):
    """Ask for every metric that release 0.2.0 has for this model."""
    options = {"by": np.arange(N) % 2, "subgroups": [0, 1]}
    if is_classifier(model):
        options["labels"] = np.unique(y).tolist()
    if get_certificate(model).target_class is None:
        options |= {"max_loss": 2, "quantiles": [0.5]}
    return p2l_sklearn.certified_report(model, deepcopy(X), y, **options)


def store(folder):
    warnings.simplefilter("ignore")
    version = p2l_sklearn.__version__
    for name, make in MODELS[version].items():
        model, X, y, fit_params = make()
        unfitted = pickle.dumps(model)
        model.fit(X, y, **fit_params)
        record = get_certificate(model).to_dict()
        stored = pickle.dumps(model), unfitted, outputs(model, X), record
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(stored))
        if has_report(version, name):
            store_both_ways(report_on(model, X, y), folder / f"report-{name}")
    if version != "0.1.0":
        for name in DECISIONS:
            result = decide(name)
            (folder / f"decision-{name}.pkl").write_bytes(pickle.dumps(result))
            store_both_ways(result.certificate, folder / f"certificate-{name}")
    print(version)


def store_both_ways(record, path):
    path.with_suffix(".pkl").write_bytes(pickle.dumps(record))
    path.with_suffix(".json").write_text(json.dumps(record.to_dict()))


if __name__ == "__main__":
    store(Path(sys.argv[1]))
