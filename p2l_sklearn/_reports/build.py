"""``certified_report``: fixing the list of claims, and sharing δ among them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import plain_label
from p2l_sklearn._fitted.state import Fit
from p2l_sklearn._fitted.unwrap import get_certificate, unwrap
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._reports.claim import CertifiedClaim
from p2l_sklearn._reports.metrics import Draft, Metrics
from p2l_sklearn._reports.observed import Observed
from p2l_sklearn._reports.report import Report
from p2l_sklearn._reports.sweep import Scope, Sweep
from p2l_sklearn._validation.groups import per_row_names
from p2l_sklearn._validation.settings import check_settings

_OF_CLASSES = ("recall", "precision", "balanced_accuracy")
_OF_SETS = ("abstention", "selective_risk")
_OF_LOSSES = ("loss_quantile", "mean_loss")
_ALL = ("risk", *_OF_CLASSES, *_OF_SETS, *_OF_LOSSES)


def certified_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    metrics: str | Sequence[str] | None = None,
    labels: Sequence[Any] | None = None,
    by: Any = None,
    prevalence: Mapping[Any, float] | None = None,
    delta: float | None = None,
    subgroups: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    max_loss: float | None = None,
) -> Report:
    """Certify recall, precision, risk by subgroup and more, from the fit's own rows.

    **Choose the arguments before you see any report.** Each further event takes a
    share of δ, so ask for no more than you need.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes. It remembers any ``groups`` and
        ``seen`` that its fit had.
    X, y : array-like
        The rows that it was fitted on, in the same order. Others are refused.
    metrics : str or list of str, default=None
        Among ``"risk"``, ``"recall"``, ``"precision"``, ``"balanced_accuracy"``,
        ``"abstention"``, ``"selective_risk"``, ``"loss_quantile"`` and
        ``"mean_loss"``. A classifier's default is the first four, and the next two if
        it has ``predict_set``. A regressor's is the risk and the quantiles. Giving
        ``quantiles`` or ``max_loss`` adds that metric to the default.
    labels : list, default=None
        The classes to report. By default, those of the pretraining rows. A balanced
        accuracy is over these, and is in the default only if they leave none out.
    by : array-like, default=None
        Each row's subgroup: **a fixed function of the row, never of the model**.
        Each metric is then also given for each subgroup.
    prevalence : dict, default=None
        Every class's share where the model will be used, for the precision. It holds
        if each class looks the same there.
    delta : float, default=None
        All claims hold together with confidence ``1 - delta``. By default, the fit's.
    subgroups : list, default=None
        The values of ``by`` to report. By default, those of the pretraining rows.
    quantiles : list of float, default=None
        For ``"loss_quantile"``: 0.5 and 0.9 by default.
    max_loss : float, default=None
        For ``"mean_loss"``, which is the mean of the loss cut to [0, ``max_loss``].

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
    certificate, found = get_certificate(model), unwrap(model)
    delta = certificate.delta if delta is None else delta
    check_settings({"delta": delta})
    observed = Observed(found.estimator, found.transformed(X), y)
    names = _metric_names(metrics, observed.fit, quantiles, max_loss)
    known = []
    if set(names) & set(_OF_CLASSES):
        if labels is None and not len(observed.fit.pretraining):
            labels = getattr(found.estimator.initial_estimator, "classes_", None)
        known = _fixed_in_advance("labels", labels, observed.all_y, observed)
    if "balanced_accuracy" in names and not _can_balance(known, metrics, observed):
        names.remove("balanced_accuracy")
    settings = (
        known,
        _checked_prevalence(prevalence, known, by, names),
        _checked_quantiles(quantiles),
        max_loss and float(max_loss),
    )
    scopes = _scopes(by, subgroups, observed)

    def drafts(level: float) -> Iterable[tuple[str, Any, Draft]]:
        source = Metrics(observed, Sweep(observed, level), *settings)
        for subgroup, scope in scopes:
            for name in names:
                yield from ((name, subgroup, d) for d in getattr(source, name)(scope))

    # Which events there are depends on the arguments alone, and not on their level.
    events = {item.event for *_, draft in drafts(delta) for item in draft.evidence}
    level = share_of(float(delta), certificate.n_candidates * len(events))
    claims = tuple(
        CertifiedClaim(
            metric=name,
            label=plain_label(draft.label),
            subgroup=plain_label(subgroup),
            quantile=draft.quantile,
            formula=draft.formula,
            evidence=tuple(draft.evidence),
        )
        for name, subgroup, draft in drafts(level)
    )
    return Report(claims, float(delta), certificate)


