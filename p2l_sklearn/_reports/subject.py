"""Checking that a report is about the model that it is passed with."""

from typing import Any

import numpy as np

from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._reports.names import plain, quoted
from p2l_sklearn._reports.report import Report


def check_same_fit(report: Report, certificate: Certificate) -> None:
    """Refuse the report of another fit than the one with this certificate."""
    if report.certificate != certificate:
        raise ValueError(
            "report is about another fit than the model's. Pass the report that was "
            "made from this model."
        )


def check_same_cut_off(report: Report, model: Any) -> None:
    """Refuse a report of ``certified_cut_off``, unless the model has its cut-off."""
    if not (report.context and report.context.cut_off):
        return
    label, method, threshold = report.context.cut_off
    own = getattr(model, "threshold", None)
    if not (
        plain(getattr(model, "pos_label", None)) == label
        and getattr(model, "response_method", None) == method
        and not isinstance(own, str | None)
        and np.allclose(own, threshold, rtol=1e-8, atol=0)  # JSON may drop digits.
    ):
        raise ValueError(
            f"report is about the rule that predicts {quoted(label)} from a {method} "
            f"of {threshold:.4g}, and the model has another. Pass the classifier that "
            "certified_cut_off returned with it."
        )
