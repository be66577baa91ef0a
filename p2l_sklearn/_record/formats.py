"""Certificates as JSON-ready dicts, in each format that a release has written."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar, get_type_hints

from p2l_sklearn._record.consistency import require
from p2l_sklearn._record.record import Record
from p2l_sklearn._record.wording import rounded_up

R = TypeVar("R", bound=Record)

FORMAT_VERSION = 1


def write(record: Record) -> dict[str, Any]:
    """Return the record in the current format."""
    return {"format_version": FORMAT_VERSION, **asdict(record)}


def read(stored: Mapping[str, Any], cls: type[R]) -> R:
    """Rebuild a record, and refuse it if its stored figures don't follow."""
    _check_fields(stored)
    record = cls(**{f.name: stored[f.name] for f in fields(cls) if f.init})
    for name in ("risk_bound", "miscoverage_bound", "bound"):
        if not _agree(stored[name], getattr(record, name)):
            raise ValueError(
                f"The record disagrees with itself: it has {name}={stored[name]!r}, "
                f"but its other fields give {getattr(record, name)!r}. "
                "Export it again from the model."
            )
    _check_format_1(record)
    return record


def _check_format_1(record: Record) -> None:
    """In format 1, the words of ``failure`` are the only other copy of a width."""
    if record.region == "interval" and record.target_risk is None:
        require(
            record.region_threshold is None
            or record.failure.endswith(f" {rounded_up(record.region_threshold)}"),
            "region_threshold is not the threshold that failure names",
        )


def _check_fields(stored: object) -> None:
    if not isinstance(stored, Mapping):
        raise ValueError(
            f"The record is a {type(stored).__name__}, not a dict. "
            "Pass the result of json.loads."
        )
    if "format_version" in stored and stored["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"The record has the unknown format_version {stored['format_version']!r}; "
            f"this release reads version {FORMAT_VERSION}. Upgrade p2l_sklearn."
        )
    types = {**get_type_hints(Record), "versions": dict, "format_version": int}
    if missing := sorted(types.keys() - stored.keys()):
        raise ValueError(f"The record lacks the fields {missing}. Export it again.")
    for name, kind in types.items():
        value = stored[name]
        # Some JSON writers store 1.0 as 1.
        as_float = float(value) if type(value) is int else value
        require(
            isinstance(value, kind) or isinstance(as_float, kind),
            f"{name}={value!r} has the wrong type",
        )


def _agree(stored: Any, computed: Any) -> bool:
    if isinstance(computed, float) and stored is not None:
        return math.isclose(stored, computed, rel_tol=1e-9)
    return bool(stored == computed)
