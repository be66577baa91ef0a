"""Letting a replay make a fit's picks, where only rounding would change their order.

A replay scores the picks without the other rows, so in other batches than the fit did.
In single precision, that can swap two rows, or move one across the threshold.
"""

import numpy as np

from p2l_sklearn._engine.loop import Round, Trainee
from p2l_sklearn._engine.ranking import Positions, RowLosses, round_up


class WithStoredLosses:
    """A trainee whose losses become the stored ones, if within a tolerance of them."""

    def __init__(
        self,
        trainee: Trainee,
        history: list[Round],
        threshold: float | None,
        tolerance: float,
    ) -> None:
        self._trainee, self._rounds = trainee, list(history)
        self._threshold, self._tolerance = threshold, tolerance

    def refit(self, picks: Positions) -> str:
        """Refit, and go on to the next stored round."""
        self._rounds = self._rounds[1:]
        return self._trainee.refit(picks)

    def fast_losses(self, rows: Positions) -> RowLosses | None:
        """Score rows by the faster way, if there is one."""
        found = self._trainee.fast_losses(rows)
        return found and self._corrected(rows, found)

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows by the current model."""
        return self._corrected(rows, self._trainee.losses(rows, all_losses))

    def n_failing(self, rows: Positions) -> int:
        """Count the failing rows."""
        return self._trainee.n_failing(rows)

    def _corrected(self, rows: Positions, found: RowLosses) -> RowLosses:
        if not (self._rounds and self._rounds[0].picks):
            return found
        entry, losses = self._rounds[0], found.losses
        # The round's picks had their stored losses, and no other row had more.
        lowest = entry.losses[-1]
        just_below = lowest - 1e-9 * abs(lowest) if lowest < np.inf else lowest
        expected = np.where(round_up(losses) > lowest, just_below, losses)
        stored = dict(zip(entry.picks, entry.losses, strict=True))
        is_pick = np.isin(rows, entry.picks)
        expected[is_pick] = [stored[row] for row in rows[is_pick].tolist()]
        is_rounding = np.isclose(losses, expected, rtol=0, atol=self._tolerance)
        # A stored loss is rounded up, which alone must not fail a row.
        is_rounding &= round_up(losses) != expected
        corrected = np.where(is_rounding, expected, losses)
        if self._threshold is None:
            return RowLosses(found.fails, corrected)
        crosses = (losses > self._threshold) != (corrected > self._threshold)
        return RowLosses(found.fails ^ crosses, corrected)
