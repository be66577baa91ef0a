"""One claim of a report, whose figure follows from its evidence."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from p2l_sklearn.report import format_1
from p2l_sklearn.report.evidence import Evidence
from p2l_sklearn.report.formulas import FORMULAS
from p2l_sklearn.report.metrics.base import METRICS, Form, Metric
from p2l_sklearn.report.metrics.own_function import OwnFunction

_USEFUL = 0.5  # A bound on a rate says little until it is below this.


@dataclass(frozen=True, kw_only=True)
class CertifiedClaim:
    """One row of a :class:`Report`.

    Attributes
    ----------
    metric : str
        What is bounded.
    label, subgroup, quantile, bin
        The class, subgroup, quantile and bin of probabilities that it is about, or
        None.
    side : {"upper", "lower"}
        Whether the truth is at most ``bound``, or at least.
    bound : float
        Computed from ``evidence``.
    estimate : float or None
        The metric on the certifying rows, with each pick that influenced the model at
        its worst. It is not certified. None where those rows give it no value.
    n_rows : int or None
        The certifying rows that count: for a precision, say, those predicted as the
        class, and the picks that could have been.
    rows_needed : int or None
        Set where the class or subgroup has too few certifying rows, and the bound is
        the trivial one. It is how many would give a bound better than one half, or a
        finite quantile, if none of them were picked or wrong.
    prevalence : tuple or None
        The (class, share) pairs at which it holds, if not at those of the rows.
    settings : dict
        The rest of what defines the metric, such as ``costs`` or ``max_loss``.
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
    estimate: float | None = None
    n_rows: int | None = None
    prevalence: tuple[tuple[Any, float], ...] | None = None
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        vars(self).update(format_1.implied_fields(vars(self)))
        metric = metric_of(self)
        trivial = 0.0 if metric.side == "lower" else metric.largest
        if self.formula in format_1.FORMULAS:
            bound = format_1.FORMULAS[self.formula](self.evidence)
            # A mean of recalls goes on without a small class, which counts as missed.
            needs_rows = self.metric != "balanced_accuracy"
            smallest = self.evidence[0]
        else:
            bound = metric.from_share(FORMULAS[self.formula](self.evidence))
            is_one_event = metric.form in (Form.EVENT, Form.NESTED)
            needs_rows = bound == trivial or (is_one_event and len(self.evidence) == 1)
            smallest = min(self.evidence, key=lambda item: item.n)
        useful = _USEFUL if self.quantile is None else 1 - self.quantile
        needed = _rows_needed(smallest, useful) if needs_rows else None
        bound = bound if needed is None else trivial
        vars(self).update(side=metric.side, bound=bound, rows_needed=needed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"settings": {}} | format_1.implied_fields(state) | state)

    @property
    def bin(self) -> tuple[float, float] | None:
        """The edges of a calibration claim's bin."""
        return self.settings.get("bin")


def metric_of(claim: CertifiedClaim, **not_stored: Any) -> Metric:
    """Rebuild a claim's metric, with its ``baseline`` or ``function`` if given."""
    fields = {"label": claim.label} | claim.settings | not_stored
    if claim.quantile is not None:
        fields["quantile"] = claim.quantile
    if claim.metric in METRICS:
        return METRICS[claim.metric](**fields)
    fields["function_name"] = claim.metric
    return OwnFunction(**fields)


def are_one_claim(claims: Sequence[CertifiedClaim]) -> bool:
    """Tell whether claims differ in their label at most, as two classes' AUCs do."""
    return len({(claim.evidence, claim.quantile) for claim in claims}) == 1


def _rows_needed(evidence: Evidence, useful: float) -> int | None:
    table = "binomial" if evidence.table == "binomial" else "one-sided"

    def is_enough(n: int) -> bool:
        return replace(evidence, n=n, k=0, c=0, table=table).upper <= useful

    if evidence.upper <= useful or is_enough(evidence.n):
        return None
    most = math.ceil(2 * (4 - math.log(evidence.delta)) / useful)
    return bisect_left(range(most), True, key=is_enough)
