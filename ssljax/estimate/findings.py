"""What an audit finds: in numbers, in words and as a picture."""

import dataclasses
import decimal
import math
import textwrap
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from ssljax._base.tables import table_lines
from ssljax._base.types import Array, ArrayLike, Classes, Label
from ssljax.estimate import grounds, intervals, thresholds
from ssljax.estimate.intervals import Interval
from ssljax.estimate.sets import prediction_sets

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_LISTED = 200
_MOST_BINS, _ROWS_PER_BIN = 10, 20


class Classifier(Protocol):
    """A model of ssljax or of scikit-learn."""

    def predict_proba(self, x: object, /) -> Array: ...


class Checked(NamedTuple):
    """The checked rows, as the estimates take them. `y` is -1 where none was given."""

    proba: np.ndarray
    y: np.ndarray
    classes: Classes
    doubts: tuple[str, ...]

    def counting(self, rows: np.ndarray) -> "Checked":
        """Without the other rows, which are copies."""
        doubts = self.doubts
        if copies := len(self.y) - len(rows):
            doubts += (f"{copies:,} checked rows are copies, and are not counted.",)
        return Checked(self.proba[rows], self.y[rows], self.classes, doubts)

    def assuming(self, *, is_right: bool) -> np.ndarray:
        """`y`, with the best or the worst class for each row that has no label."""
        order = np.argsort(-self.proba, kind="stable")
        return np.where(self.y < 0, order[:, 0 if is_right else -1], self.y)

    def widened(self, proba: ArrayLike) -> np.ndarray:
        """The model's probabilities, with zeros for the classes that it lacks."""
        proba = np.asarray(proba)
        return np.pad(proba, ((0, 0), (0, len(self.classes) - proba.shape[1])))

    def set_sizes(self, proba: ArrayLike, coverage: float) -> np.ndarray:
        """Of other rows' prediction sets, which here hold at least the best class."""
        y = self.assuming(is_right=False)
        sets = prediction_sets(self.proba, y, self.widened(proba), coverage)
        return np.asarray(sets).sum(1).clip(1)

    def named_sets(self, proba: ArrayLike, coverage: float) -> list[Classes]:
        """Those sets as labels, the most probable first."""
        order = np.argsort(-self.widened(proba), kind="stable")
        sizes = self.set_sizes(proba, coverage)
        return [
            tuple(self.classes[index] for index in row[:size])
            for row, size in zip(order, sizes, strict=True)
        ]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` found. Print it for the report.

    Attributes:
        accuracy: The share of the rows that the model gets right.
        shares: Each class's true share of the rows.
        threshold: The confidence from which predictions may be accepted; or infinity.
        accepted: The share of the population that reaches it.
        set_sizes: The share of the population whose set has each number of classes.
        warnings: What was odd about the checked rows, and how it was allowed for.
        precision: As given, like `coverage` and `confidence`.
    """

    accuracy: Interval[float]
    shares: dict[Label, Interval[float]]
    threshold: float
    accepted: float
    set_sizes: dict[int, float]
    warnings: tuple[str, ...]
    precision: float
    coverage: float
    confidence: float
    _checked: Checked
    _has_population: bool
    _highest_refused: float
    _model: Classifier | None

    def accepts(self, x: object) -> np.ndarray:
        """Whether each row's prediction may be accepted unread, `[n]`."""
        return self._proba(x).max(1) >= self.threshold

    def sets(self, x: object) -> list[Classes]:
        """Each row's possible labels, the most probable first."""
        return self._checked.named_sets(self._proba(x), self.coverage)

    def _proba(self, x: object) -> np.ndarray:
        assert self._model is not None
        return np.asarray(self._model.predict_proba(x))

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
        proba, y = (part[self._checked.y >= 0] for part in self._checked[:2])
        scores, is_right = proba.max(1), proba.argmax(1) == y
        count = np.clip(len(y) // _ROWS_PER_BIN, 1, _MOST_BINS)
        bins = np.searchsorted(np.quantile(scores, np.arange(1, count) / count), scores)
        groups = [bins == number for number in np.unique(bins)]
        rates = np.array([is_right[rows].mean() for rows in groups])
        ends = [
            intervals.exact_ends(is_right[rows].sum(), rows.sum(), self.confidence)
            for rows in groups
        ]
        ax.plot([0, 1], [0, 1], ":", color="gray", label="Right as often as it claims")
        ax.errorbar(
            [scores[rows].mean() for rows in groups],
            rates,
            abs(np.transpose(ends) - rates),
            fmt="o-",
            label=f"Checked rows, with {_percent(self.confidence)} intervals",
        )
        if self.threshold <= 1:
            ax.axvspan(self.threshold, 1, alpha=0.1, label="May be accepted unread")
        ax.set(title="Reliability", xlabel="Confidence", ylabel="Share that is right")
        ax.legend(loc="best")
        return ax.figure

    def __repr__(self) -> str:
        found, count = self.accuracy, len(self._checked.y)
        lines = [
            *(f"Note: {text}" for text in self.warnings),
            f"From {count:,} checked row{'s' * (count > 1)}. What follows holds only "
            "if they were drawn at random, and their labels had no part in fitting or "
            f"choosing the model. Each range is {_percent(self.confidence)} sure.",
            "",
            f"Accuracy: {_with_range(found)}.",
            "",
            "True share of each class; these ranges are approximate:"
            if self._has_population
            else "True share of each class; a population would narrow these ranges:",
            *self._share_lines(),
            "",
            self._acceptance(),
            "",
            self._set_summary(),
        ]
        return "\n".join(textwrap.fill(line, 88) for line in lines)

    def _share_lines(self) -> list[str]:
        ranked = sorted(self.shares.items(), key=lambda pair: -pair[1].estimate)
        rows = [
            (repr(str(label)[:50])[1:-1], _with_range(share))
            for label, share in ranked[:_LISTED]
        ]
        lines = [f"  {line}" for line in table_lines(rows, "<<")]
        rest = len(ranked) - _LISTED
        return lines + [f"  and {rest:,} more"] * (rest > 0)

    def _acceptance(self) -> str:
        wanted = _percent(self.precision)
        promise = (
            f"At least {wanted} of them are right, with {_percent(self.confidence)} "
            "certainty."
        )
        if self.threshold == 0:
            return f"All predictions may be accepted unread. {promise}"
        if self.threshold <= 1:
            least = _between(self._highest_refused, self.threshold)
            return (
                f"Predictions with a confidence of {least} or "
                f"more may be accepted unread: {self.accepted:.0%} of the rows. "
                f"{promise}"
            )
        needed = thresholds.fewest_rows(self.precision, self.confidence)
        cause = "the model errs too often, even where it is surest"
        if len(self._checked.y) < needed:
            cause = f"that takes at least {needed:,} checked rows"
        elif len(self._checked.y) < 10 * needed:
            cause = "check more rows, or ask for less"
        return f"No prediction can be promised to be {wanted} right: {cause}."

    def _set_summary(self) -> str:
        wanted = _percent(self.coverage)
        needed = math.ceil(round(self.coverage / (1 - self.coverage), 6))
        if len(self._checked.y) < needed:
            return (
                f"Every class is possible for every row: {wanted} sets take at least "
                f"{needed:,} checked rows."
            )
        one = self.set_sizes.get(1, 0)
        text = (
            f"Sets of possible classes hold the true one for at least {wanted} of the "
            f"rows, on average. {one:.0%} of the rows have one class in their set"
        )
        if one == 1:
            return f"{text}."
        total = sum(size * share for size, share in self.set_sizes.items() if size > 1)
        return f"{text}, and the others a mean of {total / (1 - one):.1f}."


def findings_of(
    checked: Checked,
    population: np.ndarray | None,
    *,
    precision: float,
    coverage: float,
    confidence: float,
    model: Classifier | None,
) -> Audit:
    """An audit from probabilities. Without a population, the checked rows stand in."""
    proba, y, classes, doubts = checked
    is_given, rows = y >= 0, proba
    if missing := np.count_nonzero(~is_given):
        if 2 * missing > len(y):
            raise ValueError(
                f"{missing:,} of the {len(y):,} checked rows have no label. Fill them "
                "in, or delete them if they were not skipped for being hard."
            )
        doubts += (
            f"{missing:,} of the checked rows have no label. They may be the hard "
            "ones, so each range and promise allows for the worst. Fill them in for "
            "better ones.",
        )
    if population is not None:
        rows = checked.widened(population)
    worst, best = (checked.assuming(is_right=each) for each in (False, True))
    accuracy = (
        intervals.accuracy(proba[is_given], y[is_given], confidence).estimate,
        intervals.accuracy(proba, worst, confidence).low,
        intervals.accuracy(proba, best, confidence).high,
    )
    least = float(thresholds.threshold(proba, worst, precision, confidence))
    shares = _shares(checked, None if population is None else rows, confidence)
    if population is not None:
        grounds.refuse_selection(proba, rows, classes)
    sizes = np.bincount(checked.set_sizes(rows, coverage))
    scores = np.r_[proba.max(1), rows.max(1)]
    return Audit(
        accuracy=Interval(*map(float, accuracy)),
        shares={
            label: Interval(*map(float, share))
            for label, share in zip(classes, shares, strict=True)
        },
        threshold=least,
        accepted=float(np.mean(rows.max(1) >= least)),
        set_sizes={size: int(n) / len(rows) for size, n in enumerate(sizes) if n},
        warnings=doubts,
        precision=precision,
        coverage=coverage,
        confidence=confidence,
        _checked=checked,
        _has_population=population is not None,
        _highest_refused=float(scores[scores < least].max(initial=0)),
        _model=model,
    )


def _shares(
    checked: Checked, population: np.ndarray | None, confidence: float
) -> list[list[float]]:
    """For each class, the estimate and the ends. A row with no label may be of any."""
    y, count = checked.assuming(is_right=True), len(checked.classes)
    if population is None:
        found = np.transpose(
            [
                (hits / len(y), *intervals.exact_ends(hits, len(y), confidence))
                for hits in np.bincount(y, minlength=count).tolist()
            ]
        )
    else:
        found = np.array(
            intervals.class_shares(checked.proba, y, population, confidence)
        )
    guessed = np.bincount(y[checked.y < 0], minlength=count) / len(y)
    found[1:] += [-guessed, guessed.sum() - guessed]
    return found.clip(0, 1).T.tolist()


def _percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def _with_range(found: Interval[float]) -> str:
    """The ends are rounded outward."""
    low, high = math.floor(1000 * found.low) / 1000, math.ceil(1000 * found.high) / 1000
    return f"{found.estimate:.1%}, between {low:.1%} and {high:.1%}"


def _between(refused: float, least: float) -> str:
    """`least`, cut short. Rounding up would lose all the rows that tie with it."""
    exact = f"{decimal.Decimal(repr(least)):.20f}"
    texts = (exact[:length] for length in range(len("0.0000"), len(exact)))
    return next((text for text in texts if float(text) > refused), exact)
