"""Feeding a net and training it, without overhead that its settings don't call for."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import skorch
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch.utils.data import DataLoader

from p2l_sklearn._rows import library, repeats, take
from p2l_sklearn.bounds import Floats

_STOCK_NETS = (
    skorch.NeuralNetBinaryClassifier,
    skorch.NeuralNetClassifier,
    skorch.NeuralNetRegressor,
)
_DEFAULT_BATCH_SIZE = 128  # skorch's own.


class NetInput:
    """Converts X by what the module is, never by the values in X."""

    has_own_loading = False

    def __init__(self, net: Any, keeps_integers: bool = False) -> None:
        module = net.module_
        self.has_own_loading = (
            net.dataset is not Dataset
            or net.iterator_train is not DataLoader
            or "collate_fn" in net.get_params_for("iterator_train")
        )
        is_double = any(p.dtype == torch.float64 for p in module.parameters())
        self.dtype = "float64" if is_double else "float32"
        self.keeps_integers = keeps_integers or any(
            isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag)
            for layer in module.modules()
        )
        arguments = inspect.signature(module.forward).parameters.values()
        self.arguments = {argument.name for argument in arguments}
        self.takes_only_keywords = [a.kind for a in arguments] == [
            inspect.Parameter.VAR_KEYWORD
        ]

    def __call__(self, X: Any) -> Any:
        """Return an array, a sparse matrix, or a dict of them."""
        if sparse.issparse(X):
            return sparse.csr_matrix(X, dtype=self.dtype)
        if isinstance(X, Mapping):
            return {name: self(column) for name, column in X.items()}
        if self.has_own_loading and not _holds_numbers(X):
            return X  # File names or ragged sequences, for the net's own code to read.
        if hasattr(X, "columns") and (
            self.takes_only_keywords or self.arguments.issuperset(X.columns)
        ):
            return {name: self(np.asarray(X[name])[:, None]) for name in X.columns}
        array = X.detach().cpu().numpy() if torch.is_tensor(X) else np.asarray(X)
        kept = {"b": "bool", "i": "int64", "u": "int64"} if self.keeps_integers else {}
        return np.require(array, kept.get(array.dtype.kind, self.dtype), ["C", "W"])


def _holds_numbers(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return False
    return torch.is_tensor(X) or np.asarray(X).dtype.kind in "biuf"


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
        size = len(self.dataset)
        order = torch.randperm(size).numpy() if self.shuffle else np.arange(size)
        for start in self._starts:
            # Never a slice: a forward that works in place must get a copy.
            yield self.dataset[order[start : start + self.batch_size]]


def train(
    net: Any, X: Any, y: Any, params: dict[str, Any], weights: Floats | None
) -> None:
    """Train an initialized net on every row, from the weights that it has."""
    params = dict(params)
    net.max_epochs = params.pop("epochs", net.max_epochs)
    slices = isinstance(X, np.ndarray) and _can_slice(net, "iterator_train")
    is_plain = slices and not params and _is_plain(net)
    if weights is not None:
        weighs = is_plain and _can_weigh(net.criterion_)
        if not (weighs and net.get_params_for("iterator_train").get("shuffle")):
            # Mixed, or the last batches of each epoch would hold nothing but picks.
            rows = np.arange(len(y)) if weighs else repeats(weights)
            rows = rows[torch.randperm(len(rows)).numpy()]
            X, y, weights = take(X, rows), y[rows], weights[rows] if weighs else None
    _avoid_last_batch_of_one(net, len(y))
    if is_plain:
        _train_plain(net, X, y, weights)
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
    """Return ``predict_proba``, a regressor's outputs too.

    Batches are enlarged, unless the user has set their size, perhaps to fit a device.
    """
    if not (isinstance(X, np.ndarray) and _can_slice(net, "iterator_valid")):
        return net.predict_proba(X)

    def loader(dataset: Any, batch_size: int, **_: Any) -> Slices:
        is_set = "batch_size" in net.get_params_for("iterator_valid")
        if not is_set and batch_size == _DEFAULT_BATCH_SIZE:
            batch_size = max(batch_size, min(4096, 2**20 // X[0].size))
        return Slices(dataset, batch_size)

    net.iterator_valid = loader
    try:
        return net.predict_proba(torch.from_numpy(X))
    finally:
        net.iterator_valid = DataLoader


def _is_plain(net: Any) -> bool:
    """Tell whether the user has added nothing to skorch's training step."""
    return (
        type(net) in _STOCK_NETS
        and not net.callbacks
        and not net.get_params_for("callbacks")
    )


def _can_weigh(criterion: Any) -> bool:
    """Tell whether this is a stock criterion that takes a plain mean over the rows."""
    return (
        library(criterion) == "torch"
        and getattr(criterion, "reduction", None) == "mean"
        and getattr(criterion, "weight", None) is None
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


def _train_plain(net: Any, X: Any, y: Any, weights: Floats | None) -> None:
    """Take skorch's own steps, without its callbacks and per-batch records."""
    net.check_data(X, y)
    settings = {"batch_size": net.batch_size, **net.get_params_for("iterator_train")}
    if settings["batch_size"] == -1:
        settings["batch_size"] = len(y)
    arrays = [X, y]
    if weights is not None:
        arrays.append((weights / weights.mean()).astype("float32"))
        net.criterion_.reduction = "none"
    tensors = map(torch.as_tensor, arrays)
    loader = Slices(torch.utils.data.TensorDataset(*tensors), **settings)
    net.module_.train()
    # The binary net reshapes its output. The others' infer only moves X to the device.
    forward = net.infer if type(net) is _STOCK_NETS[0] else net.module_

    def gradients(X_batch: Any, y_batch: Any, weights: Any = None) -> Any:
        net.optimizer_.zero_grad()
        loss = net.get_loss(forward(X_batch), y_batch, X=X_batch, training=True)
        if weights is not None:
            loss = (weights * loss.reshape(len(weights), -1).mean(dim=1)).mean()
        loss.backward()
        return loss

    for _ in range(net.max_epochs):
        for batch in loader:
            on_device = [tensor.to(net.device) for tensor in batch]
            net.optimizer_.step(partial(gradients, *on_device))
    if weights is not None:
        net.criterion_.reduction = "mean"
