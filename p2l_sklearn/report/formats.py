"""Reports as JSON-ready dicts, in each format that a release has written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from p2l_sklearn.certificate import (
    LARGEST_COUNT,
    Certificate,
    check_agreement,
    check_fields,
    check_version,
    checksum,
    require,
)
from p2l_sklearn.report import format_1
from p2l_sklearn.report.claim import CertifiedClaim
from p2l_sklearn.report.context import Context
from p2l_sklearn.report.events import Classes, Event
from p2l_sklearn.report.evidence import Evidence
from p2l_sklearn.report.names import from_json, to_json

FORMAT_VERSION = 2

_RECOMPUTED = ("bound", "risk_bound", "miscoverage_bound")


def write(
    claims: Sequence[CertifiedClaim],
    delta: float,
    certificate: Certificate,
    context: Context | None,
) -> dict[str, Any]:
    """Return a report's fields as a record in the current format."""
    record = {
        "format_version": FORMAT_VERSION,
        "delta": delta,
        "certificate": certificate.to_dict(),
        "context": context and _plain_fields(context),
        "claims": [_write_claim(claim) for claim in claims],
    }
    return record | {"checksum": _checksum(record)}


def read(
    record: Mapping[str, Any],
) -> tuple[tuple[CertifiedClaim, ...], float, Certificate, Context | None]:
    """Return a report's fields, unless the record disagrees with itself."""
    check_version(record, (1, FORMAT_VERSION))
    is_first = record["format_version"] == 1
    types = {"delta": float, "certificate": dict, "claims": list, "checksum": str}
    check_fields(record, types if is_first else types | {"context": dict | None})
    certificate = Certificate.from_dict(record["certificate"])
    require(
        all(isinstance(claim, Mapping) for claim in record["claims"])
        and record["checksum"] == _checksum(record),
        "a claim, or the fit that it is about, was changed after the export",
    )
    claims = tuple(_read_claim(claim, is_first) for claim in record["claims"])
    if is_first:
        evidence = [item for claim in claims for item in claim.evidence]
        format_1.check_certificate(evidence, certificate)
    facts = record.get("context")
    context = Context(**from_json(facts)) if facts and not is_first else None
    return claims, record["delta"], certificate, context


def _plain_fields(thing: Any) -> dict[str, Any]:
    return {
        f.name: to_json(getattr(thing, f.name))
        for f in fields(thing)
        if f.name != "evidence"
    }


def _write_claim(claim: CertifiedClaim) -> dict[str, Any]:
    evidence = [_plain_fields(item) for item in claim.evidence]
    return _plain_fields(claim) | {"bound": _finite(claim.bound), "evidence": evidence}


def _read_claim(stored: Mapping[str, Any], is_first: bool) -> CertifiedClaim:
    given = from_json(dict(stored))
    given["evidence"] = tuple(
        _read_evidence(format_1.evidence_fields(item) if is_first else item)
        for item in given["evidence"]
    )
    names = {f.name for f in fields(CertifiedClaim) if f.init} & given.keys()
    claim = CertifiedClaim(**{name: given[name] for name in names})
    check_agreement("bound", stored.get("bound"), _finite(claim.bound))
    return claim


def _read_evidence(stored: dict[str, Any]) -> Evidence:
    require(stored["n"] <= LARGEST_COUNT, "n is above the limit of 10⁹")
    if stored.get("key") is not None:
        kind, about, classes, subgroup = stored["key"]
        stored = stored | {"key": Event(kind, about, Classes(*classes), subgroup)}
    return Evidence(**stored)


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None


def _checksum(record: Mapping[str, Any]) -> str:
    """Cover all but the bounds, which are recomputed, and tie the claims to the fit."""

    def facts(part: Mapping[str, Any]) -> dict[str, Any]:
        return {name: part[name] for name in part if name not in _RECOMPUTED}

    claims, certificate = list(map(facts, record["claims"])), record["certificate"]
    if record["format_version"] == 1:
        return checksum([claims, certificate.get("fingerprint")])
    return checksum([claims, facts(certificate), record["context"]])
