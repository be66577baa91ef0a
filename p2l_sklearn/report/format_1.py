"""All that exists only to read the reports of release 0.2.0, as JSON or pickles.

New reports use none of these formulas, and old ones keep the bounds that they had.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from p2l_sklearn.certificate import Certificate, require

if TYPE_CHECKING:
    from p2l_sklearn.report.evidence import Evidence

# The tables whose calculation has changed since, and where the old one is kept.
_TABLES_THEN = {"budget": "grid-budget"}


def evidence_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return an old piece of evidence's fields, as today's code names them."""
    return {**stored, "table": _TABLES_THEN.get(stored["table"], stored["table"])}


def implied_fields(claim: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a claim that the old formulas kept in its evidence."""
    if claim["formula"] == "area":
        return {"settings": {"max_loss": claim["evidence"][-1].value}}
    if claim["formula"] == "precision_at_prevalence":
        return {"prevalence": ((claim["label"], claim["evidence"][0].value),)}
    return {}


def check_certificate(evidence: Sequence["Evidence"], certificate: Certificate) -> None:
    """Refuse counts from another fit. The old checksum did not tie them together."""
    n, size = certificate.n_samples, certificate.compression_size
    label = certificate.target_class
    own = "fails" if label is None else f"missed | class {label!r}"
    counted = size if certificate.target_risk is None else size - 1
    counted = n if certificate.last_pick_passes is False else counted
    for item in evidence:
        agrees = item.event != own or (item.n, item.k + item.c) == (n, counted)
        agrees &= label is not None or "|" in item.event or item.n == n
        require(agrees and item.k <= size, "the claims are from another fit")


def _up(value: float) -> float:
    """Allow for the rounding of a few operations."""
    return value + 1e-14 * abs(value)


def _mean_of_complements(evidence: Sequence["Evidence"]) -> float:
    return max(0.0, 1 - _up(sum(e.upper for e in evidence) / len(evidence)))


def _precision(evidence: Sequence["Evidence"]) -> float:
    """Take the misses, then pairs: a rate of false alarms, and its rows' share.

    The first pair's share is that of all other classes.
    """
    misses, *rest = (e.upper for e in evidence)
    alarms = sum(
        rate * share for rate, share in zip(rest[::2], rest[1::2], strict=True)
    )
    return _share_of_hits((1 - misses) * (1 - rest[1]), alarms)


def _precision_at_prevalence(evidence: Sequence["Evidence"]) -> float:
    """Take misses, then false alarms class by class, each weighted by its class."""
    own, *others = evidence
    alarms = sum((e.value or 0) * e.upper for e in others)
    return _share_of_hits((own.value or 0) * (1 - own.upper), alarms)


def _share_of_hits(hits: float, alarms: float) -> float:
    return max(0.0, 1 - _up(alarms / (hits + alarms)) - 1e-15) if hits > 0 else 0.0


def _selective_risk(evidence: Sequence["Evidence"]) -> float:
    wrong, abstains = (e.upper for e in evidence)
    return min(1.0, _up(wrong / (1 - abstains))) if abstains < 1 else 1.0


def _area(evidence: Sequence["Evidence"]) -> float:
    """Integrate the chance that the loss exceeds t. The last event marks the end."""
    starts = [e.value or 0.0 for e in evidence]
    widths = (b - a for a, b in pairwise(starts))
    area = math.fsum(w * e.upper for w, e in zip(widths, evidence, strict=False))
    return min(starts[-1], _up(area))


# Each gives the claim's bound itself, where today's give a share of bad.
FORMULAS: dict[str, Callable[[Sequence["Evidence"]], float]] = {
    "complement": _mean_of_complements,
    "precision": _precision,
    "precision_at_prevalence": _precision_at_prevalence,
    "selective_risk": _selective_risk,
    "area": _area,
}
