"""pick_budget."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2l_sklearn import (
    BoundDisplay,
    P2LClassifier,
    P2LRegressor,
    P2LSearch,
    holdout_bound,
    replay,
)
from tests.support import blobs, line, refitted_on

X, y = blobs(400, noise=0.1)


def fitted(X=X, y=y, **params):
    return P2LClassifier(LogisticRegression(), random_state=0, **params).fit(X, y)


def test_no_budget_is_the_hold_out_method():
    model = fitted(pick_budget=0, shuffle=False)
    errors = LogisticRegression().fit(X[:200], y[:200]).predict(X[200:]) != y[200:]
    assert model.risk_bound_ == holdout_bound(int(errors.sum()), 200)


@pytest.mark.parametrize(
    ("params", "budget"),
    [
        ({"pick_budget": 7}, 7),
        ({"pick_budget": 60}, 60),  # Far more than fail.
        ({"pick_budget": 999}, 199),
        ({"pick_budget": 60, "picks_per_round": 4, "max_rounds": 3}, 12),
        ({"pick_budget": 60, "max_rounds": 1}, 60),
        ({"pick_budget": 60, "max_rounds": 0}, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:The bound is vacuous")
def test_exactly_the_budget_is_refitted_on(params, budget):
    model = fitted(**params)
    assert (model.certificate_.bound, model.certificate_.pick_budget) == (
        "budget",
        budget,
    )
    assert len(refitted_on(model)) == 200 + budget
    failing = set(np.flatnonzero(model.predict(X) != y)) - set(refitted_on(model))
    assert set(model.history_[-1].picks) == failing
    assert replay(model, X, y)
    assert BoundDisplay.from_estimator(model).certified[1] == model.risk_bound_


def test_auto_spends_on_clean_rows_and_nothing_on_noise():
    assert fitted(pick_budget="auto").certificate_.pick_budget > 0
    assert (
        fitted(*blobs(400, noise=0.6), pick_budget="auto").certificate_.pick_budget == 0
    )
    assert fitted(pick_budget="auto", pretrain_size=10).certificate_.pick_budget == 0


@pytest.mark.parametrize(("wanted", "spent"), [("auto", 0), (4, 4)])
def test_a_forest_gets_a_budget_only_if_it_is_given_one(wanted, spent):
    base = make_pipeline(StandardScaler(), RandomForestClassifier(10))
    model = P2LClassifier(base, pick_budget=wanted, random_state=0).fit(X, y)
    assert model.certificate_.pick_budget == spent


def test_auto_makes_no_trial_fit_where_the_first_model_fails_its_own_rows():
    sizes = []

    class Counted(LogisticRegression):
        def fit(self, X, y):
            sizes.append(len(y))
            return super().fit(X, y)

    P2LClassifier(Counted(), pick_budget="auto").fit(*blobs(400, noise=0.6))
    assert sizes == [200]


@pytest.mark.parametrize(("wanted", "spent"), [(3, 3), (999, 12)])
def test_with_a_target_the_targets_figure_stands(wanted, spent):
    model = P2LRegressor(Ridge(), pick_budget=wanted, random_state=0).fit(*line(400))
    assert (len(refitted_on(model)) - 200, model.certificate_.pick_budget) == (
        spent,
        spent,
    )
    assert model.risk_bound_ == holdout_bound(12, 200)


def test_a_search_recalibrates():
    model = P2LClassifier(LogisticRegression(), random_state=0)
    search = P2LSearch(model, {"pick_budget": [5, 50, None]}).fit(X, y)
    alone = fitted(pick_budget=5, delta=0.05 / 3).risk_bound_
    assert search.results_["risk_bound"][0] == pytest.approx(alone)
