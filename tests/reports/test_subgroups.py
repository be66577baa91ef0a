"""``by``, in the forms in which people have their subgroups."""

from datetime import date, datetime, timedelta
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pytest

from p2l_sklearn import certified_report
from tests.reports.support import BY, X, fitted, through_json, y

MODEL = fitted(pick_budget=5)
AGE = np.arange(600) % 3
PAIRS = list(zip(BY.tolist(), AGE.tolist(), strict=True))
DAYS = np.datetime64("2024-02-28") + AGE


class Size(Enum):
    SMALL = 0
    MEDIUM = 1
    LARGE = 2


def risks(by, **options):
    report = certified_report(MODEL, X, y, metrics="risk", by=by, **options)
    assert through_json(report) == report
    return report


def bounds(report):
    return [claim.bound for claim in report.claims]


@pytest.mark.parametrize(
    "by",
    [
        pd.DataFrame({"level": BY, "age": AGE}),
        pl.DataFrame({"level": BY, "age": AGE}),
        pd.MultiIndex.from_arrays([BY, AGE]),
        pd.Series(PAIRS),
        PAIRS,
        [list(pair) for pair in PAIRS],
        np.array(PAIRS, dtype=object),
    ],
)
def test_columns_are_crossed(by):
    report = risks(by)
    assert [claim.subgroup for claim in report.claims] == [None, *sorted(set(PAIRS))]
    assert bounds(report) == bounds(risks([f"{a} {b}" for a, b in PAIRS]))
    assert report.bound("risk", subgroup=("low", np.int64(2))) == bounds(report)[-1]
    assert "low, 2" in str(report)
    assert risks(by, subgroups=("low", 2)) == risks(by, subgroups=[["low", 2]])


@pytest.mark.parametrize(
    "by",
    [pd.Series(list(zip(BY))), list(zip(BY)), pd.DataFrame({"level": BY}), BY[:, None]],
)
def test_one_column_is_its_values(by):
    assert risks(by) == risks(BY)
    assert risks(by).bound("risk", subgroup=("low",)) == bounds(risks(BY))[2]


@pytest.mark.parametrize(
    ("by", "kept"),
    [
        (DAYS, date(2024, 2, 29)),
        (DAYS.tolist(), date(2024, 2, 29)),
        (DAYS.astype("datetime64[ns]"), datetime(2024, 2, 29)),
        (pd.Series(DAYS.astype("datetime64[ns]")), datetime(2024, 2, 29)),
        (pl.Series(DAYS), date(2024, 2, 29)),
    ],
)
def test_dates_stay_dates(by, kept):
    report = risks(by)
    assert report.claims[2].subgroup == kept
    assert "2024-02-29  " in str(report)
    for day in (kept, "2024-02-29", pd.Timestamp(kept), np.datetime64(kept, "ns")):
        assert report.bound("risk", subgroup=day) == bounds(risks(AGE))[2]
        assert risks(by, subgroups=[day]).claims[1].n_rows == report.claims[2].n_rows


def test_zones_and_durations():
    moments = pd.Series(DAYS).dt.tz_localize("Europe/Rome")
    assert risks(moments).claims[2].subgroup == moments[1]
    waits = (DAYS - DAYS[0]).astype("timedelta64[ns]")
    assert risks(waits).claims[2].subgroup == timedelta(days=1)


@pytest.mark.parametrize(
    "by",
    [
        pd.Categorical.from_codes(AGE, ["young", "middle", "old"], ordered=True),
        pd.cut(pd.Series(AGE * 5), [-1, 2, 9, 100]),
        pl.Series(
            np.array(["young", "middle", "old"])[AGE],
            dtype=pl.Enum(["young", "middle", "old"]),
        ),
        [Size(code) for code in AGE],
        pd.Series([Size(code) for code in AGE]),
    ],
)
def test_categories_keep_their_order(by):
    report = risks(by)
    assert bounds(report) == bounds(risks(AGE))
    assert report.bound("risk", subgroup=by[2]) == bounds(report)[3]
    assert bounds(risks(by, subgroups={by[2]})) == bounds(risks(AGE, subgroups=2))


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        (np.where(AGE == 2, np.nan, AGE), {}, "missing for 200 row.*row 2"),
        (pd.Series(BY).mask(AGE == 1), {}, "missing for 200 row.*row 1"),
        (np.where(AGE == 1, np.datetime64("NaT"), DAYS), {}, "missing for 200"),
        ([("a", None)] * 600, {}, "missing for 600"),
        ([1, "1"] * 300, {}, "mixes strings"),
        ("sex", {}, "no column of values"),
        (AGE, {"subgroups": ["0"]}, "Choose among 0, 1, 2"),
    ],
)
def test_bad_subgroups(by, options, message):
    with pytest.raises(ValueError, match=message):
        risks(by, **options)
