"""What a metric is: its row parts, its side, its range and its wording."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from p2l_sklearn._loop.split import Mask
from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.events import Classes, Event

METRICS: dict[str, type["Metric"]] = {}
NOT_STORED = {"stored": False}  # The metadata of a field that JSON can't hold.


class Form(Enum):
    """The shape of a metric's rows, which decides the tool that bounds it."""

    EVENT = auto()  # Each row is bad or good.
    TWO_EVENTS = auto()  # Each row is bad, good or neither.
    MEAN = auto()  # The bad part lies in [0, 1], and the good part is the rest.
    PAIRS = auto()  # Pairs of rows are bad or good.
    NESTED = auto()  # A family of events, each within the next.


class Parts(NamedTuple):
    """Each row's bad and good part, and the largest bad part that any model gives it.

    ``worst`` must not depend on the model.
    """

    bad: Floats
    good: Floats
    worst: Floats

    @classmethod
    def of(cls, bad: Any, good: Any = None, worst: Any = 1.0) -> Self:
        """Take masks or numbers. By default the good part is 1 less the bad."""
        bad = np.asarray(bad, dtype=float)
        good = 1 - bad if good is None else np.asarray(good, dtype=float)
        return cls(bad, good, np.broadcast_to(np.asarray(worst, float), bad.shape))

    def with_worst(self, picks: Mask) -> Self:
        """Count these rows at their worst, and with no good part."""
        bad, good = np.where(picks, self.worst, self.bad), np.where(picks, 0, self.good)
        return type(self)(bad, good, self.worst)


class InClass(NamedTuple):
    """The events that bound a metric's two parts within some classes.

    None stands for a part that those rows can't have. One event may serve for both.
    """

    bad: Event | None
    not_good: Event | None


class Request(NamedTuple):
    """What the metrics of a report are made from. It is fixed in advance."""

    arguments: Mapping[str, Any]  # Those that the user gave.
    labels: tuple[Any, ...]  # The classes to report.
    classes: tuple[Any, ...]  # Those of the pretraining rows, and any that are named.
    target_class: Any
    failure: str
    has_one_class: bool  # Whether the classes exclude one another.


@dataclass(frozen=True, kw_only=True)
class Metric(ABC):
    """One claim's quantity. Its fields are plain data, which the claim stores."""

    name: ClassVar[str]
    form: ClassVar[Form]
    reads: ClassVar[Output]
    needs_one_class: ClassVar[bool] = False  # And so is not for several labels.
    side: ClassVar[str] = "upper"
    arguments: ClassVar[tuple[str, ...]] = ()  # Of certified_report, that it uses.
    axis: ClassVar[str] = "rate"  # Metrics with the same one are plotted together.
    owed: ClassVar[tuple[str, ...]] = ()  # What the user must see to, as sentences.

    label: Any = None

    def __init_subclass__(cls) -> None:
        if isinstance(name := vars(cls).get("name"), str):
            METRICS[name] = cls

    @classmethod
    def requested(cls, request: Request) -> list[Self]:
        """Check the arguments, and return one metric for each claim."""
        labels = request.labels if "labels" in cls.arguments else [None]
        return [cls(label=label) for label in labels]

    @classmethod
    def missing_from(cls, outputs: frozenset[Output]) -> Output | None:
        """Return what the metric needs, and a model with these outputs lacks."""
        needed = [cls.reads, *[Output.ONE_CLASS] * cls.needs_one_class]
        return next((output for output in needed if output not in outputs), None)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that rebuild the metric, besides a claim's label and quantile."""
        stored = (f.name for f in fields(self) if f.metadata != NOT_STORED)
        return {n: getattr(self, n) for n in stored if n not in ("label", "quantile")}

    @property
    def event(self) -> Event:
        """The key of what is bounded. Equal keys must mean equal row parts."""
        return Event(self.name, () if self.label is None else (self.label,))

    @property
    def largest(self) -> float:
        """The top of its range, which starts at 0."""
        return 1.0

    @property
    def title(self) -> str:
        """Its name in a table."""
        return self.name

    @property
    @abstractmethod
    def wording(self) -> str:
        """What it measures, as the subject of a sentence."""

    def check_classes(self, classes: Collection[Any]) -> None:
        """Raise if it does not suit the classes of the model and all its rows."""
        return

    def from_share(self, share: float) -> float:
        """Return the metric where E[bad] / (E[bad] + E[good]) is this share."""
        return 1 - share if self.side == "lower" else share * self.largest

    def to_share(self, value: float) -> float:
        """Undo :meth:`from_share`."""
        return 1 - value if self.side == "lower" else value / self.largest

    def class_shares(
        self, prevalence: Mapping[Any, float] | None
    ) -> Mapping[Any, float] | None:
        """Return the shares at which classes are mixed, if not those of the rows."""
        return prevalence if "prevalence" in self.arguments else None

    def mixed_with(self, target: Any) -> Classes | None:
        """Return the other classes that it pools with this one, or None."""
        is_one_class = self.event.classes.only is not None
        return None if is_one_class else Classes(without=(target,))

    def within(self, classes: Classes) -> InClass:
        """Return the events that bound its parts within these classes."""
        event = self.event
        if self.form is not Form.TWO_EVENTS:
            return InClass(event, event)
        about = (event.kind, *event.about)
        return InClass(Event("bad for", about), Event("not good for", about))

    def largest_bad(self, classes: Classes) -> float:
        """Return the largest bad part that a row of these classes can have."""
        return 1.0


@dataclass(frozen=True, kw_only=True)
class RowMetric(Metric):
    """A monotone function of E[bad] / E[good], for parts that each row has."""

    @abstractmethod
    def parts(self, rows: Evaluation) -> Parts:
        """Return the parts of every row. Both are 0 where a row does not count."""


def checked_max_loss(request: Request, name: str) -> float:
    """Return the value at which a mean's terms are cut."""
    limit = request.arguments.get("max_loss")
    if isinstance(limit, bool) or not (
        isinstance(limit, Real) and 0 < float(limit) < math.inf
    ):
        raise ValueError(
            f"{name} needs a finite max_loss above 0, not {limit!r}: no sample bounds "
            "the mean of an unbounded loss. Fix it before you look at the rows."
        )
    return float(limit)


def cut_to(values: Floats, largest: float) -> Parts:
    """Return the parts of a mean of values cut to [0, largest]. NaN is the largest."""
    return Parts.of(np.where(np.isnan(values), 1, values.clip(0, largest) / largest))
