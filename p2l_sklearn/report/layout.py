"""A report's claims as a table with notes. Every bound is rounded against itself."""

import math
from typing import TYPE_CHECKING

from p2l_sklearn.certificate import confidence, rounded_up
from p2l_sklearn.report.claim import CertifiedClaim, metric_of
from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.markup import Paragraph, Table
from p2l_sklearn.report.names import quoted, shown

if TYPE_CHECKING:
    from p2l_sklearn.report.report import Report

_HEADER = ["metric", "class", "subgroup", "estimate", "bound", "rows", ""]
_OF_SCORES = (Output.SCORES, Output.PROBABILITIES)


def summary(report: "Report") -> list[Paragraph | Table]:
    """Return what a report prints."""
    return [Paragraph(heading(report)), table(report), *map(Paragraph, notes(report))]


def heading(report: "Report") -> str:
    """Say with which confidence the claims hold, and for what."""
    is_grouped = report.certificate.unit == "group"
    unit = "a random row of a new group" if is_grouped else "a new row"
    return f"With confidence {confidence(report.delta)}, all of these hold for {unit}."


def table(report: "Report") -> Table:
    """Return one line for each claim, without the columns that none uses."""
    rows = [_HEADER, *map(_line, report.claims)]
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return Table(list(zip(*used, strict=True)))


def notes(report: "Report") -> list[str]:
    """Return what a reader of the table must also know."""
    fit, found = report.certificate, []
    if report.context:
        found.append(
            f"{report.context.name}, on {report.context.n_certifying} certifying "
            f"{fit.unit}s. {report.context.decision_rule}"
        )
    for note in (_on_picks(report), _on_prevalence(report)):
        found += [note] * bool(note)
    if fit.n_candidates > 1:
        found.append(f"δ is also shared among {fit.n_candidates} candidates.")
    return found + [f"Caveat: {text}" for text in fit.caveats]


def number(claim: CertifiedClaim) -> str:
    """Write a claim's bound."""
    return rounded_against(claim.bound, claim.side)


def rounded_against(bound: float, side: str) -> str:
    """Write a lower bound rounded down, or an upper one rounded up."""
    if side == "lower":
        return rounded_up(-bound).removeprefix("-")
    return rounded_up(bound) if math.isfinite(bound) else "∞"


def figure(claim: CertifiedClaim) -> str:
    """Write a claim's bound with its side."""
    return f"{'≥' if claim.side == 'lower' else '≤'} {number(claim)}"


def metric_name(claim: CertifiedClaim) -> str:
    """Name a claim's metric, with any prevalence, quantile, bin or limit."""
    name, share = metric_of(claim).title, dict(claim.prevalence or ()).get(claim.label)
    if claim.prevalence is None:
        return name
    return f"{name} at prevalence" + ("" if share is None else f" {share:g}")


def _line(claim: CertifiedClaim) -> list[str]:
    count = claim.evidence[0].n if claim.n_rows is None else claim.n_rows
    return [
        metric_name(claim),
        shown(claim.label),
        shown(claim.subgroup),
        "" if claim.estimate is None else f"{claim.estimate:.4g}",
        figure(claim),
        str(count),
        f"too few rows: {claim.rows_needed} needed" if claim.rows_needed else "",
    ]


def _on_picks(report: "Report") -> str:
    affected = [c for c in report.claims if any(item.k for item in c.evidence)]
    if not affected:
        return ""
    note = "Picks that influenced the model count at their worst, in estimates too."
    if any(metric_of(claim).reads in _OF_SCORES for claim in affected):
        note += (
            " That costs metrics of scores most, as a pick counts against every pair "
            "and every bin. A fit with pick_budget=0 has no such picks."
        )
    return note


def _on_prevalence(report: "Report") -> str:
    shares = dict(pair for claim in report.claims for pair in claim.prevalence or ())
    listed = ", ".join(f"{quoted(label)} {share:g}" for label, share in shares.items())
    return listed and (
        "Claims at prevalence are for rows in which the classes have these shares, "
        f"and each class looks as it does here: {listed}. The others are for the "
        "classes' present shares."
    )
