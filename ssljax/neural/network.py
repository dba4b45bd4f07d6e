"""A user's network: calling it, feeding it rows, and the model that it becomes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree, static
from ssljax._base.types import PyTree
from ssljax._linalg import matrix, sharding
from ssljax._linalg.matrix import Features
from ssljax._linalg.rows import MatrixRows
from ssljax._runtime.convolutions import with_fast_convolutions
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.model import Model
from ssljax.core.rows import Rows

CHUNK = 256
"""How many rows a network predicts at a time."""

# For each place in the probe. A row that has moved may be rounded otherwise, in
# bfloat16.
_TOLERANCES = 1e-3, 0.02, 0.02, 0.02
_DEPENDS_ON_BATCH = (
    "The network's prediction for a row depends on the other rows of its batch, or on "
    "its place among them, as with batch normalization or dropout that is never "
    "switched off. Use Gradient.from_module or stateful=True, and unless training, "
    "read running statistics and drop nothing."
)


class Output(NamedTuple):
    """What a network gives for a batch.

    Attributes:
        logits: `[rows, K]`.
        features: What it returned beside the logits, or else the logits, `[rows, d]`.
        state: Its state after the batch.
    """

    logits: jax.Array
    features: jax.Array
    state: PyTree


@pytree
class GradientModel(Model):
    """A network with its parameters, and its state if it has any.

    Attributes:
        params: The pytree that `init` returned, after training.
        apply: Maps `params` and rows to logits, as in `Gradient`.
        state: Such as the running statistics of batch normalization.
        stateful: Which of the two forms `apply` has.
    """

    stored_as = "gradient"

    params: PyTree
    apply: Callable[..., PyTree] = static()
    state: PyTree = None
    stateful: bool = static(default=False)

    def logits(self, x: Features) -> jax.Array:
        count = matrix.num_rows(x)
        if count <= CHUNK or self._may_need_all_rows:
            return with_fast_convolutions(lambda: self.run(x).logits)
        take = row_reader(x)

        def predict(first: jax.Array) -> jax.Array:
            rows = jnp.minimum(first + jnp.arange(CHUNK), count - 1)
            return with_fast_convolutions(lambda: self.run(take(rows)).logits)

        chunks = jax.lax.map(predict, np.arange(0, count, CHUNK, dtype=np.int32))
        return chunks.reshape(-1, len(self.classes))[:count]

    @property
    def _may_need_all_rows(self) -> bool:
        """A plain function of a matrix may hold a graph of all the rows."""
        return not self.stateful and not keeps_shapes(self.input_encoder)

    @property
    def module(self) -> PyTree:
        """After `Gradient.from_module`, the trained network as its library holds one.

        That is a module in evaluation mode for Flax NNX and Equinox, paired with its
        state if Equinox has any, and the variables for Flax Linen.
        """
        if not hasattr(self.apply, "rebuild"):
            raise AttributeError("This network came from no module. Use model.params.")
        return self.apply.rebuild(self.params, self.state)

    def run(self, x: Features, key: jax.Array | None = None) -> Output:
        """Call the network on one batch; with a key, in training mode."""
        if self.stateful:
            training = key is not None
            pair = self.apply(self.params, self.state, x, key=key, training=training)
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(
                    "With stateful=True, apply must return the pair (logits, state), "
                    f"but returned {type(pair).__name__}."
                )
            result, state = pair
        else:
            result, state = self.apply(self.params, x), self.state
        is_pair = isinstance(result, tuple) and len(result) == 2
        logits, features = result if is_pair else (result, result)
        wanted = matrix.num_rows(x), len(self.classes)
        if (found := getattr(logits, "shape", type(logits))) != wanted:
            raise ValueError(
                f"apply must return one logit for each row and class, shape {wanted}, "
                f"but returned {found}. Give the last layer one output for each of "
                "data.classes."
            )
        if getattr(features, "shape", ())[:1] != wanted[:1]:
            raise ValueError(
                "apply returned a pair, whose second part must be an array of features "
                "for each row. If it is a state, pass stateful=True."
            )
        dtype = checks.float_dtype()
        features = features.reshape(len(features), -1)
        return Output(jnp.asarray(logits, dtype), jnp.asarray(features, dtype), state)


def row_reader(x: Features, *, dense: bool = False) -> Callable[[jax.Array], Features]:
    """A function from row numbers to those rows. Build it outside any loop."""
    if not matrix.is_sparse(x):
        return lambda rows: jax.tree.map(lambda part: MatrixRows.of(part).take(rows), x)
    if isinstance(x, sharding.ShardedMatrix):
        raise ValueError(
            "A network cannot draw batches from sharded sparse rows. Make them dense, "
            "or fit them unsharded."
        )
    return MatrixRows.of(x).take_dense if dense else MatrixRows.of(x).take


def batch_reader(data: Rows, *, dense: bool = False) -> Callable[[jax.Array], Features]:
    """`row_reader`, which spreads each batch over the devices that hold the data."""
    take = row_reader(data.x, dense=dense)
    if data.layout is None:
        return take
    split = sharding.along_all_axes(data.layout.mesh)
    return lambda rows: jax.lax.with_sharding_constraint(take(rows), split)


def blank_row(x: Features) -> Features:
    """One dense row of zeros, with the shapes and types of `x`."""
    return jax.tree.map(
        lambda part: jnp.zeros((1, *part.shape[1:]), part.dtype),
        x,
        is_leaf=matrix.is_sparse,
    )


def rows_are_independent(network: GradientModel, data: Rows) -> Requirement:
    """A row must be predicted alike among other rows and among its own copies."""

    def arbitrary(leaf: jax.Array) -> jax.Array:  # A start of zeros would hide it.
        values = jnp.sin(jnp.arange(1, leaf.size + 1, dtype=jnp.float32) ** 1.5)
        scale = (leaf.size / max(leaf.shape, default=1)) ** -0.5
        return (scale * values).reshape(leaf.shape).astype(leaf.dtype)

    network = network.replace(params=jax.tree.map(arbitrary, network.params))
    take, seen = row_reader(data.x), jnp.cumsum(data.weight > 0)
    ranks = jnp.arange(len(_TOLERANCES)) * seen[-1] // len(_TOLERANCES)
    rows = (seen > ranks[:, None]).argmax(1)
    among, copies = jax.lax.map(
        lambda rows: network.run(take(rows)).logits,
        jnp.stack([rows, jnp.full_like(rows, rows[0])]),
    )
    size, gaps = abs(among[0]).max(), abs(copies - among[0]).max(1)
    is_alike = (gaps <= size * jnp.array(_TOLERANCES, size.dtype)).all()
    return Requirement(is_alike | ~jnp.isfinite(size), _DEPENDS_ON_BATCH)
