"""What a report is about: the model, its rows and its decision rule."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from p2l_sklearn._loop.split import Mask
from p2l_sklearn._model.outputs import columns_of
from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.names import plain, quoted, shown

if TYPE_CHECKING:
    from p2l_sklearn.report.observed import Observed

_Table = tuple[tuple[str | int, ...], ...]

_MOST_CLASSES_CROSSED = 12  # A wider confusion table does not fit on a page.


@dataclass(frozen=True, kw_only=True)
class Context:
    """Plain data, for the filed document and a monitor. No bound depends on it."""

    name: str  # The model, in a line.
    model: str  # The model in full, as scikit-learn prints it.
    settings: tuple[tuple[str, str], ...]
    loss: str
    decision_rule: str
    n_rows: int
    n_pretraining: int
    n_certifying: int  # One for each certifying group, with groups.
    n_influential: int  # The picks that influenced the decisions.
    # A header, then for each true class: its other rows by prediction, and its picks.
    confusion: _Table
    task: str  # A key of ANSWER_TYPES.
    half_width: float | None  # Within which a regressor's prediction is right.
    other_subgroups: tuple[Any, ...]  # The values of ``by`` that have no claim.
    is_own_rule: bool  # Whether the decisions are those of the fit's certificate.
    rule_digest: str | None  # Of the estimator that makes them instead, if one does.
    cut_off: tuple[Any, str, float] | None  # Its label, score and threshold.


def context_of(rows: "Observed", other_subgroups: tuple[Any, ...] = ()) -> Context:
    """Describe a fit and its certifying rows."""
    classifies = Output.DECISIONS in rows.outputs
    output = Output.DECISIONS if classifies else Output.FAILURES
    picks = rows.influence.influential_picks(output)
    return Context(
        name=rows.model_name,
        model=_less_indented(_in_full(rows.model)),
        settings=tuple(
            (k, " ".join(_in_full(v).split())) for k, v in rows.settings.items()
        ),
        loss=rows.loss_name,
        decision_rule=rows.decision_rule,
        n_rows=len(rows.all_y),
        n_pretraining=len(rows.pretraining_rows),
        n_certifying=len(rows.y),
        n_influential=int(picks.sum()),
        confusion=_confusion(rows, picks) if classifies else (),
        task=rows.answer_type.task.name,
        half_width=rows.answer_type.half_width,
        other_subgroups=other_subgroups,
        is_own_rule=rows.is_own_rule,
        rule_digest=rows.rule_digest,
        cut_off=rows.cut_off,
    )


def _in_full(thing: Any) -> str:
    try:
        text = thing.__repr__(N_CHAR_MAX=20_000)  # scikit-learn would cut it short.
    except TypeError:
        text = repr(thing)
    # An address would make two reports on one model differ.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _less_indented(text: str) -> str:
    """Indent by two spaces a level, since scikit-learn's layout runs off a page."""
    lines: list[str] = []
    open_levels: list[int] = []
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        open_levels = [level for level in open_levels if level < indent] + [indent]
        lines.append("  " * (len(open_levels) - 1) + line.lstrip())
    return "\n".join(lines)


def _confusion(rows: "Observed", picks: Mask) -> _Table:
    if Output.ONE_CLASS not in rows.outputs:
        return _confusion_by_label(rows, picks)
    classes, answers = rows.classes, rows.predictions
    if len(classes) <= _MOST_CLASSES_CROSSED:
        columns = {
            f"Predicted {quoted(c)}": rows.predicts(c) & ~picks
            for c in map(plain, classes)
        }
    else:
        is_wrong = answers.is_given & ~rows.is_right
        columns = {"Right": rows.is_right & ~picks, "Wrong": is_wrong & ~picks}
    if (unanswered := ~answers.is_given & ~picks).any():
        columns["No prediction"] = unanswered
    columns["Picks"] = picks
    truths = columns_of(rows.y, classes)
    counts = (
        np.bincount(truths[marks], minlength=len(classes)).tolist()
        for marks in columns.values()
    )
    names = (shown(plain(label)) for label in classes)
    return ("True class", *columns), *zip(names, *counts, strict=True)


def _confusion_by_label(rows: "Observed", picks: Mask) -> _Table:
    def line(label: int) -> tuple[str | int, ...]:
        has, says = rows.is_class(label), rows.predicts(label)
        cells = (has & says, has & ~says, ~has & says, ~has & ~says)
        counts = (int((cell & ~picks).sum()) for cell in cells)
        return str(label), *counts, int(picks.sum())

    header = ("Label", "Hits", "Misses", "False alarms", "Rightly absent", "Picks")
    return header, *map(line, rows.classes.tolist())
