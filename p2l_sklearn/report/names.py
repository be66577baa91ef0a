"""Users' labels and subgroups, as a report keeps, matches, prints and stores them."""

import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

import numpy as np

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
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
    if isinstance(name, str) and _DATE.match(name):
        with suppress(ValueError):
            return datetime.fromisoformat(name)
    return datetime.combine(name, time()) if type(name) is date else name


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
    """Undo :func:`to_json`."""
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
