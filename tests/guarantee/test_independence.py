"""Rows that are evidently not independent draws certify nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import RandomOverSampler
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_iris, make_moons
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks import copies
from benchmarks.datasets import load_table
from p2l_sklearn import (
    Certificate,
    CertificateWarning,
    P2LClassifier,
    P2LOutlierDetector,
    P2LRegressor,
    _fingerprint,
)
from tests.support import blobs, line

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = blobs(400, noise=0.3)
RARE = (np.arange(400) % 10 == 0).astype(int)
MODEL = P2LClassifier(LogisticRegression(), random_state=0)
REMEDIES = "Drop the copies, resample inside the estimator, or pass groups"


def oversampled(X=X):
    rows = RandomOverSampler(random_state=0).fit_resample(np.c_[:400], RARE)[0].ravel()
    return X[rows], RARE[rows]


def words(row):
    return " ".join(f"w{value:.1f}" for value in np.tile(row, 2) * np.arange(1, 13))


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (MODEL, *oversampled()),
        (MODEL, *oversampled(make_moons(400, noise=0.3, random_state=0)[0])),
        (MODEL, np.tile(X, (2, 1)), np.tile(y, 2)),
        (P2LRegressor(Ridge()), np.tile(line()[0], (3, 1)), np.tile(line()[1], 3)),
        (P2LOutlierDetector(), np.vstack([X, X[:150]]), None),
    ],
)
def test_copied_rows_give_a_model_and_no_certificate(model, X, y):
    with pytest.warns(CertificateWarning, match=f"Nothing is certified.*{REMEDIES}"):
        model = clone(model).fit(X, y)
    certificate = model.certificate_
    assert model.risk_bound_ == (certificate.miscoverage_bound or 1) == 1
    assert str(certificate).startswith("Nothing is certified.")
    assert Certificate.from_dict(certificate.to_dict()).risk_bound == 1
    assert len(model.predict(X)) == len(X)
    with pytest.raises(ValueError, match="disagrees"):
        Certificate.from_dict(certificate.to_dict() | {"withdrawn": None})


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_matrix,
        np.ndarray.tolist,
        lambda X: {"a": X[:, :2], "b": X[:, 2:]},
        lambda X: list(map(words, X)),
        lambda X: pd.Series(map(words, X)),
    ],
)
def test_in_any_container(convert):
    class Constant(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            return self

        def predict(self, X):
            return np.zeros(np.shape(X["a"] if isinstance(X, dict) else X)[0], int)

    model, (rows, labels) = P2LClassifier(Constant(), pick_budget=0), oversampled()
    assert model.fit(convert(rows), labels).certificate_.withdrawn
    assert not model.fit(convert(X), RARE).certificate_.withdrawn


def test_the_members_of_a_bagging_certify_nothing():
    bagging = BaggingClassifier(MODEL, n_estimators=3, random_state=0).fit(X, y)
    assert [each.risk_bound_ for each in bagging.estimators_] == [1, 1, 1]


def test_the_check_changes_nothing_else_and_groups_turn_it_off():
    rows, labels = oversampled()
    model = clone(MODEL).fit(rows, labels)
    vouched = clone(MODEL).fit(rows, labels, groups=np.arange(len(labels)))
    assert vouched.risk_bound_ < 1
    assert not vouched.certificate_.caveats
    assert model.certificate_.compression_size == len(model.compression_set_) > 0


def test_copies_among_the_seen_rows_are_harmless():
    rows, labels = np.vstack([X[:200], X]), np.append(y[:200], y)
    model = clone(MODEL).fit(rows, labels, seen=np.arange(600) < 400)
    assert model.risk_bound_ < 1
    assert not model.certificate_.caveats
    assert model.fit(rows, labels, seen=np.arange(600) < 200).risk_bound_ == 1


def test_a_few_copies_are_a_caveat():
    with pytest.warns(CertificateWarning, match="About 4 of 400 distinct rows"):
        model = clone(MODEL).fit(np.vstack([X, X[:4]]), np.append(y, y[:4]))
    assert model.risk_bound_ < 1
    assert "drawn independently" in str(model.certificate_)


@pytest.mark.parametrize("name", copies.DISCRETE)
@pytest.mark.parametrize("n", [200, 3000])
def test_rows_that_are_equal_by_chance_are_certified(name, n):
    X = copies.DISCRETE[name](np.random.default_rng(100), n)
    assert copies.verdict(X, X[:, 0] > X[:, 0].mean()) != "withdrawn"


def test_columns_derived_from_discrete_ones_are_certified():
    hours, days = np.random.default_rng(0).integers([24, 7], size=(1000, 2)).T
    waves = [f(column) for column in (hours, days) for f in (abs, np.sin, np.cos)]
    assert copies.verdict(np.array(waves).T, (hours > 8) & (days < 5)) == "certified"


def test_features_of_a_few_stores_with_noisy_labels_are_certified():
    stores = np.random.default_rng(0).integers(40, size=400)
    assert copies.verdict(X[stores], y) == "certified"


@pytest.mark.parametrize(
    "name",
    [
        "airfoil",
        "car",
        "concrete",
        "german",
        "hypothyroid",
        "power_plant",
        "satimage",
        "segment",
    ],
)
def test_the_public_tables_are_certified_unless_appended_to_themselves(name):
    X, y = load_table(name)
    assert copies.verdict(X, y.to_numpy()) != "withdrawn"
    assert copies.verdict(pd.concat([X, X]), np.tile(y, 2)) == "withdrawn"


def test_a_long_table_is_hashed_once(monkeypatch):
    sizes, hash_cells = [], _fingerprint.cell_hashes
    monkeypatch.setattr(
        _fingerprint, "cell_hashes", lambda v: sizes.append(v.size) or hash_cells(v)
    )
    X, y = blobs(30_000)
    assert (
        copies.verdict(np.vstack([X, X[:9000]]), np.append(y, y[:9000])) == "withdrawn"
    )
    assert sum(sizes) < 1.3 * 39_000 * 7


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (MODEL, *load_iris(return_X_y=True)),
        (MODEL, X, np.arange(400) >= 385),
        (MODEL, X, (np.arange(400) < 200) ^ (RARE == 1)),
        (P2LRegressor(Ridge()), X, np.sort(X[:, 0])[::-1]),
    ],
)
def test_rows_sorted_by_y_certify_nothing_unless_shuffled(model, X, y):
    with pytest.warns(CertificateWarning, match="Nothing is certified.*shuffle=True"):
        model = clone(model).set_params(shuffle=False).fit(X, y)
    assert model.risk_bound_ == 1
    assert not model.set_params(shuffle=True).fit(X, y).certificate_.withdrawn


def test_rows_in_random_order_need_no_shuffle():
    rng = np.random.default_rng(0)
    model = P2LClassifier(DummyClassifier(), shuffle=False, pick_budget=0)
    for _ in range(100):
        assert not model.fit(X, rng.zipf(2, size=400)).certificate_.withdrawn
