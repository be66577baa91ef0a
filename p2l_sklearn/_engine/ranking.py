"""The order in which rows are picked: by (fails, loss, tie order)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class RowLosses(NamedTuple):
    """For each row, in tie order: whether it fails, and its loss, never NaN."""

    fails: Mask
    losses: Floats

    @property
    def n_failing(self) -> int:
        """How many of the rows fail."""
        return int(np.count_nonzero(self.fails))

    def among(self, indices: Positions) -> "RowLosses":
        """Keep the rows at these indices."""
        return RowLosses(self.fails[indices], self.losses[indices])

    def worst(self, count: int) -> Positions:
        """Return the indices of the top rows. Every failing row outranks the rest."""
        failing = _largest(self.losses, np.flatnonzero(self.fails), count)
        if len(failing) == count:
            return failing
        rest = _largest(self.losses, np.flatnonzero(~self.fails), count - len(failing))
        return np.concatenate([failing, rest])


def apply_threshold(losses: Floats, threshold: float | None) -> RowLosses:
    """Fail the rows above the threshold, and those with no finite loss."""
    losses = np.where(np.isnan(losses), np.inf, losses)
    losses = np.maximum(losses, np.finfo(float).min)
    fails = losses == np.inf
    return RowLosses(
        fails if threshold is None else fails | (losses > threshold), losses
    )


def round_up(losses: Floats) -> Floats:
    """Round up to 32 bits, the precision at which losses are ranked.

    A matrix product's last bits depend on a row's place in the batch. Without this,
    the order of two equal rows would depend on which other rows were scored.
    """
    mantissa, exponent = np.frexp(losses)
    with np.errstate(over="ignore"):
        rounded: Floats = np.ldexp(np.ceil(mantissa * 2.0**32), exponent - 32)
    return rounded


def _largest(losses: Floats, among: Positions, count: int) -> Positions:
    keys = -round_up(losses[among])
    if 0 < count < len(among):
        contenders = keys <= np.partition(keys, count - 1)[count - 1]
        among, keys = among[contenders], keys[contenders]
    return among[np.argsort(keys, kind="stable")[:count]]
