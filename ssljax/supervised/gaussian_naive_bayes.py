"""Weighted naive Bayes for real-valued features.

Squared deviations are always formed before they are summed. Expanding the square
into matrix products would be faster, but in float32 it loses every digit once a
feature's mean is large beside its spread.
"""

from dataclasses import KW_ONLY
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.numerics import at_full_precision, safe_divide, safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner
from ssljax.core.model import Model
from ssljax.core.rows import Rows, presence
from ssljax.supervised.naive_bayes import (
    ClassConditionalModel,
    class_mass,
    class_prior,
    joint_fit,
)

# Features whose variances lie further apart than this are taken to differ in unit.
_UNIT_RATIO = 1e6
_FLOOR_OF_ONE_ROW = 0.15


@pytree
class GaussianNaiveBayesModel(ClassConditionalModel):
    """An axis-aligned normal distribution for each class.

    Attributes:
        mean: `[d, K]`.
        variance: `[d, K]`.
        floor: The least variance allowed to a feature of the usual size.
        column_floor: That of each feature, `[d]`; `None` if it is `floor` for all.
    """

    stored_as = "gaussian_naive_bayes"

    mean: jax.Array = stored.reals("d K")
    variance: jax.Array = stored.reals("d K")
    floor: jax.Array = stored.reals()
    column_floor: jax.Array | None = stored.reals("d", default=None)

    @property
    def holds_rows(self) -> bool:
        """As for any model, and if a class has no spread: its mean is then its row."""
        least = np.asarray(self.floor)[..., None]
        if self.column_floor is not None:
            least = np.asarray(self.column_floor)
        is_point = (np.asarray(self.variance) <= least[..., None]).all(-2)
        return super().holds_rows or bool(is_point.any())

    def log_likelihood(self, x: Matrix) -> jax.Array:
        moments = self.mean, self.variance, self.variance > 0
        return matrix.by_rows(lambda x: _log_densities(x, *moments), x)

    def split_log_joint(self, x: Matrix) -> tuple[jax.Array, jax.Array]:
        return matrix.by_rows(self._split_log_joint, x)

    def _split_log_joint(self, x: Matrix) -> tuple[jax.Array, jax.Array]:
        # A feature that was constant in training adds the same term to every class.
        # Its variance is at the floor, so on any other value that term is huge.
        mean, variance = self.mean[:, :1], self.variance[:, :1]
        floor = self.floor if self.column_floor is None else self.column_floor[:, None]
        is_shared = ((self.mean == mean) & (variance <= floor)).all(1)
        is_shared &= (self.variance == variance).all(1)
        shared = _log_densities(x, mean, variance, is_shared[:, None])[:, 0]
        # Some classes may share such a term. Summed apart, it cancels between them.
        is_sharp = (self.variance <= floor) & ~is_shared[:, None]
        own = _log_densities(
            x, self.mean, self.variance, ~is_sharp & ~is_shared[:, None]
        )
        sharp = jax.lax.cond(
            is_sharp.any(),
            lambda: _log_densities(x, self.mean, self.variance, is_sharp),
            lambda: jnp.zeros_like(own),
        )
        top = jax.lax.stop_gradient(jnp.where(self.prior > 0, sharp, -jnp.inf).max(1))
        top = jnp.where(jnp.isfinite(top), top, 0)
        return own + (sharp - top[:, None]) + safe_log(self.prior), shared + top


def _log_densities(
    x: Matrix, mean: jax.Array, variance: jax.Array, counted: jax.Array
) -> jax.Array:
    """`[n, K]` log-densities of the features that the `[d, K]` mask marks."""

    def of_class(moments: tuple[jax.Array, ...]) -> jax.Array:
        mean, variance, counted = moments
        scale = counted * jax.lax.rsqrt(variance)
        normalizer = (counted * jnp.log(2 * jnp.pi * variance)).sum()
        if not isinstance(x, SparseMatrix):
            return jnp.square((x - mean) * scale).sum(1) + normalizer
        stored = x.map_entries(lambda v, _, j: jnp.square((v - mean[j]) * scale[j]))
        return stored.sum(1) + _sum_at_zeros(x, jnp.square(mean * scale)) + normalizer

    return -0.5 * jax.lax.map(of_class, (mean.T, variance.T, counted.T)).T


