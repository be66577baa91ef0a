"""Stand-in weights, which remove most of the bias that picks give to probabilities.

The training list holds the hard certifying rows and none of the easy ones. So the
easy pretraining rows get extra weight, and stand in for the rows that were not picked.
The weights come from n, the picks and the pretraining rows alone.
"""

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._loop.loop import RowLosses, round_up
from p2l_sklearn._loop.split import Mask, Positions, Split
from p2l_sklearn.bounds import Floats

_DEVIATIONS = 2.0  # Standard deviations, of a count of hard rows.


class StandInWeights:
    """Tracks which pretraining units are hard: those that rank above a pick."""

    def __init__(self, split: Split, strata: NDArray[np.generic], ranked: Mask) -> None:
        """Take each row's class, and whether the loop may pick rows like it."""
        self._split, self._strata = split, strata
        self._is_ranked = ranked[split.pretraining_units]
        self.units = split.pretraining_units[self._is_ranked]
        self._is_hard = np.zeros(len(self.units), dtype=bool)

    def update(
        self, picks: Positions, scored: RowLosses, last_picks: RowLosses
    ) -> Floats | None:
        """Return a weight for each row of the next training list.

        ``scored`` is for ``self.units``, under the model that made the last picks.
        """
        if not len(self.units):
            return None
        self._is_hard |= _outranks(scored, last_picks)
        self._allow_for_overfitting(scored, picks)
        split, is_easy = self._split, ~self._is_hard
        # With target_class, other classes are never picked, and so are all easy.
        weights = np.full(len(self._is_ranked), 1 + split.n / len(self.units))
        extra = (split.n - len(picks)) / max(1, int(is_easy.sum()))
        weights[self._is_ranked] = 1 + extra * is_easy
        weights = np.concatenate([weights, np.ones(len(picks))])
        units = np.concatenate([split.pretraining_units, picks])
        return np.repeat(weights, split.units.sizes(units))

    def _allow_for_overfitting(self, scored: RowLosses, picks: Positions) -> None:
        """Give each class about as large a share of hard units as it has of picks.

        An overfitted model, such as a forest, finds every pretraining row easy. We
        then treat each class's highest-loss rows as hard.
        """
        ratio = len(self.units) / self._split.n
        strata = self._strata[self.units]
        names, counts = np.unique(self._strata[picks], return_counts=True)
        for name, count in zip(names, counts, strict=True):
            members = strata == name
            shortfall = count * ratio - np.count_nonzero(self._is_hard & members)
            # The picks and the hard units are two Poisson counts of the same rate.
            if shortfall > _DEVIATIONS * np.sqrt(count * ratio * (1 + ratio)):
                easy = np.flatnonzero(members & ~self._is_hard)
                self._is_hard[easy[scored.among(easy).worst(round(shortfall))]] = True


def _outranks(scored: RowLosses, picks: RowLosses) -> Mask:
    """Mark the rows that the loop would have picked before the last of these picks."""
    is_larger = round_up(scored.losses) > round_up(picks.losses)[-1]
    outranks: Mask = (
        scored.fails & is_larger if picks.fails[-1] else scored.fails | is_larger
    )
    return outranks
