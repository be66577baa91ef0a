"""``to_onnx`` agrees with the model on new rows, in ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx import update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

from p2l_sklearn import (
    Certificate,
    P2LClassifier,
    P2LRegressor,
    P2LSearch,
    Report,
    certified_report,
    get_certificate,
    to_onnx,
    to_sklearn,
)
from tests import nets
from tests.guarantee import cases
from tests.support import blobs, line

pytestmark = pytest.mark.filterwarnings("ignore")

N = 400
X, y = blobs(N + 5000, noise=0.2)
LABELS = np.array(["sick", "well"])[y]
X_LINE, Y_LINE = line(N + 5000)


def run(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    if isinstance(X, pd.DataFrame):
        return session.run(None, {name: X[[name]].to_numpy() for name in X})
    return session.run(None, {"X": X})


def agreement(model, X, **params):
    predictions = run(to_onnx(model, X[:N], **params), X[N:])[0]
    assert predictions.shape == (len(X) - N,)
    return np.mean(predictions == model.predict(X[N:]))


def metadata(graph):
    return {entry.key: json.loads(entry.value) for entry in graph.metadata_props}


def classifier(base, label=None, **params):
    target = {} if label is None else {"target_class": label, "target_risk": 0.2}
    return P2LClassifier(base, max_rounds=1, random_state=0, **target, **params)


@pytest.mark.parametrize("label", [None, "sick", "well"])
@pytest.mark.parametrize(
    "base",
    [
        cases.scaled(SVC()),
        LinearSVC(),
        LogisticRegression(),
        RandomForestClassifier(20),
        HistGradientBoostingClassifier(max_iter=10),
        KNeighborsClassifier(4),
    ],
    ids=lambda base: type(base).__name__,
)
def test_classifiers(base, label):
    model = classifier(base, label).fit(X[:N], LABELS[:N])
    assert agreement(model, X) >= 0.998


@pytest.mark.parametrize("label", [None, "sick"])
def test_a_graphs_own_decisions_are_certified(label):
    model = classifier(cases.scaled(SVC()), label).fit(X[:N], LABELS[:N])
    graph = to_onnx(model, X[model.pretrain_set_])
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    def bound(predict):
        options = {"metrics": "risk", "predict": predict}
        return certified_report(model, X[:N], LABELS[:N], **options).bound("risk")

    def served(X):
        return session.run(None, {"X": X})[0]

    assert bound(served) == pytest.approx(bound(model.predict), abs=0.01)
    assert (
        bound(lambda X: np.where(X[:, 0] > 0, "well", served(X))) > bound(served) + 0.1
    )


def test_a_graphs_own_intervals_are_certified():
    model = P2LRegressor(SVR(), random_state=0).fit(X_LINE[:N], Y_LINE[:N])
    graph = to_onnx(model, X_LINE[model.pretrain_set_])
    report = certified_report(
        model, X_LINE[:N], Y_LINE[:N], predict=lambda X: run(graph, X)[1:]
    )
    assert report.claims[0].evidence[0].c == 0
    assert model.risk_bound_ < report.bound("risk") < 2 * model.risk_bound_


def test_a_forests_tied_votes_go_to_the_same_class():
    noise = np.random.default_rng(0).integers(3, size=N)
    model = classifier(RandomForestClassifier(30)).fit(X[:N], noise)
    assert agreement(model, X.astype("float32")) == 1


def test_a_cut_off_at_a_tiny_probability():
    model = classifier(LogisticRegression(), 1, loss="cross_entropy")
    model.set_params(initial_estimator=LogisticRegression().fit(X[N:], y[N:]))
    model.set_params(pretrain_size=0, max_rounds=0, target_risk=0.1)
    model.fit(X[:N] * 30, y[:N])
    assert model.cut_off_.threshold < 1e-5
    assert agreement(model, X * 30) >= 0.998


@pytest.mark.parametrize("has_text", [False, True])
def test_frames(has_text):
    frame = pd.DataFrame(X).add_prefix("blood value ").assign(age=np.arange(len(X)) % 9)
    base = cases.scaled(LogisticRegression())
    if has_text:
        frame["ward"] = np.where(X[:, 0] + y > 0, "east", "west")
        encoded = (OneHotEncoder(), ["ward", "age"]), ("drop", ["blood value 1"])
        columns = make_column_transformer(*encoded, remainder=StandardScaler())
        base = make_pipeline(columns, LogisticRegression())
    model = classifier(base, "sick").fit(frame[:N], LABELS[:N])
    assert agreement(model, frame) >= 0.998


@pytest.mark.parametrize("search", [P2LSearch, GridSearchCV])
def test_a_search_behind_steps_stores_the_certificate_that_holds(search):
    grid = search(classifier(SVC(), "sick"), {"estimator__C": [1, 10]})
    scaler = FrozenEstimator(StandardScaler().fit(X[N:]))
    model = make_pipeline(scaler, Normalizer(), grid).fit(X[:N], LABELS[:N])
    assert agreement(model, X) >= 0.998
    stored = Certificate.from_dict(metadata(to_onnx(model, X[:N]))["certificate"])
    assert stored == get_certificate(model)
    assert stored.n_candidates == 2


# Subclasses, so that registering a converter leaves the libraries' own without one.
class XGBoost(XGBClassifier):
    pass


class LightGBM(LGBMClassifier):
    pass


@pytest.mark.parametrize("label", [None, "sick", "well"])
@pytest.mark.parametrize(
    ("base", "converter"),
    [
        (XGBoost(n_estimators=10, n_jobs=1), convert_xgboost),
        (LightGBM(n_estimators=10, n_jobs=1, verbose=-1), convert_lightgbm),
    ],
)
def test_boosters_with_registered_converters(base, converter, label):
    update_registered_converter(
        type(base),
        type(base).__name__,
        calculate_linear_classifier_output_shapes,
        converter,
        options={"zipmap": [True, False], "nocl": [True, False]},
    )
    model = classifier(base, label).fit(X[:N], LABELS[:N])
    assert agreement(model, X) >= 0.998


class Quantiles(Ridge):
    def fit(self, X, y):
        super().fit(X, np.column_stack([y - 0.2, y + 0.4]))
        self.__class__ = Ridge  # For which skl2onnx has a converter.
        return self


@pytest.mark.parametrize(
    ("base", "params", "targets"),
    [
        (cases.scaled(SVR()), {}, Y_LINE),
        (Ridge(), {"decision_threshold": 0.7}, Y_LINE),
        (Ridge(), {}, np.column_stack([Y_LINE, -Y_LINE])),
        (Ridge(), {"scale_estimator": DecisionTreeRegressor(max_depth=2)}, Y_LINE),
        (Quantiles(), {"loss": "quantile"}, Y_LINE),
        (Ridge(), {"target_risk": 0.001}, Y_LINE),
    ],
)
def test_regressors(base, params, targets):
    regressor = P2LRegressor(base, max_rounds=1, random_state=0, **params)
    model = make_pipeline(Normalizer(), regressor).fit(X_LINE[:N], targets[:N])
    graph, new = to_onnx(model, X_LINE[:N]), X_LINE[N:]
    assert [each.name for each in graph.graph.output] == [
        "prediction",
        "lower",
        "upper",
    ]
    prediction, lower, upper = run(graph, new)
    own_lower, own_upper = regressor.predict_interval(model[0].transform(new))
    np.testing.assert_allclose(prediction, model.predict(new), atol=1e-4, strict=True)
    np.testing.assert_allclose((lower, upper), (own_lower, own_upper), atol=1e-4)
    assert np.mean((lower <= own_lower) & (own_upper <= upper)) >= 0.998


@pytest.mark.parametrize("seed", range(3))
def test_rows_on_an_end_of_the_interval_stay_inside(seed):
    rng = np.random.default_rng(seed)
    level = rng.integers(2, size=(2 * N, 1))
    X, y = level + 300.0, level.ravel() + rng.integers(2, size=2 * N)
    model = P2LRegressor(LinearRegression(), random_state=0).fit(X[:N], y[:N])
    _, lower, upper = run(to_onnx(model, X[:N]), X)
    assert ((lower <= y) & (y <= upper)).all()


def test_a_loss_of_the_users_own_has_no_interval():
    model = P2LRegressor(Ridge(), loss=lambda m, X, y: (m.predict(X) - y) ** 2)
    graph = to_onnx(model.fit(X_LINE[:N], Y_LINE[:N]), X_LINE[:N])
    (prediction,) = run(graph, X_LINE)
    np.testing.assert_allclose(prediction, model.predict(X_LINE), atol=1e-4)


@pytest.fixture(scope="module")
def forest():
    model = classifier(RandomForestClassifier(20), "well").fit(X[:N], LABELS[:N])
    return model, certified_report(model, X[:N], LABELS[:N], metrics=["recall"])


@pytest.mark.parametrize("threshold", ["auto", 0.35, np.nextafter(0.35, 1)])
@pytest.mark.parametrize("label", [None, "sick"])
@pytest.mark.parametrize(
    "wrap", [FrozenEstimator, to_sklearn, lambda m: m.estimator_.estimator]
)
def test_a_rule_with_its_report(forest, wrap, label, threshold):
    model, report = forest
    rule = FixedThresholdClassifier(
        FrozenEstimator(wrap(model)), threshold=threshold, pos_label=label
    )
    with pytest.raises(ValueError, match="other decisions"):
        to_onnx(rule.fit(X[:N], LABELS[:N]), X[:N], report=report)
    report = certified_report(model, X[:N], LABELS[:N], predict=rule.predict)
    assert agreement(rule, X, report=report) >= 0.998
    with pytest.raises(ValueError, match="other decisions"):
        to_onnx(model, X[:N], report=report)


def test_a_rule_stores_its_report_and_not_the_fits_certificate(forest):
    model, report = forest
    rule = to_sklearn(model)
    assert agreement(rule, X, report=report) >= 0.998
    stored = metadata(to_onnx(rule, X[:N], report=report))
    assert list(stored) == ["report"]
    assert Report.from_dict(stored["report"]) == report
    with pytest.raises(ValueError, match="no certificate of its own"):
        to_onnx(rule, X[:N])


def test_a_model_takes_only_its_own_report(forest):
    model, report = forest
    assert set(metadata(to_onnx(model, X[:N], report=report))) == {
        "certificate",
        "report",
    }
    with pytest.raises(ValueError, match="another fit"):
        to_onnx(classifier(SVC()).fit(X[:N], y[:N]), X[:N], report=report)


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (classifier(cases.xgboost()), X, LABELS, "XGBClassifier.*update_registered"),
        (classifier(nets.classifier()), X, y, "NeuralNetClassifier.*to_sklearn"),
        (classifier(SVC(), 1), *blobs(N, 3), "among 3 classes"),
        (classifier(SVC(kernel="precomputed")), X[:N] @ X[:N].T, y, "precomputed"),
        (P2LClassifier(pretrain_size=0, max_rounds=0), X, y, "never fitted"),
        (classifier(cases.scaled(SVC())), X + 1e8, y, "single precision"),
        (P2LRegressor(Ridge()), X_LINE + 1e8, Y_LINE, "single precision"),
    ],
)
def test_refusals(model, X, y, message):
    model.fit(X[:N], y[:N])
    with pytest.raises(ValueError, match=message):
        to_onnx(model, X[:N])


def test_the_onnx_packages_are_needed_only_to_convert():
    code = (
        "import sys; sys.modules.update(onnx=None, onnxruntime=None, skl2onnx=None)\n"
        "from p2l_sklearn import P2LClassifier, to_onnx\n"
        "X, y = [[0], [1]] * 20, [0, 1] * 20\n"
        "to_onnx(P2LClassifier().fit(X, y), X)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    )
    assert "ImportError: to_onnx needs onnx. Install" in result.stderr
