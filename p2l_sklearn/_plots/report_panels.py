"""The two kinds of panel of a :class:`ReportDisplay`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from p2l_sklearn._plots.base import literal
from p2l_sklearn.report.claim import CertifiedClaim, metric_of
from p2l_sklearn.report.layout import figure, metric_name
from p2l_sklearn.report.names import shown

Claims = Sequence[CertifiedClaim]
_ESTIMATE = {"color": "black", "marker": "o", "markersize": 4, "clip_on": False}


def draw_bars(ax: Any, claims: Claims, colours: Mapping[Any, str], level: str) -> None:
    """Draw a bar for each claim, over the values that its truth can still take."""
    rows = {name: row for row, name in enumerate(dict.fromkeys(map(_name, claims)))}
    axis = metric_of(claims[0]).axis
    low, high = (0.0, 1.0) if axis == "rate" else _limits(claims)
    height = 0.8 / len(colours)
    centres: dict[CertifiedClaim, float] = {}
    for place, (subgroup, own) in enumerate(_by_subgroup(claims).items()):
        middles = [rows[_name(claim)] - 0.4 + height * (place + 0.5) for claim in own]
        centres |= dict(zip(own, middles, strict=True))
        ends = np.array(
            [(c.bound, high) if c.side == "lower" else (low, c.bound) for c in own]
        ).clip(max=high)
        style = {"color": colours[subgroup], "label": _legend(subgroup), "alpha": 0.6}
        ax.barh(middles, np.ptp(ends, axis=1), 0.9 * height, ends[:, 0], **style)
    beside = {"transform": ax.get_yaxis_transform(), "va": "center", "size": "small"}
    for claim, centre in centres.items():
        text = "too few rows" if claim.rows_needed else figure(claim)
        ax.text(1.02, centre, text, **beside)
    if points := [
        (c.estimate, y) for c, y in centres.items() if c.estimate is not None
    ]:
        ax.plot(*zip(*points, strict=True), ls="", label="Estimate", **_ESTIMATE)
    ax.set_yticks(range(len(rows)), list(map(literal, rows)))
    title = f"Where the true {axis} lies, with confidence {level}"
    ax.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5), xlabel=title)


def draw_reliability(
    ax: Any, claims: Claims, colours: Mapping[Any, str], level: str
) -> None:
    """Draw one class's bounds in each bin: a box, with a stripe for each subgroup."""
    marks: list[tuple[Any, Any]] = []
    for place, (subgroup, own) in enumerate(_by_subgroup(claims).items()):
        lower, upper = ([c for c in own if c.side == s] for s in ("lower", "upper"))
        edges = np.array([claim.bin for claim in lower])
        middles, widths = edges.mean(axis=1), np.ptp(edges, axis=1)
        if subgroup is not None:
            widths = np.minimum(widths / (2 * len(colours)), 0.015)
            middles += widths * (place + 0.5)
        bottoms, tops = (np.array([c.bound for c in side]) for side in (lower, upper))
        style = {"color": colours[subgroup], "label": _legend(subgroup), "alpha": 0.6}
        ax.bar(middles, tops - bottoms, widths, bottoms, edgecolor="white", **style)
        # With picks at their worst, each side has an estimate of its own.
        for middle, *sides in zip(middles, lower, upper, strict=True):
            marks += [(middle, claim.estimate) for claim in sides] + [(None, None)]
    ax.plot(*np.array(marks, dtype=float).T, lw=1, label="Estimate", **_ESTIMATE)
    ax.plot([0, 1], [0, 1], ":", color="grey", label="Calibrated")
    label = literal(shown(claims[0].label))
    where = " at prevalence" * bool(claims[0].prevalence)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel=f"Predicted probability of {label}")
    ax.set(ylabel=f"True rate{where}, with confidence {level}")


def _by_subgroup(claims: Claims) -> dict[Any, list[CertifiedClaim]]:
    found: dict[Any, list[CertifiedClaim]] = {}
    for claim in claims:
        found.setdefault(claim.subgroup, []).append(claim)
    return found


def _limits(claims: Claims) -> tuple[float, float]:
    """Return a range that holds 0 and every finite figure. A margin can be negative."""
    figures = [0.0, *(c.bound for c in claims), *(c.estimate or 0.0 for c in claims)]
    finite = np.array(figures)[np.isfinite(figures)]
    room = 0.1 * (np.ptp(finite) or 1.0)
    return float(finite.min() - room * (finite.min() < 0)), float(finite.max() + room)


def _name(claim: CertifiedClaim) -> str:
    label = "" if claim.label is None else f": {shown(claim.label)}"
    return metric_name(claim) + label


def _legend(subgroup: Any) -> str:
    return "All rows" if subgroup is None else literal(f"Subgroup {shown(subgroup)}")
