"""The table of metrics. A new metric is one more row of it.

A metric gives each row a bad part in [0, 1] and a good part, and is a monotone function
of E[bad] / E[good]. docs/theory.md has the proof, under "The bet".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from p2l_sklearn._arrays import Floats
from p2l_sklearn.report.names import a_few, as_list, plain, quoted
from p2l_sklearn.report.rows import CertifyingRows, Evaluation, Output

Variants = list[dict[str, Any]]  # The settings of each claim, for one label.
# Each row's bad part. Then, unless they are 1 - bad and 1, its good part and the
# largest bad part that *any* model could give it.
Parts = tuple[Any, ...]


class Classes(NamedTuple):
    """A set of classes: one alone, or all but some. By default, all."""

    only: Any = None
    without: tuple[Any, ...] = ()

    def includes(self, label: Any) -> bool:
        return label not in self.without and self.only in (None, label)

    def __str__(self) -> str:
        if self.only is not None:
            return f"class {quoted(self.only)}"
        others = " or ".join(map(quoted, self.without))
        return f"not class {others}" if others else ""


class Event(NamedTuple):
    """What is bounded, and within which rows. Equal events have one share of δ."""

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


MISSED = Event("missed")  # Within one class: predict gives another.
# The events that bound a metric's bad part, and the lack of its good part, within some
# classes. None stands for a part that those rows can't have.
InClass = tuple[Event | None, Event | None]


class Form(Enum):
    """The shape of a metric's rows, which decides the tool that bounds it."""

    EVENT = auto()  # Each row is bad or good.
    TWO_EVENTS = auto()  # Each row is bad, good or neither.
    MEAN = auto()  # The bad part lies in [0, 1], and the good part is the rest.
    PAIRS = auto()  # Pairs of rows are bad or good.
    NESTED = auto()  # A family of events, each within the next.


class Request(NamedTuple):
    """What metrics are made from. The certifying rows may only make them raise."""

    arguments: Any  # Those that the user gave.
    labels: tuple[Any, ...]  # The classes to report.
    rows: CertifyingRows


