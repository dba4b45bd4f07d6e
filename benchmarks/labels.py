"""Draws of the labeled rows, as masks. The figures depend on these very seeds."""

import numpy as np


def numbered(labels):
    """Each label's position among the sorted classes."""
    return np.unique(labels, return_inverse=True)[1]


def per_class(y, counts, seed):
    """Random rows: `counts` of each class, or `counts[c]` of class `c`."""
    random, classes = np.random.default_rng(seed), np.unique(y)
    mask = np.zeros(len(y), bool)
    for label, count in zip(
        classes, np.broadcast_to(counts, len(classes)), strict=True
    ):
        mask[random.choice(np.flatnonzero(y == label), count, replace=False)] = True
    return mask


def at_random(y, count, seed):
    """`count` random rows. A rare class may get none."""
    return np.random.default_rng([seed, count]).permutation(len(y)) < count


def first_of_each(y, order, count):
    """The first `count` rows of each class, of those that `order` lists."""
    chosen = [order[y[order] == label][:count] for label in np.unique(y)]
    return np.isin(np.arange(len(y)), np.concatenate(chosen))


def given_by(result):
    """The class number of each row of a fit, or of data."""
    return np.asarray(result.targets).argmax(1)
