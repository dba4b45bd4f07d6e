"""The result of `compare`: rows, their summary, a table and a plot."""

import dataclasses
import itertools
import math
import statistics
from typing import TYPE_CHECKING, TypedDict

import scipy.special

from ssljax._base.tables import table_lines
from ssljax.core.fit import Status, has_failed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_Z = 1.96
_HEADER = ("labels", "learner", "accuracy", "gain", "95% interval", "verdict")


class Run(TypedDict):
    """One of `Comparison.rows`."""

    learner: str
    labels: int
    labels_per_class: int | None
    draw: int
    accuracy: float
    baseline: str | None
    gain: float | None
    status: str


class Summary(TypedDict):
    """One of `Comparison.summary`."""

    learner: str
    labels: int
    baseline: str | None
    draws: int
    failures: int
    baseline_failures: int
    accuracy: float
    std: float | None
    gain: float | None
    gain_low: float | None
    gain_high: float | None


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Accuracies over label budgets and draws. Printing it gives a table.

    Attributes:
        rows: One dict per learner, budget and draw, which `pandas.DataFrame` accepts.
            The keys are `learner`, `labels`, `labels_per_class`, `draw`, `accuracy`
            (0 to 1), `baseline` (its name), `gain` (over it) and `status`. A baseline
            has `None` for `baseline` and `gain`. A failed fit has accuracy 0, and
            neither it nor a learner paired with it has a `gain`.
        measured_on: Which rows the accuracy is measured on, in words.
        row_errors: For a number of labels and a learner, the standard error that the
            choice of those rows gives its mean gain.
        copies: The most rows that a draw left unscored, as copies of its labeled ones.
    """

    rows: list[Run]
    measured_on: str
    row_errors: dict[tuple[int, str], float] = dataclasses.field(default_factory=dict)
    copies: int = 0

    @property
    def summary(self) -> list[Summary]:
        """One dict per budget and learner.

        The keys are `learner`, `labels`, `baseline`, `draws`, `failures`,
        `baseline_failures`, the mean `accuracy` and its `std`, and the mean `gain` with
        Student's 95% interval from `gain_low` to `gain_high`. What one draw cannot give
        is `None`. The interval covers the choice of labels; the printed verdict allows
        for the choice of test rows too.

        The accuracy is that of the fits that succeeded, or 0 if none did. After any
        failure, the learner's or its baseline's, there is no gain: the draws that
        remain are no fair sample.
        """
        groups: dict[tuple[int, str | None], list[Run]] = {}
        for row in self.rows:
            groups.setdefault((row["labels"], row["learner"]), []).append(row)
        return [
            _summarize(rows, groups.get((labels, rows[0]["baseline"]), []))
            for (labels, _), rows in groups.items()
        ]

    def __repr__(self) -> str:
        summary = self.summary
        errors = (self.row_errors.get((s["labels"], s["learner"]), 0) for s in summary)
        header, *body = table_lines(map(_cells, summary, errors), "><>>><", _HEADER)
        lines = [header]
        entries = zip(summary, body, strict=True)
        for _, block in itertools.groupby(entries, lambda pair: pair[0]["labels"]):
            lines += ["-" * len(header), *(line for _, line in block)]
        draws = summary[0]["draws"]
        spread = f": mean ± standard deviation over {draws} draws of the labels"
        lines += [
            "",
            f"Accuracy (%) on {self.measured_on}{spread if draws > 1 else ''}.",
            "Gain: points over the supervised baseline on the same draws.",
        ]
        if self.copies:
            lines.append(
                f"Up to {self.copies:,} copies of labeled rows were not scored."
            )
        pairs = {s["learner"]: s["baseline"] for s in summary if s["baseline"]}
        if len(set(pairs.values())) > 1:
            lines += [f"  {name} is paired with {to}" for name, to in pairs.items()]
        return "\n".join(lines)

    def plot(self, ax: "Axes | None" = None) -> "Figure | SubFigure":
        """Draw learning curves with a band of one standard deviation.

        Needs matplotlib, from the `plot` extra.

        Args:
            ax: The axes to draw on; a new figure by default.

        Returns:
            The matplotlib figure, ready for `savefig`.
        """
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        curves: dict[str, list[Summary]] = {}
        for entry in self.summary:
            curves.setdefault(entry["learner"], []).append(entry)
        lines = []
        for entries in curves.values():
            budgets = [entry["labels"] for entry in entries]
            low, mean, high = (
                [100 * (_accuracy(e) + side * (e["std"] or 0)) for e in entries]
                for side in (-1, 0, 1)
            )
            lines += ax.plot(budgets, mean, "o-" if entries[0]["baseline"] else "s--")
            ax.fill_between(
                budgets, low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0
            )
        ax.set(xscale="log", xlabel="Labeled rows")
        ax.set_ylabel(f"Accuracy on {self.measured_on} (%)")
        ax.set_xticks(budgets, map(str, budgets))
        ax.set_xticks([], minor=True)
        # Some versions leave out a label that starts with an underscore.
        legend = ax.legend(lines, ["-"] * len(lines))
        for text, name in zip(legend.get_texts(), curves, strict=True):
            text.set_text(str(name))
            text.set_parse_math(False)  # A "$" in a name is not a formula.
        return ax.figure


def _summarize(rows: list[Run], baseline_rows: list[Run]) -> Summary:
    count = len(rows)
    accuracies = [row["accuracy"] for row in rows if not _is_failure(row)]
    failures = count - len(accuracies)
    baseline_failures = sum(map(_is_failure, baseline_rows))
    gain = low = high = None
    if rows[0]["baseline"] and not failures and not baseline_failures:
        gains = [row["gain"] for row in rows if row["gain"] is not None]
        gain = statistics.fmean(gains)
        if count > 1:
            quantile = float(scipy.special.stdtrit(count - 1, 0.975))
            margin = quantile * statistics.stdev(gains) / math.sqrt(count)
            low, high = gain - margin, gain + margin
    return {
        "learner": rows[0]["learner"],
        "labels": rows[0]["labels"],
        "baseline": rows[0]["baseline"],
        "draws": count,
        "failures": failures,
        "baseline_failures": baseline_failures,
        "accuracy": statistics.fmean(accuracies or [0]),
        "std": statistics.stdev(accuracies) if len(accuracies) > 1 else None,
        "gain": gain,
        "gain_low": low,
        "gain_high": high,
    }


def _is_failure(row: Run) -> bool:
    return bool(has_failed(Status[row["status"]]))


def _accuracy(entry: Summary) -> float:
    """NaN if no fit succeeded, which leaves a gap in a curve."""
    return math.nan if entry["failures"] == entry["draws"] else entry["accuracy"]


def _cells(entry: Summary, row_error: float) -> tuple[str, ...]:
    accuracy = "" if math.isnan(mean := _accuracy(entry)) else f"{100 * mean:.1f}"
    if entry["std"] is not None:
        accuracy += f" ± {100 * entry['std']:4.1f}"
    gain = interval = verdict = ""
    if entry["gain"] is not None:
        gain = f"{100 * entry['gain']:+.1f}"
    low, high = entry["gain_low"], entry["gain_high"]
    if low is not None and high is not None:
        interval = f"{100 * low:+.1f} to {100 * high:+.1f}"
        verdict = "helps" if low > 0 else "hurts" if high < 0 else "unclear"
        if verdict != "unclear" and abs(low + high) / 2 < _Z * row_error:
            verdict = "unclear: too few rows to score"
    if entry["failures"]:
        verdict = f"{entry['failures']} of {entry['draws']} fits failed"
    elif entry["baseline_failures"]:
        verdict = "none: the baseline failed"
    return (
        str(entry["labels"]),
        str(entry["learner"]),
        accuracy,
        gain,
        interval,
        verdict,
    )
