"""Telling one fitted model from another, by a digest that survives a pickle."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from p2l_sklearn._unwrap import Unwrapped


def digest_of_fit(found: Unwrapped) -> str:
    """Digest a fit's rows, seed, picks and confidence, and the losses that it kept."""
    fit, own = found.fit, found.fit.certificate
    counts = (own.n_candidates * found.n_candidates, fit.seed)
    facts = f"{own.fingerprint} {own.failure} {counts}"
    return _digest([facts, own.delta, fit.picks, fit.sample_losses, fit.threshold])


def digest_of_model(model: Any) -> str:
    """Digest any estimator's types and learnt numbers. A function has none."""
    return _digest(model)


def _digest(thing: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(thing, set()):
        digest.update(piece)
    return digest.hexdigest()[:16]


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
        # Trees keep their numbers out of reach, but these depend on all of them.
        importances = getattr(thing, "feature_importances_", None)
        fitted = sorted(item for item in vars(thing).items() if _is_learnt(item[0]))
        name = f"{type(thing).__name__} {vars(thing).get('pos_label')}"
        return [name, importances, [value for _, value in fitted]]
    if hasattr(thing, "named_parameters"):  # A torch module.
        return [each.detach().cpu().double().numpy() for each in thing.parameters()]
    return [thing.__self__] if hasattr(thing, "__self__") else []


def _is_learnt(name: str) -> bool:
    """Leave out settings such as ``device``, which a server may well change."""
    holds_parts = name in ("steps", "estimator", "threshold")
    return holds_parts or name.endswith("_") or name.startswith("_")
