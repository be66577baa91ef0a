"""Selection by certificate, with no cross-validation."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._fit.arguments import FitArguments
from p2l_sklearn._fit.enclosing import Surroundings
from p2l_sklearn._fit.fitting import Abandoned, fit_estimator
from p2l_sklearn._fit.record import ChargedSearch, P2LEstimator, fit_of, forget_fit
from p2l_sklearn._fit.steps import hand_back, with_steps, within_surroundings
from p2l_sklearn._isolation import (
    draw_seed,
    holding_warnings,
    is_out_of_memory,
    progress_bar,
)
from p2l_sklearn._migrate.models import upgrade_search
from p2l_sklearn._model.composite import clone_any
from p2l_sklearn._ranking import (
    check_one_claim,
    check_rank_by,
    rank,
    ranking_report,
    reads_loss,
    report_rank,
)
from p2l_sklearn._rows import indexable
from p2l_sklearn.audit import get_certificate
from p2l_sklearn.bounds import Floats
from p2l_sklearn.certificate import CertificateWarning
from p2l_sklearn.report.report import Report


def risk_bound_scorer(estimator: Any, X: Any, y: Any = None, **_: Any) -> float:
    """Score a fitted model by minus its risk bound, for use as ``scoring``.

    It ignores X and y. A search's ``best_score_`` is a mean over fits on parts of
    the data, and no certificate: read ``best_estimator_.risk_bound_``.

    Parameters
    ----------
    estimator : estimator
        Anything that :func:`get_certificate` takes.
    X, y : ignored

    Returns
    -------
    float
    """
    return -get_certificate(estimator).risk_bound


def _winner_has(method: str) -> Callable[["P2LSearch"], bool]:
    return lambda self: hasattr(
        getattr(self, "best_estimator_", self.estimator), method
    )


class P2LSearch(ChargedSearch):
    """Fit each of G candidates once on all rows, at δ/G, and keep the best certificate.

    The smallest bound wins. With a target, the narrowest interval wins among
    regressors, and the smallest share of failing rows among classifiers that meet
    it. If none does, the smallest sets win. With ``target_class``, the fewest errors
    on the other classes win. ``rank_by`` replaces all of these rules. A tie goes to the
    earlier candidate.

    Parameters
    ----------
    estimator : P2LClassifier, P2LRegressor or P2LOutlierDetector
        The estimator whose parameters are searched.
    param_grid : dict or list of dicts
        As for ``GridSearchCV``: the base's parameters (``estimator__C``) and the
        wrapper's (``pretrain_size``, ``max_rounds``). It can't vary what is
        claimed: ``delta``, ``target_risk``, ``target_class``, ``decision_threshold``,
        or a ``loss`` that defines failure. **Fix it before you look at the rows.**
    rank_by : dict, default=None
        The arguments of a :func:`certified_report` with one claim, such as
        ``{"metrics": ["cost"], "costs": {("sick", "well"): 10}}``. The candidate with
        the best bound on that claim wins, and none is abandoned.
    n_jobs : int, default=None
        The number of joblib jobs. The winner does not depend on it.
    abandon : bool, default=True
        Stop a candidate once its picks make it strictly worse than the best so far.
        The winner does not depend on it.
    verbose : int, default=0
        Show a progress bar if positive.

    Attributes
    ----------
    best_estimator_ : P2LClassifier, P2LRegressor or P2LOutlierDetector
        The winner. Its certificate is already charged for the search.
    best_params_ : dict
        The winner's point of the grid.
    best_index_ : int
        The winner's row in ``results_``.
    risk_bound_ : float
        The winner's bound.
    certificate_ : Certificate
        The winner's certificate.
    report_ : Report
        With ``rank_by``: the winner's claim, which is charged for the search.
    results_ : dict of lists
        A row for each candidate, ready for a DataFrame: ``params``, a
        ``param_<name>`` for each name, ``status`` (``"fitted"``, ``"abandoned"`` or
        ``"raised"``), ``risk_bound``, ``compression_size``, ``decision_threshold``,
        ``fit_time`` and ``error``. With ``rank_by``, also its ``bound``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from p2l_sklearn import P2LClassifier, P2LSearch
    >>> X, y = load_digits(return_X_y=True)
    >>> grid = {"estimator__C": [10, 0.1], "max_rounds": [None, 0]}
    >>> search = P2LSearch(P2LClassifier(random_state=0), grid).fit(X, y)
    >>> search.best_params_["estimator__C"], search.certificate_.n_candidates
    (10, 4)
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        rank_by: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        abandon: bool = True,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.rank_by = rank_by
        self.n_jobs = n_jobs
        self.abandon = abandon
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        seen: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit every candidate. The arguments are those of the estimator's ``fit``."""
        points, candidates = _candidates(self.estimator, self.param_grid, self.rank_by)
        results: dict[str, list[Any]] = {"params": points}
        for name in sorted({name for point in points for name in point}):
            results[f"param_{name}"] = [point.get(name) for point in points]
        data = FitArguments(X, y, groups, seen, fit_params)
        with within_surroundings(self, data, candidates) as (around, data):
            wholes = [with_steps(each, around.pipelines) for each in candidates]
            index, winner, errors = self._run(wholes, data, around, results)
            best = candidates[index] if around.pipelines else winner.model
            hand_back(winner.model, best, around.pipelines)
        forget_fit(self)
        self.results_ = results
        self.best_index_, self.best_params_ = index, points[index]
        self.best_estimator_ = best
        self.risk_bound_, self.certificate_ = best.risk_bound_, best.certificate_
        if winner.report is not None:
            self.report_ = winner.report
        for message in winner.warnings:
            warnings.warn(message, stacklevel=2)
        if errors:
            warnings.warn(
                f"{len(errors)} of {len(points)} candidates raised, and still count "
                f"in G. See results_['error']. The first error was: {errors[0]}",
                FitFailedWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> Any:
        """Predict with the winner."""
        return self._winner().predict(X)

    @available_if(_winner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the winner's probabilities."""
        return self._winner().predict_proba(X)

    @available_if(_winner_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the winner's scores."""
        return self._winner().decision_function(X)

    @available_if(_winner_has("score_samples"))
    def score_samples(self, X: Any) -> Any:
        """Return the scores of the winning outlier detector."""
        return self._winner().score_samples(X)

    @available_if(_winner_has("predict_set"))
    def predict_set(self, X: Any) -> Any:
        """Return the winner's sets of classes."""
        return self._winner().predict_set(X)

    @available_if(_winner_has("predict_interval"))
    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Return the winner's intervals."""
        lower, upper = self._winner().predict_interval(X)
        return lower, upper

    @available_if(_winner_has("score"))
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the winner's accuracy or R²."""
        return float(self._winner().score(X, y, sample_weight=sample_weight))

    def __getattr__(self, name: str) -> Any:
        if name == "predict_set":  # available_if has hidden it. The winner says why.
            return getattr(self, "best_estimator_", self.estimator).predict_set
        return super().__getattribute__(name)

    @property
    def classes_(self) -> Any:
        """The winner's labels."""
        return self._winner().classes_

    @property
    def cut_off_(self) -> Any:
        """The winner's decision rule, with ``target_class``."""
        return self._winner().cut_off_

    @property
    def offset_(self) -> Any:
        """The lowest score that the winning outlier detector does not flag."""
        return self._winner().offset_

    @property
    def n_features_in_(self) -> Any:
        """The number of columns, if X has columns."""
        return self._winner().n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The columns' names, if X has them."""
        return self._winner().feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Route metadata to the estimator."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="score", callee="score")
        router = MetadataRouter(owner=type(self).__name__)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        twin.rank_by = deepcopy(self.rank_by)  # Its baseline stays fitted.
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_search(state))

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def _winner(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _run(
        self,
        candidates: list[P2LEstimator],
        data: FitArguments,
        around: Surroundings,
        results: dict[str, list[Any]],
    ) -> tuple[int, "_Trial", list[Exception]]:
        """Fit the candidates, fill in the results, and keep only the best model."""
        best: tuple[tuple[float, ...], int, _Trial] | None = None
        to_beat, errors, data = math.inf, [], data._replace(X=indexable(data.X))
        count = len(candidates) * around.n_candidates
        around = around._replace(pipelines=(), n_candidates=count)

        def tasks() -> Iterator[Any]:
            for candidate in candidates:  # Read lazily: each sees the best so far.
                yield delayed(_try)(candidate, data, around, to_beat, self.rank_by)

        run = Parallel(
            self.n_jobs, return_as="generator", pre_dispatch="n_jobs", batch_size=1
        )
        with progress_bar(
            self.verbose, "P2LSearch", " fits", len(candidates)
        ) as advance:
            for index, trial in enumerate(run(tasks())):
                for name, value in _row(trial, self.rank_by is not None).items():
                    results.setdefault(name, []).append(value)
                errors += [trial.error] if trial.error else []
                if trial.model and (best is None or trial.rank < best[0]):
                    best = trial.rank, index, trial
                    # Only a bound on the risk is sure to grow with the picks, and
                    # with a target, every candidate makes its K picks.
                    has_target = trial.model.certificate_.target_risk is not None
                    if self.abandon and self.rank_by is None and not has_target:
                        to_beat = trial.model.risk_bound_
                advance(1)
        if best is None:
            errors[0].add_note(
                f"All {len(errors)} candidates raised. This is the first."
            )
            raise errors[0]
        return best[1], best[2], errors


def _row(trial: "_Trial", has_report: bool) -> dict[str, Any]:
    model, error, report = trial.model, trial.error, trial.report
    claimed = {"bound": report and report.claims[0].bound} if has_report else {}
    return claimed | {
        "status": trial.status,
        "risk_bound": model and model.risk_bound_,
        "compression_size": model and len(model.compression_set_),
        "decision_threshold": model and model.decision_threshold_,
        "fit_time": trial.fit_time,
        "error": error and f"{type(error).__name__}: {error}",
    }


class _Trial(NamedTuple):
    """How one candidate's fit ended."""

    status: str
    fit_time: float
    model: Any = None
    rank: tuple[float, ...] = ()
    error: Exception | None = None
    warnings: tuple[Warning | str, ...] = ()
    report: Report | None = None


def _candidates(
    estimator: Any, param_grid: Any, rank_by: Any
) -> tuple[list[dict[str, Any]], list[P2LEstimator]]:
    """Return the grid's points and an unfitted estimator for each."""
    if not isinstance(estimator, P2LEstimator):
        raise ValueError(
            f"estimator={type(estimator).__name__} is not a P2LClassifier, "
            "P2LRegressor or P2LOutlierDetector. Wrap it in one, or put P2LSearch at "
            "the end of the Pipeline."
        )
    points = list(ParameterGrid(param_grid))
    if not points:
        raise ValueError("param_grid is empty. Give at least one candidate.")
    check_rank_by(rank_by)
    check_one_claim(estimator, points, reads_loss(rank_by))
    # One seed gives all candidates the same split, which compares them fairly.
    shared = clone(estimator).set_params(random_state=draw_seed(estimator.random_state))
    candidates = [clone(shared).set_params(**clone_any(point)) for point in points]
    return points, candidates


def _try(
    model: P2LEstimator,
    data: FitArguments,
    around: Surroundings,
    to_beat: float,
    rank_by: Mapping[str, Any] | None,
) -> _Trial:
    """Fit a candidate at δ/G. Its own warnings matter only if it wins."""
    start, model = time.perf_counter(), clone(model)
    try:
        with holding_warnings() as own_warnings:
            concerns = fit_estimator(model, data, around, to_beat)
            if rank_by is None:
                report, key = None, rank(fit_of(model), data.X, np.asarray(data.y))
            else:
                report = ranking_report(model, data.X, data.y, rank_by)
                key = report_rank(report)
    except Abandoned:
        return _Trial("abandoned", time.perf_counter() - start)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return _Trial("raised", time.perf_counter() - start, error=error)
    held = (*(item[0] for item in own_warnings), *map(CertificateWarning, concerns))
    seconds = time.perf_counter() - start
    return _Trial("fitted", seconds, model, key, warnings=held, report=report)
