"""The split into pretraining and certifying rows. It looks at neither X nor y."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from p2l_sklearn._engine.ranking import Mask, Positions


@dataclass(frozen=True)
class Split:
    """Positions of the pretraining rows, and of the certifying rows in tie order."""

    pretraining: Positions
    certifying: Positions
    n: int  # The number of certifying rows drawn, which an audit holds fixed.

    def training(self, picks: Positions) -> Positions:
        """Return the training list: the pretraining rows, then the picks."""
        return np.concatenate([self.pretraining, picks])

    def keeping(self, kept: Mask) -> "Split":
        """Drop certifying rows, as an audit does, and leave n as it is."""
        return replace(self, certifying=self.certifying[kept])

    def folds(self, count: int) -> Iterator["Split"]:
        """Yield splits of the pretraining rows alone, each part certifying in turn."""
        rows = self.pretraining
        for part in np.array_split(np.arange(len(rows)), count):
            yield Split(np.delete(rows, part), rows[part], len(part))


def draw_split(count: int, size: float, shuffle: bool, seed: int) -> Split:
    """Give ``size`` of ``count`` rows to pretraining: a share, or a number."""
    cut = int(size) if isinstance(size, Integral) else math.floor(size * count + 1e-9)
    if cut >= count:
        raise ValueError(
            f"pretrain_size={size!r} leaves no certifying rows, as there are {count} "
            "sample(s). Lower it, or pass more rows."
        )
    # One permutation gives the split and the tie order.
    generator = np.random.default_rng(seed)
    order = generator.permutation(count) if shuffle else np.arange(count)
    return Split(order[:cut], order[cut:], count - cut)
