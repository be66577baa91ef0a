"""Checking that the rows are those of a fit, and that its model has not changed."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from p2l_sklearn import _fingerprint, _rows, wrappers
from p2l_sklearn._arrays import Array, Mask
from p2l_sklearn._fit.inputs import check_X
from p2l_sklearn._fit.record import Fit
from p2l_sklearn._loop.loop import RowLosses, round_up

# A single-precision model's last digits depend on which rows share a batch.
RELATIVE_TOLERANCE = 1e-4
_ROWS_MEASURED = 12
_MOST_ROUNDING = 0.05  # As a share of the typical loss. More is a real difference.
# Settings that a server may well change, and that change no prediction.
_INCIDENTAL = r"device|jobs|thread|verbos|memory|cache|^copy|_(config|request|id)$"
# Where models keep what they learnt out of plain sight, by an attribute of theirs.
_LEARNT: dict[str, Any] = {
    "module_": lambda net: [net.module_, getattr(net, "classes_", None)],
    "state_dict": lambda m: [v.cpu().double().numpy() for v in m.state_dict().values()],
    "children_left": lambda tree: [tree.feature, tree.threshold, tree.value],
    "get_dump": lambda xgboost: [xgboost.get_dump(), xgboost.attributes()],
    "dump_model": lambda lightgbm: lightgbm.model_to_string().split("end of trees")[0],
    "get_leaf_values": lambda catboost: catboost.get_leaf_values(),
    "__self__": lambda method: method.__self__,
}


def are_same_rows(fit: Fit, X: Any, y: Array) -> bool | None:
    """Tell whether these are the fit's rows, in order. None if it kept no record."""
    if fit.certificate.fingerprint is None:
        return None
    if not _rows.n_rows(X) == len(y) == fit.n_rows:
        return False
    hashes = (fit.hash_rows or _fingerprint.row_hashes)(X, y)
    return _fingerprint.fingerprint(hashes) == fit.certificate.fingerprint


def fitted_rows(fit: Fit, X: Any, y: Any) -> tuple[Any, Array]:
    """Return X and y as the fit read them, and refuse any other rows."""
    X, y = check_X(fit.predictor.as_rows(X), fit.base), _rows.targets_of(X, y)
    y = fit.predictor.task.check_y(y, fit.base, _rows.n_rows(X) or 0)
    are_same = are_same_rows(fit, X, y)
    if are_same is None:
        raise ValueError(
            f"This model is from release {fit.certificate.versions['p2l_sklearn']}, "
            "which kept no fingerprint of its rows, so they can't be verified. "
            "Fit it again."
        )
    if not are_same:
        raise ValueError(
            f"These are not the {fit.n_rows} rows that the model was fitted on, in "
            "their order. A report is no test on new rows: pass the X and y that fit "
            "had, and any Pipeline whole. For new rows, use certify."
        )
    return X, y


def verified_losses(fit: Fit, X: Any, y: Array) -> RowLosses:
    """Score ``fit.certifying``, and raise if the model has changed since its fit."""
    had_rows = len(fit.pretraining) or len(fit.history) > 1
    if isinstance(fit.predictor.model, wrappers.ConstantClassifier) and not had_rows:
        raise ValueError(
            "The model was fitted on no rows, so there is nothing to report on. Raise "
            "pretrain_size or max_rounds, or pass a trained initial_estimator."
        )
    scored = fit.predictor.losses(X, y, fit.certifying)
    found, tolerance = fit.judged(scored), rounding_tolerance(fit, X, y)
    if not (
        _agrees_with_itself(fit, y)
        and _has_same_losses(fit, scored, tolerance)
        and _has_same_failures(fit, found, y, tolerance)
    ):
        raise ValueError(
            "The model has changed since its fit: it no longer scores its "
            "certifying rows as it did. Fit it again."
        )
    return found


def rounding_tolerance(fit: Fit, X: Any, y: Array) -> float:
    """Measure how far this model's losses can be from the stored ones, by rounding."""
    stored = np.abs([*fit.sample_losses, *fit.last_round.losses])
    if not len(stored := stored[np.isfinite(stored)]):
        return 0.0
    rows = np.concatenate([fit.sample_rows, fit.picks])[:_ROWS_MEASURED]
    allowance = fit.predictor.rounding_allowance(X, y, rows, 0.0, rows)
    return min(allowance, _MOST_ROUNDING * float(np.median(stored)))


def differ(stored: Array, new: Array, tolerance: float = 0.0) -> Mask:
    """Mark the numbers that differ by more than rounding, at their typical size."""
    finite = np.abs(stored[np.isfinite(stored)])
    scale = np.median(finite) if finite.size else 0.0
    tolerance += RELATIVE_TOLERANCE * scale
    agree: Mask = np.isclose(stored, new, RELATIVE_TOLERANCE, tolerance, equal_nan=True)
    return ~agree


