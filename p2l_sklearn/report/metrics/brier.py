"""The squared error of the probabilities."""

from dataclasses import dataclass

import numpy as np

from p2l_sklearn.report.evaluation import Evaluation, Output
from p2l_sklearn.report.metrics.base import Form, Parts, RowMetric, cut_to
from p2l_sklearn.report.names import plain


@dataclass(frozen=True, kw_only=True)
class Brier(RowMetric):
    """Half the sum of squares over the classes, which is the usual score for two.

    With several labels, it is the mean of each label's score.
    """

    name = "brier"
    form = Form.MEAN
    reads = Output.PROBABILITIES
    arguments = ("prevalence",)

    @property
    def wording(self) -> str:
        """What it measures."""
        return "the Brier score"

    def parts(self, rows: Evaluation) -> Parts:
        """The score is the bad part. A class unknown to the model adds its own 1."""
        table = rows.probabilities
        if not rows.answer_type.has_one_class:
            return cut_to(((table - rows.y) ** 2).mean(axis=1), 1.0)
        squares = np.einsum("ij,ij->i", table, table) + 1
        for label, column in zip(map(plain, rows.classes), table.T, strict=True):
            squares -= 2 * column * rows.is_class(label)
        return cut_to(squares / 2, 1.0)
