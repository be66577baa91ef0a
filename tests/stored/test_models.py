"""Models that the released code stores, here and now, open in today's.

tests/data holds each release's package, as ``git archive`` wrote it.
"""

import inspect
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from sklearn.base import clone

from p2l_sklearn import P2LClassifier, __version__, get_certificate, replay
from tests.stored.models import MODELS, outputs
from tests.stored.test_certificates import DATA, assert_holds

pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", params=["0.1.0"])
def folder(request, tmp_path_factory):
    """Store the models once, however many workers run the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen") else base) / request.param
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            path = [str(DATA / f"release_{request.param}.zip"), str(ROOT)]
            version = subprocess.check_output(
                [sys.executable, "-P", "-m", "tests.stored.models", folder],
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": "1"},
                text=True,
            )
            assert version.split()[-1] == request.param
    return folder


def assert_works(folder, name):
    fitted, unfitted, expected, record = pickle.loads(
        (folder / f"{name}.pkl").read_bytes()
    )
    _, X, y, fit_params = MODELS[name]()
    model = pickle.loads(fitted)
    assert "P2L" in repr(model)
    # Once as it was stored, and once as today's code stores it again.
    for opened in (model, pickle.loads(pickle.dumps(model))):
        assert_holds(get_certificate(opened), record)
        found = outputs(opened, X)
        assert found.keys() == expected.keys()
        for method in expected:
            np.testing.assert_array_equal(found[method], expected[method])
    result = replay(opened, X, y, **fit_params)
    assert result, result.message
    assert repr(clone(pickle.loads(unfitted))).startswith(type(model).__name__)
    assert type(clone(model)) is type(model)
    return model, X, y, fit_params


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_opens_whole(folder, name):
    model, X, y, fit_params = assert_works(folder, name)
    certificate = get_certificate(model.fit(X, y, **fit_params))
    assert certificate.versions["p2l_sklearn"] == __version__
    assert certificate.fingerprint


def test_a_parameter_without_a_migration_is_caught(folder, monkeypatch):
    def init(self, **params):
        vars(self).update(params)

    signature = inspect.signature(P2LClassifier.__init__)
    added = inspect.Parameter("added", inspect.Parameter.KEYWORD_ONLY, default=None)
    init.__signature__ = signature.replace(
        parameters=[*signature.parameters.values(), added]
    )
    monkeypatch.setattr(P2LClassifier, "__init__", init)
    monkeypatch.setitem(MODELS, "svc", lambda: (None,) * 4)
    with pytest.raises(AttributeError, match="added"):
        assert_works(folder, "svc")


@pytest.mark.parametrize("name", MODELS)
def test_new_pickles_name_no_private_path(folder, name):
    model = pickle.loads(pickle.loads((folder / f"{name}.pkl").read_bytes())[0])
    texts = {
        value
        for _, value, _ in pickletools.genops(pickle.dumps(model))
        if isinstance(value, str)
    }
    assert "p2l_sklearn" in texts
    assert not [text for text in texts if text.startswith("p2l_sklearn._")]


def test_a_subclass_with_the_constructor_of_0_1_0_still_fits():
    class Older(P2LClassifier):
        def get_params(self, deep=True):
            added = {"pick_budget", "reweight", "loss_name", "target_class"}
            return {k: v for k, v in super().get_params(deep).items() if k not in added}

    _, X, y, _ = MODELS["svc"]()
    assert Older().fit(X, y).risk_bound_ < 0.5
