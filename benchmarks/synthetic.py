"""Made-up data, for the benchmarks that need no data folder."""

import numpy as np
import scipy.sparse

import ssljax


def tokens(rows, classes=5, words=20_000, length=60):
    """Zipf's law, with the frequent words of a fifth of the tokens set by the class."""
    random, y = np.random.default_rng(0), np.arange(rows) % classes
    ranks = (words ** random.random((rows, length), np.float32)).astype(np.int32) - 1
    ranks[:, ::5] += (y[:, None] * (words // classes)).astype(np.int32)
    return ranks % words, y


def documents(rows, classes=5, words=20_000, length=60, labels_per_class=20):
    """Return `x, y, data`: the counts of `tokens`, of which the first are labeled."""
    columns, y = tokens(rows, classes, words, length)
    starts = np.arange(rows + 1, dtype=np.int32) * length
    ones = np.ones(columns.size, np.float32)
    x = scipy.sparse.csr_array((ones, columns.ravel(), starts), (rows, words))
    x.sum_duplicates()
    labeled = np.arange(rows) < labels_per_class * classes
    return x, y, ssljax.Data.from_labels(x, y, labeled=labeled)


def gaussians(seed, rows, dimensions, distance):
    """Two samples of unit Gaussians whose means lie `distance` apart."""
    source, target = np.random.default_rng(seed).normal(size=(2, rows, dimensions))
    return source, target + distance / np.sqrt(dimensions)


def planted_graph(nodes, edges, classes=5):
    """Return `graph, y`: random edges, 80% of them drawn within a class."""
    random = np.random.default_rng(0)
    starts, ends = random.integers(nodes, size=(2, edges), dtype=np.int32)
    within = random.random(edges) < 0.8
    ends = np.where(within, ends - ends % classes + starts % classes, ends)
    weights = np.ones(edges, np.float32)
    graph = scipy.sparse.csr_array((weights, (starts, ends)), (nodes, nodes))
    return graph + graph.T, np.arange(nodes) % classes


def images(rows):
    """Return `x, y`: ten random pictures of MNIST's size, each dimmed at random."""
    random, y = np.random.default_rng(0), np.arange(rows) % 10
    x = random.random((10, 28, 28))[y] * random.random((rows, 28, 28))
    return x.astype(np.float32), y
