"""Users' labels and subgroups, as a report reads, matches, prints and stores them."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

import numpy as np

from p2l_sklearn._arrays import Positions
from p2l_sklearn._rows import check_aligned, is_frame, is_missing, library, n_rows

_MOST_LISTED = 8


def plain(value: Any) -> Any:
    """Return a name as a number, text, date, duration or tuple of those."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        # NumPy gives an integer for a unit finer than Python's microsecond.
        is_too_fine = isinstance(value.item(), int)
        value = value.astype(f"{value.dtype.kind}8[us]") if is_too_fine else value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Enum):
        return value.value if isinstance(value, str | int) else str(value)
    if isinstance(value, tuple | list):
        return plain(value[0]) if len(value) == 1 else tuple(map(plain, value))
    if isinstance(value, datetime):  # Also drops pandas' subclass and named zones.
        return datetime.fromisoformat(value.isoformat())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    return value if isinstance(value, str | int | float | date | None) else str(value)


def matched_by(value: Any) -> Any:
    """Return a key that is equal for all the ways of writing one name."""
    name = plain(value)
    if isinstance(name, tuple):
        return tuple(map(matched_by, name))
    if isinstance(name, str) and re.match(r"\d{4}-\d\d-\d\d", name):
        with suppress(ValueError):
            return datetime.fromisoformat(name)
    return datetime.combine(name, time()) if type(name) is date else name


def spelt_as(known: Sequence[Any], names: Iterable[Any]) -> list[Any]:
    """Write each name as it is written among the known ones, if it is there."""
    spelt = {matched_by(name): name for name in known} | {name: name for name in known}
    return [spelt.get(name, spelt.get(matched_by(name), name)) for name in names]


def as_list(given: Any) -> list[Any]:
    """Return the items of any collection, or a lone value as a list of one."""
    if isinstance(given, Set) and not hasattr(given, "mapping"):  # Keys keep an order.
        return sorted(given, key=str)
    is_one = isinstance(given, str | bytes | Enum) or getattr(given, "ndim", 1) == 0
    return list(given) if isinstance(given, Iterable) and not is_one else [given]


def shown(name: Any) -> str:
    """Write a name for a table, on one line."""
    if isinstance(name, tuple):
        return ", ".join(map(shown, name))
    if isinstance(name, datetime) and name == datetime.combine(name.date(), time()):
        return str(name.date())
    text = "" if name is None else str(name)
    return text if text.isprintable() else repr(text)[1:-1]


def quoted(name: Any) -> str:
    """Write a name within a sentence."""
    if isinstance(name, tuple):
        return f"({', '.join(map(quoted, name))})"
    return repr(name) if isinstance(name, str) else shown(name)


def a_few(names: Iterable[Any]) -> str:
    """List some of the names, for an error message."""
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(quoted(name)[:60] or "None" for name in distinct[:_MOST_LISTED])
    rest = len(distinct) - _MOST_LISTED
    return listed + (f" and {rest} more" if rest > 0 else "")


def to_json(value: Any) -> Any:
    """Write plain names, and tuples and dicts of them, as JSON can hold them."""
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, date):
        return {"$datetime" if type(value) is datetime else "$date": value.isoformat()}
    if isinstance(value, timedelta):
        return {"$duration": [value.days, value.seconds, value.microseconds]}
    return value


def from_json(value: Any) -> Any:
    match value:
        case list():
            return tuple(from_json(item) for item in value)
        case {"$datetime": text}:
            return datetime.fromisoformat(text)
        case {"$date": text}:
            return date.fromisoformat(text)
        case {"$duration": parts}:
            return timedelta(*parts)
        case dict():
            return {key: from_json(item) for key, item in value.items()}
    return value


def read_subgroups(by: Any, X: Any, rows: Positions) -> dict[Any, Positions]:
    """Return each value of ``by``, in order, with its places in ``rows``."""
    check_aligned("by", by, X)
    if hasattr(by, "nlevels"):
        columns = [by.get_level_values(level) for level in range(by.nlevels)]
    elif is_frame(by):
        columns = [c for _, c in by.items()] if library(by) == "pandas" else list(by)
    elif isinstance(by, list | tuple) or library(by) in ("pandas", "polars"):
        columns = [by]
    else:
        array = np.asarray(by)
        columns = list(array.T) if array.ndim == 2 else [array] * (array.ndim == 1)
    if not columns or len(columns[0]) != n_rows(X):
        found = f"{len(columns[0])} rows" if columns else "no column of values"
        raise ValueError(
            f"by has {found}, but X has {n_rows(X)} rows. Pass one value for each row, "
            "or a frame or tuples with one row for each, whose columns are crossed."
        )
    (names, codes), *others = map(_names_and_codes, columns)
    names = [(name,) for name in names] if others else names
    for more, own in others:
        pairs, codes = np.unique(codes * len(more) + own, return_inverse=True)
        names = [(*names[pair // len(more)], more[pair % len(more)]) for pair in pairs]
    codes = codes.astype(np.min_scalar_type(len(names)))[rows]  # Small ones sort fast.
    ends = np.cumsum(np.bincount(codes, minlength=len(names)))
    places = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    return dict(zip(names, places, strict=True))


def _names_and_codes(column: Any) -> tuple[list[Any], Positions]:
    if library(column) == "pandas" and column.dtype != object:
        codes, distinct = column.factorize()  # A gap gets the code -1.
    elif isinstance(column, np.ndarray) and column.dtype.kind in "biufmM":
        distinct, codes = np.unique(column, return_inverse=True)
    else:
        items = column.tolist() if isinstance(column, np.ndarray) else column
        distinct = dict[Any, int]()
        hashable = (tuple(v) if isinstance(v, list | np.ndarray) else v for v in items)
        codes = np.array([distinct.setdefault(v, len(distinct)) for v in hashable])
    values = list(distinct)
    missing = [code for code, value in enumerate(values) if _has_gap(value)]
    if len(rows := np.flatnonzero(np.isin(codes, [-1, *missing]))):
        raise ValueError(
            f"by is missing for {len(rows)} row(s), the first being row {rows[0]}. "
            "Give each a value, such as 'unknown'."
        )
    ordered = map(plain, _in_order(values, getattr(column, "dtype", None)))
    places = {name: place for place, name in enumerate(dict.fromkeys(ordered))}
    return list(places), np.array([places[plain(value)] for value in values])[codes]


def _has_gap(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_gap, value))
    return is_missing(value) or plain(value) is None  # NumPy's NaT becomes None.


def _in_order(values: list[Any], dtype: Any) -> list[Any]:
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        places = {value: place for place, value in enumerate(dtype.categories)}
        return sorted(values, key=places.__getitem__)
    try:
        return sorted(values, key=_rank)
    except TypeError:
        if len({isinstance(value, str) for value in values}) > 1:
            mixed = f"by mixes strings with other values: {a_few(map(plain, values))}."
            raise ValueError(f"{mixed} Use one type.") from None
        return sorted(values, key=str)


def _rank(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_rank, value))
    return list(type(value)).index(value) if isinstance(value, Enum) else value
