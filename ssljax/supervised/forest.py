"""Random forests: grown on the host, and asked in JAX."""

import math
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings, stored
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import Array
from ssljax._linalg import matrix
from ssljax._linalg.chunks import gather
from ssljax._linalg.matrix import HostMatrix, Matrix
from ssljax._linalg.rows import MatrixRows
from ssljax._runtime.callbacks import on_host
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.supervised.trees import Grove, Nodes

_FLOATS_PER_BLOCK = 2**20
# This much of the class shares is mixed in, so that no class with a label gets 0.
_SMOOTHING = 0.01


@pytree
class ForestModel(Model):
    """The mean of the class shares in the leaves that a row reaches.

    Attributes:
        feature: The column that each node tests, `[trees, nodes]`.
        threshold: A value above it goes to the second child, `[trees, nodes]`.
        children: `[trees, nodes, 2]`. Node 0 is the root, and a leaf is its own child.
        shares: The class shares of each node's rows, `[trees, nodes, K]`.
    """

    stored_as = "forest"

    feature: jax.Array = stored.integers("trees nodes", below="d")
    threshold: jax.Array = stored.reals("trees nodes")
    children: jax.Array = stored.integers("trees nodes 2", below="nodes")
    shares: jax.Array = stored.reals("trees nodes K")

    may_pad = True

    @property
    def holds_rows(self) -> bool:
        """Always: its cuts close in on single rows, which can be rebuilt from them."""
        return True

    def logits(self, x: Matrix) -> jax.Array:
        (count, width), (trees, size, classes) = x.shape, self.shares.shape
        feature, threshold = self.feature.ravel(), self.threshold.ravel()
        roots = jnp.arange(trees, dtype=jnp.int32) * size
        children = (self.children + roots[:, None, None]).ravel()
        block = min(count, max(_FLOATS_PER_BLOCK // max(width, trees * classes), 1))
        rows = MatrixRows.of(x)
        starts = jnp.arange(block, dtype=jnp.int32)[:, None] * width

        def of_block(numbers: jax.Array) -> jax.Array:
            values = jax.lax.stop_gradient(rows.take_dense(numbers)).ravel()

            def descend(
                state: tuple[jax.Array, jax.Array],
            ) -> tuple[jax.Array, jax.Array]:
                at = state[0]
                tested = gather(values, starts + gather(feature, at))
                below = gather(children, 2 * at + (tested > gather(threshold, at)))
                return jnp.maximum(below, at), (below > at).any()

            first = jnp.broadcast_to(roots, (block, trees)), jnp.array(True)
            leaves, _ = jax.lax.while_loop(lambda state: state[1], descend, first)
            return gather(self.shares.reshape(-1, classes), leaves).mean(1)

        numbers = jnp.minimum(jnp.arange(math.ceil(count / block) * block), count - 1)
        proba = jax.lax.map(of_block, numbers.astype(jnp.int32).reshape(-1, block))
        return safe_log(
            smoothed(proba.reshape(-1, classes)[:count], self.shares[:, 0].mean(0))
        )


def smoothed(proba: Array, prior: Array) -> Array:
    """A forest's probabilities, from the mean of its leaves and that of its roots."""
    return (1 - _SMOOTHING) * proba + _SMOOTHING * prior


@pytree
class Forest(Learner[ForestModel]):
    """A random forest, or extremely randomized trees. **Its fit runs on the host.**

    scikit-learn grows the trees, in a callback. So it nests in `SelfTraining` and works
    under `jit` and `vmap`, but mapped fits run in turn, nothing is gained on an
    accelerator, and the fit has no derivative. The model is plain arrays, and predicts
    in JAX.

    Attributes:
        trees: How many to grow.
        columns: The share of the columns that each split tries. By default, the square
            root of their number.
        random_cuts: Cut at random and use all rows, in place of finding the best cut on
            a bootstrap sample.
        max_leaves: The most leaves of a tree. The model has room for that many, or for
            one a row.

    Examples:
        >>> data = Data.from_labels([[0], [5], [9]] * 4, ["a", "b", "a"] * 4)
        >>> Forest().fit(data).model.predict([[0.5], [5.5], [20]]).tolist()
        ['a', 'b', 'a']

    References:
        Breiman (2001), Random forests. Geurts, Ernst and Wehenkel (2006), Extremely
        randomized trees.
    """

    trees: int = settings.integer(100)
    _: KW_ONLY
    columns: Real | None = settings.real(None, above=0, at_most=1)
    random_cuts: bool = settings.flag(False)
    max_leaves: int = settings.integer(512, at_least=2)

    abilities = Abilities(ignores_units=True, may_pad=True, passes=1)

    def train(self, data: Rows, key: jax.Array) -> Fit[ForestModel]:
        mass = data.weight[:, None] * data.targets
        shape = self.trees, 2 * min(self.max_leaves, data.num_rows) - 1
        empty = Nodes(
            jax.ShapeDtypeStruct(shape, jnp.int32),
            jax.ShapeDtypeStruct(shape, mass.dtype),
            jax.ShapeDtypeStruct((*shape, 2), jnp.int32),
            jax.ShapeDtypeStruct((*shape, mass.shape[1]), mass.dtype),
        )

        def grow(
            forest: Forest, x: Matrix, mass: np.ndarray, seed: np.ndarray
        ) -> Nodes[np.ndarray]:
            rows = matrix.to_host(x)
            values = rows if isinstance(rows, np.ndarray) else rows.data
            is_valid = (
                np.isfinite(values).all()
                and mass.min() >= 0
                and 0 < mass.max() < np.inf
                and (forest.columns is None or 0 < forest.columns <= 1)
            )
            if not is_valid:  # A bad lane.
                return Nodes(*(np.zeros(part.shape, part.dtype) for part in empty))
            return forest.grow(rows, mass, seed).nodes(mass.dtype, shape[1])

        nodes = on_host(grow, empty, self, data.x, mass, jax.random.key_data(key))
        return supervised_fit(ForestModel(*nodes, schema=data.schema), data)

    def grow(self, x: HostMatrix, mass: np.ndarray, seed: np.ndarray) -> Grove:
        """The trees of a NumPy or CSR matrix, given each row's weight in each class."""
        return Grove(
            x,
            mass,
            seed,
            trees=self.trees,
            columns=None if self.columns is None else float(self.columns),
            random_cuts=self.random_cuts,
            max_leaves=self.max_leaves,
        )
