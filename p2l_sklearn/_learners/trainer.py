"""What the loop drives: a learner, the rows, and the rules for fits that go wrong."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from p2l_sklearn._core.loop import Positions, Round, Scores
from p2l_sklearn._data.constant import ConstantClassifier, ConstantRegressor
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.outputs import Outputs, read_outputs
from p2l_sklearn._data.rows import chunks, where_possible
from p2l_sklearn._data.table import Table
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.choice import Method
from p2l_sklearn._learners.parts import has_own_code, is_net
from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._learners.steadiness import check_row_wise, rounding_slack

# After this many errors, the last on a list this long, shortness is not the cause.
_PATIENCE, _LONG_LIST = 20, 200


@dataclass(frozen=True)
class Recipe:
    """All that decides the model, besides its training list."""

    estimator: Any  # The template for pretraining and cold starts.
    refit_estimator: Any  # The same, with refit_params.
    initial: Any
    method: Method
    loss: Loss
    seed: int
    ranks_passing_rows: bool


class Trainer:
    """Fits on the pretraining rows and picks, and scores the certifying rows."""

    def __init__(self, table: Table, recipe: Recipe) -> None:
        self._table, self._recipe, self._loss = table, recipe, recipe.loss
        self._has_own_code = has_own_code(recipe.estimator, recipe.initial)
        self._learner: Learner | None = None
        self._model: Any = None  # None while the learner holds a newer one.
        self._restart_at: float = np.inf
        self._rows = self.trained_on = table.pretraining
        self.errors: list[Exception] = []

    def pretrain(self) -> None:
        """Make the model that scores the first round."""
        if self._recipe.initial is not None:
            with self._seeded():
                self._adopt(deepcopy(self._recipe.initial))
            if self._learner is None:  # The pretraining rows join the first refit.
                return
        if len(self._rows):
            self._attempt(self._recipe.estimator)
        elif self.is_constant:
            self._fit_constant()

    def refit(self, picks: Positions) -> str:
        """Refit on the pretraining rows and all picks, and say how it went."""
        self._rows = np.concatenate([self._table.pretraining, picks])
        return self._attempt(self._recipe.refit_estimator)

    def guide(self, rows: Positions) -> Scores | None:
        """Score rows through the learner's own copy of them, if it keeps one."""
        if not (
            self._learner and self._recipe.method.resumes and self._loss.is_built_in
        ):
            return None
        with self._seeded():
            parts = (
                (part, self._loss.of_guide(outputs, self._table.y[part]))
                for part, outputs in self._learner.guide()
            )
            return self._gather(rows, parts)

    def score(self, rows: Positions) -> Scores:
        """Score rows by the model that would be returned now."""
        with self._seeded():
            self.model()  # Outside the bisection, which would absorb its errors.
            batches = chunks(self._table.X, np.sort(rows))
            return self._gather(rows, where_possible(self._score_batch, batches))

    def model(self) -> Any:
        """Return the current model, as an ordinary fitted estimator."""
        if self._model is None and self._learner:
            self._model = self._learner.finish()
        return self._model

    @property
    def is_constant(self) -> bool:
        """Whether the base has never been fitted, and no model was given."""
        return self._learner is None and self._recipe.initial is None

    def check_fitted(self) -> None:
        """Raise the base's error if it failed on a list of half the rows or more."""
        if self.is_constant and 2 * len(self._rows) + 1 >= len(self._table.y):
            self._raise_if_never_fitted()

    def check_steadiness(self, last_round: Round | None) -> float:
        """Refuse a model that looks across rows. Return its thresholds' slack."""
        table, model = self._table, self.model()

        def read(rows: Positions) -> Outputs:
            X = table.inputs(rows, self.trained_on)
            return read_outputs(model, X, self._loss.methods)

        with self._seeded():
            if self._has_own_code:  # These rows can only make the fit raise.
                sample = np.concatenate([table.pretraining[:16], table.certifying[:16]])
                check_row_wise(read, sample[:16])
            if last_round is None or last_round.losses[-1] == np.inf:
                return 0.0
            picks = np.array(last_round.picks)
            y = table.y[np.concatenate([self._rows, picks])]
            # A model may refuse a lone row, and then its precision stays unknown.
            outputs = [found for _, found in where_possible(read, [picks[-2:]])]
        predictions = outputs[0].predictions if outputs else np.float32(0)
        return rounding_slack(
            predictions, y, last_round.losses[-1], self._loss.classifies
        )

    def _raise_if_never_fitted(self) -> None:
        """Raise the base's error, unless a list with one class explains it."""
        if self.errors and self._learner is None and not self._has_one_class():
            error = self.errors[-1]
            error.add_note(
                f"Pick-to-Learn could not fit the estimator in {len(self.errors)} "
                f"attempts, the last on {len(self._rows)} rows."
            )
            raise error

    def _attempt(self, estimator: Any) -> str:
        try:
            with self._seeded():
                kind = self._fit(estimator)
        except NEVER_ABSORBED:
            raise
        except Exception as error:
            self._absorb(error)
            return "constant" if self.is_constant else "raised"
        self._model, self.trained_on = None, self._rows
        return kind

    def _fit(self, estimator: Any) -> str:
        method, learner, rows = self._recipe.method, self._learner, self._rows
        if method.resumes:
            if (
                learner
                and len(rows) < self._restart_at
                and learner.resume(estimator, rows)
            ):
                return learner.kind
            if learner and self._lacks_a_class():
                raise ValueError("The picks still lack a class of initial_estimator.")
            # A cold start stands in for pretraining, so it takes no refit_params.
            estimator = self._recipe.estimator
        fresh = method.make(self._table, self._loss)
        fresh.start(estimator, rows)
        if learner is None and fresh.kind != "kernel":
            # Some models fit a short list and then can't predict, as neighbours do.
            first = rows[:2]
            X = self._table.inputs(first, rows)
            self._loss.of_model(fresh.finish(), X, self._table.y[first])
        self._learner = fresh
        if fresh.is_set_by_first_list and len(rows) > 2 * len(self._table.pretraining):
            self._restart_at = 2 * len(rows)  # A few picks are too few to fix a scaler.
        return "cold"

    def _absorb(self, error: Exception) -> None:
        """Keep the previous model, unless the base evidently can never be fitted."""
        if self._learner is None and isinstance(error, TypeError):
            raise error  # A wrong parameter or argument, which more rows can't mend.
        if self.errors:  # A traceback would keep its copy of the list alive.
            self.errors[-1].__traceback__ = None
        self.errors.append(error)
        if len(self.errors) >= _PATIENCE and len(self._rows) >= _LONG_LIST:
            self._raise_if_never_fitted()
        if self.is_constant:
            self._fit_constant()

    def _fit_constant(self) -> None:
        model = ConstantClassifier() if self._loss.classifies else ConstantRegressor()
        self._model = model.fit(None, self._table.y[self._rows])

    def _adopt(self, initial: Any) -> None:
        learner = self._recipe.method.make(self._table, self._loss)
        if self._recipe.method.resumes and learner.adopt(
            self._recipe.estimator, initial
        ):
            self._learner = learner
        elif is_net(initial):
            from p2l_sklearn._learners.nets.learner import adapt_fitted_net

            self._model = adapt_fitted_net(initial, self._table.y.shape[1:], self._loss)
        else:
            self._model = initial

    def _has_one_class(self) -> bool:
        return self._loss.classifies and len(np.unique(self._table.y[self._rows])) < 2

    def _lacks_a_class(self) -> bool:
        """Tell whether a cold start on picks alone would forget a class of h₀."""
        if self._recipe.initial is None or len(self._table.pretraining):
            return False
        known = getattr(self._recipe.initial, "classes_", [])
        return set(self._table.y[self._rows].tolist()) < set(np.asarray(known).tolist())

    def _score_batch(self, rows: Positions) -> Scores:
        X, y = self._table.inputs(rows, self.trained_on), self._table.y[rows]
        is_libsvm = self._learner is not None and self._learner.kind == "kernel"
        if is_libsvm and not self._recipe.ranks_passing_rows:
            # Its scores cost as much again as its predictions, and are never NaN.
            return self._loss.of_mistakes(self._model, X, y)
        return self._loss.of_model(self._model, X, y)

    def _gather(
        self, rows: Positions, parts: Iterable[tuple[Positions, Scores]]
    ) -> Scores:
        """Put scores in the order of ``rows``. A row without one fails."""
        fails = np.ones(len(self._table.y), dtype=bool)
        losses = np.full(len(self._table.y), np.inf)
        for positions, scores in parts:
            fails[positions], losses[positions] = scores
        return Scores(fails.take(rows), losses.take(rows))

    def _seeded(self) -> AbstractContextManager[None]:
        """Seed by the list's length, so that no draw depends on the rows scored."""
        if not self._has_own_code:
            return nullcontext()
        return global_seeds(derive(self._recipe.seed, len(self._rows)))
