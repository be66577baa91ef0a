"""Pick-to-Learn for any decision made from any scenarios, with no estimator."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import indexable, n_rows
from p2l_sklearn._engine.choice import Request
from p2l_sklearn._engine.split import Rows, draw_split
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._fitted.result import P2LResult
from p2l_sklearn._learners.seeding import derive, draw_seed
from p2l_sklearn._losses.errors import OwnLoss
from p2l_sklearn._training.concerns import raising_fits, raising_rows
from p2l_sklearn._training.function_trainee import FunctionTrainee
from p2l_sklearn._training.solve import Solution, solve
from p2l_sklearn._validation.settings import check_settings

_NO_FORECAST = (
    "fit was never called, so the certificate is about initial as it is: "
    "pick_budget='auto' takes its budget from the pretraining rows, and there are "
    "none. Set pretrain_size, or give pick_budget a number."
)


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
    check_settings(
        {
            "threshold": threshold,
            "target_risk": target_risk,
            "delta": delta,
            "bound": bound,
            "pretrain_size": pretrain_size,
            "picks_per_round": picks_per_round,
            "pick_budget": pick_budget,
            "max_rounds": max_rounds,
            "shuffle": shuffle,
            "random_state": random_state,
        }
    )
    rows, seed = indexable(data), draw_seed(random_state)
    split = draw_split(Rows(_count(rows)), pretrain_size, shuffle, derive(seed, 0))
    _check_arguments(fit, loss, initial is not None or len(split.pretraining) > 0)
    if threshold is None and target_risk is None:
        raise ValueError("threshold=None needs a target_risk to find a threshold for.")
    own_loss = OwnLoss(None if threshold is None else float(threshold), loss, "loss")
    request = Request(
        level=float(delta),
        bound=bound,
        target_risk=target_risk and float(target_risk),
        finds_threshold=own_loss.finds_threshold,
        picks_per_round=picks_per_round,
        pick_budget=pick_budget,
        max_rounds=max_rounds,
    )
    pretrain = partial(
        FunctionTrainee, fit, loss, own_loss.threshold, rows, initial, seed
    )
    solution = solve(pretrain, split, own_loss, request, {"delta": float(delta)})
    for message in _concerns(solution, pick_budget):
        warnings.warn(message, CertificateWarning, stacklevel=2)
    assert solution.claim.threshold is not None
    return P2LResult(
        solution.trainee.model,
        solution.certificate,
        solution.claim.threshold,
        solution.outcome.picks,
        split.pretraining.copy(),
        solution.outcome.history,
    )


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


def _concerns(solution: Solution[FunctionTrainee], pick_budget: Any) -> list[str]:
    trainee, certificate = solution.trainee, solution.certificate
    history = solution.outcome.history
    messages = [
        raising_fits(trainee.fit_errors, "call(s) of fit", "decision"),
        raising_rows(trainee.first_loss_error, history, "Make loss handle such rows."),
        _NO_FORECAST if pick_budget == "auto" and not trainee.n_fit_calls else "",
        str(certificate) if certificate.risk_bound == 1 else "",
    ]
    return list(filter(None, messages))
