"""Which bounds can be watched row by row, and why the others can't."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.audit import get_certificate
from p2l_sklearn.report.claim import CertifiedClaim, metric_of
from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.balanced_accuracy import BalancedAccuracy
from p2l_sklearn.report.metrics.base import Form, Metric, Parts, RowMetric
from p2l_sklearn.report.metrics.loss_quantile import LossQuantile
from p2l_sklearn.report.metrics.own_function import OwnFunction, function_name
from p2l_sklearn.report.metrics.risk import Risk
from p2l_sklearn.report.metrics.win_rate import WinRate
from p2l_sklearn.report.names import as_list, plain, quoted
from p2l_sklearn.report.report import Report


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
        if self.has_given_shares or isinstance(metric, BalancedAccuracy):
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
class _IntervalMiss(_LossAbove):
    """The interval holds the targets whose loss is at most the threshold."""

    @property
    def title(self) -> str:
        """Its name."""
        return "miss by predict_interval"


@dataclass(frozen=True, kw_only=True)
class _SetMiss(_LossAbove):
    """The set holds the prediction too."""

    @property
    def title(self) -> str:
        """Its name."""
        return "miss by predict_set"

    def parts(self, rows: Evaluation) -> Parts:
        """A wrong row with a larger loss is bad."""
        return Parts.of(~rows.is_right & (rows.losses > self.threshold))


def bounds_of_model(model: Any) -> list[Bound]:
    """Return the risk's bound, and the set's or interval's unless that implies it."""
    record, fit = get_certificate(model), unwrap(model).fit
    label = plain(getattr(fit.predictor.loss, "label", None))
    bounds = [Bound(Risk(label=label, failure=record.failure), record.risk_bound)]
    value, threshold = record.miscoverage_bound, record.region_threshold
    if value is None or threshold is None:
        return bounds
    is_set = record.region == "set"
    if record.risk_bound == 1 or not (is_set or threshold == fit.threshold):
        miss = _SetMiss if is_set else _IntervalMiss
        bounds.append(Bound(miss(threshold=threshold), value))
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
