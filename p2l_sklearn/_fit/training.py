"""An estimator as the loop sees it, with training and scoring kept apart."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from p2l_sklearn import _rows
from p2l_sklearn._fingerprint import Hashes
from p2l_sklearn._fit.inputs import Table
from p2l_sklearn._fit.record import P2LEstimator
from p2l_sklearn._fit.weights import StandInWeights
from p2l_sklearn._isolation import derive, global_seeds, passing_on_interrupts
from p2l_sklearn._loop.loop import Goal, Outcome, RowLosses, certificate_for
from p2l_sklearn._loop.split import Positions, Split
from p2l_sklearn._model.composite import has_finite_scores, has_unknown_code
from p2l_sklearn._model.losses import Loss, absolute_errors
from p2l_sklearn._model.predictor import Predictor
from p2l_sklearn._model.tasks import CLASSIFICATION, Task
from p2l_sklearn._refit.learner import Learner
from p2l_sklearn._refit.refitter import Refitter, Templates
from p2l_sklearn.bounds import Floats
from p2l_sklearn.certificate import Certificate


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The checked rows, their split, what counts as failure, and what to train."""

    settings: P2LEstimator
    task: Task
    table: Table
    split: Split  # Its certifying units are those that the loop may pick.
    all_certifying: Positions  # With target_class, those of other classes too.
    loss: Loss
    templates: Templates
    reweights: bool
    seed: int
    hashes: Hashes  # Of each row.
    inherited: Hashes  # Of the rows that the initial model has seen.
    facts: dict[str, Any]  # The certificate's fields that are known before the loop.


class EstimatorTrainee:
    """Hands copies of the training list to the refitter, which sees nothing else.

    The other rows are only scored, by code that trains nothing.
    """

    def __init__(self, problem: Problem, split: Split) -> None:
        """Fit the first model, on the split's pretraining rows."""
        self._problem, self._split = problem, split
        templates, table, loss = problem.templates, problem.table, problem.loss
        self._has_unknown_code = has_unknown_code(
            templates.first, templates.initial, problem.settings.scale_estimator
        )
        # A row that is predicted rightly can still fail, by a NaN among its scores.
        self._can_skip_passing_rows = (
            templates.initial is None
            and loss.reads_outputs_alone
            and has_finite_scores(templates.first)
        )
        self.refitter = Refitter(templates, problem.task, loss)
        self.scorer = RowScorer(table, split.certifying)
        if problem.reweights:
            has_classes = problem.task is CLASSIFICATION
            strata = table.y if has_classes else np.zeros(len(table.y))
            self._weights = StandInWeights(split, strata, loss.ranked(table.y))
            self._pretraining = RowScorer(table, self._weights.units, keeps_copy=False)
        self._training_rows = split.pretraining
        with self.seeded():
            self.refitter.pretrain(table.training_list(self._training_rows))

    @property
    def trained_on(self) -> Positions:
        """The rows of the current model. They lack any picks whose refit raised."""
        return self._training_rows[: self.refitter.n_trained]

    @property
    def predictor(self) -> Predictor:
        """The model that would be returned now, before any threshold is built in."""
        problem, learner = self._problem, self.refitter.learner
        kernel_rows = self.trained_on if problem.table.pairwise else None
        return Predictor(
            problem.task.name,
            problem.loss,
            self.refitter.model(),
            kernel_rows,
            categories=learner.categories if learner else {},
        )

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all picks, and say how it went."""
        table, weights = self._problem.table, None
        if self._problem.reweights:
            # Each in batches of its own, so that no unpicked row can touch a weight.
            # Only the last pick matters, but some models can't score a lone row.
            scorers = self._pretraining, RowScorer(table, picks[-2:])
            scored = [self._score(s, s.rows, self._fast_learner) for s in scorers]
            weights = self._weights.update(picks, *scored)
        self._training_rows = self._split.training(picks)
        data = replace(table.training_list(self._training_rows), weights=weights)
        with self.seeded():
            return self.refitter.refit(self._problem.templates.refit, data)

    def fast_losses(self, rows: Positions, count: int) -> RowLosses | None:
        """Score rows through the learner's cache, and spare most of those that raise.

        These rank first, in tie order. So once ``count`` of them have raised again,
        the picks are the same whether the later ones still do or not.
        """
        scorer, n_raising = self.scorer, 0
        for row in rows[np.isin(rows, list(scorer.raised))]:
            if n_raising < count:
                n_raising += self.losses(np.array([row])).losses[0] == np.inf
        if self._problem.templates.resumes and self._fast_learner:
            return self._score(scorer, rows, self._fast_learner, retries=False)
        return self._score(scorer, rows, retries=False) if n_raising == count else None

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows by the model that would be returned now."""
        all_losses |= not self._can_skip_passing_rows
        found = self._score(self.scorer, rows, all_losses=all_losses)
        if self.refitter.is_constant:  # It raises if fitted on no rows: no surprise.
            self.scorer.first_error = None
        return found

    def rounding_allowance(self, picks: Positions, loss: float) -> float:
        """Return what another batch could add to the last pick's loss."""
        table, typical = self._problem.table, self._split.training(picks)
        # A few rows near the threshold, and a few others in case those can't be scored.
        rows = np.concatenate([picks[-4:], self._split.pretraining[:3]])
        with self.seeded():
            return self.predictor.rounding_allowance(
                table.X, table.y, rows, loss, typical
            )

    def count_failing(self, rows: Positions) -> int:
        """Count the failing rows among any rows, by the fastest way."""
        if self._fast_learner and self._problem.templates.resumes:
            scorer = RowScorer(self._problem.table, rows)
            return self._score(scorer, rows, self._fast_learner).n_failing
        return self.losses(rows, all_losses=False).n_failing

    def absolute_errors(self, rows: Positions) -> Floats:
        """Return a regressor's errors, rows by outputs, with NaN where it raises."""
        X, y = self._problem.table.X, self._problem.table.y

        def errors(batch: Positions) -> Floats:
            inputs = predictor.inputs(_rows.take(X, batch))
            return absolute_errors(
                predictor.loss.read(predictor.model, inputs), y[batch]
            )

        with self.seeded():
            predictor = self.predictor
            return _rows.map_rows(errors, X, rows, np.nan).reshape(len(rows), -1)

    def certify(self, goal: Goal, outcome: Outcome) -> Certificate:
        """Write down what the run certifies."""
        loss, region = (
            self._problem.loss,
            self._problem.loss.region(goal.size is not None),
        )
        # A label that y lacks is in no set, so its loss must be infinite. That takes a
        # model that says which labels it knows, unless only its own predictions pass.
        if region == "set" and self._problem.task is CLASSIFICATION:
            is_exact = outcome.last_pick_passes and self.refitter.n_cold_starts
            if not (is_exact or hasattr(self.refitter.model(), "classes_")):
                outcome = outcome._replace(region_threshold=None)
        return certificate_for(
            goal,
            outcome,
            self._split,
            region,
            failure=loss.failure(outcome.threshold),
            n_trained=int(np.isin(outcome.picks, self.trained_on).sum()),
            **self._problem.facts,
        )

    def finish(self, outcome: Outcome) -> Predictor:
        """Return the certified predictor, unless the final model can't be certified."""
        task, table, split = self._problem.task, self._problem.table, self._split
        is_long_enough = 2 * len(self._training_rows) + 1 >= len(table.y)
        if self.refitter.is_constant and is_long_enough:  # Half of X, or more.
            self.refitter.raise_if_never_fitted()
        with self.seeded():
            predictor = self.predictor
            if self._has_unknown_code:
                # Certifying rows serve only if needed, and can only make the fit raise.
                rows = np.concatenate([split.pretraining_units, split.certifying])
                predictor.check_row_wise(table.X, rows)
        model = predictor.model
        if task is CLASSIFICATION and not len(getattr(model, "classes_", table.y)):
            # A constant that was fitted on no rows fails them all, and certifies
            # nothing. So it may take a label from y, to be able to predict.
            model = task.constant_model().fit(None, task.classes(table.y)[:1])
        model = predictor.loss.certified_model(model, outcome.threshold)
        return replace(
            predictor, model=model, classes=task.output_classes(table.y, model)
        )

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Seed by the list's length, so that no draw depends on the rows scored."""
        seeds: Any = nullcontext()
        if self._has_unknown_code:
            size = len(self._training_rows)
            seeds = global_seeds(derive(derive(self._problem.seed, 2), size))
        with seeds, passing_on_interrupts():
            yield

    @property
    def _fast_learner(self) -> Learner | None:
        problem = self._problem
        may = problem.loss.reads_outputs_alone and not problem.table.pairwise
        return self.refitter.learner if may else None

    def _score(
        self,
        scorer: "RowScorer",
        rows: Positions,
        learner: Learner | None = None,
        retries: bool = True,
        all_losses: bool = True,
    ) -> RowLosses:
        table = self._problem.table
        with self.seeded():
            if learner:
                return scorer.by_learner(learner, rows, retries)
            batches = scorer.batches(rows, retries)
            return self.predictor.losses(
                table.X, table.y, rows, all_losses, batches, scorer.note
            )


