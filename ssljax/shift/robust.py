"""Transforms that trade the bias of importance weights against their variance.

Each is a class, for `ImportanceWeighted`, and a function, for an array of weights.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import full_precision, materialize, safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, Settings
from ssljax._base.types import Array, ArrayLike, Count
from ssljax._runtime.programs import compiled
from ssljax.core.abilities import Abilities
from ssljax.core.fitting import as_working_type

_ROWS_PER_FEATURE = 5
_LEAST_SHARE = 1 / 3
_BISECTIONS = 24
# Of a transform that goes by the rows' mass. It never reads their features.
_BY_MASS = Abilities(may_pad=True, may_narrow=True, passes=0)


def effective_sample_size(weights: ArrayLike) -> jax.Array:
    r"""How many equally weighted rows would give a mean of the same variance.

    .. math:: \mathrm{ESS} = \Big(\sum_i w_i\Big)^2 \Big/ \sum_i w_i^2

    It is 0 if all weights are 0.

    Examples:
        >>> round(float(effective_sample_size([1, 2, 3, 10])), 4)
        2.2456

    References:
        Kish (1965), Survey sampling.
    """
    return _effective_size(_checked(weights))


@compiled
def _effective_size(weights: Array) -> jax.Array:
    weights = safe_divide(weights, weights.max())
    return safe_divide(weights.sum() ** 2, jnp.square(weights).sum())


def normalize(log_weights: jax.Array, row_weight: jax.Array) -> jax.Array:
    """Weights of mean 1 under `row_weight`, and 0 where it is; equal if all are 0."""
    present = row_weight > 0
    log_weights = jnp.where(present, log_weights, -jnp.inf)
    top = log_weights.max()
    vanished = jnp.isneginf(top)
    weights = jnp.exp(log_weights - jnp.where(vanished, 0, top))
    return with_mean_one(jnp.where(vanished, present, weights), row_weight)


def with_mean_one(weights: jax.Array, row_weight: jax.Array) -> jax.Array:
    """Scale weights to mean 1 under `row_weight`; to 0 if their mean is 0."""
    return safe_divide(weights, row_weight @ weights / row_weight.sum())


class Sample(NamedTuple):
    """What a transform may know of the rows whose weights it changes.

    Attributes:
        mass: Each row's own weight in each class, `[n, K]`; 0 if it is not to count.
        num_features: How many features occur in those rows.
    """

    mass: jax.Array
    num_features: Count


class Transform(Settings, abc.ABC):
    """A change to importance weights. A subclass is a `pytree` with `apply`."""

    @property
    def abilities(self) -> Abilities:
        """As a learner's, of `apply`: `may_pad`, `may_narrow` and `passes` count."""
        return Abilities()

    @abc.abstractmethod
    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        """The new weights, `[n]`, at any scale. Runs under tracing, without checks."""


def check_transform(transform: object) -> None:
    """Refuse anything but a transform or `None`."""
    if not isinstance(transform, Transform | None):
        raise TypeError(
            "transform must be None or a transform, such as ssljax.shift.Clip(5), "
            f"got {transform!r}."
        )


@pytree
class Threshold(Transform):
    """`threshold`, for `ImportanceWeighted`, where the weights have mean 1."""

    minimum: Real = settings.real(1.0, at_least=0)

    abilities = _BY_MASS

    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        # Equal weights, once scaled to mean 1, may have been rounded to just below it.
        minimum = self.minimum * (1 - 4 * jnp.finfo(weights.dtype).eps)
        return (weights >= minimum).astype(weights.dtype)


@pytree
class Clip(Transform):
    """`clip`, for `ImportanceWeighted`, where the weights have mean 1."""

    maximum: Real = settings.real(10.0, above=0)

    abilities = _BY_MASS

    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        return jnp.minimum(weights, self.maximum)


@pytree
class Flatten(Transform):
    """`flatten`, for `ImportanceWeighted`."""

    power: Real = settings.real(0.5, at_least=0, at_most=1)

    abilities = _BY_MASS

    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        powers = jnp.where(weights == 0, 1, weights) ** self.power
        return jnp.where(weights == 0, self.power == 0, powers)


@pytree
class QuantileBins(Transform):
    """`quantile_bins`, for `ImportanceWeighted`."""

    q: int = settings.integer(4)

    abilities = _BY_MASS

    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        order = jnp.argsort(weights)
        ordered, rows = weights[order], sample.mass.sum(1)[order]
        below = jnp.cumulative_sum(rows, include_initial=True)
        position = below[jnp.searchsorted(ordered, ordered)] / below[-1]
        # A row exactly on a boundary starts the next bin, however it was rounded.
        position *= 1 + 4 * jnp.finfo(position.dtype).eps
        bins = jnp.minimum(jnp.floor(position * float(self.q)), float(self.q - 1))
        bins = jnp.cumsum(jnp.diff(bins, prepend=bins[0]) > 0)
        totals, sizes = (
            jax.ops.segment_sum(terms, bins, len(bins))[bins]
            for terms in (rows * ordered, rows)
        )
        return weights.at[order].set(jnp.where(sizes > 0, totals / sizes, ordered))


