"""An estimator as the loop sees it, with training and scoring kept apart."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._data.batches import map_rows
from p2l_sklearn._data.columns import AllColumns
from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Positions, RowLosses
from p2l_sklearn._engine.split import Split
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._learners.interrupts import passing_on_interrupts
from p2l_sklearn._learners.refitter import Refitter
from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._losses.errors import absolute_errors
from p2l_sklearn._losses.rounding import Precision, rounding_allowance
from p2l_sklearn._models.parts import has_finite_scores, has_unknown_code
from p2l_sklearn._training.evaluator import RowEvaluator
from p2l_sklearn._training.problem import Problem
from p2l_sklearn._training.row_wise import check_row_wise
from p2l_sklearn._training.weights import StandInWeights


class EstimatorTrainee:
    """Hands copies of the training list to the refitter, which sees nothing else.

    The other rows go to an evaluator, which trains nothing.
    """

    def __init__(self, problem: Problem, split: Split) -> None:
        """Fit the first model, on the split's pretraining rows."""
        self._problem, self._split = problem, split
        templates, table, loss = problem.templates, problem.table, problem.loss
        self._has_unknown_code = has_unknown_code(
            templates.first, templates.initial, problem.scale_template
        )
        # A row that is predicted rightly can still fail, by a NaN among its scores.
        self._can_skip_passing_rows = (
            templates.initial is None
            and loss.reads_outputs_alone
            and has_finite_scores(templates.first)
        )
        self.refitter = Refitter(templates, problem.task, loss)
        self.evaluator = RowEvaluator(table, loss, split.certifying)
        if problem.reweights:
            strata = problem.task.strata(table.y)
            self._weights = StandInWeights(split, strata, loss.ranked(table.y))
            self._pretraining_evaluator = RowEvaluator(
                table, loss, self._weights.units, keeps_copy=False
            )
        self._training_rows = split.pretraining
        with self._seeded():
            self.refitter.pretrain(table.training_list(self._training_rows))

    # What the loop calls.

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all picks, and say how it went."""
        weights = None
        if self._problem.reweights:
            # Each in batches of its own, so that no unpicked row can touch a weight.
            # Only the last pick matters, but some models can't score a lone row.
            pretraining = self._all_losses(self._pretraining_evaluator)
            last_picks = self._all_losses(
                RowEvaluator(self._problem.table, self._problem.loss, picks[-2:])
            )
            weights = self._weights.update(picks, pretraining, last_picks)
        self._training_rows = self._split.training(picks)
        data = self._problem.table.training_list(self._training_rows)
        with self._seeded():
            return self.refitter.refit(replace(data, weights=weights))

    def fast_losses(self, rows: Positions) -> RowLosses | None:
        """Score rows through the learner, if it resumes and so can cache."""
        if not self._problem.templates.learner.resumes:
            return None
        return self._by_learner(self.evaluator, rows)

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows by the model that would be returned now."""
        all_losses = all_losses or not self._can_skip_passing_rows
        with self._seeded():
            found = self.evaluator.by_model(
                self._model, self._columns, rows, all_losses
            )
        if self.refitter.is_constant:  # It raises if fitted on no rows: no surprise.
            self.evaluator.first_error = None
        return found

    def n_failing(self, rows: Positions) -> int:
        """Count the failing rows among any rows, by the fastest way."""
        evaluator = RowEvaluator(self._problem.table, self._problem.loss, rows)
        resumes = self._problem.templates.learner.resumes
        fast = self._by_learner(evaluator, rows) if resumes else None
        return (fast or self.losses(rows, all_losses=False)).n_failing

    # What is asked of the final model.

    def check_result(self) -> None:
        """Raise if the base could never be fitted, or mixes the rows of a batch."""
        problem, split = self._problem, self._split
        is_long_enough = 2 * len(self._training_rows) + 1 >= len(problem.table.y)
        if self.refitter.is_constant and is_long_enough:  # Half of X, or more.
            self.refitter.raise_if_never_fitted()
        if self._has_unknown_code:
            # Certifying rows serve only if needed, and can only make the fit raise.
            rows = np.concatenate([split.pretraining_units, split.certifying])
            with self._seeded():
                for model in [self._model, *problem.loss.own_models]:
                    read = partial(problem.loss.read, model)
                    check_row_wise(read, self._inputs, rows)

    def rounding_allowance(self, picks: Positions, loss: float) -> float:
        """Return what another batch could add to the last pick's loss."""
        y, row_loss = self._problem.table.y, self._problem.loss

        def losses(rows: Positions) -> Any:
            return row_loss.of_model(self._model, self._inputs(rows), y[rows]).losses

        # A few rows near the threshold, and a few others in case those can't be scored.
        rows = np.concatenate([picks[-4:], self._split.pretraining[:3]])
        with self._seeded():
            precision = self.precision(picks[-2:], self._split.training(picks))
            return rounding_allowance(losses, rows, loss, precision)

    def precision(self, sample: Positions, typical: Positions) -> Precision:
        """Describe the loss's arithmetic, from a few rows and typical rows' targets."""
        y = self._problem.table.y[typical]
        return self._problem.loss.precision(self._model, self._inputs(sample), y)

    def absolute_errors(self, rows: Positions) -> Floats:
        """Return a regressor's errors, rows by outputs, with NaN where it raises."""
        X, y = self._problem.table.X, self._problem.table.y

        def errors(batch: Positions) -> Floats:
            outputs = self._problem.loss.read(self._model, self._inputs(batch))
            return absolute_errors(outputs, y[batch])

        with self._seeded():
            return map_rows(errors, X, rows, np.nan).reshape(len(rows), -1)

    def predictor(
        self, threshold: float | None, region_threshold: float | None
    ) -> Predictor:
        """Return the final model as a predictor, given the thresholds in force."""
        task, loss, y = self._problem.task, self._problem.loss, self._problem.table.y
        model = loss.certified_model(task.usable_model(self._model, y), threshold)
        classes = task.output_classes(y, model)
        return Predictor(task, loss, model, self._columns, classes, region_threshold)

    @property
    def trained_on(self) -> Positions:
        """The rows of the current model. They lack any picks whose refit raised."""
        return self._training_rows[: self.refitter.n_trained]

    @property
    def _model(self) -> Any:
        return self.refitter.model()

    @property
    def _columns(self) -> AllColumns:
        return self._problem.table.columns_for(self.trained_on)

    def _inputs(self, rows: Positions) -> Any:
        return self._columns.select(take(self._problem.table.X, rows))

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Seed by the list's length, so that no draw depends on the rows scored."""
        seeds: Any = nullcontext()
        if self._has_unknown_code:
            size = len(self._training_rows)
            seeds = global_seeds(derive(derive(self._problem.seed, 2), size))
        with seeds, passing_on_interrupts():
            yield

    def _by_learner(self, evaluator: RowEvaluator, rows: Positions) -> RowLosses | None:
        learner, problem = self.refitter.learner, self._problem
        if (
            learner is None
            or problem.table.pairwise
            or not problem.loss.reads_outputs_alone
        ):
            return None
        with self._seeded():
            return evaluator.by_learner(learner, rows)

    def _all_losses(self, evaluator: RowEvaluator) -> RowLosses:
        """Score all of an evaluator's rows, by the fastest way."""
        if fast := self._by_learner(evaluator, evaluator.rows):
            return fast
        with self._seeded():
            return evaluator.by_model(self._model, self._columns, evaluator.rows)
