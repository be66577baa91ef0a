"""``Monitor``: an alarm for a certified bound that has stopped holding."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn._monitor import formats, wording
from p2l_sklearn._monitor.claims import bounds_of_model, bounds_of_report
from p2l_sklearn._monitor.models import watched_model
from p2l_sklearn._monitor.subgroups import members
from p2l_sklearn._monitor.watch import Watch
from p2l_sklearn.bounds import Floats
from p2l_sklearn.certificate import CertificateWarning
from p2l_sklearn.report import markup
from p2l_sklearn.report.digest import digest_of_model
from p2l_sklearn.report.metrics.base import RowMetric
from p2l_sklearn.report.report import Report

_Functions = Iterable[Callable[[Any, Any, Any], Any]]


class Monitor:
    """Checks a certificate, or a report's claims, on new labelled rows.

    While the bounds hold, the chance that it **ever** raises its alarm is at most
    ``alpha``, however often it is read. Silence is no proof that they hold.

    Give it a random sample of the rows, not only those that were flagged, with one row
    for each group, and in an order that does not depend on the outcomes.

    Parameters
    ----------
    model : estimator or callable
        Anything that :func:`get_certificate` takes. With ``report``, whatever makes
        the decisions that it certifies: also an export, the classifier from
        :func:`certified_cut_off`, or the function that was given as ``predict``.
    report : Report, default=None
        Watch its claims, and not the certificate. AUC, balanced accuracy, claims at a
        given prevalence and claims that say nothing can't be watched.
    alpha : float, default=0.01
        The chance of any false alarm. It is shared evenly among the claims watched.
    baseline : estimator, default=None
        The report's, if it has a win rate.
    functions : list of callable, default=()
        The functions among the report's ``metrics``.

    Attributes
    ----------
    alarm_ : bool
        Whether a bound has been shown false. It then stays true.
    alarm_row_ : int or None
        The row that raised it, counted from 0 over all batches.
    n_rows_ : int
        The rows so far.
    unwatched_ : dict
        Each claim that is not watched, with the reason.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from p2l_sklearn import Monitor, P2LClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> monitor = Monitor(P2LClassifier(random_state=0).fit(X[::2], y[::2]))
    >>> monitor.update(X[1::2], y[1::2]).alarm_
    False
    >>> monitor.update(X[1::2, ::-1], y[1::2]).alarm_  # The images upside down.
    True
    """

    def __init__(
        self,
        model: Any,
        *,
        report: Report | None = None,
        alpha: float = 0.01,
        baseline: Any = None,
        functions: _Functions = (),
    ) -> None:
        _check_arguments(report, alpha, baseline is not None or bool(functions))
        self.model, self.report, self.alpha = model, report, float(alpha)
        self.baseline, self.functions = baseline, functions
        self._model = watched_model(model, report)
        self._digest = digest_of_model([self._model.digest, baseline])
        if report is None:
            bounds = bounds_of_model(model)
        else:
            bounds = bounds_of_report(report, baseline, functions)
        outputs = self._model.outputs
        obstacles = [(bound, bound.obstacle(outputs)) for bound in bounds]
        self.watches_ = tuple(Watch(bound) for bound, why in obstacles if not why)
        self.unwatched_ = {bound.title: why for bound, why in obstacles if why}
        self.n_rows_ = 0
        if not self.watches_:
            message = f"This monitor can never raise an alarm: {self.unwatched_}."
            warnings.warn(message, CertificateWarning, stacklevel=2)

    @property
    def alarm_(self) -> bool:
        """Whether a bound has been shown false."""
        return self.alarm_row_ is not None

    @property
    def alarm_row_(self) -> int | None:
        """The row that raised the alarm, counted from 0 over all batches."""
        rows = (watch.alarm_row for watch in self.watches_)
        return min((row for row in rows if row is not None), default=None)

    def update(self, X: Any, y: Any = None, *, by: Any = None) -> Self:
        """Take any number of new rows. A batch that is refused changes nothing.

        The result does not depend on how the rows are cut into batches. A row on which
        the model raises counts as wrong, as it does in the certificate. But a first
        batch, or one of 10 rows or more, is refused if the model raises throughout.

        Parameters
        ----------
        X : array-like
            The rows, as the model's ``predict`` takes them.
        y : array-like, default=None
            Their true labels or targets. An outlier detector needs none, and takes
            every row to be normal, so leave known outliers out.
        by : array-like or DataFrame, default=None
            Each row's subgroup, if the report has any.

        Returns
        -------
        self
        """
        rows = self._model.evaluate(X, y, is_first=not self.n_rows_)
        if not (count := len(rows.y)):
            return self
        places = members(by, count, self.report)
        goal, watches = len(self.watches_) / self.alpha, list(self.watches_)
        for metric in dict.fromkeys(watch.bound.metric for watch in watches):
            parts = cast(RowMetric, metric).parts(rows)  # Once for all subgroups.
            for at, watch in enumerate(watches):
                if watch.bound.metric == metric:
                    own = places[watch.bound.subgroup]
                    bad, good = _only(own, parts.bad), _only(own, parts.good)
                    watches[at] = watch.after(self.n_rows_, bad, good, goal)
        self.watches_, self.n_rows_ = tuple(watches), self.n_rows_ + count
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the state and the report, as ``json.dumps`` writes strict JSON."""
        states = [watch.state() for watch in self.watches_]
        facts = (self.alpha, self._digest, self.report, self.n_rows_, states)
        return formats.write(formats.Stored(*facts))

    @classmethod
    def from_dict(
        cls,
        record: Mapping[str, Any],
        model: Any,
        *,
        baseline: Any = None,
        functions: _Functions = (),
    ) -> Self:
        """Go on from a record of :meth:`to_dict`, given what JSON can't hold.

        Raises
        ------
        ValueError
            If the record was changed, or belongs to another model. One function
            can't be told from another.
        """
        stored = formats.read(record)
        monitor = cls(
            model,
            report=stored.report,
            alpha=stored.alpha,
            baseline=baseline,
            functions=functions,
        )
        return monitor._resume(stored)

    def __str__(self) -> str:
        return markup.as_text(self._summary())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return markup.as_html_fragment(self._summary())

    def __getstate__(self) -> dict[str, Any]:
        given = {name: vars(self)[name] for name in ("model", "baseline", "functions")}
        return given | {"record": self.to_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_dict(**state)))

    def _resume(self, stored: formats.Stored) -> Self:
        if (stored.model, len(stored.states)) != (
            self._digest,
            len(self.watches_),
        ):
            raise ValueError(
                "The record belongs to another model, or another baseline. Pass those "
                "that it was made for, or start a new Monitor."
            )
        self.watches_ = tuple(map(Watch.with_state, self.watches_, stored.states))
        self.n_rows_ = stored.n_rows
        return self

    def _summary(self) -> list[markup.Paragraph | markup.Table]:
        return wording.summary(self.watches_, self.unwatched_, self.n_rows_, self.alpha)


def _check_arguments(report: Any, alpha: Any, has_extras: bool) -> None:
    if not (isinstance(alpha, Real) and 1e-100 <= float(alpha) < 1):
        raise ValueError(
            f"alpha={alpha!r} is not valid. Use a number between 0 and 1, such as 0.01 "
            "for a 1% chance of any false alarm."
        )
    if not isinstance(report, Report | None):
        raise ValueError(
            f"report is a {type(report).__name__}. Pass what certified_report or "
            "Report.from_dict returns."
        )
    if report is None and has_extras:
        raise ValueError("baseline and functions are for a report. Pass it as well.")


def _only(places: Positions, values: Floats) -> Floats:
    """Set all other places to zero, since rows outside a subgroup have no parts."""
    kept = np.zeros(len(values))
    kept[places] = values[places]
    return kept
