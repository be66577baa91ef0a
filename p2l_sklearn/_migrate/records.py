"""Certificates, reports and monitors of earlier releases. Each keeps its bounds.

Report JSON 1, its formulas and the grid table are from 0.2.0. Report JSON 2 and the
digest are from 0.3.0.
"""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, fields
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import betaincc, betainccinv

from p2l_sklearn import certificate as records
from p2l_sklearn._arrays import Array, Floats
from p2l_sklearn.bounds import holdout_bound
from p2l_sklearn.certificate import SUMMED, Certificate, checksum, require, rounded_up
from p2l_sklearn.report.claim import Evidence
from p2l_sklearn.report.report import CHANGED, checksum_of, stored_facts

State = Mapping[str, Any]
_DEFAULTS = {f.name: f.default for f in fields(Certificate) if f.default is not MISSING}
# For each format, how many of the fields in SUMMED it has. Format 1 has no checksum.
_N_SUMMED = {1: 4, 2: 9, 3: 11}

_SLICES, _ANGLES = 96, 40
_STEPS_PER_HALVING = 32
_STEPS = 128  # The lowest level tried is delta / 16.


def upgrade_fields(state: State) -> dict[str, Any]:
    """Complete stored fields. A budget bound that names no table is from the grid."""
    table = {"budget_table": "grid-budget"} if state.get("bound") == "budget" else {}
    return {**_DEFAULTS, **table, **state}


def upgrade_record(record: State) -> State:
    """Return a JSON record in today's format. A wrong checksum stays wrong."""
    version = record["format_version"]
    if version == records.FORMAT_VERSION:
        return record
    had, added = SUMMED[: _N_SUMMED[version]], SUMMED[_N_SUMMED[version] :]
    needed = had if version == 1 else (*had, "checksum")
    records.check_fields(record, dict.fromkeys(needed, object))
    complete = upgrade_fields({k: v for k, v in record.items() if k not in added})
    upgraded = {**record, **{name: complete[name] for name in added}}
    if version == 1:
        _check_format_1(record)
    if version == 1 or record["checksum"] == checksum([record[name] for name in had]):
        upgraded["checksum"] = checksum([upgraded[name] for name in SUMMED])
    return upgraded


def _check_format_1(record: State) -> None:
    """With no checksum, compare a half-width with the number that ends ``failure``."""
    half_width = record["region_threshold"]
    named = str(record["failure"]).split(" ")[-1]
    if record["region"] != "interval" or not isinstance(half_width, int | float):
        return
    if record.get("target_risk") is None:
        agrees = named == rounded_up(half_width)
    elif record.get("last_pick_passes"):  # ``failure`` rounds up, to four digits.
        agrees = float(rounded_up(half_width)) <= float(named)
    else:
        agrees = half_width >= float(named) * 0.999
    records.require(agrees, "region_threshold is not the threshold that failure names")


def grid_budget_bound(k: int, n: int, delta: float, budget: int) -> float:
    """Return the budget bound of certificates of format 2 and reports of format 1.

    It looks for the worst compression size on a grid, with an allowance for the sizes
    in between that is checked numerically and not proved. A stored record is checked
    by recomputing its bound, so nothing here may change.
    """
    return holdout_bound(k, n, grid_level(budget, n, delta))


@lru_cache(maxsize=256)
def grid_level(budget: int, n: int, delta: float) -> float:
    """Return the level to pass to ``holdout_bound`` for confidence 1 - delta."""
    if budget == 0:
        return delta

    def level(step: int) -> float:  # A fixed grid gives the same level on any machine.
        return float(delta * 2 ** (-step / _STEPS_PER_HALVING))

    # Bisection ends on a step that it has found safe, or past the last one. There
    # the union bound over all sizes serves.
    steps, failure = range(_STEPS), partial(_failure, budget, n)
    step = bisect_left(steps, True, key=lambda s: failure(level(s)) <= delta)
    return level(step) if step < _STEPS else delta / n


def _failure(budget: int, n: int, level: float) -> float:
    """Bound from above how often the worst learner beats the table at this level."""
    sizes = _sizes(budget, n)
    table = betainccinv(sizes + 1, n - sizes, level)
    # Once s is past the table's first entry, the worst learner always wins. Before
    # that its chance grows with s, so each slice of s is charged at its upper end.
    beyond = betaincc(budget, n - budget + 1, table[0])
    tails = np.geomspace(1, max(beyond, level * 1e-3), _SLICES + 1)
    explored = betainccinv(budget, n - budget + 1, tails[1:])[:, None]
    outside = np.clip((table - explored) / (1 - explored), 0, 1)
    chances = betaincc(sizes - budget + 1, n - sizes, outside)
    return float(-np.diff(tails) @ _peaks(chances, sizes) + tails[-1])


def _sizes(budget: int, n: int) -> Array:
    """Return the values of k to try: all of them, or a grid that suits any n."""
    # The chance of beating entry k is a smooth function of the correlation between s
    # and U_(k+1), so the grid is even in the angle whose cosine that is.
    if n - budget <= 2 * _ANGLES:
        return np.arange(budget, n)
    squares = np.cos(np.linspace(0, np.pi / 2, _ANGLES)) ** 2
    sizes = budget * (n / (budget + squares * (n - budget)))
    return np.unique(np.clip(np.round(sizes), budget, n - 1).astype(np.int64))


def _peaks(chances: Floats, sizes: Array) -> Floats:
    """Return each row's maximum, with room for a peak between two sizes."""
    # The room is the larger drop to a neighbour: four times what a parabola needs.
    rows, best = np.arange(len(chances)), chances.argmax(axis=1)
    left, right = np.maximum(best - 1, 0), np.minimum(best + 1, len(sizes) - 1)
    top = chances[rows, best]
    drop = top - np.minimum(chances[rows, left], chances[rows, right])
    has_gap = sizes[right] - sizes[left] > right - left
    return np.asarray(np.minimum(top + drop * has_gap, 1))


