"""Turning the user's X into what a module's ``forward`` takes."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse

from p2l_sklearn._naming import stored


@stored
class NetInput:
    """Converts X by what the module is, never by the values in X."""

    def __init__(self, module: torch.nn.Module, keeps_integers: bool = False) -> None:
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
        if isinstance(X, Mapping):
            return {name: self(column) for name, column in X.items()}
        if sparse.issparse(X):
            return sparse.csr_matrix(X, dtype=self.dtype)
        if hasattr(X, "columns") and (
            self.takes_only_keywords or self.arguments.issuperset(X.columns)
        ):
            return {name: self(np.asarray(X[name])[:, None]) for name in X.columns}
        array = X.detach().cpu().numpy() if torch.is_tensor(X) else np.asarray(X)
        kept = {"b": "bool", "i": "int64", "u": "int64"} if self.keeps_integers else {}
        return np.require(array, kept.get(array.dtype.kind, self.dtype), ["C", "W"])
