"""The candidates of a P2LSearch: making them, fitting them and ranking them."""

import math
import time
import warnings
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.fitting import Abandoned
from p2l_sklearn._learners.seeding import draw_seed


class Trial(NamedTuple):
    """How one candidate's fit ended."""

    status: str
    fit_time: float
    model: BaseP2L | None = None
    error: Exception | None = None
    warnings: tuple[Warning | str, ...] = ()


def make_candidates(
    estimator: Any, param_grid: Any
) -> tuple[list[dict[str, Any]], list[BaseP2L]]:
    """Return the grid's points and an unfitted estimator for each."""
    if not isinstance(estimator, BaseP2L):
        raise ValueError(
            f"estimator={type(estimator).__name__} is not a P2LClassifier or "
            "P2LRegressor. Wrap it in one, with any preprocessing inside."
        )
    points = list(ParameterGrid(param_grid))
    if not points:
        raise ValueError("param_grid is empty. Give at least one candidate.")
    _check_one_claim(estimator, points)
    # One seed gives all candidates the same split, which compares them fairly.
    shared = clone(estimator).set_params(random_state=draw_seed(estimator.random_state))
    candidates = [
        clone(shared).set_params(**clone(point, safe=False)) for point in points
    ]
    return points, candidates


def try_candidate(
    model: BaseP2L,
    X: Any,
    y: Any,
    fit_params: dict[str, Any],
    n_candidates: int,
    to_beat: float | None,
) -> Trial:
    """Fit a candidate at δ/G. Its own warnings matter only if it wins."""
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CertificateWarning)
            model = clone(model)._fit(X, y, fit_params, n_candidates, to_beat)
    except Abandoned:
        return Trial("abandoned", time.perf_counter() - start)
    except MemoryError:
        raise
    except Exception as error:
        return Trial("raised", time.perf_counter() - start, error=error)
    held = tuple(item.message for item in caught)
    return Trial("fitted", time.perf_counter() - start, model, warnings=held)


def rank(model: BaseP2L) -> tuple[float, ...]:
    """Return a key that is smallest for the best candidate."""
    certificate = model.certificate_
    if certificate.target_risk is None:
        return (certificate.risk_bound,)
    missed = certificate.risk_bound == 1
    if not model._classifies:
        width = (model.history_[-1].losses or [math.inf])[-1]
        return missed, width
    # All that meet the target certify about the same, so prefer fewer failures.
    failures: float = sum(len(entry.picks) for entry in model.history_[:-1])
    failures += model.history_[-1].n_failing
    return missed, failures / certificate.n_samples


def _check_one_claim(estimator: BaseP2L, points: list[dict[str, Any]]) -> None:
    # Before cloning: the copies of a callable loss need not compare equal.
    first, *others = (estimator.get_params(deep=False) | point for point in points)
    fixed = ["delta", "target_risk", "decision_threshold"]
    if not estimator._classifies or first["decision_threshold"] is not None:
        fixed.append("loss")  # Otherwise it only ranks the rows.
    for name in fixed:
        if any(other[name] != first[name] for other in others):
            raise ValueError(
                f"param_grid varies {name}, but the candidates must certify the same "
                f"claim to be compared. Set {name} on the estimator instead."
            )
