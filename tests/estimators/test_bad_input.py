import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from p2l_sklearn import (
    CertificateWarning,
    P2LClassifier,
    P2LOutlierDetector,
    P2LRegressor,
)
from tests.support import Centroids, Zero, blobs, line

X, y = blobs(60)


@pytest.fixture
def no_training():
    Centroids.calls.clear()
    yield
    assert not Centroids.calls


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("delta", 95),
        ("delta", "0.05"),
        ("target_risk", 5),
        ("decision_threshold", float("nan")),
        ("bound", "tight"),
        ("loss", "absolute_error"),
        ("loss", "cross_entropy"),
        ("pretrain_size", 1.0),
        ("pretrain_size", 60),
        ("pretrain_size", -1),
        ("picks_per_round", 0),
        ("max_rounds", 1.5),
        ("warm_start", "yes"),
        ("warm_start", True),
        ("refit_params", ["C"]),
        ("shuffle", "no"),
        ("random_state", "seed"),
        ("verbose", -1),
        ("estimator", SVC),
        ("estimator", StandardScaler()),
        ("estimator", FrozenEstimator(SVC().fit(X, y))),
        ("initial_estimator", SVR()),
    ],
)
def test_a_wrong_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name}="):
        P2LClassifier(Centroids()).set_params(**{name: value}).fit(X, y)


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("bad_y", "message"),
    [
        (y[:-1], "60 and 59"),
        (X[:, 0], "continuous.*P2LRegressor"),
        (np.where(np.arange(60) == 7, np.nan, y), "NaN.*row 7"),
        (pd.Series(["a", None] * 30), "missing value.*row 1"),
        (pd.Series([1, pd.NA] * 30, dtype="Int64"), "missing value"),
        (pd.Series(["a", 1] * 30), "mixes strings"),
        (np.eye(2)[y], "argmax"),
        (None, "y is None"),
    ],
)
def test_bad_labels(bad_y, message):
    with pytest.raises(ValueError, match=message):
        P2LClassifier(Centroids()).fit(X, bad_y)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (P2LClassifier(SVR()), y, "regressor. Wrap it in P2LRegressor"),
        (P2LRegressor(make_pipeline(SVC())), y, "classifier. Wrap it in P2LClassifier"),
        (P2LRegressor(), ["a", "b"] * 30, "needs numbers"),
        (P2LRegressor(decision_threshold=-1), y, "never negative"),
        (P2LRegressor(loss=lambda *_: 0.5), y, "one number for each row"),
        (P2LClassifier(SVC(kernel="precomputed")), y, "square"),
        (P2LClassifier(refit_params={"depth": 1}), y, "Invalid parameter 'depth'"),
        (P2LClassifier(picks_per_round=lambda _: 0), y, "picks_per_round returned 0"),
    ],
)
def test_other_mistakes(model, labels, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels)


@pytest.mark.usefixtures("no_training")
def test_weights_of_the_wrong_length():
    with pytest.raises(ValueError, match="59 entries for 60 rows"):
        P2LClassifier(Centroids()).fit(X, y, sample_weight=np.ones(59))


def test_an_unfitted_initial_estimator():
    with pytest.raises(NotFittedError, match="initial_estimator"):
        P2LClassifier(initial_estimator=LogisticRegression()).fit(X, y)


@pytest.mark.parametrize("row", [0, -1], ids=["pretraining", "certifying"])
@pytest.mark.parametrize(
    "convert",
    [np.array, np.ndarray.tolist, pd.DataFrame, lambda cells: cells.astype(str)],
    ids=["objects", "list", "frame", "strings"],
)
@pytest.mark.parametrize(
    "model",
    [
        P2LClassifier(SVC(), shuffle=False),
        P2LClassifier(RandomForestClassifier(5), shuffle=False),
        P2LRegressor(DecisionTreeRegressor(), shuffle=False),
        P2LOutlierDetector(IsolationForest(n_estimators=5), shuffle=False),
    ],
)
def test_text_among_the_numbers_raises_wherever_it_lies(model, convert, row):
    cells = X.astype(object)
    cells[row, 1] = "?"
    with pytest.raises(ValueError, match=r"could not convert string to float.*'\?'"):
        model.fit(convert(cells), y)


def test_bad_input_loses_no_earlier_fit():
    model = P2LClassifier(random_state=0).fit(X, y)
    certificate, predictions = model.certificate_, model.predict(X)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(X[:, :2], y[:-1])
    assert model.certificate_ is certificate
    np.testing.assert_array_equal(model.predict(X), predictions)


def test_a_vacuous_bound_warns_and_says_what_to_try():
    with pytest.warns(
        CertificateWarning, match="vacuous.*larger decision_threshold"
    ) as w:
        model = P2LRegressor(Zero(), decision_threshold=1e-9).fit(*line(60))
    assert model.risk_bound_ == 1
    assert w[0].filename == __file__
