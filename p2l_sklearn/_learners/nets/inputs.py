"""Turning the user's X into what a module's ``forward`` takes."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch.utils.data import DataLoader

from p2l_sklearn._naming import stored


@stored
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
