"""An estimator as the loop sees it, with training and scoring kept apart."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from p2l_sklearn._data.growing import GrowingRows
from p2l_sklearn._engine.ranking import Positions, Scores
from p2l_sklearn._engine.split import Split
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.scorer import Scorer
from p2l_sklearn._estimators.weights import StandIns
from p2l_sklearn._learners.interrupts import passing_on_interrupts
from p2l_sklearn._learners.parts import has_finite_scores, has_own_code
from p2l_sklearn._learners.refitter import Refitter
from p2l_sklearn._learners.seeding import derive, global_seeds


class EstimatorTrainee:
    """Hands the refitter copies of the training list, and the scorer the other rows."""

    def __init__(self, problem: Problem, split: Split) -> None:
        """Pretrain."""
        self._problem, self._split = problem, split
        templates, table, score = problem.templates, problem.table, problem.score
        self.has_own_code = has_own_code(
            templates.first, templates.initial, problem.scale_template
        )
        self._can_skip_passing_rows = (
            templates.initial is None
            and score.reads_outputs_alone
            and has_finite_scores(templates.first)
        )
        self.refitter = Refitter(templates, score)
        self.scorer = Scorer(table, score, split.certifying)
        self._kept = GrowingRows() if templates.learner.resumes else None
        self._stand_ins = None
        if problem.reweights:
            strata = table.y if score.classifies else np.zeros(len(table.y))
            self._stand_ins = StandIns(split, strata, score.ranked(table.y))
            self._marker = Scorer(table, score, self._stand_ins.units, keeps_copy=False)
        self.rows = self.trained_on = split.pretraining
        with self.guarded():
            self.refitter.pretrain(table.training_list(self.rows, self._kept))

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all picks, and say how it went."""
        weights = None
        if self._stand_ins:
            weights = self._stand_ins.weights(picks, self._score_for_marks)
        self.rows = self._split.training(picks)
        data = self._problem.table.training_list(self.rows, self._kept)
        with self.guarded():
            kind = self.refitter.refit(replace(data, weights=weights))
        if kind not in ("raised", "constant"):
            self.trained_on = self.rows
        return kind

    def guide(self, rows: Positions, in_full: bool) -> Scores | None:
        """Score rows through the learner, if it lasts from round to round."""
        if not self._problem.templates.learner.resumes:
            return None
        return self._guide(self.scorer, rows, in_full)

    def score(self, rows: Positions, in_full: bool) -> Scores:
        """Score rows by the model that would be returned now."""
        in_full = in_full or not self._can_skip_passing_rows
        with self.guarded():
            scores = self.scorer.by_model(self.model(), self.trained_on, rows, in_full)
        if self.refitter.is_constant:  # With no labels yet, it raises by design.
            self.scorer.first_error = None
        return scores

    def model(self) -> Any:
        """Return the current model, as an ordinary fitted estimator."""
        return self.refitter.model()

    def check_fitted(self) -> None:
        """Raise the base's error if it failed on a list of half the rows or more."""
        is_long = 2 * len(self.rows) + 1 >= len(self._problem.table.y)
        if self.refitter.is_constant and is_long:
            self.refitter.raise_if_never_fitted()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Seed by the list's length, so that no draw depends on the rows scored."""
        seed = self.has_own_code and derive(
            derive(self._problem.seed, 2), len(self.rows)
        )
        seeds = global_seeds(seed) if self.has_own_code else nullcontext()
        with seeds, passing_on_interrupts():
            yield

    def _guide(self, scorer: Scorer, rows: Positions, in_full: bool) -> Scores | None:
        learner, problem = self.refitter.learner, self._problem
        if (
            learner is None
            or problem.table.pairwise
            or not problem.score.reads_outputs_alone
        ):
            return None
        with self.guarded():
            return scorer.by_learner(learner, rows, in_full)

    def _score_for_marks(self, rows: Positions) -> Scores:
        """Score pretraining units or picks, in batches that hold no other row."""
        assert self._stand_ins is not None
        scorer = self._marker
        if rows is not self._stand_ins.units:
            scorer = Scorer(self._problem.table, self._problem.score, rows)
        if guided := self._guide(scorer, rows, in_full=True):
            return guided
        with self.guarded():
            return scorer.by_model(self.model(), self.trained_on, rows)
