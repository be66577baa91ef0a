"""Which bounds can be watched row by row, and why the others can't."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._record.record import REGIONS
from p2l_sklearn._reports.claim import CertifiedClaim, metric_of
from p2l_sklearn._reports.evaluation import Evaluation, Output
from p2l_sklearn._reports.metrics.base import Form, Metric, Parts, RowMetric
from p2l_sklearn._reports.metrics.loss_quantile import LossQuantile
from p2l_sklearn._reports.metrics.own_function import OwnFunction, function_name
from p2l_sklearn._reports.metrics.risk import Risk
from p2l_sklearn._reports.metrics.win_rate import WinRate
from p2l_sklearn._reports.names import as_list, quoted
from p2l_sklearn._reports.report import Report


class Bound(NamedTuple):
    """A certified bound on a metric, for all rows or within a subgroup."""

    metric: Metric
    value: float
    subgroup: Any = None
    has_given_shares: bool = False

    @property
    def title(self) -> str:
        """Its name, with any class and subgroup."""
        names = {"of": self.metric.label, "in": self.subgroup}
        where = [f"{word} {quoted(n)}" for word, n in names.items() if n is not None]
        shares = ["at prevalence"] * self.has_given_shares
        return " ".join([self.metric.title, *where, *shares])

    def obstacle(self, outputs: frozenset[Output]) -> str | None:
        """Say why it can't be watched, for a model with these outputs."""
        metric = self.metric
        if not isinstance(metric, RowMetric):
            return "it is about pairs of rows"
        if self.has_given_shares or metric.class_shares(None):
            return "it is for other shares of the classes than the rows have"
        if not 0 < metric.to_share(self.value) < 1:
            return "its bound says nothing"
        needed = metric.missing_from(outputs)
        return needed and f"it needs {needed.value}"


@dataclass(frozen=True, kw_only=True)
class _LossAbove(RowMetric):
    """A bound on a quantile is one on the chance that the loss exceeds it."""

    form = Form.EVENT
    reads = Output.LOSSES

    threshold: float

    @property
    def title(self) -> str:
        """Its name, with the threshold."""
        return f"loss above {self.threshold:.4g}"

    @property
    def wording(self) -> str:
        """What it measures."""
        return f"the chance of a {self.title}"

    def parts(self, rows: Evaluation) -> Parts:
        """A row with a larger loss is bad."""
        return Parts.of(rows.losses > self.threshold)


@dataclass(frozen=True, kw_only=True)
class _Miscoverage(_LossAbove):
    """A row that fails, with a loss above that of the last pick."""

    method: str

    @property
    def title(self) -> str:
        """Its name, with the method."""
        return f"miss by {self.method}"

    def parts(self, rows: Evaluation) -> Parts:
        """A row outside the set or interval is bad."""
        return Parts.of(rows.fails & (rows.losses > self.threshold))


def bounds_of_certificate(certificate: Certificate) -> list[Bound]:
    """Return the risk's bound, and if a target was missed, the set's or interval's."""
    risk = Risk(label=certificate.target_class, failure=certificate.failure)
    bounds = [Bound(risk, certificate.risk_bound)]
    value, threshold = certificate.miscoverage_bound, certificate.region_threshold
    if certificate.risk_bound == 1 and value is not None and threshold is not None:
        method = REGIONS[certificate.region or ""]
        bounds.append(Bound(_Miscoverage(threshold=threshold, method=method), value))
    return bounds


def bounds_of_report(
    report: Report, baseline: Any, functions: Iterable[Callable[..., Any]]
) -> list[Bound]:
    """Return each claim's bound, with what the report could not store."""
    given = {function_name(f): {"function": f} for f in as_list(functions)}
    given |= {} if baseline is None else {WinRate.name: {"baseline": baseline}}
    metrics = map(metric_of, report.claims)
    needed = {m.name for m in metrics if isinstance(m, OwnFunction | WinRate)}
    if needed != given.keys():
        raise ValueError(
            f"A report can't store a baseline or a function. This one needs them for "
            f"{sorted(needed)}, and they are given for {sorted(given)}. Pass the same "
            "ones as for the report, as baseline= and functions=."
        )
    return [_bound(claim, given.get(claim.metric, {})) for claim in report.claims]


def _bound(claim: CertifiedClaim, not_stored: dict[str, Any]) -> Bound:
    metric, value = metric_of(claim, **not_stored), claim.bound
    if isinstance(metric, LossQuantile):
        chance = 1 - metric.quantile if value < metric.largest else 1.0
        return Bound(_LossAbove(threshold=value), chance, claim.subgroup)
    return Bound(metric, value, claim.subgroup, bool(claim.prevalence))
