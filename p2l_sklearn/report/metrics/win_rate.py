"""Whether the model is better than another."""

from dataclasses import dataclass, field
from typing import Any, Self

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.base import (
    NOT_STORED,
    Form,
    Parts,
    Request,
    RowMetric,
)


@dataclass(frozen=True, kw_only=True)
class WinRate(RowMetric):
    """Where just one of a model and a baseline is right, how often the model is."""

    name = "win_rate"
    form = Form.TWO_EVENTS
    reads = Output.DECISIONS
    side = "lower"
    arguments = ("baseline", "prevalence")
    owed = ("The baseline never saw the certifying rows.",)

    baseline_name: str
    baseline: Any = field(default=None, compare=False, metadata=NOT_STORED)

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """It needs a baseline."""
        baseline = request.arguments.get("baseline")
        if not hasattr(baseline, "predict"):
            raise ValueError(
                f"win_rate needs a baseline, and baseline={baseline!r} has no predict. "
                "Pass a fitted model that never saw the certifying rows."
            )
        return [cls(baseline_name=type(baseline).__name__, baseline=baseline)]

    @property
    def wording(self) -> str:
        """What it measures."""
        return (
            "the model's share of the rows on which just one of it and the baseline "
            f"{self.baseline_name} is right (its win rate)"
        )

    def parts(self, rows: Evaluation) -> Parts:
        """No model can lose on a row that the baseline gets wrong."""
        if self.baseline is None:
            raise ValueError("A report can't store its baseline. Pass it again.")
        answers = rows.predictions_of("baseline", self.baseline.predict)
        # Where the baseline raises, it gets the benefit of the doubt.
        theirs, ours = rows.are_right(answers) | ~answers.is_given, rows.is_right
        return Parts.of(theirs & ~ours, ours & ~theirs, theirs)
