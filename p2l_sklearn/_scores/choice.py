"""From the ``loss`` parameter to a score."""

from typing import Any

from p2l_sklearn._scores.base import Score
from p2l_sklearn._scores.classes import CrossEntropy, Margin, OwnClassLoss
from p2l_sklearn._scores.errors import AbsoluteError, OwnLoss

CLASS_LOSSES: dict[str, type[Score]] = {
    "auto": Margin,
    "margin": Margin,
    "cross_entropy": CrossEntropy,
}
ERROR_LOSSES: dict[str, type[Score]] = {
    "auto": AbsoluteError,
    "absolute_error": AbsoluteError,
}


def choose_score(loss: Any, threshold: float | None, classifies: bool) -> Score:
    """Return the score for a loss that has been checked."""
    threshold = None if threshold is None else float(threshold)
    if callable(loss):
        return (OwnClassLoss if classifies else OwnLoss)(threshold, loss)
    return (CLASS_LOSSES if classifies else ERROR_LOSSES)[loss](threshold)
