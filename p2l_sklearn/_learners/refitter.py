"""Keeping a model through the rounds: cold starts, and fits that go wrong."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import Attempt
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.choice import LearnerChoice
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.parts import has_finite_scores, is_net
from p2l_sklearn._tasks.base import Task

# Many estimators refuse a short list. After this many errors, the last on a list this
# long, that is no longer the cause, and the error is raised.
_PATIENCE, _LONG_LIST = 20, 200


@dataclass(frozen=True)
class Templates:
    """All that decides the model, besides its training list."""

    first: Any  # The estimator for pretraining and cold starts.
    refit: Any  # The same, with refit_params.
    initial: Any
    learner: LearnerChoice


class Refitter:
    """Turns each training list into a model. It is shown no other row."""

    def __init__(self, templates: Templates, task: Task, loss: Loss) -> None:
        self._templates, self._task, self._loss = templates, task, loss
        self._model: Any = None  # None while the learner holds a newer one.
        self._restart_at: float = np.inf
        self.learner: Learner | None = None
        self.errors: list[Exception] = []
        self.n_trained = 0  # The length of the last list that a fit succeeded on.
        self.n_cold_starts = 0

    @property
    def is_constant(self) -> bool:
        """Whether the base has never been fitted, and no model was given."""
        return self.learner is None and self._templates.initial is None

    def model(self) -> Any:
        """Return the current model, as an ordinary fitted estimator."""
        if self._model is None and self.learner:
            self._model = self.learner.finish()
        return self._model

    def pretrain(self, data: TrainingList) -> None:
        """Make the model that scores the first round."""
        self._n_pretraining = self.n_trained = len(data)
        self._y = data.y
        if self._templates.initial is not None:
            self._adopt(deepcopy(self._templates.initial), data)
            if self.learner is None:  # The pretraining rows join the first refit.
                return
        if len(data):
            self._attempt(self._templates.first, data)
        elif self.is_constant:
            self._fit_constant()

    def refit(self, data: TrainingList) -> str:
        """Refit on a longer list, and say how it went."""
        self._y = data.y
        return self._attempt(self._templates.refit, data)

    def raise_if_never_fitted(self) -> None:
        """Raise the base's error, unless a list with one class explains it."""
        has_one_class = len(self._task.classes(self._y)) == 1
        if self.errors and self.learner is None and not has_one_class:
            error = self.errors[-1]
            error.add_note(
                f"Pick-to-Learn could not fit the estimator in {len(self.errors)} "
                f"attempts, the last on {len(self._y)} rows."
            )
            raise error

    def _attempt(self, estimator: Any, data: TrainingList) -> str:
        with Attempt() as attempt:
            kind = self._fit(estimator, data)
        if attempt.error:
            self._keep_previous_model(attempt.error)
            return "constant" if self.is_constant else "raised"
        self._model, self.n_trained = None, len(data)
        return kind

    def _fit(self, estimator: Any, data: TrainingList) -> str:
        choice, learner = self._templates.learner, self.learner
        if choice.resumes:
            is_due = len(data) >= self._restart_at
            if learner and not is_due and learner.resume(estimator, data):
                return learner.kind
            if learner and self._lacks_a_class():
                raise ValueError("The picks still lack a class of initial_estimator.")
            # A cold start stands in for pretraining, so it takes no refit_params.
            estimator = self._templates.first
        self._start_cold(estimator, data)
        return "cold"

    def _start_cold(self, estimator: Any, data: TrainingList) -> None:
        learner = self._templates.learner.make(self._task, self._loss)
        learner.start(estimator, data)
        if self.learner is None and not learner.always_predicts:
            # Find out now, while the previous model can still be kept.
            first, loss = np.arange(min(2, len(data))), self._loss
            is_simple = has_finite_scores(estimator) and loss.reads_outputs_alone
            score = loss.failures_of_model if is_simple else loss.of_model
            score(learner.finish(), take(data.X, first), data.y[first])
        self.learner = learner
        self.n_cold_starts += 1
        if learner.is_set_by_first_list and len(data) > 2 * self._n_pretraining:
            self._restart_at = 2 * len(data)  # So few rows make a poor scaler.

    def _keep_previous_model(self, error: Exception) -> None:
        """Go on, unless no fit has succeeded yet and evidently none ever will."""
        if self.learner is None and isinstance(error, TypeError):
            raise error  # A wrong parameter or argument, which more rows can't mend.
        if self.errors:  # A traceback would keep its copy of the list alive.
            self.errors[-1].__traceback__ = None
        self.errors.append(error)
        if len(self.errors) >= _PATIENCE and len(self._y) >= _LONG_LIST:
            self.raise_if_never_fitted()
        if self.is_constant:
            self._fit_constant()

    def _fit_constant(self) -> None:
        self._model = self._task.constant_model().fit(None, self._y)

    def _adopt(self, initial: Any, data: TrainingList) -> None:
        if is_net(initial):
            from p2l_sklearn._learners.nets.targets import targets_for

            initial = targets_for(self._task, self._loss).adapt(initial, data.y)
        choice = self._templates.learner
        learner = choice.make(self._task, self._loss)
        if choice.resumes and learner.adopt(self._templates.first, initial, data):
            self.learner = learner
        else:
            self._model = initial

    def _lacks_a_class(self) -> bool:
        """Tell whether a cold start on picks alone would forget an initial class."""
        if self._templates.initial is None or self._n_pretraining:
            return False
        known = self._task.classes_of(self._templates.initial)
        return set(self._task.classes(self._y).tolist()) < set(known.tolist())