@pytree
class Temper(Transform):
    r"""`temper`, and the default of `ImportanceWeighted`.

    There it also knows the labels. Weights that favor one class can cost naive Bayes
    far more than their spread does, so after flattening by :math:`\gamma`, each class's
    mean weight is flattened by :math:`\gamma` again.

    Attributes:
        share: The least share of the effective sample size to keep. By default it is
            :math:`5d / (5d + n)` for :math:`n` labeled rows and the :math:`d` features
            that occur in them, and at least a third. With many rows per feature the
            weights mostly stay as they are; on text they become nearly equal.
    """

    share: Real | None = settings.real(None, at_least=0, at_most=1)

    abilities = _BY_MASS

    def apply(self, weights: jax.Array, sample: Sample) -> jax.Array:
        rows = sample.mass.sum(1)
        size, share = _effective_size(rows), self.share
        if share is None:
            wanted = _ROWS_PER_FEATURE * sample.num_features
            share = jnp.maximum(wanted / (wanted + size), _LEAST_SHARE)
        # No power lifts a weight of 0, so those start from the least positive one.
        least = weights.min(where=(weights > 0) & (rows > 0), initial=weights.max())
        log_weights = jnp.log(jnp.where(weights == 0, least, weights))
        log_weights -= log_weights.max()
        classes = safe_divide(sample.mass, rows[:, None])

        def flattened(power: jax.Array) -> jax.Array:
            flat = with_mean_one(jnp.exp(power * log_weights), rows)
            means = classes @ safe_divide(flat @ sample.mass, sample.mass.sum(0))
            return flat * jnp.where(means > 0, means, 1) ** (power - 1)

        def suffices(candidate: jax.Array) -> jax.Array:
            return _effective_size(rows * candidate) >= share * size

        def refine(number: jax.Array, power: jax.Array) -> jax.Array:
            higher = power + 0.5 ** (number + 1).astype(power.dtype)
            return jnp.where(suffices(flattened(higher)), higher, power)

        power = jax.lax.fori_loop(0, _BISECTIONS, refine, jnp.zeros((), weights.dtype))
        return jnp.where(suffices(weights), weights, flattened(power))


def threshold(weights: ArrayLike, minimum: Real = 1.0) -> jax.Array:
    """1 where a weight is at least `minimum`, and otherwise 0.

    Unlike the other transforms, this can lower the effective sample size.

    Raises:
        ValueError: If no row is kept.

    Examples:
        >>> threshold([1, 2, 3, 10], 3).tolist()
        [0.0, 0.0, 1.0, 1.0]

    References:
        Jiang and Zhai (2007), Instance weighting for domain adaptation in NLP.
    """
    kept = transformed(Threshold(minimum), weights)
    message = "minimum is above every weight, so no row is kept. Lower it."
    checks.enforce([Requirement(kept.any(), message)])
    return kept


def clip(weights: ArrayLike, maximum: Real = 10.0) -> jax.Array:
    """`min(weights, maximum)`, not rescaled.

    Examples:
        >>> clip([1, 2, 3, 10], 3).tolist()
        [1.0, 2.0, 3.0, 3.0]
    """
    return transformed(Clip(maximum), weights)


def flatten(weights: ArrayLike, power: Real = 0.5) -> jax.Array:
    """`weights ** power`, not rescaled, for a power from 0 (equal weights) to 1.

    Examples:
        >>> flatten([0, 4, 16], 0.5).round(4).tolist()
        [0.0, 2.0, 4.0]

    References:
        Shimodaira (2000), Improving predictive inference under covariate shift by
        weighting the log-likelihood function.
    """
    return transformed(Flatten(power), weights)


def quantile_bins(weights: ArrayLike, q: int = 4) -> jax.Array:
    """Replace each weight by the mean of its bin, among `q` bins of equal size.

    Equal weights share the bin of the first of them. The sum is kept.

    Examples:
        >>> quantile_bins([1, 2, 3, 10], 2).tolist()
        [1.5, 1.5, 6.5, 6.5]

    References:
        Cortes, Mansour and Mohri (2010), Learning bounds for importance weighting.
    """
    return transformed(QuantileBins(q), weights)


def temper(weights: ArrayLike, share: Real) -> jax.Array:
    """Flatten just enough for an effective sample size of `share` times the rows.

    Weights that already have it are returned as they are; others get mean 1.

    Examples:
        >>> round(float(effective_sample_size(temper([1, 2, 3, 10], 0.75))), 3)
        3.0
    """
    if share is None:
        raise TypeError("share must be a real number from 0 to 1, got None.")
    return transformed(Temper(share), weights)


def _checked(weights: ArrayLike) -> Array:
    weights = checks.floats("weights", weights)
    if weights.ndim != 1 or not weights.size:
        raise ValueError(
            f"weights has shape {weights.shape}. Pass a flat array, one weight per row."
        )
    if not checks.is_traced(weights):
        remedy = "Importance weights are ratios of densities: clip them at 0."
        checks.enforce(
            [
                checks.finite("weights", weights),
                checks.nonnegative("weights", weights, remedy),
            ]
        )
    return weights


def transformed(
    transform: Transform,
    weights: ArrayLike,
    num_features: int = 0,
    own: Array | None = None,
) -> jax.Array:
    """Check weights and apply a transform. `own` is how much each row counts."""
    weights = _checked(weights)
    if not checks.is_traced(weights) and not weights.any():
        raise ValueError("weights is zero for every row. Make some weights positive.")
    return _apply(as_working_type(transform), weights, num_features, own)


@compiled
def _apply(
    transform: Transform, weights: Array, num_features: Count, own: Array | None
) -> jax.Array:
    valid = checks.enforce(transform.setting_requirements())
    rows = jnp.ones_like(weights) if own is None else jnp.asarray(own)
    sample = Sample(materialize(rows[:, None]), num_features)
    with full_precision():
        changed = transform.apply(jnp.asarray(weights), sample)
    return jnp.where(valid, changed, jnp.nan)
