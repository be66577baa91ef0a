"""A report: frozen claims that hold together, each with the counts behind it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from p2l_sklearn.bounds import share_of
from p2l_sklearn.certificate import Certificate, require
from p2l_sklearn.report import document, formats, layout, markup
from p2l_sklearn.report.claim import CertifiedClaim, are_one_claim
from p2l_sklearn.report.context import Context
from p2l_sklearn.report.evidence import Evidence
from p2l_sklearn.report.names import a_few, matched_by, plain, quoted

_NAMES = ("metric", "label", "subgroup", "quantile", "side", "bound")
_COUNTS = ("n", "k", "c", "delta", "table")
_OTHERS = ("rows_needed", "formula", "evidence", "estimate", "n_rows", "bin")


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
    context : object or None
        The model, its settings, its decision rule and its confusion counts, as
        :meth:`to_html` shows them. Reports of release 0.2.0 have none.
    """

    claims: tuple[CertifiedClaim, ...]
    delta: float
    certificate: Certificate
    context: Context | None = None

    def __post_init__(self) -> None:
        require(0 < self.delta < 1, "delta must lie between 0 and 1")
        evidence = (item for claim in self.claims for item in claim.evidence)
        paid = {(item.key or item.event, item.delta) for item in evidence}
        allowed = share_of(self.delta, self.certificate.n_candidates) * (1 + 1e-9)
        require(math.fsum(d for _, d in paid) <= allowed, "the shares exceed delta")

    def __str__(self) -> str:
        return markup.as_text(layout.summary(self))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return markup.as_html_fragment(layout.summary(self))

    def bound(
        self,
        metric: str,
        label: Any = None,
        subgroup: Any = None,
        quantile: float | None = None,
        *,
        bin: tuple[float, float] | None = None,
        side: str | None = None,
    ) -> float:
        """Return one claim's figure. The arguments are those of :meth:`claim`."""
        return self.claim(metric, label, subgroup, quantile, bin=bin, side=side).bound

    def claim(
        self,
        metric: str,
        label: Any = None,
        subgroup: Any = None,
        quantile: float | None = None,
        *,
        bin: tuple[float, float] | None = None,
        side: str | None = None,
    ) -> CertifiedClaim:
        """Return one claim. With no subgroup, it is for all rows.

        The other arguments are needed only to tell claims apart. A calibration claim
        has a ``bin``, given by its two edges, and a ``side``.
        """
        asked = {"label": label, "quantile": quantile, "bin": bin, "side": side}
        asked = {name: value for name, value in asked.items() if value is not None}
        found = list(self.claims)
        for name, value in ({"metric": metric, "subgroup": subgroup} | asked).items():
            found = _with(name, value, found)
        if not are_one_claim(found):
            names = ("label", "quantile", "bin", "side")
            choices = {n: dict.fromkeys(getattr(c, n) for c in found) for n in names}
            wanted = [f"{n} among {a_few(v)}" for n, v in choices.items() if len(v) > 1]
            raise ValueError(
                f"{len(found)} claims match. Give {', and '.join(wanted)}."
            )
        return found[0]

    def to_frame(self, evidence: bool = False) -> Any:
        """Return a pandas DataFrame with a row for each claim.

        ``n``, ``k``, ``c``, ``delta`` and ``table`` are those of the claim's first
        event, and the column ``evidence`` holds them all. With ``evidence=True``,
        there is a row for each event of each claim, with all of its fields.
        """
        import pandas as pd

        own = [f.name for f in fields(Evidence)] if evidence else _COUNTS
        others = [name for name in _OTHERS if not (evidence and name == "evidence")]
        rows = [
            {name: getattr(claim, name) for name in _NAMES}
            | {name: getattr(item, name) for name in own}
            | {name: getattr(claim, name) for name in others}
            for claim in self.claims
            for item in claim.evidence[: None if evidence else 1]
        ]
        frame = pd.DataFrame(rows)
        for name in ("label", "subgroup"):  # Or a None would turn 1 into 1.0.
            frame[name] = pd.Series([row[name] for row in rows], dtype=object)
        return frame

    def to_html(self) -> str:
        """Return the whole report as one self-contained page, to be filed.

        It names the model, the rows and the decision rule, gives each claim in a table
        and as a sentence, and lists what they rest on. The text is pure ASCII.
        """
        return markup.as_html_page(document.blocks(self))

    def to_markdown(self) -> str:
        """Return the document of :meth:`to_html` as Markdown. Write it as UTF-8."""
        return markup.as_markdown(document.blocks(self))

    def to_dict(self) -> dict[str, Any]:
        """Return a record that ``json.dumps`` writes as strict JSON."""
        return formats.write(self.claims, self.delta, self.certificate, self.context)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Read a record made by :meth:`to_dict`, and recompute its bounds.

        Raises
        ------
        ValueError
            If the record has an unknown format version, lacks a field, or
            disagrees with itself.
        """
        return cls(*formats.read(record))


def _with(name: str, value: Any, claims: list[CertifiedClaim]) -> list[CertifiedClaim]:
    """Keep the claims that have this value, or say which values there are."""
    wanted, key = plain(value), matched_by(value)
    found = [claim for claim in claims if getattr(claim, name) == wanted]
    found = found or [c for c in claims if matched_by(getattr(c, name)) == key]
    if not found:
        raise ValueError(
            f"0 claims match {name}={quoted(wanted)[:200]}. Choose among "
            f"{a_few(getattr(claim, name) for claim in claims)}."
        )
    return found
