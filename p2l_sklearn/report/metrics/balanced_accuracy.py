"""The mean of the recalls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import MISSED, Event
from p2l_sklearn.report.metrics.base import Form, Parts, Request, RowMetric
from p2l_sklearn.report.names import a_few


@dataclass(frozen=True, kw_only=True)
class BalancedAccuracy(RowMetric):
    """The accuracy where the classes of ``labels`` have equal shares."""

    name = "balanced_accuracy"
    form = Form.EVENT
    reads = Output.DECISIONS
    needs_one_class = True
    side = "lower"
    arguments = ("labels",)

    labels: tuple[Any, ...] = ()

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """One claim covers all the labels."""
        if len(request.labels) < 2:
            raise ValueError(
                "balanced_accuracy needs two or more labels, and there is only "
                f"{a_few(request.labels)}. For one class, ask for its recall."
            )
        return [cls(labels=request.labels)]

    @property
    def event(self) -> Event:
        """Within each class, it is the event that the recall rests on."""
        return MISSED

    @property
    def wording(self) -> str:
        """What it measures."""
        classes = f"classes {a_few(self.labels)}" if self.labels else "the classes"
        return f"the mean recall over {classes} (the balanced accuracy)"

    def class_shares(self, prevalence: Any) -> Mapping[Any, float]:
        """Equal shares, whatever the prevalence."""
        return dict.fromkeys(self.labels, 1 / len(self.labels))

    def parts(self, rows: Evaluation) -> Parts:
        """A miss is bad."""
        return Parts.of(~rows.is_right)
