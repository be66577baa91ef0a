"""What a fitted model does on its own certifying rows, once those are verified."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.fingerprint import fingerprint, row_hashes
from p2l_sklearn._data.rows import (
    chunks,
    n_rows,
    spread_across_batches,
    take,
    where_possible,
)
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, round_up
from p2l_sklearn._estimators.inputs import check_X, check_y
from p2l_sklearn._estimators.scorer import Scorer
from p2l_sklearn._estimators.witness import differ
from p2l_sklearn._scores.cut_off import CutOffClassifier


class Observed:
    """Each array has an entry for every certifying unit, in the order of ``rows``."""

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        """Refuse other rows than the fit's, or a model that has changed since."""
        self.model, self.table = model, _fitted_table(model, X, y)
        self.rows: Positions = model.certifying_set_
        self.y = self.table.y[self.rows]
        scorer = Scorer(self.table, model._score, self.rows)
        self._scores = scorer.by_model(model.estimator_, model._columns, self.rows)
        self.losses: Floats = round_up(self._scores.losses)
        if not self._is_unchanged():
            raise ValueError(
                "The model has changed since its fit: it no longer scores its "
                "certifying rows as it did. Fit it again."
            )

    @cached_property
    def fails(self) -> Mask:
        """Whether each unit fails, as the certificate defines it."""
        model, threshold = self.model, self.model.decision_threshold_
        if model.certificate_.target_class is not None:
            return ~self.predicted(model._score.label)
        if model._score.finds_threshold:
            is_above: Mask = self._scores.losses > threshold
            return self._scores.fails | is_above
        return self._scores.fails

    def predicted(self, label: Any) -> Mask:
        """Tell where ``predict`` gives this label."""
        is_label: Mask = self._predictions == label
        return is_label

    @cached_property
    def answers(self) -> NDArray[Any]:
        """The one class of each set, or None where it has several or raises."""

        def answer(X: Any) -> NDArray[Any]:
            sets = self.model.predict_set(X)
            only: NDArray[Any] = self.model.classes_.astype(object)[sets.argmax(axis=1)]
            only[sets.sum(axis=1) != 1] = None
            return only

        return self._each(answer)

    def slack(self, indices: Positions) -> float:
        """Return what another batch could add to the losses of these units."""
        model, table = self.model, self.table

        def losses(rows: Positions) -> Floats:
            X = table.inputs(rows, model._columns)
            found: Floats = model._score.of_model(
                model.estimator_, X, table.y[rows]
            ).losses
            return found

        return 4 * spread_across_batches(losses, self.rows[indices])

    @cached_property
    def _predictions(self) -> NDArray[Any]:
        return self._each(self.model.predict)

    def _each(self, method: Callable[[Any], Any]) -> NDArray[Any]:
        X, found = self.table.X, np.full(len(self.table.y), None)
        batches = chunks(X, self.rows)
        for rows, values in where_possible(lambda rows: method(take(X, rows)), batches):
            found[rows] = values
        return found[self.rows]

    def _is_unchanged(self) -> bool:
        model, certificate = self.model, self.model.certificate_
        *earlier, last = model.history_
        picks = [row for entry in model.history_ for row in entry.picks]
        rows, losses = model._witness
        rows = np.array([*rows, *last.picks], dtype=np.intp)
        now = self.losses[np.searchsorted(self.rows, rows)]
        # A pick that only the faster scoring failed has no loss of the model's own.
        was = np.array([*losses, *last.losses])
        is_scored = np.arange(len(was)) < len(losses)
        is_scored |= self._scores.fails[np.searchsorted(self.rows, rows)]
        ranked = model._score.ranked(self.y)
        unpicked = ranked & ~np.isin(self.rows, picks)
        remaining = ~np.isin(self.rows, [row for e in earlier for row in e.picks])
        is_cut = isinstance(model.estimator_, CutOffClassifier)
        # One row may lie on the boundary, where another machine's rounding moves it.
        return bool(
            picks == model.compression_set_.tolist()
            and len(picks) == certificate.compression_size
            and np.count_nonzero(ranked) == certificate.n_samples
            and (not is_cut or model.estimator_.cut_off == model.decision_threshold_)
            and not differ(was[is_scored], now[is_scored]).any()
            and (certificate.risk_bound == 1 or self.fails[unpicked].sum() <= 1)
            and (
                model._score.finds_threshold
                or abs(self.fails[remaining].sum() - last.n_failing) <= 1
            )
        )


def _fitted_table(model: Any, X: Any, y: Any) -> Table:
    stored, count = model.certificate_.fingerprint, model._choices["n_rows"]
    if stored is None:
        raise ValueError(
            "This model is from release 0.1.0, which kept no fingerprint of its rows, "
            "so they can't be verified. Fit it again."
        )
    X, y = check_X(X, model._base), check_y(y, model._base, model._classifies)
    if not n_rows(X) == len(y) == count or fingerprint(row_hashes(X, y)) != stored:
        raise ValueError(
            f"These are not the {count} rows that the model was fitted on, in their "
            "order. A report is no test on new rows: pass the X and y that fit had."
        )
    return Table(X, y, {}, model._columns is not None)
