"""Decision trees that scikit-learn grows on the host, as plain arrays."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import scipy.sparse

from ssljax._linalg.matrix import HostMatrix

A = TypeVar("A")

_MOST_DENSE_ENTRIES = 2**24


class Nodes(NamedTuple, Generic[A]):
    """The nodes of some trees: the fields of `ForestModel`, which describes them."""

    feature: A
    threshold: A
    children: A
    shares: A


class Grove:
    """Trees of the rows that have weight. They see only the columns that vary there."""

    def __init__(
        self,
        x: HostMatrix,
        mass: np.ndarray,
        seed: np.ndarray,
        *,
        trees: int,
        columns: float | None,
        random_cuts: bool,
        max_leaves: int,
    ) -> None:
        """`mass` is each row's weight in each class, `[n, K]`."""
        import sklearn
        from sklearn.tree import DecisionTreeRegressor

        rows = np.flatnonzero(mass.any(1))
        x, weight = x[rows], mass[rows].sum(1, dtype=float)
        high, low = (_flat(bound(0)) for bound in (x.max, x.min))
        self._columns = (
            np.flatnonzero(high > low) if (high > low).any() else np.arange(1)
        )
        # scikit-learn takes values within 1e-7 of each other as equal, in any unit. The
        # range is made vast, since one outlier can set it.
        self._scale = np.ldexp(1.0, 64 - np.frexp(high - low)[1][self._columns])
        # It also rounds to 32 bits, which could leave nothing but a column's offset.
        self._center = np.zeros(len(self._columns))
        if x.dtype == np.float64 and not scipy.sparse.issparse(x):
            self._center = np.median(x[:, self._columns], 0)
        # Ties between cuts then do not depend on the names of the classes.
        seen = np.flatnonzero(mass.any(0))
        self._classes = seen[np.argsort((mass[:, seen] > 0).argmax(0), kind="stable")]
        self._num_classes, width = mass.shape[1], len(self._columns)
        targets = mass[rows][:, self._classes] / weight[:, None]
        x = self._prepared(x, "csc")
        tried = math.isqrt(width)
        if columns is not None:  # In 32 bits, a tenth of 10 is above 1.
            tried = math.ceil(columns * width * (1 - 1e-7))
        random, self._trees = np.random.RandomState(seed), []
        with sklearn.config_context(skip_parameter_validation=True):
            for _ in range(trees):
                # The squared error of one-hot targets is Gini's, and takes soft ones
                # too.
                tree = DecisionTreeRegressor(
                    splitter="random" if random_cuts else "best",
                    max_features=tried,
                    max_leaf_nodes=max_leaves if len(rows) > max_leaves else None,
                    random_state=random,
                )
                draws = np.bincount(
                    random.randint(len(rows), size=len(rows)), None, len(rows)
                )
                repeats = 1 if random_cuts else draws
                tree.fit(
                    x, targets, weight / weight.mean() * repeats, check_input=False
                )
                self._trees.append(tree.tree_)

    def proba(self, x: HostMatrix) -> np.ndarray:
        """The mean of the trees' class shares, `[n, K]`."""
        x, proba = self._prepared(x, "csr"), np.zeros((x.shape[0], self._num_classes))
        total = np.zeros((len(proba), len(self._classes)))
        for tree in self._trees:
            total += tree.predict(x).reshape(total.shape)
        proba[:, self._classes] = total
        return proba / len(self._trees)

    def nodes(
        self, dtype: np.typing.DTypeLike, size: int | None = None
    ) -> Nodes[np.ndarray]:
        """With room for `size` nodes a tree; by default, for those of the largest."""
        shape = len(self._trees), size or max(tree.node_count for tree in self._trees)
        nodes = Nodes(
            np.zeros(shape, np.int32),
            np.zeros(shape, dtype),
            np.zeros((*shape, 2), np.int32),
            np.zeros((*shape, self._num_classes), dtype),
        )
        for number, tree in enumerate(self._trees):
            feature, threshold, children, shares = (
                a[number, : tree.node_count] for a in nodes
            )
            both = np.stack([tree.children_left, tree.children_right], 1)
            children[:] = np.where(both < 0, np.arange(len(both))[:, None], both)
            tested = np.maximum(tree.feature, 0)
            exact = tree.threshold / self._scale[tested] + self._center[tested]
            exact = np.where(both[:, 0] < 0, 0, exact)
            feature[:], threshold[:] = self._columns[tested], exact
            # Rounded up, a threshold could reach the value on its other side.
            np.nextafter(threshold, -np.inf, threshold, where=threshold > exact)
            shares[:, self._classes] = tree.value[:, :, 0]
        return nodes

    def _prepared(self, x: HostMatrix, sparse_format: str) -> HostMatrix:
        x = x[:, self._columns]
        x = (x - self._center if self._center.any() else x) * self._scale
        if not isinstance(x, np.ndarray) and math.prod(x.shape) > _MOST_DENSE_ENTRIES:
            x = x.asformat(sparse_format).astype(np.float32).sorted_indices()
            x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
            return x
        x = x if isinstance(x, np.ndarray) else x.toarray()
        return np.ascontiguousarray(x.clip(-3e38, 3e38), np.float32)


def _flat(bounds: np.ndarray | scipy.sparse.coo_array) -> np.ndarray:
    bounds = bounds if isinstance(bounds, np.ndarray) else bounds.toarray()
    return bounds.ravel().astype(float)
