"""Refitting a skorch net from its last weights."""

from typing import Any

import numpy as np
import skorch
import torch
from numpy.typing import NDArray
from skorch.callbacks import Initializer, InputShapeSetter

from p2l_sklearn._data.adapters import AdaptedClassifier, AdaptedRegressor, Adapter
from p2l_sklearn._data.growing import Converted
from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.rows import take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import SetupError
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cloning import fresh
from p2l_sklearn._learners.nets.inputs import NetInput
from p2l_sklearn._learners.nets.training import quick_outputs, train
from p2l_sklearn._learners.parts import is_net, parts
from p2l_sklearn._scores.base import Score


class NetLearner(Learner):
    """Gives each round the last weights, and a fresh optimizer and callbacks."""

    kind = "warm"
    _frozen: frozenset[str] = frozenset()  # The initial model's frozen weights.

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Train new weights."""
        net = fresh(estimator).initialize()
        self._connect(NetInput(net))
        try:
            self._fit_module_to_inputs(net, data)
        except (RuntimeError, IndexError):  # It may take masks or indices as they are.
            self._connect(NetInput(net, keeps_integers=True))
            self._fit_module_to_inputs(net, data)
        self._train(net, data, known=None)

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Continue a net, or the ``estimator_`` of an earlier fit around one."""
        if is_net(initial):
            initial = adapt_fitted_net(initial, data, self.score)
        if not (isinstance(initial, Adapter) and is_net(initial.estimator)):
            return False
        self.model = initial
        weights = initial.estimator.module_.named_parameters()
        self._frozen = frozenset(name for name, w in weights if not w.requires_grad)
        self._connect(initial.prepare)
        return True

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Train on from the last weights, unless a class is new."""
        if self.score.classifies and not np.isin(data.y, self.model.classes_).all():
            return False
        net = fresh(estimator)
        net.callbacks = [  # An Initializer would throw the last weights away.
            callback
            for callback in net.callbacks
            if not any(isinstance(part, Initializer) for part in parts(callback))
        ]
        self._fit_module_to_inputs(net.initialize(), data)
        for name, module in vars(net).items():
            if name.endswith("_") and isinstance(module, torch.nn.Module):
                last = getattr(self.model.estimator, name)
                if name != "criterion_" or list(module.parameters()):
                    module.load_state_dict(last.state_dict())
        for name, weight in net.module_.named_parameters():
            weight.requires_grad_(weight.requires_grad and name not in self._frozen)
        self._train(net, data, known=self.model)
        return True

    def prepare(self, X: Any, share: float) -> Any:
        """Convert the rows to what the module takes."""
        return self._prepare(X)

    def _fit_module_to_inputs(self, net: Any, data: TrainingList) -> None:
        """Let an InputShapeSetter size the module, and note the outputs' shape."""
        X = self._arrays.of(data.X, len(data))
        self._sample = take(X, np.arange(min(2, len(data))))
        for _, callback in net.callbacks_:
            if isinstance(callback, InputShapeSetter):
                callback.on_train_begin(net, self._sample, None)
        self._shape = quick_outputs(net, self._sample).shape[1:]

    def _connect(self, prepare: Any) -> None:
        self._prepare = prepare
        self._arrays = Converted(prepare)

    def _train(self, net: Any, data: TrainingList, known: Any) -> None:
        X, y = self._arrays.of(data.X, len(data)), data.y
        model: Adapter
        if self.score.classifies:
            classes, codes = (
                (known.classes, known.codes) if known else _code(y, self._shape[0])
            )
            model = AdaptedClassifier(net, classes, codes, self._prepare)
            is_binary = isinstance(net, skorch.NeuralNetBinaryClassifier)
            dtype = self._prepare.dtype if is_binary else "int64"
            targets = codes[np.searchsorted(classes, y)].astype(dtype)
        else:
            shape, targets = self.score.output_shape(y), y.astype(self._prepare.dtype)
            model = AdaptedRegressor(net, shape, self._prepare)
            if shape == y.shape[1:]:  # A 1-D y would broadcast against a column.
                targets = targets.reshape(len(y), *self._shape)
        if self.score.classifies and known is None:
            _check_probabilities(net, take(X, np.arange(min(256, len(data)))))
        train(net, X, targets, data.params, data.weights)
        if not np.isfinite(quick_outputs(net, self._sample)).all():
            raise ValueError(
                "The net's outputs became NaN or infinite in training. "
                "Lower lr, scale X and y, and look for NaN in X."
            )
        self.model = model

    def outputs(self, prepared: Any) -> Outputs:
        """Score the converted rows in one forward pass."""
        net = self.model.estimator
        values = quick_outputs(net, prepared)
        if not self.score.classifies:
            return Outputs(values)
        scores = self.model.labelled(values).astype(float)
        best = scores.argmax(axis=1)
        if isinstance(net, skorch.NeuralNetBinaryClassifier) and scores.shape[1] == 2:
            best = np.argsort(self.model.codes)[(values[:, 1] > net.threshold) * 1]
        return Outputs(self.model.classes_[best], self.model.classes_, scores)


def adapt_fitted_net(net: Any, data: TrainingList, score: Score) -> Adapter:
    """Let a net that was fitted elsewhere take the user's X."""
    if not score.classifies:
        return AdaptedRegressor(net, score.output_shape(data.y), NetInput(net))
    labels = np.asarray(net.classes_)
    codes = labels if labels.dtype.kind in "iu" else np.arange(len(labels))
    order = np.argsort(labels)
    return AdaptedClassifier(net, labels[order], codes[order], NetInput(net))


def _code(y: NDArray[Any], width: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Give each label of the training list an output. No other row has a say."""
    classes = np.unique(y)
    if len(classes) > width:
        raise SetupError(
            f"y has at least {len(classes)} classes, but the net has {width} outputs. "
            "Give its last layer one output for each class."
        )
    if classes.dtype.kind in "biuf" and np.isin(classes, np.arange(width)).all():
        return classes, classes.astype(np.intp)
    return classes, np.arange(len(classes))


def _check_probabilities(net: Any, X: Any) -> None:
    if not isinstance(net.criterion_, torch.nn.NLLLoss):
        return
    outputs = quick_outputs(net, X)
    if (outputs < 0).any() or (outputs > 1).any():
        raise SetupError(
            "The net's criterion is NLLLoss, skorch's default, which needs "
            "probabilities, but the module returns other scores. Pass "
            "criterion=torch.nn.CrossEntropyLoss, or end the module with a softmax."
        )
