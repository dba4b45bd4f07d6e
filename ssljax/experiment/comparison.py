"""The result of `compare`: its records, their summary, tables and a plot."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import scipy.special

from ssljax._base.tables import latex_table, markdown_table, table_lines
from ssljax.core.fit import Status, has_failed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

Run: TypeAlias = dict[str, Any]
"""One of `Comparison.rows`. Users name some of its keys, so no type can list them."""

_PLACE = "learner", "labels", "labels_per_class", "draw", "seed"
RESERVED_NAMES = (
    *(*_PLACE, "baseline", "gain", "status", "settings", "metric", "mean"),
    *("draws", "failures", "baseline_failures", "std", "gain_low", "gain_high"),
)
_AXES = "learner", "labels", "draw", "seed"
_Z = 1.96


def gain_key(metric: str) -> str:
    """Under which a row holds its gain in a metric."""
    return "gain" if metric == "accuracy" else f"{metric}_gain"


class _Entry(NamedTuple):
    """One learner's scores under one budget. `Comparison.summary` describes them."""

    learner: str
    labels: int
    metric: str
    baseline: str | None
    draws: int
    failures: int
    baseline_failures: int
    mean: float | None
    std: float | None
    gain: float | None
    gain_low: float | None
    gain_high: float | None


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Scores over learners, budgets of labels, draws and seeds. It prints as a table.

    Attributes:
        rows: One dict for each scored fit. The keys are `learner`, `labels`,
            `labels_per_class`, `draw`, `seed`, `baseline` (its name), `accuracy` (0 to
            1), `gain` (over the baseline), `NAME` and `NAME_gain` for any other metric,
            `status`, and the `settings` that were chosen of a grid. A baseline has
            `None` for `baseline` and the gains. A failed fit has accuracy 0 and no
            other score, and neither it nor a learner paired with it has a gain.
        measured_on: Which rows were scored, in words.
        row_errors: For a number of labels, a learner and a metric, the standard error
            that the choice of those rows gives the mean gain.
        copies: The most rows that a draw left unscored, as copies of its labeled ones.
        metrics: Those that were asked for: 1 if higher is better, -1 if lower, or 0.
    """

    rows: list[Run]
    measured_on: str
    row_errors: dict[tuple[int, str, str], float] = dataclasses.field(
        default_factory=dict
    )
    copies: int = 0
    metrics: dict[str, int] = dataclasses.field(default_factory=lambda: {"accuracy": 1})

    @property
    def axes(self) -> dict[str, list[object]]:
        """The name and the entries of each axis of `scores`.

        They are `learner`, `labels`, `draw`, `seed` and `metric`.
        """
        axes = {
            name: [*dict.fromkeys(row[name] for row in self.rows)] for name in _AXES
        }
        return axes | {"metric": [*self.metrics]}

    @property
    def scores(self) -> np.ma.MaskedArray:
        """All of them, along `axes`. Those of failed fits are masked."""
        axes = self.axes
        scores = np.ma.masked_all([*map(len, axes.values())])
        for row in itertools.filterfalse(_is_failure, self.rows):
            place = tuple(axes[name].index(row[name]) for name in _AXES)
            scores[place] = [row[metric] for metric in self.metrics]
        return scores

    def records(self) -> list[dict[str, object]]:
        """A flat dict for each scored fit and metric, for any frame library.

        The keys are `learner`, `labels`, `labels_per_class`, `draw`, `seed`, `metric`,
        `value`, `baseline`, `gain`, `status`, and the path of each setting that a grid
        varies. What a fit does not have, as a failed one's value, is `None`; but a
        number that is no setting of its learner is NaN, so that its column has a type.
        """
        paths = {
            path: math.nan if isinstance(value, float) else None
            for row in self.rows
            for path, value in row["settings"].items()
        }
        return [
            {name: row[name] for name in _PLACE}
            | {"metric": metric, "value": None if _is_failure(row) else row[metric]}
            | {"baseline": row["baseline"], "gain": row[gain_key(metric)]}
            | {"status": row["status"], **paths, **row["settings"]}
            for row, metric in itertools.product(self.rows, self.metrics)
        ]

    @property
    def summary(self) -> list[Run]:
        """One dict for each metric, budget and learner.

        The keys are `learner`, `labels`, `metric`, `baseline`, `draws`, `failures` and
        `baseline_failures`; the mean, as `mean` and under the metric's name, and its
        `std`; and the mean `gain` with Student's 95% interval from `gain_low` to
        `gain_high`. Seeds are averaged within a draw, unless there is just one draw.
        What one fit cannot give is `None`. The interval covers the choice of labels;
        the printed verdict allows for the choice of test rows too.

        The mean is that of the fits that succeeded; if none did, only an accuracy has
        one, of 0. After any failure, the learner's or its baseline's, there is no gain:
        the draws that remain are no fair sample.
        """
        summary = []
        for entry in itertools.chain(*map(self._entries, self.metrics)):
            mean = entry.mean or 0.0 if entry.metric == "accuracy" else entry.mean
            summary.append(entry._asdict() | {"mean": mean, entry.metric: mean})
        return summary

    def to_markdown(self, metric: str | None = None) -> str:
        """A paper's table: a row for each learner, and a column for each budget.

        A cell has the mean and its standard deviation, and then the paired gain over
        the baseline with its 95% interval.

        Args:
            metric: The one to show; by default all, each in its own rows.
        """
        return markdown_table(*self._wide(metric))

    def to_latex(self, metric: str | None = None) -> str:
        """The table of `to_markdown`, as a `tabular` for the package booktabs."""
        return latex_table(*self._wide(metric))

    def __repr__(self) -> str:
        lines = list(itertools.chain(*map(self._printed, self.metrics)))
        lines += ["Gain: over the supervised baseline on the same draws."]
        if self.copies:
            lines.append(
                f"Up to {self.copies:,} copies of labeled rows were not scored."
            )
        pairs = {
            row["learner"]: row["baseline"] for row in self.rows if row["baseline"]
        }
        if len(set(pairs.values())) > 1:
            lines += [f"  {name} is paired with {to}" for name, to in pairs.items()]
        return "\n".join(lines).lstrip("\n")

    def plot(
        self, ax: "Axes | None" = None, *, metric: str | None = None
    ) -> "Figure | SubFigure":
        """Draw learning curves with a band of one standard deviation.

        Needs matplotlib, from the `plot` extra.

        Args:
            ax: The axes to draw on; a new figure by default.
            metric: The one to draw; the first by default.

        Returns:
            The matplotlib figure, ready for `savefig`.
        """
        import matplotlib.pyplot as plt

        metric = self._chosen(metric)[0]
        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        curves: dict[str, list[_Entry]] = {}
        for entry in self._entries(metric):
            curves.setdefault(entry.learner, []).append(entry)
        lines, unit = [], 100 if self._is_percent(metric) else 1
        for entries in curves.values():
            budgets = [entry.labels for entry in entries]
            # Where no fit succeeded, NaN leaves a gap in the curve.
            mean = unit * np.array([entry.mean for entry in entries], float)
            std = unit * np.array([entry.std or 0 for entry in entries])
            lines += ax.plot(budgets, mean, "o-" if entries[0].baseline else "s--")
            color = lines[-1].get_color()
            ax.fill_between(
                budgets, mean - std, mean + std, color=color, alpha=0.15, linewidth=0
            )
        ax.set(xscale="log", xlabel="Labeled rows")
        ax.set_ylabel(self._title(metric), parse_math=False)
        ax.set_xticks(budgets, map(str, budgets))
        ax.set_xticks([], minor=True)
        # Some versions leave out a label that starts with an underscore.
        legend = ax.legend(lines, ["-"] * len(lines))
        for text, name in zip(legend.get_texts(), curves, strict=True):
            text.set_text(str(name))
            text.set_parse_math(False)  # A "$" in a name is not a formula.
        return ax.figure

    def _entries(self, metric: str) -> list[_Entry]:
        groups: dict[tuple[int, str | None], list[Run]] = {}
        for row in self.rows:
            groups.setdefault((row["labels"], row["learner"]), []).append(row)
        return [
            _summarize(metric, rows, groups.get((labels, rows[0]["baseline"]), []))
            for (labels, _), rows in groups.items()
        ]

    def _chosen(self, metric: str | None) -> list[str]:
        if metric is not None and metric not in self.metrics:
            raise ValueError(
                f"metric must be one of {[*self.metrics]}, got {metric!r}."
            )
        return [*self.metrics] if metric is None else [metric]

    def _is_percent(self, metric: str) -> bool:
        values = (row[metric] for row in self.rows if not _is_failure(row))
        return self.metrics[metric] > 0 and all(0 <= value <= 1 for value in values)

    def _title(self, metric: str) -> str:
        name = "Accuracy" if metric == "accuracy" else metric
        return f"{name}{' (%)' * self._is_percent(metric)} on {self.measured_on}"

    def _cells(self, entry: _Entry) -> tuple[str, str, str]:
        """The mean with its deviation, the gain, and its interval."""
        unit, form = (100, ".1f") if self._is_percent(entry.metric) else (1, "#.3g")

        def text(value: float | None, sign: str = "") -> str:
            return "" if value is None else format(unit * value, sign + form)

        ends = text(entry.gain_low, "+"), text(entry.gain_high, "+")
        mean = " ± ".join(filter(None, [text(entry.mean), text(entry.std)]))
        return mean, text(entry.gain, "+"), " to ".join(filter(None, ends))

    def _verdict(self, entry: _Entry) -> str:
        low, high, sign = entry.gain_low, entry.gain_high, self.metrics[entry.metric]
        if entry.failures:
            fits = sum(
                r["learner"] == entry.learner and r["labels"] == entry.labels
                for r in self.rows
            )
            return f"{entry.failures} of {fits} fits failed"
        if entry.baseline_failures:
            return "none: the baseline failed"
        if low is None or high is None or not sign:
            return ""
        if low <= 0 <= high:
            return "unclear"
        error = self.row_errors.get((entry.labels, entry.learner, entry.metric), 0)
        if abs(low + high) / 2 < _Z * error:
            return "unclear: too few rows to score"
        return "helps" if sign * low > 0 else "hurts"

    def _printed(self, metric: str) -> Iterator[str]:
        entries = self._entries(metric)
        cells = (
            (str(e.labels), str(e.learner), *self._cells(e), self._verdict(e))
            for e in entries
        )
        titles = "labels", "learner", metric, "gain", "95% interval", "verdict"
        header, *body = table_lines(cells, "><>>><", titles)
        yield from ("", header)
        pairs = zip(entries, body, strict=True)
        for _, block in itertools.groupby(pairs, lambda pair: pair[0].labels):
            yield from ("-" * len(header), *(line for _, line in block))
        draws = entries[0].draws
        over = f"{draws} draws of the labels" if draws > 1 else "the seeds"
        has_spread = any(entry.std is not None for entry in entries)
        spread = f": mean ± standard deviation over {over}" * has_spread
        yield from ("", f"{self._title(metric)}{spread}.")

    def _wide(self, metric: str | None) -> tuple[list[list[str]], str, list[str]]:
        """The rows, the alignment and the header of a paper's table."""
        rows: dict[tuple[str, str], list[str]] = {}
        for entry in itertools.chain(*map(self._entries, self._chosen(metric))):
            mean, gain, interval = self._cells(entry)
            note = ", ".join(filter(None, [gain, interval]))
            if entry.failures or entry.baseline_failures:
                note = self._verdict(entry)
            name = entry.metric + " (%)" * self._is_percent(entry.metric)
            cell = f"{mean} ({note})".lstrip() if note else mean
            rows.setdefault((name, str(entry.learner)), []).append(cell)
        budgets = [f"{labels} labels" for labels in self.axes["labels"]]
        body = [[*names, *cells] for names, cells in rows.items()]
        return body, "<<" + "<" * len(budgets), ["metric", "learner", *budgets]


