"""A report: frozen claims that hold together, each with the counts behind it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from p2l_sklearn._record import formats
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._record.consistency import require
from p2l_sklearn._reports import layout
from p2l_sklearn._reports.claim import CertifiedClaim
from p2l_sklearn._reports.evidence import Evidence

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """What :func:`certified_report` returns. It prints as a table.

    Attributes
    ----------
    claims : tuple of CertifiedClaim
        They hold **together** with confidence ``1 - delta``.
    delta : float
        It is shared evenly among the distinct events behind the claims, after
        division by the certificate's ``n_candidates``.
    certificate : Certificate
        The fit's own, which names the rows and any caveats. It has a δ of its own.
    """

    claims: tuple[CertifiedClaim, ...]
    delta: float
    certificate: Certificate

    def __post_init__(self) -> None:
        require(0 < self.delta < 1, "delta must lie between 0 and 1")
        shares = {e.event: e.delta for claim in self.claims for e in claim.evidence}
        allowed = share_of(self.delta, self.certificate.n_candidates) * (1 + 1e-9)
        require(math.fsum(shares.values()) <= allowed, "the shares exceed delta")

    def __str__(self) -> str:
        return layout.as_text(self.claims, self.delta, self.certificate)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return layout.as_html(self.claims, self.delta, self.certificate)

    def bound(
        self,
        metric: str,
        label: Any = None,
        subgroup: Any = None,
        quantile: float | None = None,
    ) -> float:
        """Return one claim's figure. With no subgroup, it is for all rows."""
        found = [
            claim
            for claim in self.claims
            if (claim.metric, claim.subgroup) == (metric, subgroup)
            and (label is None or claim.label == label)
            and quantile in (None, claim.quantile)
        ]
        if len(found) != 1:
            names = [(c.metric, c.label, c.subgroup, c.quantile) for c in self.claims]
            raise ValueError(
                f"{len(found)} claims match {(metric, label, subgroup, quantile)}. As "
                f"(metric, label, subgroup, quantile), the report has {names}."
            )
        return found[0].bound

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each claim.

        ``n``, ``k``, ``c``, ``delta`` and ``table`` are those of the claim's first
        event. ``evidence`` holds them all.
        """
        import pandas as pd

        first = ("n", "k", "c", "delta", "table")
        rows = [
            vars(claim) | {name: getattr(claim.evidence[0], name) for name in first}
            for claim in self.claims
        ]
        frame = pd.DataFrame(rows)
        for name in ("label", "subgroup"):  # Or a None would turn 1 into 1.0.
            frame[name] = pd.Series([row[name] for row in rows], dtype=object)
        names = ["metric", "label", "subgroup", "quantile", "side", "bound"]
        return frame[[*names, *first, "rows_needed", "formula", "evidence"]]

    def to_dict(self) -> dict[str, Any]:
        """Return a record that ``json.dumps`` writes as strict JSON."""
        claims = [_write(claim) for claim in self.claims]
        return {
            "format_version": FORMAT_VERSION,
            "delta": self.delta,
            "certificate": self.certificate.to_dict(),
            "claims": claims,
            "checksum": _checksum(claims, self.certificate),
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Read a record made by :meth:`to_dict`, and recompute its bounds.

        Raises
        ------
        ValueError
            If the record has an unknown format version, lacks a field, or
            disagrees with itself.
        """
        formats.check_version(record, (FORMAT_VERSION,))
        types = {"delta": float, "certificate": dict, "claims": list, "checksum": str}
        formats.check_fields(record, types)
        certificate = Certificate.from_dict(record["certificate"])
        try:
            is_whole = record["checksum"] == _checksum(record["claims"], certificate)
        except AttributeError:
            is_whole = False
        require(is_whole, "a claim of the report was changed after the export")
        return cls(tuple(map(_read, record["claims"])), record["delta"], certificate)


def _write(claim: CertifiedClaim) -> dict[str, Any]:
    bound = claim.bound if math.isfinite(claim.bound) else None
    return asdict(claim) | {
        "bound": bound,
        "evidence": list(map(asdict, claim.evidence)),
    }


def _read(stored: Mapping[str, Any]) -> CertifiedClaim:
    evidence = tuple(Evidence(**item) for item in stored["evidence"])
    for item in evidence:
        require(item.n <= formats.LARGEST_COUNT, "n is above the limit of 10⁹")
    names = ("metric", "label", "subgroup", "quantile", "formula")
    claim = CertifiedClaim(**{name: stored[name] for name in names}, evidence=evidence)
    formats.check_agreement("bound", stored.get("bound"), _write(claim)["bound"])
    return claim


def _checksum(claims: list[Any], certificate: Certificate) -> str:
    """Cover all but the bounds, which are recomputed."""
    facts = [{k: v for k, v in claim.items() if k != "bound"} for claim in claims]
    return formats.checksum([facts, certificate.fingerprint])
