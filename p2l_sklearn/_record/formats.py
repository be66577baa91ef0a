"""Certificates as JSON-ready dicts, in each format that a release has written."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar, get_type_hints

from p2l_sklearn._record.consistency import require
from p2l_sklearn._record.record import Record
from p2l_sklearn._record.wording import rounded_up

R = TypeVar("R", bound=Record)

FORMAT_VERSION = 3
LARGEST_COUNT = 10**9  # Checking a bound takes time in proportion to √k.

_ADDED_IN_2 = ("caveats", "fingerprint", "pick_budget", "target_class", "unit")
_ADDED_IN_3 = ("budget_table", "n_trained")
_ABSENT = {1: ("checksum", *_ADDED_IN_2, *_ADDED_IN_3), 2: _ADDED_IN_3, 3: ()}
# Recomputing the bounds does not check these fields, so a checksum covers them, in
# this order.
_SUMMED_IN_2 = ("failure", "region", "region_threshold", "stop_reason", *_ADDED_IN_2)
_SUMMED = {2: _SUMMED_IN_2, 3: (*_SUMMED_IN_2, *_ADDED_IN_3)}


def write(record: Record) -> dict[str, Any]:
    """Return the record in the current format."""
    facts = asdict(record) | {"caveats": list(record.caveats)}
    digest = _checksum(facts, FORMAT_VERSION)
    return {"format_version": FORMAT_VERSION, **facts, "checksum": digest}


def read(stored: Mapping[str, Any], cls: type[R]) -> R:
    """Rebuild a record, and refuse it if it disagrees with itself."""
    check_version(stored, tuple(_ABSENT))
    version = stored["format_version"]
    types = get_type_hints(Record)
    types |= {"versions": dict, "caveats": list | tuple, "checksum": str}
    types = {name: types[name] for name in types if name not in _ABSENT[version]}
    check_fields(stored, types)
    for name in ("n_samples", "n_candidates"):
        require(stored[name] <= LARGEST_COUNT, f"{name} is above the limit of 10⁹")
    facts = {f.name: stored[f.name] for f in fields(cls) if f.init and f.name in types}
    record = cls(**with_budget_table(facts))
    for name in ("risk_bound", "miscoverage_bound", "bound", "n_trained"):
        if name in types:
            check_agreement(name, stored[name], getattr(record, name))
    if version == 1:
        _check_format_1(record)
    else:
        require(
            stored["checksum"] == _checksum(stored, version),
            f"one of {', '.join(_SUMMED[version])} was changed after the export",
        )
    return record


def with_budget_table(facts: dict[str, Any]) -> dict[str, Any]:
    """Complete stored fields. A budget bound that names no table is from the grid."""
    is_budget = facts["bound"] == "budget"
    return {"budget_table": "grid-budget"} | facts if is_budget else facts


def check_version(stored: object, known: tuple[int, ...]) -> None:
    """Refuse anything but a dict in a known format."""
    if not isinstance(stored, Mapping):
        raise ValueError(
            f"The record is a {type(stored).__name__}, not a dict. "
            "Pass the result of json.loads."
        )
    check_fields(stored, {"format_version": object})
    if stored["format_version"] not in known:
        raise ValueError(
            f"The record has the unknown format_version {stored['format_version']!r}; "
            f"this release reads up to version {known[-1]}. Upgrade p2l_sklearn."
        )


def check_fields(stored: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    """Refuse a record that lacks a field, or has one of the wrong type."""
    if missing := sorted(types.keys() - stored.keys()):
        raise ValueError(f"The record lacks the fields {missing}. Export it again.")
    for name, kind in types.items():
        value = stored[name]
        # Some JSON writers store 1.0 as 1.
        fits = isinstance(value, kind) or (type(value) is int and isinstance(0.0, kind))
        require(fits, f"{name}={value!r} has the wrong type")


def check_agreement(name: str, stored: Any, computed: Any) -> None:
    """Refuse a stored figure that the other fields don't give."""
    are_numbers = isinstance(computed, float) and isinstance(stored, int | float)
    if not (math.isclose(stored, computed) if are_numbers else stored == computed):
        raise ValueError(
            f"The record disagrees with itself: it has {name}={stored!r}, but its "
            f"other fields give {computed!r}. Export it again from the model."
        )


def checksum(values: Any) -> str:
    """Digest JSON values, with numbers to the nine digits that any writer keeps."""

    def short(number: str) -> str:
        return f"{float(number) + 0:.9g}"

    rounded = json.loads(json.dumps(values), parse_float=short, parse_int=short)
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()[:16]


def _checksum(facts: Mapping[str, Any], version: int) -> str:
    return checksum([facts[name] for name in _SUMMED[version]])


def _check_format_1(record: Record) -> None:
    """With no checksum, compare a half-width with the number that ends ``failure``."""
    half_width = record.region_threshold
    if record.region != "interval" or half_width is None:
        return
    named = record.failure.rpartition(" ")[2]
    if record.target_risk is None:
        agrees = named == rounded_up(half_width)
    else:
        # The half-width is at most the threshold if the target is met, and at least
        # the threshold if not. ``failure`` gives that rounded up to four digits.
        is_within = float(rounded_up(half_width)) <= float(named)
        is_beyond = half_width >= float(named) * 0.999
        agrees = is_within if record.last_pick_passes else is_beyond
    require(agrees, "region_threshold is not the threshold that failure names")
