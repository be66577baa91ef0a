"""Pick-to-Learn for any decision made from any scenarios, with no estimator."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._checks import check_settings
from p2l_sklearn._data.rows import (
    chunks,
    indexable,
    n_rows,
    spread_across_batches,
    take,
    where_possible,
)
from p2l_sklearn._engine.certify import certify
from p2l_sklearn._engine.choice import Request, choose
from p2l_sklearn._engine.goals import LastPick
from p2l_sklearn._engine.loop import Round, run
from p2l_sklearn._engine.ranking import Floats, Positions, Scores, judge
from p2l_sklearn._engine.split import Rows, Split, draw_split
from p2l_sklearn._errors import NEVER_ABSORBED, CertificateWarning
from p2l_sklearn._learners.interrupts import passing_on_interrupts
from p2l_sklearn._learners.seeding import derive, draw_seed, global_seeds
from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._scores.base import exceeds, one_for_each_row


@dataclass(frozen=True)
class P2LResult:
    """What :func:`pick_to_learn` returns.

    Attributes
    ----------
    model : object
        The last decision that ``fit`` returned. The certificate is about this one.
    certificate : Certificate
        Its ``risk_bound`` bounds the chance that a new row's loss is above
        ``threshold``.
    threshold : float
        The threshold given or found. Infinite if none can be certified.
    compression_set : ndarray of int
        The picks' positions in ``data``, in pick order.
    pretrain_set : ndarray of int
        The pretraining rows' positions in ``data``.
    history : list of Round
        A record of each round.
    """

    model: Any
    certificate: Certificate
    threshold: float
    compression_set: Positions
    pretrain_set: Positions
    history: list[Round]


def pick_to_learn(
    fit: Callable[[Any, Any], Any],
    loss: Callable[[Any, Any], Any],
    data: Any,
    *,
    threshold: float | None = 0.0,
    target_risk: float | None = None,
    delta: float = 0.05,
    bound: str = "two-sided",
    initial: Any = None,
    pretrain_size: float = 0,
    picks_per_round: str | int | Callable[[int], int] = 1,
    pick_budget: str | int | None = None,
    max_rounds: int | None = None,
    shuffle: bool = True,
    random_state: int | np.random.RandomState | None = None,
) -> P2LResult:
    """Make a decision from scenarios, and bound how often it fails on a new one.

    Parameters
    ----------
    fit : callable
        ``fit(rows, previous)`` returns a decision from the pretraining rows and the
        picks so far. **It must see no other part of** ``data``, and share no state
        with ``loss``.
    loss : callable
        ``loss(decision, rows)`` returns a number for each row, **from that row
        alone**. A row that gives NaN, or raises when alone, fails.
    data : array, DataFrame, list, tuple or dict of arrays
        Independent scenarios, one a row. ``rows`` comes in the same kind of container.
    threshold : float or None, default=0.0
        A row fails if its loss exceeds this. With None, the run finds the threshold
        that it can certify at ``target_risk``.
    initial : object, default=None
        The first ``previous``, made without looking at ``data``. It is copied, and
        is needed unless there are pretraining rows.
    target_risk, delta, bound, pretrain_size, picks_per_round, pick_budget
        As for :class:`P2LRegressor`.
    max_rounds, shuffle
        As for :class:`P2LRegressor`.
    random_state : int or RandomState, default=None
        Seeds the split, the ties, and the global generators while ``fit`` and
        ``loss`` run.

    Returns
    -------
    P2LResult

    Examples
    --------
    >>> import numpy as np
    >>> from p2l_sklearn import pick_to_learn
    >>> demand = np.random.default_rng(0).gamma(4, size=500)
    >>> result = pick_to_learn(
    ...     lambda rows, previous: rows.max(),
    ...     lambda stock, rows: rows - stock,
    ...     demand,
    ...     initial=0.0,
    ... )
    >>> len(result.compression_set), round(result.certificate.risk_bound, 3)
    (1, 0.015)
    """
    check_settings(locals())
    rows, seed = indexable(data), draw_seed(random_state)
    split = draw_split(Rows(_count(rows)), pretrain_size, shuffle, derive(seed, 0))
    _check_arguments(fit, loss, initial is not None or len(split.pretraining) > 0)
    if threshold is None and target_risk is None:
        raise ValueError("threshold=None needs a target_risk to find a threshold for.")
    threshold = None if threshold is None else float(threshold)
    request = Request(
        level=float(delta),
        bound=bound,
        target_risk=target_risk and float(target_risk),
        finds_threshold=threshold is None,
        picks_per_round=picks_per_round,
        pick_budget=pick_budget,
        max_rounds=max_rounds,
    )
    pretrain = partial(_Decider, fit, loss, rows, threshold, initial, seed)
    decider = pretrain(split)
    goal, schedule = choose(request, split, decider, pretrain)
    outcome = run(decider, split.certifying, goal, schedule)
    fails, last_loss = outcome.last_pick
    if goal.has_fixed_size and last_loss < np.inf:
        last_loss += decider.rounding_slack(outcome.picks[-4:], last_loss)
    claim = goal.claim(LastPick(fails, last_loss), threshold)
    failure = exceeds("loss", claim.threshold)
    certificate = certify(
        claim, outcome, failure=failure, n_samples=split.n, delta=float(delta)
    )
    for message in filter(None, [decider.trouble(), _shortfall(certificate)]):
        warnings.warn(message, CertificateWarning, stacklevel=2)
    assert claim.threshold is not None
    return P2LResult(
        decider.model,
        certificate,
        claim.threshold,
        outcome.picks,
        split.pretraining.copy(),
        outcome.history,
    )


class _Decider:
    """The user's two functions, as the loop's trainee."""

    def __init__(
        self,
        fit: Callable[[Any, Any], Any],
        loss: Callable[[Any, Any], Any],
        data: Any,
        threshold: float | None,
        initial: Any,
        seed: int,
        split: Split,
    ) -> None:
        self._fit, self._loss, self._data, self._split = fit, loss, data, split
        self._threshold, self._first_seed = threshold, seed
        self._errors: list[Exception] = []
        self.model, self._seed = deepcopy(initial), derive(seed, 2, 0)
        if len(split.pretraining):
            self._decide(split.pretraining)

    def refit(self, picks: Positions) -> str:
        try:
            self._decide(self._split.training(picks))
        except (*NEVER_ABSORBED, TypeError):  # No further row can mend these.
            raise
        except Exception as error:
            self._errors.append(error.with_traceback(None))
            return "raised"
        return "warm"

    def guide(self, rows: Positions, in_full: bool) -> None:
        return None

    def score(self, rows: Positions, in_full: bool) -> Scores:
        losses, is_scored = np.full(len(rows), np.inf), False
        with global_seeds(self._seed), passing_on_interrupts():
            batches = chunks(self._data, np.arange(len(rows)))
            for part, found in where_possible(lambda i: self._losses(rows[i]), batches):
                losses[part], is_scored = found, True
            if not is_scored and len(rows) == self._split.n:
                self._losses(rows[:1])  # It raises on every row: show the bug.
        return judge(losses, self._threshold)

    def rounding_slack(self, rows: Positions, loss: float) -> float:
        """Allow for last digits that move with the batch, as in single precision."""
        with global_seeds(self._seed):
            return 4 * spread_across_batches(self._losses, rows) + 2e-6 * abs(loss)

    def trouble(self) -> str | None:
        if not self._errors:
            return None
        return (
            f"{len(self._errors)} call(s) of fit raised. Each kept the previous "
            "decision and its picks count, so the certificate holds. The first error "
            f"was {type(self._errors[0]).__name__}: {self._errors[0]}"
        )

    def _decide(self, rows: Positions) -> None:
        # Seeded by the list's length, so that no draw depends on the rows scored.
        self._seed = derive(self._first_seed, 2, len(rows))
        with global_seeds(self._seed), passing_on_interrupts():
            decision = self._fit(self._take(rows), self.model)
        if decision is None:
            raise TypeError("fit returned None. It must return the new decision.")
        self.model = decision

    def _losses(self, rows: Positions) -> Floats:
        losses = self._loss(self.model, self._take(rows))
        return one_for_each_row(losses, len(rows), "loss")

    def _take(self, rows: Positions) -> Any:
        part = take(self._data, rows)
        return tuple(part) if isinstance(self._data, tuple) else part


def _count(data: Any) -> int:
    if not (count := n_rows(data)) or isinstance(data, set | frozenset):
        raise ValueError(
            f"data is a {type(data).__name__} with no rows to take. Pass an array, a "
            "DataFrame, a list, or a dict of equally long arrays."
        )
    return count


def _check_arguments(fit: Any, loss: Any, has_start: bool) -> None:
    for name, function in {
        "fit(rows, previous)": fit,
        "loss(decision, rows)": loss,
    }.items():
        if not callable(function):
            raise ValueError(f"{function!r} is not a function. Pass {name}.")
    if not has_start:
        raise ValueError(
            "There is no decision to score the first round with. Pass initial, made "
            "without looking at the data, or set pretrain_size."
        )


def _shortfall(certificate: Certificate) -> str | None:
    return str(certificate) if certificate.risk_bound == 1 else None
