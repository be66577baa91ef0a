"""The frozen record of a fit, and how an estimator keeps it.

This is the only module that touches an estimator's private attributes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._data.fingerprint import Hashes
from p2l_sklearn._engine.choice import from_data
from p2l_sklearn._engine.goals import Goal
from p2l_sklearn._engine.loop import Round
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._engine.schedule import Schedule
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._naming import stored
from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._tasks.base import Task


@stored
@dataclass(frozen=True)
class Choices:
    """What each "auto" came to, so that a later release can redo the fit."""

    seed: int
    goal_data: Mapping[str, Any]
    schedule_data: Mapping[str, Any]
    reweight: bool
    tuning: Mapping[str, Any]

    @property
    def goal(self) -> Goal:
        """What the loop was run for."""
        goal: Goal = from_data(self.goal_data)
        return goal

    @property
    def schedule(self) -> Schedule:
        """How many rows each round picked."""
        schedule: Schedule = from_data(self.schedule_data)
        return schedule


@stored
@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """All that a fit leaves behind. Rows are given by their positions in X."""

    predictor: Predictor
    certificate: Certificate
    threshold: float | None
    history: list[Round]
    choices: Choices
    n_rows: int
    pretraining: Positions
    certifying: Positions  # Sorted. With groups, the row that was scored for each.
    picks: Positions
    # A few certifying rows and their final losses, to tell if the model has changed.
    sample_rows: Positions
    sample_losses: Floats
    known_rows: Hashes  # Of all rows that this model, or its initial model, has seen.
    labels_fingerprint: str = ""
    has_hashes_of_0_2_0: bool = False  # That release hashed dates another way.
    bias_warning: str  # For predict_proba. Empty if there is nothing to warn of.

    @property
    def last_round(self) -> Round:
        """The round that no refit followed. Release 0.1.0 could store none."""
        return self.history[-1] if self.history else Round(0, 0, (), (), None)


# The fields that an estimator also shows as public attributes.
_PUBLIC = {
    "threshold": "decision_threshold_",
    "history": "history_",
    "pretraining": "pretrain_set_",
    "certifying": "certifying_set_",
    "picks": "compression_set_",
    "certificate": "certificate_",
}


class P2LEstimator(MetaEstimatorMixin, BaseEstimator):
    """An estimator whose fit leaves a :class:`Fit`."""

    _task: ClassVar[Task]
    _fit: Fit

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")


class ChargedSearch(MetaEstimatorMixin, BaseEstimator):
    """A search whose ``best_estimator_`` is already certified at its share of delta."""


def task_for(estimator: P2LEstimator, y: Any) -> Task:
    """Return the task of a fit on y. A finished fit keeps its own, in its predictor."""
    return estimator._task.for_y(y)


def base_of(estimator: P2LEstimator, task: Task | None = None) -> Any:
    """Return the unfitted base estimator: the one given, or the task's default.

    The task is by default that of the last fit, if there was one.
    """
    fit, given = vars(estimator).get("_fit"), estimator.estimator
    task = task or (fit.predictor.task if fit else estimator._task)
    return task.default_estimator() if given is None else task.as_estimator(given)


def fit_of(estimator: P2LEstimator) -> Fit:
    """Return a fitted estimator's record, as its public attributes now stand.

    So if a user replaces one, such as ``estimator_``, that is what gets used, and
    what the checks of :mod:`verify` look at.
    """
    check_is_fitted(estimator)
    fit, public = estimator._fit, vars(estimator)
    predictor = replace(
        fit.predictor,
        model=estimator.estimator_,
        classes=public.get("classes_", fit.predictor.classes),
        region_threshold=estimator.certificate_.region_threshold,
    )
    fields = {field: public[name] for field, name in _PUBLIC.items() if name in public}
    return replace(fit, predictor=predictor, **fields)


def keep_fit(estimator: P2LEstimator, fit: Fit) -> None:
    """Store the record and set the public attributes, ``certificate_`` last."""
    estimator._fit = fit
    estimator.estimator_ = fit.predictor.model
    if len(fit.predictor.classes):
        estimator.classes_ = fit.predictor.classes
    estimator.n_rounds_ = len(fit.history) - 1
    estimator.risk_bound_ = fit.certificate.risk_bound
    for field, name in _PUBLIC.items():
        setattr(estimator, name, getattr(fit, field))


def forget_fit(estimator: BaseEstimator) -> None:
    """Drop the last fit, so that an error or an interruption leaves no certificate."""
    for name in list(vars(estimator)):
        if name.endswith("_") or name == "_fit":
            delattr(estimator, name)