def _agrees_with_itself(fit: Fit, y: Array) -> bool:
    model, picks = fit.predictor.model, [r for each in fit.history for r in each.picks]
    is_cut = isinstance(model, wrappers.CutOffClassifier | wrappers.CutOffDetector)
    n_ranked = np.count_nonzero(fit.predictor.loss.ranked(y[fit.certifying]))
    return bool(
        picks == fit.picks.tolist()
        and len(picks) == fit.certificate.compression_size
        and n_ranked == fit.certificate.n_samples
        and (not is_cut or model.cut_off == fit.threshold)
    )


def _has_same_losses(fit: Fit, scored: RowLosses, tolerance: float) -> bool:
    """Compare the losses that the fit kept: of a few rows, and of the last picks."""
    last = fit.last_round
    rows = np.array([*fit.sample_rows, *last.picks], dtype=np.intp)
    stored = np.array([*fit.sample_losses, *last.losses])
    now = scored.among(np.searchsorted(fit.certifying, rows))
    # A row that only the faster scoring failed was stored with a loss of zero.
    is_known = now.fails | (np.arange(len(rows)) < len(fit.sample_rows))
    return not differ(stored[is_known], round_up(now.losses)[is_known], tolerance).any()


def _has_same_failures(fit: Fit, scored: RowLosses, y: Array, tolerance: float) -> bool:
    """Compare the rows that fail with the counts that the fit stored."""
    # Rounding may move a row near the threshold across it. On another machine, it may
    # also change the prediction for a row on the boundary, so one more is allowed.
    rows, loss, fails = fit.certifying, fit.predictor.loss, scored.fails
    is_near = np.zeros(len(rows), dtype=bool)
    if fit.threshold is not None:
        is_near = np.isclose(scored.losses, fit.threshold, rtol=0, atol=tolerance)
    is_ranked = loss.ranked(y[rows])
    unpicked = is_ranked & ~np.isin(rows, fit.picks)
    # No unpicked row fails, unless a target was missed and nothing is certified.
    if fit.certificate.risk_bound < 1 and (fails & unpicked & ~is_near).sum() > 1:
        return False
    if loss.finds_threshold:  # There was no threshold yet, so no count to compare.
        return True
    earlier = [row for entry in fit.history[:-1] for row in entry.picks]
    in_last = is_ranked & ~np.isin(rows, earlier)
    change = abs(fails[in_last].sum() - fit.history[-1].n_failing)
    return bool(change <= 1 + is_near[in_last].sum())


def digest_of_model(model: Any) -> str:
    """Digest an estimator's types, settings and learnt state. A function has none."""
    digests = (hashlib.sha256(piece).digest() for piece in _pieces(model, ()))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _pieces(thing: Any, holders: tuple[int, ...]) -> Iterator[bytes]:
    is_array = isinstance(thing, int | float | np.generic | np.ndarray)
    if isinstance(thing, str | bytes):
        yield thing.encode(errors="replace") if isinstance(thing, str) else thing
    elif is_array and np.asarray(thing).dtype.kind in "biuf":
        yield np.asarray(thing, dtype="<f8").tobytes()
    elif id(thing) not in holders and not isinstance(thing, type):
        for part in _contents(thing):
            yield from _pieces(part, (*holders, id(thing)))


def _contents(thing: Any) -> Any:
    if isinstance(thing, np.ndarray):  # Of objects, texts or records.
        return [thing[key] for key in thing.dtype.names or ()] or thing.ravel().tolist()
    if isinstance(thing, list | tuple) or sparse.issparse(thing):
        return sparse.find(thing) if sparse.issparse(thing) else thing
    if _rows.library(thing) == "pandas" and hasattr(thing, "to_numpy"):
        return [np.asarray(thing)]
    if isinstance(thing, Mapping):
        keys = sorted((key for key in thing if thing[key] is not None), key=str)
        return [(k, thing[k]) for k in keys if not re.search(_INCIDENTAL, str(k))]
    if hasattr(type(thing), "decision_threshold_"):  # One of our estimators.
        return [getattr(thing, "estimator_", None)]
    name, state = type(thing).__name__, getattr(thing, "__dict__", {})
    for attribute, read in _LEARNT.items():
        if attribute in state or hasattr(type(thing), attribute):
            return [name, read(thing)]
    # Other objects may hold caches and counters, which predicting changes.
    is_known = hasattr(thing, "get_params") or _rows.library(thing) == "sklearn"
    return [name, state] if is_known else []
