"""Certificates that a release wrote open whole. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from p2l_sklearn import Certificate, Report
from p2l_sklearn._data.fingerprint import fingerprint, row_hashes

DATA = Path(__file__).parents[1] / "data"
RECORDS = json.loads((DATA / "certificates_v1.json").read_text())
REPORTS = json.loads((DATA / "reports_v1.json").read_text())


def assert_holds(certificate, record):
    for name in record.keys() - {"format_version"}:
        stored = record[name]
        expected = pytest.approx(stored, rel=1e-9) if type(stored) is float else stored
        assert getattr(certificate, name) == expected


@pytest.mark.parametrize("name", RECORDS)
def test_certificates_in_format_1(name):
    certificate = Certificate.from_dict(RECORDS[name])
    assert_holds(certificate, RECORDS[name])
    assert Certificate.from_dict(certificate.to_dict()) == certificate


def test_an_edited_width_is_refused_in_format_1():
    bands = [
        record
        for record in RECORDS.values()
        if record["region"] == "interval" and record["risk_bound"] < 1
    ]
    assert bands
    for record in bands:
        edited = record | {"region_threshold": record["region_threshold"] * 2}
        with pytest.raises(ValueError, match="not the threshold that failure names"):
            Certificate.from_dict(edited)


@pytest.mark.parametrize("name", REPORTS)
def test_reports_in_format_1_with_certificates_in_format_2(name):
    report = Report.from_dict(REPORTS[name])
    stored = [claim["bound"] for claim in REPORTS[name]["claims"]]
    assert [claim.bound for claim in report.claims] == pytest.approx(stored)
    assert (
        report.certificate.to_dict()["checksum"]
        == REPORTS[name]["certificate"]["checksum"]
    )


def test_the_fingerprint_is_part_of_the_format():
    X = pd.DataFrame({"a": [0.5, None, 2], "b": ["x", "é", None]})
    assert (
        fingerprint(row_hashes(X, np.array([0, 1, 1])))
        == "8ed56cdcef66d7bb8b4441f574122a3a"
    )
