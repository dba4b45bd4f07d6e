"""Which labeled rows are one piece of evidence: copies, near copies and groups.

A held-out row stands for a new one only if it has a labeled copy no more often than new
rows do. In a table of few distinct rows it does, and repeats are independent draws. So
rows are tied together only where they repeat each other more than other rows repeat
them; with no other rows to go by, more than chance would have it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from ssljax._linalg.matrix import HostMatrix
from ssljax.core.encoders import Block
from ssljax.features.groups import find_groups

_FEWEST_OTHERS, _MOST_OTHERS = 10, 2000
_NEIGHBORS = 32
_DISTANCES_AT_ONCE, _MOST_SEARCHED = 4_000_000, 50_000
# Some rows of any data lie close together. This is the share that shows nothing: over
# that of the other rows, and with no other rows to go by.
_NEAR_MARGIN, _NEAR_SHARE = 0.05, 0.4
# With none to go by, a cluster of a larger share is a region, and a table with so many
# copies of the average row has few kinds of row.
_REGION_SHARE, _COPIES_OF_A_KIND = 1 / 8, 16
_RARE = 0.05  # The expected number of labeled copies of a row that is no coincidence.


class Copies(NamedTuple):
    """What `find_copies` finds.

    Attributes:
        units: For each labeled row, the first row that it is tied to; for any other
            row, itself, `[n]`.
        pairs: A sample of the unlabeled rows that repeat a labeled one, each beside
            that one, `[m, 2]`.
        surplus: The share of the unlabeled rows that repeat a labeled one, beyond what
            holding units out can show.
        are_rare: Whether chance would hardly repeat those rows.
    """

    units: np.ndarray
    pairs: np.ndarray
    surplus: float
    are_rare: bool


class _Clusters(NamedTuple):
    """Each labeled row's cluster, and that of each other row or -1."""

    labeled: np.ndarray
    others: np.ndarray


class _Space(NamedTuple):
    """Rows as points. Copies lie within `reach`, and `gap` times nearer than the rest.

    Both are in squared distances, which are near 2 between unrelated rows.
    """

    points: HostMatrix
    squares: np.ndarray
    reach: float
    gap: float


def find_copies(
    x: HostMatrix, blocks: tuple[Block, ...], labels: np.ndarray, weight: np.ndarray
) -> Copies:
    """Tie the labeled rows that are copies or near copies of each other.

    Args:
        x: `[n, d]`.
        blocks: Those of its encoder, if any.
        labels: Each row's class number, or -1 if it has none, `[n]`.
        weight: `[n]`. Rows of weight 0 are left out.

    Examples:
        >>> x = np.r_[np.eye(3)[[0, 0, 1, 2]], np.ones((10, 3))]
        >>> labels = np.r_[0, 0, 1, 1, [-1] * 10]
        >>> find_copies(x, (), labels, np.ones(14)).units[:4].tolist()
        [0, 0, 2, 3]
    """
    labeled, others = _sides(labels, weight)
    units, count = np.arange(len(labels)), len(labeled)
    if count < 2:
        return Copies(units, np.zeros((0, 2), int), 0.0, False)
    x, classes = x[np.r_[labeled, others]], labels[labeled]
    firsts = _first_equal_rows(x)
    found = _Clusters(firsts[:count], np.where(firsts < count, firsts, -1)[count:])
    groups = find_groups(x, np.ones(x.shape[0]), blocks)
    # A text or a picture is what a row is, whatever stands beside it.
    kind, columns, _ = groups[-1] if groups[-1].kind == "words" else groups[0]
    x = x if columns is None else x[:, columns]
    entries = _entries(x, by_value=kind != "words")
    chance = _chance(x, entries)[:count]
    if kind != "words" and count >= _COPIES_OF_A_KIND * len(np.unique(found.labeled)):
        chance = np.bincount(found.labeled)[found.labeled] / count

    tied = _tie(_whole_repeats(found.labeled, classes), found, classes, chance)
    for space in _spaces(x, entries, is_words=kind == "words"):
        if (near := _near_clusters(space, found)) is not None:
            found, tied = near, _tie(tied, near, classes, chance)
    units[labeled] = labeled[tied]

    repeats = found.others >= 0
    shown = _share_with_company(found.labeled[np.unique(tied)])
    share, surplus = repeats.mean() if len(others) else 0.0, 0.0
    if _exceeds(share, shown, count, len(others)):
        surplus = float((share - shown) / (1 - shown))
    originals = found.others[repeats]
    are_rare = bool(surplus and np.median(chance[originals]) * count < _RARE)
    return Copies(units, np.c_[others[repeats], labeled[originals]], surplus, are_rare)


