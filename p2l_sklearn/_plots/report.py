"""A report's estimates and bounds, by class and subgroup."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from p2l_sklearn._plots.base import Display
from p2l_sklearn._plots.report_panels import draw_bars, draw_reliability
from p2l_sklearn.certificate import confidence
from p2l_sklearn.report.build import certified_report
from p2l_sklearn.report.claim import CertifiedClaim, metric_of
from p2l_sklearn.report.report import Report

Panel = tuple[Callable[..., None], list[CertifiedClaim]]

_TALLEST = 60  # Inches. A larger figure would take gigabytes to draw.


class ReportDisplay(Display):
    """Each claim of a report: a bar over the values left open, and its estimate.

    Rates share the first panel. Costs and losses get panels with scales of their own,
    and each class's calibration is a reliability diagram.

    Parameters
    ----------
    report : Report
        What :func:`certified_report` returned.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The first panel.
    axes_ : list of matplotlib Axes
        All panels that were drawn.
    figure_ : matplotlib Figure
    """

    def __init__(self, report: Report) -> None:
        self.report = report

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any
    ) -> Self:
        """Make a report with :func:`certified_report`'s options, and plot it."""
        return cls(certified_report(estimator, X, y, **options)).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw all panels on a new figure, or one on each of the axes given."""
        panels = self._panels()
        self.axes_ = self._new_axes(panels) if ax is None else list(np.ravel(ax))
        del self.axes_[len(panels) :]
        self._axes(self.axes_[0])
        subgroups = dict.fromkeys(claim.subgroup for claim in self.report.claims)
        colours = {name: f"C{place % 10}" for place, name in enumerate(subgroups)}
        for axes, (draw, claims) in zip(self.axes_, panels, strict=False):
            draw(axes, claims, colours, confidence(self.report.delta))
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
        self.ax_.legend(**place, ncols=3, frameon=False, fontsize="small")
        return self

    def _panels(self) -> list[Panel]:
        scales: dict[str, list[CertifiedClaim]] = defaultdict(list)
        diagrams: dict[Any, list[CertifiedClaim]] = defaultdict(list)
        for claim in self.report.claims:
            if claim.bin is None:
                scales[metric_of(claim).axis].append(claim)
            else:
                diagrams[claim.label].append(claim)
        rates_first = sorted(scales, key=lambda axis: axis != "rate")
        bars: list[Panel] = [(draw_bars, scales[axis]) for axis in rates_first]
        return bars + [(draw_reliability, claims) for claims in diagrams.values()]

    def _new_axes(self, panels: list[Panel]) -> list[Any]:
        heights = [
            0.3 + 0.25 * len(claims) if draw is draw_bars else 3.6
            for draw, claims in panels
        ]
        figure = self._axes(None).figure
        figure.clear()
        figure.set_size_inches(8, min(0.7 * (len(panels) + 1) + sum(heights), _TALLEST))
        axes = figure.subplots(len(panels), height_ratios=heights, squeeze=False)
        return list(axes.ravel())
