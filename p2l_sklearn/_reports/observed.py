"""What a fitted model does on its own certifying rows, once those are verified."""

from functools import cached_property
from typing import Any

import numpy as np

from p2l_sklearn._data.fingerprint import fingerprint, row_hashes
from p2l_sklearn._data.rows import (
    indexable,
    n_rows,
    spread_across_batches,
)
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import from_data
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, round_up
from p2l_sklearn._estimators.inputs import check_X, check_y
from p2l_sklearn._estimators.scorer import Scorer
from p2l_sklearn._estimators.witness import differ
from p2l_sklearn._reports.evaluation import Evaluation, Output
from p2l_sklearn._reports.influence import Influence
from p2l_sklearn._reports.metrics.risk import Risk
from p2l_sklearn._reports.names import plain
from p2l_sklearn._scores.cut_off import CutOffClassifier
from p2l_sklearn._selection.unwrap import get_certificate, unwrap


class Observed(Evaluation):
    """A fitted model on its certifying rows: one for each certifying unit."""

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        """Refuse other rows than the fit's, or a model that has changed since."""
        self.certificate, found = get_certificate(model), unwrap(model)
        outer, model = model, found.estimator
        self.table = _fitted_table(model, found.transformed(X), y)
        super().__init__(model, self.table.X, self.table.y, model.certifying_set_)
        self._as_given = Evaluation(outer, indexable(X), self.table.y, self.rows)
        self.all_y, self.pretraining_rows = self.table.y, model.pretrain_set_
        scorer = Scorer(self.table, model._score, self.rows)
        self._scores = scorer.by_model(model.estimator_, model._columns, self.rows)
        if not self._is_unchanged():
            raise ValueError(
                "The model has changed since its fit: it no longer scores its "
                "certifying rows as it did. Fit it again."
            )

    @cached_property
    def losses(self) -> Floats:
        """The fit's own loss, rounded up."""
        return round_up(self._scores.losses)

    @cached_property
    def fails(self) -> Mask:
        """Whether each unit fails, as the certificate defines it."""
        model, threshold = self.model, self.model.decision_threshold_
        if model.certificate_.target_class is not None:
            return ~self.predictions.are(model._score.label)
        if model._score.finds_threshold:
            is_above: Mask = self._scores.losses > threshold
            return self._scores.fails | is_above
        return self._scores.fails

    def predictions_of(self, name, predict):
        return self._as_given.predictions_of(name, predict)

    def values_of(self, name, function):
        return self._as_given.values_of(name, function)

    @property
    def outputs(self):
        model = self.model
        has = {
            Output.FAILURES: True,
            Output.LOSSES: True,
            Output.ANYTHING: True,
            Output.DECISIONS: model._classifies,
            Output.PROBABILITIES: hasattr(model, "predict_proba"),
            Output.SCORES: hasattr(model, "predict_proba")
            or hasattr(model, "decision_function"),
            Output.SETS: model.certificate_.region == "set",
        }
        return frozenset(o for o in has if has[o])

    @cached_property
    def influence(self):
        model = self.model
        goal, schedule = (from_data(model._choices[c]) for c in ("goal", "schedule"))
        picks = np.isin(self.rows, model.compression_set_)
        target = plain(getattr(model._score, "label", None))
        uses = {
            Output.SETS: True,
            Output.ANYTHING: self.certificate.target_risk is not None,
            Output.DECISIONS: target is not None,
            Output.FAILURES: model._score.finds_threshold,
        }
        return Influence(
            certificate=self.certificate,
            target_class=target,
            could_refit=not (goal.stop_reason(0) or schedule.stop_reason(0, 0)),
            uses_threshold=frozenset(o for o in uses if uses[o]),
            own_failure=Risk(label=target).event,
            picks=picks,
            refitted_picks=picks & ~np.isin(self.rows, model.history_[-1].picks),
        )

    given_model = property(lambda self: self._as_given.model)
    model_name = property(lambda self: type(self.model).__name__)
    settings = property(
        lambda self: [
            (k, v)
            for k, v in self.model.get_params(deep=False).items()
            if k != "estimator"
        ]
    )
    loss_name = property(lambda self: self.model._score.name)
    decision_rule = "predict"

    def rounding_slack(self, indices: Positions) -> float:
        """Return what another batch could add to the losses of these units."""
        model, table = self.model, self.table

        def losses(rows: Positions) -> Floats:
            X = table.inputs(rows, model._columns)
            found: Floats = model._score.of_model(
                model.estimator_, X, table.y[rows]
            ).losses
            return found

        return 4 * spread_across_batches(losses, self.rows[indices])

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
