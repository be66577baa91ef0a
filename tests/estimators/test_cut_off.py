"""``cut_off_`` states the rule that ``predict`` applies."""

import re

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from p2l_sklearn import CertificateWarning, P2LClassifier, P2LSearch
from tests import nets
from tests.support import blobs

LABELS = np.array(["sick", "well", "other"])
X, y = blobs(300)
X_NEW = blobs(2000, seed=1)[0]


def unfitted(base, label="sick", **params):
    params = {"target_risk": 0.15, "max_rounds": 1, "random_state": 0} | params
    return P2LClassifier(base, target_class=label, **params)


@pytest.mark.filterwarnings("ignore:.*predict_proba")
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize(
    ("base", "loss", "method", "classes"),
    [
        (SVC(), "margin", "decision_function", 2),
        (RandomForestClassifier(20), "margin", "predict_proba", 2),
        (LogisticRegression(), "cross_entropy", "predict_proba", 2),
        (LogisticRegression(), "cross_entropy", "predict_proba", 3),
        (nets.classifier(), "margin", "predict_proba", 2),
    ],
)
def test_the_threshold_and_the_words_give_the_decision(
    base, loss, method, classes, column
):
    X, y = blobs(300, classes)
    label = LABELS[column]
    model = unfitted(base, label, loss=loss).fit(X, LABELS[y])
    cut_off, scores = model.cut_off_, getattr(model, method)(X_NEW)
    name = "-" + method if scores.ndim == 1 and not column else method
    if scores.ndim == 2:
        scores = scores[:, model.classes_ == label].ravel()
    elif not column:
        scores = -scores
    assert cut_off.response_method == method
    assert np.array_equal(scores >= cut_off.threshold, model.predict(X_NEW) == label)
    shown = float(re.fullmatch(f"'{label}' where {name} ≥ (.*)", str(cut_off))[1])
    assert 0 <= cut_off.threshold - shown <= 1e-3 * abs(shown)


def hinge(estimator, X, y):
    return 1 - (2 * y - 1) * estimator.decision_function(X)


@pytest.mark.parametrize(
    ("model", "classes", "loss"),
    [
        (unfitted(SVC(), 1), 3, "margin"),
        (unfitted(SVC(), 1, loss=hinge), 2, "loss hinge"),
        (
            unfitted(
                nets.classifier(
                    criterion=torch.nn.MultiMarginLoss, module__softmax=False
                ),
                1,
            ),
            2,
            "margin",
        ),
    ],
)
def test_where_no_single_score_decides_there_is_no_threshold(model, classes, loss):
    cut_off = model.fit(*blobs(300, classes)).cut_off_
    assert (cut_off.response_method, cut_off.threshold) == (None, None)
    shown = float(re.fullmatch(f"1 where its {loss} ≤ (.*)", str(cut_off))[1])
    assert shown == pytest.approx(model.decision_threshold_, rel=1e-3)


def test_it_is_absent_without_a_certified_cut_off():
    assert not hasattr(unfitted(SVC()), "cut_off_")
    assert not hasattr(P2LClassifier(random_state=0).fit(X, y), "cut_off_")
    with pytest.warns(CertificateWarning):
        model = unfitted(SVC(), 1, target_risk=0.001).fit(X, y)
    with pytest.raises(AttributeError, match="enough rows of that class"):
        _ = model.cut_off_


def test_a_search_shows_its_winners():
    search = P2LSearch(unfitted(SVC(), 1), {"estimator__C": [0.1, 10]})
    assert not hasattr(search, "cut_off_")
    assert (
        search.fit(X, y).cut_off_.threshold
        == -search.best_estimator_.decision_threshold_
    )