@dataclass(frozen=True)
class Metric:
    """A row of the table or, with its last three fields set, one claim's quantity."""

    name: str
    words: Any  # The subject of a sentence: a template, or a function of the metric.
    row_parts: Callable[[Any, Evaluation], Parts] | None = None
    form: Form = Form.EVENT
    reads: Output = Output.DECISIONS
    side: str = "upper"
    arguments: tuple[str, ...] = ("prevalence",)  # Of certified_report, that it uses.
    variants: Callable[[Request], Variants] = lambda _: [{}]  # It checks them too.
    key: Callable[[Any], Event] | None = None  # Equal keys must mean equal row parts.
    # Its events within the label's own class (True), or within classes without it.
    in_class: Callable[[Any, bool], InClass] | None = None
    heading: str = "{name}"  # A template, for a table.
    axis: str = "rate"  # Metrics with the same one are plotted together.
    needs_one_class: bool = False  # And so is not for several labels.
    needs_y: bool = True
    owed: str | None = None  # What the user must see to, as a sentence.

    label: Any = None
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # Plain data.
    given: Any = field(default=None, compare=False)  # What JSON can't hold.

    def having(self, label: Any = None, given: Any = None, **settings: Any) -> Self:
        side, costs = settings.get("side", self.side), settings.get("costs")
        is_event = costs is not None and all(cost in (0, 1) for *_, cost in costs)
        own = replace(self, side=side, form=Form.EVENT if is_event else self.form)
        return replace(own, label=label, given=given, settings=settings)

    def requested(self, request: Request) -> list[Self]:
        """Check the arguments, and return one metric for each claim."""
        labels = request.labels if "labels" in self.arguments else [None]
        if not labels:
            raise ValueError("No pretraining rows give the labels. Pass labels.")
        variants = self.variants(request)
        labels = [None] if "label" in variants[0] else labels
        return [self.having(**{"label": c} | each) for c in labels for each in variants]

    def missing_from(self, outputs: set[Output]) -> Output | None:
        """Return what the metric needs, and a model with these outputs lacks."""
        needed = [self.reads, *[Output.ONE_CLASS] * self.needs_one_class]
        return next((output for output in needed if output not in outputs), None)

    def parts(self, rows: Evaluation) -> tuple[Floats, Floats, Any]:
        """Return all three parts. A row that does not count has no bad or good one."""
        assert self.row_parts is not None
        bad, *rest = (np.asarray(part, float) for part in self.row_parts(self, rows))
        return bad, rest[0] if rest else 1 - bad, rest[1] if rest[1:] else 1.0

    @property
    def about(self) -> tuple[Any, ...]:
        return tuple(x for x in (self.label, self.settings.get("bin")) if x is not None)

    @property
    def event(self) -> Event:
        return self.key(self) if self.key else Event(self.name, self.about)

    def within(self, classes: Classes) -> InClass:
        """Return the events that bound its parts within these classes."""
        is_own, event = classes.only == self.label, self.event
        if self.in_class and (is_own or not classes.includes(self.label)):
            return self.in_class(self, is_own)
        if self.form is not Form.TWO_EVENTS:
            return event, event
        about = (event.kind, *event.about)
        return Event("bad for", about), Event("not good for", about)

    def largest(self, classes: Classes | None = None) -> float:
        """Return the top of its range, which starts at 0, for rows of these classes."""
        costs = self.settings.get("costs", ())
        listed = [c for truth, _, c in costs if not classes or classes.includes(truth)]
        top = self.settings.get("max_loss", math.inf if self.form is Form.NESTED else 1)
        return float(max([top, *listed]))

    def from_share(self, share: float) -> float:
        """Return the metric where E[bad] / (E[bad] + E[good]) is this share."""
        if self.name == "f1":  # It is 2 / (2 + odds), a map that is its own inverse.
            return 2 * (1 - share) / (2 - share)
        return 1 - share if self.side == "lower" else share * self.largest()

    def to_share(self, value: float) -> float:
        is_lower = self.side == "lower"
        return self.from_share(value) if is_lower else value / self.largest()

    def text(self, template: Any) -> str:
        """Fill in its ``words`` or its ``heading``."""
        fields = {"name": self.name, "label": quoted(self.label), "max_loss": 1}
        low, high = self.settings.get("bin", (0, 1))
        fields["interval"] = f"{'[' if low == 0 else '('}{low:g}, {high:g}]"
        text = template(self) if callable(template) else None
        return str(text or template.format(**fields | self.settings))


def failure_of(label: Any) -> Event:
    """Return the event that a fit's certificate is about, given its target class."""
    return Event("fails") if label is None else MISSED._replace(classes=Classes(label))


def _of_label(parts: Callable[[Any, Any], Parts]) -> Callable[..., Parts]:
    """Take parts from the rows that have the label, and those predicted as it."""
    return lambda m, rows: parts(rows.is_class(m.label), rows.predicts(m.label))


def _selective_risk(metric: Metric, rows: Evaluation) -> Parts:
    """The rows answered depend on the model, so they are no subgroup."""
    is_right = rows.are_right(*rows.single_classes)
    return rows.single_classes[1] & ~is_right, is_right


def _brier(metric: Metric, rows: Evaluation) -> Parts:
    if rows.has_several:
        return _cut(((rows.scores - rows.y) ** 2).mean(axis=1), 1)
    own = sum(rows.score(label) * rows.is_class(label) for label in rows.labels)
    return _cut((np.einsum("ij,ij->i", rows.scores, rows.scores) + 1) / 2 - own, 1)


def _calibration(metric: Metric, rows: Evaluation) -> Parts:
    """A bin depends on the model, so a pick can be bad in every bin."""
    low, high = metric.settings["bin"]
    chances = rows.score(metric.label).clip(0, 1)  # Rounding can leave them outside.
    in_bin = ((chances > low) | (chances == low) & (low == 0)) & (chances <= high)
    is_against = rows.is_class(metric.label) == (metric.side == "upper")
    return in_bin & is_against, in_bin & ~is_against, is_against


def _cost(metric: Metric, rows: Evaluation) -> Parts:
    costs, worst = 1.0 * ~rows.is_right, np.ones(len(rows.y))
    for truth, predicted, cost in metric.settings["costs"]:
        costs[rows.is_class(truth) & rows.predicts(predicted)] = cost
        worst[rows.is_class(truth)] = metric.largest(Classes(truth))
    bad = np.where(rows.predictions[1], costs, worst) / metric.largest()
    return bad, 1 - bad, worst / metric.largest()


