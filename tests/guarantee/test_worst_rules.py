"""Rules that are put on a model after its fit, against a learner that memorises."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score
from sklearn.multioutput import MultiOutputClassifier

from p2l_sklearn import P2LClassifier, certified_cut_off, certified_report
from p2l_sklearn.report import build
from p2l_sklearn.report.rows import CertifyingRows
from tests.guarantee.test_worst_metrics import POPULATION, Memoriser, draw
from tests.support import assert_rate_at_most

pytestmark = pytest.mark.filterwarnings("ignore")

DELTA, TRIALS = 0.2, 60
X_NEW, Y_NEW = POPULATION


def memoriser(base=None, **params):
    params = {"pretrain_size": 0.1, "delta": DELTA, "random_state": 0} | params
    return P2LClassifier(base or Memoriser(), picks_per_round=30, **params)


def assert_holds_only_as_built(is_false, monkeypatch, *breach):
    """Run the trials as they are, and then with a rule of the guarantee broken."""
    rng = np.random.default_rng(0)
    assert_rate_at_most(sum(is_false(rng) for _ in range(TRIALS)), TRIALS, DELTA)
    monkeypatch.setattr(*breach)
    with pytest.raises(AssertionError):
        assert_rate_at_most(sum(is_false(rng) for _ in range(TRIALS)), TRIALS, DELTA)


BELIEVE_PICKS = CertifyingRows, "influential_picks", lambda self, _: self.picks & False


@pytest.mark.parametrize("goal", [{"precision": 0.4}, {"costs": {(1, 0): 2}}])
def test_a_cut_off_on_a_model_that_memorises(goal, monkeypatch):
    def is_false(rng):
        X, y = draw(rng, 400)
        model = memoriser(pick_budget=120).fit(X, y)
        try:
            rule, report = certified_cut_off(model, X, y, label=1, **goal)
        except ValueError:
            return False
        said, bound = rule.predict(X_NEW), report.claims[0].bound
        if "costs" in goal:
            return np.mean((said != Y_NEW) * (1 + Y_NEW)) > bound
        return Y_NEW[said == 1].mean() < bound

    assert_holds_only_as_built(is_false, monkeypatch, *BELIEVE_PICKS)


def test_the_cut_offs_share_delta(monkeypatch):
    """The labels are coin flips, so every cut-off has a precision of a half."""

    def is_false(rng):
        X, y = rng.uniform(size=(1000, 2)), rng.integers(2, size=1000)
        y[:2] = 0, 1
        model = memoriser(pick_budget=0, pretrain_size=2, shuffle=False)
        try:
            certified_cut_off(model.fit(X, y), X, y, label=1, precision=0.500001)
        except ValueError as error:
            if "most that can be certified" not in str(error):
                raise
            return False
        return True

    breach = build, "share_of", lambda delta, _: delta
    assert_holds_only_as_built(is_false, monkeypatch, *breach)


@pytest.mark.parametrize("params", [{}, {"target_class": 1, "target_risk": 0.5}])
def test_a_function_of_a_model_that_memorises(params, monkeypatch):
    def is_false(rng):
        X, y = draw(rng, 300)
        model = memoriser(pick_budget=50, **params).fit(X, y)

        def stricter(X):
            return (model.predict_proba(X)[:, 1] > 0.7).astype(int)

        options = {"metrics": "recall", "labels": [1], "predict": stricter}
        bound = certified_report(model, X, y, **options).bound("recall")
        return stricter(X_NEW[Y_NEW == 1]).mean() < bound

    assert_holds_only_as_built(is_false, monkeypatch, *BELIEVE_PICKS)


@pytest.mark.parametrize("score", [recall_score, precision_score])
def test_a_label_of_a_model_that_memorises(score, monkeypatch):
    def is_false(rng):
        X, y = draw(rng, 300)
        Y = np.column_stack([X[:, 0] > 0.5, y])
        model = memoriser(MultiOutputClassifier(Memoriser())).fit(X, Y)
        name = score.__name__.removesuffix("_score")
        report = certified_report(model, X, Y, metrics=name, labels=[1])
        return score(Y_NEW, model.predict(X_NEW)[:, 1]) < report.bound(name)

    assert_holds_only_as_built(is_false, monkeypatch, *BELIEVE_PICKS)
