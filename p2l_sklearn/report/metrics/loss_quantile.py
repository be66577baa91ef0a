"""A quantile of the fit's loss."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.events import Event
from p2l_sklearn.report.metrics.base import (
    Form,
    Metric,
    Request,
)
from p2l_sklearn.report.names import as_list


@dataclass(frozen=True, kw_only=True)
class LossQuantile(Metric):
    """The least threshold that the loss can be certified to exceed rarely enough."""

    name = "loss_quantile"
    form = Form.NESTED
    reads = Output.LOSSES
    arguments = ("quantiles",)
    axis = "loss"

    quantile: float = 0.5

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """One claim for each quantile."""
        if request.target_class is not None:
            raise ValueError(
                "The metric 'loss_quantile' mixes classes in a way that a fit with "
                "target_class can't certify. Ask for 'mean_loss' instead."
            )
        given = request.arguments.get("quantiles", (0.5, 0.9))
        values = as_list(given)
        if not (
            values and all(isinstance(q, Real) and 0 < float(q) < 1 for q in values)
        ):
            raise ValueError(
                f"quantiles={given!r} must lie strictly between 0 and 1, such as "
                "[0.5, 0.9]."
            )
        return [cls(quantile=q) for q in dict.fromkeys(map(float, values))]

    @property
    def event(self) -> Event:
        """All quantiles share one family of events."""
        return Event("loss above value")

    @property
    def largest(self) -> float:
        """A loss has no limit."""
        return math.inf

    @property
    def title(self) -> str:
        """Its name, with the quantile."""
        return f"{self.name} {self.quantile:g}"

    @property
    def wording(self) -> str:
        """What it measures."""
        return f"the {self.quantile:g} quantile of the loss"

    def from_share(self, share: float) -> float:
        """Its formula gives the threshold itself."""
        return share
