"""A monitor's running rates, against their bounds."""

from typing import Any, Self

import numpy as np

from p2l_sklearn._monitor.monitor import Monitor
from p2l_sklearn._monitor.totals import checkpoints
from p2l_sklearn._monitor.watch import Watch
from p2l_sklearn._monitor.wording import figure
from p2l_sklearn._plots.base import Display, literal

_MOST_PANELS = 12


class MonitorDisplay(Display):
    """For each claim, its metric on all rows so far, its bound and any alarm.

    The alarm weighs recent rows more than this running figure does, so it can come
    while the figure is still within the bound. A new figure shows at most 12 claims,
    those with an alarm first.

    Parameters
    ----------
    monitor : Monitor

    Attributes
    ----------
    ax_ : matplotlib Axes
        The first panel.
    axes_ : list of matplotlib Axes
        All panels that were drawn.
    figure_ : matplotlib Figure
    """

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    @classmethod
    def from_monitor(cls, monitor: Monitor, *, ax: Any = None) -> Self:
        """Plot a monitor as it stands."""
        return cls(monitor).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels on a new figure, or one on each of the axes given."""
        watches = sorted(self.monitor.watches_, key=lambda w: w.alarm_row is None)
        if not watches:
            raise ValueError("The monitor watches no claim. Print it to see why.")
        count = min(len(watches), _MOST_PANELS)
        self.axes_ = self._new_axes(count) if ax is None else list(np.ravel(ax))
        del self.axes_[len(watches) :]
        self._axes(self.axes_[0])
        for axes, watch in zip(self.axes_, watches, strict=False):
            self._draw(axes, watch)
        self.axes_[-1].set_xlabel("Rows")
        return self

    def _new_axes(self, count: int) -> list[Any]:
        canvas = self._axes(None).figure
        canvas.clear()
        canvas.set_size_inches(7, 1.6 + 1.6 * count)
        return list(canvas.subplots(count, sharex=True, squeeze=False).ravel())

    def _draw(self, ax: Any, watch: Watch) -> None:
        rows, first = np.unique(checkpoints(self.monitor.n_rows_), return_index=True)
        ax.plot(rows, watch.running[first], marker=".", label="All rows so far")
        certified = f"Certified {figure(watch.bound)}"
        ax.axhline(watch.bound.value, color="k", linestyle="--", label=certified)
        if (row := watch.alarm_row) is not None:
            ax.axvline(row, color="C3", label=f"Alarm at row {row}")
        ax.set_title(literal(watch.bound.title), loc="left", fontsize="medium")
        ax.set_xlim(left=0)
        if watch.bound.metric.side == "upper":
            ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        ax.legend(fontsize="small")
