"""Importance weights from a language model of the target."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator


@pytree
class Perplexity(WeightEstimator):
    r"""Weight each source row by how little it surprises a unigram model of the target.

    .. math::
        w(x) = 1 / PP_T(x) = \exp\Big(\sum_v x_v \log \theta_v \Big/ \sum_v x_v\Big)

    The features are counts. An empty row gets the mean weight. This ranks rows by their
    likeness to the target, whatever their length, but is not a density ratio.

    Attributes:
        alpha: The pseudo-count of each word in :math:`\theta`.
        relative: Use :math:`PP_S / PP_T`, so that words which are common in both
            domains earn no weight.

    Examples:
        >>> weights = Perplexity().weights([[2, 0], [0, 5], [0, 0]], [[2, 0]])
        >>> [round(weight, 2) for weight in weights.tolist()]
        [1.5, 0.5, 1.0]

    References:
        Søgaard (2011), Data point selection for cross-language adaptation of
        dependency parsers.
    """

    alpha: Real = settings.real(1.0, above=0)
    _: dataclasses.KW_ONLY
    relative: bool = settings.flag(False)

    abilities = Abilities(may_pad=True, passes=USUAL_PASSES)
    needs_overlap = False

    def requirements(self, domains: Domains) -> Iterable[Requirement]:
        yield checks.nonnegative(
            "source or target",
            matrix.stored_values(domains.x),
            "Perplexity takes counts; use DomainClassifier for real values.",
        )

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        def log_word_proba(weight: jax.Array) -> jax.Array:
            counts = weight @ domains.x + self.alpha
            return jnp.log(counts / counts.sum())

        scores = log_word_proba(domains.target)
        if self.relative:
            scores -= log_word_proba(domains.source)
        length = domains.x.sum(1)
        log_weights = safe_divide(domains.x @ scores, length)
        nonempty = jnp.where(length > 0, domains.source, 0)
        log_mean = jax.nn.logsumexp(
            log_weights, b=safe_divide(nonempty, nonempty.sum())
        )
        return Estimate(jnp.where(length > 0, log_weights, log_mean))