def _win_rate(metric: Metric, rows: Evaluation) -> Parts:
    said, is_given = rows.predictions_of("baseline", metric.given.predict)
    # Where the baseline raises, it gets the benefit of the doubt.
    theirs, ours = rows.are_right(said, is_given) | ~is_given, rows.is_right
    return theirs & ~ours, ours & ~theirs, theirs


def _cut(values: Floats, largest: float) -> Parts:
    return (np.where(np.isnan(values), 1, values.clip(0, largest) / largest),)


def _all_labels(request: Request) -> Variants:
    arguments, labels, rows = request
    labels = labels if "labels" in arguments else rows.known_classes
    if len(labels) < 2:
        raise ValueError(
            "balanced_accuracy needs two or more labels, and there is only "
            f"{a_few(labels)}. For one class, ask for its recall."
        )
    return [{"label": None, "labels": labels}]


def _pair(request: Request) -> Variants:
    """Two classes have one AUC: that of the second against the first."""
    arguments, labels, rows = request
    named = [*labels, *map(plain, dict(arguments.get("prevalence", {})))]
    classes = tuple(dict.fromkeys([*rows.known_classes, *named]))
    is_pair = len(classes) == 2 and not rows.has_several
    if is_pair and len(rows.labels) > 2:  # It would be no class's against the rest.
        raise ValueError(
            f"roc_auc knows only of {a_few(classes)} from the pretraining rows, but "
            f"the classes are {a_few(rows.labels)}. Name them all in labels."
        )
    if not is_pair and "prevalence" in arguments:
        raise ValueError(
            f"roc_auc can't go with prevalence for {len(classes)} classes, as it "
            "takes the mix of the other classes as it is. Use another report."
        )
    return [{"label": labels[-1], "pair": classes} if is_pair else {"pair": None}]


def _bins(request: Request) -> Variants:
    edges = as_list(bins := request.arguments.get("bins"))
    if isinstance(bins, Integral) and not isinstance(bins, bool) and int(bins) >= 1:
        edges = [step / int(bins) for step in range(int(bins) + 1)]
    are_chances = all(isinstance(e, Real) and 0 <= float(e) <= 1 for e in edges)
    if not (are_chances and len(edges) > 1 and all(a < b for a, b in pairwise(edges))):
        raise ValueError(
            f"calibration needs bins, and bins={bins!r} is not valid. Give rising "
            "edges within [0, 1], such as [0, 0.1, 0.5, 1], or a number of equal bins. "
            "Fix them before you look at the rows."
        )
    return [{"bin": ends} | s for ends in pairwise(map(float, edges)) for s in _SIDES]


def _costs(request: Request) -> Variants:
    given, classes, costs = request.arguments.get("costs"), request.rows.labels, []
    if not hasattr(given, "items") or any(np.shape(pair) != (2,) for pair in given):
        raise ValueError(
            f"cost needs costs, and costs={given!r} is not valid. Use a dict such "
            "as {('sick', 'well'): 10}, whose keys are (truth, predicted)."
        )
    for pair, cost in given.items():
        if not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
            raise ValueError(
                f"costs gives {pair!r} the cost {cost!r}. Use finite numbers of 0 "
                "or more: for a gain, add the same amount to every cost."
            )
        # A misspelt class would leave its mistakes at a cost of 1.
        if unknown := [label for label in plain(pair) if label not in classes]:
            raise ValueError(
                f"The costs name {a_few(unknown)}, but the classes are "
                f"{a_few(classes)}. Correct that, or leave it out."
            )
        costs.append((*plain(pair), float(cost)))
    return [{"costs": tuple(costs)}]


def _baseline(request: Request) -> Variants:
    if not hasattr(baseline := request.arguments.get("baseline"), "predict"):
        raise ValueError(
            f"win_rate needs a baseline, and baseline={baseline!r} has no predict. "
            "Pass a fitted model that never saw the certifying rows."
        )
    return [{"baseline_name": type(baseline).__name__, "given": baseline}]


