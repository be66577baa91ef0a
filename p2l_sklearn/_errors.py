"""Errors and warnings that several layers share."""

import re
from types import TracebackType
from typing import Self

_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|can't allocate memory|bad.alloc|ALLOC_FAILED"
)


class CertificateWarning(UserWarning):
    """A fit finished, but certifies little, or not what was asked for."""


class SetupError(ValueError):
    """A mistake that no choice of rows can mend, so it always ends the fit."""


class Attempt:
    """A block of code that may fail because of the rows that it was given.

    Such an error is kept in ``error`` and not raised, so that the loop can go on.
    """

    error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if isinstance(error, Exception) and not ends_the_fit(error):
            self.error = error
        return self.error is not None


def ends_the_fit(error: Exception) -> bool:
    """Tell whether an error must be raised, whichever rows caused it.

    Running out of memory depends on the other rows in the batch, so it can't be
    blamed on one. A warning is raised only if the user has asked for that.
    """
    return isinstance(error, SetupError | Warning) or is_out_of_memory(error)


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether memory ran out. torch and the boosters raise no MemoryError."""
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or _OUT_OF_MEMORY.search(str(error)) is not None
    )
