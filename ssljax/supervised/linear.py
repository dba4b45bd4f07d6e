"""The model that every linear learner returns."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg import matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax.core.fit import has_failed
from ssljax.core.model import Model
from ssljax.core.rows import Rows


@pytree
class LinearModel(Model):
    """One linear score for each class; the largest wins.

    With two classes the columns are `(-w, w)`, so column 1 is the usual single
    hyperplane, positive for `classes[1]`.

    The probabilities are `softmax(sharpness * scores)`. For logistic regression they
    are the fitted ones. A margin learner fits none, so it sets `sharpness` to give
    0.9 to a row that lies exactly on all its margins, whatever the number of classes.
    These rank rows by confidence, as self-training needs, but are not calibrated.

    Attributes:
        weights: `[d, K]`.
        intercept: `[K]`.
        sharpness: A positive scalar that turns scores into logits.
        seen: Which classes had a labeled row, `[K]`. The rest get probability 0.
    """

    stored_as = "linear"

    weights: jax.Array = stored.reals("d K")
    intercept: jax.Array = stored.reals("K")
    sharpness: Real = stored.reals()
    seen: jax.Array = stored.booleans("K")

    may_pad = True

    def decision_function(self, x: object) -> jax.Array:
        """The scores `x @ weights + intercept`, `[n, K]`, for `x` in any input form.

        Where `predict` would raise, so does this; under tracing it gives NaN.
        """
        if not checks.is_traced(self.status):
            self._check_status()
        features = self._features(x)
        with full_precision():
            scores = self.scores(matrix.side_by_side(features))
        return jnp.where(has_failed(self.status), jnp.nan, scores)

    def scores(self, x: Matrix) -> jax.Array:
        """`decision_function` for a converted matrix, without checks."""
        return x @ self.weights + self.intercept

    def logits(self, x: Matrix) -> jax.Array:
        return jnp.where(self.seen, self.sharpness * self.scores(x), -jnp.inf)

    def widened(self, columns: np.ndarray, width: int) -> Self:
        weights = narrowing.spread(self.weights, columns, width)
        return self.replace(schema=self.schema.of_width(width), weights=weights)


def linear_model(
    weights: jax.Array, intercept: jax.Array, data: Rows, *, sharpness: Real
) -> LinearModel:
    """Build the model of `data` from `[d, K]` and `[K]`, or for two classes one column.

    A single column, `[d, 1]` and `[1]`, is positive for `data.classes[1]`.
    """
    if weights.shape[1] == 1:
        weights = jnp.hstack([-weights, weights])
        intercept = jnp.hstack([-intercept, intercept])
    return LinearModel(
        weights=weights,
        intercept=intercept,
        sharpness=jnp.asarray(sharpness, weights.dtype),
        seen=data.weight @ data.targets > 0,
        schema=data.schema,
    )


def free_columns(array: jax.Array) -> jax.Array:
    """Of `[..., K]`, the columns to fit: with two classes, the last alone."""
    return array[..., 1:] if array.shape[-1] == 2 else array


def margin_sharpness(num_classes: int, gap: Real = 2.0) -> Real:
    """The sharpness at which a class that leads all others by `gap` gets 0.9.

    One-vs-rest margins are +1 and -1, a gap of 2. A multiclass margin is a gap of 1.
    """
    return math.log(9 * (num_classes - 1)) / gap
