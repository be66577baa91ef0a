"""Choosing how each claim is bounded: its events, and a tool for each.

The choice reads the metric and the fit's settings, and never a row. So the events can
be counted, and δ shared among them, before any result is seen. docs/theory.md has the
table, under "Which tool".
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from p2l_sklearn.report.events import Classes, Event
from p2l_sklearn.report.influence import Influence
from p2l_sklearn.report.metrics.base import Form, Metric


class Tool(Enum):
    """The ways to bound one event."""

    NESTED = auto()  # The one-sided table, for a whole family of events.
    BINOMIAL = auto()  # The exact bound, among the rows that are bad or good.
    OWN_TABLE = auto()  # The certificate's.
    ONE_SIDED = auto()
    BET = auto()
    BET_ON_PAIRS = auto()
    CLASS_SHARE = auto()  # The binomial bound on the labels alone.


class Step(NamedTuple):
    """One bound that a claim rests on."""

    event: Event
    tool: Tool
    role: str = "ratio"
    class_share: float | None = None


class Plan(NamedTuple):
    """One claim, before its rows are counted."""

    metric: Metric
    subgroup: Any
    formula: str
    steps: list[Step]
    class_shares: Mapping[Any, float] | None = None


def plan_claim(
    metric: Metric,
    subgroup: Any,
    influence: Influence,
    prevalence: Mapping[Any, float] | None,
) -> Plan:
    """Return the first way that applies."""
    planner, target = _Planner(metric, subgroup, influence), influence.target_class
    if metric.form is Form.NESTED:
        step = Step(metric.event._replace(subgroup=subgroup), Tool.NESTED)
        return Plan(metric, subgroup, "threshold", [step])
    if shares := metric.class_shares(prevalence):
        return Plan(metric, subgroup, "given_mix", planner.given_mix(shares), shares)
    # K depends on the target class's count, so no one bound may pool it with others.
    if target is not None and (others := metric.mixed_with(target)) is not None:
        steps = planner.worst_mix(Classes(target), others)
        return Plan(metric, subgroup, "worst_mix", steps)
    return Plan(metric, subgroup, "upper", [planner.step(metric.event, metric.form)])


class _Planner(NamedTuple):
    metric: Metric
    subgroup: Any
    influence: Influence

    def step(self, event: Event, form: Form, role: str = "ratio") -> Step:
        event = event._replace(subgroup=self.subgroup)
        return Step(event, self._tool(event, form), role)

    def given_mix(self, shares: Mapping[Any, float]) -> list[Step]:
        return [
            step._replace(class_share=share)
            for label, share in shares.items()
            if share > 0
            for step in self._within(Classes(label))
        ]

    def worst_mix(self, first: Classes, second: Classes) -> list[Step]:
        """Bound each side, and the share of each whose growth could do harm."""
        steps = self._within(first) + self._within(second)
        for side, other in [(first, second), (second, first)]:
            is_harmless = (
                self.metric.within(side).bad is None
                or self.metric.within(other).not_good is None
            )
            if not is_harmless:
                among = self.metric.event.classes
                event = Event("share of", (side,), among, self.subgroup)
                steps.append(Step(event, Tool.CLASS_SHARE, "share"))
        return steps

    def _within(self, classes: Classes) -> list[Step]:
        form, (bad, not_good) = self.metric.form, self.metric.within(classes)
        form = Form.EVENT if form is Form.TWO_EVENTS else form
        roles = (
            {"ratio": bad} if bad == not_good else {"not good": not_good, "bad": bad}
        )
        return [
            self.step(event._replace(classes=classes), form, role)
            for role, event in roles.items()
            if event is not None
        ]

    def _tool(self, event: Event, form: Form) -> Tool:
        if form is Form.PAIRS:
            return Tool.BET_ON_PAIRS
        if form is Form.MEAN:
            return Tool.BET
        if event == self.influence.own_failure:
            return Tool.OWN_TABLE
        if not self.influence.is_possible(self.metric.reads, event.classes):
            return Tool.BINOMIAL
        return Tool.ONE_SIDED if form is Form.EVENT else Tool.BET
