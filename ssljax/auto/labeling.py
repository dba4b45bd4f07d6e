"""Which rows to label next."""

import dataclasses
import warnings

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax._base.numerics import full_precision
from ssljax._base.types import Label
from ssljax._linalg import matrix
from ssljax.auto.sources import find_sources, for_distances
from ssljax.core.fit import Fit, has_failed
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rereading import read_by
from ssljax.core.rows import truly_labeled
from ssljax.core.staging import flattened
from ssljax.core.traces import row_keys
from ssljax.estimate import sampling
from ssljax.inputs import labels
from ssljax.inputs.data import Data

MOST_SUGGESTIONS = 2000
_MOST_ROWS, _MOST_CLUSTERS, _CLUSTERS_PER_ROW = 20_000, 600, 5
_FIRST_LABELS = 20
_SAY_OF_SIZE = 0.1  # The power of its size that an outlying group counts for.
# A table of fewer columns than this counts for less beside a text.
_FULL_WIDTH = 10


def suggest(
    data: Data,
    count: int,
    fit: Fit[Model] | None = None,
    *,
    aim: Label = None,
    key: jax.Array | None = None,
) -> np.ndarray:
    """Choose varied rows to label next, from no labels on.

    Rows are placed as `Auto` places them: reduced, and averaged with their neighbors.
    They are cut into clusters, and the largest that have no label each give a row. With
    a fit, only the half of the rows on which it is least sure take part; with votes,
    that is where they leave the most open. Past the first 20 labels, half of the rows
    come instead from the small groups that lie furthest from every label, to find the
    classes that are rare or not yet seen. Copies of a labeled row, or of each other,
    come last.

    Such rows are not random, so they cannot serve `audit`.

    Args:
        data: With any number of labels. With two domains, target rows are chosen.
        count: At most 2,000.
        fit: Any learner's fit of this data.
        aim: A class to find more of. It needs a fit, and the rows are then varied ones
            among those likeliest to be of it.
        key: For the clusters, and for the sample that stands for data past 20,000 rows.

    Returns:
        `count` different numbers of unlabeled rows, the largest cluster's first.

    Examples:
        >>> x = [[0.0], [1], [2], [3], [4], [19], [20], [21], [22], [23]]
        >>> sorted(suggest(Data.from_labels(x, [None] * 10), 2) // 5) == [0, 1]
        True

    References:
        Sener and Savarese (2018), Active learning for convolutional neural networks: a
        core-set approach. Hacohen, Dekel and Weinshall (2022), Active learning on a
        budget.
    """
    rows, count = sampling.open_rows(data, count)
    check_limit(count)
    random = host_random(key)
    rows, weight = random.permutation(rows), np.asarray(data.weight)
    labeled = np.flatnonzero(np.asarray(truly_labeled(data)) & (weight > 0))
    if aim is not None and fit is None:
        raise ValueError(
            Message(
                Argument("aim"), " needs a fit, and so a label of each of two classes."
            )
        )
    if fit is not None:
        rows = rows[np.argsort(_order(fit, data, aim)[rows], kind="stable")]
    fresh, copies = _without_copies(data, rows, labeled)
    if len(fresh) <= count:
        return np.r_[fresh, copies][:count]

    wanted = fresh
    if fit is not None:  # The very least sure rows alone are often noise.
        wanted = fresh[: max(len(fresh) // 2 * (aim is None), 2 * count)]
    known = random.permutation(labeled)[:MOST_SUGGESTIONS]
    pool = random.permutation(fresh if aim is None else wanted)[
        : _MOST_ROWS - len(known)
    ]
    clustered = np.r_[pool, known]
    others = np.setdiff1d(np.flatnonzero(weight), clustered)
    placed = np.sort(np.r_[clustered, random.permutation(others)][:_MOST_ROWS])
    sample = data if len(placed) == data.num_rows else data.take(placed)
    places = _places(sample, checks.random_key(key))[np.searchsorted(placed, clustered)]
    own = np.r_[
        np.flatnonzero(np.isin(pool, wanted)), len(pool) + np.arange(len(known))
    ]
    scouts = min(count, max(count + len(known) - _FIRST_LABELS, 0)) // 2 * (aim is None)
    ranked = _by_cluster(
        places[own], weight[clustered[own]], len(known), count - scouts, random
    )
    chosen = own[ranked[: count - scouts]]
    is_taken = np.isin(np.arange(len(places)), chosen)
    is_taken[len(pool) :] = True
    return clustered[np.r_[chosen, _outlying(places, is_taken, scouts, random)]]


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


def _order(fit: Fit[Model], data: Data, aim: Label) -> np.ndarray:
    """Lowest for the rows that the fit is least sure of, or likeliest to be the aim."""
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
    if aim is not None:
        return -proba[:, labels.position("aim", aim, data.classes)]
    if isinstance(fit.model, MultilabelModel):
        return abs(2 * fit.model.leaning(proba) - 1).sum(1)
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


def _clusters(
    places: np.ndarray,
    weight: np.ndarray | None,
    size: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, and the clusters' centers."""
    from sklearn.cluster import KMeans

    means = KMeans(size, n_init=1, max_iter=25, random_state=random.integers(2**31))
    with warnings.catch_warnings(action="ignore"):  # Of fewer places than clusters.
        return means.fit(places, sample_weight=weight).labels_, means.cluster_centers_


def _by_cluster(
    places: np.ndarray,
    weight: np.ndarray,
    num_known: int,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Rank all but the last `num_known` rows, which are labeled."""
    stop = len(places) - num_known
    clusters, centers = _clusters(places, weight, count + num_known, random)
    # The first labels are of central rows. Later ones must be no easier than the rest,
    # or the accuracy on held-out labels would flatter.
    distances = np.square(places - centers[clusters]).sum(1)
    if num_known:
        distances = np.append(random.random(stop), np.full(num_known, -1))
    # A row's turn is the number of labeled or earlier rows in its cluster.
    order = np.lexsort((distances, clusters))
    turns = np.empty(len(order), int)
    turns[order] = np.arange(len(order)) - np.searchsorted(
        clusters[order], clusters[order]
    )
    masses = np.bincount(clusters, weight)[clusters]
    return np.lexsort((-masses[:stop], turns[:stop]))


def _outlying(
    places: np.ndarray, is_taken: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Central rows of the small clusters that lie furthest from all that are taken."""
    from sklearn.metrics import pairwise_distances_argmin_min

    free, chosen = np.flatnonzero(~is_taken), np.zeros(count, int)
    if not count:
        return chosen
    size = min(
        _CLUSTERS_PER_ROW * (is_taken.sum() + count), len(free) // 5, _MOST_CLUSTERS
    )
    clusters, centers = _clusters(places[free], None, max(size, 1), random)
    gaps = pairwise_distances_argmin_min(centers, places[is_taken])[1] ** 2
    distances = np.square(places[free] - centers[clusters]).sum(1)
    left = np.bincount(clusters, minlength=len(centers))
    for number in range(count):
        best = np.argmax((gaps + 1e-12) * left**_SAY_OF_SIZE)
        at = np.where(clusters == best, distances, np.inf).argmin()
        chosen[number], distances[at], left[best] = free[at], np.inf, left[best] - 1
        gaps = np.minimum(gaps, np.square(centers - centers[best]).sum(1))
    return chosen
