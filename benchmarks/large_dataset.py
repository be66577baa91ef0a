"""Fit a net on a Dataset that is far larger than the memory in use.

python -m benchmarks.large_dataset
"""

import resource
import sys
import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from torch import nn

from benchmarks.report import print_machine, timed
from p2l_sklearn import P2LClassifier


class ImageFile(torch.utils.data.Dataset):
    """Noisy images in one file. The label says which half is the brighter."""

    def __init__(self, path: Path, n_rows: int, side: int) -> None:
        self.path, self.shape = path, (3, side, side)
        self.size = 3 * side * side
        rng = np.random.default_rng(0)
        self.labels = rng.integers(2, size=n_rows)
        with path.open("wb") as file:
            for label in self.labels:
                image = rng.random(self.shape, dtype="float32") - 0.5
                image[:, : side // 2] += (label - 0.5) + rng.normal(0, 0.25)
                image.tofile(file)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = np.fromfile(
            self.path, "float32", self.size, offset=4 * self.size * index
        )
        return image.reshape(self.shape), self.labels[index]


def pooled() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 2))


def measure(n_rows: int, side: int, batch_size: int) -> tuple[int, int, Any]:
    """Return the file's bytes, the peak of NumPy's and Python's, and the model."""
    net = NeuralNetClassifier(
        pooled,
        criterion=nn.CrossEntropyLoss,
        lr=0.5,
        max_epochs=1,
        batch_size=batch_size,
    )
    net.initialize()  # An optimizer imports much of torch, which is no part of a fit.
    model = P2LClassifier(net, max_rounds=1, reweight=False, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        images = ImageFile(Path(folder, "images"), n_rows, side)
        tracemalloc.start()
        try:
            model.fit(images)
            return images.path.stat().st_size, tracemalloc.get_traced_memory()[1], model
        finally:
            tracemalloc.stop()


def main() -> None:
    print_machine()
    seconds, (size, peak, model) = timed(lambda: measure(10_000, 224, 16))
    unit = 1 if sys.platform == "darwin" else 1024
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"Dataset: {size / 1e6:.0f} MB. Bound: {model.risk_bound_:.3f}.")
    print(f"Peak of the process, torch included: {process / 1e6:.0f} MB.")
    print(f"Peak of the fit's own arrays: {peak / 1e6:.0f} MB. Time: {seconds:.0f} s.")


if __name__ == "__main__":
    main()
