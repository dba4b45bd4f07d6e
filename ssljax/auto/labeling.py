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
# A cluster counts for this power of its size, and for so little if the fit is sure of it.
_SAY_OF_SIZE, _WORTH_OF_SURE = 0.25, 0.3
_AIMED_CHOICE = 2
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
    They are cut into small clusters, and those furthest from any labeled or chosen row
    each give one. So small classes are met early, and so are those not yet seen. With a
    fit, rows that it is unsure of are preferred; with votes, that is where they leave the
    most open. Copies of a labeled row, or of each other, come last.

    Such rows are not random, so they cannot serve `audit`.

    Args:
        data: With any number of labels. With two domains, target rows are chosen.
        count: At most 2,000.
        fit: Any learner's fit of this data.
        aim: A class to find more of. It needs a fit, and the rows are then varied ones
            among those likeliest to be of it.
        key: For the clusters, and for the sample that stands for data past 20,000 rows.

    Returns:
        `count` different numbers of unlabeled rows, the most useful first.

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
    worth = np.ones(data.num_rows) if fit is None else _worth(fit, data, aim)
    if aim is not None:
        rows = rows[np.argsort(-worth[rows], kind="stable")]
    fresh, copies = _without_copies(data, rows, labeled)
    if len(fresh) <= count:
        return np.r_[fresh, copies][:count]

    if aim is not None:
        fresh = fresh[: _AIMED_CHOICE * count]
    known = random.permutation(labeled)[:MOST_SUGGESTIONS]
    candidates = fresh[: _MOST_ROWS - len(known)]
    clustered = np.r_[candidates, known]
    others = np.setdiff1d(np.flatnonzero(weight), clustered)
    placed = np.sort(np.r_[clustered, random.permutation(others)][:_MOST_ROWS])
    sample = data if len(placed) == data.num_rows else data.take(placed)
    places = _places(sample, checks.random_key(key))[np.searchsorted(placed, clustered)]
    own, known = np.split(places, [len(candidates)])
    return candidates[
        _far_apart(own, known, weight[candidates], worth[candidates], count, random)
    ]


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


def _worth(fit: Fit[Model], data: Data, aim: Label) -> np.ndarray:
    """From 0 to 1: how unsure the fit is of each row, or its chance to be the aim."""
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
        return proba[:, labels.position("aim", aim, data.classes)] + 1e-6
    if isinstance(fit.model, MultilabelModel):
        margins = -(1 - abs(2 * fit.model.leaning(proba) - 1)).sum(1)
    else:
        margins = np.diff(np.partition(proba, -2, axis=1)[:, -2:])[:, 0]
    # By rank: the very least sure rows alone are often noise, and served Auto worse.
    ranks = np.searchsorted(np.sort(margins[~np.asarray(data.labeled)]), margins)
    return np.where(ranks < np.count_nonzero(~data.labeled) / 2, 1, _WORTH_OF_SURE)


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


def _far_apart(
    places: np.ndarray,
    known: np.ndarray,
    weight: np.ndarray,
    worth: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> list[int]:
    """Rows of the clusters that lie furthest from the `known` places, and each other."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import euclidean_distances

    size = max(count, min(_CLUSTERS_PER_ROW * count, len(places) // 5, _MOST_CLUSTERS))
    means = KMeans(size, n_init=1, max_iter=15, random_state=random.integers(2**31))
    with warnings.catch_warnings(action="ignore"):  # Of fewer places than clusters.
        clusters = means.fit(places, sample_weight=weight).labels_
    centers, masses = means.cluster_centers_, np.bincount(clusters, weight, size)
    merits = (masses / weight.mean()) ** _SAY_OF_SIZE
    merits *= np.bincount(clusters, weight * worth, size) / masses.clip(1e-30)
    # The first labels are of central rows. Later ones must be no easier than the rest,
    # or the accuracy on held-out labels would flatter.
    turns = np.square(places - centers[clusters]).sum(1)
    turns = random.exponential(size=len(places)) / worth if len(known) else turns
    order = np.lexsort((-turns, clusters))
    queues = [
        own.tolist()
        for own in np.split(order, np.bincount(clusters, None, size).cumsum()[:-1])
    ]
    between = euclidean_distances(centers, squared=True)
    gaps = np.full(size, between.max() + 1)
    if len(known):
        gaps = euclidean_distances(centers, known, squared=True).min(1)
    chosen: list[int] = []
    while len(chosen) < count:
        best = np.argmax(np.where([*map(bool, queues)], (gaps + 1e-9) * merits, -1))
        chosen.append(queues[best].pop())
        gaps = np.minimum(gaps, between[best])
    return chosen
