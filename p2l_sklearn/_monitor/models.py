"""The model that is watched: a P2L model, or anything else that predicts."""

import warnings
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from p2l_sklearn._data.batches import skip_failing_rows
from p2l_sklearn._data.rows import has_columns, indexable, n_rows, take
from p2l_sklearn._fitted.state import base_of
from p2l_sklearn._fitted.unwrap import get_certificate, unwrap
from p2l_sklearn._losses.errors import OwnLoss
from p2l_sklearn._monitor.digest import digest_of_fit, digest_of_model
from p2l_sklearn._reports.answers import (
    ANSWER_TYPES,
    AnswerType,
    answer_type_of,
    in_shape_of,
)
from p2l_sklearn._reports.evaluation import Evaluation, Output
from p2l_sklearn._reports.names import a_few
from p2l_sklearn._reports.observed import FitEvaluation
from p2l_sklearn._reports.report import Report
from p2l_sklearn._reports.subject import check_same_cut_off, check_same_fit

_ROWS_TRIED = 10  # If so many raise in a row, the fault is not theirs.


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

    def evaluate(self, X: Any, y: Any) -> Evaluation:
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
            self._check_predicts(X, rows.y[:_ROWS_TRIED])
            _check_labels(rows)
        return rows

    @abstractmethod
    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        """Return the model on rows that have been checked."""

    @abstractmethod
    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        """Raise if the predictions can't be compared with this y."""

    def _check_predicts(self, X: Any, y: NDArray[Any]) -> None:
        """Try the first rows. One that raises fails, but a bad batch is no drift."""
        errors: list[Exception] = []
        predict, count = self.model.predict, len(y)
        for rows, predicted in skip_failing_rows(
            lambda rows: predict(take(X, rows)),
            [np.arange(count)],
            lambda _, error: errors.append(error),
        ):
            return self._check_shape(predicted, y[rows])
        if isinstance(self.model, BaseEstimator) and has_columns(X):
            validate_data(self.model, X, reset=False, skip_check_array=True)
        if count == _ROWS_TRIED:
            errors[0].add_note(f"The model raised this for the first {count} rows.")
            raise errors[0]
        message = f"The model raised for all {count} row(s), so they count as wrong"
        warnings.warn(f"{message}: {errors[0]}", stacklevel=4)
        return None


class _FittedModel(WatchedModel):
    def __init__(self, model: Any) -> None:
        found = unwrap(model)
        self.model, self.digest = model, digest_of_fit(found)
        self.answer_type = answer_type_of(found.fit)
        self._base, self._loss = base_of(found.estimator), found.fit.predictor.loss

    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        if not isinstance(self._loss, OwnLoss):  # That may compare any shapes.
            in_shape_of(y, predicted, "predict", "one prediction")

    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        if digest_of_fit(unwrap(self.model)) != self.digest:
            raise ValueError(
                "The model was fitted again, so it has another certificate. Make a new "
                "Monitor for it."
            )
        return FitEvaluation(self.model, X, y)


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

    def _check_shape(self, predicted: Any, y: NDArray[Any]) -> None:
        self.answer_type.read(predicted, y, "predict")

    def _on(self, X: Any, y: NDArray[Any]) -> Evaluation:
        return Evaluation(self.model, X, y, self.answer_type)


def watched_model(model: Any, report: Report | None) -> WatchedModel:
    """Refuse a report that is known to be about other decisions than the model's."""
    if report is None:
        return _FittedModel(model)
    check_same_cut_off(report, model)
    try:
        unwrap(model)
    except ValueError:
        return _OtherModel(model, report)
    check_same_fit(report, get_certificate(model))
    if report.context and not report.context.is_own_rule:
        raise ValueError(
            "report is about the function that was given as predict=, not the model's "
            "own predict. Pass that function as the model."
        )
    return _FittedModel(model)


def _check_labels(rows: Evaluation) -> None:
    """Refuse labels that would all be wrong, only for being text or not."""
    if Output.ONE_CLASS not in rows.outputs:
        return
    known = rows.classes
    if not len(known):
        known = rows.predictions.values[rows.predictions.is_given][:1]
    if len(known) and isinstance(known[0], str) != isinstance(rows.y[0], str):
        raise ValueError(
            f"y holds {a_few(rows.y[:100].tolist())}, but the model predicts labels "
            f"such as {a_few(known.tolist())}. Write them in the same way."
        )
