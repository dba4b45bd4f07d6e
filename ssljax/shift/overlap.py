"""The check for domains that have no region in common."""

import numpy as np

from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix
from ssljax.shift.domains import Domains

_SAMPLE = 96  # Rows of each domain.
# With fewer rows than these in a domain, a clean split, or even a gap, is no surprise.
_ENOUGH, _FEWEST = 10, 4


def refuse_disjoint(domains: Domains) -> None:
    """Raise if the two domains lie apart. On the host."""
    random = np.random.default_rng(0)
    samples = [
        random.permutation(np.flatnonzero(rows))[:_SAMPLE]
        for rows in (domains.source, domains.target)
    ]
    sizes = [len(sample) for sample in samples]
    rows = np.concatenate(samples)
    gram = _gram(matrix.to_host(domains.x)[rows])
    if min(sizes) >= _FEWEST and _are_apart(gram, np.repeat([False, True], sizes)):
        raise ValueError(
            "The source and the target do not overlap: their rows can be told apart "
            "without error. No weighting of the source can then stand in for the "
            "target. Drop the features that give the domain away, or try a method that "
            "changes the features, such as ssljax.SCL. To go on all the same, pass "
            "require_overlap=False."
        )


def _gram(rows: HostMatrix) -> np.ndarray:
    rows = rows.astype(np.float64)
    if not isinstance(rows, np.ndarray):
        return (rows @ rows.T).toarray()
    rows -= np.median(rows, 0)
    return rows @ rows.T


def _are_apart(gram: np.ndarray, is_target: np.ndarray) -> bool:
    """Whether nearest neighbors, or the line through the means, split the domains."""
    norms = np.diag(gram)
    squares = norms[:, None] + norms - 2 * gram
    across = is_target[:, None] != is_target
    within = ~across & ~np.eye(len(gram), dtype=bool)
    # A row's copies say nothing of where its domain lies.
    distinct = within & (squares > 1e-12 * (norms[:, None] + norms))
    to_own, to_other = (np.where(m, squares, np.inf).min(1) for m in (distinct, across))
    to_own[np.isinf(to_own)] = 0
    if np.bincount(is_target).min() < _ENOUGH:
        return bool(to_other.min() > 4 * to_own.max())

    # Text needs the second test: the shortest document is the neighbor of all. Each
    # row is left out of its own domain's mean, and the origin lies between the means.
    middle = 0.5 / np.bincount(is_target)[is_target.astype(int)]
    gram = gram - (gram @ middle)[:, None] - gram @ middle + middle @ gram @ middle
    own, other = ((gram * mask).sum(1) / mask.sum(1) for mask in (within, across))
    scores = np.where(is_target, own - other, other - own)
    is_split = scores[is_target].min() > scores[~is_target].max()
    return bool(is_split or (to_own < to_other).all())