@pytree
class GaussianNaiveBayes(Learner[GaussianNaiveBayesModel]):
    r"""Gaussian naive Bayes: a weighted mean and variance per feature and class.

    .. math::
        \sigma^2_{cv} = \max\left(
            \frac{\sum_i \beta_i t_{ic} (x_{iv} - \mu_{cv})^2}{\sum_i \beta_i t_{ic}},
            \epsilon \min(\max_u \mathrm{Var}\, x_u,\ 10^6\, \mathrm{Var}\, x_v) \right)

    The floor follows the scale of the data, but never drowns a feature that is small
    only by its unit. It clips rather than adds, and stays fixed through the rounds of
    `EM`, so that no round can worsen the objective.

    Attributes:
        variance_floor: :math:`\epsilon`, relative to the largest variance of a feature
            over the labeled rows. Raise it when classes have few rows. With `"auto"`,
            each feature's floor follows its own spread over all rows, and falls as
            the classes gain weight. Left out, it is `"auto"` inside a semi-supervised
            learner, and otherwise 1e-9.
        prior_alpha: The pseudo-count of each class.

    Examples:
        >>> data = Data.from_labels([[0], [2], [4], [6]], ["a", "a", "b", "b"])
        >>> GaussianNaiveBayes().fit(data).model.predict([[2.5]]).tolist()
        ['a']
    """

    _: KW_ONLY
    variance_floor: Real | Literal["auto"] | None = real(None, above=0, or_auto=True)
    prior_alpha: Real = real(0.0, at_least=0)

    abilities = Abilities(
        can_shard=True, can_stream=True, ignores_units=True, may_pad=True, passes=1
    )

    @property
    def preferred_form(self) -> FormKind:
        return "reduced"

    def for_unlabeled_rows(self) -> Self:
        is_open = self.variance_floor is None
        return self.replace(variance_floor="auto") if is_open else self

    def train(self, data: Rows, key: jax.Array) -> Fit[GaussianNaiveBayesModel]:
        if isinstance(self.variance_floor, str):
            each = _floors_for_few_rows(data)
            return self._estimate(data, each.max(), each)
        epsilon = 1e-9 if self.variance_floor is None else self.variance_floor
        mean, variance = _moments(data.x, data.weight * data.labeled)
        scale = jnp.where(variance.max() > 0, variance.max(), 1)
        varies = jnp.sqrt(variance) > 100 * jnp.finfo(scale.dtype).eps * abs(mean)
        own = jnp.where(varies, jnp.minimum(scale, _UNIT_RATIO * variance), scale)
        tiny = jnp.finfo(scale.dtype).tiny
        floors = (jnp.maximum(epsilon * s, tiny) for s in (scale, own))
        return self._estimate(data, *floors)

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> Fit[GaussianNaiveBayesModel]:
        is_fixed = not isinstance(self.variance_floor, str)
        if is_fixed and isinstance(previous, GaussianNaiveBayesModel):
            return self._estimate(data, previous.floor, previous.column_floor)
        return self.train(data, key)

    def _estimate(
        self, data: Rows, floor: jax.Array, column_floor: jax.Array | None
    ) -> Fit[GaussianNaiveBayesModel]:
        mass = class_mass(data)
        # A class without rows takes the pooled moments, which keep its scores finite.
        filled = jnp.where(mass.any(0), mass, mass.sum(1, keepdims=True))
        mean, variance = _class_moments(data.x, filled)
        least = floor if column_floor is None else column_floor
        model = GaussianNaiveBayesModel(
            prior=class_prior(mass, self.prior_alpha),
            prior_alpha=self.prior_alpha,
            mean=mean.T,
            variance=jnp.maximum(variance, least).T,
            floor=floor,
            column_floor=column_floor,
            schema=data.schema,
        )
        return joint_fit(model, data)


