"""Whether checked rows are ground for a claim: new, independent, and drawn at random.

Each test raises a false alarm less than once in 2,000 times.
"""

from collections.abc import Iterable

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.types import Classes
from ssljax.core.traces import Trace, digest_of, without_multiple
from ssljax.features.cells import Cells
from ssljax.features.spelling import category

_FALSE_ALARMS = 0.0005
_SUREST = 8, 16, 32
# Where fewer of the rows have a twin, a repeat is taken for a copy.
_RARE_REPEATS = 0.1
_DRAW_AGAIN = (
    "Check rows that were drawn at random from the unlabeled ones, as by ssljax draw "
    "or ssljax.rows_to_check."
)


def identities(columns: Iterable[Cells]) -> np.ndarray:
    """Keys that are equal for raw rows that differ only in case or spacing."""
    keys = []
    for column in columns:
        spelled = [*(hash(category(value)) for value in column.values), 0]
        keys.append(np.array(spelled)[column.codes].tolist())
    return np.array([hash(row) for row in zip(*keys, strict=True)], np.int64).view(
        np.uint64
    )


def count_repeats(keys: np.ndarray) -> tuple[int, int]:
    """How many rows equal another, and how many there are."""
    counts = np.unique(keys, return_counts=True)[1]
    return int(counts[counts > 1].sum()), len(keys)


def refuse_training_rows(
    trace: Trace,
    keys: np.ndarray,
    confidence: np.ndarray,
    suspects: np.ndarray | None = None,
) -> None:
    """Refuse checked rows of which the trace marks more than chance allows.

    A row may equal a labeled one by nature, as often as the training rows do.

    Args:
        trace: Of the training data.
        keys: Those of the checked rows, in their order.
        confidence: The model's, in each.
        suspects: A mask of the rows that are labeled in another file too.
    """
    import scipy.stats  # Slow to import.

    if not trace.num_rows:
        return
    first = np.sort(np.unique(keys, return_index=True)[1])
    marked, false_rate = trace.marks(keys[first]), trace.false_rate
    # Jeffreys' posterior of how many checked rows equal a marked row by nature.
    natural = np.arange(len(keys) + 1)
    odds = trace.num_matches + 0.5, trace.num_rows - trace.num_matches + 0.5
    mass = scipy.stats.betabinom.pmf(natural, len(keys), *odds)

    def chance(marks: np.ndarray) -> float:
        others = (len(marks) - natural).clip(0)
        return mass @ scipy.stats.binom.sf(
            marks.sum() - natural - 1, others, false_rate
        )

    # Training rows that were pasted in lie side by side.
    run = np.diff(np.flatnonzero(np.r_[True, ~marked, True])).max() - 1
    rates = false_rate + (1 - false_rate) * (natural / len(first)).clip(max=1)
    # Those that a model has learned by heart are the ones that it is surest of.
    by_confidence = marked[np.argsort(-confidence[first], kind="stable")]
    parts = [by_confidence[:size] for size in _SUREST]
    parts += [] if suspects is None else [marked[suspects[first]]]
    chances = [len(first) * (mass @ rates**run), *map(chance, parts)]
    least = min(chance(marked), min(chances) * len(chances))
    is_same = trace.digest and trace.digest == digest_of(keys)
    if is_same or least < _FALSE_ALARMS / 2:
        raise ValueError(
            Message(
                f"{'The' if is_same or marked.all() else 'Some of the'} checked rows "
                "were labeled in the training data, so the model has seen their "
                "answers. ",
                _DRAW_AGAIN,
            )
        )


def without_copies(
    keys: np.ndarray, y: np.ndarray, num_repeats: int, num_rows: int
) -> np.ndarray:
    """The numbers of the checked rows that count as evidence.

    Args:
        keys: Those of the checked rows.
        y: Their classes.
        num_repeats: How many rows equal another, in a sample of the population.
        num_rows: The size of that sample, which may be 0.
    """
    import scipy.stats

    _, kinds, counts = np.unique(
        np.c_[keys, y.astype(np.uint64)],
        axis=0,
        return_inverse=True,
        return_counts=True,
    )
    kinds = kinds.ravel()
    turns = np.empty(len(keys), int)  # How many equal rows came before.
    starts = np.repeat(counts.cumsum() - counts, counts)
    turns[np.argsort(kinds, kind="stable")] = np.arange(len(keys)) - starts
    counts = without_multiple(counts)
    size = int(counts.sum())
    if num_rows:
        usual = scipy.stats.beta.isf(
            _FALSE_ALARMS / 2, num_repeats + 1, num_rows - num_repeats + 1
        )
        expected = size * usual * max(1, size / num_rows)
        excess = size - len(counts)
        if scipy.stats.poisson.sf(excess - 1, expected) < _FALSE_ALARMS / 2:
            if num_repeats > _RARE_REPEATS * num_rows:
                raise ValueError(
                    f"{excess:,} of the checked rows repeat others, far more than in "
                    "the rows that they were drawn from. Delete those that are copies."
                )
            counts = np.ones_like(counts)
    return np.flatnonzero(turns < counts[kinds])


def refuse_selection(
    checked: np.ndarray, population: np.ndarray, classes: Classes
) -> None:
    """Refuse if the model's probabilities on the two differ by more than chance."""
    import scipy.stats

    both, sign = (checked, population), ""
    # Rounded, since the last digits depend on the batch and would break ties.
    confidences = [proba.max(1).round(5) for proba in both]
    chance = 1.0
    if min(map(len, both)) > 2:  # With fewer, the approximation fails.
        chance = scipy.stats.ks_2samp(*confidences, method="asymp").pvalue
    if chance < _FALSE_ALARMS:
        means = [f"{each.mean():.0%}" for each in confidences]
        sign = (
            "its confidence is spread differently on them, with a mean of "
            f"{means[0]} against {means[1]}"
        )
    own, rest = (np.bincount(p.argmax(1), minlength=len(classes)) for p in both)
    draws = scipy.stats.hypergeom(own.sum() + rest.sum(), own + rest, own.sum())
    tails = np.minimum(draws.cdf(own), draws.sf(own - 1))
    # Of two classes, one has too many rows just when the other has too few.
    num_tails = 2 * len(classes) if len(classes) > 2 else 2
    if num_tails * tails.min() < _FALSE_ALARMS:
        odd = tails.argmin()
        sign = (
            f"it gives {classes[odd]!r} to {own[odd] / own.sum():.0%} of them, but to "
            f"{rest[odd] / rest.sum():.0%} of the population"
        )
    if sign:
        raise ValueError(
            Message(
                f"To the model, the checked rows do not look drawn at random: {sign}. ",
                _DRAW_AGAIN,
                " Pass the rows that they were drawn from as ",
                Argument("population"),
                ".",
            )
        )
