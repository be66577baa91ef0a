"""The picks among the rows, with the model's boundary or tube."""

import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._model.outputs import columns_of
from p2l_sklearn._plots.base import Display, literal
from p2l_sklearn._rows import library
from p2l_sklearn._unwrap import unwrap

Array = NDArray[Any]


class PicksDisplay(Display):
    """The picks of a classifier on two features, or of a regressor on one.

    Parameters
    ----------
    X : ndarray of shape (n_rows, 2) or (n_rows, 1)
        The rows.
    y : ndarray
        The targets or, for a classifier, positions in ``classes``.
    picks : ndarray of int
        The picks' positions in X.
    grid : list of ndarray
        For each feature, the values at which the model was evaluated.
    response : ndarray
        The predictions on the grid, coded as y is.
    classes : ndarray, default=None
        A classifier's labels.
    half_width : float, default=None
        The half-width of a regressor's tube.
    names : list of str, default=None
        The axes' labels.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        X: Array,
        y: Array,
        picks: Array,
        grid: list[Array],
        response: Array,
        classes: Array | None = None,
        half_width: float | None = None,
        names: list[str] | None = None,
    ) -> None:
        self.X = X
        self.y = y
        self.picks = picks
        self.grid = grid
        self.response = response
        self.classes = classes
        self.half_width = half_width
        self.names = names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        grid_resolution: int = 200,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model with the rows that it was fitted on, in their order."""
        fit = unwrap(estimator).fit
        classes = fit.predictor.classes if len(fit.predictor.classes) else None
        points, y = np.asarray(X, dtype=float), np.asarray(y).ravel()
        count = fit.n_rows
        shape = (count, 1 if classes is None else 2)
        if points.shape != shape or len(y) != count:
            raise ValueError(
                f"X has shape {points.shape} and y has {len(y)} values, but this plot "
                f"needs the rows that were fitted: X of shape {shape} and one target "
                "each. It draws classifiers on two features and regressors on one."
            )
        grid = [_padded_range(column, grid_resolution) for column in points.T]
        mesh = np.column_stack([axis.ravel() for axis in np.meshgrid(*grid)])
        response = np.ravel(estimator.predict(_like(X, mesh)))
        if classes is not None:
            y, response = columns_of(y, classes), columns_of(response, classes)
        certificate = fit.certificate
        names = [str(name) for name in getattr(X, "columns", ["x₁", "x₂"])]
        return cls(
            X=points,
            y=y,
            picks=fit.picks,
            grid=grid,
            response=response,
            classes=classes,
            half_width=certificate.region_threshold
            if certificate.region == "interval"
            else None,
            names=names if classes is not None else [names[0], "y"],
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on these axes, or on new ones."""
        ax = self._axes(ax)
        if self.classes is None:
            points = np.column_stack([self.X, self.y])
            self._draw_tube(ax)
        else:
            points = self.X
            self._draw_regions(ax, self.classes)
        ring = {"s": 70, "facecolors": "none", "edgecolors": "black", "zorder": 3}
        ax.scatter(*points[self.picks].T, label=f"{len(self.picks)} picks", **ring)
        if self.names:
            ax.set(xlabel=literal(self.names[0]), ylabel=literal(self.names[1]))
        ax.legend()
        return self

    def _draw_tube(self, ax: Any) -> None:
        x, centre, half_width = self.grid[0], self.response, self.half_width
        ax.scatter(self.X[:, 0], self.y, s=8, color="grey", label="Rows")
        ax.plot(x, centre, color="C0", label="Prediction")
        if half_width is not None:
            band = {"color": "C0", "alpha": 0.2, "label": "predict_interval"}
            ax.fill_between(x, centre - half_width, centre + half_width, **band)

    def _draw_regions(self, ax: Any, classes: Array) -> None:
        regions = self.response.reshape(len(self.grid[1]), -1)
        for code, label in enumerate(classes):
            colour, inside = f"C{code}", (regions == code).astype(float)
            ax.contourf(*self.grid, inside, [0.5, 1.5], colors=[colour], alpha=0.15)
            if 0 < inside.mean() < 1:
                ax.contour(*self.grid, inside, [0.5], colors="dimgrey", linewidths=0.8)
            members = self.X[self.y == code]
            ax.scatter(*members.T, s=8, color=colour, label=literal(f"Class {label}"))


def _padded_range(values: Array, count: int) -> Array:
    low, high = np.nanmin(values), np.nanmax(values)
    pad = 0.05 * (high - low) or 1.0
    return np.linspace(low - pad, high + pad, count)


def _like(X: Any, values: Array) -> Any:
    """Put values in a frame with X's columns, if X is a frame."""
    if library(X) not in ("pandas", "polars"):
        return values
    return sys.modules[library(X)].DataFrame(
        dict(zip(X.columns, values.T, strict=True))
    )
