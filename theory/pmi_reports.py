"""What the checks of Theorem 4 return."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from theory import _plots, _text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

# With more cells than this, a plot shows their density.
_MOST_DOTS = 5000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PMICheck:
    """Trained scores beside their predicted optimum, over the cells that were counted.

    Attributes:
        method: What was trained, and how.
        target: The name of the predicted optimum.
        dim: The length of the vectors.
        counts: The nonzero counts, row by row, `[cells]`.
        scores: The trained score of each of those cells.
        optimum: Its predicted score.
        empty_scores: The scores of the cells with no count, whose optimum for
            skip-gram is minus infinity. Words that never occur are left out.
        uncorrected_error: `max_error` against the commonly quoted form: PMI - log k
            whatever the noise power, and for GloVe, PMI with no margins removed.
        loss: The expected skip-gram loss per pair; `None` for GloVe.
        least_loss: Its value at the optimum, which no vectors can beat.
        converged: Whether training met its stopping rule; `None` if it has none.
        control: The same check with too few dimensions, or `None`.
    """

    method: str
    target: str
    dim: int
    counts: np.ndarray
    scores: np.ndarray
    optimum: np.ndarray
    empty_scores: np.ndarray
    uncorrected_error: float
    loss: float | None
    least_loss: float | None
    converged: bool | None
    control: PMICheck | None = None

    @property
    def max_error(self) -> float:
        """The largest absolute difference between a score and its optimum."""
        return float(np.abs(self.scores - self.optimum).max())

    @property
    def weighted_error(self) -> float:
        """The root mean square difference, with each cell weighted by its count."""
        squares = np.square(self.scores - self.optimum)
        return math.sqrt(np.average(squares, weights=self.counts))

    @property
    def correlation(self) -> float:
        """Pearson's, of the scores with the optimum; NaN if either is constant."""
        return self._correlation(None)

    @property
    def weighted_correlation(self) -> float:
        """`correlation`, with each cell weighted by its count."""
        return self._correlation(self.counts)

    def _correlation(self, weights: np.ndarray | None) -> float:
        if min(np.ptp(self.scores), np.ptp(self.optimum)) < 1e-12:
            return math.nan
        moments = np.cov(self.scores, self.optimum, aweights=weights, ddof=0)
        return min(float(moments[0, 1]) / math.sqrt(moments[0, 0] * moments[1, 1]), 1.0)

    def plot(self, ax: Axes | None = None) -> Figure | SubFigure:
        """Draw the scores against their optimum. Returns the figure."""
        ax = _plots.axes(ax)
        if len(self.scores) > _MOST_DOTS:
            ax.hexbin(self.optimum, self.scores, bins="log", cmap="Blues", mincnt=1)
        else:
            ax.scatter(self.optimum, self.scores, s=12, label="trained")
            if self.control:
                label = f"control, dimension {self.control.dim}"
                ax.scatter(
                    self.optimum, self.control.scores, s=4, label=label, zorder=0
                )
        ends = self.optimum.min(), self.optimum.max()
        ax.plot(ends, ends, color="black", linewidth=0.8)
        return _plots.finish(
            ax,
            title=f"Dimension {self.dim}: correlation {self.correlation:.3f}",
            xlabel=self.target,
            ylabel="dot product",
        )

    def __repr__(self) -> str:
        terms: list[tuple[str, object]] = [
            ("largest error", self.max_error),
            ("weighted error", self.weighted_error),
            ("correlation", self.correlation),
            ("weighted correlation", self.weighted_correlation),
        ]
        if not math.isclose(self.uncorrected_error, self.max_error, abs_tol=1e-9):
            terms += [("largest error, uncorrected", self.uncorrected_error)]
        if self.loss is not None:
            terms += [("loss", self.loss), ("least possible loss", self.least_loss)]
        if len(self.empty_scores):
            name = f"median score of {len(self.empty_scores)} empty cells"
            terms += [(name, np.median(self.empty_scores))]
        if self.control:
            name = f"control: largest error at dimension {self.control.dim}"
            terms += [(name, self.control.max_error)]
        return _text.summary(
            f"{self.method}, dimension {self.dim}, against {self.target} in "
            f"{len(self.counts)} cells",
            terms,
            "Training reached max_steps first." if self.converged is False else "",
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DimensionCheck:
    """Theorem 4 at several dimensions. The low ones are its control.

    Attributes:
        reports: The check at each dimension.
    """

    reports: dict[int, PMICheck]

    def plot(self, ax: Axes | None = None) -> Figure | SubFigure:
        """Draw the errors against the dimension. Returns the figure."""
        ax = _plots.axes(ax)
        for name, label in (("max_error", "largest"), ("weighted_error", "weighted")):
            errors = [getattr(report, name) for report in self.reports.values()]
            ax.loglog(list(self.reports), errors, marker="o", label=label)
        return _plots.finish(ax, title="Theorem 4", xlabel="dimension", ylabel="error")

    def __repr__(self) -> str:
        first = next(iter(self.reports.values()))
        stopped = [dim for dim, report in self.reports.items() if not report.converged]
        names = "max_error", "weighted_error", "correlation", "weighted_correlation"
        return _text.table(
            f"{first.method}, against {first.target} in {len(first.counts)} cells",
            ["dim", *names],
            (
                [dim, *(getattr(report, name) for name in names)]
                for dim, report in self.reports.items()
            ),
            f"Training reached max_steps first at {stopped}." if stopped else "",
        )
