"""A hash of each row, from its values alone, whatever its container and dtypes.

Numbers count at single precision, which forgives the last digits of a text file. Dates
and timestamps count as microseconds since 1970 in UTC, whatever their unit and zone.
Fingerprints are stored in certificates, so these hashes are part of their format.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from numbers import Real
from pickle import PicklingError
from typing import Any
from uuid import UUID

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._arrays import Array
from p2l_sklearn._rows import chunks, has_columns, is_a, is_frame, is_lazy, library

Hashes = NDArray[np.uint64]

MISSING = np.uint64(0x7FC00000)  # The bits of a single-precision NaN.
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


def row_hashes(X: Any, y: Array) -> Hashes:
    """Return 64 bits for each row and its target."""
    return joined([of_rows(X), of_rows(y)])


def fingerprint(hashes: Hashes) -> str:
    """Digest the rows and their order."""
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()[:32]


def labels_fingerprint(y: Array) -> str:
    return fingerprint(of_rows(y))


def are_equal(first: Any, second: Any) -> bool:
    return np.array_equal(of_rows(first), of_rows(second))


def cells_of(X: Any, most: int) -> Hashes:
    """Return a hash for each cell of a few rows, in at most so many columns."""
    if sparse.issparse(X):
        fullest = np.argsort(np.diff(X.tocsc().indptr))[-most:]
        cells = cell_hashes(X[:, fullest].toarray())
    elif isinstance(X, Mapping):
        cells = np.hstack([cells_of(part, most) for part in X.values()])
    elif is_frame(X):
        cells = np.column_stack(list(_of_columns(X)))
    elif is_lazy(X):  # Each row is thinned as it is read.
        thinned = (c[:: 1 + len(c) // most].copy() for c in map(_all_cells, X))
        cells = np.array(list(zip_longest(*thinned, fillvalue=0)), np.uint64).T
    elif has_columns(X):
        cells = cell_hashes(_as_array(X)).reshape(len(X), -1)
    else:  # A text counts as its words, and any row is cut into four parts.
        rows = [row.split() if isinstance(row, str) else row for row in X]
        rows = [list(row) if _is_sequence(row) else [row] for row in rows]
        cells = np.array([_of_objects([r[i::4] for r in rows]) for i in range(4)]).T
    return cells[:, :: 1 + cells.shape[1] // (most + 1)]


def _all_cells(row: Any, opens: bool = True) -> Hashes:
    """Hash each cell of one row. With ``opens``, a dict's and a text's parts too."""
    if opens and isinstance(row, Mapping | str):
        row = np.array(row.split()) if isinstance(row, str) else list(row.values())
    if isinstance(row, list | tuple) and len(row):
        return np.concatenate([_all_cells(part, opens) for part in row])
    is_array = _is_sequence(row)
    return cell_hashes(_as_array(row).ravel()) if is_array else _of_objects([row])


def joined(parts: Iterable[Hashes]) -> Hashes:
    return combine(np.column_stack([scramble(part) for part in parts]))


def of_rows(X: Any) -> Hashes:
    if sparse.issparse(X):  # First, as a DOK matrix is a Mapping too.
        X = X.tocsr(copy=True)
        X.sum_duplicates()
        sums = np.cumsum(cell_hashes(X.data) * keys(X.shape[1])[X.indices])
        return np.asarray(np.diff(np.append(np.uint64(0), sums).take(X.indptr)))
    if isinstance(X, Mapping):
        return joined(of_rows(X[key]) for key in sorted(X, key=str))
    if is_frame(X):
        terms = map(np.multiply, keys(X.shape[1]), _of_columns(X))
        return sum(terms, np.zeros(len(X), dtype=np.uint64))
    if is_lazy(X):
        return np.array([combine(_all_cells(row, False)[None])[0] for row in X])
    if isinstance(X, list | tuple):
        if not any(map(_is_sequence, X)):  # Such as a list of documents.
            return combine(_of_objects(list(X))[:, None])
        return np.array([_of_sequence(r if _is_sequence(r) else [r]) for r in X])
    if library(X) in ("pandas", "polars"):
        return combine(_of_series(X).reshape(len(X), -1))
    array = _as_array(X)
    parts = [array[rows[0] : rows[-1] + 1] for rows in chunks(array, np.arange(len(X)))]
    return np.concatenate([combine(cell_hashes(p).reshape(len(p), -1)) for p in parts])


def _of_columns(frame: Any) -> Iterator[Hashes]:
    is_pandas = library(frame) == "pandas"
    for j in range(frame.shape[1]):
        cells = _of_series(frame.iloc[:, j] if is_pandas else frame.to_series(j))
        # A polars column can hold an array or a struct in each row.
        is_flat = cells.ndim == 1
        yield cells if is_flat else scramble(combine(cells.reshape(len(cells), -1)))


def _of_series(series: Any) -> Hashes:
    """Hash a column, and avoid the dtypes for which NumPy gets an object per cell."""
    dtype = series.dtype
    if library(series) == "polars":
        series = series.cast(float) if dtype.is_decimal() else series
    elif getattr(dtype, "tz", None) is not None:
        series = series.to_numpy(dtype="datetime64[us]")  # In UTC.
    elif dtype.name.startswith(("category", "interval", "period")):
        codes, distinct = series.factorize()
        # A missing value has the code -1, which reads the entry appended here.
        return np.asarray(np.append(cell_hashes(np.asarray(distinct)), MISSING)[codes])
    return cell_hashes(np.asarray(series))


def cell_hashes(values: Array) -> Hashes:
    """Return 64 bits for each entry. Zero gives zero, as a sparse matrix needs."""
    if values.dtype.kind in "mM":
        counts = values.astype(f"{values.dtype.kind}8[us]").astype(np.uint64)
        return np.where(np.isnat(values), MISSING, counts)
    if values.dtype.kind in "biuf":
        with np.errstate(over="ignore", invalid="ignore"):
            singles = np.add(values, 0, dtype=np.float32, casting="unsafe")  # No -0.
        singles[np.isnan(singles)] = np.nan
        return np.asarray(singles.view(np.uint32), dtype=np.uint64)
    return _of_objects(values.ravel().tolist()).reshape(values.shape)


def _of_objects(items: list[Any]) -> Hashes:
    """Hash Python objects, taking all of one type together."""
    if len(kinds := set(map(type, items))) == 1:
        return _of_one_type(kinds.pop(), items)
    hashes = np.empty(len(items), dtype=np.uint64)
    for kind in kinds:
        own = [position for position, item in enumerate(items) if type(item) is kind]
        hashes[own] = _of_one_type(kind, [items[position] for position in own])
    return hashes


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray) or library(item) == "torch"


def _of_sequence(item: Any) -> np.uint64:
    """Hash a list, an array or a tensor as one row of a matrix is hashed."""
    is_listed = isinstance(item, list | tuple)
    cells = _of_objects(list(item)) if is_listed else _all_cells(item)
    return np.uint64(combine(cells[None])[0])


def _as_array(values: Any) -> Array:
    """Convert to NumPy, from a tensor on any device too."""
    is_tensor = library(values) == "torch"
    return np.asarray(values.detach().cpu().float() if is_tensor else values)


def _of_one_type(kind: type, items: list[Any]) -> Hashes:
    # The order matters: NaT is a datetime, a datetime is a date, and NumPy's
    # timedelta is an integer. Types of pandas go by name, as it may not be installed.
    if items[0] is None or kind.__name__ in ("NAType", "NaTType"):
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
    if issubclass(kind, str | time | UUID) or is_a(items[0], "pandas", "Period"):
        return _once_each(list(map(str, items)), of_text)
    if issubclass(kind, bytes | complex):
        return _once_each(list(map(repr, items)), of_text)
    if is_a(items[0], "pandas", "Interval"):
        parts = [(item.left, item.right, item.closed) for item in items]
        return scramble(combine(cell_hashes(np.array(parts, dtype=object))))
    if _is_sequence(items[0]):
        return scramble(np.array(list(map(_of_sequence, items)), dtype=np.uint64))
    if issubclass(kind, Mapping):
        return _of_objects([sorted(m.items(), key=lambda p: str(p[0])) for m in items])
    # By identity, as objects that compare equal may still differ in content.
    by_id = {id(item): item for item in items}
    return _once_each(list(map(id, items)), lambda key: of_unknown(by_id[key]))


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
    return ((item.days * 86_400 + item.seconds) * 10**6 + item.microseconds) % 2**64


def of_unknown(item: Any) -> int:
    """Hash an object of a type whose value only its pickle shows."""
    try:
        return of_text(joblib.hash(item))
    except (PicklingError, TypeError, AttributeError):  # Its content can't be read.
        return of_text(type(item).__name__)


def of_text(text: str) -> int:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8])


def combine(cells: Hashes) -> Hashes:
    """Sum each row's cells with a weight for each column. Zeros add nothing."""
    return cells @ keys(cells.shape[1])


def keys(count: int) -> Hashes:
    """Return the columns' weights. They are odd, so a product loses no bits."""
    return scramble(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def scramble(values: Hashes) -> Hashes:
    """Mix each value's bits, so that sums of sums don't cancel."""
    for _ in range(3):
        values = (values ^ (values >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return values
