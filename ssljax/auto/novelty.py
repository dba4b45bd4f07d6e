"""How far a row lies from every class that `Auto` knows."""

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.types import Array
from ssljax._linalg import batch, matrix, narrowing
from ssljax._linalg.matrix import Features, HostMatrix, Matrix
from ssljax._runtime import programs
from ssljax.core.encoders import Form
from ssljax.features.scaling import Standardize, TfIdf


@pytree
class ClassCenters:
    """The classes' means in one group of columns.

    Attributes:
        columns: Their numbers, or `None` for all.
        scaling: What gives them one unit. Under `TfIdf`, only angles count.
        centers: `[d, classes]`, for the classes that have any rows.
        usual: The mean distance of the training rows from their nearest center.
        factor: One over the standard deviation of those distances.
    """

    stored_as = "class_centers"

    columns: jax.Array | None = stored.integers("d")
    scaling: TfIdf | Standardize
    centers: jax.Array = stored.reals("d classes")
    usual: jax.Array = stored.reals()
    factor: jax.Array = stored.reals()

    @classmethod
    def of(
        cls,
        columns: np.ndarray | None,
        scaling: TfIdf | Standardize,
        rows: HostMatrix,
        mass: np.ndarray,
        weight: np.ndarray,
    ) -> "ClassCenters":
        """From the scaled rows, their `mass` in each class, and their weights."""
        centers = rows.T @ (mass / mass.sum(0)).astype(rows.dtype)
        if isinstance(scaling, TfIdf):
            centers = safe_divide(centers, np.linalg.norm(centers, axis=0), np)
        distances = _distances(rows, centers, scaling)
        usual = np.average(distances, weights=weight)
        spread = np.sqrt(np.average((distances - usual) ** 2, weights=weight))
        fields = columns, scaling, centers, usual, 1 / (spread + 1e-3)
        return cls(*jax.device_put(fields))

    def __call__(self, x: Matrix) -> jax.Array:
        x = x if self.columns is None else narrowing.narrow(x, self.columns)
        distances = _distances(self.scaling(x), self.centers, self.scaling)
        return (distances - self.usual) * self.factor

    def check_stored(self) -> None:
        shapes = {leaf.shape for leaf in jax.tree.leaves(self.scaling)}
        stored.require(
            shapes == {self.centers.shape[:-1]}, "scaling is of other columns."
        )


def _distances(rows: Matrix | HostMatrix, centers: Array, scaling: Form) -> Array:
    # A text of unknown words is all zeros, and so at a right angle to every class.
    squares: Array | int = 1
    if isinstance(rows, Array) and not isinstance(scaling, TfIdf):
        squares = (rows * rows).sum(1)
    nearest = ((centers * centers).sum(0) - 2 * (rows @ centers)).min(1)
    return (squares + nearest).clip(0) ** 0.5


def novelty(
    centers: tuple[ClassCenters, ...], form: Form | None, x: Features
) -> jax.Array:
    """`AutoModel.novelty` of rows that have been read, but not given the `form`."""
    if not programs.is_eager() or checks.is_traced(x):
        return _novelty(centers, form, matrix.map_views(matrix.to_device, x))
    scores = _novelty(centers, form, batch.pack(x, add_rows=True))
    own = np.asarray(scores)[: matrix.num_rows(x)]
    if not np.isfinite(own).all():
        raise ValueError(
            f"Row {np.argmin(np.isfinite(own))} of x holds NaN, or values too large "
            "to measure. Scale x as the training data was scaled."
        )
    return checks.on_device(own)


@programs.compiled(work=programs.one_pass)
def _novelty(
    centers: tuple[ClassCenters, ...], form: Form | None, x: Features
) -> jax.Array:
    x = matrix.side_by_side(batch.unpack(x))
    with full_precision():
        x = x if form is None else form(x)
        return jnp.mean(jnp.stack([part(x) for part in centers]), 0)
