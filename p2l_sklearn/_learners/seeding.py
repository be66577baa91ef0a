"""Making a base estimator's fit depend on the seed and its training list alone."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import library
from p2l_sklearn._learners.parts import parts

# These draw from their own random_state, never from a global generator.
_SELF_SEEDED = {"sklearn", "xgboost", "lightgbm"}
_GLOBALS_IN_USE = threading.RLock()


def derive(seed: int, *purpose: int) -> int:
    """Return a seed of its own for one purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=purpose)
    return int(sequence.generate_state(1)[0] >> 1)


def needs_global_seeds(*estimators: Any) -> bool:
    """Tell whether any part may draw from NumPy's, Python's or torch's generator."""
    return any(
        hasattr(part, "fit") and library(part) not in _SELF_SEEDED
        for part in parts(estimators)
    )


@contextmanager
def global_seeds(seed: int) -> Iterator[None]:
    """Seed the global generators for a while, then put them back as they were."""
    with _GLOBALS_IN_USE, ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            generators = [torch.default_generator]
            if torch.cuda.is_initialized():
                generators += torch.cuda.default_generators
            for generator in generators:
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
