"""The rules by which a P2LSearch compares its candidates.

Any rule may choose, and may read the certifying rows: all candidates hold together.
"""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier

from p2l_sklearn._fit.record import Fit, P2LEstimator
from p2l_sklearn._loop.split import Positions
from p2l_sklearn._model.predictor import Predictor
from p2l_sklearn._model.tasks import OUTLIERS
from p2l_sklearn._rows import columns, is_frame, library, map_rows, take
from p2l_sklearn.report.build import certified_report
from p2l_sklearn.report.claim import are_one_claim
from p2l_sklearn.report.metrics import METRICS
from p2l_sklearn.report.names import as_list
from p2l_sklearn.report.report import Report
from p2l_sklearn.report.rows import Output

N_ROWS = 2000  # Made-up outliers, for detectors that have seen no real one.


def rank(fit: Fit, X: Any, y: NDArray[Any]) -> tuple[float, ...]:
    """Return a key that is smallest for the best candidate."""
    certificate, rows, predictor = fit.certificate, fit.certifying, fit.predictor
    if certificate.target_risk is None:
        return (certificate.risk_bound,)
    missed, last = certificate.risk_bound == 1, fit.last_round

    def mean(measure: Callable[[Any, Positions], Any], rows: Positions) -> float:
        return _mean(map_rows(lambda r: measure(take(X, r), r), X, rows, np.nan))

    if predictor.task is OUTLIERS:
        # Thresholds on different scores can't be compared, but what they let pass can.
        made_up = _random_rows(X, rows)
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


def _random_rows(X: Any, rows: Positions) -> Any:
    """Draw each column on its own, from its values in these rows of X."""
    generator = np.random.default_rng(0)
    sample = take(X, generator.choice(rows, N_ROWS))
    if sparse.issparse(sample):
        cells = sample.tocoo()
        cells.row = generator.integers(N_ROWS, size=cells.nnz, dtype=cells.row.dtype)
        return cells.tocsr()
    if is_frame(sample):
        drawn = [_draw(column, generator) for column in columns(sample)]
        named = dict(zip(sample.columns, drawn, strict=True))
        return sys.modules[library(sample)].DataFrame(named)
    array = np.asarray(sample)
    if array.ndim < 2:
        raise ValueError(
            "P2LSearch compares outlier detectors on rows that it draws column by "
            f"column, but X is a {type(X).__name__} without columns. Pass an array or "
            "a DataFrame, or choose the detector on rows that you then mark as seen."
        )
    drawn = [_draw(column, generator) for column in array.reshape(N_ROWS, -1).T]
    return np.column_stack(drawn).reshape(array.shape)


def _draw(column: NDArray[Any], generator: np.random.Generator) -> NDArray[Any]:
    """Shuffle a column, and spread half of its numbers evenly over their range.

    Shuffling breaks the ties between columns. The even half shows how much empty
    space a detector accepts, where there are no such ties.
    """
    drawn = generator.permutation(column)
    if drawn.dtype.kind in "iuf" and len(finite := drawn[np.isfinite(drawn)]):
        drawn[::2] = generator.uniform(finite.min(), finite.max(), len(drawn[::2]))
    return drawn


def check_rank_by(rank_by: Any) -> None:
    """Refuse, before any fit, what can't be the arguments of a report."""
    if rank_by is None:
        return
    parameters = inspect.signature(certified_report).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    known.remove("predict")  # One function can't stand for every candidate.
    if not isinstance(rank_by, Mapping) or rank_by.keys() - set(known):
        raise ValueError(
            f"rank_by={rank_by!r} is not valid. Use None, or a dict of arguments of "
            f"certified_report, among {known}."
        )
    if len(as_list(rank_by.get("metrics") or [])) != 1 or rank_by.get("by") is not None:
        raise ValueError(
            "rank_by must give one claim, so it needs just one metric, and no by. "
            "For example: {'metrics': ['f1'], 'labels': ['sick']}."
        )


def reads_loss(rank_by: Mapping[str, Any] | None) -> bool:
    """Tell whether the claim is about the fit's loss, which the grid can't vary."""
    names = [] if rank_by is None else as_list(rank_by["metrics"])
    kinds = [METRICS.get(name) for name in names if isinstance(name, str)]
    return any(kind and kind.reads is Output.LOSSES for kind in kinds)


def ranking_report(
    model: P2LEstimator, X: Any, y: Any, rank_by: Mapping[str, Any]
) -> Report:
    """Report on a candidate. Its certificate counts the others, so this is at δ/G."""
    report = certified_report(model, X, y, **rank_by)
    if not are_one_claim(report.claims):
        raise ValueError(
            f"rank_by gives {len(report.claims)} claims, and a search needs one. Name "
            "one class in labels, or one value in quantiles."
        )
    return report


def report_rank(report: Report) -> tuple[float, ...]:
    """Return a key that is smallest for the best bound."""
    claim = report.claims[0]
    return (-claim.bound if claim.side == "lower" else claim.bound,)


def check_one_claim(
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
