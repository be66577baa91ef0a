"""Writing down what a finished run certifies."""

import math
import platform
from functools import cache
from importlib import import_module
from typing import Any

from p2l_sklearn._engine.goals import Claim
from p2l_sklearn._engine.loop import Outcome
from p2l_sklearn._record.certificate import Certificate


def certify(
    claim: Claim, outcome: Outcome, region: str | None = None, **facts: Any
) -> Certificate:
    """Return the certificate. ``facts`` are the fields that the run can't know."""
    largest = claim.region_threshold
    has_region = region and largest is not None and largest < math.inf
    return Certificate(
        compression_size=sum(len(entry.picks) for entry in outcome.history),
        stop_reason=outcome.stop_reason,
        region=region,
        region_threshold=largest if has_region else None,
        versions=dict(_versions()),
        **claim.terms,
        **facts,
    )


@cache
def _versions() -> dict[str, str]:
    modules = {"scikit-learn": "sklearn"}
    return {"python": platform.python_version()} | {
        name: import_module(modules.get(name, name)).__version__
        for name in ("p2l_sklearn", "scikit-learn", "numpy", "scipy", "mpmath")
    }
