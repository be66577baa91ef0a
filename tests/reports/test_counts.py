"""certified_report, against counts made by hand."""

import json
import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from p2l_sklearn import (
    P2LClassifier,
    P2LRegressor,
    Report,
    ReportDisplay,
    certified_report,
    holdout_bound,
    risk_bound,
)
from tests.support import blobs, line

pytestmark = pytest.mark.filterwarnings("ignore::p2l_sklearn.CertificateWarning")

X, codes = blobs(600, classes=3, noise=0.1)
y = np.array(["<b>", "$^$", "c"])[codes]
BY = np.where(X[:, 0] > 0, "high", "low")


def fitted(**params):
    return P2LClassifier(LogisticRegression(), random_state=0, **params).fit(X, y)


def epsilon(count, n, delta):
    return risk_bound(int(count), int(n), delta, bound="one-sided")


@pytest.mark.parametrize(
    ("params", "counts_last_pass"),
    [
        ({"picks_per_round": 15}, True),
        ({"pick_budget": 9}, False),
        ({"pick_budget": 150}, False),  # Most of these picks pass.
        ({"max_rounds": 2}, False),
    ],
)
def test_a_recall_within_a_subgroup(params, counts_last_pass):
    """The last pass counts in full only if its rows stopped the loop."""
    model = fitted(**params)
    report = certified_report(model, X, y, metrics="recall", by=BY)
    rounds = model.history_ if counts_last_pass else model.history_[:-1]
    rows = [row for row in model.certifying_set_ if (y[row], BY[row]) == ("c", "high")]
    said = np.isin(rows, [row for entry in rounds for row in entry.picks])
    count = np.sum(said | (model.predict(X[rows]) != "c"))
    expected = 1 - epsilon(count, len(rows), 0.05 / 9)
    assert report.bound("recall", "c", "high") == pytest.approx(expected)
    claim = next(c for c in report.claims if (c.label, c.subgroup) == ("c", "high"))
    assert claim.evidence[0].k == said.sum()


def test_with_no_budget_it_is_a_hold_outs_report():
    model = fitted(pick_budget=0)
    report = certified_report(model, X, y, labels=["c"])
    rows, delta = model.certifying_set_, 0.05 / 4
    is_c, says_c = y[rows] == "c", model.predict(X[rows]) == "c"

    def upper(event):
        return beta.isf(delta, event.sum() + 1, (~event).sum())

    hits = (1 - upper(~says_c[is_c])) * (1 - upper(~is_c))
    alarms = upper(says_c[~is_c]) * upper(~is_c)
    assert report.bound("precision") == pytest.approx(hits / (hits + alarms))
    assert report.bound("risk") == pytest.approx(
        upper(model.predict(X[rows]) != y[rows])
    )
    assert "balanced_accuracy" not in str(report)  # It would be one class's recall.


@pytest.mark.parametrize(
    "params",
    [
        {"bound": "focused"},
        {"bound": "one-sided"},
        {"pick_budget": 9},
        {"target_risk": 0.2},
        {"target_risk": 0.02},
        {"target_risk": 0.2, "target_class": "c"},
    ],
)
def test_the_risk_alone_is_the_certificates(params):
    model = fitted(**params)
    assert (
        certified_report(model, X, y, metrics="risk").bound("risk") == model.risk_bound_
    )


def test_a_prevalence_bounds_false_alarms_class_by_class():
    shares = {"c": 0.01, "<b>": 0.09, "$^$": 0.9}
    report = certified_report(
        fitted(), X, y, metrics="precision", labels=["c"], prevalence=shares
    )
    misses, first, second = (
        epsilon(e.k + e.c, e.n, 0.05 / 3) for e in report.claims[0].evidence
    )
    assert "precision at prevalence 0.01" in str(report)
    assert "class '$^$', share 0.9" in str(report)
    hits = 0.01 * (1 - misses)
    assert report.bound("precision") == pytest.approx(
        hits / (hits + 0.09 * first + 0.9 * second)
    )


def test_sets_count_every_pick_and_all_rows():
    model = fitted(target_risk=0.04, pick_budget=2)
    report = certified_report(model, X, y, metrics=["abstention", "selective_risk"])
    rows = np.setdiff1d(model.certifying_set_, model.compression_set_)
    k, unsure = len(model.compression_set_), model.predict_set(X[rows]).sum(axis=1) > 1
    abstains = epsilon(k + unsure.sum(), 300, 0.025)
    assert 0.2 < report.bound("abstention") == pytest.approx(abstains)
    assert report.bound("selective_risk") == pytest.approx(
        min(1, epsilon(k, 300, 0.025) / (1 - abstains))
    )


def test_a_target_class_leaves_the_others_to_the_binomial():
    model = fitted(target_risk=0.2, target_class="c")
    report = certified_report(model, X, y, by=BY)
    for item in (item for claim in report.claims for item in claim.evidence):
        scope = item.event.partition(" | ")[2]
        is_swept = scope.startswith("subgroup") and scope.endswith(", class 'c'")
        assert (
            item.table == ("one-sided" if is_swept else "binomial")
            or scope == "class 'c'"
        )
    rows = model.certifying_set_[y[model.certifying_set_] == "<b>"]
    alone = certified_report(model, X, y, metrics="recall", labels=["<b>"])
    expected = 1 - holdout_bound(
        int(np.sum(model.predict(X[rows]) != "<b>")), len(rows)
    )
    assert alone.bound("recall") == pytest.approx(expected)