def _floors_for_few_rows(data: Rows) -> jax.Array:
    """A part of each feature's variance that shrinks like a class mean's error."""
    present = presence(data)
    mean, variance = _moments(data.x, present)
    varies = jnp.sqrt(variance) > 100 * jnp.finfo(mean.dtype).eps * abs(mean)
    # The variance of a rare indicator says little of the size of its steps.
    steps = variance * safe_divide(present.sum(), matrix.occurrences(data.x, present))
    mass = class_mass(data).sum(0) / data.weight.max()
    part = _FLOOR_OF_ONE_ROW * jax.lax.rsqrt(mass.sum() / (mass > 0).sum())
    return part * jnp.where(varies, steps, 1)


def _moments_by_class(x: Matrix, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(lambda weight: _moments(x, weight), mass.T)


@jax.custom_jvp
def _class_moments(x: Matrix, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each class's means and variances, `[K, d]`."""
    if not isinstance(x, jax.Array):
        return _moments_by_class(x, mass)

    def all_at_once(x: jax.Array, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
        share, own = (mass / mass.sum(0)).T, mass.argmax(1)
        mean = share @ x
        mean += share @ (x - mean[own])
        return mean, share @ _power(x - mean[own], 2, mass.any(1)[:, None])

    # Where each row has one class, it needs centering once, not once for every class.
    is_hard = ((mass > 0).sum(1) <= 1).all()
    return jax.lax.cond(is_hard, all_at_once, _moments_by_class, x, mass)


@_class_moments.defjvp
@at_full_precision
def _class_moments_jvp(
    primals: tuple[Matrix, jax.Array], tangents: tuple[Matrix, jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    # The shortcut would miss the effect of giving a row some mass in a second class.
    return jax.jvp(_moments_by_class, primals, tangents)


def _moments(x: Matrix, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted mean and variance of each column."""
    share = safe_divide(weight, weight.sum())

    def moment(center: jax.Array, power: int) -> jax.Array:
        def total(x: Matrix, share: jax.Array) -> jax.Array:
            if not isinstance(x, SparseMatrix):
                return share @ _power(x - center, power, share[:, None] > 0)
            stored = x.map_entries(lambda v, _, j: v - center[j])
            stored = stored.map_rows(
                lambda gaps, share: share * _power(gaps, power, share > 0), share
            )
            return stored.sum(0) + _sum_at_zeros(x.T, share) * (-center) ** power

        return matrix.summed(total, x, share)

    mean = share @ x
    # A second pass makes the mean of a constant feature exact. Beside a variance at
    # the floor, its rounding error would otherwise decide the class.
    mean += moment(mean, 1)
    return mean, moment(mean, 2)


def _power(gaps: jax.Array, power: int, counts: jax.Array) -> jax.Array:
    """An overflow in a row that does not count is dropped: 0 times it would be NaN."""
    fits = abs(gaps) < jnp.sqrt(jnp.finfo(gaps.dtype).max) / 2
    return jnp.where(counts | fits, gaps, 0) ** power


def _sum_at_zeros(x: SparseMatrix, terms: jax.Array) -> jax.Array:
    """For each row, the sum of nonnegative `terms` over the columns where it is zero.

    That is the total less the terms at the stored entries, a difference that can
    cancel. Multiples of a large enough power of two add exactly, so the terms are
    split into such multiples and small remainders.
    """
    _, exponent = jnp.frexp(jax.lax.stop_gradient(terms.sum()))
    info = jnp.finfo(terms.dtype)
    unit = jnp.ldexp(info.eps, jnp.maximum(exponent + 1, info.minexp + info.nmant))
    coarse = jnp.round(terms / unit) * unit
    parts = jnp.stack([coarse, terms - coarse], 1)
    stored = x.map_entries(lambda values, _, __: jnp.ones_like(values)) @ parts
    return jnp.maximum((parts.sum(0) - stored).sum(1), 0)
