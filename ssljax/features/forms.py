"""From encoded rows to the features that suit a learner. These work under tracing."""

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array
from ssljax._linalg import matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sharding import ShardedMatrix
from ssljax._runtime import programs
from ssljax.core.encoders import VECTORS, Block, Form, FormKind, RowsToForm
from ssljax.features.groups import column_kinds
from ssljax.features.scaling import Scaled

_RANGES = 5


@pytree
class Selection(Form):
    """Keeps `columns`, which ascend, of the `num_columns` that it is given."""

    stored_as = "selection"

    columns: jax.Array = stored.integers("kept", below="num_columns", ascending=True)
    num_columns: stored.Size = static()

    @property
    def width(self) -> int:
        return self.num_columns

    def __call__(self, x: Matrix) -> Matrix:
        return narrowing.narrow(x, self.columns)


@pytree
class Ranges(Form):
    """Sets each real column to 0, and appends a count of 1 for the range of its value.

    Attributes:
        columns: The real columns, ascending, `[m]`.
        edges: Where their ranges meet, `[m, ranges - 1]`.
    """

    stored_as = "ranges"

    columns: jax.Array = stored.integers("m", below="num_columns", ascending=True)
    edges: jax.Array = stored.reals("m inner")
    num_columns: stored.Size = static()

    @property
    def width(self) -> int:
        return self.num_columns

    def __call__(self, x: Matrix) -> Matrix:
        values = matrix.to_dense(narrowing.narrow(x, self.columns))
        ranges = (values[:, :, None] > self.edges).sum(2)
        counts = jax.nn.one_hot(ranges, self.edges.shape[1] + 1, dtype=x.dtype)
        is_real = jnp.zeros(self.width, bool).at[self.columns].set(True)
        rest = matrix.map_entries(lambda v, _, j: jnp.where(is_real[j], 0, v), x)
        return matrix.side_by_side((rest, counts.reshape(len(counts), -1)))


def choose_form(
    kind: FormKind, data: RowsToForm, blocks: tuple[Block, ...]
) -> Form | None:
    """What gives `data.x` a learner's `preferred_form`; `None` if it has it."""
    kinds = column_kinds(blocks)
    is_real = np.isin(kinds, ["numbers", *VECTORS])
    reduces = kind == "reduced" and not isinstance(data.x, jax.Array)
    needs_scale = np.isin(kinds, ["counts", *VECTORS]).any()
    is_needed = is_real.any() if kind == "counts" else reduces or needs_scale
    if not is_needed:
        return None
    if isinstance(data.x, ShardedMatrix) and kind != "scaled":
        raise ValueError(
            "This learner needs the encoded rows in another form, which sharded sparse "
            "rows cannot be given. Fit them unsharded, or use a linear learner."
        )
    if kind == "counts":
        columns = np.flatnonzero(is_real).astype(np.int32)
        return _ranges(data.x, columns, rows=data.num_rows)
    return Scaled.of(data.x, data.num_rows, blocks, reduces=reduces)


@programs.compiled
def _ranges(x: Matrix, columns: Array, *, rows: int) -> Ranges:
    values = matrix.to_dense(narrowing.narrow(x, columns))[: rows : rows // 4096 + 1]
    # Halfway to the next value, so that rounding moves no training row across an edge.
    places = np.arange(1, _RANGES) * (len(values) - 1) // _RANGES
    below = jnp.sort(values, 0)[places].T
    above = jnp.where(values.T[:, None] > below[..., None], values.T[:, None], jnp.inf)
    above = above.min(2)
    edges = jnp.where(above < jnp.inf, (below + above) / 2, below + 1)
    return Ranges(jnp.asarray(columns), edges, x.shape[1])
