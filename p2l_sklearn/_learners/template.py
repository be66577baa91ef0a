"""The seeded, unfitted copy of the user's estimator from which every fit starts."""

from copy import deepcopy
from typing import Any

from sklearn.frozen import FrozenEstimator

from p2l_sklearn._learners.seeding import derive
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.parts import is_net, parts


def make_template(
    estimator: Any, seed: int, changes: dict[str, Any] | None = None
) -> Any:
    """Clone an estimator with these parameter changes, and ready it for the loop."""
    template = clone_any(estimator)
    if changes:
        template.set_params(**clone_any(changes))
    shared = {id(part) for part in parts(estimator)}  # A clone may keep the user's.
    owned = [part for part in parts(template) if id(part) not in shared]
    for index, part in enumerate(owned):
        if is_net(part):
            from p2l_sklearn._learners.nets.settings import ready_for_loop

            ready_for_loop(part)
        else:
            _ready(part, derive(seed, index))
    # A clone shares its frozen steps with the user, who may fit them again later.
    is_frozen = any(isinstance(part, FrozenEstimator) for part in parts(template))
    return deepcopy(template) if is_frozen else template


def _ready(part: Any, seed: int) -> None:
    if hasattr(part, "get_params"):
        params = part.get_params(deep=False)
        if params.get("random_state", 0) is None:
            part.set_params(random_state=seed)
        # Rows are read more than once, so nothing may work on them in place.
        for name in ("copy", "copy_X"):
            if params.get(name) is False:
                part.set_params(**{name: True})
    elif hasattr(part, "split") and getattr(part, "random_state", 0) is None:
        part.random_state = seed
