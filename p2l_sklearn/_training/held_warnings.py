"""Holding back the warnings of one fit, while other threads go on as usual.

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

Held = list[tuple[Any, ...]]  # The arguments of showwarning.

_held: ContextVar[Held | None] = ContextVar("held", default=None)
_lock = threading.Lock()
_holders: list[Held] = []


class _Interceptor:
    """Takes the place of ``warnings.showwarning`` while any thread holds warnings."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(self, *arguments: Any) -> None:
        if (held := _held.get()) is None:
            self.show(*arguments)
        else:
            held.append(arguments)


@contextmanager
def holding_warnings() -> Iterator[Held]:
    """Collect this thread's warnings that pass the user's filters, unshown."""
    held: Held = []
    with _lock:
        _holders.append(held)
        if not isinstance(warnings.showwarning, _Interceptor):
            warnings.showwarning = _Interceptor(warnings.showwarning)  # type: ignore[assignment]
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)
        with _lock:
            _holders.pop()
            if not _holders and isinstance(warnings.showwarning, _Interceptor):
                warnings.showwarning = warnings.showwarning.show


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Hold back the warnings, then show one of each."""
    held: Held = []
    try:
        with holding_warnings() as held:
            yield
    finally:
        # Counts and losses in the text differ from round to round.
        firsts: dict[tuple[type, str], tuple[Any, ...]] = {}
        for item in held:
            text = re.sub(r"[-+.\d]+(e[-+]\d+)?", "", str(item[0]))
            firsts.setdefault((item[1], text), item)
        for item in firsts.values():
            warnings.showwarning(*item)
