"""Warnings and interrupts, which must be neither lost nor left switched off."""

import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from p2l_sklearn import CertificateWarning, P2LClassifier
from tests.support import Centroids, blobs

X, y = blobs()


def test_overlapping_fits_leave_warnings_on():
    """The first fit to start is the first to end, which catch_warnings can't undo."""
    started, ended = [threading.Event(), threading.Event()], threading.Event()

    def fit(index):
        def rounds(n_picks):
            started[index].set()
            assert (ended if index else started[1]).wait(30)
            return 50

        assert not index or started[0].wait(30)
        P2LClassifier(LogisticRegression(), picks_per_round=rounds).fit(X, y)
        ended.set()

    with pytest.warns(UserWarning, match="later"):  # noqa: PT031
        shown = warnings.showwarning
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fit, [0, 1]))
        assert warnings.showwarning is shown
        warnings.warn("later", stacklevel=1)


class Swallowing(Centroids):
    def fit(self, X, y):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as interrupt:
            if len(y) == 100 and X[0, 0] > 1e6:
                raise RuntimeError("as XGBoost may") from interrupt
        return super().fit(X, y)


class InterruptedMLP(MLPClassifier):
    def _backprop(self, *arguments):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore:Training interrupted")
@pytest.mark.parametrize(
    ("base", "shift"), [(Swallowing(), 0), (Swallowing(), 1e7), (InterruptedMLP(), 0)]
)
def test_a_swallowed_ctrl_c_stops_the_fit(base, shift):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = P2LClassifier(base)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X + shift, y)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert not hasattr(model, "certificate_")


def test_rows_that_raise_are_cheap_to_find_and_named(monkeypatch):
    towns = np.random.default_rng(0).zipf(1.5, size=(400, 1))
    calls, transform = [], OneHotEncoder.transform
    monkeypatch.setattr(
        OneHotEncoder, "transform", lambda *a: calls.append(1) or transform(*a)
    )
    model = P2LClassifier(
        make_pipeline(OneHotEncoder(), LogisticRegression()), random_state=0
    )
    with pytest.warns(
        CertificateWarning, match="handle_unknown='ignore'.*unknown categories"
    ):
        model.fit(towns, towns[:, 0] % 2)
    unknown = sum(entry.losses.count(np.inf) for entry in model.history_)
    assert len(calls) < 15 * unknown  # A bisection in each round would take 100.
