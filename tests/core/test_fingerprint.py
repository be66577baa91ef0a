import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from p2l_sklearn._fingerprint import fingerprint, row_hashes
from p2l_sklearn._migrate.models import row_hashes_0_2_0

RELEASE = Path(__file__).parents[1] / "data" / "release_0.2.0.zip"
N = 6
Y = np.zeros(N)  # So that only X tells the rows apart.
NUMBERS = np.random.default_rng(0).normal(size=(N, 3)).round(2) * (np.eye(N, 3) == 0)
# From before 1970, in winter and in summer time.
MOMENTS = pd.Series(pd.date_range("1969-12-30 10:00:01", periods=N, freq="1000D"))
ZONED = MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Europe/Rome")
UNUSUAL = {
    "zoned": ZONED,
    "date": MOMENTS.dt.date,
    "duration": MOMENTS - MOMENTS[2],
    "time": pd.Series([time(hour) for hour in range(N)]),
    "decimal": pd.Series([Decimal(i) / 10 for i in range(N)]),
    "band": pd.Series(pd.cut(np.arange(N), N)),
    "interval": pd.Series(pd.interval_range(0, N)),
    "era": pd.Series(pd.cut(ZONED, N)),
    "period": MOMENTS.dt.to_period("M"),
    "bytes": pd.Series([bytes([i]) for i in range(N)]),
    "uuid": pd.Series([UUID(int=i) for i in range(N)]),
}
PLAIN = [
    NUMBERS,
    NUMBERS.tolist(),
    NUMBERS.reshape(N, 1, 3),
    sparse.csr_matrix(NUMBERS),
    {"b": NUMBERS, "a": list("abcdef")},
    list("abcdef"),
    np.array(list("abcdef")),
    pd.Series(list("abcdef")),
    ["a", [1, 2], (3,), None, 2.5, np.ones(2)],
    [{"word": "a", "counts": [i, None]} for i in range(N)],
    pd.DataFrame(
        {
            "text": ["a", None, "é", "a\0b", "a\0c", ""],
            "kind": pd.Categorical(["x", "y", None] * 2),
            "count": pd.array([1, None, 3] * 2, dtype="Int64"),
            "flag": pd.array([True, None, False] * 2),
            "mixed": [1, "a", None, np.inf, True, pd.NA],
            "moment": MOMENTS,
        }
    ),
    pl.DataFrame({"vector": NUMBERS, "text": list("abcdef"), "list": [[1], []] * 3}),
    pl.DataFrame({"struct": [{"a": i, "b": "x"} for i in range(N)]}),
    pl.Series(NUMBERS),
]


def of(X):
    return row_hashes(X, Y).tolist()


def of_column(values):
    frame = pl.DataFrame if isinstance(values, pl.Series) else pd.DataFrame
    return of(frame({"column": values}))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_timestamp_is_its_instant_in_any_unit_zone_and_container(unit):
    naive, zoned = MOMENTS.dt.as_unit(unit), ZONED.dt.as_unit(unit)
    polars = pl.Series(MOMENTS.dt.as_unit("ms" if unit == "s" else unit).to_numpy())
    forms = [
        naive,
        zoned,
        naive.astype(object),
        zoned.astype(object),
        zoned.astype("category"),
        pd.Series([moment.to_pydatetime() for moment in zoned], dtype=object),
        pd.Series(list(naive.to_numpy()), dtype=object),
        polars,
        polars.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    ]
    assert [of_column(form) for form in forms] == [of_column(MOMENTS)] * len(forms)
    assert of(zoned) == of(zoned.tolist()) == of(naive.to_numpy()) == of_column(MOMENTS)