class RowScorer:
    """What is kept between rounds to score a fixed set of rows faster."""

    def __init__(self, table: Table, rows: Positions, keeps_copy: bool = True) -> None:
        """Without ``keeps_copy``, rows that need no conversion are not kept twice."""
        self._table, self.rows, self._keeps_copy = table, rows, keeps_copy
        self._prepared_by: Learner | None = None
        self._prepared: list[tuple[Positions, Any]] = []  # Batches, with their X.
        self.raised: set[int] = set()  # The rows that raised last time.
        self.first_error: Exception | None = None

    def batches(self, rows: Positions, retries: bool) -> list[Positions]:
        """Set apart the rows that raised last time: to be tried alone, or to fail."""
        rows = np.sort(rows)
        raised = np.isin(rows, list(self.raised))
        alone = rows[raised & retries]
        self.raised.difference_update(alone.tolist())
        return [*_rows.chunks(self._table.X, rows[~raised]), *alone[:, None]]

    def note(self, row: int, error: Exception) -> None:
        """Remember that a row raised."""
        self.raised.add(row)
        self.first_error = self.first_error or error.with_traceback(None)

    def by_learner(self, learner: Learner, rows: Positions, retries: bool) -> RowLosses:
        """Score rows by the learner's faster way, from a copy that is prepared once."""
        table = self._table

        def prepare(part: Positions, to_keep: bool = True) -> Any:
            X = _rows.with_categories(_rows.take(table.X, part), learner.categories)
            prepared = learner.prepare(X, share=len(part) / len(self.rows))
            return (
                None if to_keep and prepared is X and not self._keeps_copy else prepared
            )

        def score(part: Positions) -> RowLosses:
            X = kept if part is batch and kept is not None else prepare(part, False)
            return learner.loss.of_outputs(learner.outputs(X), table.y[part])

        if learner is not self._prepared_by:
            self._prepared_by, self._prepared = learner, []  # Free the old copy first.
            self._prepared += _rows.skip_failing_rows(
                prepare, self.batches(self.rows, retries), self.note
            )
        found: list[tuple[Positions, RowLosses]] = []
        for batch, kept in self._prepared:  # noqa: B007
            found += _rows.skip_failing_rows(score, [batch], self.note)
        return _rows.gather_losses(found, rows)
