"""Copies of fit parameters, so that nothing outlives one fit of the estimator.

scikit-learn trains ``coef_init`` in place, for one. The next fit, or the next candidate
of a search, would then start from weights that have seen its certifying rows.
"""

from copy import deepcopy
from typing import Any

from p2l_sklearn._errors import Attempt


def copy_fit_param(name: str, value: Any) -> Any:
    """Copy data and models. Leave what only records: callbacks, functions and logs."""
    if type(value) in (list, tuple):
        return type(value)(copy_fit_param(name, item) for item in value)
    if type(value) is dict:
        return {key: copy_fit_param(name, item) for key, item in value.items()}
    is_model = hasattr(value, "predict") or hasattr(value, "state_dict")
    records = "callback" in name or callable(value) or hasattr(value, "write")
    if is_model or not records:
        with Attempt():  # A handle to native memory, such as a Pool, can't be copied.
            return deepcopy(value)
    return value
