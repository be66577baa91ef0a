"""Refitting a skorch net from its last weights."""

from typing import Any

import numpy as np
import torch
from skorch.callbacks import Initializer, InputShapeSetter

from p2l_sklearn._data.growing import ConvertedRows
from p2l_sklearn._data.rows import take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import is_out_of_memory
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.nets.inputs import NetInput
from p2l_sklearn._learners.nets.targets import targets_for
from p2l_sklearn._learners.nets.training import quick_outputs, train
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.adapters import Adapter
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._models.parts import is_net, parts
from p2l_sklearn._tasks.base import Task


class NetLearner(Learner):
    """Gives each round the last weights, and a fresh optimizer and callbacks."""

    kind = "warm"
    can_resume = resumes_from_weights = True
    is_slow = False

    def __init__(self, task: Task, loss: Loss) -> None:
        super().__init__(task, loss)
        self._targets = targets_for(task, loss)
        self._frozen: frozenset[str] = frozenset()  # Weights of the initial model.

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
        model = self._targets.wrap(net, data.y, self._shape, self._prepare)
        self._targets.check_untrained(net, take(X, np.arange(min(256, len(data)))))
        self._train(model, data)

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Continue a net, or the ``estimator_`` of an earlier fit around one."""
        if is_net(initial):
            initial = self._targets.adapt(initial, data.y)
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
        self._train(self._targets.rewrap(net, self.model, data.y), data)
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
        self._arrays = ConvertedRows(prepare)

    def _train(self, model: Adapter, data: TrainingList) -> None:
        net, X = model.estimator, self._arrays.of(data.X, len(data))
        targets = self._targets.encode(model, data.y, self._shape)
        train(net, X, targets, data.params, data.weights)
        if not np.isfinite(quick_outputs(net, self._sample)).all():
            raise ValueError(
                "The net's outputs became NaN or infinite in training. "
                "Lower lr, scale X and y, and look for NaN in X."
            )
        self.model = model

    def outputs(self, prepared: Any) -> Outputs:
        """Score the converted rows in one forward pass."""
        values = quick_outputs(self.model.estimator, prepared)
        return self._targets.decode(self.model, values)
