"""Noticing that a tool has renumbered `y`, and made a class of the unlabeled rows."""

import numpy as np
import scipy.sparse
from scipy.stats import binom
from sklearn.neighbors import NearestNeighbors

from ssljax._base.types import Label
from ssljax._linalg.matrix import HostMatrix

_SAMPLE, _CHANCE = 200, 1e-3


def refuse_renumbered(x: HostMatrix, y: np.ndarray, mark: Label) -> None:
    """For a `y` with no unlabeled row. After renumbering, -1 would be class 0."""
    classes, sizes = np.unique(y, return_counts=True)
    is_numbered = y.dtype.kind in "iu" and classes.tolist() == [*range(len(classes))]
    if is_numbered and len(classes) > 2 and _is_a_mix_of_the_others(x, y, sizes):
        raise ValueError(
            "y has no unlabeled row, and its class 0 lies all among the others. "
            "VotingClassifier, cross_val_predict and others renumber y, which makes "
            f"{mark!r} that class. For them, number the K classes from 0, mark "
            "unlabeled rows K, and pass unlabeled=K. If every row is labeled, pass "
            "unlabeled=None."
        )


def _is_a_mix_of_the_others(x: HostMatrix, y: np.ndarray, sizes: np.ndarray) -> bool:
    """A labeled row's neighbor is an unlabeled one about as often as any row is."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y))[:_SAMPLE]
    metric = "cosine" if scipy.sparse.issparse(x) else "euclidean"
    search = NearestNeighbors(n_neighbors=2, algorithm="brute", metric=metric).fit(x)
    first, second = search.kneighbors(x[rows], return_distance=False).T
    near = y[np.where(first == rows, second, first)]
    hits, share = (near == 0).sum(), sizes[0] / len(y)
    if 2 * hits < len(rows) * share or binom.cdf(hits, len(rows), share) < _CHANCE:
        return False
    # Where x shows no class at all, only the size of class 0 can tell.
    by_chance = np.square(sizes[1:] / sizes[1:].sum()).sum()
    agreeing = (near == y[rows]).sum()
    shows_classes = binom.sf(agreeing - 1, len(rows) - hits, by_chance) < _CHANCE
    return bool(shows_classes or sizes[0] > 1.2 * sizes[1:].max())
