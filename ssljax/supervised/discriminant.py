"""Linear discriminant analysis."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, is_zero
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.rows import Rows
from ssljax.supervised.centered import Centered
from ssljax.supervised.linear import LinearModel, linear_model

_MOST_COLUMNS = 4096
# The least variance, as a share of the feature's own over all classes.
_FLOOR = 1e-4


@pytree
class LinearDiscriminant(Learner[LinearModel]):
    r"""Gaussian classes with one covariance. Under `EM`, it is a Gaussian mixture.

    With :math:`W` the weighted covariance within classes, of :math:`d` features,

    .. math:: \Sigma = (1 - s)\, W + s\, \frac{\operatorname{tr} W}{d} I.

    Shrinkage treats all features alike, so standardize them first. It works on dense
    rows, of at most 4,096 columns.

    Attributes:
        shrinkage: :math:`s`. At 1 the classes are spheres.

    Examples:
        >>> data = Data.from_labels([[0], [2], [4], [6]], ["a", "a", "b", "b"])
        >>> LinearDiscriminant().fit(data).model.predict([[2.9], [3.1]]).tolist()
        ['a', 'b']

    References:
        Friedman (1989), Regularized discriminant analysis.
    """

    shrinkage: Real = settings.real(0.1, at_least=0, at_most=1)

    @property
    def preferred_form(self) -> FormKind:
        return "reduced"

    @property
    def abilities(self) -> Abilities:
        return Abilities(ignores_units=is_zero(self.shrinkage), may_pad=True, passes=1)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return {"unused_columns": "It works on few, dense columns."}

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        size = data.x.shape[1]
        if size > _MOST_COLUMNS:
            raise ValueError(
                f"x has {size} columns, past LinearDiscriminant's limit of "
                f"{_MOST_COLUMNS}. Reduce them first, as ssljax.features.Projection "
                "does."
            )
        mass = data.weight[:, None] * data.targets
        mass /= mass.sum()
        share, prior = mass.sum(1), mass.sum(0)
        design = Centered.of(matrix.to_dense(data.x), share)
        x = matrix.to_dense(design.x)
        means = safe_divide(x.T @ mass, prior)
        total = x.T @ (share[:, None] * x)
        within = total - (means * prior) @ means.T
        least = _FLOOR * total.diagonal()
        ridge = jnp.maximum(self.shrinkage * within.trace() / size, least)
        covariance = (1 - self.shrinkage) * within + jnp.diag(ridge + (ridge == 0))
        weights = jnp.linalg.solve(covariance, means)
        at_center = (
            jnp.log(jnp.where(prior > 0, prior, 1)) - (means * weights).sum(0) / 2
        )
        intercept = at_center - design.center @ weights
        return supervised_fit(
            linear_model(weights, intercept, data, sharpness=1.0), data
        )
