"""The states of estimators, as pickle and skops stored them, and their row hashes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from p2l_sklearn import _fingerprint as today
from p2l_sklearn._arrays import Array
from p2l_sklearn._fingerprint import Hashes, combine, joined, scramble
from p2l_sklearn._fit.record import Fit, P2LEstimator, settings_of
from p2l_sklearn._loop.loop import Goal, Schedule
from p2l_sklearn._model import losses, tasks
from p2l_sklearn._model.predictor import Predictor
from p2l_sklearn._rows import chunks, columns, is_frame, is_missing, library

State = dict[str, Any]


def _own(kind: type[losses.Loss], state: State) -> losses.Loss:
    function = state["function"]
    name = getattr(function, "__name__", type(function).__name__)
    return kind(state.get("given_name") or f"loss {name}", state["threshold"], function)


def _built_in(task: tasks.Task, name: str, state: State) -> losses.Loss:
    return replace(task.losses[name], threshold=state["threshold"])


# Each class of loss that was stored, and how its state gives today's loss.
_LOSSES: dict[str, Callable[[State], losses.Loss]] = {
    "Margin": partial(_built_in, tasks.CLASSIFICATION, "margin"),
    "CrossEntropy": partial(_built_in, tasks.CLASSIFICATION, "cross_entropy"),
    "LabelMargin": partial(_built_in, tasks.MULTILABEL, "margin"),
    "LabelCrossEntropy": partial(_built_in, tasks.MULTILABEL, "cross_entropy"),
    "AbsoluteError": partial(_built_in, tasks.REGRESSION, "auto"),
    "QuantileError": partial(_built_in, tasks.REGRESSION, "quantile"),
    "OutlierScore": partial(_built_in, tasks.OUTLIERS, "auto"),
    "OwnLoss": partial(_own, losses.Loss),
    "OwnClassLoss": partial(_own, losses.ClassLoss),
    "OwnLabelLoss": partial(_own, losses.LabelLoss),
    "OneClass": lambda s: losses.OneClass(
        s["inner"].name, None, s["inner"].function, s["label"]
    ),
    "ScaledError": lambda s: losses.AbsoluteError(
        "scaled error", s["threshold"], scales=(s["scale"],), floor=s["floor"]
    ),
    "ScaledErrors": lambda s: losses.AbsoluteError("scaled error", **s),
}
_RECORDS = ["AllColumns", "KernelColumns", "Choices", "Fit", "Loss", "Predictor"]
_RENAMED = {"function": "least", "count": "least", "hurries": "doubles_on_errors"}
_GONE = "_loss _seed _score _columns _choices _witness _known_rows _bias_warning _fit"


class _Receiver:
    """Takes the state of a class that is gone. A loss turns into today's at once."""

    def __setstate__(self, state: State) -> None:
        if convert := _LOSSES.get(type(self).__name__):
            loss = convert(state)
            self.__class__, state = type(loss), vars(loss)  # type: ignore[assignment]
        vars(self).update(state)


RECEIVERS = {n: type(n, (_Receiver,), {}) for n in [*_LOSSES, *tasks.TASKS, *_RECORDS]}


def upgrade(state: State, kind: type[P2LEstimator], task: tasks.Task) -> State:
    """Return a stored estimator's attributes as today's code keeps them."""
    threshold = state.pop("decision_threshold_", None)
    old = {name: state.pop(name) for name in _GONE.split() if name in state}
    if "certificate_" not in state:  # Unfitted, or a later fit raised.
        return state
    fields = _of_0_3_0(old["_fit"]) if "_fit" in old else _of_earlier(old, state, task)
    certificate, predictor = state["certificate_"], fields.pop("predictor")
    goal, schedule = fields.pop("goal"), dict(fields.pop("schedule"))
    schedule.pop("type", None)
    rest = np.setdiff1d(np.arange(fields["n_rows"]), state["pretrain_set_"])
    settings: Any = kind.__new__(kind)
    vars(settings).update({k: v for k, v in state.items() if k != "_sklearn_version"})
    if settings.estimator is None and len(state["history_"]) > 1:
        # The refits used the default base, even after an initial_estimator.
        settings.estimator = predictor.task.default_estimator()
    state["_fit"] = Fit(
        predictor=replace(predictor, region_threshold=certificate.region_threshold),
        certificate=certificate,
        threshold=threshold,
        history=state["history_"],
        settings=settings_of(settings),
        goal=Goal(
            bound=certificate.bound,
            threshold=predictor.loss.threshold,
            most_refitted=goal.get("refitted", goal.get("budget")),
            size=goal.get("size"),
            finds_threshold=predictor.loss.finds_threshold,
        ),
        schedule=Schedule(**{_RENAMED.get(k, k): v for k, v in schedule.items()}),
        pretraining=state["pretrain_set_"],
        certifying=state.get("certifying_set_", rest),
        picks=state["compression_set_"],
        **fields,
    )
    return state


