"""target_risk, intervals and sets."""

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

from p2l_sklearn import CertificateWarning, P2LClassifier, P2LRegressor, holdout_bound
from tests.support import Centroids, blobs, line, unpicked

X, y = line(5600)
SIZE = max(K for K in range(1, 300) if binom.cdf(K - 1, 300, 0.1) <= 0.05)
FIGURE = holdout_bound(SIZE - 1, 300, 0.05)


def fitted(**params):
    model = P2LRegressor(LinearRegression(), random_state=0, **params)
    return model.fit(X[:600], y[:600])


def miscoverage(model):
    lower, upper = model.predict_interval(X[600:])
    return np.mean((y[600:] < lower) | (y[600:] > upper))


def test_a_regressor_finds_its_threshold():
    model = fitted()
    assert (len(model.compression_set_), model.risk_bound_) == (SIZE, FIGURE)
    errors = np.abs(model.predict(X[:600]) - y[:600])
    assert model.decision_threshold_ == pytest.approx(
        errors[model.compression_set_[-1]]
    )
    assert errors[unpicked(model, 600)].max() <= model.decision_threshold_
    assert 0 < model.n_rounds_ < SIZE
    assert 0.04 < miscoverage(model) < FIGURE


def test_with_no_refits_it_is_split_conformal_prediction():
    model = fitted(max_rounds=0, shuffle=False)
    errors = np.abs(LinearRegression().fit(X[:300], y[:300]).predict(X) - y)[300:600]
    assert model.decision_threshold_ == pytest.approx(np.sort(errors)[-SIZE], rel=1e-9)


def test_a_met_target_gives_an_interval_within_the_threshold():
    model = fitted(decision_threshold=1, target_risk=0.1)
    assert (model.risk_bound_, model.decision_threshold_) == (FIGURE, 1)
    assert model.certificate_.region_threshold < 0.7


def test_a_missed_target_keeps_its_interval():
    with pytest.warns(
        CertificateWarning, match="missed.*predict_interval is still.*Try"
    ):
        model = fitted(decision_threshold=0.1, target_risk=0.1)
    assert (model.risk_bound_, model.certificate_.miscoverage_bound) == (1, FIGURE)
    assert miscoverage(model) < FIGURE


def test_without_a_target_the_interval_is_the_threshold():
    model = fitted(decision_threshold=0.6)
    lower, upper = model.predict_interval(X[:5])
    np.testing.assert_allclose([lower + 0.6, upper - 0.6], [model.predict(X[:5])] * 2)


def test_several_outputs_share_one_interval():
    targets = np.column_stack([y, 3 * y])
    model = P2LRegressor(LinearRegression(), random_state=0).fit(X[:600], targets[:600])
    lower, upper = model.predict_interval(X[600:])
    outside = ((targets[600:] < lower) | (targets[600:] > upper)).any(axis=1)
    assert 0.04 < outside.mean() < model.risk_bound_


def test_too_few_rows_names_the_number_needed():
    with pytest.warns(CertificateWarning, match="at least 29 certifying rows.*are 28"):
        model = P2LRegressor(LinearRegression(), random_state=0).fit(X[:56], y[:56])
    assert (model.risk_bound_, model.decision_threshold_) == (1, np.inf)
    assert model.score(X, y) > 0.8
    assert "Nothing is certified" in str(model.certificate_)


def test_a_loss_of_ones_own_has_no_interval():
    model = fitted(loss=lambda model, X, y: (model.predict(X) - y) ** 2)
    assert model.decision_threshold_ == pytest.approx(fitted().decision_threshold_ ** 2)
    with pytest.raises(ValueError, match="built-in loss"):
        model.predict_interval(X)


def surprise(model, X, y):
    return 1 - model.predict_proba(X)[np.arange(len(y)), y]


@pytest.mark.parametrize(
    "params",
    [
        {"estimator": SVC()},
        {"estimator": SVC(decision_function_shape="ovo")},
        {"estimator": LogisticRegression(), "loss": "cross_entropy"},
        {"estimator": LogisticRegression(), "loss": surprise},
        {"estimator": Centroids()},
    ],
)
def test_a_missed_target_keeps_its_sets(params):
    X, y = blobs(4600, classes=4, noise=0.12)
    with pytest.warns(CertificateWarning, match="predict_set is still certified"):
        model = P2LClassifier(target_risk=0.1, random_state=0, **params).fit(
            X[:600], y[:600]
        )
    sets, rows = model.predict_set(X), np.arange(4600)
    assert sets[rows, model.predict(X)].all()
    assert sets[rows, y][unpicked(model, 600)].all()
    assert (
        1 - sets[rows, y][600:].mean() < model.certificate_.miscoverage_bound == FIGURE
    )
    assert isinstance(params["estimator"], Centroids) or sets.mean() < 0.75


def test_a_met_target_gives_single_classes():
    X, y = blobs(600, noise=0)
    model = P2LClassifier(target_risk=0.1, random_state=0).fit(X, y)
    assert model.risk_bound_ == FIGURE
    np.testing.assert_array_equal(model.predict_set(X), np.eye(2)[model.predict(X)])


def test_sets_need_a_target():
    assert not hasattr(P2LClassifier(), "predict_set")
    assert hasattr(P2LClassifier(target_risk=0.1), "predict_set")
    with pytest.raises(AttributeError, match="target_risk"):
        P2LClassifier().fit(*blobs()).predict_set(blobs()[0])


@pytest.mark.filterwarnings("ignore:The bound is vacuous")
@pytest.mark.parametrize(("rows", "size"), [(200, 0), (30, 0.5)])
def test_the_focused_bound_without_a_forecast(rows, size):
    model = P2LClassifier(Centroids(), bound="focused", pretrain_size=size)
    certificate = model.fit(*blobs(rows)).certificate_
    assert (certificate.bound, certificate.forecast) == ("one-sided", None)


def test_the_focused_bound_is_tighter_for_the_same_picks():
    X, y = blobs(1000, noise=0.15)
    paper, focused = (
        P2LClassifier(bound=bound, random_state=0).fit(X, y)
        for bound in ("two-sided", "focused")
    )
    np.testing.assert_array_equal(paper.compression_set_, focused.compression_set_)
    assert focused.risk_bound_ < 0.96 * paper.risk_bound_
