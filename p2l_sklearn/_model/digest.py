"""Telling one fitted model from another, by a digest that survives a pickle."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from p2l_sklearn._rows import library

# Settings that a server may well change, and that change no prediction.
_INCIDENTAL = r"device|jobs|thread|verbos|memory|cache|^copy|_(config|request|id)$"
# Where models keep what they learnt out of plain sight, by an attribute of theirs.
_LEARNT: dict[str, Any] = {
    "module_": lambda net: [net.module_, getattr(net, "classes_", None)],
    "state_dict": lambda m: [v.cpu().double().numpy() for v in m.state_dict().values()],
    "children_left": lambda tree: [tree.feature, tree.threshold, tree.value],
    "get_dump": lambda xgboost: [xgboost.get_dump(), xgboost.attributes()],
    "dump_model": lambda lightgbm: lightgbm.model_to_string().split("end of trees")[0],
    "get_leaf_values": lambda catboost: catboost.get_leaf_values(),
    "__self__": lambda method: method.__self__,
}


def digest_of_model(model: Any) -> str:
    """Digest an estimator's types, settings and learnt state. A function has none."""
    digests = (hashlib.sha256(piece).digest() for piece in _pieces(model, ()))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _pieces(thing: Any, holders: tuple[int, ...]) -> Iterator[bytes]:
    is_array = isinstance(thing, int | float | np.generic | np.ndarray)
    if isinstance(thing, str | bytes):
        yield thing.encode(errors="replace") if isinstance(thing, str) else thing
    elif is_array and np.asarray(thing).dtype.kind in "biuf":
        yield np.asarray(thing, dtype="<f8").tobytes()
    elif id(thing) not in holders and not isinstance(thing, type):
        for part in _contents(thing):
            yield from _pieces(part, (*holders, id(thing)))


def _contents(thing: Any) -> Any:
    if isinstance(thing, np.ndarray):  # Of objects, texts or records.
        return [thing[key] for key in thing.dtype.names or ()] or thing.ravel().tolist()
    if isinstance(thing, list | tuple) or sparse.issparse(thing):
        return sparse.find(thing) if sparse.issparse(thing) else thing
    if library(thing) == "pandas" and hasattr(thing, "to_numpy"):
        return [np.asarray(thing)]
    if isinstance(thing, Mapping):
        keys = sorted((key for key in thing if thing[key] is not None), key=str)
        return [(k, thing[k]) for k in keys if not re.search(_INCIDENTAL, str(k))]
    if hasattr(type(thing), "decision_threshold_"):  # One of our estimators.
        return [getattr(thing, "estimator_", None)]
    name, state = type(thing).__name__, getattr(thing, "__dict__", {})
    for attribute, read in _LEARNT.items():
        if attribute in state or hasattr(type(thing), attribute):
            return [name, read(thing)]
    # Other objects may hold caches and counters, which predicting changes.
    is_known = hasattr(thing, "get_params") or library(thing) == "sklearn"
    return [name, state] if is_known else []
