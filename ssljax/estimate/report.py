"""The result of an audit: its numbers, its words and its picture."""

import dataclasses
import decimal
import math
import textwrap
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ssljax._base.types import Array, Classes, Label
from ssljax.core.limits import Decision, Limits
from ssljax.core.model import Model
from ssljax.estimate import thresholds
from ssljax.estimate.checked import Checked
from ssljax.estimate.classes import ClassFindings, class_lines, in_brief, short
from ssljax.estimate.intervals import Interval
from ssljax.estimate.promises import Levels, fewest_for_sets
from ssljax.estimate.rates import Count, rate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_LISTED, _NAMED = 200, 2
_NO_PRECISION = (
    "That is not promised of {} alone, which takes some {} checked rows predicted so."
)
_NOT_KEPT = (
    "Rows of {} may be accepted as another class; to limit that, check some {} of each."
)
_MOST_BINS, _ROWS_PER_BIN = 10, 20


class Classifier(Protocol):
    """A model of ssljax or of scikit-learn."""

    def predict_proba(self, x: object, /) -> Array: ...


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` found. Print it for the report.

    Attributes:
        accuracy: The share of the rows that the model gets right; with several labels a
            row, wholly right.
        shares: Each class's true share of the rows.
        by_class: Each class's `recall` and `precision`, and what it is confused with.
        threshold: The confidence from which all predictions together are precise
            enough; or infinity. `accepts` also keeps the promises to each class.
        accepted: The share of the population that may be accepted.
        flagged: For each class in `recall`, the share of it that is to be read.
        set_sizes: The share of the population whose set has each number of classes.
        needed: For each promise, `"precision"`, `"kept"` and `"coverage"`, the classes
            that have too few checked rows for one of their own, and about how many such
            rows it takes. `"kept"` is that a class's rows are not accepted as another.
        warnings: What was odd about the checked rows, and how it was allowed for.
        precision: As given, like `coverage` and `confidence`.
    """

    accuracy: Interval[float]
    shares: dict[Label, Interval[float]]
    by_class: dict[Label, ClassFindings]
    threshold: float
    accepted: float
    flagged: dict[Label, float]
    set_sizes: dict[int, float]
    needed: dict[str, dict[Label, int]]
    warnings: tuple[str, ...]
    precision: float
    coverage: float
    confidence: float
    _checked: Checked
    _levels: Levels
    _limits: Limits
    _rows: Decision
    _has_population: bool
    _model: Classifier | None

    @property
    def model(self) -> Model:
        """The model with these thresholds, for its `accepts`. `save` keeps them."""
        if not isinstance(self._model, Model):
            raise TypeError("Only a model of ssljax can keep an audit's thresholds.")
        own = (
            part[: self._checked.num_known]
            for part in dataclasses.astuple(self._limits)
        )
        return self._model.replace(audit_limits=Limits(*own))

    def accepts(self, x: object) -> np.ndarray:
        """Whether each row's prediction may be accepted unread. None is unfamiliar."""
        is_accepted = self._limits.accepts(self._decision(x))
        if isinstance(self._model, Model):
            is_accepted &= ~self._model.unfamiliar(x)
        return is_accepted

    def sets(self, x: object) -> list[Classes]:
        """Each row's possible labels, the most probable first."""
        return self._named_sets(self._decision(x))

    def flags(self, x: object, label: Label) -> np.ndarray:
        """The rows to read, `[n]`, which hold the asked `recall` of a class."""
        if label not in self.flagged:
            raise ValueError(
                f"No recall was asked for {label!r}. Pass recall={{{label!r}: 0.9}} to "
                "audit."
            )
        k = self._checked.classes.index(label)
        return self._decision(x).proba[:, k] >= self._limits.flag[k]

    def _decision(self, x: object) -> Decision:
        assert self._model is not None
        return decision_of(self._model, x).widened(len(self._checked.classes))

    def _named_sets(self, decision: Decision) -> list[Classes]:
        order = np.argsort(-decision.proba, kind="stable")
        sets = self._limits.sets(decision)
        return [
            tuple(self._checked.classes[k] for k in ranked[is_in[ranked]])
            for ranked, is_in in zip(order, sets, strict=True)
        ]

    def plot(self, ax: "Axes | None" = None) -> "Figure | SubFigure":
        """Draw how often the checked rows are right at each confidence.

        Args:
            ax: The Matplotlib axes to draw on; a new figure by default.

        Returns:
            The figure, ready for `savefig`.
        """
        if ax is None:
            from matplotlib import pyplot  # From the `plot` extra.

            ax = pyplot.subplots(layout="constrained")[1]
        confidences, (rates, *ends) = self._reliability()
        ax.plot([0, 1], [0, 1], ":", color="gray", label="Right as often as it claims")
        ax.errorbar(
            confidences,
            rates,
            abs(np.array(ends) - rates),
            fmt="o-",
            label=f"Checked rows, with {_percent(self.confidence)} intervals",
        )
        if self.threshold <= 1:
            ax.axvspan(
                self.threshold, 1, alpha=0.1, label="Precise enough, over all classes"
            )
        ax.set(title="Reliability", xlabel="Confidence", ylabel="Share that is right")
        ax.legend(loc="best")
        return ax.figure

    def _reliability(self) -> tuple[np.ndarray, Interval[np.ndarray]]:
        """The mean confidence in some bins of it, and the share that is right."""
        checked = self._checked
        scores, is_right, weight = (
            part[checked.is_given]
            for part in (checked.decision.confidence, checked.is_right, checked.weight)
        )
        count = np.clip(len(scores) // _ROWS_PER_BIN, 1, _MOST_BINS)
        bins = np.searchsorted(np.quantile(scores, np.arange(1, count) / count), scores)
        groups = bins[:, None] == np.unique(bins)
        usual = weight @ groups / groups.sum(0)
        hits, misses = (
            Count.of(groups & m[:, None], weight, usual) for m in (is_right, ~is_right)
        )
        means = (weight * scores) @ groups / (weight @ groups)
        return means, rate(hits, misses, self.confidence)

    def __repr__(self) -> str:
        return "\n".join(self.lines(_LISTED))

    def lines(self, most: int) -> list[str]:
        """The report, with at most so many classes."""
        shares = {label: in_brief(share) for label, share in self.shares.items()}
        return [
            *(line for text in self._summary() for line in textwrap.wrap(text, 88)),
            *class_lines(self.by_class, most, **{"true share": shares}),
            *(line for text in self._promises() for line in textwrap.wrap(text, 88)),
        ]

    def _summary(self) -> list[str]:
        count, is_stratified = len(self._checked), self._checked.design is not None
        return [
            *(f"Note: {text}" for text in self.warnings),
            f"From {count:,} checked row{'s' * (count > 1)}"
            f"{', stratified by predicted class' * is_stratified}. What follows holds "
            "only if they were drawn at random, and their labels had no part in "
            "fitting or choosing the model. "
            f"Each range is {_percent(self.confidence)} sure.",
            f"Accuracy: {_with_range(self.accuracy)}.",
        ]

    def _promises(self) -> list[str]:
        flags = map(self._flag_summary, self.flagged)
        return [*flags, self._acceptance(), self._set_summary()]

    def _flag_summary(self, label: Label) -> str:
        k = self._checked.classes.index(label)
        wanted, cut = self._levels.recall[k], self._limits.flag[k]
        head = f"To find {_percent(wanted)} of {label!r}, read "
        if not cut:
            needed = thresholds.fewest_rows(wanted, self.confidence)
            if self.by_class[label].num_rows >= needed:
                return (
                    f"{head}every row: too many of it may lie among the rows that were "
                    "left blank or seldom drawn. Check more rows, or ask for less."
                )
            return (
                f"{head}every row: a threshold takes at least {needed:,} checked rows "
                f"of it, and there are {self.by_class[label].num_rows:,}."
            )
        rows = self._rows.proba[:, k]
        count = f"{(rows >= cut).sum():,} rows, or " * self._has_population
        return (
            f"{head}{count}{self.flagged[label]:.0%} of all: those that give it a "
            f"probability of {_between(rows[rows < cut].max(initial=0), cut)} or more."
        )

    def _acceptance(self) -> str:
        wanted, count = _percent(self.precision), len(self._checked)
        if self.accepted:
            return self._what_is_accepted()
        needed = thresholds.fewest_rows(self.precision, self.confidence)
        cause = "the model errs too often, even where it is surest"
        if count < needed:
            cause = f"that takes at least {needed:,} checked rows"
        elif self.threshold <= 1:
            share = np.mean(self._rows.confidence >= self.threshold)
            cause = (
                f"for each class, that takes {needed:,} checked rows of it, or more. A "
                f"promise for all classes together (per_class=False, or --overall) "
                f"would accept {share:.0%}"
            )
        elif count < 10 * needed:
            cause = "check more rows, or ask for less"
        return f"No prediction can be promised to be {wanted} right: {cause}."

    def _what_is_accepted(self) -> str:
        scores, is_accepted = self._rows.confidence, self._limits.accepts(self._rows)
        refused, which = scores[~is_accepted].max(initial=0), ""
        if 0 < refused < (least := min(self._limits.accept)):
            which = f": those with a confidence of {_between(refused, least)} or more"
        is_for_each = self._levels.per_class and not self._checked.is_multilabel
        is_for_each &= not self.needed["precision"]
        return (
            f"{self.accepted:.0%} of the predictions may be accepted unread{which}. At "
            f"least {_percent(self.precision)} of them are right, with "
            f"{_percent(self.confidence)} certainty"
            f"{', and so in each predicted class' * is_for_each}."
            + self._exceptions("precision", _NO_PRECISION)
            + self._exceptions("kept", _NOT_KEPT)
        )

    def _set_summary(self) -> str:
        wanted, needed = _percent(self.coverage), fewest_for_sets(self.coverage)
        if len(self._checked) < needed:
            return (
                f"Every class is possible for every row: {wanted} sets take at least "
                f"{needed:,} checked rows."
            )
        mean = sum(size * share for size, share in self.set_sizes.items())
        whose = "each class's" if self._levels.per_class else "the"
        return (
            f"Sets of {mean:.1f} possible classes hold the true one for {wanted} of "
            f"{whose} rows, on average."
        ) + self._exceptions("coverage", "Not so for {}: it takes {} checked rows.")

    def _exceptions(self, promise: str, words: str) -> str:
        if not (needed := self.needed[promise]) or not self._levels.per_class:
            return ""
        labels = sorted(needed, key=lambda label: self.by_class[label].num_rows)
        named = ", ".join(repr(short(label)) for label in labels[:_NAMED])
        rest = len(labels) - _NAMED
        return " " + words.format(
            named + f" and {rest:,} more" * (rest > 0), needed[labels[0]]
        )


def decision_of(model: Classifier, x: object) -> Decision:
    """What a model of ssljax or of scikit-learn makes of some rows."""
    proba = model.predict_proba(x)
    return model.decide(proba) if isinstance(model, Model) else Decision.of(proba)


def _percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def _with_range(found: Interval[float]) -> str:
    """The ends are rounded outward."""
    low, high = math.floor(1000 * found.low) / 1000, math.ceil(1000 * found.high) / 1000
    return f"{found.estimate:.1%}, between {low:.1%} and {high:.1%}"


def _between(refused: float, least: float) -> str:
    """`least`, cut short. Rounding up would lose all the rows that tie with it."""
    exact = f"{decimal.Decimal(repr(float(least))):.20f}"
    texts = (exact[:length] for length in range(len("0.0000"), len(exact)))
    return next((text for text in texts if float(text) > refused), exact)