def tie_groups(
    units: np.ndarray, groups: np.ndarray, labels: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """`units`, with the rows of each group tied, unless unlabeled rows share groups."""
    labeled, others = _sides(labels, weight)
    first = np.full(len(groups), -1)
    names, at = np.unique(groups[labeled], return_index=True)
    first[names] = at
    found = _Clusters(first[groups[labeled]], first[groups[others]])
    tied = np.searchsorted(labeled, units[labeled])
    units = units.copy()
    units[labeled] = labeled[_tie(tied, found, labels[labeled], np.zeros(len(tied)))]
    return units


def _sides(labels: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labeled rows, and a sample of the others."""
    others = np.flatnonzero((labels < 0) & (weight > 0))
    sample = np.random.default_rng(0).permutation(others)[:_MOST_OTHERS]
    return np.flatnonzero((labels >= 0) & (weight > 0)), sample


def _tie(
    units: np.ndarray, found: _Clusters, classes: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Leave each cluster only as many units as independent draws would have put there.

    Rows, units and clusters all go by the position of a labeled row: their first.
    """
    count, others = len(units), found.others
    # Each cluster once for each unit that has rows in it.
    _, rows = np.unique(found.labeled * count + units, return_index=True)
    clusters = found.labeled[rows]
    sizes = np.bincount(clusters, minlength=count)
    rates = np.bincount(others[others >= 0], minlength=count) / max(len(others), 1)
    if len(others) < _FEWEST_OTHERS:
        rates = np.maximum(rates, chance * (sizes > 0))
    expected = min(rates.sum(), 1)
    if not _exceeds(_share_with_company(clusters), expected, len(rows), len(others)):
        return units
    draws = np.minimum(sizes, 1.0)
    for _ in range(10):
        mean = draws.sum() * rates + 1e-9
        draws = np.minimum(sizes, mean / -np.expm1(-mean))  # Poisson, given one.
    # Copies share a label, so a cluster is cut in the order of the labels.
    order = np.lexsort((_first_of(classes)[rows], clusters))
    rows, clusters = rows[order], clusters[order]
    ranks = np.arange(len(rows)) - np.searchsorted(clusters, clusters)
    parts = ranks * np.rint(draws[clusters]).astype(int) // sizes[clusters]
    leaders = rows[_first_of(clusters * count + parts)]
    return _joined(units, rows, leaders)


def _exceeds(share: float, usual: float, labeled: int, others: int) -> bool:
    """By two standard errors. Labeled rows come by their copies in pairs."""
    inverse = 2 / labeled + (1 / others if others >= _FEWEST_OTHERS else 0)
    return bool(share > usual + 2 * np.sqrt(usual * (1 - usual) * inverse) + 1e-9)


def _share_with_company(clusters: np.ndarray) -> float:
    return float(np.mean(np.bincount(clusters)[clusters] > 1))


def _first_of(keys: np.ndarray) -> np.ndarray:
    """For each key, the position of the first that equals it."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def _joined(units: np.ndarray, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    count = len(units)
    ends = np.r_[np.arange(count), these], np.r_[units, those]
    links = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), (count, count))
    return _first_of(connected_components(links, directed=False)[1])


def _whole_repeats(clusters: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Units of `r` rows if each row and label occurs a multiple of `r` times.

    That is all that shows of a repeated file, where rows also repeat by nature.
    """
    cells = _first_of(clusters * (classes.max() + 1) + classes)
    sizes = np.unique(np.bincount(cells)[cells])
    # With no conflict of labels, or few sizes, a design is as likely a cause.
    if len(sizes) < 3 or np.array_equal(cells, clusters):
        return np.arange(len(cells))
    order, times = np.argsort(cells, kind="stable"), np.gcd.reduce(sizes)
    units = np.empty_like(order)
    units[order] = order[::times].repeat(times)
    return units


def _first_equal_rows(x: HostMatrix) -> np.ndarray:
    if isinstance(x, np.ndarray):
        keys = [(row + 0).tobytes() for row in x]  # Without negative zeros.
    else:
        x = x.sorted_indices()
        x.eliminate_zeros()
        spans = map(slice, x.indptr[:-1], x.indptr[1:])
        keys = [x.indices[at].tobytes() + x.data[at].tobytes() for at in spans]
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])


def _entries(x: HostMatrix, *, by_value: bool) -> scipy.sparse.csr_array:
    """Each row's words, or its columns' values, with the surprise of each in nats."""
    entries = scipy.sparse.csc_array(x, copy=True)
    entries.eliminate_zeros()
    codes = np.arange(x.shape[1]).repeat(np.diff(entries.indptr))
    if by_value:
        values = entries.data.astype(np.float32).view(np.uint32)
        codes = np.unique(codes << 32 | values, return_inverse=True)[1]
    surprises = np.log(x.shape[0] / np.bincount(codes)[codes])
    shape = x.shape[0], codes.max(initial=0) + 1
    return scipy.sparse.csr_array((surprises, (entries.indices, codes)), shape)


