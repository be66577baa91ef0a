"""A report's bounds, by class and subgroup."""

from typing import Any, Self

import numpy as np

from p2l_sklearn._plots.base import Display, literal
from p2l_sklearn._record.wording import confidence
from p2l_sklearn._reports.build import certified_report
from p2l_sklearn._reports.layout import figure, metric_name
from p2l_sklearn._reports.report import Report


class ReportDisplay(Display):
    """For each rate in a report, a bar over the values that it can still take.

    Claims about the size of a loss have another scale, and are left out.

    Parameters
    ----------
    report : Report
        What :func:`certified_report` returned.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, report: Report) -> None:
        self.report = report

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        """Make a report with :func:`certified_report`'s options, and plot it."""
        return cls(certified_report(estimator, X, y, **options)).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on these axes, or on new ones."""
        claims = [c for c in self.report.claims if "loss" not in c.metric]
        if not claims:
            raise ValueError("The report has no rate to plot, only sizes of a loss.")
        is_new, ax = ax is None, self._axes(ax)
        if is_new:
            self.figure_.set_size_inches(7.5, 1.6 + 0.24 * len(claims))
        names = [
            metric_name(c) + ("" if c.label is None else f": {c.label}") for c in claims
        ]
        rows = list(dict.fromkeys(names))
        subgroups = list(dict.fromkeys(c.subgroup for c in claims))
        height = 0.8 / len(subgroups)
        for place, subgroup in enumerate(subgroups):
            own = [
                (n, c)
                for n, c in zip(names, claims, strict=True)
                if c.subgroup == subgroup
            ]
            centres = (
                np.array([rows.index(n) for n, _ in own]) - 0.4 + height * (place + 0.5)
            )
            ends = np.array(
                [(c.bound, 1) if c.side == "lower" else (0, c.bound) for _, c in own]
            )
            name = "All rows" if subgroup is None else literal(f"Subgroup {subgroup}")
            ax.barh(
                centres,
                np.ptp(ends, axis=1),
                0.9 * height,
                ends[:, 0],
                label=name,
                alpha=0.75,
            )
            for centre, (_, claim) in zip(centres, own, strict=True):
                text = "too few rows" if claim.rows_needed else figure(claim)
                ax.text(1.01, centre, text, va="center", fontsize="small")
        ax.set_yticks(range(len(rows)), list(map(literal, rows)))
        title = f"Where the truth lies, with confidence {confidence(self.report.delta)}"
        ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel=title)
        if len(subgroups) > 1:
            ax.legend(
                loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
            )
        return self
