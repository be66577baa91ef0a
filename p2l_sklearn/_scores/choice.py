"""From the ``loss`` parameter to a score."""

from collections.abc import Mapping
from typing import Any

from p2l_sklearn._scores.base import Score
from p2l_sklearn._scores.classes import CrossEntropy, Margin, OwnClassLoss
from p2l_sklearn._scores.cut_off import OneClass
from p2l_sklearn._scores.errors import AbsoluteError, OwnLoss, QuantileError

CLASS_LOSSES: dict[str, type[Score]] = {
    "auto": Margin,
    "margin": Margin,
    "cross_entropy": CrossEntropy,
}
ERROR_LOSSES: dict[str, type[Score]] = {
    "auto": AbsoluteError,
    "absolute_error": AbsoluteError,
    "quantile": QuantileError,
}


def choose_score(params: Mapping[str, Any], classifies: bool) -> Score:
    """Return the score for an estimator's parameters, which have been checked."""
    loss, threshold = params["loss"], params["decision_threshold"]
    threshold = None if threshold is None else float(threshold)
    score: Score
    if callable(loss):
        kind = OwnClassLoss if classifies else OwnLoss
        score = kind(threshold, loss, params["loss_name"])
    else:
        score = (CLASS_LOSSES if classifies else ERROR_LOSSES)[loss](threshold)
    label = params.get("target_class")
    return score if label is None else OneClass(None, score, label)
