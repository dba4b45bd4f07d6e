"""Confidence intervals for a model's accuracy, and for the shares of the classes."""

from types import ModuleType
from typing import Generic, NamedTuple

import scipy.special
from typing_extensions import TypeVar

from ssljax._base.numerics import safe_divide
from ssljax._base.settings import Real
from ssljax._base.types import Array, ArrayLike
from ssljax.estimate.arguments import Arguments, with_scipy

# A class's weight is drawn toward that of all classes, by the evidence of two rows.
_WEIGHT_PRIOR = 2.0

N = TypeVar("N", default=Array)


class Interval(NamedTuple, Generic[N]):
    """An estimate, and the ends of its confidence interval."""

    estimate: N
    low: N
    high: N


def accuracy(proba: ArrayLike, y: ArrayLike, confidence: Real = 0.9) -> Interval:
    """Estimate the share of rows whose most probable class is the true one.

    The interval is exact: for any accuracy and any number of rows, each end is passed
    with probability at most `(1 - confidence) / 2`. A tie goes to the first class.

    Args:
        proba: The model's probabilities on the checked rows, `[n, K]`.
        y: Their true classes, as positions, `[n]`.
        confidence: The probability that the interval holds.

    Examples:
        >>> found = accuracy([[0.8, 0.2]] * 50, [0] * 45 + [1] * 5)
        >>> [round(float(value), 3) for value in found]
        [0.9, 0.801, 0.96]

    References:
        Clopper and Pearson (1934), The use of confidence or fiducial limits illustrated
        in the case of the binomial.
    """
    given = Arguments(proba, y, confidence)
    proba, y = given.checked_rows(proba, y)
    right = (proba.argmax(1) == y).sum()
    level = given.level("confidence", confidence)
    low, high = with_scipy(exact_ends, (2,), right, len(y), level)
    return Interval(*map(given.or_nan, (right / len(y), low, high)))


def class_shares(
    proba: ArrayLike, y: ArrayLike, unlabeled_proba: ArrayLike, confidence: Real = 0.9
) -> Interval:
    r"""Estimate each class's true share, from a few labels and many predictions.

    .. math::
        \hat\theta_k = \overline{[y = k]}
            + \lambda_k (\bar p_k^{\text{unlabeled}} - \bar p_k^{\text{checked}})

    The weight :math:`\lambda_k \in [0, 1]` is tuned to the least variance, so a useless
    model costs next to nothing, and a good one narrows the interval. The estimates need
    not sum to exactly 1.

    The plain normal interval is too narrow where the checked rows hold few of a class,
    or few of the model's mistakes. As in Wilson's interval, each end here uses the
    variance that the rows would have if that end were the truth. The coverage is for
    one class at a time, and is not exact.

    Args:
        proba: The model's probabilities on the checked rows, `[n, K]`.
        y: Their true classes, as positions, `[n]`.
        unlabeled_proba: Its probabilities on other random rows, or on all, `[m, K]`.
        confidence: The probability that a class's interval holds.

    Returns:
        Arrays of shape `[K]`.

    Examples:
        >>> yes, no = [0.0, 1.0], [1.0, 0.0]
        >>> proba, y = [yes] * 50 + [no] * 50, [1] * 48 + [0] * 52
        >>> found = class_shares(proba, y, [yes] * 4000 + [no] * 6000)
        >>> [round(float(part[1]), 2) for part in found]
        [0.38, 0.34, 0.43]

    References:
        Angelopoulos, Bates, Fannjiang, Jordan and Zrnic (2023), Prediction-powered
        inference. Angelopoulos, Duchi and Zrnic (2023), PPI++.
    """
    given = Arguments(proba, y, unlabeled_proba, confidence)
    proba, y = given.checked_rows(proba, y)
    (count, classes), xp = proba.shape, given.xp
    others = given.probabilities("unlabeled_proba", unlabeled_proba, classes)
    level = given.level("confidence", confidence)
    z = with_scipy(scipy.special.ndtri, (), (1 + level) / 2)
    truth = (y[:, None] == xp.arange(classes)).astype(proba.dtype)

    weight = _slopes(xp, proba, truth) / (1 + count / len(others))
    residuals = truth - weight * proba
    mean = residuals.mean(0)
    estimate = (mean + weight * others.mean(0)).clip(0, 1)
    spread = (count * proba.var(0) + len(others) * others.var(0)) / (
        count + len(others)
    )
    variance = residuals.var(0) + weight**2 * spread * count / len(others)

    def reach(rows: Array, sign: int) -> Array:
        """How far the share moves, if some of these rows had the other label."""
        typical = ((rows * proba).sum(0) + 0.25) / (rows.sum(0) + 0.5)
        growth = sign * (1 - 2 * weight * typical - 2 * mean)
        # The labels move in steps of 1 / n, and so do a sure model's mistakes, of which
        # a small sample may hold none. A smooth interval can miss both.
        return score_reach(variance, growth, count, z) + (1 + weight) / (4 * count)

    ends = estimate - reach(truth, -1), estimate + reach(1 - truth, 1)
    return Interval(*(given.or_nan(part.clip(0, 1)) for part in (estimate, *ends)))


def score_reach(
    variance: Array, growth: Array, count: Array | float, z: Array | float
) -> Array:
    """The `d` that is `z` standard errors, at a variance of `variance + d growth - d²`.

    For a proportion `p`, a growth of `±(1 - 2p)` gives the ends of Wilson's interval.
    """
    a = z**2 / count
    root = ((a * growth) ** 2 + 4 * a * (1 + a) * variance) ** 0.5
    return (a * growth + root) / (2 * (1 + a))


def exact_ends(hits: float, count: float, confidence: float) -> tuple[float, float]:
    """The interval of Clopper and Pearson: `binomtest`'s, without its search."""
    tail, misses = (1 - confidence) / 2, count - hits
    low = scipy.special.betaincinv(hits, misses + 1, tail) if hits else 0.0
    high = 1 - scipy.special.betaincinv(misses, hits + 1, tail) if misses else 1.0
    return low, high


def _slopes(xp: ModuleType, proba: Array, truth: Array) -> Array:
    """Of each class's labels on its probabilities, from 0 to 1, `[K]`."""
    centered = proba - proba.mean(0)
    products, squares = (centered * truth).sum(0), (centered**2).sum(0)
    shared = safe_divide(products.sum(), squares.sum() + 1e-6, xp)
    return ((products + _WEIGHT_PRIOR * shared) / (squares + _WEIGHT_PRIOR)).clip(0, 1)
