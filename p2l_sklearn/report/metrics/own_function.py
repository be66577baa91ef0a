"""The mean of a function of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import Event
from p2l_sklearn.report.metrics.base import (
    METRICS,
    NOT_STORED,
    Form,
    Parts,
    Request,
    RowMetric,
    checked_max_loss,
    cut_to,
)


@dataclass(frozen=True, kw_only=True)
class OwnFunction(RowMetric):
    """The mean of ``function(estimator, X, y)``, cut to [0, ``max_loss``]."""

    form = Form.MEAN
    reads = Output.ANYTHING
    arguments = ("max_loss", "prevalence")
    axis = "value"
    owed = (
        "No certifying row shaped a function of the author's own, not even a pick, and "
        "it gives each row a value from that row alone.",
    )

    function_name: str
    max_loss: float = 1.0
    function: Callable[[Any, Any, Any], Any] | None = field(
        default=None, compare=False, metadata=NOT_STORED
    )

    @classmethod
    def of(cls, function: Callable[[Any, Any, Any], Any], request: Request) -> Self:
        """Name the metric after the function."""
        name = function_name(function)
        if name in METRICS:
            raise ValueError(
                f"metrics has a function named {name!r}, as a built-in metric is. "
                "Rename the function."
            )
        limit = checked_max_loss(request, f"The function {name}")
        return cls(function_name=name, max_loss=limit, function=function)

    @property
    def name(self) -> str:  # type: ignore[override]
        """The function's name."""
        return self.function_name

    @property
    def event(self) -> Event:
        """Apart from every built-in event, whatever its name."""
        return Event("mean of", (self.name,))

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
        return f"the mean of the function {self.name}, cut to [0, {self.max_loss:g}],"

    def parts(self, rows: Evaluation) -> Parts:
        """The bad part is the value over its limit."""
        if self.function is None:
            raise ValueError(f"A report can't store {self.name}. Pass it again.")
        return cut_to(rows.values_of(self.name, self.function), self.max_loss)


def function_name(function: Callable[..., Any]) -> str:
    """Return the name by which a report knows a function."""
    named = getattr(function, "func", function)  # A partial has no name of its own.
    name = getattr(function, "__name__", getattr(named, "__name__", None))
    return name or type(function).__name__
