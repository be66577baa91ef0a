"""Training a net without the overhead that its own settings don't call for."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import skorch
import torch
from skorch.dataset import Dataset
from torch.utils.data import DataLoader

_STOCK_NETS = (
    skorch.NeuralNetBinaryClassifier,
    skorch.NeuralNetClassifier,
    skorch.NeuralNetRegressor,
)


class Slices:
    """A loader that takes each batch by one indexing, where DataLoader loops."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        size = len(dataset)
        self._starts = range(0, size - size % batch_size * drop_last, batch_size)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Any]:
        order = torch.randperm(len(self.dataset)).numpy() if self.shuffle else None
        for start in self._starts:
            rows = slice(start, start + self.batch_size)
            yield self.dataset[rows if order is None else order[rows]]


def train(net: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
    """Train an initialized net on every row, from the weights that it has."""
    params = dict(params)
    net.max_epochs = params.pop("epochs", net.max_epochs)
    _avoid_last_batch_of_one(net, len(y))
    slices = isinstance(X, np.ndarray) and _can_slice(net, "iterator_train")
    if slices and not params and _is_plain(net):
        _train_plain(net, X, y)
    else:
        _train_through_skorch(net, X, y, params, slices)


def _train_through_skorch(
    net: Any, X: Any, y: Any, params: dict[str, Any], slices: bool
) -> None:
    loader, net.warm_start = net.iterator_train, True
    net.iterator_train = Slices if slices else loader
    net.fit(
        *((torch.from_numpy(X), torch.from_numpy(y)) if slices else (X, y)), **params
    )
    net.iterator_train = loader


def quick_outputs(net: Any, X: Any) -> Any:
    """Return ``predict_proba``, a regressor's outputs too, in large batches."""
    if not (isinstance(X, np.ndarray) and _can_slice(net, "iterator_valid")):
        return net.predict_proba(X)

    def loader(dataset: Any, batch_size: int, **_: Any) -> Slices:
        return Slices(dataset, max(batch_size, min(4096, 2**20 // X[0].size)))

    net.iterator_valid = loader
    try:
        return net.predict_proba(torch.from_numpy(X))
    finally:
        net.iterator_valid = DataLoader


def _is_plain(net: Any) -> bool:
    """Tell whether the user has added nothing to skorch's training step."""
    return (
        type(net) in _STOCK_NETS
        and len(net.callbacks) == 1  # Our own.
        and not net.get_params_for("callbacks")
    )


def _can_slice(net: Any, loader: str) -> bool:
    return (
        type(net) in _STOCK_NETS
        and net.dataset is Dataset
        and getattr(net, loader) is DataLoader
        and net.get_params_for(loader).keys() <= {"batch_size", "shuffle", "drop_last"}
    )


def _avoid_last_batch_of_one(net: Any, n_rows: int) -> None:
    """Enlarge the batches a little where BatchNorm would meet a single row."""
    size = net.get_params_for("iterator_train").get("batch_size", net.batch_size)
    has_norm = any("BatchNorm" in type(m).__name__ for m in net.module_.modules())
    while has_norm and 1 < size < n_rows and n_rows % size == 1:
        size += 1
        net.iterator_train__batch_size = size


def _train_plain(net: Any, X: Any, y: Any) -> None:
    """Take skorch's own steps, without its callbacks and per-batch records."""
    net.check_data(X, y)
    settings = {"batch_size": net.batch_size, **net.get_params_for("iterator_train")}
    if settings["batch_size"] == -1:
        settings["batch_size"] = len(y)
    tensors = (torch.as_tensor(array, device=net.device) for array in (X, y))
    loader = Slices(torch.utils.data.TensorDataset(*tensors), **settings)
    fixed_batches = None if loader.shuffle else list(loader)
    net.module_.train()
    # The binary net reshapes its output. The others' infer only moves X to the device.
    forward = net.infer if type(net) is _STOCK_NETS[0] else net.module_

    def gradients(X_batch: Any, y_batch: Any) -> Any:
        net.optimizer_.zero_grad()
        loss = net.get_loss(forward(X_batch), y_batch, X=X_batch, training=True)
        loss.backward()
        return loss

    for _ in range(net.max_epochs):
        for batch in fixed_batches or loader:
            net.optimizer_.step(partial(gradients, *batch))
