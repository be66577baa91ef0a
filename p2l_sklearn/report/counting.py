"""Counting the certifying rows for a plan, with each influential pick at its worst."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import replace
from typing import Any

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn.bounds import Floats, why_not_focused
from p2l_sklearn.report.betting import Outcomes
from p2l_sklearn.report.events import Classes
from p2l_sklearn.report.evidence import BET, Evidence
from p2l_sklearn.report.metrics.base import Form, Metric, RowMetric
from p2l_sklearn.report.metrics.loss_quantile import LossQuantile
from p2l_sklearn.report.metrics.roc_auc import RocAuc, pair_counts
from p2l_sklearn.report.observed import Observed
from p2l_sklearn.report.plan import Plan, Step, Tool

_KEPT_EXACTLY = 64  # So few distinct values, such as costs, need no grid.
# A mean's terms are rounded up to these, which are finest where most losses lie.
_GRID = np.arange(1001) ** 2 / 1e6


class Tally(ABC):
    """One metric's values on all certifying rows, to be counted in any subgroup.

    ``places`` are a subgroup's positions among the certifying rows. The work for a
    subgroup is in proportion to its own size.
    """

    def __init__(self, metric: Metric, rows: Observed, delta: float) -> None:
        self._rows, self._influence, self._delta = rows, rows.influence, delta
        self._picks = rows.influence.influential_picks(metric.reads)

    def evidence(self, step: Step, places: Positions) -> Evidence:
        """Count the rows for one step."""
        if step.tool is not Tool.CLASS_SHARE:
            return self._count(step, places)
        among = self._of(step.event.classes, places)
        members = self._of(step.event.about[0], among)
        return self._make(step, len(among), 0, len(members), "binomial")

    @abstractmethod
    def estimate(self, plan: Plan, places: Positions) -> tuple[float | None, int]:
        """Return the metric on these rows if it has a value, and how many count."""

    @abstractmethod
    def _count(self, step: Step, places: Positions) -> Evidence:
        """Count the rows for a step that depends on the model."""

    def _of(self, classes: Classes, places: Positions) -> Positions:
        if classes == Classes():
            return places
        return places[self._rows.are_in(classes, places)]

    def _make(
        self, step: Step, n: Any, k: Any, c: Any, table: str, **more: Any
    ) -> Evidence:
        counts, more = (int(n), int(k), int(c)), {"value": step.class_share} | more
        event, role = step.event, step.role
        return Evidence(
            str(event), *counts, self._delta, table, key=event, role=role, **more
        )


def tally_of(metric: Metric, rows: Observed, delta: float) -> Tally:
    """Read what a metric needs from the model, once for all subgroups."""
    kinds: dict[Form, Any] = {Form.NESTED: _Losses, Form.PAIRS: _Pairs}
    tally: Tally = kinds.get(metric.form, _RowParts)(metric, rows, delta)
    return tally


class _RowParts(Tally):
    def __init__(self, metric: RowMetric, rows: Observed, delta: float) -> None:
        super().__init__(metric, rows, delta)
        self._metric = metric
        self._bad, self._good, _ = metric.parts(rows).with_worst(self._picks)

    def estimate(self, plan: Plan, places: Positions) -> tuple[float | None, int]:
        shares = {Classes(c): share for c, share in (plan.class_shares or {}).items()}
        bad = total = 0.0
        count, has_every_class = 0, True
        for classes, share in (shares or {Classes(): 1.0}).items():
            own = self._of(classes, places)
            sizes = self._bad[own] + self._good[own]
            if self._metric.form is Form.MEAN:  # A pick is a whole row of a mean.
                sizes = np.ones(len(own))
            weight = share / max(len(own), 1)
            bad += weight * self._bad[own].sum()
            total += weight * sizes.sum()
            count += int(np.count_nonzero(sizes))
            has_every_class &= len(own) > 0 or share == 0
        if not (total and has_every_class):
            return None, count
        return self._metric.from_share(float(bad / total)), count

    def _count(self, step: Step, places: Positions) -> Evidence:
        if step.tool is Tool.OWN_TABLE:
            return self._own_failure(step)
        places = self._of(step.event.classes, places)
        bad, good, picks = self._bad[places], self._good[places], self._picks[places]
        if step.role == "bad":
            good = 1 - bad
        elif step.role == "not good":
            bad = 1 - good
        c = np.count_nonzero((bad > 0) & ~picks)
        if step.tool is Tool.ONE_SIDED:
            return self._make(step, len(places), picks.sum(), c, "one-sided")
        n, k = np.count_nonzero(bad + good), np.count_nonzero(bad[picks])
        if step.tool is Tool.BINOMIAL:
            return self._make(step, n, k, c, "binomial")
        if self._metric.form is not Form.MEAN:
            outcomes = _occurring([(1, 0, k + c), (0, 1, n - k - c)])
            return self._make(step, n, k, c, BET, outcomes=outcomes)
        scale = self._metric.largest_bad(step.event.classes)
        values = _rounded_up(bad[~picks] / scale)
        outcomes = _occurring(
            [(value, 1 - value, count) for value, count in values]
            + [(value, 0, count) for value, count in _rounded_up(bad[picks] / scale)]
        )
        return self._make(step, n, k, c, BET, outcomes=outcomes, scale=scale)

    def _own_failure(self, step: Step) -> Evidence:
        """Bound the fit's own failure over all its ranked rows, by the fit's table."""
        record = self._influence.certificate
        n, size = record.n_samples, record.compression_size
        k = int(self._influence.refitted_picks.sum())
        if record.target_risk is not None:
            # K - 1, as fixed in advance. A missed target certifies no risk.
            c = (size - 1 if record.last_pick_passes else n) - k
            return self._make(step, n, k, c, "binomial")
        table, setting = "one-sided", None
        if not self._influence.could_refit:
            table = "binomial"
        elif record.pick_budget is not None:
            table, setting = record.budget_table, record.pick_budget
        elif record.bound == "focused" and not why_not_focused(
            record.forecast, self._delta
        ):
            table, setting = "focused", record.forecast
        return self._make(step, n, k, size - k, table, setting=setting)


class _Pairs(Tally):
    def __init__(self, metric: RocAuc, rows: Observed, delta: float) -> None:
        super().__init__(metric, rows, delta)
        self._metric, self._scores = metric, rows.score(metric.positive)
        self._loses = self._picks | np.isnan(self._scores)  # To any partner.

    def estimate(self, plan: Plan, places: Positions) -> tuple[float | None, int]:
        sides = self._sides(self._metric.event.classes, places)
        count = sum(map(len, sides))
        if not min(map(len, sides)):
            return None, count
        right, tied, _ = self._shares(*sides)
        return right + tied / 2, count

    def _count(self, step: Step, places: Positions) -> Evidence:
        sides = self._sides(step.event.classes, places)
        n, k = min(map(len, sides)), sum(self._picks[side].sum() for side in sides)
        right, tied, wrong = self._shares(*sides) if n else (0, 0, 0)
        outcomes = [(0, 1, n * right), (0.5, 0.5, n * tied), (1, 0, n * wrong)]
        return self._make(step, n, k, 0, BET, outcomes=_occurring(outcomes))

    def _sides(self, against: Classes, places: Positions) -> list[Positions]:
        positive = Classes(self._metric.positive)
        return [self._of(positive, places), self._of(against, places)]

    def _shares(self, *sides: Positions) -> tuple[float, float, float]:
        """Return the shares of all pairs that are in order, tied, and neither."""
        total = math.prod(map(len, sides))
        right, tied = pair_counts(*(self._scores[s[~self._loses[s]]] for s in sides))
        return right / total, tied / total, (total - right - tied) / total


class _Losses(Tally):
    def __init__(self, metric: LossQuantile, rows: Observed, delta: float) -> None:
        super().__init__(metric, rows, delta)
        self._quantile = metric.quantile

    def estimate(self, plan: Plan, places: Positions) -> tuple[float | None, int]:
        if not len(places):
            return None, 0
        losses = np.where(self._picks[places], np.inf, self._rows.losses[places])
        found = float(np.quantile(losses, self._quantile, method="inverted_cdf"))
        return found if found < np.inf else None, len(places)

    def _count(self, step: Step, places: Positions) -> Evidence:
        """Find the lowest loss that is certified to be exceeded rarely enough."""
        others = places[~self._picks[places]]
        others = others[np.argsort(-self._rows.losses[others], kind="stable")]
        negated = -self._rows.losses[others]  # Rising, as a search needs.
        n, k = len(places), len(places) - len(others)

        def above(rank: int) -> Evidence:
            c = np.searchsorted(negated, negated[rank])
            return self._make(step, n, k, c, "one-sided")

        def is_too_low(rank: int) -> bool:
            return above(rank).upper > 1 - self._quantile

        count = bisect_left(range(len(others)), True, key=is_too_low)
        threshold = -negated[count - 1] if count else np.inf
        if threshold == np.inf:
            return self._make(step, n, k, 0, "one-sided")
        near = others[count - 1 : count + 2]
        value = float(threshold + self._rows.rounding_allowance(near, threshold))
        return replace(above(count - 1), value=value)


def _rounded_up(values: Floats) -> list[tuple[float, int]]:
    """Count the distinct values, on a grid if there are many. Rounding is upward."""
    distinct, counts = np.unique(values.clip(0, 1), return_counts=True)
    if len(distinct) > _KEPT_EXACTLY:
        steps = np.searchsorted(_GRID, distinct)
        distinct, counts = _GRID, np.bincount(steps, counts, len(_GRID)).astype(int)
    return list(zip(distinct.tolist(), counts.tolist(), strict=True))


def _occurring(outcomes: list[Any]) -> Outcomes:
    return tuple((float(b), float(g), float(n)) for b, g, n in outcomes if n)