def _quantiles(request: Request) -> Variants:
    if request.rows.target is not None:
        raise ValueError(
            "The metric 'loss_quantile' mixes classes in a way that a fit with "
            "target_class can't certify. Ask for 'mean_loss' instead."
        )
    values = as_list(given := request.arguments.get("quantiles", (0.5, 0.9)))
    if not (values and all(isinstance(q, Real) and 0 < float(q) < 1 for q in values)):
        rule = "must lie strictly between 0 and 1, such as [0.5, 0.9]"
        raise ValueError(f"quantiles={given!r} {rule}.")
    return [{"quantile": q} for q in dict.fromkeys(map(float, values))]


def _max_loss(name: str, function: Any, request: Request) -> Variants:
    limit = request.arguments.get("max_loss")
    is_number = isinstance(limit, Real) and not isinstance(limit, bool)
    if not (is_number and 0 < limit < math.inf):
        raise ValueError(
            f"{name} needs a finite max_loss above 0, not {limit!r}: no sample bounds "
            "the mean of an unbounded loss. Fix it before you look at the rows."
        )
    return [{"max_loss": float(limit), "given": function}]


def _predicted(metric: Metric, is_so: bool = True) -> Event:
    return Event("predicted" if is_so else "not predicted", (metric.label,))


def _ranked_below(metric: Metric) -> Event:
    """Its classes are those that the positive one is set against."""
    if pair := metric.settings.get("pair"):
        return Event("ranked below", (pair[1],), Classes(pair[0]))
    return Event("ranked below", (metric.label,), Classes(without=(metric.label,)))


def _bin_in_class(metric: Metric, is_own: bool) -> InClass:
    """Rows on one side of the class are all against the claim, or all for it."""
    if is_own == (metric.side == "upper"):
        return Event("in bin", metric.about), None
    return None, Event("outside bin", metric.about)


def _risk_in_words(metric: Metric) -> str:
    row = "row" if metric.label is None else f"row of class {quoted(metric.label)}"
    failure = metric.settings.get("failure", "fails")
    return f"the chance that a {row} {failure} (the risk)"


def _balance_in_words(metric: Metric) -> str:
    labels = a_few(metric.settings.get("labels", ()))
    classes = f"classes {labels}" if labels else "the classes"
    return f"the mean recall over {classes} (the balanced accuracy)"


def _auc_in_words(metric: Metric) -> str:
    pair = metric.settings.get("pair")
    other = quoted(pair[metric.label == pair[0]]) if pair else "the rest"
    return f"the ROC AUC of class {quoted(metric.label)} against {other}"


def _cost_in_words(metric: Metric) -> str:
    costs = [(c, quoted(a), quoted(b)) for a, b, c in metric.settings["costs"]]
    listed = "".join("{:g} for {} predicted as {}, ".format(*each) for each in costs)
    rest = "and 1 for any other mistake" if listed else "1 for each mistake"
    return f"the mean cost, at {listed}{rest},"


