"""The keys by which claims share an event, and so its share of δ."""

from typing import Any, NamedTuple

from p2l_sklearn.report.names import quoted


class Classes(NamedTuple):
    """A set of classes: one alone, or all but some. By default, all."""

    only: Any = None
    without: tuple[Any, ...] = ()

    def includes(self, label: Any) -> bool:
        """Tell whether a class is in the set."""
        return label not in self.without and self.only in (None, label)

    def __str__(self) -> str:
        if self.only is not None:
            return f"class {quoted(self.only)}"
        others = " or ".join(map(quoted, self.without))
        return f"not class {others}" if others else ""


class Event(NamedTuple):
    """One quantity that is bounded, and the rows within which it is."""

    kind: str
    about: tuple[Any, ...] = ()  # What tells it from others of its kind: a class, say.
    classes: Classes = Classes()
    subgroup: Any = None

    def __str__(self) -> str:
        about = (str(a) if isinstance(a, Classes) else quoted(a) for a in self.about)
        what = " ".join([self.kind, *about])
        subgroup = "" if self.subgroup is None else f"subgroup {quoted(self.subgroup)}"
        within = ", ".join(filter(None, [subgroup, str(self.classes)]))
        return f"{what} | {within}" if within else what


FAILS = Event("fails")
MISSED = Event("missed")  # Within one class: predict gives another.


def predicted_as(label: Any) -> Event:
    """Return the event that ``predict`` gives this class."""
    return Event("predicted", (label,))
