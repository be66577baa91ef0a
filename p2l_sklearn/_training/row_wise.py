"""Refusing a model whose output for a row depends on the other rows in its batch.

The certificate is about one row at a time, but rows are scored in batches.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from p2l_sklearn._data.batches import skip_failing_rows
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._errors import SetupError
from p2l_sklearn._models.outputs import Outputs

_BATCH, _ROWS_ALONE = 16, 4


def check_row_wise(
    read: Callable[[Any], Outputs], inputs: Callable[[Positions], Any], rows: Positions
) -> None:
    """Compare a model's outputs for the first few rows, together and apart."""

    def numbers(batch: Positions) -> Floats:
        return _as_numbers(read(inputs(batch))).reshape(len(batch), -1)

    for batch, together in skip_failing_rows(numbers, [rows[:_BATCH]]):
        if _differs_apart(numbers, batch, together):
            raise SetupError(
                "No certificate holds: the estimator's output for a row changes "
                "with the other rows in the batch. Look for a function such as "
                "X - X.mean(0) or a BatchNorm without running statistics, and "
                "replace it with a step that learns its statistics in fit, such "
                "as StandardScaler or SimpleImputer."
            )


def _differs_apart(
    numbers: Callable[[Positions], Floats], batch: Positions, together: Floats
) -> bool:
    is_finite = np.isfinite(together).all(axis=1)
    if not (together.size and is_finite.any()):
        return False
    usual = together[is_finite]
    noise = np.abs(numbers(batch)[is_finite] - usual).max()  # The model may be random.
    allowed = 0.1 * usual.std() + 0.01 * np.abs(usual).mean() + 4 * noise
    # Pairs too: a model that standardises its batch often raises on a lone row.
    indices = np.flatnonzero(is_finite)[: 2 * _ROWS_ALONE]
    parts = [*indices[:_ROWS_ALONE, None], *np.array_split(indices, _ROWS_ALONE)]
    found = skip_failing_rows(lambda part: numbers(batch[part]), filter(len, parts))
    return not all(
        # A NaN that only a small batch gives is a difference too.
        (np.abs(values - together[part]) <= allowed).all()
        for part, values in found
        if values.shape == together[part].shape
    )


def _as_numbers(outputs: Outputs) -> Floats:
    if outputs.scores is not None:
        return outputs.scores
    if outputs.classes is None and outputs.predictions.dtype.kind in "biuf":
        return outputs.predictions.astype(float)
    classes = np.empty(0) if outputs.classes is None else outputs.classes
    return np.asarray(outputs.predictions.reshape(-1, 1) == classes, dtype=float)
