"""The split into pretraining and certifying units. It looks at neither X nor y.

A unit is what was drawn independently: a row, or a group of rows. Each is known by
the position of the one row that is scored for it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from p2l_sklearn._arrays import Mask, Positions


class Rows:
    """Each row is a unit."""

    name = "row"

    def __init__(self, count: int) -> None:
        self.count = count

    def scored_rows(self, generator: np.random.Generator) -> Positions:
        """Return one row for each unit."""
        return np.arange(self.count)

    def members(self, units: Positions) -> Positions:
        """Return all rows of these units, unit by unit."""
        return units

    def sizes(self, units: Positions) -> Positions:
        """Return the number of rows in each of these units."""
        return np.ones_like(units)


class Groups(Rows):
    """Rows with the same code are one unit. The codes run from 0, with no gap."""

    name = "group"

    def __init__(self, codes: Positions) -> None:
        self._codes, self._sizes = codes, np.bincount(codes)
        self._rows = np.argsort(codes, kind="stable")
        self._starts = np.cumsum(self._sizes) - self._sizes

    def scored_rows(self, generator: np.random.Generator) -> Positions:
        """Draw one row of each group, uniformly."""
        return self._rows[self._starts + generator.integers(self._sizes)]

    def members(self, units: Positions) -> Positions:
        sizes = self.sizes(units)
        shifts = self._starts[self._codes[units]] - (np.cumsum(sizes) - sizes)
        places: Positions = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        return self._rows[places]

    def sizes(self, units: Positions) -> Positions:
        return self._sizes[self._codes[units]]


@dataclass(frozen=True)
class Split:
    """The pretraining units, and the certifying ones in tie order."""

    units: Rows
    pretraining_units: Positions
    certifying: Positions
    n: int  # The number of certifying units that are ranked. An audit holds it fixed.
    left_out: Mask | None = None  # Rows that are never trained on.

    @cached_property
    def pretraining(self) -> Positions:
        """All rows of the pretraining units."""
        return self._rows_of(self.pretraining_units)

    def training(self, picks: Positions) -> Positions:
        """Return the training list: the pretraining rows, then the picked units'."""
        return np.concatenate([self.pretraining, self._rows_of(picks)])

    def _rows_of(self, units: Positions) -> Positions:
        rows = self.units.members(units)
        return rows if self.left_out is None else rows[~self.left_out[rows]]

    def within(self, is_member: Mask) -> "Split":
        """Rank only a subgroup that is fixed in advance, and take n from its size."""
        members = self.certifying[is_member[self.certifying]]
        return replace(self, certifying=members, n=len(members))

    def keeping(self, picks: Positions) -> "Split":
        """Drop all other certifying units, as an audit does, and leave n as it is."""
        kept = np.isin(self.certifying, picks)
        return replace(self, certifying=self.certifying[kept])

    def inner(self, part: Positions) -> "Split":
        """Split the pretraining units alone, with those at these indices certifying."""
        units = self.pretraining_units
        return Split(self.units, np.delete(units, part), units[part], len(part))

    def folds(self, count: int) -> Iterator["Split"]:
        """Yield inner splits, in which each part certifies in turn."""
        indices = np.arange(len(self.pretraining_units))
        return map(self.inner, np.array_split(indices, count))


def draw_split(
    units: Rows, size: float, shuffle: bool, seed: int, seen: Mask | None = None
) -> Split:
    """Give pretraining the seen units, and ``size`` of the rest: a share or a count."""
    generator = np.random.default_rng(seed)
    order = units.scored_rows(generator)
    if shuffle:  # One permutation gives the split and the tie order.
        order = order[generator.permutation(len(order))]
    pretrains = np.zeros(len(order), dtype=bool) if seen is None else seen[order]
    rest = np.flatnonzero(~pretrains)
    cut = size if isinstance(size, Integral) else math.floor(size * len(rest) + 1e-9)
    if cut >= len(rest):
        raise ValueError(
            f"pretrain_size={size!r} leaves no certifying rows, as there are "
            f"{len(rest)} sample(s) to split: {units.name}s that are not marked as "
            "seen. Lower it, or pass more."
        )
    pretrains[rest[: int(cut)]] = True
    return Split(units, order[pretrains], order[~pretrains], len(rest) - int(cut))
