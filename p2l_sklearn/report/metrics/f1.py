"""The harmonic mean of a class's precision and recall."""

from dataclasses import dataclass

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import MISSED, Classes, predicted_as
from p2l_sklearn.report.metrics.base import Form, InClass, Parts, RowMetric
from p2l_sklearn.report.names import quoted


@dataclass(frozen=True, kw_only=True)
class F1(RowMetric):
    """Twice the hits, over that and the mistakes that involve the class."""

    name = "f1"
    form = Form.TWO_EVENTS
    reads = Output.DECISIONS
    side = "lower"
    arguments = ("labels", "prevalence")

    @property
    def wording(self) -> str:
        """What it measures."""
        return f"the F1 score of class {quoted(self.label)}"

    def parts(self, rows: Evaluation) -> Parts:
        """A false alarm or a miss is bad, and a hit good."""
        is_class, says = rows.is_class(self.label), rows.predicts(self.label)
        return Parts.of(says != is_class, says & is_class)

    def from_share(self, share: float) -> float:
        """It is 2 / (2 + odds)."""
        return 2 * (1 - share) / (2 - share)

    def to_share(self, value: float) -> float:
        """The map is its own inverse."""
        return self.from_share(value)

    def within(self, classes: Classes) -> InClass:
        """A row of the class is a miss or a hit, and the others are never hits."""
        if classes.only == self.label:
            return InClass(MISSED, MISSED)
        if not classes.includes(self.label):
            return InClass(predicted_as(self.label), None)
        return super().within(classes)
