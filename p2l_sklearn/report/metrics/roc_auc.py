"""How well a score ranks one class above the rest."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.events import Classes, Event
from p2l_sklearn.report.metrics.base import Form, Metric, Request
from p2l_sklearn.report.names import a_few, quoted


@dataclass(frozen=True, kw_only=True)
class RocAuc(Metric):
    """The chance that a row of the class outscores another row. A tie counts a half."""

    name = "roc_auc"
    form = Form.PAIRS
    reads = Output.SCORES
    side = "lower"
    arguments = ("labels", "prevalence")

    # With two classes, both have one AUC: that of the second against the first.
    pair: tuple[Any, Any] | None = None

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """One claim for each class."""
        classes = request.classes
        if len(classes) == 2 and request.has_one_class:
            pair = (classes[0], classes[1])
            return [cls(label=label, pair=pair) for label in request.labels]
        if "prevalence" in request.arguments:
            raise ValueError(
                f"roc_auc can't go with prevalence for {len(classes)} classes, as it "
                "takes the mix of the other classes as it is. Use another report."
            )
        return super().requested(request)

    @property
    def positive(self) -> Any:
        """The class whose score ranks the rows."""
        return self.label if self.pair is None else self.pair[1]

    @property
    def event(self) -> Event:
        """Its classes are those that the positive one is set against."""
        rest = Classes(without=(self.label,))
        against = rest if self.pair is None else Classes(self.pair[0])
        return Event("ranked below", (self.positive,), against)

    @property
    def wording(self) -> str:
        """What it measures."""
        if self.pair is None:
            return f"the ROC AUC of class {quoted(self.label)} against the rest"
        other = self.pair[self.label == self.pair[0]]
        return f"the ROC AUC of class {quoted(self.label)} against {quoted(other)}"

    def check_classes(self, classes: Collection[Any]) -> None:
        """With a third class, a pair's AUC would be no class's against the rest."""
        if self.pair is not None and len(classes) > 2:
            raise ValueError(
                f"roc_auc knows only of {a_few(self.pair)} from the pretraining rows, "
                f"but the classes are {a_few(classes)}. Name them all in labels."
            )

    def class_shares(self, prevalence: Any) -> None:
        """The AUC of two classes is the same at any prevalence."""

    def mixed_with(self, target: Any) -> Classes | None:
        """It takes the two sides' counts as given, so only the rest can be a mix."""
        if self.pair is not None or self.label == target:
            return None
        return Classes(without=(self.label, target))


def pair_counts(positive: Floats, negative: Floats) -> tuple[int, int]:
    """Count the pairs that are in the right order, and those that tie."""
    # Sorted queries make the search several times faster.
    positive, negative = np.sort(positive), np.sort(negative)
    below = int(np.searchsorted(negative, positive, "left").sum())
    return below, int(np.searchsorted(negative, positive, "right").sum()) - below
