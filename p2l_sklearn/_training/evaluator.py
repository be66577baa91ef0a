"""Scoring a fixed set of rows, round after round. It trains nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from p2l_sklearn._data.batches import skip_failing_rows
from p2l_sklearn._data.columns import AllColumns
from p2l_sklearn._data.rows import chunks, take
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.ranking import Positions, RowLosses
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._losses.base import Loss, gather_losses

T = TypeVar("T")


class RowEvaluator:
    """Scores rows in bounded batches. A row that raises when alone fails."""

    def __init__(
        self, table: Table, loss: Loss, rows: Positions, keeps_copy: bool = True
    ) -> None:
        """Without ``keeps_copy``, rows that need no conversion are not kept twice."""
        self._table, self._loss, self.rows = table, loss, rows
        self._keeps_copy = keeps_copy
        self._prepared_by: Learner | None = None
        self._prepared: list[tuple[Positions, Any]] = []  # Batches, with their X.
        self._raised: set[int] = set()  # The rows that raised last time.
        self.first_error: Exception | None = None

    def by_model(
        self, model: Any, columns: AllColumns, rows: Positions, all_losses: bool = True
    ) -> RowLosses:
        """Score rows through the model's own methods."""
        X, y = self._table.X, self._table.y
        score = self._loss.of_model if all_losses else self._loss.failures_of_model
        parts = self._in_batches(
            lambda batch: score(model, columns.select(take(X, batch)), y[batch]), rows
        )
        return gather_losses(parts, rows)

    def by_learner(self, learner: Learner, rows: Positions) -> RowLosses:
        """Score rows by the learner's faster way, from a copy that is prepared once."""
        if learner is not self._prepared_by:
            self._prepared_by, self._prepared = learner, []  # Free the old copy first.
            self._prepared += self._in_batches(
                partial(self._to_keep, learner), self.rows
            )

        def score(batch: Positions, kept: Any, part: Positions) -> RowLosses:
            is_kept = part is batch and kept is not None
            X = (
                kept
                if is_kept
                else self._prepare(learner, take(self._table.X, part), part)
            )
            return self._loss.of_outputs(learner.outputs(X), self._table.y[part])

        parts = (
            found
            for batch, kept in self._prepared
            for found in skip_failing_rows(
                partial(score, batch, kept), [batch], self._note_error
            )
        )
        return gather_losses(parts, rows)

    def _prepare(self, learner: Learner, X: Any, rows: Positions) -> Any:
        return learner.prepare(X, share=len(rows) / len(self.rows))

    def _to_keep(self, learner: Learner, rows: Positions) -> Any:
        X = take(self._table.X, rows)
        prepared = self._prepare(learner, X, rows)
        return prepared if self._keeps_copy or prepared is not X else None

    def _in_batches(
        self, function: Callable[[Positions], T], rows: Positions
    ) -> Iterator[tuple[Positions, T]]:
        """Try alone the rows that raised last time, which saves searching for them."""
        rows = np.sort(rows)
        raised, self._raised = np.isin(rows, list(self._raised)), set()
        batches = [*chunks(self._table.X, rows[~raised]), *rows[raised, None]]
        return skip_failing_rows(function, batches, self._note_error)

    def _note_error(self, row: int, error: Exception) -> None:
        self._raised.add(row)
        self.first_error = self.first_error or error.with_traceback(None)
