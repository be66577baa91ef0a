"""The paper's data sets, and what counts as a failure on each."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import load_binary_mnist
from benchmarks.paper.nets import mnist_net, sinc_net


class Sample(NamedTuple):
    """One trial's rows, in random order, and the test rows that measure its risk."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


@dataclass(frozen=True)
class Sinc:
    """Section 6: a sinc curve with Gaussian noise."""

    noise: float = 0.05
    threshold: float = 0.1
    n_test: int = 20_000

    def sample(self, seed: int, n_rows: int) -> Sample:
        """Draw a data set and its own test rows."""
        rng = np.random.default_rng([seed, n_rows])
        x = rng.uniform(-0.5, 1.5, n_rows + self.n_test)
        y = np.sinc(2.5 * x) + rng.normal(0, self.noise, len(x))
        X, y = x[:, None].astype(np.float32), y.astype(np.float32)
        return Sample(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])

    def net(self, **settings: Any) -> Any:
        """Return an unfitted skorch net."""
        return sinc_net(**settings)

    def fails(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Say which of a net's outputs miss by more than the threshold."""
        return ~(np.abs(outputs - y) <= self.threshold)


class Mnist:
    """Section 5: digits 0-4 against 5-9, in disjoint parts of the training set."""

    def __init__(self, path: Path | None) -> None:
        X, y, X_test, self.y_test = load_binary_mnist(path)
        order = np.random.default_rng(0).permutation(len(X))
        self.X, self.y = _rescaled(X[order]), y[order]
        self.X_test = _rescaled(X_test)

    def __repr__(self) -> str:
        digest = hashlib.sha256()
        for array in (self.X, self.y, self.X_test, self.y_test):
            digest.update(array.tobytes())
        return f"Mnist({digest.hexdigest()})"

    def sample(self, seed: int, n_rows: int) -> Sample:
        """Return part number ``seed``, and the whole test set."""
        part = slice(seed * n_rows, (seed + 1) * n_rows)
        return Sample(
            self.X[part].copy(), self.y[part].copy(), self.X_test, self.y_test
        )

    def net(self, **settings: Any) -> Any:
        """Return an unfitted skorch net."""
        return mnist_net(**settings)

    def fails(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Say which of a net's outputs, a score for each class, are wrong."""
        return (outputs.argmax(axis=1) != y) | np.isnan(outputs).any(axis=1)


@dataclass(frozen=True)
class Disc:
    """Appendix C: points of a square, labelled by whether they lie in a disc."""

    n_test: int = 20_000

    def sample(self, seed: int, n_rows: int) -> Sample:
        """Draw a data set and its own test rows, both lifted."""
        rng = np.random.default_rng([seed, n_rows])
        points = rng.uniform(-1, 1, (n_rows + self.n_test, 2))
        inside = (points[:, 0] - 0.3) ** 2 + points[:, 1] ** 2 <= 0.7
        X, y = self.lift(points), np.where(inside, 1, -1)
        return Sample(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])

    @staticmethod
    def lift(points: np.ndarray) -> np.ndarray:
        """Append the squared norm: the paper's kernel is linear in these columns."""
        return np.column_stack([points, np.square(points).sum(axis=1)])


Problem = Sinc | Mnist


def _rescaled(pixels: np.ndarray) -> np.ndarray:
    # Constants, since a scaler fitted on a trial's rows would void its bounds.
    return (pixels - 0.13) / 0.31
