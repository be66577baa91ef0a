"""Between the user's y and a net's outputs: one type for each task."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import skorch
import torch
from numpy.typing import NDArray

from p2l_sklearn._errors import SetupError
from p2l_sklearn._learners.nets.inputs import NetInput
from p2l_sklearn._learners.nets.training import quick_outputs
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.adapters import AdaptedClassifier, AdaptedRegressor, Adapter
from p2l_sklearn._models.label_adapters import AdaptedLabels
from p2l_sklearn._models.labels import by_label_and_value
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._tasks.base import Task
from p2l_sklearn._tasks.classification import Classification
from p2l_sklearn._tasks.multilabel import MultiLabel
from p2l_sklearn._tasks.regression import Regression

Shape = tuple[int, ...]  # Of the net's output for one row.


class Targets(ABC):
    """Wraps a net in an adapter, which takes and returns the user's own values."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    @abstractmethod
    def wrap(self, net: Any, y: NDArray[Any], shape: Shape, prepare: Any) -> Adapter:
        """Wrap a new net, which is about to be trained on y."""

    @abstractmethod
    def rewrap(self, net: Any, previous: Any, y: NDArray[Any]) -> Adapter:
        """Wrap a net that continues from the previous model's weights."""

    @abstractmethod
    def adapt(self, net: Any, y: NDArray[Any]) -> Adapter:
        """Wrap a net that was fitted elsewhere."""

    @abstractmethod
    def encode(self, model: Any, y: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Return y as the net's criterion takes it."""

    @abstractmethod
    def decode(self, model: Any, values: NDArray[Any]) -> Outputs:
        """Return what the adapter would give for these outputs of its net."""

    def check_untrained(self, net: Any, X: Any) -> None:
        """Raise if a new net's outputs don't suit its criterion."""
        return


class Labels(Targets):
    """Each label of the training list gets one of the net's outputs."""

    def wrap(self, net: Any, y: NDArray[Any], shape: Shape, prepare: Any) -> Adapter:
        """Code the labels of y. Those of unpicked rows must not affect the codes."""
        classes, width = np.unique(y), shape[0]
        if len(classes) > width:
            raise SetupError(
                f"y has at least {len(classes)} classes, but the net has {width} "
                "outputs. Give its last layer one output for each class."
            )
        are_codes = (
            classes.dtype.kind in "biuf" and np.isin(classes, range(width)).all()
        )
        codes = classes.astype(np.intp) if are_codes else np.arange(len(classes))
        return AdaptedClassifier(net, classes, codes, prepare)

    def rewrap(self, net: Any, previous: Any, y: NDArray[Any]) -> Adapter:
        """Keep the previous codes."""
        return AdaptedClassifier(
            net, previous.classes, previous.codes, previous.prepare
        )

    def adapt(self, net: Any, y: NDArray[Any]) -> Adapter:
        """Take the codes from the net's own ``classes_``."""
        labels = np.asarray(net.classes_)
        codes = labels if labels.dtype.kind in "iu" else np.arange(len(labels))
        order = np.argsort(labels)
        return AdaptedClassifier(net, labels[order], codes[order], NetInput(net))

    def encode(self, model: Any, y: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Return the codes: as floats for skorch's binary net, else as integers."""
        dtype = model.prepare.dtype if _is_binary(model.estimator) else "int64"
        return np.asarray(model.codes[np.searchsorted(model.classes, y)], dtype=dtype)

    def decode(self, model: Any, values: NDArray[Any]) -> Outputs:
        """Predict the likeliest label, or apply a binary net's own threshold."""
        net, scores = model.estimator, model.labelled(values).astype(float)
        best = scores.argmax(axis=1)
        if _is_binary(net) and scores.shape[1] == 2:
            best = np.argsort(model.codes)[(values[:, 1] > net.threshold) * 1]
        return Outputs(model.classes_[best], model.classes_, scores)

    def check_untrained(self, net: Any, X: Any) -> None:
        """Refuse logits with NLLLoss, which trains to NaN without an error."""
        if not isinstance(net.criterion_, torch.nn.NLLLoss):
            return
        outputs = quick_outputs(net, X)
        if (outputs < 0).any() or (outputs > 1).any():
            raise SetupError(
                "The net's criterion is NLLLoss, skorch's default, which needs "
                "probabilities, but the module returns other scores. Pass criterion="
                "torch.nn.CrossEntropyLoss, or end the module with a softmax."
            )


class LabelColumns(Targets):
    """Each column of y gets one of the net's outputs, whichever labels occur."""

    def wrap(self, net: Any, y: NDArray[Any], shape: Shape, prepare: Any) -> Adapter:
        """Wrap the net, if it has the right width."""
        if shape[-1:] != y.shape[1:]:
            raise SetupError(
                f"y has {y.shape[1]} labels, but the net has {shape[-1]} outputs. Give "
                "its last layer one output for each label."
            )
        return AdaptedLabels(net, prepare)

    def rewrap(self, net: Any, previous: Any, y: NDArray[Any]) -> Adapter:
        """Keep the previous way of converting X."""
        return AdaptedLabels(net, previous.prepare)

    def adapt(self, net: Any, y: NDArray[Any]) -> Adapter:
        """Convert X by what the net's module takes."""
        return AdaptedLabels(net, NetInput(net))

    def encode(self, model: Any, y: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Return the labels as floats."""
        return y.astype(model.prepare.dtype)

    def decode(self, model: Any, values: NDArray[Any]) -> Outputs:
        """Predict each label that is more likely than not."""
        scores = by_label_and_value(values)
        return Outputs(scores.argmax(axis=2), scores=scores)

    def check_untrained(self, net: Any, X: Any) -> None:
        """Refuse a criterion for one class, and outputs that are no probabilities."""
        outputs, criterion = quick_outputs(net, X), net.criterion_
        is_for_one = isinstance(criterion, torch.nn.NLLLoss | torch.nn.CrossEntropyLoss)
        if is_for_one or (outputs < 0).any() or (outputs > 1).any():
            raise SetupError(
                f"y has several columns, but with criterion={type(criterion).__name__} "
                "the net gives no probability for each label. Pass criterion="
                "torch.nn.BCEWithLogitsLoss, or undo a one-hot encoding with argmax."
            )


class Numbers(Targets):
    """The net's outputs are the predictions, in another shape."""

    def wrap(self, net: Any, y: NDArray[Any], shape: Shape, prepare: Any) -> Adapter:
        """Give the predictions the shape that the loss reads."""
        return AdaptedRegressor(net, self.loss.output_shape(y), prepare)

    def rewrap(self, net: Any, previous: Any, y: NDArray[Any]) -> Adapter:
        """Keep the previous way of converting X."""
        return self.wrap(net, y, (), previous.prepare)

    def adapt(self, net: Any, y: NDArray[Any]) -> Adapter:
        """Convert X by what the net's module takes."""
        return self.wrap(net, y, (), NetInput(net))

    def encode(self, model: Any, y: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Match the net's shape, as a 1-D y would broadcast against a column."""
        targets = y.astype(model.prepare.dtype)
        is_like_y = model.row_shape == y.shape[1:]  # Quantiles are not.
        return targets.reshape(len(y), *shape) if is_like_y else targets

    def decode(self, model: Any, values: NDArray[Any]) -> Outputs:
        """Return the outputs as they are."""
        return Outputs(values)


_BY_TASK: dict[type[Task], type[Targets]] = {
    Classification: Labels,
    MultiLabel: LabelColumns,
    Regression: Numbers,
}


def targets_for(task: Task, loss: Loss) -> Targets:
    """Return the type of targets that suits a task."""
    return _BY_TASK[type(task)](loss)


def _is_binary(net: Any) -> bool:
    return isinstance(net, skorch.NeuralNetBinaryClassifier)
