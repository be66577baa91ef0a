"""An estimator as the loop sees it, with training and scoring kept apart."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from p2l_sklearn._data.growing import GrowingRows
from p2l_sklearn._engine.ranking import Positions, Scores
from p2l_sklearn._engine.split import Split
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.scorer import Scorer
from p2l_sklearn._learners.parts import has_own_code
from p2l_sklearn._learners.refitter import Refitter
from p2l_sklearn._learners.seeding import derive, global_seeds


class EstimatorTrainee:
    """Hands the refitter copies of the training list, and the scorer the other rows."""

    def __init__(self, problem: Problem, split: Split) -> None:
        """Pretrain."""
        self._problem, self._split = problem, split
        templates, table = problem.templates, problem.table
        self.has_own_code = has_own_code(templates.first, templates.initial)
        self.refitter = Refitter(templates, problem.score)
        self._scorer = Scorer(table, problem.score, split.certifying)
        self._kept = GrowingRows() if templates.learner.resumes else None
        self.rows = self.trained_on = split.pretraining
        with self.seeded():
            self.refitter.pretrain(table.training_list(self.rows, self._kept))

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all picks, and say how it went."""
        self.rows = self._split.training(picks)
        data = self._problem.table.training_list(self.rows, self._kept)
        with self.seeded():
            kind = self.refitter.refit(data)
        if kind not in ("raised", "constant"):
            self.trained_on = self.rows
        return kind

    def guide(self, rows: Positions, in_full: bool) -> Scores | None:
        """Score rows through the learner, if it lasts from round to round."""
        learner, problem = self.refitter.learner, self._problem
        can_guide = (
            problem.templates.learner.resumes and problem.score.reads_outputs_alone
        )
        if learner is None or not can_guide:
            return None
        with self.seeded():
            return self._scorer.by_learner(learner, rows, in_full)

    def score(self, rows: Positions, in_full: bool) -> Scores:
        """Score rows by the model that would be returned now."""
        # libsvm's scores cost as much again as its predictions, and are never NaN.
        learner = self.refitter.learner
        in_full = in_full or learner is None or learner.kind != "kernel"
        with self.seeded():
            return self._scorer.by_model(self.model(), self.trained_on, rows, in_full)

    def model(self) -> Any:
        """Return the current model, as an ordinary fitted estimator."""
        return self.refitter.model()

    def check_fitted(self) -> None:
        """Raise the base's error if it failed on a list of half the rows or more."""
        is_long = 2 * len(self.rows) + 1 >= len(self._problem.table.y)
        if self.refitter.is_constant and is_long:
            self.refitter.raise_if_never_fitted()

    def seeded(self) -> AbstractContextManager[None]:
        """Seed by the list's length, so that no draw depends on the rows scored."""
        if not self.has_own_code:
            return nullcontext()
        return global_seeds(derive(derive(self._problem.seed, 2), len(self.rows)))
