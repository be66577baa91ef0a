"""The two functions of ``pick_to_learn``, as the loop sees them."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from p2l_sklearn._data.batches import map_rows
from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Positions, RowLosses, apply_threshold
from p2l_sklearn._engine.split import Split
from p2l_sklearn._errors import Attempt
from p2l_sklearn._learners.interrupts import passing_on_interrupts
from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._losses.base import one_for_each_row
from p2l_sklearn._losses.rounding import Precision, rounding_allowance


class FunctionTrainee:
    """Calls ``fit`` on copies of the training list, and ``loss`` on the other rows."""

    def __init__(
        self,
        fit: Callable[[Any, Any], Any],
        loss: Callable[[Any, Any], Any],
        threshold: float | None,
        data: Any,
        initial: Any,
        seed: int,
        split: Split,
    ) -> None:
        """Make the first decision, if there are pretraining rows."""
        self._fit, self._loss, self._threshold = fit, loss, threshold
        self._data, self._split = data, split
        self._first_seed, self._seed = seed, derive(seed, 2, 0)
        self.n_fit_calls = 0
        self.fit_errors: list[Exception] = []
        self.first_loss_error: Exception | None = None
        self.model, self.trained_on = deepcopy(initial), split.pretraining
        if len(split.pretraining):
            self._decide(split.pretraining)

    def refit(self, picks: Positions) -> str:
        """Decide again. If ``fit`` raises, the previous decision stays."""
        with Attempt() as attempt:
            self._decide(self._split.training(picks))
        if attempt.error is None:
            return "warm"
        if isinstance(attempt.error, TypeError):  # No further row can mend that.
            raise attempt.error
        self.fit_errors.append(attempt.error.with_traceback(None))
        return "raised"

    def fast_losses(self, rows: Positions) -> None:
        """There is no faster way."""

    def losses(self, rows: Positions, all_losses: bool = True) -> RowLosses:
        """Score rows. If ``loss`` raises on every certifying row, that is a bug."""
        errors: list[Exception] = []
        with global_seeds(self._seed), passing_on_interrupts():
            losses = map_rows(
                self._losses, self._data, rows, np.inf, lambda _, e: errors.append(e)
            )
        if len(errors) == self._split.n:
            raise errors[0]
        self.first_loss_error = self.first_loss_error or next(iter(errors), None)
        return apply_threshold(losses, self._threshold)

    def n_failing(self, rows: Positions) -> int:
        """Count the failing rows."""
        return self.losses(rows).n_failing

    def check_result(self) -> None:
        """Nothing is known of the decision, so nothing can be checked."""

    def rounding_allowance(self, picks: Positions, loss: float) -> float:
        """Return what another batch could add to the last pick's loss."""
        with global_seeds(self._seed):
            return rounding_allowance(self._losses, picks[-4:], loss, Precision())

    def _decide(self, rows: Positions) -> None:
        self.n_fit_calls += 1
        # Seeded by the list's length, so that no draw depends on the rows scored.
        self._seed = derive(self._first_seed, 2, len(rows))
        with global_seeds(self._seed), passing_on_interrupts():
            decision = self._fit(self._take(rows), self.model)
        if decision is None:
            raise TypeError("fit returned None. It must return the new decision.")
        self.model, self.trained_on = decision, rows

    def _losses(self, rows: Positions) -> Floats:
        losses = self._loss(self.model, self._take(rows))
        return one_for_each_row(losses, len(rows), "loss")

    def _take(self, rows: Positions) -> Any:
        part = take(self._data, rows)
        return tuple(part) if isinstance(self._data, tuple) else part
