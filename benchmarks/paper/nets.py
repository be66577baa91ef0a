"""The paper's two nets, with its settings."""

from typing import Any

import torch
from skorch import NeuralNetClassifier, NeuralNetRegressor
from torch import nn

MNIST_SETTINGS = {
    "lr": 0.01,
    "optimizer__momentum": 0.95,
    "max_epochs": 200,
    "batch_size": 250,  # The paper gives this size for PAC-Bayes, and no other.
    "iterator_train__shuffle": True,
    "module__dropout": 0.2,
}
SINC_SETTINGS = {
    "lr": 0.1,
    "optimizer__momentum": 0.95,
    "max_epochs": 1000,
    "batch_size": -1,
}
_PLAIN = {"optimizer": torch.optim.SGD, "train_split": None, "verbose": 0}


class MnistModule(nn.Module):
    """784-600-600-600-2 with ReLU units and dropout. It returns logits.

    ``bfloat16`` speeds up training on a CPU that has those instructions. The weights
    and the predictions stay float32.
    """

    def __init__(
        self, width: int = 600, dropout: float = 0.2, bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.bfloat16 = bfloat16
        hidden = [
            layer
            for n_inputs in (784, width, width)
            for layer in (nn.Linear(n_inputs, width), nn.ReLU(), nn.Dropout(dropout))
        ]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 2))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=self.bfloat16 and self.training):
            return self.layers(X).float()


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
    settings = {"criterion": nn.CrossEntropyLoss, **_PLAIN, **MNIST_SETTINGS}
    return NeuralNetClassifier(MnistModule, **settings | overrides)


def sinc_net(**overrides: Any) -> NeuralNetRegressor:
    """Return the net of the paper's section 6. It takes float32 X and y."""
    settings = {"criterion": nn.MSELoss, **_PLAIN, **SINC_SETTINGS}
    return NeuralNetRegressor(SincModule, **settings | overrides)
