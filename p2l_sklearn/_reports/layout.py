"""A report as a table, in text and in HTML. Every figure is rounded against itself."""

import math
from collections.abc import Sequence
from html import escape

from p2l_sklearn._record.record import Record
from p2l_sklearn._record.wording import confidence, rounded_up
from p2l_sklearn._reports.claim import CertifiedClaim

_HEADER = ["metric", "class", "subgroup", "bound", "n", "k", "c", "δ", "table", ""]


def as_text(claims: Sequence[CertifiedClaim], delta: float, fit: Record) -> str:
    """Lay the claims out for a terminal."""
    rows = _rows(claims)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_heading(delta, fit), "", *lines, "", *_notes(claims, fit)])


def as_html(claims: Sequence[CertifiedClaim], delta: float, fit: Record) -> str:
    """Lay the claims out for a notebook."""

    def line(cells: list[str], tag: str) -> str:
        opening = f'<{tag} style="text-align:left">'
        return f"<tr>{''.join(f'{opening}{escape(c)}</{tag}>' for c in cells)}</tr>"

    header, *rows = _rows(claims)
    table = line(header, "th") + "".join(line(row, "td") for row in rows)
    notes = "".join(f"<p>{escape(note)}</p>" for note in _notes(claims, fit))
    return (  # The two classes keep MathJax from reading a user's dollar signs.
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(_heading(delta, fit))}</b></p>"
        f"<table>{table}</table>{notes}</div>"
    )


def figure(claim: CertifiedClaim) -> str:
    """Write a claim's bound with its side."""
    if claim.side == "lower":
        return f"≥ {rounded_up(-claim.bound).removeprefix('-')}"
    return f"≤ {rounded_up(claim.bound) if math.isfinite(claim.bound) else '∞'}"


def metric_name(claim: CertifiedClaim) -> str:
    """Name a claim's metric, with any prevalence, quantile or cut-off."""
    if claim.formula == "precision_at_prevalence":
        return f"precision at prevalence {claim.evidence[0].value:g}"
    if claim.formula == "area":
        return f"{claim.metric} up to {claim.evidence[-1].value:g}"
    return claim.metric + ("" if claim.quantile is None else f" {claim.quantile:g}")


def _rows(claims: Sequence[CertifiedClaim]) -> list[list[str]]:
    rows = [_HEADER]
    for claim in claims:
        names = ["" if x is None else str(x) for x in (claim.label, claim.subgroup)]
        lead = [metric_name(claim), *names, figure(claim)]
        # A mean rests on many nested events, which to_frame and to_dict list.
        shown = claim.evidence[:1] if claim.formula == "area" else claim.evidence
        for item in shown:
            note = item.event if len(shown) > 1 else ""
            if claim.formula == "precision_at_prevalence":
                note += f", share {item.value:g}"
            if claim.rows_needed and any(lead):
                note = f"too few rows: {claim.rows_needed} needed"
            counts = [str(item.n), str(item.k), str(item.c), f"{item.delta:.4g}"]
            rows.append([*lead, *counts, item.table, note])
            lead = [""] * len(lead)
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*used, strict=True)]


def _heading(delta: float, fit: Record) -> str:
    unit = "a random row of a new group" if fit.unit == "group" else "a new row"
    return f"With confidence {confidence(delta)}, all of these hold for {unit}."


def _notes(claims: Sequence[CertifiedClaim], fit: Record) -> list[str]:
    notes = [
        f"n: certifying {fit.unit}s. k: picks among them that had a say. "
        "c: others in the event."
    ]
    if any(claim.formula == "precision_at_prevalence" for claim in claims):
        notes.append(
            "A precision at a prevalence is for rows in which the classes have the "
            "shares shown, and each class looks as it does here."
        )
    if fit.n_candidates > 1:
        notes.append(f"δ is also shared among {fit.n_candidates} candidates.")
    return notes + [f"Caveat: {text}" for text in fit.caveats]
