"""How well a model finds each class."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ssljax._base.tables import table_lines
from ssljax._base.types import Label
from ssljax.estimate.checked import Checked
from ssljax.estimate.design import Unseen
from ssljax.estimate.intervals import Interval
from ssljax.estimate.rates import Count, each, rate

_MOST_CONFUSED = 3


class ClassFindings(NamedTuple):
    """What checked or held-out rows say of one class.

    Attributes:
        recall: The share of its rows that the model gives it. The estimate is NaN if no
            such row was seen, and the ends are then 0 and 1; likewise for `precision`.
        precision: The share of the rows that the model gives it that are its own.
        num_rows: How many of the rows are of the class.
        confused_with: The classes that its rows were given instead, each with the share
            of them; the commonest first.
        words: From `Auto`: the words and columns that tell it best from the others.
    """

    recall: Interval[float]
    precision: Interval[float]
    num_rows: int
    confused_with: tuple[tuple[Label, float], ...]
    words: tuple[str, ...] = ()


def class_findings(
    checked: Checked, confidence: float, weight: np.ndarray | None = None
) -> dict[Label, ClassFindings]:
    """For each class. A blank row counts against whichever end it could move.

    With a `weight`, the rows count for that, and one more would be like those seen.
    """
    chosen, truth = checked.decision.chosen, checked.truth
    blank, found = ~checked.is_given[:, None], checked.truth & chosen
    own, unseen = checked.weight, checked.unseen
    if weight is not None:
        members, others = (
            (weight @ m + weight.mean()) / (m.sum(0) + 1) for m in (truth, ~truth)
        )
        own, unseen = weight, Unseen(members, members, others, members)

    def interval(
        misses: np.ndarray, may_miss: np.ndarray, usual: np.ndarray
    ) -> list[Interval[float]]:
        def given(right: np.ndarray, wrong: np.ndarray) -> Interval[np.ndarray]:
            hits = Count.of(right, own, unseen.found)
            return rate(hits, Count.of(wrong, own, usual), confidence)

        plain = given(found, misses)
        if blank.any():
            low = given(found, misses | may_miss).low
            plain = plain._replace(
                low=low, high=given(found | blank & chosen, misses).high
            )
        return each(plain)

    recalls = interval(truth & ~chosen, blank & ~chosen, unseen.missed)
    precisions = interval(chosen & ~truth & ~blank, blank & chosen, unseen.mistaken)
    swaps = (own[:, None] * (truth & ~chosen)).T @ (chosen & ~truth)
    swaps /= np.maximum(own @ truth, 1e-30)[:, None]
    return {
        label: ClassFindings(
            recalls[k],
            precisions[k],
            int(truth[:, k].sum()),
            tuple(
                (checked.classes[other], float(swaps[k, other]))
                for other in np.argsort(-swaps[k], kind="stable")[:_MOST_CONFUSED]
                if swaps[k, other]
            ),
        )
        for k, label in enumerate(checked.classes)
    }


def weakest_first(found: Mapping[Label, ClassFindings]) -> list[Label]:
    """By recall, with one more row found and one missed, as few rows show little."""

    def smoothed(own: ClassFindings) -> float:
        return (np.nan_to_num(own.recall.estimate) * own.num_rows + 1) / (
            own.num_rows + 2
        )

    return sorted(found, key=lambda label: smoothed(found[label]))


def class_lines(
    found: Mapping[Label, ClassFindings], most: int, **more: Mapping[Label, str]
) -> list[str]:
    """A table of the weakest classes. `more` has any further columns, by title."""
    ranked = weakest_first(found)
    shown = ranked if len(ranked) <= most + 1 else ranked[:most]
    rows = [("class", "recall", "precision", "taken for", *more)] + [
        (
            short(label),
            in_brief(found[label].recall),
            in_brief(found[label].precision),
            "".join(short(other, 14) for other, _ in found[label].confused_with[:1]),
            *(column[label] for column in more.values()),
        )
        for label in shown
    ]
    if not any(own.num_rows for own in found.values()):  # No row was tested.
        rows = [(row[0], *row[4:]) for row in rows]
    lines = table_lines(rows, "<" * len(rows[0]))
    if rest := len(ranked) - len(shown):
        lines.append(f"and {rest:,} more classes")
    return [f"  {line}".rstrip() for line in lines]


def short(label: Label, most: int = 20) -> str:
    """Fit for a line of a table."""
    text = repr(str(label))[1:-1]
    return text if len(text) <= most else f"{text[: most - 1]}…"


def in_brief(found: Interval[float]) -> str:
    """As `26% (15-41)`, with the ends rounded outward."""
    if math.isnan(found.estimate):
        return "-"
    ends = math.floor(100 * found.low + 1e-9), math.ceil(100 * found.high - 1e-9)
    return f"{found.estimate:.0%} ({ends[0]}-{ends[1]})"