def _of_0_3_0(fit: Any) -> State:
    old, choices = fit.predictor, fit.choices
    columns, task = getattr(old.columns, "trained_on", None), type(old.task).__name__
    kept = "n_rows sample_rows sample_losses known_rows labels_fingerprint bias_warning"
    return {name: getattr(fit, name) for name in kept.split()} | {
        "predictor": Predictor(task, old.loss, old.model, columns, old.classes),
        "seed": choices.seed,
        "goal": choices.goal_data,
        "schedule": choices.schedule_data,
        "reweights": choices.reweight,
        "hash_rows": row_hashes_0_2_0 if fit.has_hashes_of_0_2_0 else None,
    }


def _of_earlier(old: State, state: State, task: tasks.Task) -> State:
    """Read 0.2.0 or 0.1.0, which stored no choices. Only a replay needs those."""
    record = state["certificate_"]
    goal = {"size": (size := record.compression_size), "refitted": max(size - 1, 0)}
    chosen = old.get("_choices") or {
        "seed": old["_seed"],
        "goal": goal if record.target_risk else {},
        "schedule": {"least": 1, "divisor": 10, "max_rounds": state["max_rounds"]},
        "n_rows": len(state["pretrain_set_"]) + record.n_samples,
    }
    loss = old["_score"] if "_score" in old else _loss_of_0_1_0(old["_loss"], task)
    rows, row_losses = old.get("_witness", (np.empty(0, dtype=np.intp), np.empty(0)))
    model, classes = state["estimator_"], state.get("classes_", np.empty(0))
    return {name: chosen[name] for name in ("seed", "goal", "schedule", "n_rows")} | {
        "predictor": Predictor(task.name, loss, model, old.get("_columns"), classes),
        "reweights": chosen.get("reweight", False),
        "sample_rows": rows,
        "sample_losses": row_losses,
        "known_rows": old.get("_known_rows", np.empty(0, dtype=np.uint64)),
        "bias_warning": "".join(old.get("_bias_warning", [])),
        "hash_rows": row_hashes_0_2_0,
    }


def _loss_of_0_1_0(old: Any, task: tasks.Task) -> losses.Loss:
    state = {"threshold": old.threshold if math.isfinite(old.threshold) else None}
    if callable(old.function):
        return _own(task.own_loss, vars(old) | state)
    return _built_in(task, old.function, state)


def row_hashes_0_2_0(X: Any, y: Array) -> Hashes:
    """Hash rows as that release's fingerprints did, objects through their pickles."""
    return joined([_of_rows(X), _of_rows(y)])


def _of_rows(X: Any) -> Hashes:
    if sparse.issparse(X):  # First, as a DOK matrix is a Mapping too.
        return today.of_rows(X)
    if isinstance(X, Mapping):
        return joined(_of_rows(X[key]) for key in sorted(X, key=str))
    if is_frame(X):  # A polars column can hold an array or a struct in each row.
        cells = (scramble(_of_rows(c)) if c.ndim > 1 else _cells(c) for c in columns(X))
        terms = map(np.multiply, today.keys(X.shape[1]), cells)
        return sum(terms, np.zeros(len(X), dtype=np.uint64))
    if isinstance(X, list | tuple):
        return np.array([_of_item(item) for item in X], dtype=np.uint64)
    array = np.asarray(X.detach().cpu().float() if library(X) == "torch" else X)
    parts = (array[rows] for rows in chunks(array, np.arange(len(X))))
    return np.concatenate([combine(_cells(p).reshape(len(p), -1)) for p in parts])


def _of_item(item: Any) -> int:
    if not (isinstance(item, np.ndarray) or library(item) == "torch"):
        item = np.fromiter(item if isinstance(item, list | tuple) else [item], object)
    return int(_of_rows(item[None])[0])


def _cells(values: Array) -> Hashes:
    """Return the bits of each entry. Zero gives zero, as a sparse matrix needs."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.uint64)
    if values.dtype.kind in "biuf":
        return today.cell_hashes(values)
    items = values.ravel().tolist()
    texts = {v: today.of_text(v) for v in {v for v in items if type(v) is str}}
    numbers = [v if isinstance(v, Real | np.bool_) else np.nan for v in items]
    cells = _cells(np.array(numbers, dtype=float))
    for index, item in enumerate(items):
        if type(item) is str:
            cells[index] = texts[item]
        elif item is not numbers[index] and not is_missing(item):
            cells[index] = _of_object(item)
    return cells.reshape(values.shape)


def _of_object(item: Any) -> int:
    if isinstance(item, list | tuple | np.ndarray) or library(item) == "torch":
        return int(scramble(np.array([_of_item(item)], dtype=np.uint64))[0])
    if isinstance(item, Mapping):
        return _of_object(sorted(item.items(), key=lambda pair: str(pair[0])))
    return today.of_text(str(item)) if isinstance(item, str) else today.of_unknown(item)
