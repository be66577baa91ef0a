"""The changes that a net needs to run inside the loop."""

from typing import Any

import torch
from skorch.callbacks import Callback, EarlyStopping

from p2l_sklearn._learners.nets.isolation import isolate
from p2l_sklearn._naming import stored


@stored
class PassOnInterrupt(Callback):
    """Raise the KeyboardInterrupt that ``fit`` swallowed, unless it stopped early."""

    def on_train_begin(self, net: Any, **_: Any) -> None:
        """Note how many epochs are due."""
        self.epochs_left_ = net.max_epochs

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        """Count an epoch that ran to its end."""
        self.epochs_left_ -= 1

    def on_train_end(self, net: Any, **_: Any) -> None:
        """Raise if epochs are missing."""
        stopped_early = any(
            isinstance(callback, EarlyStopping)
            and callback.misses_ >= callback.patience
            for _, callback in net.callbacks_
        )
        if self.epochs_left_ > 0 and not stopped_early:
            raise KeyboardInterrupt


def ready_for_loop(net: Any) -> None:
    """Make a cloned net train on every row, quietly, and stop on Ctrl-C."""
    callbacks = [] if net.callbacks == "disable" else list(net.callbacks or [])
    # Callbacks may need validation scores, but no pick may be withheld for them.
    validates = bool(net.train_split and callbacks)
    net.train_split = validate_on_training_rows if validates else None
    net.callbacks = [*callbacks, *isolate(net, callbacks), PassOnInterrupt()]
    net.verbose = 0
    is_gpu_index = isinstance(net.device, int) and torch.cuda.is_available()
    if is_gpu_index or str(net.device).startswith("cuda"):
        # Its generators must exist before they can be seeded.
        torch.cuda.init()  # type: ignore[no-untyped-call]


@stored
def validate_on_training_rows(dataset: Any, y: Any = None, **_: Any) -> tuple[Any, Any]:
    """Replace ``train_split``, so that no row is withheld from training."""
    return dataset, dataset
