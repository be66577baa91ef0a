"""A Pipeline whose earlier steps stay fixed while its last step continues."""

from collections.abc import Callable, Iterable
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.converted import Converted, Params
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.outputs import Outputs, spare
from p2l_sklearn._data.table import Source
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._learners.base import Learner

_NO_STEP = ("no step", "passthrough")


class PipelineLearner(Learner):
    """Transforms each row once, and hands the result to the last step's learner."""

    is_set_by_first_list = True

    def __init__(
        self, source: Source, loss: Loss, make_last: Callable[[Source, Loss], Learner]
    ) -> None:
        super().__init__(source, loss)
        self._make_last = make_last

    def start(self, estimator: Any, rows: Positions) -> None:
        """Fit the earlier steps on this list, then the last step."""
        head = _head(clone(estimator))
        y, params = self.source.targets(rows)
        # Not fit and then transform: a TargetEncoder cross-fits its training rows.
        Z = head.fit_transform(
            self.source.features(rows), y, **_head_params(estimator, params)
        )
        self._connect(estimator, head)
        self._transformed.append(Z, len(rows))
        self._last.start(estimator.steps[-1][1], rows)

    def adopt(self, estimator: Any, initial: Any) -> bool:
        """Keep a fitted Pipeline's earlier steps, and continue its last."""
        if type(initial) is not Pipeline:
            return False
        self._connect(estimator, _head(initial))
        return self._last.adopt(estimator.steps[-1][1], initial.steps[-1][1])

    def resume(self, estimator: Any, rows: Positions) -> bool:
        """Continue the last step, unless the earlier ones can't transform a pick."""
        try:
            self._transformed.features(rows)
        except NEVER_ABSORBED:
            raise
        except Exception:
            return False
        return self._last.resume(estimator.steps[-1][1], rows)

    def finish(self) -> Pipeline:
        """Join the earlier steps to the last."""
        return Pipeline([*self._steps, (self._last_name, self._last.finish())])

    def guide(self) -> Iterable[tuple[Positions, Outputs]]:
        """Yield the last step's outputs on the rows already transformed."""
        return self._last.guide()

    def _connect(self, estimator: Pipeline, head: Pipeline) -> None:
        self._steps = [step for step in head.steps if step != _NO_STEP]
        self._last_name = estimator.steps[-1][0]

        def transform(X: Any) -> Any:
            X = spare(head, X)
            # Step by step: a Pipeline that ends in a stateless step looks unfitted.
            for _, step in head.steps:
                X = X if step in (None, "passthrough") else step.transform(X)
            return X

        self._transformed = Converted(
            self.source, transform, lambda params: _last_params(estimator, params)
        )
        self._last = self._make_last(self._transformed, self.loss)
        self.kind = self._last.kind


def _head(pipeline: Pipeline) -> Pipeline:
    return Pipeline(pipeline.steps[:-1] or [_NO_STEP])


def _head_params(pipeline: Pipeline, params: Params) -> Params:
    if params and get_config()["enable_metadata_routing"]:
        router = get_routing_for_object(_head(pipeline))
        return {name: params[name] for name in router.consumes("fit_transform", params)}
    prefix = f"{pipeline.steps[-1][0]}__"
    return {
        name: value for name, value in params.items() if not name.startswith(prefix)
    }


def _last_params(pipeline: Pipeline, params: Params) -> Params:
    step = pipeline.steps[-1][0]
    if params and get_config()["enable_metadata_routing"]:
        return dict(process_routing(pipeline, "fit", **params)[step]["fit"])
    return {
        name.removeprefix(f"{step}__"): value
        for name, value in params.items()
        if name.startswith(f"{step}__")
    }
