"""The Pick-to-Learn loop: the paper's Algorithm 2, and its Algorithm 1 at R = 1.

The loop sees row positions and losses, never the data. As in the paper, n counts the
certifying rows, k all picks, and R the picks of one round.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from p2l_sklearn._arrays import Floats, Mask, Positions
from p2l_sklearn._loop.split import Split
from p2l_sklearn.certificate import Certificate, Round, library_versions


class RowLosses(NamedTuple):
    """For each row, in tie order: whether it fails, and its loss, never NaN."""

    fails: Mask
    losses: Floats

    @property
    def n_failing(self) -> int:
        return int(np.count_nonzero(self.fails))

    def among(self, indices: Positions) -> "RowLosses":
        return RowLosses(self.fails[indices], self.losses[indices])

    def worst(self, count: int) -> Positions:
        """Return the indices of the top rows, by (fails, loss, tie order)."""
        failing = _largest(self.losses, np.flatnonzero(self.fails), count)
        if len(failing) == count:
            return failing
        rest = _largest(self.losses, np.flatnonzero(~self.fails), count - len(failing))
        return np.concatenate([failing, rest])


def apply_threshold(losses: Floats, threshold: float | None) -> RowLosses:
    """Fail the rows above the threshold, and those with no finite loss."""
    losses = np.where(np.isnan(losses), np.inf, losses)
    losses = np.maximum(losses, np.finfo(float).min)
    limit = np.inf if threshold is None else threshold
    return RowLosses((losses == np.inf) | (losses > limit), losses)


def round_up(losses: Floats) -> Floats:
    """Round up to 32 bits, the precision at which losses are ranked."""
    # A matrix product's last bits depend on a row's place in the batch. Without this,
    # the order of two equal rows would depend on which other rows were scored.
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


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Which theorem the loop runs under. It is fixed before any certifying row is seen.

    - ``"two-sided"``, ``"one-sided"`` and ``"focused"`` are the paper's: pick until
      no row fails, and read that table at k.
    - ``"budget"``: refit on exactly B picks, failing or not, then count the failures.
    - ``"binomial"``: make exactly K picks. The target is met if the K-th does not fail
      or, where the loop finds the threshold, if its loss is finite.
    """

    bound: str
    threshold: float | None = None  # The user's own.
    forecast: int | None = None
    pick_budget: int | None = None  # B, if the user asked for a budget.
    most_refitted: int | None = None  # How many picks may be refitted on: below K.
    target_risk: float | None = None
    size: int | None = None  # K. It is 0 if there are too few rows for the target.
    finds_threshold: bool = False

    def rank(self, scored: RowLosses) -> RowLosses:
        """Return the order of rows. With no threshold yet, none has passed."""
        if self.finds_threshold:
            return RowLosses(np.ones_like(scored.fails), scored.losses)
        return scored


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """R for each round, and when the rounds are spent.

    It is shown the picks alone, so it can't depend on how many rows still fail.
    """

    least: int | Callable[[int], Any]  # R, or the user's function of the picks made.
    divisor: int | None = None  # R grows to the picks so far over this.
    doubles_on_errors: bool = False  # Whether R doubles while picks can't be scored.
    max_rounds: int | None = None
    most_picks: int | None = None  # Past this many, the rows are taken to be noisy.

    def size(self, n_picks: int, n_unscorable: int = 0) -> int:
        """Return the next R, given how many of the last picks had no finite loss."""
        count = self.least(n_picks) if callable(self.least) else self.least
        if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
            raise ValueError(
                f"picks_per_round returned {count!r} after {n_picks} picks. "
                "It must return an integer of 1 or more."
            )
        grown = n_picks // self.divisor if self.divisor else 0
        return max(int(count), grown, 2 * n_unscorable * self.doubles_on_errors)

    def stop_reason(self, n_refits: int, n_picks: int) -> str | None:
        """Say why no round may follow, if none may."""
        if self.max_rounds is not None and n_refits >= self.max_rounds:
            return "max_rounds"
        is_noisy = self.most_picks is not None and n_picks >= self.most_picks
        return "noisy" if is_noisy else None


class Trainee(Protocol):
    """A model under training, already fitted on the pretraining rows."""

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all these picks, and say how it went."""

    def fast_losses(self, rows: Positions, count: int) -> RowLosses | None:
        """Score rows by a faster way, to find the worst few. None if there is none."""

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows by the model that would be returned now.

        Without ``all_losses``, the passing rows' losses may be left at zero.
        """

    def rounding_allowance(self, picks: Positions, loss: float) -> float:
        """Return what another batch could add to the last pick's loss."""


