"""What a monitor prints."""

import math
from collections.abc import Mapping, Sequence

from p2l_sklearn._monitor.claims import Bound
from p2l_sklearn._monitor.watch import Watch
from p2l_sklearn.report.layout import rounded_against
from p2l_sklearn.report.markup import Paragraph, Table


def summary(
    watches: Sequence[Watch], unwatched: Mapping[str, str], n_rows: int, alpha: float
) -> list[Paragraph | Table]:
    """Give the verdict, a line for each bound, and the bounds that are not watched."""
    table = Table([("claim", "bound", "so far", "alarm"), *map(_line, watches)])
    return [
        Paragraph(_verdict(watches, n_rows, alpha)),
        *[table] * bool(watches),
        *(Paragraph(f"Not watched: {t}, as {why}.") for t, why in unwatched.items()),
    ]


def figure(bound: Bound) -> str:
    """Write a bound with its side."""
    side = bound.metric.side
    return f"{'≥' if side == 'lower' else '≤'} {rounded_against(bound.value, side)}"


def _verdict(watches: Sequence[Watch], n_rows: int, alpha: float) -> str:
    alarms = [watch for watch in watches if watch.wealth.has_won]
    if not alarms:
        return f"No alarm in {n_rows} rows. That is no proof that a bound holds."
    first = min(alarms, key=lambda watch: watch.wealth.n_rows)
    return (
        f"ALARM at row {first.alarm_row} of {n_rows}: the claim {first.bound.title} "
        f"{figure(first.bound)} has been shown false. While the bounds hold, the "
        f"chance of any alarm is at most {alpha:g}."
    )


def _line(watch: Watch) -> tuple[str, ...]:
    seen, row = watch.running[-1], watch.alarm_row
    return (
        watch.bound.title,
        figure(watch.bound),
        "" if math.isnan(seen) else f"{seen:.4g}",
        "no" if row is None else f"at row {row}",
    )
