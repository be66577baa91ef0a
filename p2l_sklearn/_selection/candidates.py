"""The candidates of a P2LSearch: making them, fitting them and ranking them."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ParameterGrid

from p2l_sklearn._data.batches import map_rows
from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._errors import Attempt, CertificateWarning, is_out_of_memory
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._fitted.state import Fit, P2LEstimator, base_of, fit_of, task_for
from p2l_sklearn._learners.seeding import draw_seed
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._reports.report import Report
from p2l_sklearn._selection.random_rows import N_ROWS, random_rows
from p2l_sklearn._selection.rank_by import (
    check_rank_by,
    ranking_report,
    reads_loss,
    report_rank,
)
from p2l_sklearn._tasks.outliers import Outliers
from p2l_sklearn._training.fitting import fit_estimator
from p2l_sklearn._training.held_warnings import holding_warnings
from p2l_sklearn._training.solve import Abandoned
from p2l_sklearn._validation.fit_params import FitArguments
from p2l_sklearn._validation.inputs import check_rows


class Trial(NamedTuple):
    """How one candidate's fit ended."""

    status: str
    fit_time: float
    model: P2LEstimator | None = None
    rank: tuple[float, ...] = ()
    error: Exception | None = None
    warnings: tuple[Warning | str, ...] = ()
    report: Report | None = None


def make_candidates(
    estimator: Any, param_grid: Any, rank_by: Any
) -> tuple[list[dict[str, Any]], list[P2LEstimator]]:
    """Return the grid's points and an unfitted estimator for each."""
    if not isinstance(estimator, P2LEstimator):
        raise ValueError(
            f"estimator={type(estimator).__name__} is not a P2LClassifier, "
            "P2LRegressor or P2LOutlierDetector. Wrap it in one, with any "
            "preprocessing inside."
        )
    points = list(ParameterGrid(param_grid))
    if not points:
        raise ValueError("param_grid is empty. Give at least one candidate.")
    check_rank_by(rank_by)
    _check_one_claim(estimator, points, reads_loss(rank_by))
    # One seed gives all candidates the same split, which compares them fairly.
    shared = clone(estimator).set_params(random_state=draw_seed(estimator.random_state))
    candidates = [clone(shared).set_params(**clone_any(point)) for point in points]
    return points, candidates


def check_data(candidates: list[P2LEstimator], data: FitArguments) -> None:
    """Raise the first candidate's error, if X and y are valid for none of them."""
    errors = []
    for model in candidates:
        with Attempt() as attempt, holding_warnings():
            task = task_for(model, data.y)
            check_rows(data.X, data.y, base_of(model, task), task)
        if attempt.error is None:
            return
        errors.append(attempt.error)
    raise errors[0]


def try_candidate(
    model: P2LEstimator,
    data: FitArguments,
    n_candidates: int,
    to_beat: float,
    rank_by: Mapping[str, Any] | None,
) -> Trial:
    """Fit a candidate at δ/G. Its own warnings matter only if it wins."""
    start, model = time.perf_counter(), clone(model)
    try:
        with holding_warnings() as own_warnings:
            concerns = fit_estimator(model, data, n_candidates, to_beat)
            if rank_by is None:
                report, key = None, rank(fit_of(model), data.X, np.asarray(data.y))
            else:
                report = ranking_report(model, data.X, data.y, rank_by)
                key = report_rank(report)
    except Abandoned:
        return Trial("abandoned", time.perf_counter() - start)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Trial("raised", time.perf_counter() - start, error=error)
    held = (*(item[0] for item in own_warnings), *map(CertificateWarning, concerns))
    seconds = time.perf_counter() - start
    return Trial("fitted", seconds, model, key, warnings=held, report=report)


def rank(fit: Fit, X: Any, y: NDArray[Any]) -> tuple[float, ...]:
    """Return a key that is smallest for the best candidate.

    Any rule may choose, and may read the certifying rows: all candidates hold together.
    """
    certificate, rows, predictor = fit.certificate, fit.certifying, fit.predictor
    if certificate.target_risk is None:
        return (certificate.risk_bound,)
    missed, last = certificate.risk_bound == 1, fit.last_round

    def mean(measure: Callable[[Any, Positions], Any], rows: Positions) -> float:
        return _mean(map_rows(lambda r: measure(take(X, r), r), X, rows, np.nan))

    if isinstance(predictor.task, Outliers):
        # Thresholds on different scores can't be compared, but what they let pass can.
        made_up = random_rows(X, rows)
        passes = map_rows(
            lambda r: predictor.predict(take(made_up, r)) == 1,
            made_up,
            np.arange(N_ROWS),
            True,
        )
        return missed, float(passes.mean())
    if certificate.target_class is not None:
        y = y.ravel()
        others = rows[~predictor.loss.ranked(y[rows])]
        return missed, mean(lambda X, rows: predictor.predict(X) != y[rows], others)
    if certificate.region == "set" and missed:
        return missed, mean(lambda X, _: predictor.predict_set(X).sum(axis=1), rows)
    if certificate.region == "set":
        # All that meet the target certify about the same, so prefer fewer failures.
        failures = certificate.compression_size - len(last.picks) + last.n_failing
        return missed, failures / certificate.n_samples
    if certificate.region == "adaptive_interval":
        widths = map_rows(
            lambda r: _half_widths(predictor, take(X, r)), X, rows, np.nan
        )
        # A geometric mean over the outputs, as their units may differ.
        means = np.array([_mean(each) for each in widths.reshape(len(rows), -1).T])
        return missed, float(np.prod(means ** (1 / len(means))))
    return missed, (last.losses or [math.inf])[-1]


def _mean(values: NDArray[Any]) -> float:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else math.inf


def _half_widths(predictor: Predictor, X: Any) -> Any:
    lower, upper = predictor.predict_interval(X)
    return np.maximum(upper - lower, 0) / 2


def _check_one_claim(
    estimator: P2LEstimator, points: list[dict[str, Any]], compares_losses: bool
) -> None:
    # Before cloning: the copies of a callable loss need not compare equal.
    first, *others = (estimator.get_params(deep=False) | point for point in points)
    fixed = ["delta", "target_risk", "decision_threshold", "target_class"]
    compares_losses |= first.get("decision_threshold") is not None
    if compares_losses:
        fixed.append("scale_estimator")
    if compares_losses or not is_classifier(estimator):
        fixed.append("loss")  # Otherwise it only ranks the rows.
    for name in fixed:
        if any(other.get(name) != first.get(name) for other in others):
            raise ValueError(
                f"param_grid varies {name}, but the candidates must certify the same "
                f"claim to be compared. Set {name} on the estimator instead."
            )
