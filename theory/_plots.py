"""What the reports' plots share. Matplotlib comes with the `plot` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure


def axes(ax: Axes | None) -> Axes:
    """The given axes, or new ones."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def finish(ax: Axes, *, title: str, xlabel: str, ylabel: str) -> Figure | SubFigure:
    """Name the plot, add a legend of whatever has a label, and return the figure."""
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    if ax.get_legend_handles_labels()[1]:
        ax.legend()
    return ax.figure
