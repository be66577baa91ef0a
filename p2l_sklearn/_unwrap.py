"""Finding the P2L estimator inside Pipelines and searches, and what they cost it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._fit.provenance import trained_before
from p2l_sklearn._fit.record import ChargedSearch, Fit, P2LEstimator, fit_of
from p2l_sklearn._fit.steps import check_none_ahead_of_frozen, check_steps_ahead
from p2l_sklearn._model.composite import (
    clone_any,
    final_estimator,
    parts,
    splits_by_group,
    transform,
)
from p2l_sklearn.certificate import Certificate
from p2l_sklearn.function import P2LResult


class Unwrapped(NamedTuple):
    """A fitted P2L estimator, and what stands around it."""

    estimator: P2LEstimator
    steps_ahead: list[Any]
    n_candidates: int  # From scikit-learn's searches. P2LSearch charges its own.
    caveats: tuple[str, ...]

    @property
    def fit(self) -> Fit:
        """The estimator's record."""
        return fit_of(self.estimator)

    def transformed(self, X: Any) -> Any:
        """Return X as it reaches the estimator."""
        return transform(self.steps_ahead, X)

    @property
    def certificate(self) -> Certificate:
        """The certificate that holds for the whole model."""
        own: Certificate = self.estimator.certificate_
        caveats = tuple(dict.fromkeys(own.caveats + self.caveats))
        return replace(
            own, n_candidates=own.n_candidates * self.n_candidates, caveats=caveats
        )


def unwrap(model: Any) -> Unwrapped:
    """Walk down to the P2L estimator, refusing whatever would void its certificate."""
    steps: list[Any] = []
    count, searches = 1, []
    while not isinstance(model, P2LEstimator):
        if isinstance(model, FrozenEstimator):
            check_none_ahead_of_frozen(steps)
            model = model.estimator
        elif isinstance(model, ChargedSearch):
            check_is_fitted(model)
            model = model.best_estimator_
        elif isinstance(model, Pipeline) and _holds_p2l(model.steps[-1][1]):
            check_steps_ahead(model)
            steps += [step for _, step in model.steps[:-1]]
            model = model.steps[-1][1]
        elif type(model) in (GridSearchCV, RandomizedSearchCV):
            count *= _count_candidates(model)
            searches.append(model)
            model = model.best_estimator_
        else:
            raise ValueError(_why_not(model))
    check_is_fitted(model)
    by_rows = searches if model.certificate_.unit == "row" else []
    caveats = sum(map(_check_splitter, by_rows), ())
    frozen = [part for part in parts(steps) if isinstance(part, FrozenEstimator)]
    caveats += tuple(trained_before(type(part.estimator).__name__) for part in frozen)
    return Unwrapped(model, steps, count, caveats)


def _check_splitter(search: Any) -> tuple[str, ...]:
    """Refuse a certificate by rows under a search that knows them to be related."""
    name = type(search).__name__
    if splits_by_group(search.cv):
        raise ValueError(
            f"No certificate holds: {name} splits by group, so the rows are related, "
            "but it kept the groups to itself and the fit counted rows. Use P2LSearch, "
            "or call sklearn.set_config(enable_metadata_routing=True) and fit again."
        )
    caveat = (
        f"{name} was given its splits ready-made. The certificate counts rows, and "
        "holds only if they are independent, with no groups or order behind the splits."
    )
    return (caveat,) if isinstance(search.cv, Iterable) else ()


def _holds_p2l(model: Any) -> bool:
    inner = getattr(model, "best_estimator_", getattr(model, "estimator", None))
    return any(isinstance(part, P2LEstimator) for part in parts([model, inner]))


def _count_candidates(search: Any) -> int:
    name = type(search).__name__
    check_is_fitted(search)
    if not search.refit:
        raise ValueError(
            f"{name} has refit=False, so it holds no model to certify. Use refit=True."
        )
    candidates = search.cv_results_["params"]  # Those that raised are among them.
    if len(set().union(*(_deltas(search.estimator, c) for c in candidates))) > 1:
        raise ValueError(
            f"No certificate holds: the candidates of this {name} differ in delta, so "
            "the confidence was chosen by looking at the rows. Fit with one delta."
        )
    return len(candidates)


def _deltas(estimator: Any, params: dict[str, Any]) -> set[Any]:
    """Return the deltas that a candidate's P2L estimator can end with."""
    model = final_estimator(clone_any(estimator).set_params(**clone_any(params)))
    if isinstance(model, P2LEstimator):
        return {model.delta}
    grid = getattr(model, "param_grid", getattr(model, "param_distributions", None))
    if grid is None:
        return set()
    # An inner search. A distribution matters only if it is over delta: two draws tell.
    grids = [
        {
            name: values.rvs(size=2, random_state=0)
            if hasattr(values, "rvs")
            else values
            for name, values in one.items()
            if not hasattr(values, "rvs") or name.endswith("delta")
        }
        for one in ([grid] if isinstance(grid, dict) else grid)
    ]
    return set().union(*(_deltas(model.estimator, p) for p in ParameterGrid(grids)))


def _why_not(model: Any) -> str:
    name = type(model).__name__
    if isinstance(model, P2LResult):
        return (
            "This needs an estimator, as a P2LResult keeps neither fit nor loss. Its "
            "certificate is result.certificate. To check it, run pick_to_learn again "
            "with the same random_state, and compare compression_set."
        )
    if not _holds_p2l(model):
        return (
            f"{name} does not end in a P2LClassifier or P2LRegressor, so it has no "
            "certificate. Wrap the model in one, and fit again."
        )
    if hasattr(model, "best_estimator_") or "Search" in name:
        return (
            f"No certificate holds: {name} may choose its candidates by looking at the "
            "rows, so they can't be counted. Use P2LSearch, GridSearchCV or "
            "RandomizedSearchCV, or put the search inside the P2L estimator."
        )
    return (
        f"No certificate holds: {name} changes or combines the predictions of the P2L "
        f"estimator within it. Put {name} inside the P2L estimator instead."
    )
