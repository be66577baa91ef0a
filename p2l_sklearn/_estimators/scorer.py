"""Scoring a fixed set of rows, round after round. It trains nothing."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from p2l_sklearn._data.rows import chunks, take, where_possible
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.ranking import Positions, Scores
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._scores.base import Score

T = TypeVar("T")


class Scorer:
    """Scores rows in bounded batches. A row that raises when alone fails."""

    def __init__(
        self, table: Table, score: Score, rows: Positions, keeps_copy: bool = True
    ) -> None:
        """Unless ``keeps_copy``, rows that need no preparing are taken anew."""
        self._table, self._score, self._rows = table, score, np.sort(rows)
        self._keeps_copy = keeps_copy
        self._prepared_by: Learner | None = None
        self._blocks: list[tuple[Positions, Any]] = []
        self._suspects: set[int] = set()
        self.first_error: Exception | None = None

    def by_model(
        self, model: Any, trained_on: Positions, rows: Positions, in_full: bool = True
    ) -> Scores:
        """Score rows through the model's own methods."""
        table, score = self._table, self._score
        of = score.of_model if in_full else score.failures_of_model
        parts = self._where_possible(
            lambda part: of(model, table.inputs(part, trained_on), table.y[part]),
            np.sort(rows),
        )
        return self._gather(rows, parts)

    def by_learner(self, learner: Learner, rows: Positions, in_full: bool) -> Scores:
        """Score rows by the learner's faster way, from a copy that is prepared once."""
        of = self._score.of_outputs if in_full else self._score.failures_of_outputs
        if learner is not self._prepared_by:
            self._prepared_by, self._blocks = learner, []
            self._blocks += self._where_possible(self._to_keep, self._rows)

        def read(block: Positions, kept: Any, part: Positions) -> Scores:
            X = kept if part is block and kept is not None else self._prepare(part)[1]
            return of(learner.outputs(X), self._table.y[part])

        parts = (
            found
            for block, kept in self._blocks
            for found in where_possible(partial(read, block, kept), [block], self._note)
        )
        return self._gather(rows, parts)

    def _prepare(self, rows: Positions) -> tuple[Any, Any]:
        assert self._prepared_by is not None
        X = take(self._table.X, rows)
        return X, self._prepared_by.prepare(X, len(rows) / len(self._rows))

    def _to_keep(self, rows: Positions) -> Any:
        X, prepared = self._prepare(rows)
        return prepared if self._keeps_copy or prepared is not X else None

    def _where_possible(
        self, function: Callable[[Positions], T], rows: Positions
    ) -> Iterator[tuple[Positions, T]]:
        """Try alone the rows that raised last time, which saves bisecting for them."""
        is_suspect = np.isin(rows, list(self._suspects))
        self._suspects = set()
        batches = [*chunks(self._table.X, rows[~is_suspect]), *rows[is_suspect, None]]
        return where_possible(function, batches, self._note)

    def _note(self, row: int, error: Exception) -> None:
        self._suspects.add(row)
        self.first_error = self.first_error or error.with_traceback(None)

    def _gather(
        self, rows: Positions, parts: Iterable[tuple[Positions, Scores]]
    ) -> Scores:
        """Put scores in the order of ``rows``. A row without one fails."""
        fails = np.ones(len(self._table.y), dtype=bool)
        losses = np.full(len(self._table.y), np.inf)
        for positions, scores in parts:
            fails[positions], losses[positions] = scores
        return Scores(fails.take(rows), losses.take(rows))
