"""``certified_cut_off``: choosing a two-class model's cut-off after its fit."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.model_selection import FixedThresholdClassifier

from p2l_sklearn._loop.split import Mask
from p2l_sklearn._model.tasks import CLASSIFICATION
from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.bounds import Floats, share_of
from p2l_sklearn.export.sklearn_model import plain_copy, with_threshold
from p2l_sklearn.report import layout
from p2l_sklearn.report.arguments import choose_metrics
from p2l_sklearn.report.build import certify_claims
from p2l_sklearn.report.claim import CertifiedClaim
from p2l_sklearn.report.context import context_of
from p2l_sklearn.report.digest import digest_of_model
from p2l_sklearn.report.names import a_few, plain, quoted
from p2l_sklearn.report.other_rules import ObservedCutOff
from p2l_sklearn.report.report import Report

_TRIED = 20  # Each pays this share of δ, even if fewer are distinct.


class _Trial(NamedTuple):
    threshold: float
    claim: CertifiedClaim


def certified_cut_off(
    model: Any,
    X: Any,
    y: Any,
    *,
    label: Any,
    precision: float | None = None,
    costs: Mapping[tuple[Any, Any], float] | None = None,
) -> tuple[FixedThresholdClassifier, Report]:
    """Move a two-class model's cut-off, for a certified precision or the lowest cost.

    It tries 20 cut-offs, which the model and the pretraining rows fix, each at a
    twentieth of the fit's δ. **Choose the arguments before you see any result.** For
    a certified recall, fit with ``target_class`` instead.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes, around a classifier with
        ``predict_proba`` or else ``decision_function``. It is left as it is.
    X, y : array-like
        The rows that it was fitted on, in the same order. Others are refused.
    label : label
        The class that is predicted where its score reaches the cut-off.
    precision : float, default=None
        Take the lowest cut-off, and so the most recall, at which the class's
        precision is certified to be at least this.
    costs : dict, default=None
        Or take the cut-off with the lowest certified mean cost, given as
        ``{(truth, predicted): cost}``. A mistake that is not listed costs 1.

    Returns
    -------
    classifier : FixedThresholdClassifier
        Fitted, and with no part of this package in it, as from :func:`to_sklearn`.
    report : Report
        Its certified precision or cost. The fit's certificate is about another rule.

    Raises
    ------
    ValueError
        If the precision is certified at no cut-off. The message gives the best.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from p2l_sklearn import P2LClassifier, certified_cut_off
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = P2LClassifier(RidgeClassifier(), pick_budget=0, random_state=0)
    >>> rule, report = certified_cut_off(model.fit(X, y), X, y, label=0, precision=0.9)
    >>> report.bound("precision") >= 0.9
    True
    """
    _check_goal(precision, costs)
    label = plain(label)
    scorer = _scorer(model, label)
    rows = ObservedCutOff(model, X, y, scorer, label)
    name, arguments = (
        ("precision", {"labels": [label]})
        if costs is None
        else ("cost", {"costs": costs})
    )
    metrics, delta = choose_metrics(name, arguments, rows), rows.certificate.delta
    everyone, level = {None: np.arange(len(rows.y))}, share_of(delta, _TRIED)
    trials = [
        _Trial(cut, *certify_claims(rows.at(cut), metrics, everyone, None, level))
        for cut in _cut_offs(*rows.pretraining_scores(), rows.method)
    ]
    if precision is None:
        best = min(trials, key=lambda trial: trial.claim.bound)
    else:
        best = _first_with(precision, trials)
    own_label = next(c for c in scorer.classes_ if plain(c) == label)
    rule = with_threshold(scorer, own_label, rows.method, best.threshold)
    context = context_of(rows.at(best.threshold))
    context = replace(context, rule_digest=digest_of_model(rule))
    return rule, Report((best.claim,), delta, rows.certificate, context)


def _check_goal(precision: Any, costs: Any) -> None:
    if (precision is None) == (costs is None):
        raise ValueError("Give either precision or costs, to choose the cut-off by.")
    if costs is None and not (isinstance(precision, Real) and 0 < float(precision) < 1):
        raise ValueError(
            f"precision={precision!r} is not valid. Use a number strictly between 0 "
            "and 1, such as 0.9."
        )


def _scorer(model: Any, label: Any) -> Any:
    """Return a plain copy of the model without any cut-off, if one can be put on it."""
    found = unwrap(model)
    predictor = found.fit.predictor
    trained = predictor.task.classes_of(predictor.model)
    if predictor.task is not CLASSIFICATION or not (
        len(trained) == len(predictor.classes) == 2
    ):
        raise ValueError(
            "certified_cut_off needs a classifier that was trained on two classes, "
            "with one for each row. For one class among several, fit on y == label."
        )
    if label not in (classes := list(map(plain, trained))):
        raise ValueError(
            f"label={quoted(label)} is not a class. Choose among {a_few(classes)}."
        )
    scorer = plain_copy(found, for_scores=True)
    if not (hasattr(scorer, "predict_proba") or hasattr(scorer, "decision_function")):
        raise ValueError(
            "The model gives no scores for a cut-off to apply to. Use a base with "
            "predict_proba or decision_function."
        )
    return scorer


def _cut_offs(scores: Floats, is_label: Mask, method: str) -> list[float]:
    """Return rising cut-offs. To keep δ/20 valid, these must be pretraining rows.

    Half follow the label's own scores, and so its recall. The rest are spread evenly,
    as a model that overfits gives its pretraining rows the scores of no new row.
    """
    own = scores[is_label & np.isfinite(scores)]
    count = _TRIED // 2 if len(own) else 0
    by_recall = np.quantile(own, _middles(count)) if count else own
    even = np.linspace(0, 1, _TRIED - count + 1)[1:-1]
    even = np.append(even, even[0] / 2)  # For a class that is dear to miss.
    if method == "decision_function":
        spread = np.std(scores[np.isfinite(scores)]) if count else 1.0
        even = logit(even) * spread / 2
    found = np.unique(np.concatenate([by_recall, even]))
    # Many rows may tie at such a score, and rounding must not part them.
    return [float(each) for each in found - 1e-6 * np.abs(found)]


def _middles(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def _first_with(precision: float, trials: list[_Trial]) -> _Trial:
    for trial in trials:
        if trial.claim.bound >= precision:
            return trial
    best = max(trials, key=lambda trial: trial.claim.bound).claim
    advice = "Fit with pick_budget=0, as each pick counts as a false alarm, or use"
    raise ValueError(
        f"No cut-off has a certified precision of {precision} for class "
        f"{quoted(best.label)}. The most that can be certified is {layout.number(best)}"
        f". {advice if any(e.k for e in best.evidence) else 'Use'} more rows or a "
        "better model."
    )