_SIDES = [{"side": "lower"}, {"side": "upper"}]
_recall = _of_label(lambda has, says: (has & ~says, has & says, has))
_by_class = partial(Metric, side="lower", arguments=("labels", "prevalence"))
_TABLE = [
    Metric(
        "risk",
        _risk_in_words,
        lambda m, rows: (rows.fails,) if m.label is None else _recall(m, rows),
        reads=Output.FAILURES,
        arguments=(),
        variants=lambda r: [{"label": r.rows.target, "failure": r.rows.failure}],
        key=lambda m: failure_of(m.label),
    ),
    _by_class(
        "recall",
        "the share of class {label} that is predicted as such (its recall)",
        _recall,
        arguments=("labels",),
        key=lambda m: failure_of(m.label),
    ),
    _by_class(
        "precision",
        "the share of the predictions of {label} that are right (its precision)",
        _of_label(lambda has, says: (says & ~has, says & has, ~has)),
        Form.TWO_EVENTS,
        in_class=lambda m, is_own: (None, MISSED) if is_own else (_predicted(m), None),
    ),
    _by_class(
        "f1",
        "the F1 score of class {label}",
        _of_label(lambda has, says: (says != has, says & has)),
        Form.TWO_EVENTS,
        in_class=lambda m, own: (MISSED, MISSED) if own else (_predicted(m), None),
    ),
    _by_class(
        "balanced_accuracy",
        _balance_in_words,
        lambda _, rows: (~rows.is_right,),
        arguments=("labels",),
        variants=_all_labels,
        key=lambda _: MISSED,
        needs_one_class=True,
    ),
    _by_class(
        "selection_rate",
        "the share of rows that are predicted as {label} (the selection rate)",
        lambda m, rows: (rows.predicts(m.label) == (m.side == "upper"),),
        variants=lambda _: _SIDES,
        key=lambda m: _predicted(m, m.side == "upper"),
        needs_y=False,
    ),
    Metric(
        "abstention",
        "the chance that predict_set is not one class (the abstention rate)",
        lambda _, rows: (~rows.single_classes[1],),
        reads=Output.SETS,
    ),
    Metric(
        "selective_risk",
        "the error rate where predict_set is one class (the selective risk)",
        _selective_risk,
        Form.TWO_EVENTS,
        Output.SETS,
    ),
    _by_class(
        "roc_auc",
        _auc_in_words,
        form=Form.PAIRS,
        reads=Output.SCORES,
        variants=_pair,
        key=_ranked_below,
    ),
    Metric("brier", "the Brier score", _brier, Form.MEAN, Output.PROBABILITIES),
    Metric(
        "calibration",
        "the true rate of class {label}, among the rows whose predicted probability "
        "of it is in {interval},",
        _calibration,
        Form.TWO_EVENTS,
        Output.PROBABILITIES,
        arguments=("labels", "bins", "prevalence"),
        variants=_bins,
        key=lambda m: Event(f"rate in bin, {m.side} side,", m.about),
        in_class=_bin_in_class,
        heading="{name} {interval}",
    ),
    Metric(
        "cost",
        _cost_in_words,
        _cost,
        Form.MEAN,
        arguments=("costs", "prevalence"),
        variants=_costs,
        axis="cost",
        needs_one_class=True,
    ),
    Metric(
        "win_rate",
        "the model's share of the rows on which just one of it and the baseline "
        "{baseline_name} is right (its win rate)",
        _win_rate,
        Form.TWO_EVENTS,
        side="lower",
        arguments=("baseline", "prevalence"),
        variants=_baseline,
        owed="The baseline never saw the certifying rows.",
    ),
    Metric(
        "loss_quantile",
        "the {quantile:g} quantile of the loss",
        form=Form.NESTED,
        reads=Output.LOSSES,
        arguments=("quantiles",),
        variants=_quantiles,
        key=lambda _: Event("loss above value"),  # One family, for all quantiles.
        heading="{name} {quantile:g}",
        axis="loss",
    ),
    Metric(
        "mean_loss",
        "the mean of the loss, cut to [0, {max_loss:g}],",
        lambda m, rows: _cut(rows.losses, m.largest()),
        Form.MEAN,
        Output.LOSSES,
        arguments=("max_loss", "prevalence"),
        variants=partial(_max_loss, "mean_loss", None),
        heading="{name} up to {max_loss:g}",
        axis="loss",
    ),
]
METRICS = {metric.name: metric for metric in _TABLE}
_OWN_FUNCTION = replace(
    METRICS["mean_loss"],
    words="the mean of the function {name}, cut to [0, {max_loss:g}],",
    row_parts=lambda m, rows: _cut(rows.values_of(m.name, m.given), m.largest()),
    reads=Output.ANYTHING,
    key=lambda m: Event("mean of", (m.name,)),  # Apart from every built-in event.
    axis="value",
    owed="No certifying row shaped a function of the author's own, not even a pick, "
    "and it gives each row a value from that row alone.",
)


def mean_of(function: Any) -> Metric:
    """Return the metric for a function of the user's own, or for just its name."""
    named = getattr(function, "func", function)  # A partial has no name of its own.
    name = getattr(function, "__name__", getattr(named, "__name__", None))
    name = function if isinstance(function, str) else name or type(function).__name__
    variants = partial(_max_loss, f"The function {name}", function)
    return replace(_OWN_FUNCTION, name=name, variants=variants, given=function)
