"""Draw the sweeps, and save figures."""

import argparse
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def sweep_figure(panels: Mapping[str, Mapping[str, pd.DataFrame]]) -> Figure:
    """Draw a panel for each title: every method's bound and risk against the share."""
    figure = Figure(figsize=(4.2 * len(panels), 3.8), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (title, rows) in zip(axes, panels.items(), strict=True):
        for index, (name, trials) in enumerate(rows.items()):
            _draw_method(ax, name, trials, color=f"C{index}", marker="Do^"[index])
        ax.set(title=title, xlabel="Share of the rows for (pre)training")
    axes[0].set(ylabel="Bound (dashed) and risk (solid)", ylim=(0, None))
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def save(figure: Figure, name: str, options: argparse.Namespace) -> None:
    """Write a figure. That of a quick run never replaces that of a full one."""
    folder = options.figures or options.results
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"paper_{name}{'_quick' if options.quick else ''}.png"
    figure.savefig(path, dpi=90)
    print(f"Saved {path}")


def _draw_method(
    ax: Axes, name: str, trials: pd.DataFrame, color: str, marker: str
) -> None:
    for column, style, label in (("bound", "--", None), ("risk", "-", name)):
        by_share = trials.groupby("share")[column]
        mean, sd = by_share.mean(), by_share.std()
        ax.plot(mean, linestyle=style, color=color, marker=marker, ms=4, label=label)
        ax.fill_between(mean.index, mean - sd, mean + sd, color=color, alpha=0.12, lw=0)
