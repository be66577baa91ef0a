"""One type for each theorem: how rows rank, when to stop, and what may be claimed.

Every field of a goal is fixed before a certifying row is scored. As in the paper, n
counts the certifying rows, k all picks, and R the picks of one round.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from p2l_sklearn._engine.ranking import RowLosses


class LastPick(NamedTuple):
    """How the last pick scored under the final model, with its loss rounded up."""

    fails: bool = True
    loss: float = math.inf


class Claim(NamedTuple):
    """What a finished run may claim."""

    terms: dict[str, Any]  # The certificate's fields that name the theorem.
    threshold: float | None  # A row with a larger loss fails.
    region_threshold: float | None  # The largest loss within a set or interval.


@dataclass(frozen=True)
class Goal(ABC):
    """What the loop is run for."""

    has_fixed_size: ClassVar[bool] = False  # Whether k is fixed in advance.

    def rank(self, scored: RowLosses) -> RowLosses:
        """Return the failures and losses by which rows are ranked."""
        return scored

    def stop_reason(self, n_picks: int) -> str | None:
        """Say why no round may follow, whatever the other rows hold."""
        return None

    def round_size(self, wanted: int, n_picks: int) -> int:
        """Cut the schedule's R to what the goal has left."""
        return wanted

    def has_too_few_failures(self, scored: RowLosses, count: int) -> bool:
        """Tell whether too few rows fail for a round of this size."""
        return scored.n_failing < count

    def last_size(self, scored: RowLosses, n_picks: int) -> int:
        """Return how many rows the last round adds, without a refit."""
        return scored.n_failing

    @abstractmethod
    def claim(self, last: LastPick, threshold: float | None) -> Claim:
        """Return the claim, given the user's own threshold if there is one."""


@dataclass(frozen=True)
class CountFailures(Goal):
    """The paper's goal: pick until no row fails, and read a table at k."""

    bound: str
    forecast: int | None = None

    def claim(self, last: LastPick, threshold: float | None) -> Claim:
        """Claim the table's entry for the user's own threshold."""
        terms = {"bound": self.bound, "forecast": self.forecast}
        return Claim(terms, threshold, threshold)


@dataclass(frozen=True)
class SpendBudget(Goal):
    """Refit on exactly B picks, failing or not, then count the rows that fail."""

    budget: int  # B, which is below n.

    def stop_reason(self, n_picks: int) -> str | None:
        """Stop at B, and for no other reason."""
        return "refit_budget" if n_picks >= self.budget else None

    def round_size(self, wanted: int, n_picks: int) -> int:
        """Stay within the budget."""
        return min(wanted, self.budget - n_picks)

    def has_too_few_failures(self, scored: RowLosses, count: int) -> bool:
        """Never: the bound holds only if the model is final after exactly B picks."""
        return False

    def claim(self, last: LastPick, threshold: float | None) -> Claim:
        """Claim the hold-out bound at k, at the level that B allows."""
        terms = {"bound": "budget", "pick_budget": self.budget}
        return Claim(terms, threshold, threshold)


@dataclass(frozen=True)
class MeetTarget(Goal):
    """Make exactly K picks. The target is met if the K-th does not fail."""

    has_fixed_size = True

    target: float
    size: int  # K. It is 0 if there are too few rows for the target.
    refitted: int  # How many of the picks may be refitted on: fewer than K.
    is_budgeted: bool = False  # Whether pick_budget set that number.

    def stop_reason(self, n_picks: int) -> str | None:
        """Stop in time for the final model to make the K-th pick."""
        if not self.size:
            return "too_few_rows"
        return "refit_budget" if n_picks >= self.refitted else None

    def round_size(self, wanted: int, n_picks: int) -> int:
        """Stay within the picks that may be refitted on."""
        return min(wanted, self.refitted - n_picks)

    def last_size(self, scored: RowLosses, n_picks: int) -> int:
        """Fill up to K, with failing rows or not."""
        return self.size - n_picks

    def claim(self, last: LastPick, threshold: float | None) -> Claim:
        """Claim the target if it is met, and the K-th pick's loss either way."""
        largest = last.loss
        if threshold is not None and not last.fails:
            largest = min(largest, threshold)  # Rounding up may have taken it past.
        return Claim(self._terms(not last.fails), threshold, largest)

    def _terms(self, is_met: bool) -> dict[str, Any]:
        terms = {"bound": "binomial", "target_risk": self.target}
        budget = self.refitted if self.is_budgeted else None
        return terms | {"last_pick_passes": is_met, "pick_budget": budget}


@dataclass(frozen=True)
class FindThreshold(MeetTarget):
    """Make exactly K picks by loss alone. The K-th pick's loss is the threshold."""

    def rank(self, scored: RowLosses) -> RowLosses:
        """Count every row as failing: with no threshold yet, none has passed."""
        return RowLosses(np.ones_like(scored.fails), scored.losses)

    def claim(self, last: LastPick, threshold: float | None) -> Claim:
        """Claim the target at the threshold found, unless that is infinite."""
        return Claim(self._terms(last.loss < math.inf), last.loss, last.loss)