def test_the_losses_of_a_regressor():
    X, y = line(21_000)
    model = P2LRegressor(Ridge(), random_state=0).fit(X[:1000], y[:1000])
    report = certified_report(model, X[:1000], y[:1000], max_loss=0.5)
    errors = np.abs(model.predict(X) - y)[1000:]
    truths = [*np.quantile(errors, [0.5, 0.9]), errors.clip(max=0.5).mean()]
    bounds = [report.bound("loss_quantile", quantile=q) for q in (0.5, 0.9)]
    for truth, bound in zip(truths, [*bounds, report.bound("mean_loss")], strict=True):
        assert truth < bound < 1.4 * truth
    far = certified_report(model, X[:1000], y[:1000], quantiles=[0.999])
    assert far.bound("loss_quantile") == np.inf
    assert far.claims[1].rows_needed > 3000
    for stored in (report, far):
        assert (
            Report.from_dict(json.loads(json.dumps(stored.to_dict(), allow_nan=False)))
            == stored
        )


def test_a_search_and_a_pipeline_are_accounted_for():
    search = GridSearchCV(
        P2LClassifier(random_state=0, max_rounds=1), {"estimator__C": [1, 9]}, cv=2
    )
    report = certified_report(
        make_pipeline(Normalizer(), search).fit(X, y), X, y, metrics="recall"
    )
    assert [claim.evidence[0].delta for claim in report.claims] == pytest.approx(
        [0.05 / 6] * 3
    )


def test_the_claims_are_listed_without_the_certifying_rows():
    model = fitted()
    by = BY.astype(object)
    by[model.certifying_set_[:40]], by[model.pretrain_set_[0]] = "unforeseen", "tiny"
    report = certified_report(model, X, y, metrics="risk", by=by)
    assert [claim.subgroup for claim in report.claims] == [None, "high", "low", "tiny"]
    needed = report.claims[-1].rows_needed
    assert epsilon(0, needed, 0.05 / 4) <= 0.5 < epsilon(0, needed - 1, 0.05 / 4)
    assert report.bound("risk", subgroup="tiny") == 1
    assert f"too few rows: {needed} needed" in str(report)


def test_it_shows_as_text_html_a_frame_and_a_plot():
    report = certified_report(
        fitted(), X, y, by=pd.Series(BY, index=np.arange(600)[::-1])
    )
    shown = float(
        next(
            line for line in str(report).splitlines() if line.startswith("recall")
        ).split()[3]
    )
    assert 0 <= report.bound("recall", "$^$") - shown < 1e-4
    assert '<td style="text-align:left">&lt;b&gt;</td>' in report._repr_html_()
    assert report.to_frame()["bound"].tolist() == [
        claim.bound for claim in report.claims
    ]
    display = ReportDisplay(report).plot()
    display.figure_.canvas.draw()
    assert display.ax_.patches[0].get_width() == report.bound("risk")
    assert len(display.ax_.patches) == len(report.claims) == 24
    pyplot.close("all")
    assert pickle.loads(pickle.dumps(report)) == report


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: record["claims"][1].update(bound=0.99), "disagrees"),
        (lambda record: record["claims"][1].update(label="c"), "changed after"),
        (lambda record: record["claims"].pop(), "changed after"),
        (lambda record: record.update(delta=0.01), "shares exceed delta"),
        (lambda record: record.update(format_version=9), "unknown format_version"),
        (lambda record: record.pop("claims"), "lacks"),
    ],
)
def test_an_edited_record_is_refused(edit, message):
    report = certified_report(fitted(max_rounds=1), X, y)
    record = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert Report.from_dict(deepcopy(record)) == report
    edit(record)
    with pytest.raises(ValueError, match=message):
        Report.from_dict(record)


def test_other_rows_and_a_changed_model_are_refused():
    model = fitted()
    for rows in (np.arange(599), np.arange(600)[::-1]):
        with pytest.raises(ValueError, match="not the 600 rows"):
            certified_report(model, X[rows], y[rows])
    model.estimator_.fit(X, y)
    cut = fitted(target_risk=0.2, target_class="c")
    cut.estimator_.cut_off += 1
    for changed in (model, cut):
        with pytest.raises(ValueError, match="changed since its fit"):
            certified_report(changed, X, y)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({}, {"metrics": ["auc"]}, "Use some of"),
        ({}, {"metrics": "abstention"}, "needs predict_set"),
        ({}, {"metrics": "mean_loss"}, "needs a finite max_loss"),
        ({}, {"quantiles": [1]}, "strictly between"),
        ({}, {"metrics": "balanced_accuracy", "labels": {"c"}}, "two or more labels"),
        ({}, {"labels": [2]}, "None of labels"),
        ({}, {"by": BY[1:]}, "one value for each row"),
        ({}, {"delta": 5}, "delta=5"),
        ({}, {"prevalence": {"c": 0.1}}, "every class a share"),
        ({}, {"prevalence": {"c": 1}, "by": BY}, "can't go with by"),
        ({"pretrain_size": 0}, {}, "Pass labels"),
        ({"target_risk": 0.2, "target_class": "c"}, {"max_loss": 1}, "mixes classes"),
    ],
)
def test_bad_options(params, options, message):
    with pytest.raises(ValueError, match=message):
        certified_report(fitted(max_rounds=1, **params), X, y, **options)
