"""One fit of Pick-to-Learn with the paper's choices, and the bounds that it gives."""

import dataclasses
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import p2l_sklearn
from benchmarks.paper.problems import Problem, Sinc
from benchmarks.paper.runner import Trial


def p2l_trials(
    splits: Iterable[dict[str, Any]],
    net: dict[str, Any],
    refit_epochs: int,
    focused_share: float | None = None,
) -> list[Trial]:
    """List the fits. Only those at ``focused_share`` pay for a forecast."""
    trial = partial(p2l_trial, net=net, refit_epochs=refit_epochs)
    bounds = {focused_share: "focused"}
    return [
        partial(trial, **split, bound=bounds.get(split["share"], "two-sided"))
        for split in splits
    ]


def p2l_trial(
    problem: Problem,
    *,
    seed: int,
    n_rows: int,
    share: float,
    net: dict[str, Any],
    refit_epochs: int,
    bound: str,
) -> dict[str, Any]:
    """Run Algorithm 1. The picks depend on neither ``bound`` nor delta."""
    X, y, X_test, y_test = problem.sample(seed, n_rows)
    model = _estimator(problem).set_params(
        estimator=problem.net(**net),
        pretrain_size=round(share * n_rows),
        picks_per_round=1,
        refit_params={"max_epochs": refit_epochs},
        bound=bound,
        reweight=False,
        shuffle=False,  # The rows are in random order, and the baselines cut there too.
        random_state=seed,
    )
    return _result(problem, model.fit(X, y), X_test, y_test)


def _result(problem: Problem, model: Any, X_test: Any, y_test: Any) -> dict[str, Any]:
    certificate = model.certificate_
    fields = [field.name for field in dataclasses.fields(certificate) if field.init]
    return {
        "k": certificate.compression_size,
        "n": certificate.n_samples,
        "certificate": {name: getattr(certificate, name) for name in fields},
        "risk": float(np.mean(_fails(problem, model, X_test, y_test))),
    }


def budget_trial(
    problem: Problem,
    *,
    seed: int,
    n_rows: int,
    share: float,
    net: dict[str, Any],
    refit_epochs: int,
    budget: int,
    rounds: int,
) -> dict[str, Any]:
    """Refit on a fixed budget of picks, and count the rows that training visits."""
    X, y, X_test, y_test = problem.sample(seed, n_rows)
    model = _estimator(problem).set_params(
        estimator=problem.net(**net),
        pretrain_size=round(share * n_rows),
        pick_budget=budget,
        picks_per_round=math.ceil(budget / rounds),
        refit_params={"max_epochs": refit_epochs},
        shuffle=False,
        random_state=seed,
    )
    result = _result(problem, model.fit(X, y), X_test, y_test)
    sizes = round(share * n_rows) + np.cumsum(
        [0] + [len(r.picks) for r in model.history_[:-1]]
    )
    visits = sizes[0] * net["max_epochs"] + sizes[1:].sum() * refit_epochs
    return result | {"cost": float(visits / (0.7 * n_rows * net["max_epochs"]))}


def budget_trial_bound(trial: Any, delta: float) -> float:
    """Return the bound of a saved trial with a budget."""
    return p2l_sklearn.Certificate(**trial.certificate | {"delta": delta}).risk_bound


def p2l_trial_bound(trial: Any, delta: float, bound: str) -> float:
    """Return a bound of a saved trial, or NaN for a focused one with no forecast."""
    if bound != "focused":
        return p2l_sklearn.risk_bound(trial.k, trial.n, delta, bound=bound)
    if trial.bound != "focused":
        return np.nan
    return p2l_sklearn.Certificate(**trial.certificate | {"delta": delta}).risk_bound


def _estimator(problem: Problem) -> Any:
    if isinstance(problem, Sinc):
        return p2l_sklearn.P2LRegressor(decision_threshold=problem.threshold)
    return p2l_sklearn.P2LClassifier(loss="cross_entropy")


def _fails(problem: Problem, model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    if isinstance(problem, Sinc):
        return problem.fails(model.predict(X), y)
    return model.predict(X) != y
