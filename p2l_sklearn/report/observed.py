"""A fitted P2L model on labelled rows. No other part of a report reads the fit."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._fit.record import base_of
from p2l_sklearn._fit.verify import fitted_rows, verified_losses
from p2l_sklearn._loop.loop import RowLosses, round_up
from p2l_sklearn._loop.split import Mask, Positions
from p2l_sklearn._model.composite import final_estimator
from p2l_sklearn._rows import indexable
from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.audit import get_certificate
from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.answers import answer_type_of
from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import Event
from p2l_sklearn.report.influence import Influence
from p2l_sklearn.report.metrics.risk import Risk
from p2l_sklearn.report.names import plain, quoted
from p2l_sklearn.wrappers import CutOffClassifier


class FitEvaluation(Evaluation):
    """A P2L model, within any Pipelines and searches, on any rows."""

    def __init__(
        self, model: Any, X: Any, y: NDArray[Any], rows: Positions | None = None
    ) -> None:
        self.found = unwrap(model)
        self._fit = self.found.fit
        super().__init__(model, X, y, answer_type_of(self._fit), rows)
        self._predictor = self._fit.predictor

    @cached_property
    def outputs(self) -> frozenset[Output]:
        """What this model can be asked for."""
        kind = self.answer_type
        probabilities = kind.has_labels and self._has("predict_proba")
        scores = kind.has_labels and self._has("decision_function")
        return Output.those(
            FAILURES=True,
            LOSSES=True,
            ANYTHING=True,
            DECISIONS=kind.has_labels,
            ONE_CLASS=kind.has_one_class,
            PROBABILITIES=probabilities,
            SCORES=probabilities or scores,
            SETS=kind.has_one_class and self._fit.certificate.region == "set",
        )

    @property
    def classes(self) -> NDArray[Any]:
        """The labels of the output columns. A regressor has none."""
        return self.answer_type.classes(self._fit.predictor.classes, self.y)

    @cached_property
    def losses(self) -> Floats:
        """The fit's own loss, rounded up."""
        return round_up(self._scored.losses)

    @cached_property
    def fails(self) -> Mask:
        """Where a row fails, as the certificate defines it."""
        (fails, losses), threshold = self._scored, self._fit.threshold
        if self._fit.predictor.loss.finds_threshold and threshold is not None:
            return fails | (losses > threshold)
        return fails

    @cached_property
    def _inputs(self) -> Any:
        return indexable(self.found.transformed(self._X))

    @cached_property
    def _scored(self) -> RowLosses:
        return self._fit.predictor.losses(self._inputs, self.all_y, self.rows)

    def _has(self, method: str) -> bool:
        return hasattr(self._fit.predictor.model, method)

    def _trained(self, X: Any) -> tuple[Any, Any]:
        predictor = self._fit.predictor
        is_cut = isinstance(predictor.model, CutOffClassifier)
        model = predictor.model.estimator if is_cut else predictor.model
        return model, predictor.inputs(X)


class Observed(FitEvaluation):
    """A P2L model on its own certifying rows: one for each certifying unit."""

    is_own_rule = True  # Whether the decisions are those of the fit's certificate.
    rule_digest: str | None = None  # Of the estimator that makes them instead.

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        """Refuse other rows than the fit's, or a model that has changed since."""
        self.certificate, found, X = get_certificate(model), unwrap(model), indexable(X)
        inputs, y = fitted_rows(found.fit, found.transformed(X), y)
        super().__init__(model, X, y, found.fit.certifying)
        self._inputs, self._scored = inputs, verified_losses(self._fit, inputs, y)
        self.pretraining_rows = self._fit.pretraining

    @cached_property
    def influence(self) -> Influence:
        """Which rows influenced which outputs."""
        fit = self._fit
        picks = np.isin(self.rows, fit.picks)
        return Influence(
            certificate=self.certificate,
            target_class=self._target_class,
            could_refit=fit.could_refit,
            uses_threshold=self._uses_threshold,
            own_failure=self._own_failure,
            picks=picks,
            refitted_picks=picks & ~np.isin(self.rows, fit.last_round.picks),
        )

    @property
    def known_classes(self) -> tuple[Any, ...]:
        """The pretraining rows' classes, or with no such rows an initial model's."""
        known = self.answer_type.known(self.classes, self.all_y[self.pretraining_rows])
        initial = self.found.estimator.initial_estimator
        return known or tuple(map(plain, getattr(initial, "classes_", ())))

    @property
    def failure(self) -> str:
        """What a failing row does."""
        return self.certificate.failure

    @property
    def model_name(self) -> str:
        """The wrapper and the estimator at the end of its base."""
        wrapper = self.found.estimator
        inner = final_estimator(base_of(wrapper))
        return f"{type(wrapper).__name__} around {type(inner).__name__}"

    @property
    def settings(self) -> dict[str, Any]:
        """The wrapper's own parameters, and any threshold in force, in full."""
        params = self.found.estimator.get_params(deep=False)
        params["decision_threshold_"] = self._fit.threshold
        return {
            name: plain(v) if isinstance(v, np.generic) else v
            for name, v in sorted(params.items())
            if name != "estimator"
        }

    @property
    def loss_name(self) -> str:
        """The fit's loss, in words."""
        return self._fit.predictor.loss.name

    @property
    def decision_rule(self) -> str:
        """Say what ``predict`` gives, or for a regressor what failure is."""
        model = self._fit.predictor.model
        if isinstance(model, CutOffClassifier):
            return (
                f"It predicts {quoted(self._target_class)} wherever that class's "
                f"{self.loss_name} is at most the cut-off {model.cut_off:.4g}, and "
                "otherwise the best other class."
            )
        fails = f"A row fails if it {self.failure}."
        if Output.DECISIONS not in self.outputs:
            return fails
        unmoved = "It predicts as its base does, with no cut-off of its own."
        return unmoved if self._fit.threshold is None else f"{unmoved} {fails}"

    @property
    def cut_off(self) -> tuple[Any, str, float] | None:
        """The label, score and threshold of a cut-off, where one score decides."""
        model = self._fit.predictor.model
        rule = model.describe() if isinstance(model, CutOffClassifier) else None
        if rule is None or rule.threshold is None:
            return None
        return self._target_class, str(rule.response_method), float(rule.threshold)

    def were_seen_by(self, other: Any) -> bool:
        """Tell whether another model is known to depend on the certifying rows.

        Only a P2L model that was fitted on the same X and y can be checked.
        """
        try:
            fit, certificate = unwrap(other).fit, get_certificate(other)
        except ValueError:
            return False
        return certificate.fingerprint == self.certificate.fingerprint and bool(
            len(fit.history) > 1
            or certificate.n_candidates > 1
            or certificate.target_class is not None
            or not np.isin(fit.pretraining, self.pretraining_rows).all()
        )

    def rounding_allowance(self, places: Positions, loss: float) -> float:
        """Return what another batch could add to a loss that these rows are near."""
        rows, predictor = self.rows[places], self._fit.predictor
        return predictor.rounding_allowance(self._inputs, self.all_y, rows, loss, rows)

    @property
    def _target_class(self) -> Any:
        return plain(getattr(self._fit.predictor.loss, "label", None))

    @property
    def _uses_threshold(self) -> frozenset[Output]:
        return Output.those(
            FAILURES=self._fit.predictor.loss.finds_threshold,
            DECISIONS=self._target_class is not None,
            SETS=True,
            # A function of the user's can read a set, an interval or a cut-off.
            ANYTHING=self.certificate.target_risk is not None,
        )

    @property
    def _own_failure(self) -> Event | None:
        return Risk(label=self._target_class).event
