"""Checking that the rows are those of a fit, and that its model has not changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.batches import map_rows
from p2l_sklearn._data.fingerprint import fingerprint, row_hashes
from p2l_sklearn._data.rows import n_rows, take
from p2l_sklearn._engine.ranking import Mask, RowLosses, round_up
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._fitted.state import Fit, P2LEstimator, base_of, fit_of
from p2l_sklearn._losses.cut_off import CutOffClassifier
from p2l_sklearn._validation.inputs import check_X

# A single-precision model's last digits depend on which rows share a batch.
TOLERANCE = 1e-4


def are_same_rows(fit: Fit, X: Any, y: NDArray[Any]) -> bool | None:
    """Tell whether these are the fit's rows, in order. None if it kept no digest."""
    if fit.certificate.fingerprint is None:
        return None
    if not n_rows(X) == len(y) == fit.n_rows:
        return False
    return fingerprint(row_hashes(X, y)) == fit.certificate.fingerprint


def fitted_rows(estimator: P2LEstimator, X: Any, y: Any) -> tuple[Any, NDArray[Any]]:
    """Return X and y as the fit read them, and refuse any other rows."""
    fit, base = fit_of(estimator), base_of(estimator)
    X, y = check_X(X, base), fit.predictor.task.check_y(y, base)
    are_same = are_same_rows(fit, X, y)
    if are_same is None:
        raise ValueError(
            "This model is from release 0.1.0, which kept no fingerprint of its rows, "
            "so they can't be verified. Fit it again."
        )
    if not are_same:
        raise ValueError(
            f"These are not the {fit.n_rows} rows that the model was fitted on, in "
            "their order. A report is no test on new rows: pass the X and y that fit "
            "had."
        )
    return X, y


def verified_losses(fit: Fit, X: Any, y: NDArray[Any]) -> RowLosses:
    """Score ``fit.certifying``, and raise if the model has changed since its fit.

    A row fails here as the certificate defines it, by any threshold that was found.
    """
    scored = fit.predictor.losses(X, y, fit.certifying)
    fails = scored.fails
    if fit.predictor.loss.finds_threshold and fit.threshold is not None:
        fails = fails | (scored.losses > fit.threshold)
    if not (
        _agrees_with_itself(fit, y)
        and _has_same_losses(fit, scored)
        and _has_same_failures(fit, fails, y)
    ):
        raise ValueError(
            "The model has changed since its fit: it no longer scores its "
            "certifying rows as it did. Fit it again."
        )
    return RowLosses(fails, scored.losses)


def first_differing_row(first: Predictor, second: Predictor, X: Any) -> int | None:
    """Return the first row of X on which two predictors' models give other outputs."""
    for method in ("predict", "decision_function", "predict_proba"):
        are_labels = method == "predict" and len(first.classes) > 0
        a, b = (
            _outputs(each, method, X, None if are_labels else np.nan)
            for each in (first, second)
        )
        if a.shape != b.shape:
            return 0
        if (differs := (a != b if are_labels else differ(a, b)).any(axis=1)).any():
            return int(differs.argmax())
    return None


def differ(stored: NDArray[Any], new: NDArray[Any]) -> Mask:
    """Mark the numbers that differ by more than rounding, at their typical size."""
    finite = np.abs(stored[np.isfinite(stored)])
    scale = np.median(finite) if finite.size else 0.0
    agree: Mask = np.isclose(stored, new, TOLERANCE, TOLERANCE * scale, equal_nan=True)
    return ~agree


def _agrees_with_itself(fit: Fit, y: NDArray[Any]) -> bool:
    model, picks = fit.predictor.model, [r for each in fit.history for r in each.picks]
    n_ranked = np.count_nonzero(fit.predictor.loss.ranked(y[fit.certifying]))
    return bool(
        picks == fit.picks.tolist()
        and len(picks) == fit.certificate.compression_size
        and n_ranked == fit.certificate.n_samples
        and (not isinstance(model, CutOffClassifier) or model.cut_off == fit.threshold)
    )


def _has_same_losses(fit: Fit, scored: RowLosses) -> bool:
    """Compare the losses that the fit stored: the sample's and the last picks'."""
    last = fit.history[-1]
    rows = np.array([*fit.sample_rows, *last.picks], dtype=np.intp)
    stored = np.array([*fit.sample_losses, *last.losses])
    now = scored.among(np.searchsorted(fit.certifying, rows))
    # For a last pick that passes, the fit may have stored no true loss.
    is_known = now.fails | (np.arange(len(rows)) < len(fit.sample_rows))
    return not differ(stored[is_known], round_up(now.losses)[is_known]).any()


def _has_same_failures(fit: Fit, fails: Mask, y: NDArray[Any]) -> bool:
    """Allow for one row on the boundary, which another machine may round across."""
    rows, loss = fit.certifying, fit.predictor.loss
    unpicked = loss.ranked(y[rows]) & ~np.isin(rows, fit.picks)
    if fit.certificate.risk_bound < 1 and fails[unpicked].sum() > 1:
        return False
    if loss.finds_threshold:  # The history counts every row as failing.
        return True
    *earlier, last = fit.history
    scored_last = ~np.isin(rows, [row for entry in earlier for row in entry.picks])
    return bool(abs(fails[scored_last].sum() - last.n_failing) <= 1)


def _outputs(predictor: Predictor, method: str, X: Any, fill: Any) -> NDArray[Any]:
    """Return a row of the model's own output for each row of X, or else ``fill``."""
    model, rows = predictor.model, np.arange(n_rows(X) or 0)
    if not hasattr(model, method):
        return np.empty((len(rows), 0))

    def call(batch: Any) -> NDArray[Any]:
        inputs = predictor.columns.select(take(X, batch))
        return np.reshape(getattr(model, method)(inputs), (len(batch), -1))

    return map_rows(call, X, rows, fill).reshape(len(rows), -1)
