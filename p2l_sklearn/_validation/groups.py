"""Checking ``groups`` and ``seen``."""

from typing import Any

import numpy as np

from p2l_sklearn._data.rows import is_missing
from p2l_sklearn._engine.ranking import Mask
from p2l_sklearn._engine.split import Groups, Rows


def per_row_names(name: str, values: Any, count: int) -> Any:
    """Return one name for each row as an array, or say what is wrong with them."""
    names = np.asarray(values, dtype=object if isinstance(values, list) else None)
    names = names[:, 0] if names.shape[1:] == (1,) else names
    if names.shape != (count,):
        raise ValueError(
            f"{name} has shape {names.shape}, but X has {count} rows. Pass one value "
            "for each row. Join several columns into one first."
        )
    if names.dtype.kind in "OfmM":
        missing = [row for row, value in enumerate(names.tolist()) if is_missing(value)]
        if missing:
            raise ValueError(
                f"{name} is missing for {len(missing)} row(s), the first being row "
                f"{missing[0]}. Give each a value, such as 'unknown'."
            )
    if names.dtype == object and len({isinstance(v, str) for v in names}) > 1:
        raise ValueError(f"{name} mixes strings with other values. Use one type.")
    return names


def check_units(groups: Any, count: int, shuffle: bool) -> Rows:
    """Return the units that were drawn independently."""
    if groups is None:
        return Rows(count)
    if not shuffle:
        raise ValueError(
            "shuffle=False can't go with groups: large groups come first even among "
            "shuffled rows, so the certifying groups would be no random sample. "
            "Use shuffle=True."
        )
    # Coded by first appearance, so that renaming the groups changes nothing.
    codes: dict[Any, int] = {}
    names = per_row_names("groups", groups, count).tolist()
    return Groups(np.array([codes.setdefault(name, len(codes)) for name in names]))


def check_seen(seen: Any, units: Rows, count: int) -> Mask | None:
    """Return the mask of the rows that must pretrain."""
    if seen is None:
        return None
    marks = per_row_names("seen", seen, count)
    if not np.isin(marks, [0, 1]).all():
        raise ValueError(
            "seen must be a mask, with True for each row that was looked at. "
            "For positions, pass np.isin(np.arange(len(y)), positions)."
        )
    mask: Mask = marks.astype(bool)
    scored = units.scored_rows(np.random.default_rng(0))
    rows = units.members(scored)
    if len(split := rows[mask[rows] != np.repeat(mask[scored], units.sizes(scored))]):
        raise ValueError(
            f"seen marks only some rows of the group that holds row {split[0]}, and "
            "the others would then certify a model that knows them. Mark whole groups: "
            "np.isin(groups, groups[seen])."
        )
    return mask
