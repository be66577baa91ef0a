"""One claim of a report, whose figure follows from its evidence."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Any

from p2l_sklearn._reports.evidence import FORMULAS, Evidence

_LOWER = ("recall", "balanced_accuracy", "precision")
_USEFUL = 0.5  # A bound on a rate says little until it is below this.


@dataclass(frozen=True, kw_only=True)
class CertifiedClaim:
    """One row of a :class:`Report`.

    Attributes
    ----------
    metric : str
        What is bounded.
    label, subgroup, quantile
        The class, subgroup and quantile that it is about, or None.
    side : {"upper", "lower"}
        Whether the truth is at most ``bound``, or at least.
    bound : float
        Computed from ``evidence``.
    rows_needed : int or None
        Set where the class or subgroup has too few certifying rows, and the bound is
        the trivial one. It is how many would give a bound better than one half, or a
        finite quantile, if none of them were picked or wrong.
    formula : str
        How the evidence is combined.
    evidence : tuple of Evidence
        The counts and the share of δ for each event that the claim rests on.
    """

    metric: str
    label: Any = None
    subgroup: Any = None
    quantile: float | None = None
    side: str = field(init=False)
    bound: float = field(init=False)
    rows_needed: int | None = field(init=False)
    formula: str
    evidence: tuple[Evidence, ...]

    def __post_init__(self) -> None:
        is_lower, bound = self.metric in _LOWER, FORMULAS[self.formula](self.evidence)
        useful = _USEFUL if self.quantile is None else 1 - self.quantile
        needed = _rows_needed(self.evidence[0], useful)
        # A mean of recalls goes on without a small class, which counts as missed.
        if needed is not None and self.metric != "balanced_accuracy":
            trivial = {"threshold": math.inf, "area": self.evidence[-1].value}
            bound = trivial.get(self.formula) or float(not is_lower)
        else:
            needed = None
        side = "lower" if is_lower else "upper"
        vars(self).update(side=side, bound=bound, rows_needed=needed)


def _rows_needed(evidence: Evidence, useful: float) -> int | None:
    table = "binomial" if evidence.table == "binomial" else "one-sided"

    def is_enough(n: int) -> bool:
        return replace(evidence, n=n, k=0, c=0, table=table).upper <= useful

    if evidence.upper <= useful or is_enough(evidence.n):
        return None
    most = math.ceil(2 * (4 - math.log(evidence.delta)) / useful)
    return bisect_left(range(most), True, key=is_enough)
