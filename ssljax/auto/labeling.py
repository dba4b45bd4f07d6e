"""Which rows to label next, and which labels to doubt."""

import dataclasses
import warnings

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax._base.numerics import full_precision
from ssljax._linalg import matrix
from ssljax.auto.model import AutoFit
from ssljax.auto.sources import find_sources, for_distances
from ssljax.core.fit import Fit, has_failed
from ssljax.core.model import Model
from ssljax.core.rereading import read_by
from ssljax.core.staging import flattened
from ssljax.core.traces import row_keys
from ssljax.estimate import sampling
from ssljax.inputs.data import Data

MOST_SUGGESTIONS = 2000
_MOST_ROWS = 20_000
# A table of fewer columns than this counts for less beside a text.
_FULL_WIDTH = 10
# A label seems wrong if fits without it give another class this much, and if they give
# its class to its own rows more than to others, by so many standard errors.
_CLEAR, _RECOGNIZED = 0.7, 2.5


def suggest(
    data: Data,
    count: int,
    fit: Fit[Model] | None = None,
    *,
    key: jax.Array | None = None,
) -> np.ndarray:
    """Choose varied rows to label next, from no labels on.

    Rows are placed as `Auto` places them: reduced, and averaged with their neighbors.
    They are cut into clusters, and the largest clusters that have no label each give
    their most central row. With a fit, only the half of the rows on which it is least
    sure take part. Copies of a labeled row, or of each other, come last.

    Such rows are not random, so they cannot serve `audit`.

    Args:
        data: With any number of labels. With two domains, target rows are chosen.
        count: At most 2,000.
        fit: Any learner's fit of this data.
        key: For the clusters, and for the sample that stands for data past 20,000 rows.

    Returns:
        `count` different numbers of unlabeled rows, the largest cluster's first.

    Examples:
        >>> x = [[0.0], [1], [2], [3], [4], [19], [20], [21], [22], [23]]
        >>> sorted(suggest(Data.from_labels(x, [None] * 10), 2) // 5) == [0, 1]
        True

    References:
        Hacohen, Dekel and Weinshall (2022), Active learning on a budget.
    """
    rows, count = sampling.open_rows(data, count)
    check_limit(count)
    random = host_random(key)
    rows, weight = random.permutation(rows), np.asarray(data.weight)
    labeled = np.flatnonzero(np.asarray(data.labeled) & (weight > 0))
    if fit is not None:
        rows = rows[np.argsort(_margins(fit, data)[rows], kind="stable")]
    fresh, copies = _without_copies(data, rows, labeled)
    if len(fresh) <= count:
        return np.r_[fresh, copies][:count]

    if fit is not None:
        # The very least sure rows alone are often noise, and served Auto worse.
        fresh = random.permutation(fresh[: max(len(fresh) // 2, 2 * count)])
    known = random.permutation(labeled)[:MOST_SUGGESTIONS]
    candidates = fresh[: _MOST_ROWS - len(known)]
    clustered = np.r_[candidates, known]
    others = np.setdiff1d(np.flatnonzero(weight), clustered)
    placed = np.sort(np.r_[clustered, random.permutation(others)][:_MOST_ROWS])
    sample = data if len(placed) == data.num_rows else data.take(placed)
    places = _places(sample, checks.random_key(key))[np.searchsorted(placed, clustered)]
    ranked = _by_cluster(places, weight[clustered], len(known), count, random)
    return candidates[ranked[:count]]


def check_limit(count: int) -> None:
    """Refuse a batch whose clustering would take too long."""
    if count > MOST_SUGGESTIONS:
        raise ValueError(
            Message(
                Argument("count"),
                f" is {count:,}, past the limit of {MOST_SUGGESTIONS:,}. Label a "
                "smaller batch, fit, and ask again.",
            )
        )


def _margins(fit: Fit[Model], data: Data) -> np.ndarray:
    """Between each row's two best classes."""
    if not isinstance(fit, Fit):
        raise TypeError(
            f"fit must be the result of a learner's fit, got {type(fit).__name__}."
        )
    if np.shape(fit.targets)[:-1] != (data.num_rows,) or has_failed(fit.status):
        raise ValueError(
            f"fit must be one successful fit of these {data.num_rows:,} rows, got "
            f"{fit!r:.80} with targets of shape {np.shape(fit.targets)}."
        )
    proba = np.asarray(fit.targets)
    if np.isin(proba, (0, 1)).all():  # Hard labels do not show how sure it is.
        x = read_by(fit.model.input_encoder, data).x
        proba = np.asarray(fit.model.predict_proba(x))
    return np.diff(np.partition(proba, -2, axis=1)[:, -2:])[:, 0]


def _without_copies(
    data: Data, rows: np.ndarray, labeled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal no earlier or labeled one, and the rest."""
    if data.graph is not None:  # Nodes with the same features still differ.
        return rows, rows[:0]
    keys, first = row_keys(data.x, data.encoder).tolist(), dict[int, int]()
    for row in *labeled, *rows:
        first.setdefault(keys[row], row)
    is_first = np.array([first[keys[row]] == row for row in rows])
    return rows[is_first], rows[~is_first]


def _places(data: Data, key: jax.Array) -> np.ndarray:
    """A direction for each row in each of its sources, side by side."""
    data = flattened(data)
    data = dataclasses.replace(data, x=matrix.side_by_side(data.x))
    parts = []
    with full_precision():
        for source in for_distances(find_sources(data, key)):
            rows = source.smoothed()
            if source.rank > 2:  # In fewer dimensions, a direction tells too little.
                lengths = np.linalg.norm(rows, axis=1, keepdims=True)
                rows = rows / np.where(lengths > 0, lengths, 1)
            parts.append(rows * min(source.rank / _FULL_WIDTH, 1) ** 0.5)
    return np.hstack(parts)


def _by_cluster(
    places: np.ndarray,
    weight: np.ndarray,
    num_known: int,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Rank all but the last `num_known` rows, which are labeled."""
    from sklearn.cluster import KMeans

    size, stop = count + num_known, len(places) - num_known
    means = KMeans(size, n_init=1, max_iter=25, random_state=random.integers(2**31))
    with warnings.catch_warnings(action="ignore"):  # Of fewer places than clusters.
        clusters = means.fit(places, sample_weight=weight).labels_
    distances = np.square(places - means.cluster_centers_[clusters]).sum(1)
    distances[stop:] = -1
    # A row's turn is the number of labeled or more central rows in its cluster.
    order = np.lexsort((distances, clusters))
    turns = np.empty(len(order), int)
    turns[order] = np.arange(len(order)) - np.searchsorted(
        clusters[order], clusters[order]
    )
    masses = np.bincount(clusters, weight)[clusters]
    return np.lexsort((-masses[:stop], turns[:stop]))


def doubtful_labels(fit: AutoFit) -> np.ndarray:
    """Rank the labeled rows by how likely their label is to be a mistake.

    A row is judged by fits that did not see its label: by the probability that they
    give that label, less that of the best other class. So a row that is merely hard
    comes after one that clearly belongs elsewhere. A class that is likely for none of
    its rows, as a small one may be, is measured against the best of them, so that it is
    not doubted as a whole. A class's only row cannot be judged, and comes last.
    `fit.out_of_fold` shows which class each row seems to have.

    Args:
        fit: From `Auto().fit(data)`.

    Returns:
        The numbers of all the labeled rows, the most suspect first.

    References:
        Northcutt, Jiang and Chuang (2021), Confident learning.
    """
    rows, proba, is_own = _held_out(fit)
    unjudged = np.setdiff1d(np.flatnonzero(np.asarray(fit.labeled)), rows)
    return np.r_[rows[np.argsort(_leads(proba, is_own), kind="stable")], unjudged]


def seeming_mistakes(fit: AutoFit) -> np.ndarray:
    """Those of `doubtful_labels` that clearly seem to be of another class, in order.

    None is of a class that the fits cannot tell from the rest.
    """
    rows, proba, is_own = _held_out(fit)
    if not len(rows):
        return rows
    counts, leads = is_own.sum(0), _leads(proba, is_own)
    surplus = (is_own * (proba - proba.mean(0))).sum(0)
    error = proba.std(0) * np.sqrt(counts * (1 - counts / len(rows)))
    is_clear = is_own @ (surplus > _RECOGNIZED * error)
    is_clear &= ((proba * ~is_own).max(1) >= _CLEAR) & (leads <= 1 - 2 * _CLEAR)
    return rows[is_clear][np.argsort(leads[is_clear], kind="stable")]


def _held_out(fit: AutoFit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that were, their probabilities, and the mask of their own classes."""
    if not isinstance(fit, AutoFit):
        raise TypeError(
            f"fit must come from ssljax.Auto().fit(data), which holds labels out in "
            f"turn; got {type(fit).__name__}."
        )
    rows = np.flatnonzero(np.asarray(fit.out_of_fold).any(1))
    proba, given = np.asarray(fit.out_of_fold)[rows], np.asarray(fit.targets)[rows]
    return rows, proba, given == given.max(1, keepdims=True)


def _leads(proba: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """Of each row's own class over the best other."""
    best = (proba * is_own).max(0, initial=0)
    proba = proba / np.where((best > 0) & (best < 0.5), best, 1)
    return (proba * is_own).max(1) - (proba * ~is_own).max(1)
