"""What rules, annotators or language models said of the rows."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
import scipy.sparse

from ssljax._base.pytree import Record, pytree, static
from ssljax._base.types import Classes
from ssljax._linalg import matrix
from ssljax._linalg.sparse import SparseMatrix


@pytree
class Seeds:
    """Says that the sources are seed rules, which also gave the rows their labels.

    Attributes:
        has_true_label: The rows that were labeled otherwise since, `[n]`.
        rules: For each rule, its column of `x` and its position in `classes`.
        classes: Those that the rules refer to, like `width`.
    """

    has_true_label: jax.Array
    rules: tuple[tuple[int, int], ...] = static()
    classes: Classes = static()
    width: int = static()


@pytree
class Votes(Record):
    """The answers of `S` sources, of which each may abstain on any row.

    Attributes:
        matrix: Sparse, `[n, S * K]`: 1 in column `s * K + k` where source `s` votes for
            class `k`.
        say: What each source counts for, `[S]`. Copies share the say of one.
        names: The sources'.
        unread: How many answers of each named no class, and so abstain.
        seeds: Set by `seed_data`.
    """

    matrix: SparseMatrix
    say: jax.Array
    names: tuple[str, ...] = static()
    unread: tuple[int, ...] = static()
    seeds: Seeds | None = None

    def counts(self, weight: jax.Array) -> jax.Array:
        """The weight of the rows that each source gives to each class, `[S, K]`."""
        return (self.matrix.T @ weight).reshape(len(self.names), -1)

    def take(self, rows: np.ndarray) -> Self:
        """Those on the rows of these numbers."""
        return self.replace(
            matrix=matrix.to_device(matrix.to_host(self.matrix)[rows]),
            seeds=jax.tree.map(lambda mask: np.asarray(mask)[rows], self.seeds),
        )

    def padded(self, size: int) -> Self:
        """With rows that nobody votes on, up to so many in all."""
        count, width = self.matrix.shape
        return self.replace(
            matrix=dataclasses.replace(self.matrix, shape=(size, width)),
            seeds=jax.tree.map(
                lambda mask: np.pad(mask, (0, size - count)), self.seeds
            ),
        )

    def renumbered(
        self, positions: Sequence[int] | np.ndarray, num_classes: int
    ) -> Self:
        """With each class at a new position, among so many."""
        old = scipy.sparse.coo_array(matrix.to_host(self.matrix))
        source, answer = np.divmod(old.col, len(positions))
        columns = source * num_classes + np.take(positions, answer)
        shape = old.shape[0], len(self.names) * num_classes
        new = scipy.sparse.csr_array((old.data, (old.row, columns)), shape)
        return self.replace(matrix=matrix.as_matrix(new))
