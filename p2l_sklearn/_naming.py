"""Keeping private paths out of pickles."""

from typing import TypeVar

T = TypeVar("T")


def stored(part: T) -> T:
    """Have pickles name this part of a fitted model by ``p2l_sklearn.stored``."""
    part.__module__ = "p2l_sklearn.stored"
    return part
