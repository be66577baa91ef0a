"""How many rows each round picks.

A schedule is shown the picks alone, so it can't depend on how many rows still fail.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Schedule(ABC):
    """R for each round, and when the rounds are spent."""

    max_rounds: int | None = None
    most_picks: int | None = None  # Past this many, the rows are taken to be noisy.

    @abstractmethod
    def size(self, n_picks: int, n_unscorable: int = 0) -> int:
        """Return the next R, given how many of the last picks had no finite loss."""

    def stop_reason(self, n_refits: int, n_picks: int) -> str | None:
        """Say why no round may follow, if none may."""
        if self.max_rounds is not None and n_refits >= self.max_rounds:
            return "max_rounds"
        is_noisy = self.most_picks is not None and n_picks >= self.most_picks
        return "noisy" if is_noisy else None

    def picks_allowed(self, wanted: int) -> int:
        """Return how many of these picks fit into the rounds."""
        n_picks = n_refits = 0
        while n_picks < wanted and not self.stop_reason(n_refits, n_picks):
            n_picks, n_refits = n_picks + self.size(n_picks), n_refits + 1
        return min(n_picks, wanted)


@dataclass(frozen=True, kw_only=True)
class Steady(Schedule):
    """The paper's schedule: the same R in every round."""

    count: int

    def size(self, n_picks: int, n_unscorable: int = 0) -> int:
        """Return the fixed R."""
        return self.count


@dataclass(frozen=True, kw_only=True)
class Growing(Schedule):
    """R is the picks so far over ``divisor``, and no less than ``least``."""

    least: int
    divisor: int
    doubles_on_errors: bool = False  # Whether R doubles while picks can't be scored.

    def size(self, n_picks: int, n_unscorable: int = 0) -> int:
        """Return R, which grows with the picks."""
        doubled = 2 * n_unscorable if self.doubles_on_errors else 0
        return max(self.least, n_picks // self.divisor, doubled)


@dataclass(frozen=True, kw_only=True)
class Called(Schedule):
    """The user's own function of the picks made so far."""

    function: Callable[[int], Any]

    def size(self, n_picks: int, n_unscorable: int = 0) -> int:
        """Return the function's answer, once it is checked."""
        count = self.function(n_picks)
        if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
            raise ValueError(
                f"picks_per_round returned {count!r} after {n_picks} picks. "
                "It must return an integer of 1 or more."
            )
        return int(count)
