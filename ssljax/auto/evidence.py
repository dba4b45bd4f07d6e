"""What a few labels, and many predictions, say of classifiers. All on the host."""

from typing import Any

import numpy as np
import scipy.sparse


def weigh_by_loss(losses: Any, size: float, *, trust: float = 0.6) -> np.ndarray:
    """Weights for averaging classifiers, from their losses on held-out rows.

    A weight falls by the factor `exp(-trust)` for each standard error that its loss
    lies above the least. So few rows give a nearly plain average, and many choose one.

    Args:
        losses: Each classifier's mean loss, on a scale of 0 to about 1, as the Brier
            score or the error rate is.
        size: The effective number of held-out rows. 0 gives equal weights.
        trust: Lower it if those rows are unlike the ones that matter.

    Examples:
        >>> [weigh_by_loss([0.2, 0.3], size).round(2).tolist() for size in (10, 1000)]
        [[0.58, 0.42], [0.98, 0.02]]
    """
    losses = np.asarray(losses, float)
    if losses.ndim != 1 or not (losses >= 0).all() or not size >= 0:
        raise ValueError("losses must be a vector, and it and size nonnegative.")
    if size == 0:
        return np.full(len(losses), 1 / len(losses))
    error = _standard_error(losses.min(), size)
    weights = np.exp(-trust * (losses - losses.min()) / error)
    return weights / weights.sum()


def cut_ratio(graph: Any, labels: Any) -> float:
    """The weight of the edges between classes, over what shuffled labels would give.

    Near 0, the labels follow gaps in the graph. One class for all rows gives 1.

    Examples:
        >>> pairs = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
        >>> [round(cut_ratio(pairs, labels), 1) for labels in ("aabb", "abab", "aaaa")]
        [0.0, 2.0, 1.0]
    """
    edges = scipy.sparse.coo_array(graph)
    _, codes, sizes = np.unique(list(labels), return_inverse=True, return_counts=True)
    if edges.shape != (len(codes),) * 2:
        raise ValueError(
            f"graph has shape {edges.shape}, but there are {len(codes)} labels."
        )
    if not edges.data.any():
        return 1.0
    cut = np.average(codes[edges.row] != codes[edges.col], weights=edges.data)
    chance = 1 - np.square(sizes / len(codes)).sum()
    return float((cut + 1e-3) / (chance + 1e-3))


def stack(
    prior: np.ndarray, errors: np.ndarray, size: float, trust: float
) -> np.ndarray:
    """Move weights toward the mixture of least Brier score, as far as the rows warrant.

    Unlike `weigh_by_loss`, this sees which classifiers make up for each other.

    Args:
        prior: `[classifiers]`. The result pays for its KL divergence from these.
        errors: The mean products of the classifiers' errors, `[classifiers] * 2`.
        size: As in `weigh_by_loss`, like `trust`.
    """
    pull = trust / _standard_error(errors.diagonal().min(), size)
    start = np.log(prior / prior.sum() + 1e-12)
    scores, step = start.copy(), 1 / (1 + pull * np.ptp(errors))
    for _ in range(300):
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
        scores += step * (start - 2 * pull * errors @ weights - scores)
    return weights


def _standard_error(least_loss: float, size: float) -> float:
    return np.sqrt((least_loss + 1 / size + 0.02) / size)
