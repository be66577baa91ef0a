"""How much of a class is found."""

from dataclasses import dataclass

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import MISSED, Classes, Event
from p2l_sklearn.report.metrics.base import Form, Parts, RowMetric
from p2l_sklearn.report.names import quoted


@dataclass(frozen=True, kw_only=True)
class Recall(RowMetric):
    """For two classes, the sensitivity and the specificity."""

    name = "recall"
    form = Form.EVENT
    reads = Output.DECISIONS
    side = "lower"
    arguments = ("labels",)

    @property
    def event(self) -> Event:
        """A miss within the class."""
        return MISSED._replace(classes=Classes(self.label))

    @property
    def wording(self) -> str:
        """What it measures."""
        label = quoted(self.label)
        return f"the share of class {label} that is predicted as such (its recall)"

    def parts(self, rows: Evaluation) -> Parts:
        """A miss is bad, and a hit good."""
        is_class, says = rows.is_class(self.label), rows.predicts(self.label)
        return Parts.of(is_class & ~says, is_class & says, is_class)
