"""The model that is watched: a P2L model, or anything else that predicts."""

import warnings
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.validation import validate_data

from p2l_sklearn._model.losses import Loss
from p2l_sklearn._model.outputs import columns_of
from p2l_sklearn._rows import has_columns, indexable, n_rows, skip_failing_rows, take
from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.report.answers import (
    ANSWER_TYPES,
    AnswerType,
    answer_type_of,
    in_shape_of,
)
from p2l_sklearn.report.digest import digest_of_fit, digest_of_model
from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.names import a_few
from p2l_sklearn.report.observed import FitEvaluation
from p2l_sklearn.report.report import Report
from p2l_sklearn.report.subject import check_same_fit, check_same_rule

_ROWS_TRIED = 10  # If so many rows all raise, the fault is not theirs.


class WatchedModel(ABC):
    """Reads batches of labelled rows for one model."""

    model: Any
    answer_type: AnswerType
    digest: str
    _base: Any  # Whose tags say how y is read.

    @property
    def outputs(self) -> frozenset[Output]:
        """What the model can be asked for."""
        return self._on((), np.zeros((0, 0))).outputs

    def evaluate(self, X: Any, y: Any, is_first: bool) -> Evaluation:
        """Return the model on a batch, or say what is wrong with that."""
        X = indexable(X)
        count = n_rows(X)
        if count is None:
            raise ValueError(
                f"X is a {type(X).__name__} with no rows to count. Pass the rows as "
                "predict takes them."
            )
        rows = self._on(X, self.answer_type.read_y(y, self._base, count))
        if count:
            self._check_predicts(X, rows.y, is_first)
            _check_labels(rows)
        return rows

    @abstractmethod
    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        """Return the model on rows that have been checked."""

    @abstractmethod
    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        """Raise if the predictions can't be compared with this y."""

    def _check_predicts(self, X: Any, y: NDArray[Any], is_first: bool) -> None:
        """Try a few rows. One that raises fails, but a bad batch is no drift."""
        errors: list[Exception] = []
        tried = np.unique(np.linspace(0, len(y) - 1, _ROWS_TRIED).astype(np.intp))
        answered = skip_failing_rows(
            lambda rows: self.model.predict(take(X, rows)),
            [tried],
            lambda _, error: errors.append(error),
        )
        if found := next(answered, None):
            self._check_shape(found[1], y[found[0]])
            return
        if isinstance(self.model, BaseEstimator) and has_columns(X):
            validate_data(self.model, X, reset=False, skip_check_array=True)
        if is_first or len(tried) == _ROWS_TRIED:
            errors[0].add_note("The model raised for each row that it was tried on.")
            raise errors[0]
        message = f"The model raised for all {len(y)} row(s), so they count as wrong"
        warnings.warn(f"{message}: {errors[0]}", stacklevel=4)


class _FittedModel(WatchedModel):
    def __init__(self, model: Any) -> None:
        found = unwrap(model)
        self.model, self.digest = model, digest_of_fit(found)
        self.answer_type = answer_type_of(found.fit)
        self._base, self._loss = found.fit.base, found.fit.predictor.loss

    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        if type(self._loss) is not Loss:  # That may compare any shapes.
            in_shape_of(y, predicted, "predict", "one prediction")

    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        rows = FitEvaluation(self.model, X, y)
        if digest_of_fit(rows.found) != self.digest:
            raise ValueError(
                "The model was fitted again, so it has another certificate. Make a new "
                "Monitor for it."
            )
        return rows


class _OtherModel(WatchedModel):
    def __init__(self, model: Any, report: Report) -> None:
        if not (hasattr(model, "predict") or callable(model)):
            raise ValueError(
                f"model is a {type(model).__name__}, which can't predict. Pass a "
                "fitted estimator, or a function of X."
            )
        self.digest, self._base = digest_of_model(model), model
        is_estimator = hasattr(model, "predict")
        self.model = model if is_estimator else SimpleNamespace(predict=model)
        if report.context:
            kind, width = report.context.task, report.context.half_width
        else:  # Release 0.2.0 knew these two tasks.
            classifies = report.certificate.failure.startswith("is mis")
            kind, width = "Classification" if classifies else "Regression", None
        self.answer_type = ANSWER_TYPES[kind](width)
        self._knows_failures = _knows_failures(report, self.answer_type, is_estimator)

    @property
    def outputs(self) -> frozenset[Output]:
        """What the model can be asked for."""
        return super().outputs - Output.those(FAILURES=not self._knows_failures)

    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        self.answer_type.read(predicted, y, "predict")

    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        return Evaluation(self.model, X, y, self.answer_type)


def watched_model(model: Any, report: Report | None) -> WatchedModel:
    """Refuse a report that is known to be about other decisions than the model's."""
    try:
        unwrap(model)
    except ValueError as error:
        if report is None or isinstance(error, NotFittedError):
            error.add_note("To watch an export or a function, pass its report as well.")
            raise
        _check_other(model, report)
        return _OtherModel(model, report)
    if report is None:
        return _FittedModel(model)
    check_same_fit(report, model)
    is_own_rule = report.context is None or report.context.is_own_rule
    return _FittedModel(model) if is_own_rule else _OtherModel(model, report)


def _check_other(model: Any, report: Report) -> None:
    """Only an estimator can be checked, and only against what the report describes."""
    context = report.context
    if context and isinstance(model, BaseEstimator):
        has_cut_off = isinstance(model, FixedThresholdClassifier)
        if context.rule_digest or (context.is_own_rule and has_cut_off):
            check_same_rule(report, model)


def _knows_failures(report: Report, kind: AnswerType, gives_points: bool) -> bool:
    """Tell whether the answers alone show which rows fail, without the fit's loss."""
    fit = report.certificate
    if report.context and not report.context.is_own_rule:
        return True
    if fit.region in ("interval", "adaptive_interval"):
        return kind.half_width is not None or not gives_points
    return fit.failure == kind.failure or fit.target_class is not None


def _check_labels(rows: Evaluation) -> None:
    """Point out labels that may be wrong only for being written in another way."""
    if Output.ONE_CLASS not in rows.outputs:
        return
    classes = known = rows.classes
    if not len(classes):
        known = rows.predictions.values[rows.predictions.is_given][:1]
    if len(known) and isinstance(known[0], str) != isinstance(rows.y[0], str):
        raise ValueError(
            f"y holds {a_few(rows.y[:100].tolist())}, but the model predicts labels "
            f"such as {a_few(known.tolist())}. Write them in the same way."
        )
    if len(classes) and len(new := rows.y[columns_of(rows.y, classes) < 0]):
        warnings.warn(
            f"y holds {a_few(new[:100].tolist())}, which the model does not know. Its "
            f"classes are {a_few(classes.tolist())}.",
            stacklevel=4,
        )