class Outcome(NamedTuple):
    """What the loop did, and the thresholds that it ends with."""

    history: list[Round]
    stop_reason: str
    threshold: float | None = None  # A row with a larger loss fails.
    region_threshold: float | None = None  # The largest loss within a set or interval.
    last_pick_passes: bool | None = None  # With a target.

    @property
    def picks(self) -> Positions:
        """The compression set, in pick order."""
        return np.array([row for r in self.history for row in r.picks], dtype=np.intp)


def run(
    trainee: Trainee,
    rows: Positions,
    goal: Goal,
    schedule: Schedule,
    on_round: Callable[[list[Round]], None] = lambda _: None,
) -> Outcome:
    """Pick from the certifying rows, given in tie order, until it is time to stop."""
    history: list[Round] = []
    picks = rows[:0]
    too_few = rows[:0]  # The failing rows, if they did not fill a round. As indices.
    final: RowLosses | None = None
    has_target = goal.size is not None
    most = len(rows) + 1 if goal.most_refitted is None else goal.most_refitted

    def record(scored: RowLosses, worst: Positions, refit: str | None) -> None:
        chosen = tuple(rows[worst].tolist())
        losses = tuple(round_up(scored.losses[worst]).tolist())
        history.append(Round(len(history), scored.n_failing, chosen, losses, refit))
        on_round(history)

    while True:
        reason = schedule.stop_reason(len(history), len(picks))
        if len(picks) >= most:
            reason = "too_few_rows" if goal.size == 0 else "refit_budget"
        if reason:
            break
        n_unscorable = history[-1].losses.count(np.inf) if history else 0
        count = min(schedule.size(len(picks), n_unscorable), most - len(picks))
        fast = trainee.fast_losses(rows, count)
        scored = goal.rank(fast or trainee.losses(rows, has_target))
        # A budget's bound holds only if the model is final after exactly B picks.
        if scored.n_failing < count and goal.bound != "budget":
            # The model would differ without these rows, so they count as picks.
            reason, too_few = "few_failures", scored.worst(scored.n_failing)
            final = None if fast else scored
            break
        if scored.n_failing < count and not fast:  # So passing rows must be ranked too.
            scored = goal.rank(trainee.losses(rows))
        worst = scored.worst(count)
        picks = np.concatenate([picks, rows[worst]])
        record(scored, worst, trainee.refit(picks))
        rows = np.delete(rows, worst)

    # The last pass is scored by the returned model itself, and no refit follows. With a
    # target, too_few is less than what is left of K, so the K-th pick is made here.
    final = final or goal.rank(trainee.losses(rows, has_target))
    rest = np.delete(np.arange(len(rows)), too_few)
    others = final.among(rest)
    count = others.n_failing
    if goal.size is not None:  # Fill up to K, with failing rows or not.
        count = goal.size - len(picks) - len(too_few)
    worst = np.concatenate([too_few, rest[others.worst(count)]])
    record(final, worst, None)
    if not has_target:
        return Outcome(history, reason, goal.threshold, goal.threshold)

    # The K-th pick's loss becomes a threshold, so it is raised by what rounding can do.
    loss = history[-1].losses[-1] if len(worst) else math.inf
    if loss < math.inf:
        loss += trainee.rounding_allowance(np.concatenate([picks, rows[worst]]), loss)
    if goal.finds_threshold:
        return Outcome(history, reason, loss, loss, loss < math.inf)
    passes = bool(len(worst) and not final.fails[worst[-1]])
    if passes and goal.threshold is not None:
        loss = min(loss, goal.threshold)  # Rounding up may have taken it past.
    return Outcome(history, reason, goal.threshold, loss, passes)


def certificate_for(
    goal: Goal, outcome: Outcome, split: Split, region: str | None = None, **facts: Any
) -> Certificate:
    """Write down what a run certifies. ``facts`` are the fields that it can't know."""
    largest = outcome.region_threshold
    has_region = region and largest is not None and largest < math.inf
    return Certificate(
        compression_size=len(outcome.picks),
        n_samples=split.n,
        unit=split.units.name,
        bound=goal.bound,
        forecast=goal.forecast,
        pick_budget=goal.pick_budget,
        target_risk=goal.target_risk,
        last_pick_passes=outcome.last_pick_passes,
        stop_reason=outcome.stop_reason,
        region=region,
        region_threshold=largest if has_region else None,
        versions=dict(library_versions()),
        **facts,
    )