def _chance(x: HostMatrix, entries: scipy.sparse.csr_array) -> np.ndarray:
    """That a new row equals each one, if columns are independent.

    The zeros of a column of 0 and 1 are passed over, as it may be part of a category.
    """
    is_filled = x != 0
    counts = is_filled.sum(0)
    zeros = -np.log1p(-counts / (x.shape[0] + 1)) * (counts > (x == 1).sum(0))
    return np.exp(is_filled @ zeros - zeros.sum() - entries.sum(1))


def _spaces(
    x: HostMatrix, entries: scipy.sparse.csr_array, *, is_words: bool
) -> Iterator[_Space]:
    """Near copies share most of what is rare in them, or differ by a jitter."""
    ones, lengths = np.ones(x.shape[0]), np.sqrt((entries * entries).sum(1))
    directions = scipy.sparse.diags_array(1 / np.maximum(lengths, 1e-9)) @ entries
    yield _Space(scipy.sparse.csr_array(directions), ones, reach=1.0, gap=1.8)
    if not is_words:
        points = (x if isinstance(x, np.ndarray) else x.toarray()).astype(float)
        points -= points.mean(0)
        spreads = points.std(0)
        points /= np.where(spreads > 0, spreads, 1) * np.sqrt(x.shape[1])
        yield _Space(points, np.square(points).sum(1), reach=0.1, gap=40.0)


def _near_clusters(space: _Space, found: _Clusters) -> _Clusters | None:
    """`found` with near copies joined, or `None` if they are no commoner than usual."""
    count, distinct = len(found.labeled), np.unique(found.labeled)
    if not 3 <= len(distinct) <= _MOST_SEARCHED:
        return None
    most = max(200, _DISTANCES_AT_ONCE // len(distinct))
    probes = distinct[:: len(distinct) // most + 1]
    share = float(np.mean(_radii(space, _nearest(space, probes, distinct)[1]) >= 0))
    others = np.arange(len(found.others))
    if share <= (_NEAR_SHARE if len(others) < _FEWEST_OTHERS else _NEAR_MARGIN):
        return None
    nearest, distances = _nearest(space, count + others, distinct)
    originals = np.where(_radii(space, distances) >= 0, nearest[:, 0], found.others)
    usual = float(np.mean(originals >= 0)) if len(others) else 0.0
    if not _exceeds(share - _NEAR_MARGIN, usual, len(probes), len(others)):
        return None

    nearest, distances = _nearest(space, distinct, distinct)
    radii = _radii(space, distances)
    # A copy whose row has another close by shows no gap, but is as near as the rest.
    radii = np.maximum(radii, min(2 * np.median(radii[radii >= 0]), space.reach))
    rows, places = np.nonzero(distances <= radii[:, None])
    clusters = _joined(found.labeled, distinct[rows], nearest[rows, places])
    if len(others) < _FEWEST_OTHERS:
        is_region = np.bincount(clusters)[clusters] > _REGION_SHARE * count
        clusters = np.where(is_region, found.labeled, clusters)
    return _Clusters(clusters, np.where(originals >= 0, clusters[originals], -1))


def _nearest(
    space: _Space, rows: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the nearest others in order, and their squared distances."""
    size = min(_NEIGHBORS, len(among) - 1)
    nearest, distances = np.empty((len(rows), size), int), np.empty((len(rows), size))
    points, step = space.points[among].T, _DISTANCES_AT_ONCE // len(among) + 1
    for at in (slice(start, start + step) for start in range(0, len(rows), step)):
        products = space.points[rows[at]] @ points
        products = products if isinstance(products, np.ndarray) else products.toarray()
        block = space.squares[rows[at], None] + space.squares[among] - 2 * products
        block[rows[at, None] == among] = np.inf
        best = np.argpartition(block, size - 1)[:, :size]
        best = np.take_along_axis(best, np.take_along_axis(block, best, 1).argsort(), 1)
        nearest[at], distances[at] = among[best], np.take_along_axis(block, best, 1)
    return nearest, np.where(distances < 1e-12, 0, distances)


def _radii(space: _Space, distances: np.ndarray) -> np.ndarray:
    """The distance of each row's farthest copy, or -1 if it has none."""
    inner, outer = distances[:, :-1], distances[:, 1:]
    is_edge = (inner <= space.reach) & (space.gap * inner <= outer)
    return np.where(is_edge, inner, -1).max(1, initial=-1)
