"""Columns that give a class away on the labeled rows, and on no others."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import scipy.special

from ssljax._linalg.matrix import HostMatrix
from ssljax.auto.problem import Problem

_FEWEST_ROWS, _MOST_ROWS = 10, 5000
# A mark is on this share of a class's labeled rows. It is so many times rarer on those
# of the other classes, and on the unlabeled rows that are given to the class.
_LEAST_RATE, _RARER_IN_OTHERS, _RARER_IN_UNLABELED = 0.6, 3, 12
_LEVEL = 1e-4
# Marks on fewer of the labeled rows cannot move the accuracy far.
_LEAST_SHARE = 0.08


def find_mark(problem: Problem, predicted: np.ndarray) -> int | None:
    """The column of `problem.data` with the most telling mark, if there are marks.

    Args:
        problem: The rows.
        predicted: The class that the model gives each, `[n]`.
    """
    labeled = np.flatnonzero(problem.labeled & (problem.units == problem.rows))
    others = np.flatnonzero(~problem.labeled & (problem.weight > 0))
    others = others[:: len(others) // _MOST_ROWS + 1]
    if len(others) < _FEWEST_ROWS:
        return None
    classes = problem.targets[labeled].argmax(1)
    given = np.bincount(predicted[others], minlength=problem.targets.shape[1])
    chances, is_marked = dict[int, float](), np.zeros(len(labeled), bool)
    for source in problem.sources:
        if source.kind == "joint":
            continue
        x, rest = source.raw[labeled], source.raw[others]
        numbers = np.arange(source.width) if source.columns is None else source.columns
        for label, columns, has, elsewhere in _traits(x, rest, classes):
            chance = _chances(
                has, classes == label, elsewhere, int(given[label]), len(others)
            )
            for at in np.flatnonzero(chance < _LEVEL):
                column = x[:, [columns[at]]], rest[:, [columns[at]]]
                is_marked |= has[:, at] | _is_outside(*column)
                chances[int(numbers[columns[at]])] = chance[at]
    if not chances or is_marked.mean() < _LEAST_SHARE:
        return None
    return min(chances, key=chances.__getitem__)


def _traits(
    x: HostMatrix, rest: HostMatrix, classes: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """What most labeled rows of a class have: a word, or a value past some bound.

    Yields the class, columns, which labeled rows have each, and how many of the rest.
    """
    if isinstance(x, np.ndarray):
        for sign in -1, 1:
            signed, ordered = sign * x, sign * rest
            for label in np.unique(classes):
                own = signed[classes == label]
                bounds = np.quantile(own, 1 - _LEAST_RATE, 0, method="lower")
                counts = (ordered >= bounds).sum(0)
                yield label, np.arange(x.shape[1]), signed >= bounds, counts
        return
    has, counts = scipy.sparse.csr_array(x != 0), (rest != 0).sum(0)
    for label in np.unique(classes):
        own = has[np.flatnonzero(classes == label)]
        columns = np.flatnonzero(own.sum(0) >= _LEAST_RATE * own.shape[0])
        yield label, columns, has[:, columns].toarray(), counts[columns]


def _chances(
    has: np.ndarray, is_own: np.ndarray, elsewhere: np.ndarray, given: int, others: int
) -> np.ndarray:
    """That so few unlabeled rows have each trait by luck; 1 if it is no mark."""
    size, hits = is_own.sum(), has[is_own].sum(0)
    is_mark = has[~is_own].sum(0) * size * _RARER_IN_OTHERS <= hits * (~is_own).sum()
    is_mark &= elsewhere * size * _RARER_IN_UNLABELED <= hits * given
    # A model that leans on a mark may give its class no row at all.
    members = max(given, others * is_own.mean())
    chance = scipy.special.bdtrc(hits - 1, hits + elsewhere, size / (size + members))
    return np.where(is_mark, chance, 1)


def _is_outside(column: HostMatrix, rest: HostMatrix) -> np.ndarray:
    values = (column if isinstance(column, np.ndarray) else column.toarray())[:, 0]
    return (values < rest.min()) | (values > rest.max())
