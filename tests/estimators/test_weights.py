"""Stand-in weights, and the probabilities that they keep unbiased."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from p2l_sklearn import P2LClassifier
from tests import nets
from tests.support import blobs

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 6))
y = (rng.uniform(size=6000) < expit(X @ [1, 0.7, 0.5, -0.5, 0.3, 0] - 3.2)).astype(int)
NET = {"batch_size": 256, "max_epochs": 15}


@pytest.mark.filterwarnings("ignore:These probabilities")
@pytest.mark.parametrize(
    ("base", "params", "allowed"),
    [
        (LogisticRegression(), {}, 0.05),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            {"warm_start": False},
            0.05,
        ),
        (HistGradientBoostingClassifier(max_iter=30, max_depth=3), {}, 0.15),
        (nets.classifier(**NET), {}, 0.15),
        (nets.classifier(**NET, callbacks=[Callback()], train_split=None), {}, 0.15),
    ],
)
def test_the_mean_probability_is_the_event_rate(base, params, allowed):
    def bias(reweight):
        model = P2LClassifier(base, random_state=0, reweight=reweight, **params)
        return model.fit(X, y).predict_proba(X)[:, 1].mean() / y.mean() - 1

    assert abs(bias("auto")) < allowed < 0.2 < abs(bias(False))


class Spy(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        self.weights_ = sample_weight
        return super().fit(X, y, sample_weight)


def test_the_weights_follow_the_formula_and_multiply_the_users():
    X, y = blobs(noise=0.3)
    own = np.linspace(1, 2, 200)
    model = P2LClassifier(Spy(), shuffle=False, pick_budget=10, picks_per_round=10)
    model.fit(X, y, sample_weight=own)
    losses = (1 - 2 * y) * Spy().fit(X[:100], y[:100], own[:100]).decision_function(X)
    picks = list(model.history_[0].picks)
    unmarked = losses[:100] < losses[picks[-1]]
    expected = np.concatenate([1 + unmarked * 90 / unmarked.sum(), np.ones(10)])
    np.testing.assert_allclose(
        model.estimator_.weights_, expected * own[[*range(100), *picks]]
    )


def test_a_remaining_bias_warns_once():
    model = P2LClassifier(KNeighborsClassifier(), random_state=0).fit(X[:600], y[:600])
    with pytest.warns(UserWarning, match="probabilities are biased"):
        model.predict_proba(X[:1])
    with warnings.catch_warnings(action="error"):
        model.predict_proba(X[:1])
        model.set_params(pick_budget=0).fit(X[:600], y[:600]).predict_proba(X[:1])
    with pytest.raises(ValueError, match="takes no sample_weight"):
        model.set_params(reweight=True).fit(X, y)