def _summarize(metric: str, rows: list[Run], baseline_rows: list[Run]) -> _Entry:
    draws = len({row["draw"] for row in rows})

    def by_unit(key: str) -> list[float]:
        """The means of what varies independently: the draws, or else the seeds."""
        units: dict[int, list[float]] = {}
        for row in itertools.filterfalse(_is_failure, rows):
            units.setdefault(row["draw" if draws > 1 else "seed"], []).append(row[key])
        return [*map(statistics.fmean, units.values())]

    scores = by_unit(metric)
    failures, baseline_failures = (
        sum(map(_is_failure, r)) for r in (rows, baseline_rows)
    )
    gain = low = high = None
    if rows[0]["baseline"] and not failures and not baseline_failures:
        gains = by_unit(gain_key(metric))
        gain = statistics.fmean(gains)
        if len(gains) > 1:
            quantile = float(scipy.special.stdtrit(len(gains) - 1, 0.975))
            margin = quantile * statistics.stdev(gains) / math.sqrt(len(gains))
            low, high = gain - margin, gain + margin
    return _Entry(
        learner=rows[0]["learner"],
        labels=rows[0]["labels"],
        metric=metric,
        baseline=rows[0]["baseline"],
        draws=draws,
        failures=failures,
        baseline_failures=baseline_failures,
        mean=statistics.fmean(scores) if scores else None,
        std=statistics.stdev(scores) if len(scores) > 1 else None,
        gain=gain,
        gain_low=low,
        gain_high=high,
    )


def _is_failure(row: Run) -> bool:
    return bool(has_failed(Status[row["status"]]))
