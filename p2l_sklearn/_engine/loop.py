"""The Pick-to-Learn loop: the paper's Algorithm 2, and its Algorithm 1 at R = 1.

The loop sees row positions and losses, never the data. A goal says when to stop and
what may be claimed, and a schedule gives R, the number of picks in each round.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from p2l_sklearn._engine.goals import Goal, LastPick
from p2l_sklearn._engine.ranking import Positions, RowLosses, round_up
from p2l_sklearn._engine.schedule import Schedule


@dataclass(frozen=True)
class Round:
    """One entry of ``history_``: rows were scored, and the worst were picked.

    Attributes
    ----------
    n_refits : int
        The number of refits before this round.
    n_failing : int
        How many of the rows not yet picked failed.
    picks : tuple of int
        The positions in X picked in this round, worst first.
    losses : tuple of float
        Their losses when they were picked.
    refit : str or None
        How the model was then refitted: ``"cold"``, ``"warm"``, ``"kernel"``,
        ``"forest"``, ``"constant"`` or ``"raised"``. None in the last round.
    """

    n_refits: int
    n_failing: int
    picks: tuple[int, ...]
    losses: tuple[float, ...]
    refit: str | None


class Trainee(Protocol):
    """A model under training, already fitted on the pretraining rows.

    Unless ``all_losses`` is set, scoring may leave the passing rows' losses at zero.
    """

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all these picks, and say how it went."""

    def fast_losses(self, rows: Positions) -> RowLosses | None:
        """Score rows by a faster way than the model's own. None if there is none."""

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows by the model that would be returned now."""

    def n_failing(self, rows: Positions) -> int:
        """Count the failing rows among any rows, by the fastest way. For forecasts."""


class Outcome(NamedTuple):
    """What the loop did."""

    history: list[Round]
    stop_reason: str
    last_pick: LastPick

    @property
    def picks(self) -> Positions:
        """The compression set, in pick order."""
        return np.array([row for r in self.history for row in r.picks], dtype=np.intp)


def run(
    trainee: Trainee,
    rows: Positions,
    goal: Goal,
    schedule: Schedule,
    on_round: Callable[[Round], None] = lambda _: None,
) -> Outcome:
    """Pick from the certifying rows, given in tie order, until it is time to stop."""
    history: list[Round] = []
    picks = rows[:0]
    too_few = rows[:0]  # The failing rows, if they did not fill a round. As indices.
    final: RowLosses | None = None

    def record(scored: RowLosses, worst: Positions, refit: str | None) -> None:
        chosen, losses = rows[worst].tolist(), round_up(scored.losses[worst]).tolist()
        history.append(
            Round(len(history), scored.n_failing, tuple(chosen), tuple(losses), refit)
        )
        on_round(history[-1])

    while not (
        stop_reason := goal.stop_reason(len(picks))
        or schedule.stop_reason(len(history), len(picks))
    ):
        n_unscorable = history[-1].losses.count(np.inf) if history else 0
        count = goal.round_size(schedule.size(len(picks), n_unscorable), len(picks))
        fast = trainee.fast_losses(rows)
        scored = goal.rank(fast or trainee.losses(rows, goal.has_fixed_size))
        if goal.has_too_few_failures(scored, count):
            # The model would differ without these rows, so they count as picks.
            stop_reason, too_few = "few_failures", scored.worst(scored.n_failing)
            final = None if fast else scored
            break
        if scored.n_failing < count and not fast:  # So passing rows must be ranked too.
            scored = goal.rank(trainee.losses(rows))
        worst = scored.worst(count)
        picks = np.concatenate([picks, rows[worst]])
        record(scored, worst, trainee.refit(picks))
        rows = np.delete(rows, worst)

    # The last round is scored by the returned model itself, and no refit follows.
    # With a target, too_few is less than what is left of K, so the K-th pick is
    # always made here, by that model's own losses.
    final = final or goal.rank(trainee.losses(rows, goal.has_fixed_size))
    rest = np.delete(np.arange(len(rows)), too_few)
    others = final.among(rest)
    count = goal.last_size(others, len(picks) + len(too_few))
    worst = np.concatenate([too_few, rest[others.worst(count)]])
    record(final, worst, None)
    last = LastPick()
    if len(worst):
        last = LastPick(bool(final.fails[worst[-1]]), history[-1].losses[-1])
    return Outcome(history, stop_reason, last)
