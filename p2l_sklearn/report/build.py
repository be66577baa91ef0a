"""``certified_report``: fixing the list of claims, and sharing δ among them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from p2l_sklearn._fit.arguments import check_settings
from p2l_sklearn._loop.split import Positions
from p2l_sklearn.bounds import share_of
from p2l_sklearn.report.arguments import (
    checked_prevalence,
    choose_metrics,
    choose_subgroups,
)
from p2l_sklearn.report.claim import CertifiedClaim
from p2l_sklearn.report.context import context_of
from p2l_sklearn.report.counting import Tally, tally_of
from p2l_sklearn.report.metrics.base import Metric
from p2l_sklearn.report.observed import Observed
from p2l_sklearn.report.other_rules import ObservedFunction
from p2l_sklearn.report.plan import Plan, plan_claim
from p2l_sklearn.report.report import Report

_Wanted = str | Callable[[Any, Any, Any], Any]


def certified_report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    metrics: _Wanted | Iterable[_Wanted] | None = None,
    labels: Iterable[Any] | None = None,
    by: Any = None,
    prevalence: Mapping[Any, float] | None = None,
    delta: float | None = None,
    subgroups: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    max_loss: float | None = None,
    costs: Mapping[tuple[Any, Any], float] | None = None,
    bins: int | Sequence[float] | None = None,
    baseline: Any = None,
    predict: Callable[[Any], Any] | None = None,
) -> Report:
    """Certify recall, precision, AUC, costs and more, from the fit's own rows.

    A metric is computed as on a test set, with each pick counted at its worst.
    **Choose the arguments before you see any report.** Each further event takes a
    share of δ, so ask for no more than you need. An argument that no metric uses is
    an error.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes. It remembers any ``groups`` and
        ``seen`` that its fit had.
    X, y : array-like
        The rows that it was fitted on, in the same order. Others are refused. An
        outlier detector needs no y.
    metrics : str, callable or list of them, default=None
        Among ``"risk"``, ``"recall"``, ``"precision"``, ``"balanced_accuracy"``,
        ``"abstention"``, ``"selective_risk"``, ``"f1"``, ``"roc_auc"``, ``"brier"``,
        ``"calibration"``, ``"cost"``, ``"win_rate"``, ``"loss_quantile"`` and
        ``"mean_loss"``. A classifier's default is the first four, and the next two if
        it has ``predict_set``. A regressor's is the risk and the quantiles. Giving
        ``quantiles``, ``max_loss``, ``costs``, ``bins`` or ``baseline`` adds its
        metric to the default.

        A function ``(estimator, X, y)`` returns a value for each row, **from that row
        and the model's outputs alone**, and their mean is bounded. No certifying row
        may have shaped it, not even those in ``compression_set_``.
    labels : list, default=None
        The classes to report. By default, those of the pretraining rows, or else of
        ``initial_estimator``. A balanced accuracy is over these, and is in the default
        only if they leave none out. With several labels, the positions of y's
        columns, and by default all.
    by : array-like or DataFrame, default=None
        Each row's subgroup: **a fixed function of the row, never of the model**.
        Each metric is then also given for each subgroup. Several columns, as a frame,
        tuples or a MultiIndex, are crossed, and each subgroup is a tuple.
    prevalence : dict, default=None
        Every class's share where the model will be used, within each subgroup too.
        Claims at these shares hold if each class looks the same there. The risk and
        the quantiles stay at the shares of these rows.
    delta : float, default=None
        All claims hold together with confidence ``1 - delta``. By default, the fit's.
    subgroups : list, default=None
        The values of ``by`` to report. By default, those of the pretraining rows.
    quantiles : list of float, default=None
        For ``"loss_quantile"``: 0.5 and 0.9 by default.
    max_loss : float, default=None
        For ``"mean_loss"`` and for functions, whose values are cut to
        [0, ``max_loss``].
    costs : dict, default=None
        For ``"cost"``: ``{(truth, predicted): cost}``. A mistake that is not listed
        costs 1, and a right answer 0.
    bins : list of float or int, default=None
        For ``"calibration"``: the edges of the bins of predicted probability, or a
        number of equal bins.
    baseline : estimator, default=None
        For ``"win_rate"``: a fitted model that **never saw the certifying rows**.
    predict : callable, default=None
        A function of X whose decisions are certified in place of the model's: an ONNX
        session, a quantised net, a rule on top. It returns what ``predict`` does, or
        for a regressor ``(lower, upper)``. It must be made **from the model and the
        pretraining rows alone**, and decide each row by itself. No certifying row may
        have shaped it, not even those in ``compression_set_``.

    Returns
    -------
    Report

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from p2l_sklearn import P2LClassifier, certified_report
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = P2LClassifier(RidgeClassifier(), random_state=0).fit(X, y)
    >>> report = certified_report(model, X, y, metrics=["recall"])
    >>> report.bound("recall", label=1) > 0.9
    True
    """
    given = {
        "labels": labels,
        "prevalence": prevalence,
        "quantiles": quantiles,
        "max_loss": max_loss,
        "costs": costs,
        "bins": bins,
        "baseline": baseline,
    }
    arguments = {name: value for name, value in given.items() if value is not None}
    rows = (
        Observed(model, X, y)
        if predict is None
        else ObservedFunction(model, X, y, predict)
    )
    delta = rows.certificate.delta if delta is None else delta
    check_settings({"delta": delta})
    chosen = choose_metrics(metrics, arguments, rows)
    members, left_out = choose_subgroups(by, subgroups, rows)
    shares = checked_prevalence(prevalence, rows)
    claims = certify_claims(rows, chosen, members, shares, float(delta))
    return Report(claims, float(delta), rows.certificate, context_of(rows, left_out))


def certify_claims(
    rows: Observed,
    metrics: Sequence[Metric],
    subgroups: Mapping[Any, Positions],
    prevalence: Mapping[Any, float] | None,
    delta: float,
) -> tuple[CertifiedClaim, ...]:
    """Bound each metric in each subgroup, all together with confidence 1 - delta."""
    plans = [
        [plan_claim(metric, name, rows.influence, prevalence) for name in subgroups]
        for metric in metrics
    ]
    events = {step.event for own in plans for plan in own for step in plan.steps}
    level = share_of(delta, rows.certificate.n_candidates * len(events))
    claims: dict[Any, list[CertifiedClaim]] = {name: [] for name in subgroups}
    for metric, own in zip(metrics, plans, strict=True):
        tally = tally_of(metric, rows, level)
        for plan in own:
            claim = _claim(plan, tally, subgroups[plan.subgroup], prevalence)
            claims[plan.subgroup].append(claim)
    return tuple(claim for own in claims.values() for claim in own)


def _claim(
    plan: Plan, tally: Tally, places: Positions, prevalence: Mapping[Any, float] | None
) -> CertifiedClaim:
    metric, shares = (
        plan.metric,
        prevalence if plan.class_shares is prevalence else None,
    )
    estimate, n_rows = tally.estimate(plan, places)
    return CertifiedClaim(
        metric=metric.name,
        label=metric.label,
        subgroup=plan.subgroup,
        quantile=getattr(metric, "quantile", None),
        formula=plan.formula,
        evidence=tuple(tally.evidence(step, places) for step in plan.steps),
        estimate=estimate,
        n_rows=n_rows,
        prevalence=tuple(shares.items()) if shares else None,
        settings=metric.settings,
    )
