"""Readying a net for the loop, with no weights or files from outside the fit."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from skorch.callbacks import Callback, Checkpoint, LoadInitState

from p2l_sklearn._isolation import SetupError, global_seeds
from p2l_sklearn._model.composite import parts

_REMEDY = (
    "Give the net the module's class, or a function that builds all of its trainable "
    "layers, and pass a net that was trained on other data as initial_estimator."
)


def ready_for_loop(net: Any) -> None:
    """Make a cloned net train on every row, quietly."""
    callbacks = [] if net.callbacks == "disable" else list(net.callbacks or [])
    # Callbacks may need validation scores, but no pick may be withheld for them.
    validates = bool(net.train_split and callbacks)
    net.train_split = validate_on_training_rows if validates else None
    net.callbacks = [*callbacks, *_isolate(net, callbacks)]
    net.verbose = 0
    is_gpu_index = isinstance(net.device, int) and torch.cuda.is_available()
    if is_gpu_index or str(net.device).startswith("cuda"):
        # Its generators must exist before they can be seeded.
        torch.cuda.init()  # type: ignore[no-untyped-call]


def validate_on_training_rows(dataset: Any, y: Any = None, **_: Any) -> tuple[Any, Any]:
    """Replace ``train_split``, so that no row is withheld from training."""
    return dataset, dataset


class OwnCopy:
    """Builds a module that holds none of the user's weights, only copies of them."""

    def __init__(self, build: Callable[..., torch.nn.Module]) -> None:
        self.build = build

    def __call__(self, **params: Any) -> torch.nn.Module:
        """Build the module."""
        return deepcopy(self.build(**params))


class KeepBest(Callback):
    """Does what ``Checkpoint(load_best=True)`` does, from memory and not from a file.

    The file may be from an earlier fit, or from another candidate of a search.
    """

    def __init__(self, monitor: Any) -> None:
        self.monitor = monitor

    def on_train_begin(self, net: Any, **_: Any) -> None:
        """Start with nothing kept."""
        self.best_: Any = None

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        """Keep the weights whenever the checkpoint would save them."""
        monitor = self.monitor
        if monitor is None or (
            monitor(net) if callable(monitor) else net.history[-1, monitor]
        ):
            self.best_ = deepcopy(net.module_.state_dict())

    def on_train_end(self, net: Any, **_: Any) -> None:
        """Go back to the kept weights, if there are any."""
        if self.best_ is not None:
            net.module_.load_state_dict(self.best_)
        self.best_ = None


def _isolate(net: Any, callbacks: list[Any]) -> list[Callback]:
    """Stop a cloned net from sharing weights or files. Return any callbacks to add."""
    if _shared_tensors(net):
        net.module = OwnCopy(net.module)
    added: list[Callback] = []
    for entry in callbacks:
        name, callback = entry if isinstance(entry, tuple) else (None, entry)
        if isinstance(callback, Checkpoint):
            # Settings may also come from the net, as callbacks__<name>__load_best.
            prefix = f"callbacks__{name or type(callback).__name__}__"
            if vars(net).pop(f"{prefix}load_best", callback.load_best):
                added.append(
                    KeepBest(vars(net).get(f"{prefix}monitor", callback.monitor))
                )
            callback.load_best = False
    return added


def check_starting_weights(net: Any) -> list[str]:
    """Refuse weights that may have seen the certifying rows, or return a caveat."""
    given = list(parts(net))
    if any(isinstance(part, LoadInitState) for part in given):
        raise SetupError(
            "The net has a LoadInitState callback, which loads weights that may have "
            "seen the certifying rows. Remove it, and pass a net that was trained on "
            "other data as initial_estimator."
        )
    modules = [part for part in given if isinstance(part, torch.nn.Module)]
    weights: list[torch.Tensor] = [
        weight for module in modules for weight in module.parameters()
    ]
    shared = _shared_tensors(net)
    weights += [tensor for tensor in shared if tensor.requires_grad]
    if weights and (net.initialized_ or any(w.grad is not None for w in weights)):
        raise SetupError(
            "The net holds a module instance that has been fitted, and its clones "
            "would keep those weights. If they saw any of these rows, the certificate "
            f"would be void. {_REMEDY}"
        )
    caveat = (
        "The net holds a module instance, so training starts from the weights in it. "
        "The certificate holds only if they were never trained on these rows."
    )
    has_frozen_layers = any(isinstance(each, torch.nn.Parameter) for each in shared)
    return [caveat] if weights or has_frozen_layers else []


def _shared_tensors(net: Any) -> list[torch.Tensor]:
    """Return what two modules built for this net have in common, as via a closure."""
    if isinstance(net.module, torch.nn.Module):
        return []
    with global_seeds(0):
        built = [net.module(**net.get_params_for("module")) for _ in range(2)]
    first, second = (
        [
            tensor
            for tensor in (*module.parameters(), *module.buffers())
            if not torch.nn.parameter.is_lazy(tensor) and tensor.numel()
        ]
        for module in built
    )
    places = {tensor.data_ptr() for tensor in first}
    return [tensor for tensor in second if tensor.data_ptr() in places]
