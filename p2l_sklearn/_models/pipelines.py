"""Walking through Pipelines, however they are nested."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline


class LastStep(NamedTuple):
    """The estimator at the end of some nested Pipelines, and the way to it."""

    estimator: Any
    prefix: str  # Of its parameters' names, such as "model__svc__".
    pipelines: list[Pipeline]  # Outermost first.

    @property
    def steps_ahead(self) -> list[Any]:
        """The steps that X passes through before it reaches the estimator."""
        return [step for each in self.pipelines for _, step in each.steps[:-1]]


def last_step(
    estimator: Any, may_open: Callable[[Pipeline], bool] = lambda _: True
) -> LastStep:
    """Open Pipelines down to the last step. Any other estimator is its own."""
    prefix, pipelines = "", []
    while isinstance(estimator, Pipeline) and may_open(estimator):
        pipelines.append(estimator)
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return LastStep(estimator, prefix, pipelines)


def final_estimator(estimator: Any) -> Any:
    """Return the last step of a Pipeline, or the estimator itself."""
    return last_step(estimator).estimator


def transform(steps: Iterable[Any], X: Any) -> Any:
    """Pass X through fitted steps.

    They are taken one by one, as a Pipeline that ends in a stateless step refuses
    to transform: it looks unfitted.
    """
    for step in steps:
        if not is_passthrough(step):
            X = step.transform(X)
    return X


def is_passthrough(step: Any) -> bool:
    """Tell whether a Pipeline's step is a placeholder, which does nothing."""
    return step is None or isinstance(step, str)


def copy_if_pipeline(model: Any, X: Any) -> Any:
    """Copy X for a Pipeline, whose steps may work in place on rows read again later."""
    return deepcopy(X) if isinstance(model, Pipeline) else X
