"""Rows in the few directions along which they vary most."""

import jax
import jax.numpy as jnp

from ssljax._base import stored
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.svd import truncated_svd
from ssljax._runtime import effort, programs
from ssljax.core.encoders import Form

RANK = 100
"""How many dimensions rows are usually reduced to."""


@pytree
class Projection(Form):
    """Coordinates on the leading singular vectors, of mean 0 and total variance 1.

    On centered rows this is principal component analysis; on tf-idf it is latent
    semantic analysis, where `unit_length` removes what is left of a document's length.

    Attributes:
        basis: `[d, rank]`, the most important direction first.
        center: The mean of the coordinates, `[rank]`.
        factor: A scalar.
        unit_length: Whether each projected row is scaled to length 1 before centering.

    Examples:
        >>> x = jnp.array([[3.0, 4], [-3, -4]])
        >>> Projection.of(x, 1)(x).round(4).tolist()
        [[1.0], [-1.0]]
    """

    stored_as = "projection"

    basis: jax.Array = stored.reals("d rank")
    center: jax.Array = stored.reals("rank")
    factor: jax.Array = stored.reals()
    unit_length: bool = static(default=False)

    @classmethod
    def of(
        cls,
        x: Matrix,
        rank: int,
        *,
        unit_length: bool = False,
        key: jax.Array | None = None,
        among: jax.Array | None = None,
    ) -> "Projection":
        """Fit to the rows in the mask `among`, or to all.

        The rank is cut down to what `x` can have.
        """
        counted = None if among is None else among[:, None]
        if among is not None:
            x = matrix.map_entries(lambda v, row, _: jnp.where(among[row], v, 0), x)
        _, values, vt = truncated_svd(x, min(rank, *x.shape), key=key, iterations=4)
        # Past the rank of x the directions are arbitrary, yet new rows would use them.
        basis = vt.T * (values > 1e-5 * values[0])
        plain = cls(
            basis, jnp.zeros_like(values), jnp.ones_like(values[0]), unit_length
        )
        rows = plain(x)
        factor = safe_divide(1, jnp.sqrt(rows.var(0, where=counted).sum()))
        return cls(basis, rows.mean(0, where=counted), factor, unit_length)

    @property
    def width(self) -> int:
        return self.basis.shape[-2]

    def __call__(self, x: Matrix) -> jax.Array:
        rows = x @ self.basis
        if self.unit_length:
            rows = matrix.to_dense(matrix.unit_rows(rows))
        return (rows - self.center) * self.factor


def _work(x: Matrix, *_: object, rank: int, unit_length: bool) -> float:
    return effort.without_loop(matrix.stored_values(x).size * rank / 8)


@programs.compiled(work=_work)
def project(
    x: Matrix, among: jax.Array, key: jax.Array, *, rank: int, unit_length: bool
) -> tuple[Projection, jax.Array]:
    """`Projection.of(x)`, and what it makes of `x`, in one program."""
    projection = Projection.of(x, rank, unit_length=unit_length, key=key, among=among)
    return projection, projection(x)
