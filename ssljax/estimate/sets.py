"""Conformal prediction sets."""

from ssljax._base.settings import Real
from ssljax._base.types import Array, ArrayLike
from ssljax.estimate.arguments import Arguments

# So that 1 row in 10 counts as a tenth, however 1 - 0.9 is rounded.
_ROUNDING = 1e-7


def prediction_sets(
    proba: ArrayLike,
    y: ArrayLike,
    new_proba: ArrayLike,
    coverage: Real = 0.9,
    *,
    per_class: bool = False,
    weight: ArrayLike | None = None,
    new_weight: ArrayLike | None = None,
) -> Array:
    r"""Give each new row a set of classes that holds the true one at a stated rate.

    A class of probability :math:`q` is left out only if few checked rows gave their
    true class as little:

    .. math::
        \frac{w_{\text{new}} + \sum_i w_i [p_{i, y_i} \le q]}
             {w_{\text{new}} + \sum_i w_i} \le 1 - \text{coverage}

    The rate is an average over new rows and over the draw of the checked ones. A set is
    empty where no class is likely enough. With fewer than `coverage / (1 - coverage)`
    checked rows, which is 9 for 90%, every set holds every class.

    Args:
        proba: The model's probabilities on the checked rows, `[n, K]`.
        y: Their true classes, as positions, `[n]`.
        new_proba: Its probabilities on the new rows, `[m, K]`.
        coverage: The rate.
        per_class: Keep the rate within each true class. A class is then judged by its
            own checked rows, and one with too few is in every set.
        weight: If the new rows come from another domain: its density over that of the
            checked rows' domain, at each checked row, `[n]`. The guarantee is as good
            as these weights.
        new_weight: The same ratio, on the same scale, at each new row, `[m]`.

    Returns:
        Whether each class is in each row's set, `[m, K]`.

    Examples:
        >>> proba, y = [[0.9, 0.1]] * 16 + [[0.3, 0.7]] * 4, [0] * 20
        >>> prediction_sets(proba, y, [[0.95, 0.05], [0.6, 0.4]]).tolist()
        [[True, False], [True, True]]

    References:
        Sadinle, Lei and Wasserman (2019), Least ambiguous set-valued classifiers with
        bounded error levels. Tibshirani, Barber, Candès and Ramdas (2019), Conformal
        prediction under covariate shift.
    """
    if (weight is None) != (new_weight is None):
        raise TypeError("Pass both weight and new_weight, on one scale, or neither.")
    given = Arguments(proba, y, new_proba, coverage, weight, new_weight)
    proba, y = given.checked_rows(proba, y)
    (count, classes), xp = proba.shape, given.xp
    new_proba = given.probabilities("new_proba", new_proba, classes)
    risk = 1 - given.level("coverage", coverage)
    weight = given.weights("weight", weight, count)
    own = given.weights("new_weight", new_weight, len(new_proba))[:, None]

    scores = proba[xp.arange(count), y]
    order = xp.argsort(scores)
    columns = xp.arange(classes if per_class else 1)
    counted = (y[order, None] == columns) | (not per_class)
    below = xp.pad((weight[order, None] * counted).cumsum(0), ((1, 0), (0, 0)))
    ranks = xp.searchsorted(scores[order], new_proba, side="right")
    total = own + below[-1]
    is_kept = own + below[ranks, columns] > (risk + _ROUNDING) * total
    return is_kept | (total == 0) | xp.logical_not(given.valid)
