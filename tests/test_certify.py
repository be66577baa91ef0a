"""Certifying a model that was trained elsewhere."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import beta
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM
from xgboost import XGBClassifier

from p2l_sklearn import (
    P2LClassifier,
    P2LOutlierDetector,
    P2LRegressor,
    P2LSearch,
    certified_report,
    certify,
    replay,
    to_sklearn,
)
from tests import nets
from tests.support import assert_rate, blobs, line

pytestmark = pytest.mark.filterwarnings("ignore")

X_ALL, Y_ALL = blobs(700)
X_ALL = X_ALL.astype("float32")
OLD, (X, y) = (X_ALL[:300], Y_ALL[:300]), (X_ALL[300:], Y_ALL[300:])


class OnlyPredicts:
    def __init__(self, weights):
        self.weights = weights

    def predict(self, X):
        scores = X @ self.weights
        return scores if len(self.weights) == 3 else (scores > 0).astype(int)


def our_own(**params):
    return P2LClassifier(LogisticRegression(), random_state=0, **params).fit(*OLD)


CLASSIFIERS = {
    "svc": lambda: SVC().fit(*OLD),
    "frozen": lambda: FrozenEstimator(SVC().fit(*OLD)),
    "search": lambda: GridSearchCV(SVC(), {"C": [1, 9]}, cv=2).fit(*OLD),
    "moved-cut-off": lambda: TunedThresholdClassifierCV(LogisticRegression()).fit(*OLD),
    "xgboost": lambda: XGBClassifier(n_estimators=5).fit(*OLD),
    "lightgbm": lambda: LGBMClassifier(n_estimators=5, verbose=-1).fit(*OLD),
    "net": lambda: nets.classifier(verbose=0).fit(*OLD),
    "net-on-an-instance": lambda: nets.classifier(nets.mlp(), verbose=0).fit(*OLD),
    "only-predicts": lambda: OnlyPredicts(LogisticRegression().fit(*OLD).coef_[0]),
    "our-own": our_own,
    "our-search": lambda: P2LSearch(P2LClassifier(), {"max_rounds": [0, 1]}).fit(*OLD),
    "export": lambda: to_sklearn(our_own(target_risk=0.1, target_class=1)),
}


def exact_bound(k, n):
    return pytest.approx(beta.ppf(0.95, k + 1, n - k))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_is_certified_as_it_is_by_the_exact_binomial(name):
    model = CLASSIFIERS[name]()
    expected = model.predict(X)
    certified = certify(model, X, y)
    assert type(certified) is P2LClassifier
    assert certified.risk_bound_ == exact_bound((expected != y).sum(), len(y))
    for each in (model, certified, pickle.loads(pickle.dumps(certified))):
        np.testing.assert_array_equal(each.predict(X), expected)
    assert replay(certified, X, y)
    report = certified_report(certified, X, y, metrics="risk")
    assert report.bound("risk") == pytest.approx(certified.risk_bound_)


def test_a_pipeline_on_a_frame_is_never_fitted(monkeypatch):
    frame = pd.DataFrame(X_ALL).add_prefix("x")
    columns = make_column_transformer((StandardScaler(), ["x0", "x2", "x3"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame[:300], OLD[1])
    for kind in (StandardScaler, LogisticRegression):
        monkeypatch.setattr(kind, "fit", lambda *_, **__: pytest.fail("fitted"))
    before = pickle.dumps(model)
    certified = certify(model, frame[300:], y, target_risk=0.4)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(certified.predict(frame), model.predict(frame))
    assert certified.predict_set(frame).shape == (700, 2)


@pytest.mark.parametrize(
    "model",
    [Ridge(), LGBMRegressor(verbose=-1), P2LRegressor(), OnlyPredicts(np.ones(3))],
)
def test_a_regressor_gets_the_split_conformal_interval(model):
    X, y = line(500, seed=1)
    if hasattr(model, "fit"):
        model.fit(*line())
    certified = certify(model, X, y)
    errors = np.sort(np.abs(model.predict(X) - y))[::-1]
    allowed = max(k for k in range(99) if beta.ppf(0.95, k + 1, 500 - k) <= 0.1)
    assert certified.decision_threshold_ == pytest.approx(errors[allowed], rel=1e-4)
    assert certified.risk_bound_ == exact_bound(allowed, 500)
    np.testing.assert_array_equal(certified.predict(X), model.predict(X))


def test_an_interval_misses_more_than_its_bound_on_a_share_delta():
    model, rng, wrong = OnlyPredicts(np.zeros(3)), np.random.default_rng(0), 0
    for _ in range(300):
        found = certify(model, np.zeros((60, 3)), rng.uniform(size=60), delta=0.3)
        wrong += 1 - found.decision_threshold_ > found.risk_bound_
    assert_rate(wrong, 300, 0.3)


@pytest.mark.parametrize(
    "model",
    [
        IsolationForest(contamination=0.1),
        LocalOutlierFactor(novelty=True),
        make_pipeline(StandardScaler(), OneClassSVM(nu=0.2)),
        P2LOutlierDetector(),
    ],
)
def test_a_detector_keeps_its_own_threshold_unless_given_a_target(model):
    flags = model.fit(OLD[0]).predict(X)
    certified = certify(model, X)
    np.testing.assert_array_equal(certified.predict(X), flags)
    assert certified.risk_bound_ == exact_bound((flags == -1).sum(), len(X))
    assert replay(certified, X)
    assert 0.02 < certify(model, X, target_risk=0.03).risk_bound_ <= 0.03


def test_a_report_on_a_detector_leaves_out_the_known_outliers():
    model, flags = IsolationForest(contamination=0.1).fit(OLD[0]), 1 - 2 * (X[:, 0] > 1)
    certified = certify(model, X, flags)
    report = certified_report(certified, X, flags, metrics="risk")
    assert report.bound("risk") == pytest.approx(certified.risk_bound_)
    model.set_params(n_estimators=77)
    assert "n_estimators=77" not in certified_report(certified, X, flags).to_markdown()


def test_a_density_has_no_threshold_to_keep():
    assert certify(GaussianMixture().fit(OLD[0]), X).certificate_.target_risk == 0.05


def test_groups_are_the_units():
    certified = certify(SVC().fit(*OLD), X, y, groups=np.arange(400) // 4)
    assert certified.certificate_.n_samples == 100


@pytest.mark.parametrize("model", [SVC(), P2LClassifier(), nets.classifier()])
def test_an_unfitted_model_is_refused(model):
    with pytest.raises(NotFittedError, match="is not fitted"):
        certify(model, X, y)


def test_rows_that_our_model_was_fitted_on_are_refused():
    with pytest.raises(ValueError, match=r"equal rows that .* was fitted on"):
        certify(our_own(), X_ALL, Y_ALL)


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_with_no_estimator_the_refits_are_of_the_initial_ones_kind(wrap):
    forest = RandomForestClassifier(7).fit(*OLD)
    model = P2LClassifier(initial_estimator=wrap(forest)).fit(X, y)
    assert model.n_rounds_ > 0
    assert len(model.estimator_.estimators_) == 7
    for each in (model, certify(wrap(forest), X, y)):
        document = certified_report(each, X, y).to_markdown()
        assert "around RandomForestClassifier" in document
