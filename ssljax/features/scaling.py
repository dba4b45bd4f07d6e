"""Putting features on a scale where one default penalty or kernel suits any data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix

# Features with a smaller share of nonzero entries are treated as words are.
_SPARSE_BELOW = 0.25
# A column in most rows, this many times the size of the sparse entries, is no word.
_MEASUREMENT_SIZE = 100


@pytree
class TfIdf:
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
        counts = rows @ matrix.map_entries(lambda v, _, __: v != 0, x)
        return cls(checks.on_device(inverse_frequencies(rows.sum(), counts)))

    def __call__(self, x: Matrix) -> Matrix:
        def weighted(values: jax.Array, _: jax.Array, column: jax.Array) -> jax.Array:
            return (damped(values) if self.sublinear else values) * self.idf[column]

        return matrix.unit_rows(matrix.map_entries(weighted, x))


@pytree
class Standardize:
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
    def of(cls, x: Matrix, weight: jax.Array) -> "Standardize":
        """The moments of the rows under `weight`."""
        dense = matrix.to_dense(x)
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

    def __call__(self, x: Matrix) -> jax.Array:
        return (matrix.to_dense(x) - self.center) * self.factor


def choose_scaling(x: Any, weight: Any) -> TfIdf | Standardize:
    """The scaling that suits a NumPy or CSR matrix, fitted on the host.

    Sparse whole numbers get tf-idf. Other sparse values are taken to be weighted
    already, and only get unit length. A measurement that stands beside them, such as a
    price, is scaled down to their size. Anything else is standardized.
    """
    weight = np.asarray(weight)
    rows = x if weight.all() else x[np.flatnonzero(weight)]
    is_csr = scipy.sparse.issparse(x)
    if is_mostly_zero(rows):
        return word_scaling(rows)
    return Standardize.of(rows.toarray() if is_csr else rows, weight[weight > 0])


def is_mostly_zero(x: Any) -> bool:
    """Whether a NumPy or CSR matrix is as sparse as counts of words are."""
    count = x.nnz if scipy.sparse.issparse(x) else np.count_nonzero(x)
    return count < _SPARSE_BELOW * x.shape[0] * x.shape[1]


def word_scaling(x: Any) -> TfIdf:
    """What `choose_scaling` gives to sparse rows."""
    rows = abs(scipy.sparse.csr_array(x))
    counts = np.bincount(rows.indices, minlength=x.shape[1])
    is_common = counts > rows.shape[0] / 2
    rare = rows.data[~is_common[rows.indices]]
    are_whole = bool((rare == rare.round()).all())
    idf = (
        inverse_frequencies(rows.shape[0], counts) if are_whole else np.ones(x.shape[1])
    )
    sizes = (
        rows.sum(0) / np.maximum(counts, 1) / (np.median(rare) if len(rare) else np.inf)
    )
    is_large = is_common & (sizes > _MEASUREMENT_SIZE)
    sizes = np.where(is_large, sizes, 1)
    sizes = 1 + np.log(sizes) if are_whole else sizes
    return TfIdf((idf / sizes).astype(x.dtype), are_whole)


def damped(counts: jax.Array) -> jax.Array:
    """`1 + log c` for a count above 1."""
    large = jnp.sign(counts) * (1 + jnp.log(jnp.maximum(abs(counts), 1)))
    return jnp.where(abs(counts) > 1, large, counts)


def inverse_frequencies(num_rows: Any, counts: Any) -> Any:
    """The smoothed idf of columns that are nonzero in `counts` rows."""
    return 1 + checks.namespace(counts).log((1 + num_rows) / (1 + counts))
