"""Features measured from their mean, without filling in a sparse matrix."""

import jax
import jax.numpy as jnp

from ssljax._base.pytree import pytree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix


@pytree
class Centered:
    """The matrix `[x - center, 1]`.

    Its parameters are one `[d + 1, k]` array: the weights, then the score at `center`.

    Attributes:
        x: The features. Dense ones have `center` subtracted already, which keeps the
            digits of a feature that lies far from 0.
        center: `[d]`.
    """

    x: Matrix
    center: jax.Array

    @classmethod
    def of(cls, x: Matrix, weight: jax.Array) -> "Centered":
        """Center `x` at the mean of its rows under `weight`."""
        share = weight / weight.sum()
        if isinstance(x, SparseMatrix):
            return cls(x, share @ x)
        # Measured from one of the rows, a constant feature is exactly 0.
        origin = jax.nn.one_hot(share.argmax(), len(share), dtype=x.dtype) @ x
        center = origin + share @ (x - origin)
        return cls(x - center, center)

    def scores(self, params: jax.Array) -> jax.Array:
        """`[n, k]`."""
        if isinstance(self.x, SparseMatrix):
            weights, intercept = self.split(params)
            return self.x @ weights + intercept
        return self.x @ params[:-1] + params[-1]

    def split(self, params: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weights and the intercept that give the same scores on raw features."""
        return params[:-1], params[-1] - self.center @ params[:-1]

    def join(self, weights: jax.Array, intercept: jax.Array) -> jax.Array:
        """The inverse of `split`."""
        return jnp.vstack([weights, intercept + self.center @ weights])

    def spread(self, weight: jax.Array) -> jax.Array:
        """Each feature's weighted sum of squared distances from its mean, `[d]`."""
        squares = matrix.weighted_squares(self.x, weight)
        sums = weight @ self.x
        rounding = jnp.finfo(squares.dtype).eps * squares
        return jnp.maximum(squares - sums * (sums / weight.sum()), rounding)
