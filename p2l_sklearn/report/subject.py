"""Checking that a report is about the decisions of the model that it is passed with."""

from typing import Any

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier

from p2l_sklearn.audit import get_certificate
from p2l_sklearn.report.context import Context
from p2l_sklearn.report.digest import digest_of_model
from p2l_sklearn.report.names import plain
from p2l_sklearn.report.report import Report


def check_same_fit(report: Report, model: Any) -> None:
    """Refuse a report unless it is about this P2L model's own ``predict``."""
    if report.certificate != get_certificate(model):
        raise ValueError(
            "report is about another fit than the model's. Pass the report that was "
            "made from this model."
        )
    if report.context and not report.context.is_own_rule:
        check_same_rule(report, model)


def check_same_rule(report: Report, model: Any) -> None:
    """Refuse a report unless it is known to be about this estimator's ``predict``."""
    context = report.context
    if context and context.is_own_rule and _has_the_fits_cut_off(context, model):
        return
    if not (context and context.rule_digest == digest_of_model(model)):
        rule = context.decision_rule if context else "It does not describe them."
        raise ValueError(
            f"report is about other decisions than those of this {type(model).__name__}"
            f". {rule} Pass the model or function that the report was made for."
        )


def _has_the_fits_cut_off(context: Context, model: Any) -> bool:
    """Recognise the ``FixedThresholdClassifier`` that ``to_sklearn`` returns."""
    if context.cut_off is None:
        return context.name.endswith(FixedThresholdClassifier.__name__)  # As the base.
    label, method, threshold = context.cut_off
    # A margin of probabilities is exported as a decision_function.
    expected = threshold if model.response_method == method else 2 * threshold - 1
    return bool(
        plain(model.pos_label) == label
        and not isinstance(model.threshold, str)
        and np.allclose(model.threshold, expected, rtol=1e-8, atol=1e-12)
    )
