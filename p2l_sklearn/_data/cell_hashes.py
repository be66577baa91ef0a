"""A hash of each cell of an array, from its value and whatever its dtype.

Numbers count at single precision, which forgives the last digits of a text file. Dates
and timestamps count as microseconds since 1970 in UTC, whatever their unit and zone.
Fingerprints are stored in certificates, so these hashes are part of their format.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from pickle import PicklingError
from typing import Any
from uuid import UUID

import joblib
import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.mixing import Hashes, combine, of_text, scramble
from p2l_sklearn._data.rows import library

MISSING = np.uint64(0x7FC00000)  # The bits of a single-precision NaN.
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)


def cell_hashes(values: NDArray[Any]) -> Hashes:
    """Return 64 bits for each entry. Zero gives zero, as a sparse matrix needs."""
    if values.dtype.kind in "mM":
        counts = values.astype(f"{values.dtype.kind}8[us]").astype(np.uint64)
        return np.where(np.isnat(values), MISSING, counts)
    if values.dtype.kind in "biuf":
        with np.errstate(over="ignore", invalid="ignore"):
            singles = np.add(values, 0, dtype=np.float32, casting="unsafe")  # No -0.
        singles[np.isnan(singles)] = np.nan
        return np.asarray(singles.view(np.uint32), dtype=np.uint64)
    return of_objects(values.ravel().tolist()).reshape(values.shape)


def of_objects(items: list[Any]) -> Hashes:
    """Hash Python objects, taking all of one type together."""
    kinds = set(map(type, items))
    if len(kinds) == 1:
        return _of_one_type(kinds.pop(), items)
    positions: dict[type, list[int]] = {kind: [] for kind in kinds}
    for position, item in enumerate(items):
        positions[type(item)].append(position)
    hashes = np.empty(len(items), dtype=np.uint64)
    for kind, own in positions.items():
        hashes[own] = _of_one_type(kind, [items[position] for position in own])
    return hashes


def is_sequence(item: Any) -> bool:
    """Tell whether an item holds several cells."""
    return isinstance(item, list | tuple | np.ndarray) or library(item) == "torch"


def of_sequence(item: Any) -> np.uint64:
    """Hash a list, an array or a tensor as one row of a matrix is hashed."""
    if isinstance(item, list | tuple):
        cells = of_objects(list(item))
    else:
        cells = cell_hashes(as_array(item).ravel())
    return np.uint64(combine(cells[None])[0])


def as_array(values: Any) -> NDArray[Any]:
    """Convert to NumPy, from a tensor on any device too."""
    is_tensor = library(values) == "torch"
    return np.asarray(values.detach().cpu().float() if is_tensor else values)


def _of_one_type(kind: type, items: list[Any]) -> Hashes:
    # The order matters: NaT is a datetime, a datetime is a date, and NumPy's
    # timedelta is an integer. Types of pandas go by name, as it may not be installed.
    name = kind.__name__
    if items[0] is None or name in ("NAType", "NaTType"):
        return np.full(len(items), MISSING)
    if issubclass(kind, np.datetime64 | np.timedelta64):
        return cell_hashes(np.array(items, dtype=f"{items[0].dtype.kind}8[us]"))
    if issubclass(kind, Real | np.bool_ | Decimal):
        return _of_numbers(items)
    if issubclass(kind, datetime | timedelta):
        return np.fromiter(map(_microseconds, items), np.uint64, len(items))
    if issubclass(kind, date):
        days = np.array(list(map(date.toordinal, items))) - _EPOCH.toordinal()
        return cell_hashes(days.astype("M8[D]"))
    if issubclass(kind, str | time | UUID):
        return _once_each(list(map(str, items)), of_text)
    if issubclass(kind, bytes | complex):
        return _once_each(list(map(repr, items)), of_text)
    if library(items[0]) == "pandas" and name == "Period":
        return _once_each(items, lambda period: of_text(str(period)))
    if library(items[0]) == "pandas" and name == "Interval":
        parts = [(item.left, item.right, item.closed) for item in items]
        return scramble(combine(cell_hashes(np.array(parts, dtype=object))))
    if is_sequence(items[0]):
        return scramble(np.array(list(map(of_sequence, items)), dtype=np.uint64))
    if issubclass(kind, Mapping):
        return of_objects([sorted(m.items(), key=lambda p: str(p[0])) for m in items])
    # By identity, as objects that compare equal may still differ in content.
    by_id = {id(item): item for item in items}
    return _once_each(list(map(id, items)), lambda key: _of_unknown(by_id[key]))


def _once_each(items: list[Any], function: Callable[[Any], int]) -> Hashes:
    hashes = {item: function(item) for item in set(items)}
    return np.fromiter(map(hashes.__getitem__, items), np.uint64, len(items))


def _of_numbers(items: list[Any]) -> Hashes:
    try:
        return cell_hashes(np.fromiter(map(float, items), float, len(items)))
    except (OverflowError, ValueError):  # Such as an integer beyond the floats' range.
        if len(items) == 1:
            return np.full(1, MISSING)
        return np.concatenate([_of_numbers([item]) for item in items])


def _microseconds(item: datetime | timedelta) -> int:
    if isinstance(item, datetime):
        epoch = _EPOCH if item.utcoffset() is None else _UTC_EPOCH
        item = datetime.__sub__(item, epoch)  # Faster than pandas' own subtraction.
    seconds = item.days * 86_400 + item.seconds
    return (seconds * 10**6 + item.microseconds) % 2**64


def _of_unknown(item: Any) -> int:
    """Hash an object of a type whose value only its pickle shows."""
    try:
        return of_text(joblib.hash(item))
    except (PicklingError, TypeError, AttributeError):  # Its content can't be read.
        return of_text(type(item).__name__)
