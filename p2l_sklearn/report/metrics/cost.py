"""The mean cost of the decisions."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import Classes
from p2l_sklearn.report.metrics.base import (
    Form,
    Parts,
    Request,
    RowMetric,
)
from p2l_sklearn.report.names import a_few, plain, quoted

_UNLISTED = 1.0  # The cost of a mistake that is not listed.


@dataclass(frozen=True, kw_only=True)
class Cost(RowMetric):
    """``costs`` holds a true class, a predicted class and their cost."""

    name = "cost"
    reads = Output.DECISIONS
    needs_one_class = True
    arguments = ("costs", "prevalence")
    axis = "cost"

    costs: tuple[tuple[Any, Any, float], ...]

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """It needs the costs."""
        given = request.arguments.get("costs")
        if not isinstance(given, Mapping) or not all(
            isinstance(pair, tuple) and len(pair) == 2 for pair in given
        ):
            raise ValueError(
                f"cost needs costs, and costs={given!r} is not valid. Use a dict such "
                "as {('sick', 'well'): 10}, whose keys are (truth, predicted)."
            )
        for pair, cost in given.items():
            if not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
                raise ValueError(
                    f"costs gives {pair!r} the cost {cost!r}. Use finite numbers of 0 "
                    "or more: for a gain, add the same amount to every cost."
                )
        costs = ((plain(a), plain(b), float(cost)) for (a, b), cost in given.items())
        return [cls(costs=tuple(costs))]

    @property
    def form(self) -> Form:  # type: ignore[override]
        """Where every cost is 0 or 1, it is the chance of one event."""
        is_event = all(cost in (0, _UNLISTED) for *_, cost in self.costs)
        return Form.EVENT if is_event else Form.MEAN

    @property
    def largest(self) -> float:
        """The largest cost."""
        return self._dearest(Classes())

    @property
    def wording(self) -> str:
        """What it measures."""
        listed = "".join(
            f"{cost:g} for {quoted(truth)} predicted as {quoted(predicted)}, "
            for truth, predicted, cost in self.costs
        )
        rest = "and 1 for any other mistake" if listed else "1 for each mistake"
        return f"the mean cost, at {listed}{rest},"

    def check_classes(self, classes: Collection[Any]) -> None:
        """A misspelt class would leave its mistakes at a cost of 1."""
        named = (label for *pair, _ in self.costs for label in pair)
        if unknown := [label for label in named if label not in classes]:
            raise ValueError(
                f"The costs name {a_few(unknown)}, but the classes are "
                f"{a_few(classes)}. Correct that, or leave it out."
            )

    def parts(self, rows: Evaluation) -> Parts:
        """A row that the model raises on has its class's largest cost."""
        costs, worst = _UNLISTED * ~rows.is_right, np.full(len(rows.y), _UNLISTED)
        for truth, predicted, cost in self.costs:
            is_class = rows.is_class(truth)
            costs[is_class & rows.predicts(predicted)] = cost
            worst[is_class] = self._dearest(Classes(truth))
        costs = np.where(rows.predictions.is_given, costs, worst)
        return Parts.of(costs / self.largest, worst=worst / self.largest)

    def largest_bad(self, classes: Classes) -> float:
        """A class whose mistakes are cheap gets a tighter bound."""
        return self._dearest(classes) / self.largest

    def _dearest(self, classes: Classes) -> float:
        listed = [cost for truth, _, cost in self.costs if classes.includes(truth)]
        return max([_UNLISTED, *listed])
