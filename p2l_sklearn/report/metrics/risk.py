"""The certificate's own failure."""

from dataclasses import dataclass
from typing import Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import FAILS, Event
from p2l_sklearn.report.metrics.base import Form, Parts, Request, RowMetric
from p2l_sklearn.report.metrics.recall import Recall
from p2l_sklearn.report.names import quoted


@dataclass(frozen=True, kw_only=True)
class Risk(RowMetric):
    """With a target class, which is then its label, it is that class's miss rate."""

    name = "risk"
    form = Form.EVENT
    reads = Output.FAILURES

    failure: str = "fails"

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """Take the failure and the class from the certificate."""
        return [cls(label=request.target_class, failure=request.failure)]

    @property
    def event(self) -> Event:
        """A miss is the event that the class's recall rests on too."""
        return FAILS if self.label is None else Recall(label=self.label).event

    @property
    def wording(self) -> str:
        """What it measures."""
        row = "row" if self.label is None else f"row of class {quoted(self.label)}"
        return f"the chance that a {row} {self.failure} (the risk)"

    def parts(self, rows: Evaluation) -> Parts:
        """A row that fails is bad."""
        if self.label is None:
            return Parts.of(rows.fails)
        return Recall(label=self.label).parts(rows)
