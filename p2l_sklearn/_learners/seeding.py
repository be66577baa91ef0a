"""Making a base estimator's fit depend on the seed and its training list alone."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_GLOBALS_IN_USE = threading.RLock()


def draw_seed(random_state: Any) -> int:
    """Turn ``random_state`` into an integer, without NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(random_state)


def derive(seed: int, *purpose: int) -> int:
    """Return a seed of its own for one purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=purpose)
    return int(sequence.generate_state(1)[0] >> 1)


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
            if torch.backends.mps.is_available():  # Apple's GPU.
                restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
                torch.mps.manual_seed(seed)
        yield
