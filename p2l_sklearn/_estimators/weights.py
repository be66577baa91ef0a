"""Stand-in weights: easy pretraining rows stand in for the unpicked certifying rows.

They come from n, the picks and the pretraining rows alone.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Floats, Mask, Positions, Scores, round_up
from p2l_sklearn._engine.split import Split

_CHANCE = 2.0  # A shortfall of marks beyond this many deviations is no accident.


class StandIns:
    """Marks the pretraining units that the picks' sweep has passed over."""

    def __init__(self, split: Split, strata: NDArray[np.generic], ranked: Mask) -> None:
        """``strata`` and ``ranked`` give each row's class, and whether it is ranked."""
        self._split, self._strata = split, strata
        self._is_ranked = ranked[split.pretraining_units]
        self.units = split.pretraining_units[self._is_ranked]
        self._marked = np.zeros(len(self.units), dtype=bool)

    def weights(
        self, picks: Positions, score: Callable[[Positions], Scores]
    ) -> Floats | None:
        """Mark under the model that made the last picks, and weigh the list."""
        if not len(self.units):
            return None
        scores, last = score(self.units), score(picks[-2:])
        is_larger = round_up(scores.losses) > round_up(last.losses)[-1]
        self._marked |= (
            scores.fails & is_larger if last.fails[-1] else scores.fails | is_larger
        )
        self._top_up(scores, picks)
        split, unmarked = self._split, ~self._marked
        # Units that are never ranked keep their share of the whole.
        weights = np.full(len(self._is_ranked), 1 + split.n / len(self.units))
        extra = (split.n - len(picks)) / max(1, int(unmarked.sum()))
        weights[self._is_ranked] = 1 + extra * unmarked
        weights = np.concatenate([weights, np.ones(len(picks))])
        units = np.concatenate([split.pretraining_units, picks])
        return np.repeat(weights, split.units.sizes(units))

    def _top_up(self, scores: Scores, picks: Positions) -> None:
        """Mark a class's worst units where it has far fewer marks than its picks imply.

        A forest or a booster gets its own training rows right, so none outranks a
        pick. Their order among themselves still shows which were hard.
        """
        ratio = len(self.units) / self._split.n
        strata = self._strata[self.units]
        names, counts = np.unique(self._strata[picks], return_counts=True)
        for name, count in zip(names, counts, strict=True):
            members = strata == name
            shortfall = count * ratio - np.count_nonzero(self._marked & members)
            if shortfall > _CHANCE * np.sqrt(count * ratio * (1 + ratio)):
                free = np.flatnonzero(members & ~self._marked)
                self._marked[free[scores.among(free).worst(round(shortfall))]] = True
