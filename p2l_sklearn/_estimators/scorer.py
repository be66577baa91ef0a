"""Scoring a fixed set of rows, round after round. It trains nothing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import chunks, take, where_possible
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.ranking import Positions, Scores
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._scores.base import Score


class Scorer:
    """Scores rows in bounded batches. A row that raises when alone fails."""

    def __init__(self, table: Table, score: Score, rows: Positions) -> None:
        self._table, self._score, self._rows = table, score, np.sort(rows)
        self._prepared_by: Learner | None = None
        self._blocks: list[tuple[Positions, Any]] = []

    def by_model(
        self, model: Any, trained_on: Positions, rows: Positions, in_full: bool = True
    ) -> Scores:
        """Score rows through the model's own methods."""
        table, score = self._table, self._score
        of = score.of_model if in_full else score.failures_of_model
        parts = where_possible(
            lambda part: of(model, table.inputs(part, trained_on), table.y[part]),
            chunks(table.X, np.sort(rows)),
        )
        return self._gather(rows, parts)

    def by_learner(self, learner: Learner, rows: Positions, in_full: bool) -> Scores:
        """Score rows by the learner's faster way, from a copy that is prepared once."""
        of = self._score.of_outputs if in_full else self._score.failures_of_outputs
        if learner is not self._prepared_by:
            self._prepared_by, self._blocks = learner, []
            batches = chunks(self._table.X, self._rows)
            self._blocks += where_possible(self._prepare, batches)

        def parts() -> Iterable[tuple[Positions, Scores]]:
            for block, prepared in self._blocks:

                def read(part: Positions, whole: Any = (block, prepared)) -> Any:
                    X = whole[1] if part is whole[0] else self._prepare(part)
                    return of(learner.outputs(X), self._table.y[part])

                yield from where_possible(read, [block])

        return self._gather(rows, parts())

    def _prepare(self, rows: Positions) -> Any:
        assert self._prepared_by is not None
        share = len(rows) / len(self._rows)
        return self._prepared_by.prepare(take(self._table.X, rows), share)

    def _gather(
        self, rows: Positions, parts: Iterable[tuple[Positions, Scores]]
    ) -> Scores:
        """Put scores in the order of ``rows``. A row without one fails."""
        fails = np.ones(len(self._table.y), dtype=bool)
        losses = np.full(len(self._table.y), np.inf)
        for positions, scores in parts:
            fails[positions], losses[positions] = scores
        return Scores(fails.take(rows), losses.take(rows))
