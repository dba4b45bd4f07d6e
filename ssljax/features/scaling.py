"""Putting features on a scale where one default penalty or kernel suits any data.

`TfIdf` and `Standardize` take columns of one kind. `Scaled` takes encoded rows as a
whole, and keeps their blocks in balance.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array, Count
from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix, Matrix
from ssljax._runtime import programs
from ssljax.core.encoders import Block, Form
from ssljax.features.groups import GroupKind, column_kinds, is_mostly_zero
from ssljax.features.projection import RANK, Projection

# A block of counts or a sentence vector weighs as much as a few standardized numbers.
# At length 1, the learners' default penalties would be too strong for few labels.
_COUNTS_LENGTH = 2.5
# These are of the part that varies, as some encoders' vectors are mostly one constant.
_VECTOR_LENGTHS, _LEAST_SPREAD = {"embeddings": 4.0, "layers": 2.0}, 0.25
# A column in most rows, this many times the size of the sparse entries, is no word.
_MEASUREMENT_SIZE = 100


@pytree
class TfIdf(Form):
    """Rows of unit length, after damping counts and weighting rare columns up.

    Attributes:
        idf: The factor of each column, `[d]`.
        sublinear: Whether a count `c` first becomes `1 + log c`.

    Examples:
        >>> x = jnp.array([[1.0, 1], [0, 5]])
        >>> [round(v, 3) for v in TfIdf.of(x, jnp.ones(2))(x)[0].tolist()]
        [0.815, 0.58]
    """

    stored_as = "tf_idf"

    idf: jax.Array = stored.reals("d")
    sublinear: bool = static(default=True)

    @classmethod
    def of(cls, x: Matrix, weight: jax.Array) -> "TfIdf":
        """The smoothed inverse document frequencies of the rows of positive weight."""
        rows = (weight > 0).astype(x.dtype)
        counts = matrix.occurrences(x, rows)
        return cls(checks.on_device(inverse_frequencies(rows.sum(), counts)))

    @property
    def width(self) -> int:
        return self.idf.shape[-1]

    def __call__(self, x: Matrix) -> Matrix:
        def weighted(values: jax.Array, _: jax.Array, column: jax.Array) -> jax.Array:
            return (damped(values) if self.sublinear else values) * self.idf[column]

        return matrix.unit_rows(matrix.map_entries(weighted, x))


@pytree
class Standardize(Form):
    r"""Dense rows of mean 0 and total variance 1, whatever the units of the columns.

    A column's unit is the size of its deviations where they are large,
    :math:`E|x - \mu|^3 / E|x - \mu|^2`. The standard deviation would blow up a column
    that is nearly always the same, such as a pixel at the edge of an image.

    Attributes:
        center: `[d]`.
        factor: `[d]`; 0 for a constant column.

    Examples:
        >>> x = jnp.array([[0.0, 100], [2, 300]])
        >>> [round(v, 3) for v in Standardize.of(x, jnp.ones(2))(x)[1].tolist()]
        [0.707, 0.707]
    """

    stored_as = "standardize"

    center: jax.Array = stored.reals("d")
    factor: jax.Array = stored.reals("d")

    @classmethod
    def of(cls, x: Matrix | np.ndarray, weight: Array) -> "Standardize":
        """The moments of the rows under `weight`."""
        dense = x if isinstance(x, np.ndarray) else matrix.to_dense(x)
        xp = checks.namespace(dense, weight)
        dense, share = xp.asarray(dense), xp.asarray(weight) / xp.asarray(weight).sum()
        center = share @ dense
        center += share @ (dense - center)  # Makes a constant column exactly 0.
        sizes = xp.where(share[:, None] > 0, abs(dense - center), 0)
        largest = sizes.max(0)
        sizes = safe_divide(sizes, largest, xp)  # So that no cube overflows.
        variance = share @ sizes**2
        inverse = safe_divide(variance, share @ (sizes**2 * sizes), xp)
        total = xp.sqrt(variance @ inverse**2)
        return cls(
            *checks.on_device((center, safe_divide(inverse, largest * total, xp)))
        )

    @property
    def width(self) -> int:
        return self.center.shape[-1]

    def __call__(self, x: Matrix) -> jax.Array:
        return (matrix.to_dense(x) - self.center) * self.factor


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

    @classmethod
    def of(
        cls, x: Matrix, num_rows: int, blocks: tuple[Block, ...], *, reduces: bool
    ) -> "Scaled":
        """Fit to encoded rows, which hold `num_rows` before any padding."""
        spans = tuple((b.start, b.stop) for b in blocks if b.kind == "counts")
        vectors = tuple(
            (b.start, b.stop, _VECTOR_LENGTHS[b.kind])
            for b in blocks
            if b.kind in _VECTOR_LENGTHS
        )
        is_count = column_kinds(blocks) == "counts"
        return _fit_scaled(
            x, num_rows, is_count, spans=spans, vectors=vectors, reduces=reduces
        )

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
            lambda v, _, j: jnp.where(block[j] < last, damped(v), v) * self.factor[j],
            x,
        )
        lengths = jnp.sqrt(matrix.squared(x) @ member.astype(x.dtype))
        scales = safe_divide(_COUNTS_LENGTH, lengths).at[:, last].set(1)
        x = matrix.map_entries(lambda v, row, j: v * scales[row, block[j]], x)
        return x if self.projection is None else self.projection(x)


def choose_scaling(
    x: HostMatrix, weight: Array, kind: GroupKind | None = None
) -> TfIdf | Standardize:
    """The scaling that suits columns of one kind, fitted on the host.

    Words get tf-idf if they are whole numbers. Other sparse values are taken to be
    weighted already, and only get unit length. A measurement that stands beside them,
    such as a price, is scaled down to their size. A table is standardized column by
    column, and embeddings as a whole. With no `kind`, sparse rows count as words, and
    any others as a table.
    """
    weight = np.asarray(weight)
    if not weight.all():
        x, weight = x[np.flatnonzero(weight)], weight[weight > 0]
    if kind == "words" or (kind is None and is_mostly_zero(x)):
        return _word_scaling(x)
    dense = x if isinstance(x, np.ndarray) else x.toarray()
    if kind != "embeddings":
        return Standardize.of(dense, weight)
    center = np.average(dense, 0, weight)
    spread = np.sqrt(np.average(np.square(dense - center).sum(1), 0, weight))
    factor = np.full_like(center, 1 / (spread or 1))
    return Standardize(*jax.device_put((center, factor)))


def _word_scaling(x: HostMatrix) -> TfIdf:
    rows = abs(scipy.sparse.csr_array(x))
    counts = np.bincount(rows.indices, minlength=x.shape[1])
    is_common = counts > rows.shape[0] / 2
    rare = rows.data[~is_common[rows.indices]]
    are_whole = bool((rare == rare.round()).all())
    idf = inverse_frequencies(rows.shape[0], counts) if are_whole else 1.0
    usual = np.median(rare) if len(rare) else np.inf
    sizes = rows.sum(0) / np.maximum(counts, 1) / usual
    sizes = np.where(is_common & (sizes > _MEASUREMENT_SIZE), sizes, 1)
    sizes = 1 + np.log(sizes) if are_whole else sizes
    return TfIdf(jax.device_put((idf / sizes).astype(x.dtype)), are_whole)


@programs.compiled
def _fit_scaled(
    x: Matrix,
    num_rows: Count,
    is_count: Array,
    *,
    spans: tuple[tuple[int, int], ...],
    vectors: tuple[tuple[int, int, float], ...],
    reduces: bool,
) -> Scaled:
    with full_precision():
        idf = inverse_frequencies(num_rows, matrix.binarize(x).sum(0))
        factor = jnp.where(is_count, idf, 1)
        for start, stop, length in vectors:
            mean = x.sum(0)[start:stop] / num_rows
            spread = jnp.sqrt(jnp.maximum(1 - mean @ mean, _LEAST_SPREAD**2))
            factor = factor.at[start:stop].set(length / spread)
        form = Scaled(factor, spans)
        if reduces:
            return Scaled(form.factor, spans, Projection.of(form(x), RANK))
    return form


def damped(counts: jax.Array) -> jax.Array:
    """`1 + log c` for a count above 1."""
    large = jnp.sign(counts) * (1 + jnp.log(jnp.maximum(abs(counts), 1)))
    return jnp.where(abs(counts) > 1, large, counts)


def inverse_frequencies(num_rows: Count, counts: Array) -> Array:
    """The smoothed idf of columns that are nonzero in `counts` rows."""
    return 1 + checks.namespace(counts).log((1 + num_rows) / (1 + counts))
