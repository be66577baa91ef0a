"""Reading ``by``: which subgroup each row is in, and which subgroups to report."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn._rows import is_missing, library
from p2l_sklearn.report.names import a_few, as_list, matched_by, plain


class Subgroups(NamedTuple):
    """The distinct values of ``by`` in their order, and each row's place among them."""

    names: list[Any]
    codes: Positions

    def among(self, rows: Positions) -> list[Any]:
        """Return the names that occur in these rows."""
        return [self.names[code] for code in np.unique(self.codes[rows])]

    def chosen(self, given: Any) -> list[Any]:
        """Return the user's list of subgroups, spelt as ``by`` spells them."""
        is_crossed = isinstance(self.names[0], tuple)
        is_one = is_crossed and isinstance(given, tuple)
        is_one = is_one and not any(isinstance(item, tuple | list) for item in given)
        spelt = {matched_by(name): name for name in self.names}
        spelt |= {name: name for name in self.names if isinstance(name, str)}
        asked = [plain(name) for name in ([given] if is_one else as_list(given))]
        names = [spelt.get(name, spelt.get(matched_by(name), name)) for name in asked]
        if None in names or set(names).isdisjoint(self.names):
            raise ValueError(
                f"None of subgroups=[{a_few(asked)}] occurs in by, or one is None. "
                f"Choose among {a_few(self.names)}."
            )
        return list(dict.fromkeys(names))

    def members(self, names: Sequence[Any], rows: Positions) -> dict[Any, Positions]:
        """Return, for each name, the places in ``rows`` that are in that subgroup."""
        codes = self.codes[rows]
        ends = np.cumsum(np.bincount(codes, minlength=len(self.names)))
        places = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        found = dict(zip(self.names, places, strict=True))
        return {name: found.get(name, rows[:0]) for name in names}


def read_subgroups(by: Any, count: int) -> Subgroups:
    """Read one value for each of ``count`` rows, or several columns to be crossed."""
    first, *others = (_one_column(column) for column in _columns(by, count))
    if not others:
        return first
    names, codes = [(name,) for name in first.names], first.codes
    for column in others:
        size = len(column.names)
        pairs, codes = np.unique(codes * size + column.codes, return_inverse=True)
        names = [(*names[pair // size], column.names[pair % size]) for pair in pairs]
    return Subgroups(names, codes)


def _columns(by: Any, count: int) -> list[Any]:
    if hasattr(by, "nlevels"):
        columns = [by.get_level_values(level) for level in range(by.nlevels)]
    elif library(by) == "pandas" and by.ndim == 2:
        columns = [column for _, column in by.items()]
    elif library(by) == "polars" and len(by.shape) == 2:
        columns = by.get_columns()
    elif isinstance(by, list | tuple) or library(by) in ("pandas", "polars"):
        columns = [by]
    else:
        array = np.asarray(by)
        columns = list(array.T) if array.ndim == 2 else [array] * (array.ndim == 1)
    if not columns or len(columns[0]) != count:
        found = f"{len(columns[0])} rows" if columns else "no column of values"
        raise ValueError(
            f"by has {found}, but X has {count} rows. Pass one value for each row, "
            "or a frame or tuples with one row for each, whose columns are crossed."
        )
    return columns


def _one_column(column: Any) -> Subgroups:
    values, codes = _distinct(column)
    missing = [code for code, value in enumerate(values) if _has_gap(value)]
    if len(rows := np.flatnonzero(np.isin(codes, [-1, *missing]))):
        raise ValueError(
            f"by is missing for {len(rows)} row(s), the first being row {rows[0]}. "
            "Give each a value, such as 'unknown'."
        )
    ordered = _in_order(values, getattr(column, "dtype", None))
    names = list(dict.fromkeys(map(plain, ordered)))
    places = {name: place for place, name in enumerate(names)}
    renumbered = np.array([places[plain(value)] for value in values], dtype=np.intp)
    return Subgroups(names, renumbered[codes])


def _distinct(column: Any) -> tuple[list[Any], Positions]:
    """Return the distinct values, and each row's place among them: -1 for a gap."""
    if library(column) == "pandas" and column.dtype != object:
        codes, values = column.factorize()
        return list(values), np.asarray(codes)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufmM":
        values, codes = np.unique(column, return_inverse=True)
        return list(values), codes
    items = column.tolist() if isinstance(column, np.ndarray) else column
    places: dict[Any, int] = {}
    hashable = (tuple(v) if isinstance(v, list | np.ndarray) else v for v in items)
    codes = [places.setdefault(value, len(places)) for value in hashable]
    return list(places), np.array(codes, dtype=np.intp)


def _has_gap(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_gap, value))
    return is_missing(value) or plain(value) is None  # NumPy's NaT becomes None.


def _in_order(values: list[Any], dtype: Any) -> list[Any]:
    """Sort values, by the order of their categories if they have one."""
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        places = {value: place for place, value in enumerate(dtype.categories)}
        return sorted(values, key=places.__getitem__)
    try:
        return sorted(values, key=_rank)
    except TypeError:
        if len({isinstance(value, str) for value in values}) > 1:
            raise ValueError(
                f"by mixes strings with other values: {a_few(map(plain, values))}. "
                "Use one type."
            ) from None
        return sorted(values, key=str)


def _rank(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_rank, value))
    return list(type(value)).index(value) if isinstance(value, Enum) else value
