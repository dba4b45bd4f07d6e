"""From encoded rows to the features that suit a learner. These work under tracing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sharding import ShardedMatrix
from ssljax._runtime import programs
from ssljax.core.encoders import Block, Form
from ssljax.core.rows import Rows
from ssljax.features.projection import Projection
from ssljax.features.scaling import damped, inverse_frequencies

# A block of counts or a sentence vector weighs as much as a few standardized numbers.
# At length 1, the learners' default penalties would be too strong for few labels.
_COUNTS_LENGTH, _VECTOR_LENGTH = 2.5, 4.0
_RANGES, _RANK = 5, 100


@pytree
class Scaled(Form):
    """tf-idf within each block of counts, and a factor on each other column.

    Attributes:
        factor: `[d]`.
        spans: Where each block of counts starts and stops.
        projection: What then reduces the rows, or `None`.
    """

    stored_as = "scaled"

    factor: jax.Array = stored.reals("d")
    spans: tuple[tuple[int, int], ...] = static()
    projection: Projection | None = None

    @property
    def width(self) -> int:
        return self.factor.shape[-1]

    def __call__(self, x: Matrix) -> Matrix:
        columns = jnp.arange(self.width)
        member = jnp.stack(
            [(start <= columns) & (columns < stop) for start, stop in self.spans]
            + [jnp.ones(self.width, bool)],
            1,
        )
        block, last = member.argmax(1), len(self.spans)
        x = matrix.map_entries(
            lambda v, _, j: jnp.where(block[j] < last, damped(v), v) * self.factor[j], x
        )
        lengths = jnp.sqrt(matrix.squared(x) @ member.astype(x.dtype))
        scales = safe_divide(_COUNTS_LENGTH, lengths).at[:, last].set(1)
        x = matrix.map_entries(lambda v, row, j: v * scales[row, block[j]], x)
        return x if self.projection is None else self.projection(x)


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


def choose_form(kind: str, data: Rows, blocks: tuple[Block, ...]) -> Form | None:
    """What gives `data.x` a learner's `preferred_form`; `None` if it has it."""
    kinds = np.repeat([b.kind for b in blocks], [b.stop - b.start for b in blocks])
    is_real = np.isin(kinds, ["numbers", "embeddings"])
    spans = tuple((b.start, b.stop) for b in blocks if b.kind == "counts")
    reduces = kind == "reduced" and not isinstance(data.x, jax.Array)
    if not (is_real.any() if kind == "counts" else spans or reduces):
        return None
    if isinstance(data.x, ShardedMatrix) and kind != "scaled":
        raise ValueError(
            "This learner needs the encoded rows in another form, which sharded sparse "
            "rows cannot be given. Fit them unsharded, or use a linear learner."
        )
    if kind == "counts":
        columns = np.flatnonzero(is_real).astype(np.int32)
        return _ranges(data.x, columns, rows=data.num_rows)
    factor = np.where(kinds == "embeddings", _VECTOR_LENGTH, 1.0)
    factor = factor.astype(checks.float_dtype())
    options = {"spans": spans, "reduces": reduces}
    return _scaled(data.x, data.num_rows, kinds == "counts", factor, **options)


@programs.compiled
def _ranges(x: Matrix, columns: jax.Array, *, rows: int) -> Ranges:
    values = matrix.to_dense(narrowing.narrow(x, columns))[: rows : rows // 4096 + 1]
    # Halfway to the next value, so that rounding moves no training row across an edge.
    places = np.arange(1, _RANGES) * (len(values) - 1) // _RANGES
    below = jnp.sort(values, 0)[places].T
    above = jnp.where(values.T[:, None] > below[..., None], values.T[:, None], jnp.inf)
    above = above.min(2)
    edges = jnp.where(above < jnp.inf, (below + above) / 2, below + 1)
    return Ranges(columns, edges, x.shape[1])


@programs.compiled
def _scaled(
    x: Matrix, rows: Any, is_count: Any, factor: Any, *, spans: Any, reduces: bool
) -> Scaled:
    with full_precision():
        idf = inverse_frequencies(rows, matrix.binarize(x).sum(0))
        form = Scaled(jnp.where(is_count, idf, factor), spans)
        if reduces:
            return Scaled(form.factor, spans, Projection.of(form(x), _RANK))
    return form