def _metric_names(metrics: Any, fit: Fit, quantiles: Any, max_loss: Any) -> list[str]:
    has_sets, classifies = (
        fit.certificate.region == "set",
        len(fit.predictor.classes) > 0,
    )
    if metrics is None:
        metrics = ["risk", *_OF_CLASSES * classifies, *_OF_SETS * has_sets]
        metrics += ["loss_quantile"] * (not classifies or quantiles is not None)
        metrics += ["mean_loss"] * (max_loss is not None)
    names = list(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))
    if not names or set(names) - set(_ALL):
        raise ValueError(f"metrics={metrics!r} is not valid. Use some of {_ALL}.")
    obstacles = {
        _OF_CLASSES: not classifies and "needs a classifier",
        _OF_SETS: not has_sets and "needs predict_set, and so a target_risk alone",
        _OF_LOSSES: fit.certificate.target_class is not None
        and "mixes classes, which a fit with target_class can't certify",
    }
    for kinds, obstacle in obstacles.items():
        if obstacle and (name := next((n for n in names if n in kinds), None)):
            raise ValueError(f"The metric {name!r} {obstacle}.")
    if "mean_loss" in names and not (
        np.isreal(max_loss) and 0 < (max_loss or 0) < np.inf
    ):
        raise ValueError(
            f"mean_loss needs a finite max_loss above 0, not {max_loss!r}: no sample "
            "bounds the mean of an unbounded loss. Fix it before you look at the rows."
        )
    return names


def _can_balance(labels: list[Any], metrics: Any, observed: Observed) -> bool:
    """Tell whether to give a balanced accuracy. Unasked, it must cover every class."""
    if metrics is None:
        pretraining = observed.all_y[observed.fit.pretraining]
        return len(labels) > 1 and set(map(_python, np.unique(pretraining))) <= set(
            labels
        )
    if len(labels) < 2:
        raise ValueError(
            f"balanced_accuracy needs two or more labels, and there are {labels}. "
            "For one class, ask for its recall."
        )
    return True


def _fixed_in_advance(
    name: str, given: Any, values: Any, observed: Observed
) -> list[Any]:
    """Return the user's list, or the pretraining rows': never the certifying rows'."""
    if given is None:
        found = np.unique(values[observed.fit.pretraining])
        if not len(found):
            raise ValueError(
                f"There are no pretraining rows to take {name} from. Pass {name}."
            )
    else:
        found = np.array(
            list(given) if isinstance(given, set) else given, dtype=object, ndmin=1
        )
        if not any((values == value).any() for value in found):
            raise ValueError(
                f"None of {name}={given!r} occurs. The rows have "
                f"{np.unique(values).tolist()[:20]}."
            )
    return list(dict.fromkeys(_python(value) for value in found))


def _python(value: Any) -> Any:
    is_plain = isinstance(value, np.generic) and value.dtype.kind not in "mM"
    return value.item() if is_plain else value


def _scopes(by: Any, subgroups: Any, observed: Observed) -> list[tuple[Any, Scope]]:
    everyone = Scope("", np.ones(len(observed.rows), dtype=bool))
    if by is None:
        if subgroups is not None:
            raise ValueError("subgroups lists values of by. Pass by as well.")
        return [(None, everyone)]
    values = per_row_names("by", by, len(observed.all_y))
    return [(None, everyone)] + [
        (name, everyone.within(f"subgroup {name!r}", values[observed.rows] == name))
        for name in _fixed_in_advance("subgroups", subgroups, values, observed)
    ]


def _checked_prevalence(
    prevalence: Any, labels: list[Any], by: Any, names: list[str]
) -> dict[Any, float] | None:
    if prevalence is None:
        return None
    if by is not None:
        raise ValueError(
            "prevalence can't go with by: each subgroup has shares of its own. "
            "Use one of the two."
        )
    if "precision" not in names:
        raise ValueError(
            "prevalence is for the metric 'precision', which is not asked for."
        )
    pairs = prevalence.items() if hasattr(prevalence, "items") else []
    shares = {_python(label): float(share) for label, share in pairs}
    is_whole = (
        math.isclose(sum(shares.values()), 1, rel_tol=1e-6)
        and min(shares.values()) >= 0
    )
    if not is_whole or set(labels) - shares.keys():
        raise ValueError(
            f"prevalence={prevalence!r} must be a dict that gives every class a share, "
            f"{labels} among them, and the shares must add up to 1."
        )
    return shares


def _checked_quantiles(quantiles: Any) -> list[float]:
    values = np.array((0.5, 0.9) if quantiles is None else quantiles, float, ndmin=1)
    if not (len(values) and ((values > 0) & (values < 1)).all()):
        raise ValueError(f"quantiles={quantiles!r} must lie strictly between 0 and 1.")
    return list(dict.fromkeys(values.tolist()))
