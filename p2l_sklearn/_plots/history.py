"""The course of a fit."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from p2l_sklearn._plots.base import Display
from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.certificate import Round
from p2l_sklearn.function import P2LResult


class HistoryDisplay(Display):
    """The picks and the failing rows, round by round.

    It shows counts and no bounds: going back to the round that looks best would be
    a choice among many models, which no certificate covers.

    Parameters
    ----------
    history : list of Round
        A fitted estimator's ``history_``.
    show_failing : bool, default=True
        Whether to draw the failing rows.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, history: Sequence[Round], *, show_failing: bool = True) -> None:
        self.history = history
        self.show_failing = show_failing

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the history of anything that :func:`get_certificate` takes."""
        if isinstance(estimator, P2LResult):
            has_target = estimator.certificate.target_risk is not None
            return cls(estimator.history, show_failing=not has_target).plot(ax=ax)
        fit = unwrap(estimator).fit
        # While a regressor seeks its threshold, there is no failing to count.
        has_threshold = not fit.predictor.loss.finds_threshold
        return cls(fit.history, show_failing=has_threshold).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on these axes, or on new ones."""
        ax = self._axes(ax)
        refits = [entry.n_refits for entry in self.history]
        picks = np.cumsum([len(entry.picks) for entry in self.history])
        ax.plot(refits, picks, marker=".", label="Picks so far")
        if self.show_failing:
            failing = [entry.n_failing for entry in self.history]
            ax.plot(refits, failing, marker=".", label="Unpicked rows that fail")
        if refits:
            label = f"k = {picks[-1]}: only the last round is certified"
            ax.plot(refits[-1], picks[-1], "k*", markersize=12, label=label)
        headroom = 1.35 * ax.get_ylim()[1]  # For the legend.
        ax.set(xlabel="Refits", ylabel="Certifying rows", ylim=(0, headroom))
        ax.locator_params(integer=True)
        ax.legend(loc="upper left")
        return self
