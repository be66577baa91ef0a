"""Looking inside composite estimators."""

import sys
from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator


def parts(thing: Any) -> Iterator[Any]:
    """Yield an estimator and all that its parameters hold, outside frozen models."""
    if isinstance(thing, list | tuple | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from parts(item)
    elif not isinstance(thing, type):
        yield thing
        if hasattr(thing, "get_params") and not isinstance(thing, FrozenEstimator):
            yield from parts(thing.get_params(deep=False))


def is_net(thing: object) -> bool:
    """Tell whether this is a skorch net, without importing skorch."""
    return "skorch" in sys.modules and isinstance(
        thing, sys.modules["skorch"].NeuralNet
    )
