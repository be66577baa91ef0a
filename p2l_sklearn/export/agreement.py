"""Checking a graph's outputs against the model's own, on the sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._loop.split import Mask
from p2l_sklearn.export.errors import refusal

# Rounding moves far fewer rows than this share. A faulty conversion moves more.
_MOST_DIFFERING = 0.01


def check_agreement(agrees: Mask) -> None:
    """Raise unless nearly all rows agree."""
    if (count := np.count_nonzero(~agrees)) > _MOST_DIFFERING * len(agrees):
        raise refusal(
            f"in ONNX Runtime it gives other outputs for {count} of the {len(agrees)} "
            "rows of X_sample, from single precision or a fault in a converter",
            "Use to_sklearn",
        )


def are_close(found: NDArray[Any], expected: NDArray[Any]) -> Mask:
    """Mark the rows whose numbers differ by little, beside their size or spread."""
    spread = np.where(np.isfinite(expected), expected, 0).std(axis=0)
    is_close = np.isclose(found, expected, rtol=1e-4, atol=1e-3 * spread + 1e-6)
    return np.asarray(is_close.reshape(len(found), -1).all(axis=1))
