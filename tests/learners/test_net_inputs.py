"""Datasets, and lists of inputs, give the model that the same rows give as an array."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EarlyStopping
from skorch.dataset import Dataset
from skorch.helper import SliceDataset
from torch.utils.data import IterableDataset, Subset, TensorDataset, default_collate

from benchmarks import large_dataset
from p2l_sklearn import (
    CertificateWarning,
    Monitor,
    P2LClassifier,
    P2LRegressor,
    P2LSearch,
    certified_report,
    certify,
    replay,
    to_onnx,
    to_sklearn,
)
from p2l_sklearn._fingerprint import row_hashes
from tests import nets
from tests.nets import Items
from tests.support import blobs, line

X, y = blobs(160, noise=0.1)


def fit(net, X, y=None, **params):
    params = {"random_state": 0, "max_rounds": 2, "reweight": False, **params}
    return P2LClassifier(net, **params).fit(X, y)


# The module, and a function of X and y that gives what fit is passed.
FORMS = {
    "dataset": (nets.mlp, lambda X, y: (Items(X, y), None)),
    "unlabelled": (nets.mlp, lambda X, y: (Items(X), y)),
    "tensors": (
        nets.mlp,
        lambda X, y: (TensorDataset(*map(torch.tensor, (X, y))), None),
    ),
    "subset": (nets.mlp, lambda X, y: (Subset(Dataset(X, y), range(len(y))), None)),
    "dicts": (nets.TwoInputs, lambda X, y: (Items(X, y, nets.as_dict), None)),
    "pairs": (nets.Listed, lambda X, y: (Items(X, y, nets.as_pair), None)),
    "slices": (
        nets.TwoInputs,
        lambda X, y: tuple(SliceDataset(Items(X, y, nets.as_dict), i) for i in (0, 1)),
    ),
    "dict-of-slices": (
        nets.TwoInputs,
        lambda X, y: (
            {"left": SliceDataset(Items(X[:, :2], y)), "right": X[:, 2:]},
            y,
        ),
    ),
    "list": (nets.Listed, lambda X, y: ([X[:, :2], X[:, 2:]], y)),
    "tuple": (nets.Listed, lambda X, y: ((X[:, :3], torch.tensor(X[:, 3:])), y)),
}


@pytest.mark.parametrize("callbacks", [None, [EarlyStopping()]])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_model_of_an_array(name, callbacks):
    module, form = FORMS[name]
    expected = fit(nets.classifier(callbacks=callbacks), X, y)
    model = fit(nets.classifier(module, callbacks=callbacks), *form(X, y))
    assert model.n_rounds_ == 2
    np.testing.assert_array_equal(model.compression_set_, expected.compression_set_)
    for count in (1, 2, 160):  # With two, a list has as many inputs as rows.
        rows = form(X[:count], y[:count])[0]
        for each in (model, model.estimator_, pickle.loads(pickle.dumps(model))):
            np.testing.assert_allclose(
                each.predict_proba(rows), expected.predict_proba(X[:count]), atol=1e-5
            )


@pytest.mark.parametrize("name", ["dataset", "slices", "list"])
def test_all_that_reads_a_fit_takes_each_form(name):
    module, form = FORMS[name]
    rows = form(X, y)
    model, plain = fit(nets.classifier(module), *rows), fit(nets.classifier(), X, y)
    assert replay(model, *rows)
    assert not replay(model, *form(X[::-1].copy(), y))
    found, expected = certified_report(model, *rows), certified_report(plain, X, y)
    assert found.to_frame().equals(expected.to_frame())

    monitor = Monitor(model).update(*form(X[:2], y[:2]))
    assert (monitor.n_rows_, monitor.alarm_) == (2, False)
    assert monitor.update(*form(X, 1 - y)).alarm_

    with pytest.raises(ValueError, match=r"can't be exported.*one array"):
        to_sklearn(model)
    with pytest.raises(ValueError, match="can't be exported"):
        to_onnx(model, *rows)

    search = P2LSearch(
        plain.set_params(estimator__module=module), {"max_rounds": [0, 1]}
    )
    assert search.fit(*rows).score(rows[0], y) > 0.8


@pytest.mark.parametrize("name", ["dataset", "slices", "list"])
def test_a_trained_net_is_certified_on_each_form(name):
    module, form = FORMS[name]
    rows, labels = form(X.astype("float32"), y)
    net = nets.classifier(module, verbose=0, train_split=None, classes=[0, 1])
    net.fit(rows, None if labels is None else y)
    model = certify(net, *form(X, y))
    assert model.certificate_.compression_size == np.sum(net.predict(rows) != y) < 40


def test_a_net_that_never_saw_its_labels_as_y_asks_for_them():
    rows = Items(X.astype("float32"), y)
    net = nets.classifier(verbose=0, train_split=None).fit(rows, None)
    with pytest.raises(ValueError, match=r"Set net\.classes"):
        certify(net, rows)


def test_a_regressor_and_a_net_inside_an_ensemble():
    Xr, yr = line()
    found, expected = (
        P2LRegressor(nets.regressor(max_epochs=3), random_state=0).fit(*rows)
        for rows in [(Items(Xr, yr),), (Xr, yr)]
    )
    np.testing.assert_allclose(
        found.predict(Items(Xr)), expected.predict(Xr), atol=1e-5
    )
    rows = Items(X.astype("float32"), y)
    assert (
        fit(VotingClassifier([("net", nets.classifier())]), rows).score(rows, y) > 0.8
    )


class Doubled(Dataset):
    def transform(self, X, y):
        return super().transform(2 * X.astype("float32"), y)


def test_the_nets_own_dataset_is_not_applied_twice():
    net = nets.classifier(dataset=Doubled)
    np.testing.assert_array_equal(
        fit(net, Doubled(X, y)).predict_proba(Doubled(X)),
        fit(net, X, y).predict_proba(X),
    )


def test_rows_hash_as_an_array_does():
    for rows in (SliceDataset(Items(X, y)), SliceDataset(Items(X, y, nets.as_pair))):
        np.testing.assert_array_equal(row_hashes(rows, y), row_hashes(X, y))


@pytest.mark.parametrize("name", ["dataset", "dicts", "slices", "list"])
def test_copied_rows_are_noticed(name):
    module, form = FORMS[name]
    rows = np.random.default_rng(0).permutation([*range(160), *range(60)])
    with pytest.warns(CertificateWarning, match="not independent draws"):
        assert fit(nets.classifier(module), *form(X[rows], y[rows])).risk_bound_ == 1


def test_the_model_keeps_no_row():
    rows = Items(X, y, lambda row: torch.tensor(row))  # A lambda can't be pickled.
    model = fit(nets.classifier(callbacks=[EarlyStopping()]), rows)
    assert pickle.loads(pickle.dumps(model)).risk_bound_ == model.risk_bound_


def test_a_dataset_is_never_held_whole():
    size, peak, model = large_dataset.measure(n_rows=1500, side=64, batch_size=16)
    assert peak < size / 5
    assert model.risk_bound_ < 0.2


def jitter(row):
    return torch.tensor(row) + 0.1 * torch.randn(6)


def jitter_one_row(row):
    return jitter(row) if row[0] == X[97, 0] else torch.tensor(row)


@pytest.mark.parametrize("wrap", [lambda rows: rows, SliceDataset])
@pytest.mark.parametrize("form", [jitter, jitter_one_row])
def test_random_augmentation_is_refused(form, wrap):
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=r"random augmentation.*collate_fn"):
        fit(nets.classifier(), wrap(Items(X, y, form)), y)
    assert torch.equal(torch.get_rng_state(), state)


def jitter_batch(items):
    inputs, labels = default_collate(items)
    return inputs + 0.1 * torch.randn_like(inputs), labels


def test_augmenting_the_training_batches_is_the_remedy():
    rows = Items(X.astype("float32"), y)
    model = fit(nets.classifier(iterator_train__collate_fn=jitter_batch), rows)
    np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(rows))
    assert model.score(rows, y) > 0.8
    assert replay(model, rows)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, y, strict=True)

    def __len__(self):
        return len(y)


@pytest.mark.parametrize(
    ("base", "rows", "message"),
    [
        (nets.classifier(), Stream(), "__len__ and __getitem__"),
        (nets.classifier(), Items(X), "y is None"),
        (nets.classifier(), Dataset(X), "y is None"),
        (nets.classifier(), TensorDataset(*torch.tensor(X).T), "items have 6 parts"),
        (LogisticRegression(), Items(X, y), "features as X"),
        (make_pipeline(StandardScaler(), nets.classifier()), Items(X, y), "no steps"),
    ],
)
def test_mistakes(base, rows, message):
    with pytest.raises(ValueError, match=message):
        fit(base, rows)


class Masked(torch.nn.Module):
    """Like attention, it takes a mask of floats as something else."""

    def __init__(self):
        super().__init__()
        self.body = nets.mlp()

    def forward(self, values, mask):
        return self.body(values * ~mask if mask.dtype == torch.bool else values + mask)


def test_a_mask_in_a_dict_stays_boolean():
    values = X.astype("float32")
    rows = {"values": values, "mask": values > 1}
    expected = fit(nets.classifier(), values * (values <= 1), y).compression_set_
    model = fit(nets.classifier(Masked), rows, y)
    np.testing.assert_array_equal(model.compression_set_, expected)
    net = nets.classifier(Masked, verbose=0).fit(rows, y)
    np.testing.assert_allclose(
        certify(net, rows, y).predict_proba(rows), net.predict_proba(rows), atol=1e-6
    )


def test_a_collate_function_gets_labels_as_tensors():
    def collate(items):
        return tuple(map(torch.stack, zip(*items, strict=True)))

    rows = TensorDataset(torch.tensor(X, dtype=torch.float32), torch.tensor(y))
    model = fit(nets.classifier(iterator_train__collate_fn=collate), rows)
    np.testing.assert_array_equal(
        model.compression_set_, fit(nets.classifier(), rows).compression_set_
    )
