"""Counting the rows for an event, and choosing the table that the counts may use.

docs/theory.md has the proofs, under "The sweep". Every choice of table here depends
on the fit's settings and the event alone, never on how the counts came out.
"""

from typing import NamedTuple

import numpy as np

from p2l_sklearn._engine.ranking import Mask
from p2l_sklearn._record import focused
from p2l_sklearn._reports.evidence import Evidence
from p2l_sklearn._reports.observed import Observed


class Scope(NamedTuple):
    """A subgroup that is fixed in advance, such as a class or a sex."""

    words: str
    members: Mask
    may_be_ranked: bool = True  # False where the loop never looked at its rows.

    def within(self, words: str, members: Mask, may_be_ranked: bool = True) -> "Scope":
        """Narrow the scope."""
        joined = f"{self.words}, {words}" if self.words else words
        return Scope(
            joined, self.members & members, self.may_be_ranked and may_be_ranked
        )


class Sweep:
    """Continues a finished fit's sweep over other events, each at the level delta."""

    def __init__(self, observed: Observed, delta: float) -> None:
        fit = observed.fit
        self._certificate, self._delta = fit.certificate, delta
        goal, schedule = fit.choices.goal, fit.choices.schedule
        self._could_refit = not (goal.stop_reason(0) or schedule.stop_reason(0, 0))
        self._picked = np.isin(observed.rows, fit.picks)
        self._refitted = self._picked & ~np.isin(observed.rows, fit.history[-1].picks)

    def influential_picks(self, uses_last_picks: bool = False) -> Mask:
        """Mark the picks that count in k, given whether the event uses a found cut."""
        # The last pass had a say if its rows stopped the loop, or set a threshold.
        stopped_it = self._certificate.stop_reason == "few_failures"
        return self._picked if stopped_it or uses_last_picks else self._refitted

    def event(
        self, words: str, scope: Scope, happens: Mask, uses_last_picks: bool = False
    ) -> Evidence:
        """Bound one event within a scope."""
        could_have_a_say = scope.may_be_ranked and (
            self._could_refit or uses_last_picks
        )
        table = "one-sided" if could_have_a_say else "binomial"
        return self._count(
            words, scope, happens, self.influential_picks(uses_last_picks), table
        )

    def nested(self, words: str, scope: Scope, happens: Mask) -> Evidence:
        """Bound one of a nested family of events, which share one sweep and one δ."""
        return self._count(words, scope, happens, self.influential_picks(), "one-sided")

    def of_labels(self, words: str, scope: Scope, happens: Mask) -> Evidence:
        """Bound an event that the model has no part in, such as a class's share."""
        return self._count(words, scope, happens, np.zeros_like(happens), "binomial")

    def own_failure(self, words: str) -> Evidence:
        """Bound the fit's own failure over all its ranked rows, by the fit's table."""
        record, delta = self._certificate, self._delta
        n, size = record.n_samples, record.compression_size
        k = int(np.count_nonzero(self._refitted))
        if record.target_risk is not None:
            # K - 1, as fixed in advance. A missed target certifies no risk.
            c = (size - 1 if record.last_pick_passes else n) - k
            return Evidence(words, n, k, c, delta, "binomial")
        table, setting = "one-sided", None
        if not self._could_refit:
            table = "binomial"
        elif record.bound == "budget":
            table, setting = record.budget_table, record.pick_budget
        elif record.bound == "focused" and not focused.obstacle(record.forecast, delta):
            table, setting = "focused", record.forecast
        return Evidence(words, n, k, size - k, delta, table, setting)

    def _count(
        self, words: str, scope: Scope, happens: Mask, said: Mask, table: str
    ) -> Evidence:
        members = scope.members
        n, k, c = (
            int(np.count_nonzero(mask))
            for mask in (members, members & said, members & ~said & happens)
        )
        event = f"{words} | {scope.words}" if scope.words else words
        return Evidence(event, n, k, c, self._delta, table)
