"""Refitting a skorch net from its last weights, and coding y for its criterion."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import skorch
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from skorch.callbacks import Initializer, InputShapeSetter

from p2l_sklearn._isolation import SetupError, is_out_of_memory
from p2l_sklearn._model.composite import clone_any, is_net, parts
from p2l_sklearn._model.losses import Loss, QuantileError
from p2l_sklearn._model.outputs import Outputs, by_label_and_value
from p2l_sklearn._model.tasks import CLASSIFICATION, MULTILABEL, REGRESSION, Task
from p2l_sklearn._refit.learner import Learner
from p2l_sklearn._refit.net_training import NetInput, quick_outputs, train
from p2l_sklearn._rows import ConvertedRows, TrainingList, take
from p2l_sklearn.wrappers import (
    AdaptedClassifier,
    AdaptedLabels,
    AdaptedRegressor,
    Adapter,
)

Shape = tuple[int, ...]  # Of the net's output for one row.


class NetLearner(Learner):
    """Gives each round the last weights, and a fresh optimizer and callbacks."""

    kind = "warm"
    can_resume = resumes_from_weights = True
    is_slow = False
    _frozen: frozenset[str] = frozenset()  # Weights of the initial model.

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Train new weights."""
        net = clone_any(estimator).initialize()
        self._connect(NetInput(net))
        try:
            self._fit_module_to_inputs(net, data)
        except (RuntimeError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            # The module may take masks or indices, which must not become floats.
            self._connect(NetInput(net, keeps_integers=True))
            self._fit_module_to_inputs(net, data)
        X = self._arrays.of(data.X, len(data))
        _check_width(self.task, data.y, self._shape)
        model = _wrap(net, self.task, self.loss, data.y, self._prepare, self._shape)
        _check_criterion(self.task, net, take(X, np.arange(min(256, len(data)))))
        self._train(model, data)

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Continue a net, or the ``estimator_`` of an earlier fit around one."""
        if is_net(initial):
            initial = adapt(initial, self.task, self.loss, data.y)
        if not (isinstance(initial, Adapter) and is_net(initial.estimator)):
            return False
        self.model = initial
        weights = initial.estimator.module_.named_parameters()
        self._frozen = frozenset(name for name, w in weights if not w.requires_grad)
        self._connect(initial.prepare)
        return True

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Train on from the last weights, unless a class is new."""
        known = self.task.classes_of(self.model)
        if not np.isin(self.task.classes(data.y), known).all():
            return False
        net = clone_any(estimator)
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
        if self.task is CLASSIFICATION:  # The labels keep their codes.
            model = copy(self.model)
            model.estimator = net
        else:
            model = _wrap(net, self.task, self.loss, data.y, self._prepare)
        self._train(model, data)
        return True

    def prepare(self, X: Any, share: float) -> Any:
        """Convert the rows to what the module takes."""
        return self._prepare(X)

    def outputs(self, prepared: Any) -> Outputs:
        """Score the converted rows in one forward pass, as the adapter would."""
        model, net = self.model, self.model.estimator
        values = quick_outputs(net, prepared)
        if self.task is REGRESSION:
            return Outputs(values)
        if self.task is MULTILABEL:
            scores = by_label_and_value(values)
            return Outputs(scores.argmax(axis=2), scores=scores)
        scores = model.labelled(values).astype(float)
        best = scores.argmax(axis=1)
        if _is_binary(net) and scores.shape[1] == 2:  # It has a threshold of its own.
            best = np.argsort(model.codes)[(values[:, 1] > net.threshold) * 1]
        return Outputs(model.classes_[best], model.classes_, scores)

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
        self._arrays = ConvertedRows(prepare)

    def _train(self, model: Adapter, data: TrainingList) -> None:
        net, X = model.estimator, self._arrays.of(data.X, len(data))
        train(net, X, _targets(model, data.y, self._shape), data.params, data.weights)
        if not np.isfinite(quick_outputs(net, self._sample)).all():
            raise ValueError(
                "The net's outputs became NaN or infinite in training. "
                "Lower lr, scale X and y, and look for NaN in X."
            )
        self.model = model


class NetAtEndLearner(Learner):
    """Fits cold a Pipeline that must be fitted whole, such as imbalanced-learn's."""

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit the Pipeline with its net wrapped, then unwrap the trained net."""
        pipeline = clone_any(estimator)
        name, net = pipeline.steps[-1]
        pipeline.steps[-1] = name, _NetStep(net, self.task, self.loss)
        replace(data, X=deepcopy(data.X)).fit(pipeline)
        pipeline.steps[-1] = name, pipeline.steps[-1][1].model_
        self.model = pipeline


class _NetStep(BaseEstimator):
    def __init__(self, net: Any, task: Task, loss: Loss) -> None:
        self.net = net
        self.task = task
        self.loss = loss

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        learner = NetLearner(self.task, self.loss)
        learner.start(self.net, TrainingList(X, np.asarray(y), params))
        self.model_ = learner.finish()
        return self


def adapt(net: Any, task: Task, loss: Loss, y: NDArray[Any]) -> Adapter:
    """Wrap a net that was fitted elsewhere."""
    if task is not CLASSIFICATION:
        return _wrap(net, task, loss, y, NetInput(net))
    labels = np.asarray(net.classes_)
    codes = labels if labels.dtype.kind in "iu" else np.arange(len(labels))
    order = np.argsort(labels)
    return AdaptedClassifier(net, labels[order], codes[order], NetInput(net))


def _wrap(
    net: Any, task: Task, loss: Loss, y: NDArray[Any], prepare: Any, shape: Shape = ()
) -> Adapter:
    """Wrap a net that is about to be trained on y, to take and give y's own values."""
    if task is MULTILABEL:
        return AdaptedLabels(net, prepare)
    if task is REGRESSION:
        row_shape = (2,) if isinstance(loss, QuantileError) else y.shape[1:]
        return AdaptedRegressor(net, row_shape, prepare)
    classes = np.unique(y)  # Those of unpicked rows must not affect the codes.
    are_codes = classes.dtype.kind in "biuf" and np.isin(classes, range(shape[0])).all()
    codes = classes.astype(np.intp) if are_codes else np.arange(len(classes))
    return AdaptedClassifier(net, classes, codes, prepare)


def _targets(model: Any, y: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Return y as the net's criterion takes it."""
    if isinstance(model, AdaptedClassifier):
        dtype = model.prepare.dtype if _is_binary(model.estimator) else "int64"  # type: ignore[union-attr]
        return np.asarray(model.codes[np.searchsorted(model.classes, y)], dtype=dtype)
    targets = y.astype(model.prepare.dtype)
    # A 1-D y would broadcast against a column. Quantiles have a shape of their own.
    is_like_y = isinstance(model, AdaptedRegressor) and model.row_shape == y.shape[1:]
    return targets.reshape(len(y), *shape) if is_like_y else targets


def _check_width(task: Task, y: NDArray[Any], shape: Shape) -> None:
    if task is CLASSIFICATION and (count := len(np.unique(y))) > shape[0]:
        raise SetupError(
            f"y has at least {count} classes, but the net has {shape[0]} "
            "outputs. Give its last layer one output for each class."
        )
    if task is MULTILABEL and shape[-1:] != y.shape[1:]:
        raise SetupError(
            f"y has {y.shape[1]} labels, but the net has {shape[-1]} outputs. Give "
            "its last layer one output for each label."
        )


def _check_criterion(task: Task, net: Any, X: Any) -> None:
    """Refuse outputs that don't suit the criterion, and would train to NaN unseen."""
    criterion = net.criterion_
    if task is MULTILABEL or (
        task is CLASSIFICATION and isinstance(criterion, torch.nn.NLLLoss)
    ):
        outputs = quick_outputs(net, X)
        are_scores = (outputs < 0).any() or (outputs > 1).any()
        if task is CLASSIFICATION and are_scores:
            raise SetupError(
                "The net's criterion is NLLLoss, skorch's default, which needs "
                "probabilities, but the module returns other scores. Pass criterion="
                "torch.nn.CrossEntropyLoss, or end the module with a softmax."
            )
        is_for_one = isinstance(criterion, torch.nn.NLLLoss | torch.nn.CrossEntropyLoss)
        if task is MULTILABEL and (is_for_one or are_scores):
            raise SetupError(
                f"y has several columns, but with criterion={type(criterion).__name__} "
                "the net gives no probability for each label. Pass criterion="
                "torch.nn.BCEWithLogitsLoss, or undo a one-hot encoding with argmax."
            )


def _is_binary(net: Any) -> bool:
    return isinstance(net, skorch.NeuralNetBinaryClassifier)
