"""How often the prediction of a class is right."""

from dataclasses import dataclass

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import MISSED, Classes, predicted_as
from p2l_sklearn.report.metrics.base import Form, InClass, Parts, RowMetric
from p2l_sklearn.report.names import quoted


@dataclass(frozen=True, kw_only=True)
class Precision(RowMetric):
    """Hits over hits and false alarms."""

    name = "precision"
    form = Form.TWO_EVENTS
    reads = Output.DECISIONS
    side = "lower"
    arguments = ("labels", "prevalence")

    @property
    def wording(self) -> str:
        """What it measures."""
        label = quoted(self.label)
        return f"the share of the predictions of {label} that are right (its precision)"

    def parts(self, rows: Evaluation) -> Parts:
        """A false alarm is bad, and no model can make one of a row of the class."""
        is_class, says = rows.is_class(self.label), rows.predicts(self.label)
        return Parts.of(says & ~is_class, says & is_class, ~is_class)

    def within(self, classes: Classes) -> InClass:
        """The class itself has only hits, and the others only false alarms."""
        if classes.only == self.label:
            return InClass(None, MISSED)
        if not classes.includes(self.label):
            return InClass(predicted_as(self.label), None)
        return super().within(classes)
