"""Keeping private module paths out of pickles, so that code can move."""

import copyreg
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")


def stored(part: T) -> T:
    """Have pickles name this part of a fitted model by ``p2l_sklearn.stored``."""
    part.__module__ = "p2l_sklearn.stored"
    return part


def pickle_by_public_name(thing: Any) -> None:
    """Have pickles name a public function, or a public class's instances, by name.

    A class keeps its true ``__module__``, as ``inspect.getsource`` needs that.
    """
    if isinstance(thing, type):
        copyreg.pickle(thing, _reduce)
    else:
        thing.__module__ = "p2l_sklearn"


def _reduce(instance: Any) -> tuple[Any, ...]:
    args = instance.args if isinstance(instance, BaseException) else ()
    return new, (type(instance).__name__, *args), instance.__getstate__()


@stored
def new(name: str, *args: Any) -> Any:
    """Return an empty instance of a public class, for pickle to fill."""
    cls = getattr(import_module("p2l_sklearn"), name)
    return cls.__new__(cls, *args)
