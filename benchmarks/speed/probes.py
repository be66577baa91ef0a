"""Where a fit's time and memory go."""

import signal
import time
import tracemalloc
from collections.abc import Callable
from types import FrameType
from typing import Any

# The calls by which the wrapper hands work to the base, or does the base's own
# arithmetic through its library: kernel values, and a net's optimizer steps.
_BASE_WORK = {
    "decision_function",
    "fit",
    "fit_transform",
    "initialize",
    "pairwise_kernels",
    "predict",
    "predict_proba",
    "step",
    "transform",
}
_DECORATORS_OF_FIT_AND_STEP = {"sklearn.base", "torch.optim.optimizer"}


def time_shares(function: Callable[[], Any]) -> dict[str, float]:
    """Split a call's time among the base, the kernel cache and the rest. Needs Unix."""
    spent = dict.fromkeys(["base", "cache", "own"], 0.0)
    last = time.perf_counter()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        # A signal waits for a long C call to return, so weigh it by the time since.
        # The clock moves on first, as another signal may interrupt this handler.
        before, last = last, time.perf_counter()
        elapsed = last - before
        spent[_whose_work(frame)] += elapsed

    previous = signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 5e-4, 5e-4)
    try:
        function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return {name: part / sum(spent.values()) for name, part in spent.items()}


def peak_bytes(function: Callable[[], Any]) -> int:
    """Return a call's peak allocation. libsvm's and torch's own are not seen."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _whose_work(frame: FrameType | None) -> str:
    """Tell, from the innermost call outward, what is being done at this moment."""
    while frame:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        is_ours = module.startswith(("p2l_sklearn", "benchmarks"))
        is_decorator = name == "wrapper" and module in _DECORATORS_OF_FIT_AND_STEP
        if is_decorator or (not is_ours and name in _BASE_WORK):
            return "base"
        if module.endswith("kernel_cache"):
            return "cache"
        frame = frame.f_back
    return "own"
