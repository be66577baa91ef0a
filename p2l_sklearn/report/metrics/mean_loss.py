"""The mean of the fit's loss."""

from dataclasses import dataclass
from typing import Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.base import (
    Form,
    Parts,
    Request,
    RowMetric,
    checked_max_loss,
    cut_to,
)


@dataclass(frozen=True, kw_only=True)
class MeanLoss(RowMetric):
    """The loss is cut to [0, ``max_loss``]."""

    name = "mean_loss"
    form = Form.MEAN
    reads = Output.LOSSES
    arguments = ("max_loss", "prevalence")
    axis = "loss"

    max_loss: float = 1.0

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """It needs a limit."""
        return [cls(max_loss=checked_max_loss(request, cls.name))]

    @property
    def largest(self) -> float:
        """The limit."""
        return self.max_loss

    @property
    def title(self) -> str:
        """Its name, with the limit."""
        return f"{self.name} up to {self.max_loss:g}"

    @property
    def wording(self) -> str:
        """What it measures."""
        return f"the mean of the loss, cut to [0, {self.max_loss:g}],"

    def parts(self, rows: Evaluation) -> Parts:
        """The bad part is the loss over its limit."""
        return cut_to(rows.losses, self.max_loss)
