"""Hearing the warnings of one fit, while other threads go on as usual.

``warnings.catch_warnings`` swaps process-wide state, and two overlapping uses leave
it swapped for good. This changes no filter, and passes on all that isn't its own.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Heard = list[tuple[Any, ...]]  # The arguments of showwarning.

_heard: ContextVar[Heard | None] = ContextVar("heard", default=None)
_lock = threading.Lock()
_listeners: list[Heard] = []


class _Relay:
    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(self, *arguments: Any) -> None:
        if (heard := _heard.get()) is None:
            self.show(*arguments)
        else:
            heard.append(arguments)


@contextmanager
def holding_warnings() -> Iterator[Heard]:
    """Collect this thread's warnings that pass the user's filters, unshown."""
    heard: Heard = []
    with _lock:
        _listeners.append(heard)
        if not isinstance(warnings.showwarning, _Relay):
            warnings.showwarning = _Relay(warnings.showwarning)  # type: ignore[assignment]
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
        with _lock:
            _listeners.pop()
            if not _listeners and isinstance(warnings.showwarning, _Relay):
                warnings.showwarning = warnings.showwarning.show


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Hold back the warnings, then show one of each."""
    heard: Heard = []
    try:
        with holding_warnings() as heard:
            yield
    finally:
        # Counts and losses in the text differ from round to round.
        firsts: dict[tuple[type, str], tuple[Any, ...]] = {}
        for item in heard:
            text = re.sub(r"[-+.\d]+(e[-+]\d+)?", "", str(item[0]))
            firsts.setdefault((item[1], text), item)
        for item in firsts.values():
            warnings.showwarning(*item)
