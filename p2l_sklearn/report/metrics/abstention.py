"""How often a set of classes is no answer."""

from dataclasses import dataclass

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.base import Form, Parts, RowMetric


@dataclass(frozen=True, kw_only=True)
class Abstention(RowMetric):
    """The chance that ``predict_set`` is not one class."""

    name = "abstention"
    form = Form.EVENT
    reads = Output.SETS
    arguments = ("prevalence",)

    @property
    def wording(self) -> str:
        """What it measures."""
        return "the chance that predict_set is not one class (the abstention rate)"

    def parts(self, rows: Evaluation) -> Parts:
        """A row with no answer is bad."""
        return Parts.of(~rows.single_classes.is_given)
