"""The 64-bit arithmetic behind row hashes. Stored fingerprints depend on all of it."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def of_text(text: str) -> int:
    """Return 64 bits for a string."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8])


def combine(cells: Hashes) -> Hashes:
    """Sum each row's cells with a weight for each column. Zeros add nothing."""
    return cells @ keys(cells.shape[1])


def keys(count: int) -> Hashes:
    """Return the columns' weights. They are odd, so a product loses no bits."""
    return scramble(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def scramble(values: Hashes) -> Hashes:
    """Mix each value's bits, so that sums of sums don't cancel."""
    for _ in range(3):
        values = (values ^ (values >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return values
