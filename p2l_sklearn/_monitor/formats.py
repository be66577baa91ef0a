"""A monitor's state as a JSON-ready dict."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from p2l_sklearn.certificate import check_fields, check_version, checksum
from p2l_sklearn.report.report import Report

FORMAT_VERSION = 1

_TYPES = {
    "alpha": float,
    "model": str,
    "report": dict | None,
    "n_rows": int,
    "states": list,
    "checksum": str,
}


class Stored(NamedTuple):
    """The fields of a record."""

    alpha: float
    model: str  # Its digest.
    report: Report | None
    n_rows: int
    states: list[dict[str, Any]]  # One for each bound that is watched.


def write(stored: Stored) -> dict[str, Any]:
    """Return a record in the current format."""
    report = stored.report and stored.report.to_dict()
    record = {"format_version": FORMAT_VERSION, **stored._asdict(), "report": report}
    return record | {"checksum": _checksum(record)}


def read(record: Mapping[str, Any]) -> Stored:
    """Return a record's fields, unless it was changed."""
    if isinstance(record, Mapping) and "states" not in record:
        raise ValueError("The record is not a monitor's. Pass one from its to_dict.")
    check_version(record, (FORMAT_VERSION,))
    check_fields(record, _TYPES)
    if record["checksum"] != _checksum(record):
        raise ValueError("The record was changed after the export. Use the original.")
    stored = Stored(*(record[name] for name in Stored._fields))
    return stored._replace(
        report=record["report"] and Report.from_dict(record["report"])
    )


def _checksum(record: Mapping[str, Any]) -> str:
    return checksum([record[name] for name in Stored._fields])
