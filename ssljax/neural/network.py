"""A user's network: calling it, feeding it rows, and the model that it becomes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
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

TotalLoss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
"""From the logits, targets and weights of some rows to the sum of their losses."""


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

    @property
    def holds_rows(self) -> bool:
        """As for any model, and if it has a state, in which its code may keep rows."""
        return super().holds_rows or bool(jax.tree.leaves(self.state))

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

    def takes_any_batch(self, data: Rows) -> bool:
        """Whether it can be called on only some of the rows."""
        if not self._may_need_all_rows:
            return True
        size = 8 if data.num_rows == 4 else 4
        try:
            jax.eval_shape(lambda: self.run(row_reader(data.x)(jnp.arange(size))))
        except Exception:  # The fit raises any fault that all the rows meet too.
            return False
        return True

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
    return lambda rows: spread(take(rows), data)


def spread(batch: PyTree, data: Rows) -> PyTree:
    """Split a batch among the devices that hold the data, if it is sharded."""
    if data.layout is None:
        return batch
    split = sharding.along_all_axes(data.layout.mesh)
    return jax.lax.with_sharding_constraint(batch, split)


def blank_row(x: Features) -> Features:
    """One dense row of zeros, with the shapes and types of `x`."""
    return jax.tree.map(
        lambda part: jnp.zeros((1, *part.shape[1:]), part.dtype),
        x,
        is_leaf=matrix.is_sparse,
    )