def upgrade_report(record: State, certificate: Certificate) -> State:
    """Check a record as its own release would, and return it in today's format."""
    if (version := record["format_version"]) > 2:
        return record
    fit = record["certificate"]
    context = record.get("context") if version == 2 else None
    tied = [stored_facts(fit), context] if version == 2 else [fit.get("fingerprint")]
    summed = checksum([list(map(stored_facts, record["claims"])), *tied])
    require(record.get("checksum") == summed, CHANGED)
    claims = [upgrade_claim(claim, claim["evidence"]) for claim in record["claims"]]
    for claim in claims:
        claim["evidence"] = list(map(upgrade_evidence, claim["evidence"]))
        for item in claim["evidence"] if version == 1 else ():
            require(_is_from(certificate, **item), "the claims are from another fit")
    new = {**record, "claims": claims, "context": context, "requirements": []}
    return new | {"checksum": checksum_of(new)}


def upgrade_evidence(stored: State) -> State:
    """The budget's level is computed in another way since evidence has had a key."""
    is_old = "key" not in stored and stored["table"] == "budget"
    return {**stored, "table": "grid-budget"} if is_old else stored


def upgrade_claim(stored: State, evidence: Sequence[State]) -> dict[str, Any]:
    """Add the fields that an earlier claim kept in its evidence."""
    implied = {"settings": {}, "is_at_worst": any(item["k"] for item in evidence)}
    if stored["formula"] == "area":
        implied["settings"] = {"max_loss": evidence[-1]["value"]}
    if stored["formula"] == "precision_at_prevalence":
        implied["prevalence"] = ((stored["label"], evidence[0]["value"]),)
    return implied | dict(stored)


def _is_from(fit: Certificate, event: str, n: int, k: int, c: int, **_: Any) -> bool:
    """The checksum of format 1 did not tie the counts to their fit."""
    size, label = fit.compression_size, fit.target_class
    counted = size if fit.target_risk is None else size - 1
    counted = fit.n_samples if fit.last_pick_passes is False else counted
    if event == ("fails" if label is None else f"missed | class {label!r}"):
        return k <= size and (n, k + c) == (fit.n_samples, counted)
    return k <= size and (label is not None or "|" in event or n == fit.n_samples)


def _up(value: float) -> float:
    """Allow for the rounding of a few operations."""
    return value + 1e-14 * abs(value)


def _precision(evidence: Sequence[Evidence]) -> float:
    """Take the misses, then each class's false alarms at a given or bounded share."""
    own, *others = evidence
    if own.value is not None:
        hits, alarms = own.value, sum((e.value or 0) * e.upper for e in others)
    else:
        pairs = zip(others[::2], others[1::2], strict=True)
        hits, alarms = 1 - others[1].upper, sum(a.upper * b.upper for a, b in pairs)
    hits *= 1 - own.upper
    return max(0.0, 1 - _up(alarms / (hits + alarms)) - 1e-15) if hits > 0 else 0.0


def _selective_risk(evidence: Sequence[Evidence]) -> float:
    wrong, abstains = (e.upper for e in evidence)
    return min(1.0, _up(wrong / (1 - abstains))) if abstains < 1 else 1.0


def _area(evidence: Sequence[Evidence]) -> float:
    """Integrate the chance that the loss exceeds t. The last event marks the end."""
    terms = (((b.value or 0) - (a.value or 0)) * a.upper for a, b in pairwise(evidence))
    return min(evidence[-1].value or 0.0, _up(math.fsum(terms)))


FORMULAS = {
    "complement": lambda own: max(0.0, 1 - _up(sum(e.upper for e in own) / len(own))),
    "precision": _precision,
    "precision_at_prevalence": _precision,
    "selective_risk": _selective_risk,
    "area": _area,
}


def earlier_monitor_digest(subject: Any, baseline: Any) -> str:
    """Return what monitor JSON 1, otherwise like today's, stored as its model."""
    return earlier_digest([earlier_digest(subject), baseline])


def earlier_digest(model: Any) -> str:
    """Digest an estimator's types and some of its learnt numbers."""
    return hashlib.sha256(b"".join(_pieces(model, set()))).hexdigest()[:16]


def _pieces(thing: Any, visited: set[int]) -> Iterator[bytes]:
    if isinstance(thing, str):
        yield thing.encode()
    elif isinstance(thing, float | np.floating | np.ndarray):
        values = np.asarray(thing)
        if values.dtype.kind in "fiu":
            yield values.astype("<f8").tobytes()
        elif values.dtype == object:  # The trees of gradient boosting.
            yield from _pieces(values.ravel().tolist(), visited)
    elif isinstance(thing, list | tuple):
        for item in thing:
            yield from _pieces(item, visited)
    elif id(thing) not in visited and not isinstance(thing, type):
        visited.add(id(thing))
        yield from _pieces(_contents(thing), visited)


def _contents(thing: Any) -> list[Any]:
    if hasattr(thing, "get_params"):
        state, parts = vars(thing), ("steps", "estimator", "threshold")
        learnt = [k for k in sorted(state) if k in parts or "_" in (k[0], k[-1])]
        name = f"{type(thing).__name__} {state.get('pos_label')}"
        importances = getattr(thing, "feature_importances_", None)
        return [name, importances, [state[key] for key in learnt]]
    if hasattr(thing, "named_parameters"):  # A torch module.
        return [each.detach().cpu().double().numpy() for each in thing.parameters()]
    return [thing.__self__] if hasattr(thing, "__self__") else []
