"""Intervals for a rate, from checked rows that had unequal chances to be drawn."""

from typing import NamedTuple

import numpy as np
import scipy.special

from ssljax._base.types import ArrayLike
from ssljax.estimate.intervals import Interval


class Count(NamedTuple):
    """Weighted rows of one kind. Each field may be an array.

    Attributes:
        total: The sum of their weights.
        squares: That of the squares.
        next: The weight that one more such row would have.
    """

    total: np.ndarray
    squares: np.ndarray
    next: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, weight: np.ndarray, next: ArrayLike) -> "Count":
        """Of the rows in each column of a mask."""
        return cls(weight @ mask, np.square(weight) @ mask, np.asarray(next, float))


def least_rate(hits: Count, misses: Count, risk: float) -> np.ndarray:
    """A lower bound on the hits' share, which fails with about this probability.

    Each total is taken for a gamma variable, and the misses get one more row. With
    equal weights, that is exactly the bound of Clopper and Pearson.

    References:
        Fay and Feuer (1997), Confidence intervals for directly standardized rates.
    """
    total, squares = misses.total + misses.next, misses.squares + misses.next**2
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = hits.squares / hits.total, squares / total
        beta = scipy.special.betaincinv(hits.total / scales[0], total / scales[1], risk)
        bound = scales[0] * beta / (scales[0] * beta + scales[1] * (1 - beta))
    return np.where(hits.total > 0, np.where(total > 0, bound, 1), 0)


def rate(hits: Count, misses: Count, confidence: float) -> Interval[np.ndarray]:
    """The hits' share, which is NaN without any row, and its interval.

    Examples:
        >>> mask, ones = np.arange(50) < 45, np.ones(50)
        >>> found = rate(Count.of(mask, ones, 1), Count.of(~mask, ones, 1), 0.9)
        >>> [round(float(value), 3) for value in found]
        [0.9, 0.801, 0.96]
    """
    risk = (1 - confidence) / 2
    with np.errstate(invalid="ignore"):
        share = hits.total / (hits.total + misses.total)
    return Interval(
        share, least_rate(hits, misses, risk), 1 - least_rate(misses, hits, risk)
    )


def each(found: Interval[np.ndarray]) -> list[Interval[float]]:
    """One interval of floats for each entry."""
    return [Interval(*ends) for ends in np.transpose(found).tolist()]
