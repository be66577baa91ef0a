"""Matching a batch's ``by`` with the subgroups of a report."""

from typing import Any

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn.report.names import a_few, matched_by
from p2l_sklearn.report.report import Report
from p2l_sklearn.report.subgroups import read_subgroups


def members(by: Any, count: int, report: Report | None) -> dict[Any, Positions]:
    """Return the rows of each of the report's subgroups. None stands for all rows."""
    everyone: dict[Any, Positions] = {None: np.arange(count)}
    claims = report.claims if report else ()
    names = list(dict.fromkeys(c.subgroup for c in claims if c.subgroup is not None))
    if by is not None and not names:
        raise ValueError("by is given, but no claim is about a subgroup. Leave it out.")
    if not (report and names):
        return everyone
    if by is None:
        raise ValueError(
            f"The report has claims for the subgroups {a_few(names)}. Pass each row's "
            "subgroup as by."
        )
    found = read_subgroups(by, count)
    known = [*names, *(report.context.other_subgroups if report.context else ())]
    spelt = {matched_by(name): name for name in known} | {name: name for name in known}
    own = [spelt.get(name, spelt.get(matched_by(name))) for name in found.names]
    if unknown := [name for name, n in zip(found.names, own, strict=True) if n is None]:
        raise ValueError(
            f"by holds {a_few(unknown)}, but the report's rows had only "
            f"{a_few(known)}. Correct that, or make a new report for these subgroups."
        )
    return everyone | found._replace(names=own).members(names, everyone[None])
