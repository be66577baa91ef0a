"""A class's true rate, among the rows that are given about the same probability."""

from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import Classes, Event
from p2l_sklearn.report.metrics.base import Form, InClass, Parts, Request, RowMetric
from p2l_sklearn.report.names import as_list, quoted


@dataclass(frozen=True, kw_only=True)
class Calibration(RowMetric):
    """One side of the rate in one bin, which includes its upper edge, and 0."""

    name = "calibration"
    form = Form.TWO_EVENTS
    reads = Output.PROBABILITIES
    arguments = ("labels", "bins", "prevalence")

    bin: tuple[float, float]
    side: str = "upper"  # type: ignore[misc]

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """Two claims for each class and bin."""
        edges = _checked_edges(request.arguments.get("bins"))
        return [
            cls(label=label, bin=ends, side=side)
            for label in request.labels
            for ends in pairwise(edges)
            for side in ("lower", "upper")
        ]

    @property
    def event(self) -> Event:
        """Each side of a bin has its own."""
        return Event(f"rate in bin, {self.side} side,", (self.label, self.bin))

    @property
    def title(self) -> str:
        """Its name, with the bin."""
        return f"{self.name} {self._interval}"

    @property
    def wording(self) -> str:
        """What it measures."""
        return (
            f"the true rate of class {quoted(self.label)}, among the rows whose "
            f"predicted probability of it is in {self._interval},"
        )

    def parts(self, rows: Evaluation) -> Parts:
        """A bin depends on the model, so a pick can be bad in every bin."""
        chances, (low, high) = rows.probability(self.label), self.bin
        # Rounding can leave a probability a hair outside [0, 1].
        chances = chances.clip(0, 1)
        in_bin = ((chances > low) | (chances == low) & (low == 0)) & (chances <= high)
        is_against = rows.is_class(self.label) == (self.side == "upper")
        return Parts.of(in_bin & is_against, in_bin & ~is_against, is_against)

    def within(self, classes: Classes) -> InClass:
        """Rows on one side of the class are all against the claim, or all for it."""
        if classes.only != self.label and classes.includes(self.label):
            return super().within(classes)
        about = (self.label, self.bin)
        if (classes.only == self.label) == (self.side == "upper"):
            return InClass(Event("in bin", about), None)
        return InClass(None, Event("outside bin", about))

    @property
    def _interval(self) -> str:
        low, high = self.bin
        return f"{'[' if low == 0 else '('}{low:g}, {high:g}]"


def _checked_edges(bins: Any) -> list[float]:
    if isinstance(bins, Integral) and not isinstance(bins, bool) and int(bins) >= 1:
        return [step / int(bins) for step in range(int(bins) + 1)]
    edges = as_list(bins)
    are_chances = all(isinstance(e, Real) and 0 <= float(e) <= 1 for e in edges)
    if not (are_chances and len(edges) > 1 and all(a < b for a, b in pairwise(edges))):
        raise ValueError(
            f"calibration needs bins, and bins={bins!r} is not valid. Give rising "
            "edges within [0, 1], such as [0, 0.1, 0.5, 1], or a number of equal bins. "
            "Fix them before you look at the rows."
        )
    return [float(edge) for edge in edges]
