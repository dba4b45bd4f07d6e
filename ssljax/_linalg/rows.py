"""Rows of a dense or sparse matrix, chosen under tracing, at the cost of their entries.

Sparse rows differ in length, and padding them all to the longest would multiply the
work on text. They are read instead by a loop whose length depends on the rows chosen.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssljax._base.pytree import pytree, static
from ssljax._linalg import chunks
from ssljax._linalg.chunks import Chunks, gather
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix, checked_product

S = TypeVar("S")

# Entries of one row that a loop reads at a time. It divides every chunk width.
_GROUP = 4


def item(array: jax.Array, index: ArrayLike) -> jax.Array:
    """`array[index]` for one traced index, as a plain slice that clamps it."""
    return jax.lax.dynamic_index_in_dim(
        array, index, keepdims=False, allow_negative_indices=False
    )


def with_item(array: jax.Array, index: ArrayLike, value: ArrayLike) -> jax.Array:
    """`array.at[index].set(value)` likewise; inside a loop it works in place."""
    return jax.lax.dynamic_update_index_in_dim(
        array, jnp.asarray(value, array.dtype), index, 0, allow_negative_indices=False
    )


def _cell(array: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
    at = row, column.astype(row.dtype)
    return jax.lax.dynamic_slice(array, at, (1, 1), allow_negative_indices=False)


@pytree
class MatrixRows:
    """Access to the rows of a matrix. Build it once, outside any loop, with `of`.

    Row numbers must lie in `[0, n)`; they are not checked. `dot` and `add` suit a loop
    that visits one row at a time. Wrap such a loop in
    `jax.custom_batching.sequential_vmap`, or `vmap` copies the weights at each entry.

    Attributes:
        x: The matrix, `[n, d]`.
        starts: If `x` is sparse, where each row's chunks start, `[n + 1]`.

    Examples:
        >>> import scipy.sparse
        >>> x = SparseMatrix.from_scipy(scipy.sparse.csr_array([[1.0, 0], [2, 3]]))
        >>> batch = MatrixRows.of(x).take(jnp.array([1, 1, 0]))
        >>> (batch @ jnp.array([1.0, 10.0])).tolist()
        [32.0, 32.0, 1.0]
    """

    x: Matrix
    starts: jax.Array | None

    @classmethod
    def of(cls, x: Matrix) -> "MatrixRows":
        """Index the rows of `x`; works under tracing."""
        if not isinstance(x, SparseMatrix):
            return cls(x, None)
        # The padding at the end belongs to a row, which it would make slow to read.
        numbers = jnp.arange(len(x.by_row.owners), dtype=jnp.int32)
        last = jnp.where(x.by_row.values.any(1), numbers, 0).max()
        counts = chunks.sum_by_row(
            x.by_row, (numbers <= last).astype(jnp.int32), x.shape[0]
        )
        return cls(x, jnp.cumulative_sum(counts, include_initial=True))

    def take(self, rows: jax.Array) -> "jax.Array | SparseRows":
        """The rows numbered `rows`, `[b]`, in that order and with any repeats."""
        if not isinstance(self.x, SparseMatrix):
            return gather(self.x, rows)
        assert self.starts is not None
        stops = gather(self.starts, rows + 1)
        ends = jnp.cumsum(stops - gather(self.starts, rows))
        # Half an average batch: few passes, and little padding in the last.
        per_pass = len(self.x.by_row.owners) * len(rows) // (2 * self.x.shape[0])
        return SparseRows(
            self.x.by_row, ends, stops, (len(rows), self.x.shape[1]), max(per_pass, 8)
        )

    def take_dense(self, rows: jax.Array) -> jax.Array:
        """Like `take`, always as a dense `[b, d]` array."""
        batch = self.take(rows)
        return batch.todense() if isinstance(batch, SparseRows) else batch

    def orient(self, weights: jax.Array) -> jax.Array:
        """Lay out `[d, k]` weights as `dot` and `add` take them, or lay them back."""
        return weights if isinstance(self.x, SparseMatrix) else weights.T

    def dot(self, row: jax.Array, weights: jax.Array) -> jax.Array:
        """The `[k]` scores of one row."""
        if not isinstance(self.x, SparseMatrix):
            return weights @ item(self.x, row)
        return self._fold_entries(
            row,
            lambda total, value, column: total + value * item(weights, column),
            jnp.zeros(weights.shape[1], weights.dtype),
        )

    def add(self, row: jax.Array, weights: jax.Array, steps: jax.Array) -> jax.Array:
        """Add `steps[k]` times one row to each weight vector; sparse, 0 is free."""
        if not isinstance(self.x, SparseMatrix):
            return weights + steps[:, None] * item(self.x, row)

        def add_column(k: jax.Array, weights: jax.Array) -> jax.Array:
            return self._add_to_column(row, weights, k, item(steps, k))

        return jax.lax.fori_loop(0, len(steps), add_column, weights)

    def add_each(
        self, weights: jax.Array, steps: jax.Array, among: jax.Array
    ) -> jax.Array:
        """`add` for each row of a sparse matrix in the mask `among`, from `[n, k]`."""

        def add_row(row: jax.Array, weights: jax.Array) -> jax.Array:
            def add_column(k: jax.Array, weights: jax.Array) -> jax.Array:
                return self._add_to_column(row, weights, k, _cell(steps, row, k)[0, 0])

            count = steps.shape[1] * item(among, row)
            return jax.lax.fori_loop(0, count, add_column, weights)

        return jax.lax.fori_loop(0, len(steps), add_row, weights)

    def _add_to_column(
        self, row: jax.Array, weights: jax.Array, k: jax.Array, step: jax.Array
    ) -> jax.Array:
        def add_entry(
            weights: jax.Array, value: jax.Array, column: jax.Array
        ) -> jax.Array:
            at = column, k.astype(column.dtype)
            new = _cell(weights, *at) + value * step
            return jax.lax.dynamic_update_slice(
                weights, new, at, allow_negative_indices=False
            )

        return self._fold_entries(row, add_entry, weights, step != 0)

    def _fold_entries(
        self,
        row: jax.Array,
        function: Callable[[S, jax.Array, jax.Array], S],
        state: S,
        wanted: ArrayLike = True,
    ) -> S:
        # On a CPU, XLA turns a loop of small slices into one native kernel. A gather
        # and a scatter over the whole row are several times slower.
        assert isinstance(self.x, SparseMatrix)
        assert self.starts is not None
        values, indices, _ = self.x.by_row
        width = values.shape[1]
        values, indices = values.ravel(), indices.ravel()

        def group(number: jax.Array, state: S) -> S:
            first = number.astype(jnp.uint32) * _GROUP
            for slot in range(_GROUP):
                at = first + slot
                state = function(state, item(values, at), item(indices, at))
            return state

        start, stop = (item(self.starts, row + i) * (width // _GROUP) for i in (0, 1))
        return jax.lax.fori_loop(start, jnp.where(wanted, stop, start), group, state)


@pytree
class SparseRows:
    """A batch of rows of a `SparseMatrix`, which it refers to and does not copy.

    `batch @ w` has a reverse-mode derivative in `w`, and none in the entries.

    Attributes:
        source: The chunks of the whole matrix.
        ends: How many chunks the batch has up to and including each row, `[b]`.
        stops: Where each row's chunks end in `source`, `[b]`.
        shape: `(b, d)`.
        per_pass: How many chunks one pass of `fold` reads.
    """

    source: Chunks
    ends: jax.Array
    stops: jax.Array
    shape: tuple[int, int] = static()
    per_pass: int = static()

    ndim = 2

    @property
    def dtype(self) -> jnp.dtype:
        """The type of the entries."""
        return self.source.values.dtype

    def fold(self, function: Callable[[S, Chunks], S], state: S) -> S:
        """Pass the chunks to `function` a group at a time; owners count from 0."""
        total = self.ends[-1]

        def one_pass(number: jax.Array, state: S) -> S:
            wanted = number * self.per_pass + jnp.arange(self.per_pass, dtype=jnp.int32)
            position = jnp.minimum(wanted, total - 1)
            method = "compare_all" if self.shape[0] <= 64 else "scan"
            owners = jnp.searchsorted(self.ends, position, "right", method=method)
            chunk = position + gather(self.stops - self.ends, owners)
            values = gather(self.source.values, chunk)
            values = jnp.where((wanted < total)[:, None], values, 0)
            indices = gather(self.source.indices, chunk)
            return function(state, Chunks(values, indices, owners))

        return jax.lax.fori_loop(0, -(-total // self.per_pass), one_pass, state)

    def todense(self) -> jax.Array:
        """Convert to a dense array."""

        def write(dense: jax.Array, part: Chunks) -> jax.Array:
            return dense.at[part.owners[:, None], part.indices].add(part.values)

        return self.fold(write, jnp.zeros(self.shape, self.dtype))

    def add_transposed(self, total: jax.Array, dense: jax.Array) -> jax.Array:
        """`total + batch.T @ dense`, for `[d, k]` and `[b, k]`, in place under jit."""

        def add(total: jax.Array, part: Chunks) -> jax.Array:
            terms = part.values[:, :, None] * gather(dense, part.owners)[:, None]
            return total.at[part.indices].add(
                terms, mode="promise_in_bounds", wrap_negative_indices=False
            )

        return self.fold(add, total)

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        return checked_product(self, dense, lambda matrix: _product(self, matrix))

    def __repr__(self) -> str:
        return f"SparseRows(shape={self.shape})"


@jax.custom_vjp
def _product(batch: SparseRows, dense: jax.Array) -> jax.Array:
    size = batch.shape[0]
    return batch.fold(
        lambda total, part: total + chunks.multiply(part, dense, size),
        jnp.zeros((size, dense.shape[1]), dense.dtype),
    )


def _product_backward(
    batch: SparseRows, cotangent: jax.Array
) -> tuple[None, jax.Array]:
    zeros = jnp.zeros((batch.shape[1], cotangent.shape[1]), cotangent.dtype)
    return None, batch.add_transposed(zeros, cotangent)


_product.defvjp(lambda batch, dense: (_product(batch, dense), batch), _product_backward)
