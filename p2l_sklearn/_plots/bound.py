"""The bound against the number of picks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from p2l_sklearn._plots.base import Display
from p2l_sklearn.audit import get_certificate
from p2l_sklearn.bounds import risk_bound
from p2l_sklearn.certificate import rounded_up


class BoundDisplay(Display):
    """The bound ε against k, the number of picks.

    Parameters
    ----------
    sizes : array-like of int
        The values of k.
    curves : dict of array-like
        The bound at each k, for each legend entry.
    n : int
        The number of certifying rows.
    certified : tuple of (int, float), default=None
        A fit's own k and bound, to mark.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        sizes: ArrayLike,
        curves: Mapping[str, ArrayLike],
        n: int,
        *,
        certified: tuple[int, float] | None = None,
    ) -> None:
        self.sizes = sizes
        self.curves = curves
        self.n = n
        self.certified = certified

    @classmethod
    def from_parameters(
        cls,
        n: int,
        delta: float | Sequence[float] = 0.05,
        *,
        bound: str = "two-sided",
        ax: Any = None,
    ) -> Self:
        """Plot the bound for n certifying rows, at one or several deltas."""
        sizes = _spread(n)
        curves = {
            f"δ = {level:g}": [risk_bound(k, n, level, bound=bound) for k in sizes]
            for level in np.atleast_1d(delta).tolist()
        }
        return cls(sizes, curves, n).plot(ax=ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the table behind a fit's certificate, and mark the fit on it."""
        certificate = get_certificate(estimator)
        if certificate.target_risk is not None:
            raise ValueError(
                "With target_risk the number of picks is fixed in advance, so there "
                "is no table of bounds to plot. Use BoundDisplay.from_parameters."
            )
        k, n = certificate.compression_size, certificate.n_samples
        sizes = sorted({k, *_spread(min(n, 3 * k + 20))})
        sizes = [size for size in sizes if size >= (certificate.pick_budget or 0)]
        curve = [replace(certificate, compression_size=j).risk_bound for j in sizes]
        label = f"{certificate.bound.capitalize()} bound, δ = {certificate.delta:g}"
        point = k, certificate.risk_bound
        return cls(sizes, {label: curve}, n, certified=point).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on these axes, or on new ones."""
        ax = self._axes(ax)
        for label, curve in self.curves.items():
            ax.plot(self.sizes, curve, label=label)
        ax.plot(self.sizes, np.divide(self.sizes, self.n), "k:", label="k / n")
        if self.certified is not None:
            k, bound = self.certified
            label = f"This fit: {rounded_up(bound)} at k = {k}"
            ax.plot(k, bound, "k*", markersize=12, label=label)
        ax.set(xlabel=f"Picks k, of n = {self.n} certifying rows", ylabel="Risk bound")
        ax.legend()
        return self


def _spread(largest: int) -> list[int]:
    """Return up to 80 sizes, closer together where the bound bends."""
    return sorted({round(largest * step**2) for step in np.linspace(0, 1, 80).tolist()})
