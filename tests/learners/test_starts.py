"""Starting from a constant or from a given model, and bases that can't be fitted."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from p2l_sklearn import CertificateWarning, P2LClassifier, P2LRegressor
from tests.support import Centroids, blobs, line

X, y = blobs(900, noise=0)
X, y, X_other, y_other = X[:300], y[:300], X[300:], y[300:]


@pytest.mark.parametrize(
    "base",
    [
        SVC(),
        KNeighborsClassifier(),
        CalibratedClassifierCV(LogisticRegression(), cv=3),
        QuadraticDiscriminantAnalysis(reg_param=0.1),
        SGDClassifier(early_stopping=True),
    ],
)
def test_a_constant_start_survives_short_lists(base):
    with pytest.warns(
        CertificateWarning, match=r"fit\(s\) of the estimator raised"
    ) as w:
        model = P2LClassifier(base, pretrain_size=0, random_state=0).fit(X, y)
    assert sum(warning.category is CertificateWarning for warning in w) == 1
    assert model.history_[0].refit == "constant"
    assert type(model.estimator_) is type(base)
    assert model.certificate_.n_samples == 300
    assert 1 - model.score(X_other, y_other) < model.risk_bound_ < 0.8


class Broken(Centroids):
    def fit(self, X, y):
        self.calls.append(len(y))
        raise RuntimeError("out of order")


@pytest.mark.parametrize(
    ("rows", "pretrain_size"), [(30, 0.5), (20_000, 0.5), (20_000, 0)]
)
def test_a_base_that_can_never_be_fitted_raises_its_own_error(rows, pretrain_size):
    Broken.calls.clear()
    with pytest.raises(RuntimeError, match="out of order"):
        P2LClassifier(Broken(), pretrain_size=pretrain_size).fit(*blobs(rows))
    assert len(Broken.calls) < 60


@pytest.mark.parametrize("base", [SVC(C=-1), make_pipeline(LogisticRegression(C=-1))])
def test_a_wrong_parameter_of_the_base_raises_its_own_error(base):
    with pytest.raises(ValueError, match="The 'C' parameter"):
        P2LClassifier(base).fit(X, y)


def test_a_loss_with_a_bug_raises_its_own_error():
    with pytest.raises(ZeroDivisionError):
        P2LRegressor(loss=lambda *_: 1 / 0).fit(*line())


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
@pytest.mark.parametrize("base", [SVC(), LogisticRegression()])
def test_with_no_refits_the_initial_model_is_certified_on_every_row(base, wrap):
    initial = clone(base).fit(X_other, y_other)
    model = P2LClassifier(
        base, initial_estimator=wrap(initial), pretrain_size=0, max_rounds=0
    )
    model = clone(model).fit(X, y)
    assert set(model.compression_set_) == set(np.flatnonzero(initial.predict(X) != y))
    assert model.certificate_.n_samples == 300
    np.testing.assert_array_equal(
        model.decision_function(X), initial.decision_function(X)
    )


def test_the_initial_model_is_continued_and_never_changed():
    base = SGDClassifier(learning_rate="constant", eta0=1e-9, random_state=0)
    initial = SGDClassifier(random_state=0).fit(X_other, y_other)
    before = pickle.dumps(initial)
    model = P2LClassifier(base, initial_estimator=initial, random_state=0)
    search = GridSearchCV(model, {"initial_estimator__alpha": [1, 2]}, cv=2).fit(X, y)
    np.testing.assert_allclose(
        search.best_estimator_.estimator_.coef_, initial.coef_, 1e-3
    )
    assert model.fit(X, y).n_rounds_ > 0
    assert pickle.dumps(initial) == before


def test_an_initial_model_may_know_more_classes():
    X, y = blobs(classes=3)
    initial = LogisticRegression().fit(X + 0.1, y)
    model = P2LClassifier(initial, initial_estimator=initial, pretrain_size=0)
    with pytest.warns(CertificateWarning, match="still lack a class"):
        model.fit(X[y < 2], y[y < 2])
    np.testing.assert_array_equal(model.predict_proba(X), initial.predict_proba(X))


@pytest.mark.parametrize("base", [SVC(), LogisticRegression()])
def test_refits_that_forget_the_initial_model_are_reported(base):
    initial = clone(base).fit(X_other, y_other)
    model = P2LClassifier(
        base, initial_estimator=initial, pretrain_size=0, random_state=0
    )
    with pytest.warns(CertificateWarning) as caught:
        model.fit(X, np.where(np.arange(300) < 6, 1 - y, y))
    assert any("pick_budget=0" in str(warning.message) for warning in caught)
