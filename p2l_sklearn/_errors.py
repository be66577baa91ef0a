"""Errors and warnings that several layers share."""


class CertificateWarning(UserWarning):
    """A fit finished, but certifies little, or not what was asked for."""


class SetupError(ValueError):
    """A mistake that no choice of rows can mend, so the loop never absorbs it."""


# A refit or a row that raises is absorbed by the loop, but for these. A shortage of
# memory depends on the other rows, and a warning is raised only at the user's wish.
NEVER_ABSORBED = (SetupError, MemoryError, Warning)
