"""Checking an estimator's parameters, and what ``fit`` is given besides X and y."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._fit.inputs import Table, is_validation_data
from p2l_sklearn._fit.record import P2LEstimator, base_of
from p2l_sklearn._loop.split import Groups, Mask, Rows
from p2l_sklearn._model.composite import (
    addressed,
    final_estimator,
    is_net,
    layers,
    parts,
    tags_of,
)
from p2l_sklearn._model.losses import Loss, OneClass
from p2l_sklearn._model.tasks import (
    CLASSIFICATION,
    MULTILABEL,
    OUTLIERS,
    REGRESSION,
    Task,
)
from p2l_sklearn._rows import is_missing, n_rows
from p2l_sklearn.wrappers import QuantilePair

_VALIDATION_ROWS = ("eval_set", "eval_X", "X_val", "validation_data")
# These shift each row's prediction, and predict knows nothing of them.
_OFFSETS = ("base_margin", "init_score", "baseline", "offset", "exposure")


def _is_count(value: Any, least: int = 0) -> bool:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return bool(is_integer and value >= least)


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    )


def _is_probability(value: Any) -> bool:
    return bool(_is_number(value) and 0 < value < 1)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def is_among(value: Any, *names: str) -> bool:
    """Tell whether a value of any type is one of these names."""
    return isinstance(value, str) and value in names


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ["decision_threshold", "threshold"],
        (lambda v: v is None or _is_number(v), "a finite number or None"),
    ),
    "target_risk": (
        lambda v: v is None or _is_probability(v),
        "a number strictly between 0 and 1, such as 0.1 for 10%, or None",
    ),
    "delta": (
        _is_probability,
        "a number strictly between 0 and 1, such as 0.05 for 95% confidence",
    ),
    "bound": (
        lambda v: is_among(v, "two-sided", "one-sided", "focused"),
        "'two-sided', 'one-sided' or 'focused'",
    ),
    "pretrain_size": (
        lambda v: _is_count(v) or (_is_number(v) and 0 <= v < 1),
        "a share from 0 up to but not including 1, or a whole number of rows, "
        "so that some certifying rows are left",
    ),
    "picks_per_round": (
        lambda v: is_among(v, "auto") or _is_count(v, 1) or callable(v),
        "'auto', an integer of 1 or more, or a function of the picks made",
    ),
    "pick_budget": (
        lambda v: v is None or is_among(v, "auto") or _is_count(v),
        "an integer of 0 or more, 'auto' or None",
    ),
    "loss_name": (lambda v: v is None or (isinstance(v, str) and v != ""), "a text"),
    "max_rounds": (
        lambda v: v is None or _is_count(v),
        "an integer of 0 or more, or None",
    ),
    **dict.fromkeys(
        ["warm_start", "reweight"],
        (lambda v: _is_flag(v) or is_among(v, "auto"), "'auto', True or False"),
    ),
    "refit_params": (
        lambda v: v is None or isinstance(v, dict),
        "a dict of the estimator's parameters, or None",
    ),
    "shuffle": (_is_flag, "True or False"),
    "random_state": (
        lambda v: v is None or _is_count(v) or isinstance(v, np.random.RandomState),
        "an integer of 0 or more, a RandomState or None",
    ),
    "verbose": (lambda v: _is_count(v) or _is_flag(v), "an integer of 0 or more"),
}


def check_settings(params: Mapping[str, Any]) -> None:
    """Raise an error that names the first wrong setting and its remedy."""
    for name, (is_valid, expected) in _RULES.items():
        if name in params and not is_valid(params[name]):
            raise ValueError(f"{name}={params[name]!r} is not valid. Use {expected}.")


def only_certifies(settings: P2LEstimator) -> bool:
    """Tell whether ``initial_estimator`` is certified without any refit on picks."""
    has_no_refit = settings.max_rounds == 0 or settings.pick_budget == 0
    return settings.initial_estimator is not None and has_no_refit


def never_trains(settings: P2LEstimator) -> bool:
    """Tell whether there is no base to train, so that the model need only predict."""
    return settings.estimator is None and only_certifies(settings)


def check_parameters(settings: P2LEstimator, task: Task) -> list[str]:
    """Raise an error that names the first wrong parameter. Return any caveats."""
    check_settings(vars(settings))
    base, initial = (
        base_of(settings, task),
        task.as_estimator(settings.initial_estimator),
    )
    if isinstance(base, FrozenEstimator):
        raise ValueError(
            "estimator=FrozenEstimator can't learn from picks. To certify a model that "
            "was fitted on other data, pass it as initial_estimator, with "
            "pretrain_size=0 and pick_budget=0."
        )
    if not never_trains(settings):
        for name, model in _members("estimator", base, settings.loss).items():
            _check_model(name, model, task, "fit", "get_params")
    _check_loss(settings, initial if only_certifies(settings) else base, task)
    if initial is not None:
        for model in _members("initial_estimator", initial, settings.loss).values():
            _check_initial(model, task)
    _check_combination(settings, task)
    scale, caveats = settings.scale_estimator, []
    if scale is not None:
        _check_model("scale_estimator", scale, REGRESSION, "fit", "get_params")
    for net in filter(
        is_net, parts([settings.estimator, scale, settings.refit_params])
    ):
        from p2l_sklearn._refit.net_setup import check_starting_weights

        caveats += check_starting_weights(net)
    return list(dict.fromkeys(caveats))


def make_loss(settings: P2LEstimator, task: Task) -> Loss:
    """Return the loss that the checked parameters name."""
    given, threshold = settings.loss, settings.decision_threshold
    if callable(given):
        name = getattr(given, "__name__", type(given).__name__)
        loss = task.own_loss(settings.loss_name or f"loss {name}", function=given)
    else:
        loss = task.losses[given]
    if task is OUTLIERS and settings.target_risk is None and never_trains(settings):
        *_, detector = layers(settings.initial_estimator)
        threshold = (
            -np.ravel(detector.offset_)[0] if hasattr(detector, "offset_") else None
        )
    if settings.target_class is not None:
        return OneClass(loss.name, None, loss.function, settings.target_class)
    return replace(loss, threshold=None if threshold is None else float(threshold))


def _check_combination(settings: P2LEstimator, task: Task) -> None:
    label, loss = settings.target_class, settings.loss
    if label is not None and task is not CLASSIFICATION:
        raise ValueError(
            f"target_class={label!r} needs one class for each row, but y has several "
            "columns. Fit a P2LClassifier on that label's column alone."
        )
    if label is not None and np.ndim(label):
        raise ValueError(f"target_class={label!r} is not valid. Name one label.")
    if label is not None and settings.target_risk is None:
        raise ValueError(
            "target_class needs a target_risk: the share of that class that may be "
            "missed, such as 0.05."
        )
    if label is not None and settings.decision_threshold is not None:
        raise ValueError(
            "target_class finds its own cut-off. Leave decision_threshold at None."
        )
    is_absolute = is_among(loss, "auto", "absolute_error")
    if settings.scale_estimator is not None and not is_absolute:
        raise ValueError(
            f"scale_estimator scales the absolute error, and can't go with "
            f"loss={loss!r}. Use one of the two."
        )
    if settings.loss_name is not None and not callable(loss):
        raise ValueError("loss_name names a loss of your own. Pass one as loss.")


def _members(name: str, model: Any, loss: Any) -> dict[str, Any]:
    """Return the estimators that the user gave for a parameter: one, or a pair."""
    if not isinstance(model, QuantilePair):
        return {name: model}
    if not is_among(loss, "quantile"):
        raise ValueError(
            f"{name} is a pair, which stands for a lower and an upper quantile, but "
            f"loss={loss!r}. Use loss='quantile', or pass one estimator."
        )
    return {f"{name}[0]": model.lower, f"{name}[1]": model.upper}


def _check_model(name: str, model: Any, task: Task, *needs: str) -> None:
    if isinstance(model, type):
        raise ValueError(
            f"{name}={model.__name__} is a class. Pass an instance: {model.__name__}()."
        )
    needs = (*needs, task.method)
    # The class too: some estimators show a method only once they are fitted.
    has = set(dir(type(model))).union(filter(partial(hasattr, model), needs))
    if missing := [method for method in needs if method not in has]:
        raise ValueError(
            f"{name}={model!r} has no {' or '.join(missing)} method. "
            f"Pass a scikit-learn {task.estimator_type.replace('_', ' ')}."
        )
    kind = (
        get_tags(model).estimator_type if hasattr(model, "__sklearn_tags__") else None
    )
    if kind in ("classifier", "regressor") and kind != task.estimator_type:
        raise ValueError(
            f"{name}={type(model).__name__} is a {kind}. "
            f"Wrap it in P2L{kind.capitalize()} instead."
        )
    last = final_estimator(model)

    if task is OUTLIERS and is_net(last):  # Nothing says what its criterion compares.
        raise ValueError(
            f"{name} is a skorch net, and there is no y to train it on. Wrap it in "
            "an estimator of your own, with fit(X, y=None) and score_samples(X)."
        )
    predictors = (part for part in parts(last) if hasattr(part, "predict"))
    if task is MULTILABEL and not any(map(_takes_labels, predictors)):
        raise ValueError(
            f"y has several columns, but {name}={type(last).__name__} does not "
            "have scikit-learn's multi_label tag. Undo a one-hot encoding with "
            "argmax. For several labels, wrap it in OneVsRestClassifier, "
            "MultiOutputClassifier or ClassifierChain."
        )


def _takes_labels(model: Any) -> bool:
    """Tell whether a model may take several labels: its tags say so, or it has none."""
    if is_net(model) or not isinstance(model, BaseEstimator):
        return True
    classes = getattr(model, "classes_", None)
    if isinstance(classes, np.ndarray) and classes.ndim == 2:  # It was fitted on some.
        return True
    tags = tags_of(model)
    is_tagged = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    return bool(is_tagged or tags.target_tags.multi_output)


def _check_loss(settings: P2LEstimator, model: Any, task: Task) -> None:
    loss, threshold, names = settings.loss, settings.decision_threshold, (*task.losses,)
    if callable(loss):
        return
    if not is_among(loss, *names):
        raise ValueError(
            f"loss={loss!r} is not valid. Use one of {names}, or a "
            "function (estimator, X, y) that returns a loss for each row."
        )
    if loss == "cross_entropy" and not hasattr(model, "predict_proba"):
        raise ValueError(
            "loss='cross_entropy' needs predict_proba, which "
            f"{type(model).__name__} lacks. Use loss='margin'."
        )
    if task is OUTLIERS and not hasattr(model, "score_samples"):
        raise ValueError(
            f"estimator={model!r} offers no score_samples for new rows. End it in a "
            "detector that does. LocalOutlierFactor needs novelty=True."
        )
    is_size = task.losses[loss].name in ("absolute error", "cross entropy")
    if is_size and threshold is not None and threshold < 0:
        raise ValueError(
            f"decision_threshold={threshold!r} would fail every row, as this loss is "
            "never negative. Use the largest loss that you accept."
        )


def _check_initial(initial: Any, task: Task) -> None:
    _check_model("initial_estimator", initial, task)
    try:
        if is_net(initial) and not initial.initialized_:
            raise NotFittedError
        if hasattr(initial, "__sklearn_tags__") and not is_net(initial):
            check_is_fitted(initial)
    except NotFittedError:
        raise NotFittedError(
            f"initial_estimator={type(initial).__name__} is not fitted. Fit it on "
            "other data first. In a parameter grid, wrap it in FrozenEstimator."
        ) from None


# What fit is given.


class FitArguments(NamedTuple):
    """What ``fit`` was given."""

    X: Any
    y: Any
    groups: Any
    seen: Any
    params: dict[str, Any]


def route(estimator: Any, base: Any, arguments: FitArguments) -> FitArguments:
    """Return the arguments with the fit parameters named as the base takes them."""
    params, groups = arguments.params, arguments.groups
    for name, value in params.items():
        # step__groups also means that rows are related, so split by it.
        is_per_row = name.endswith("__groups") and n_rows(value) == len(arguments.y)
        if groups is None and is_per_row:
            arguments = arguments._replace(groups=value)
    params = addressed(base, params, groups)
    if params and get_config()["enable_metadata_routing"]:
        params = dict(process_routing(estimator, "fit", **params)["estimator"]["fit"])
    return arguments._replace(params=params)


def check_fit_params(
    table: Table, arguments: FitArguments, base: Any, task: Task
) -> list[str]:
    """Refuse fit parameters that would void the certificate. Return any caveats."""
    caveats = []
    for name, value in table.params.items():
        if name.endswith(_VALIDATION_ROWS) and value is not None:
            given = arguments.params[name]
            caveats.append(_check_validation_rows(name, given, arguments.X))
        elif name.endswith("sample_weight") and not is_validation_data(name):
            _check_weights(name, value, table.y, task)
        elif table.is_per_row(name) and _shifts_predictions(name, base):
            raise ValueError(
                f"{name} changes each row's prediction, but the certified predict "
                "takes X alone, so the model would be scored without it. Make it a "
                "column of X, or subtract it from y."
            )
    return caveats


def _shifts_predictions(name: str, base: Any) -> bool:
    name, last = name.rpartition("__")[2], final_estimator(base)
    return name in _OFFSETS or (
        hasattr(last, "predict") and name in signature(last.predict).parameters
    )


def _check_weights(name: str, weights: Any, y: Any, task: Task) -> None:
    if (count := n_rows(weights)) is None:
        return
    if count != len(y):
        raise ValueError(
            f"{name} has {count} entries for {len(y)} rows. "
            "Pass one weight for each row."
        )
    if np.ndim(weights) == 1:
        weighted = task.classes(y[np.asarray(weights) != 0])
        if len(weighted) < min(2, len(task.classes(y))):
            raise ValueError(
                f"{name} is zero for all rows outside the classes {weighted.tolist()}, "
                "and a classifier needs two. Give weight to another class."
            )


def _check_validation_rows(name: str, value: Any, X: Any) -> str:
    remedy = "Pass other rows, or let the estimator split its own training list."
    for part in parts(value):
        are_arrays = isinstance(part, np.ndarray) and isinstance(X, np.ndarray)
        if part is X or (are_arrays and np.shares_memory(part, X)):
            raise ValueError(
                f"{name} holds rows of X, so certifying rows would steer every refit "
                f"and void the certificate. {remedy}"
            )
    return (
        f"{name} reaches every refit whole. The certificate holds only if none of its "
        "rows is in X."
    )


def per_row_names(name: str, values: Any, count: int) -> Any:
    """Return one name for each row as an array, or say what is wrong with them."""
    names = np.asarray(values, dtype=object if isinstance(values, list) else None)
    names = names[:, 0] if names.shape[1:] == (1,) else names
    if names.shape != (count,):
        raise ValueError(
            f"{name} has shape {names.shape}, but X has {count} rows. Pass one value "
            "for each row. Join several columns into one first."
        )
    if names.dtype.kind in "OfmM":
        missing = [row for row, value in enumerate(names.tolist()) if is_missing(value)]
        if missing:
            raise ValueError(
                f"{name} is missing for {len(missing)} row(s), the first being row "
                f"{missing[0]}. Give each a value, such as 'unknown'."
            )
    if names.dtype == object and len({isinstance(v, str) for v in names}) > 1:
        raise ValueError(f"{name} mixes strings with other values. Use one type.")
    return names


def check_units(groups: Any, count: int, shuffle: bool) -> Rows:
    """Return the units that were drawn independently."""
    if groups is None:
        return Rows(count)
    if not shuffle:
        raise ValueError(
            "shuffle=False can't go with groups: large groups come first even among "
            "shuffled rows, so the certifying groups would be no random sample. "
            "Use shuffle=True."
        )
    # Coded by first appearance, so that renaming the groups changes nothing.
    codes: dict[Any, int] = {}
    names = per_row_names("groups", groups, count).tolist()
    return Groups(np.array([codes.setdefault(name, len(codes)) for name in names]))


def check_seen(seen: Any, units: Rows, count: int) -> Mask | None:
    """Return the mask of the rows that must pretrain."""
    if seen is None:
        return None
    marks = per_row_names("seen", seen, count)
    if not np.isin(marks, [0, 1]).all():
        raise ValueError(
            "seen must be a mask, with True for each row that was looked at. "
            "For positions, pass np.isin(np.arange(len(y)), positions)."
        )
    mask: Mask = marks.astype(bool)
    scored = units.scored_rows(np.random.default_rng(0))
    rows = units.members(scored)
    if len(split := rows[mask[rows] != np.repeat(mask[scored], units.sizes(scored))]):
        raise ValueError(
            f"seen marks only some rows of the group that holds row {split[0]}, and "
            "the others would then certify a model that knows them. Mark whole groups: "
            "np.isin(groups, groups[seen])."
        )
    return mask
