"""The error among the rows that a set of classes answers."""

from dataclasses import dataclass

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.base import Form, Parts, RowMetric


@dataclass(frozen=True, kw_only=True)
class SelectiveRisk(RowMetric):
    """The rows answered depend on the model, so they are no subgroup."""

    name = "selective_risk"
    form = Form.TWO_EVENTS
    reads = Output.SETS
    arguments = ("prevalence",)

    @property
    def wording(self) -> str:
        """What it measures."""
        return "the error rate where predict_set is one class (the selective risk)"

    def parts(self, rows: Evaluation) -> Parts:
        """A wrong answer is bad, and a right one good."""
        is_right = rows.are_right(rows.single_classes)
        return Parts.of(rows.single_classes.is_given & ~is_right, is_right)
