"""The Pick-to-Learn loop: the paper's Algorithm 2, and its Algorithm 1 at R = 1.

The loop sees row positions and losses, never the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Floats = NDArray[np.float64]


class Scores(NamedTuple):
    """For each row: whether it fails, and its loss, which is never NaN."""

    fails: NDArray[np.bool_]
    losses: Floats


class Trainee(Protocol):
    """A model under training, already fitted on the pretraining rows."""

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all these picks, and say how it went."""

    def guide(self, rows: Positions) -> Scores | None:
        """Score rows by a faster way than the model's own, if there is one."""

    def score(self, rows: Positions) -> Scores:
        """Score rows by the model that would be returned now."""


@dataclass(frozen=True)
class Rules:
    """When to refit and stop. None of it may depend on how many rows fail."""

    picks_per_round: Callable[[int], int]
    max_rounds: int | None = None
    size: int | None = None  # With a target: K, the exact number of picks.
    refit_budget: int | None = None  # With a target: how many may be refitted on.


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


class Outcome(NamedTuple):
    """What the loop did."""

    history: list[Round]
    stop_reason: str
    last_pick_fails: bool


def pick_to_learn(
    trainee: Trainee,
    rows: Positions,
    rules: Rules,
    on_round: Callable[[Round], None] = lambda _: None,
) -> Outcome:
    """Pick from the certifying rows, given in tie order, until the rules stop it."""
    history: list[Round] = []
    picks = rows[:0]
    guided: Scores | None = None
    scores: Scores | None = None

    while not (stop_reason := _spent(rules, len(history), len(picks))):
        count = rules.picks_per_round(len(picks))
        if rules.refit_budget is not None:
            count = min(count, rules.refit_budget - len(picks))
        guided = trainee.guide(rows)
        current = guided or trainee.score(rows)
        if np.count_nonzero(current.fails) < count:
            scores = None if guided else current
            stop_reason = "few_failures"
            break
        worst = _worst(current, count)
        picks = np.concatenate([picks, rows[worst]])
        history.append(_record(history, rows, current, worst, trainee.refit(picks)))
        on_round(history[-1])
        rows, guided = np.delete(rows, worst), None

    # The last pass is the returned model's own, and no refit follows it.
    scores = scores or trainee.score(rows)
    worst = _last_picks(scores, guided, rules.size and rules.size - len(picks))
    history.append(_record(history, rows, scores, worst, None))
    on_round(history[-1])
    return Outcome(history, stop_reason, bool(scores.fails[worst[-1:]].any()))


def round_up(losses: Floats) -> Floats:
    """Round up to 32 bits, the precision at which losses are ranked.

    A matrix product's last bits depend on a row's place in the batch. Without this,
    the order of two equal rows would depend on which other rows were scored.
    """
    mantissa, exponent = np.frexp(losses)
    with np.errstate(over="ignore"):
        rounded: Floats = np.ldexp(np.ceil(mantissa * 2.0**32), exponent - 32)
    return rounded


def _spent(rules: Rules, n_refits: int, n_picks: int) -> str:
    if rules.refit_budget is not None and n_picks >= rules.refit_budget:
        return "refit_budget"
    if rules.max_rounds is not None and n_refits >= rules.max_rounds:
        return "max_rounds"
    return ""


def _last_picks(scores: Scores, guided: Scores | None, count: int | None) -> Positions:
    """Take the rows that still fail or, with a target, the worst ``count`` rows."""
    # Rows that failed the faster scoring had a say in the stop, so they count too.
    # With a target they are fewer than ``count``: the K-th pick is never one of them.
    first = _worst(guided) if guided else np.empty(0, dtype=np.intp)
    rest = np.delete(np.arange(len(scores.fails)), first)
    others = Scores(scores.fails[rest], scores.losses[rest])
    return np.concatenate([first, rest[_worst(others, count and count - len(first))]])


def _worst(scores: Scores, count: int | None = None) -> Positions:
    """Return the indices of the top rows by (fails, loss, tie order).

    With no count, these are all the rows that fail.
    """
    if count is None:
        count = int(np.count_nonzero(scores.fails))
    failing = _largest(scores.losses, np.flatnonzero(scores.fails), count)
    if len(failing) == count:
        return failing
    passing = np.flatnonzero(~scores.fails)
    return np.concatenate(
        [failing, _largest(scores.losses, passing, count - len(failing))]
    )


def _largest(losses: Floats, among: Positions, count: int) -> Positions:
    keys = -round_up(losses[among])
    if 0 < count < len(among):
        contenders = keys <= np.partition(keys, count - 1)[count - 1]
        among, keys = among[contenders], keys[contenders]
    return among[np.argsort(keys, kind="stable")[:count]]


def _record(
    history: list[Round],
    rows: Positions,
    scores: Scores,
    worst: Positions,
    refit: str | None,
) -> Round:
    return Round(
        n_refits=len(history),
        n_failing=int(np.count_nonzero(scores.fails)),
        picks=tuple(rows[worst].tolist()),
        losses=tuple(round_up(scores.losses[worst]).tolist()),
        refit=refit,
    )
