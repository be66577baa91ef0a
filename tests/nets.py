"""Small torch modules, and nets as users write them."""

import torch
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNetRegressor
from torch import nn


def mlp(outputs=2, inputs=6, softmax=True, dropout=0.0, norm=False):
    return nn.Sequential(
        nn.Linear(inputs, 8),
        nn.BatchNorm1d(8) if norm else nn.Identity(),
        nn.Tanh(),
        nn.Dropout(dropout),
        nn.Linear(8, outputs),
        nn.Softmax(dim=1) if softmax else nn.Identity(),
    )


def convolution():
    return nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten(), nn.Linear(4, 2))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()

    def forward(self, left, right):
        return self.body(torch.cat([left, right], dim=1))


class Masked(TwoInputs):
    def forward(self, X, mask):
        return self.body(X.masked_fill(mask, 0))


def classifier(module=mlp, **params):
    return NeuralNetClassifier(module, **{"lr": 0.5, "max_epochs": 5, **params})


def binary(**params):
    shape = {"module__outputs": 1, "module__softmax": False}
    return NeuralNetBinaryClassifier(mlp, lr=0.5, max_epochs=5, **shape, **params)


def regressor(outputs=1, **params):
    shape = {"module__outputs": outputs, "module__inputs": 3, "module__softmax": False}
    return NeuralNetRegressor(mlp, **{"lr": 0.1, "max_epochs": 20, **shape, **params})
