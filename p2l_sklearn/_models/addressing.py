"""Naming ``sample_weight`` and ``groups`` as an estimator's ``fit`` takes them."""

from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from p2l_sklearn._models.pipelines import last_step


def addressed(estimator: Any, params: dict[str, Any], groups: Any) -> dict[str, Any]:
    """Send a plain ``sample_weight`` to the last step, and groups too if it asks.

    With metadata routing, names stay as they are, and groups go where requested.
    """
    if get_config()["enable_metadata_routing"]:
        is_wanted = groups is not None and _requests_groups(estimator)
        return params | {"groups": groups} if is_wanted else params
    last, prefix, _ = last_step(estimator)
    named = {
        prefix + name if name == "sample_weight" else name: value
        for name, value in params.items()
    }
    if groups is not None and (
        splits_by_group(getattr(last, "cv", None)) or has_fit_parameter(last, "groups")
    ):
        named.setdefault(f"{prefix}groups", groups)
    return named


def splits_by_group(cv: Any) -> bool:
    """Tell whether this is a cross-validator that reads ``groups``."""
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _requests_groups(estimator: Any) -> bool:
    try:
        return bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))
    except NotImplementedError:
        return False
