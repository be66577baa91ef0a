"""What users stored with a release opens whole. Never regenerate these files."""

import gzip
import json
import pickle
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from p2l_sklearn import Certificate, get_certificate

DATA = Path(__file__).parent / "data"
RECORDS = json.loads((DATA / "certificates_v1.json").read_text())


def assert_holds(certificate, record):
    for name in record.keys() - {"format_version"}:
        stored = record[name]
        expected = pytest.approx(stored, rel=1e-9) if type(stored) is float else stored
        assert getattr(certificate, name) == expected


@pytest.mark.parametrize("name", RECORDS)
def test_certificates_in_format_1(name):
    assert_holds(Certificate.from_dict(RECORDS[name]), RECORDS[name])


def test_models_pickled_by_release_0_1_0():
    needed = json.loads((DATA / "models_0.1.0.json").read_text())
    if any(version(name).partition("+")[0] != needed[name] for name in needed):
        pytest.skip(f"These pickles need {needed}.")
    stored = pickle.loads(gzip.decompress((DATA / "models_0.1.0.pkl.gz").read_bytes()))
    assert len(stored) == 11
    for model, X, outputs, record in stored.values():
        assert_holds(get_certificate(model), record)
        for method, expected in outputs.items():
            found = getattr(model, method)(X)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, atol=1e-5)
            else:
                np.testing.assert_array_equal(found, expected)
