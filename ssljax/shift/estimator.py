"""The base of the estimators of importance weights."""

import abc
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import full_precision
from ssljax._base.settings import Settings
from ssljax._base.types import Count
from ssljax._linalg import matrix
from ssljax._runtime.programs import compiled, many_passes
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Status, has_failed
from ssljax.core.fitting import as_working_type
from ssljax.shift.domains import Domains
from ssljax.shift.overlap import refuse_disjoint
from ssljax.shift.robust import normalize

USUAL_PASSES = 100
"""Roughly how often an estimator reads the rows, for `Abilities.passes`."""

_WORK_OF_A_KERNEL = 4


class Estimate(NamedTuple):
    """What an estimator found.

    Attributes:
        log_weights: `[n]`, up to a constant. Only those of the source rows count.
        status: A `Status`.
    """

    log_weights: jax.Array
    status: Count = int(Status.CONVERGED)


class WeightEstimator(Settings, abc.ABC):
    """Weights that make the source rows resemble the target rows. It sees no label.

    A subclass is a `pytree` with `estimate`.

    Attributes:
        needs_overlap: Whether its weights mean nothing for domains that lie apart.
    """

    needs_overlap: ClassVar[bool] = True

    @property
    def abilities(self) -> Abilities:
        """As a learner's, of `estimate`: `may_pad`, `may_narrow` and `passes` count."""
        return Abilities()

    def weights(
        self,
        source: object,
        target: object,
        *,
        key: jax.Array | None = None,
        require_overlap: bool = True,
    ) -> jax.Array:
        """The weight of each source row, `[n_source]`, with mean 1.

        A row gets more weight the more common its like are in `target`, relative to
        `source`.

        Args:
            source: The rows to weight, in any form that `as_matrix` takes.
            target: Rows of the domain that matters, with the same columns.
            key: The source of any randomness; a fixed key by default.
            require_overlap: Outside tracing, refuse domains that lie apart.

        Raises:
            ValueError: If concrete input is invalid, or the estimate fails or runs out
                of steps. Under tracing, the weights are NaN instead.
        """
        return checked_weights(
            self, Domains.stack(source, target), key, require_overlap
        )

    @abc.abstractmethod
    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        """Estimate without checks, under tracing."""

    def requirements(self, domains: Domains) -> Iterable[Requirement]:
        """Conditions on the values in `domains`, beyond their being finite."""
        return ()


def check_estimator(estimator: object) -> None:
    """Refuse anything but a weight estimator."""
    if not isinstance(estimator, WeightEstimator):
        raise TypeError(
            "estimator must be a weight estimator, such as ssljax.shift.ULSIF() or "
            f"ssljax.shift.DomainClassifier(learner), got {estimator!r}."
        )


def checked_weights(
    estimator: WeightEstimator,
    domains: Domains,
    key: jax.Array | None,
    require_overlap: bool,
) -> jax.Array:
    """`estimator.weights`, for stacked rows that may have weights of their own."""
    weights, requirements, is_solved = _weights(
        as_working_type(estimator), domains, checks.random_key(key)
    )
    checks.enforce(requirements)
    if require_overlap and estimator.needs_overlap and not checks.is_traced(weights):
        refuse_disjoint(domains)
    checks.enforce([is_solved])
    return weights


def _work(estimator: WeightEstimator, domains: Domains, _: jax.Array) -> float:
    """Where the rows have few columns, a kernel for each center outweighs them."""
    kernels = len(domains.source) * getattr(estimator, "centers", 0)
    return many_passes(domains) + _WORK_OF_A_KERNEL * kernels


@compiled(work=_work)
def _weights(
    estimator: WeightEstimator, domains: Domains, key: jax.Array
) -> tuple[jax.Array, list[Requirement], Requirement]:
    # XLA is very slow to fold large constants.
    domains = jax.lax.optimization_barrier(domains)
    requirements = [
        *estimator.setting_requirements(),
        checks.finite("source or target", matrix.stored_values(domains.x)),
        *estimator.requirements(domains),
    ]
    with full_precision():
        log_weights, status = estimator.estimate(domains, key)
        weights, _ = domains.sides(normalize(log_weights, domains.source))
    requirements.append(
        Requirement(
            jnp.isfinite(weights).all() & ~has_failed(jnp.asarray(status)),
            f"{type(estimator).__name__} met a NaN or an infinity. Rescale the "
            "features of source and target.",
        )
    )
    is_solved = Requirement(
        jnp.asarray(status) != Status.MAX_STEPS,
        f"{type(estimator).__name__} ran out of steps before it found the weights. "
        "Raise max_steps or tol.",
    )
    weights = jnp.where(checks.enforce([*requirements, is_solved]), weights, jnp.nan)
    return weights, requirements, is_solved
