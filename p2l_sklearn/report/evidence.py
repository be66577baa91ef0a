"""The counts behind one bound."""

from dataclasses import dataclass
from typing import Any

from p2l_sklearn.bounds import TABLES
from p2l_sklearn.report import format_1
from p2l_sklearn.report.betting import Outcomes, betting_bound
from p2l_sklearn.report.events import Event

BET = "bet"


@dataclass(frozen=True)
class Evidence:
    """The counts behind one upper bound: on an event's chance, or on a share of bad.

    Attributes
    ----------
    event : str
        What is bounded, in words, and after a bar, within which rows.
    n : int
        The certifying rows within which it is bounded. For an AUC, the rows on the
        smaller side.
    k : int
        The picks that influenced the model and count at their worst.
    c : int
        The other rows that lie in the event, or have a bad part.
    delta : float
        This bound's share of δ. Evidence with the same ``key`` has one share.
    table : {"one-sided", "binomial", "focused", "budget", "bet"}
        The bound is this table's entry at ``k + c``, or for ``"bet"`` it follows from
        ``outcomes``. ``"binomial"`` is :func:`holdout_bound`, and ``"one-sided"`` is
        :func:`risk_bound`'s. ``"grid-budget"`` is release 0.2.0's ``"budget"``.
    setting : int or None
        The focused table's forecast, or the budget.
    value : float or None
        The event's threshold on the loss, or the given share of its class.
    key : tuple or None
        The event as data: its kind, what it is about, its classes and its subgroup.
    role : {"ratio", "bad", "not good", "share"}
        Where classes are mixed, which of a class's quantities is bounded.
    outcomes : tuple
        For a bet: each bad part and good part that occurs, with its count.
    scale : float
        For a bet: the bad part that counts as 1 in ``outcomes``.
    """

    event: str
    n: int
    k: int
    c: int
    delta: float
    table: str
    setting: int | None = None
    value: float | None = None
    key: Event | None = None
    role: str = "ratio"
    outcomes: Outcomes = ()
    scale: float = 1.0

    @property
    def upper(self) -> float:
        """The bound. With no rows it says nothing."""
        if self.table == BET:
            return self.scale * betting_bound(self.outcomes, self.delta)
        if self.k + self.c >= self.n:
            return 1.0
        return TABLES[self.table](self.k + self.c, self.n, self.delta, self.setting)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "key" in state else format_1.evidence_fields(state))
