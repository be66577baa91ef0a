"""From counts to bounds: all the mathematics of a report.

docs/theory.md has the proofs, under "The sweep".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from p2l_sklearn._record.tables import TABLES


@dataclass(frozen=True)
class Evidence:
    """The counts behind one upper bound on the chance of an event.

    Attributes
    ----------
    event : str
        What is bounded, in words, and after a bar, within which rows.
    n : int
        The certifying rows within which it is bounded.
    k : int
        The picks among them that had a say in the model.
    c : int
        The others among them that lie in the event.
    delta : float
        This bound's share of δ. Nested events have one share between them.
    table : {"one-sided", "binomial", "focused", "budget"}
        The bound is this table's entry at ``k + c``. ``"binomial"`` is
        :func:`holdout_bound`, and ``"one-sided"`` is :func:`risk_bound`'s.
    setting : int or None
        The focused table's forecast, or the budget.
    value : float or None
        The event's threshold on the loss, or the weight that its bound is given.
    """

    event: str
    n: int
    k: int
    c: int
    delta: float
    table: str
    setting: int | None = None
    value: float | None = None

    @property
    def upper(self) -> float:
        """The bound on the event's chance. It is 1 with no rows."""
        if self.k + self.c >= self.n:
            return 1.0
        return TABLES[self.table](self.k + self.c, self.n, self.delta, self.setting)


def _up(value: float) -> float:
    """Allow for the rounding of a few operations."""
    return value + 1e-14 * abs(value)


def _upper(evidence: Sequence[Evidence]) -> float:
    return evidence[0].upper


def _mean_of_complements(evidence: Sequence[Evidence]) -> float:
    return max(0.0, 1 - _up(sum(e.upper for e in evidence) / len(evidence)))


def _precision(evidence: Sequence[Evidence]) -> float:
    """Take the misses, then pairs: a rate of false alarms, and its rows' share.

    The first pair's share is that of all other classes.
    """
    misses, *rest = (e.upper for e in evidence)
    alarms = sum(
        rate * share for rate, share in zip(rest[::2], rest[1::2], strict=True)
    )
    return _share_of_hits((1 - misses) * (1 - rest[1]), alarms)


def _precision_at_prevalence(evidence: Sequence[Evidence]) -> float:
    """Take misses, then false alarms class by class, each weighted by its class."""
    own, *others = evidence
    alarms = sum((e.value or 0) * e.upper for e in others)
    return _share_of_hits((own.value or 0) * (1 - own.upper), alarms)


def _share_of_hits(hits: float, alarms: float) -> float:
    return max(0.0, 1 - _up(alarms / (hits + alarms)) - 1e-15) if hits > 0 else 0.0


def _selective_risk(evidence: Sequence[Evidence]) -> float:
    wrong, abstains = (e.upper for e in evidence)
    return min(1.0, _up(wrong / (1 - abstains))) if abstains < 1 else 1.0


def _threshold(evidence: Sequence[Evidence]) -> float:
    """Return the event's threshold, which is missing where none is certified."""
    return math.inf if evidence[0].value is None else evidence[0].value


def _area(evidence: Sequence[Evidence]) -> float:
    """Integrate the chance that the loss exceeds t. The last event marks the end."""
    starts = [e.value or 0.0 for e in evidence]
    widths = (b - a for a, b in pairwise(starts))
    area = math.fsum(w * e.upper for w, e in zip(widths, evidence, strict=False))
    return min(starts[-1], _up(area))


FORMULAS: dict[str, Callable[[Sequence[Evidence]], float]] = {
    "upper": _upper,
    "complement": _mean_of_complements,
    "precision": _precision,
    "precision_at_prevalence": _precision_at_prevalence,
    "selective_risk": _selective_risk,
    "threshold": _threshold,
    "area": _area,
}