def test_the_hour_that_a_clock_repeats_is_two_instants():
    first = datetime(2021, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Rome"))
    assert len(set(of([first, first.replace(fold=1)] * 3))) == 2


@pytest.mark.parametrize(
    "forms",
    [
        [MOMENTS.dt.date, MOMENTS.dt.floor("D"), pl.Series(list(MOMENTS.dt.date))],
        [UNUSUAL["decimal"], np.arange(N) / 10, pl.Series(list(UNUSUAL["decimal"]))],
        [UNUSUAL["time"], pl.Series(list(UNUSUAL["time"]))],
        [
            pd.Series([timedelta(seconds=i - 2) for i in range(N)], dtype=object),
            pd.Series(list(np.arange(-2, N - 2).astype("m8[s]")), dtype=object),
            pl.Series(np.arange(-2, N - 2).astype("m8[s]").astype("m8[ns]")),
            np.arange(-2, N - 2).astype("m8[s]"),
        ],
    ],
    ids=["date", "decimal", "time", "duration"],
)
def test_equal_values_hash_alike_in_any_dtype(forms):
    assert [of_column(form) for form in forms] == [of_column(forms[0])] * len(forms)


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_cell_is_hashed_from_its_own_value_and_no_pickle(name, monkeypatch):
    monkeypatch.delattr(joblib, "hash")
    column = UNUSUAL[name]
    hashes = of_column(column)
    assert len(set(hashes)) == N
    assert of_column(column.astype(object)) == hashes
    assert of_column(column.astype("category")) == hashes
    order = [4, 4, 0, 2, 2, 1]
    assert of_column(column.iloc[order]) == [hashes[row] for row in order]
    blank = of_column(np.full(N, np.nan))
    assert of_column(column.where(column.index > 0)) == blank[:1] + hashes[1:]


@dataclass(frozen=True)
class Patient:
    name: str
    age: int = field(compare=False)


def test_other_objects_are_hashed_from_their_content_once_each(monkeypatch):
    calls, real = [], joblib.hash
    monkeypatch.setattr(joblib, "hash", lambda item: calls.append(item) or real(item))
    patients = [Patient("a", 1), Patient("a", 2)] * 3
    hashes = of(patients)
    assert (len(calls), len(set(hashes))) == (2, 2)
    assert of(pickle.loads(pickle.dumps(patients))) == hashes


def test_extreme_values_have_a_hash():
    values = [10**400, 1, Decimal("sNaN"), date.max, datetime.min, timedelta.max]
    assert of(values)[1] == of(np.ones(N))[1]
    assert len(set(of(values))) == 5  # The two that no float holds count as missing.


@pytest.mark.parametrize("form", ["dok", "coo", "csc", "lil", "dia", "bsr"])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array])
def test_every_sparse_format_hashes_as_the_dense_array(container, form):
    X = container(NUMBERS).asformat(form)
    assert of(X) == row_hashes_0_2_0(X, Y).tolist() == of(NUMBERS)


@pytest.fixture(scope="module")
def stored():
    """Have release 0.2.0 take the fingerprints of the plain and the unusual rows."""
    code = (
        "import pickle, sys\n"
        "from p2l_sklearn._data.fingerprint import fingerprint, row_hashes\n"
        "tables, y = pickle.load(sys.stdin.buffer)\n"
        "print(*(fingerprint(row_hashes(X, y)) for X in tables))"
    )
    tables = pickle.dumps(([*PLAIN, pd.DataFrame(UNUSUAL)], Y))
    ahead = os.pathsep.join([str(RELEASE), os.environ.get("PYTHONPATH", "")])
    path = os.environ | {"PYTHONPATH": ahead.rstrip(os.pathsep)}
    command = [sys.executable, "-P", "-c", code]
    digests = subprocess.check_output(command, input=tables, env=path).decode().split()
    return list(zip(pickle.loads(tables)[0], digests, strict=True))


def test_numbers_and_text_have_the_fingerprints_of_0_2_0(stored):
    for X, digest in stored[:-1]:
        assert fingerprint(row_hashes(X, Y)) == digest
        assert fingerprint(row_hashes_0_2_0(X, Y)) == digest


def test_either_fingerprint_matches_its_own_rows_alone(stored):
    X, old = stored[-1]
    new = fingerprint(row_hashes(X, Y))
    assert new != old
    later = X.assign(zoned=ZONED + timedelta(seconds=1))
    for digest, hashes in (old, row_hashes_0_2_0), (new, row_hashes):
        assert fingerprint(hashes(X, Y)) == digest
        for others in (X, Y + 1), (X[::-1], Y), (later, Y):
            assert fingerprint(hashes(*others)) != digest


def test_the_hashes_of_unusual_values_are_part_of_the_format():
    digest = fingerprint(row_hashes(pd.DataFrame(UNUSUAL), Y))
    assert digest == "071c516b58ef0ea80988ea84419b6764"
