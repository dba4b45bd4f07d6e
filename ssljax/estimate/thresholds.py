"""The confidence above which predictions may be accepted unread."""

import functools
import math
from types import ModuleType

import numpy as np

from ssljax._base.settings import Real
from ssljax._base.types import Array, ArrayLike
from ssljax.estimate.arguments import Arguments, with_scipy

_MOST_LOOKS, _HALVINGS, _NEGLIGIBLE = 64, 14, 1e-14


def threshold(
    proba: ArrayLike, y: ArrayLike, precision: Real = 0.95, confidence: Real = 0.9
) -> Array:
    """Find the least confidence from which on the predictions reach a precision.

    With probability `confidence` over the draw of the checked rows, at least the share
    `precision` of all rows with `max(proba) >= threshold` are predicted rightly.

    Going down from the most confident checked row, it counts right and wrong answers. A
    threshold passes if the right ones are enough for the wrong ones. The numbers that
    are enough are set so that a model of just the wanted precision would pass
    *anywhere* on the way with probability at most `1 - confidence`. So all thresholds
    may be tried, and precision need not rise with confidence.

    Args:
        proba: The model's probabilities on the checked rows, `[n, K]`.
        y: Their true classes, as positions, `[n]`.
        precision: The share of the accepted rows that must be right.
        confidence: The probability that the promise holds.

    Returns:
        A scalar: 0 if all rows may be accepted, and infinity if none may. With the
        defaults it takes at least 45 checked rows, and with 150, a run of 57 right
        answers, or 91 with one mistake, or 120 with two.

    Examples:
        >>> proba, y = [[0.9, 0.1]] * 80 + [[0.6, 0.4]] * 20, [0] * 90 + [1] * 10
        >>> float(threshold(proba, y)), float(threshold(proba[:40], y[:40]))
        (0.9, inf)

    References:
        Pocock (1977), Group sequential methods in the design and analysis of clinical
        trials. Geifman and El-Yaniv (2017), Selective classification for deep neural
        networks.
    """
    given = Arguments(proba, y, precision, confidence)
    proba, y = given.checked_rows(proba, y)
    levels = given.level("precision", precision), given.level("confidence", confidence)
    is_right = proba.argmax(1) == y
    return given.or_nan(least_score(given.xp, proba.max(1), is_right, *levels))


def least_score(
    xp: ModuleType,
    scores: Array,
    is_right: Array,
    precision: Array | float,
    confidence: Array | float,
) -> Array:
    """`threshold` for any scores, without checks."""
    count = len(scores)
    needed = with_scipy(
        functools.partial(_right_answers_needed, count),
        (count + 1,),
        precision,
        confidence,
    )
    order = xp.argsort(-scores)
    scores, wrong = scores[order], (~is_right)[order].cumsum()
    passes = xp.arange(1, count + 1) - wrong >= xp.asarray(needed)[wrong]
    passes &= xp.append(scores[1:] < scores[:-1], True)  # Ties go together.
    return xp.where(passes[-1], 0, xp.where(passes, scores, np.inf).min())


def fewest_rows(precision: float, confidence: float) -> int:
    """How many checked rows `threshold` needs if all of them are right."""
    return math.ceil(math.log1p(-confidence) / math.log(precision))


@functools.lru_cache(1024)
def _right_answers_needed(
    count: int, precision: float, confidence: float
) -> np.ndarray:
    """For each number of mistakes from 0 to `count`; infinity where none will do.

    The rows above a threshold of too low a precision hold a subset of just the wanted
    precision with all their right answers, and these subsets are nested. So they pass
    no more often than one sequence of independent answers does.
    """
    needed = np.full(count + 1, np.inf)
    if not (0 < precision < 1 and 0 < confidence < 1):  # Traced, and so not refused.
        return needed
    rate, risk = 1 - precision, 1 - confidence
    steps = np.linspace(0, 1, _MOST_LOOKS) ** 2
    allowed = np.unique((steps * count * rate).astype(int))
    # Each look is a binomial test at one level: the largest that keeps the total.
    level, step = 1.0, 0.5
    for _ in range(_HALVINGS):
        sizes = _rows_for(allowed, rate, level * risk)
        looks = allowed[sizes <= count], sizes[sizes <= count]
        is_safe = _chance_to_pass(*looks, rate) <= risk
        if is_safe:
            for mistakes, size in zip(*(part[::-1] for part in looks), strict=True):
                needed[: mistakes + 1] = size - mistakes
            if level == 1:
                break
        level, step = level + (step if is_safe else -step), step / 2
    return needed


def _rows_for(mistakes: np.ndarray, rate: float, level: float) -> np.ndarray:
    """The fewest rows among which so few mistakes have at most this probability."""
    import scipy.stats  # Slow to import.

    return mistakes + 1 + scipy.stats.nbinom.isf(level, mistakes + 1, rate).astype(int)


def _chance_to_pass(allowed: np.ndarray, sizes: np.ndarray, rate: float) -> float:
    """That for some `i`, the first `sizes[i]` rows have at most `allowed[i]` wrong."""
    import scipy.stats

    # The probability of `least`, `least + 1`, ... mistakes, with no look passed yet.
    mass, least, passed = np.ones(1), 0, 0.0
    for most, rows in zip(allowed, np.diff(sizes, prepend=0), strict=True):
        more = scipy.stats.binom.pmf(np.arange(rows + 1), rows, rate)
        likely = np.flatnonzero(more > _NEGLIGIBLE)
        mass, least = np.convolve(mass, more[likely]), least + int(likely[0])
        stopped = max(int(most) + 1 - least, 0)
        passed += mass[:stopped].sum()
        mass, least = np.append(mass[stopped:], 0), least + stopped
        mass = mass[: np.flatnonzero(mass > _NEGLIGIBLE).max(initial=0) + 1]
    return passed
