"""Checking ``groups`` and ``seen``, and the rows that an initial model has seen."""

from typing import Any

import numpy as np
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from p2l_sklearn._data.fingerprint import Hashes, row_hashes
from p2l_sklearn._data.rows import is_missing
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.ranking import Mask, Positions
from p2l_sklearn._engine.split import Groups, Rows, Split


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


def rows_known_to(initial: Any, table: Table, hashes: Hashes) -> tuple[Hashes, Hashes]:
    """Return the hashes that one of our models has seen, and this table's to match."""
    X = table.X
    while not hasattr(initial, "_known_rows"):
        if isinstance(initial, FrozenEstimator):
            initial = initial.estimator
        elif hasattr(initial, "best_estimator_"):
            initial = initial.best_estimator_
        elif isinstance(initial, Pipeline) and _ends_in_ours(initial):
            for _, step in initial.steps[:-1]:
                X = X if step in (None, "passthrough") else step.transform(X)
            initial = initial.steps[-1][1]
        else:
            return hashes[:0], hashes
    return initial._known_rows, hashes if X is table.X else row_hashes(X, table.y)


def check_unseen(known: Hashes, hashes: Hashes, split: Split) -> list[str]:
    """Refuse certifying rows that the initial model has seen. Return any caveat.

    Its unpicked rows count as well: they are known to pass.
    """
    if not len(known):
        return []
    rows = split.units.members(split.certifying)
    shared: Positions = np.sort(rows[np.isin(hashes[rows], known)])
    if not len(shared):
        return []
    # Independent rows coincide too, about as often as the known ones do.
    counts = np.unique(known, return_counts=True)[1]
    chance = min(1, (counts[counts > 1].sum() + 1) / len(known))
    found = (
        f"{len(shared)} certifying row(s), the first being row {shared[0]}, equal rows "
        "that initial_estimator was fitted on"
    )
    if len(shared) > binom.isf(1e-6, len(rows), chance) + 5 * len(rows) * chance * (
        1 - chance
    ) / np.sqrt(len(known) * chance):
        raise ValueError(
            f"No certificate holds: {found}. Mark every row that it was fitted on "
            "with fit(X, y, seen=mask), or leave those rows out."
        )
    return [f"{found}. The certificate holds only if they were drawn independently."]


def _ends_in_ours(pipeline: Pipeline) -> bool:
    last = pipeline.steps[-1][1]
    if isinstance(last, Pipeline):
        return _ends_in_ours(last)
    return hasattr(getattr(last, "best_estimator_", last), "_known_rows")
