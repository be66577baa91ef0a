"""The paper's two nets, with its settings for full-batch gradient descent."""

from typing import Any

import torch
from skorch import NeuralNetClassifier, NeuralNetRegressor
from torch import nn

_GRADIENT_DESCENT = {
    "optimizer": torch.optim.SGD,
    "optimizer__momentum": 0.95,
    "batch_size": -1,
    "train_split": None,
    "verbose": 0,
}


class MnistModule(nn.Module):
    """784-600-600-600-2 with ReLU units and dropout. It returns logits."""

    def __init__(self, width: int = 600, dropout: float = 0.2) -> None:
        super().__init__()
        hidden = [
            layer
            for n_inputs in (784, width, width)
            for layer in (nn.Linear(n_inputs, width), nn.ReLU(), nn.Dropout(dropout))
        ]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 2))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return self.layers(X)


class SincModule(nn.Module):
    """One input, six tanh units, one output. X is (rows, 1) and y is (rows,)."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(1, 6)
        self.output = nn.Linear(6, 1)

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return self.output(torch.tanh(self.hidden(X))).squeeze(-1)


def mnist_net(**overrides: Any) -> NeuralNetClassifier:
    """Return the net of the paper's section 5. It takes float32 X and int64 y."""
    settings = {"criterion": nn.CrossEntropyLoss, "lr": 0.01, "max_epochs": 200}
    return NeuralNetClassifier(MnistModule, **_GRADIENT_DESCENT | settings | overrides)


def sinc_net(**overrides: Any) -> NeuralNetRegressor:
    """Return the net of the paper's section 6. It takes float32 X and y."""
    settings = {"criterion": nn.MSELoss, "lr": 0.1, "max_epochs": 1000}
    return NeuralNetRegressor(SincModule, **_GRADIENT_DESCENT | settings | overrides)
