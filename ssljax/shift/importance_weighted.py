"""Learning under covariate shift, by weighting the source rows."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import is_declared_with, per_row, pytree
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.fit import M as AnyModel
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows, target_rows
from ssljax.shift.domain_classifier import DomainClassifier
from ssljax.shift.domains import Domains, ShiftLearner
from ssljax.shift.estimator import WeightEstimator, check_estimator
from ssljax.shift.overlap import refuse_disjoint
from ssljax.shift.robust import (
    Sample,
    Temper,
    Transform,
    check_transform,
    effective_sample_size,
    normalize,
    with_mean_one,
)

_CLASSIFIER = DomainClassifier()
_TEMPER = Temper()


@pytree
class WeightedFit(Fit[AnyModel]):
    """The base's `Fit`, and the weights that led to it.

    Attributes:
        weights: What multiplied each source row's own weight, `[n]`, with mean 1 over
            the labeled ones. It is 0 for the target rows, which keep their weight.
        effective_sample_size: Of the labeled source rows, as the base saw them.
        raw_effective_sample_size: The same before the transform. If it is a small part
            of the rows, the source covers the target poorly.
    """

    weights: jax.Array = per_row(1)
    effective_sample_size: jax.Array
    raw_effective_sample_size: jax.Array


@pytree
class ImportanceWeighted(ShiftLearner[M]):
    r"""Fit the base once, on source rows weighted to resemble the target.

    With :math:`w = P_T(x) / P_S(x)`, the weighted source loss estimates the target
    loss. That helps a base that cannot fit all of the source at once, if P(y | x) is
    the same in both domains and the source covers the target. It always costs variance.

    Attributes:
        base: Any learner. It also gets the target rows, with any labels on them.
        estimator: One of the estimators in `ssljax.shift`. It sees the rows of
            `Data.from_arrays` flattened.
        transform: One of the transforms in `ssljax.shift`, or `None` for the raw
            weights. The default keeps up the effective sample size.
        require_overlap: Refuse domains that lie apart, as no weights can join them.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> source, target = [[0], [0], [0], [1]] * 50, [[0], [1], [1], [1]] * 50
        >>> labels = ["a", "a", "a", "b"] * 50
        >>> data = Data.from_domains(source=source, labels=labels, target=target)
        >>> fit = ImportanceWeighted(NaiveBayes()).fit(data)
        >>> bool(fit.model.prior[1] > 0.7), bool(80 < fit.effective_sample_size < 95)
        (True, True)

    References:
        Shimodaira (2000), Improving predictive inference under covariate shift by
        weighting the log-likelihood function.
    """

    base: Learner[M]
    _: dataclasses.KW_ONLY
    estimator: WeightEstimator = _CLASSIFIER
    transform: Transform | None = _TEMPER
    require_overlap: bool = settings.flag(True)

    def __post_init__(self) -> None:
        check_base("base", self.base)
        check_estimator(self.estimator)
        check_transform(self.transform)
        super().__post_init__()

    def fit(self, data: Rows, *, key: jax.Array | None = None) -> WeightedFit[M]:
        """As `Learner.fit`. Outside tracing, it refuses domains that lie apart."""
        fit = super().fit(data, key=key)
        assert isinstance(fit, WeightedFit)
        if not checks.is_traced(fit):
            if not np.any(np.asarray(fit.weights)):
                raise ValueError(
                    f"transform={self.transform!r} leaves no labeled source row with a "
                    "positive weight. The weights have mean 1; lower the minimum."
                )
            if self.require_overlap and self.estimator.needs_overlap:
                refuse_disjoint(Domains.of(data))
        return fit

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from self.estimator.requirements(Domains.of(data))

    @property
    def abilities(self) -> Abilities:
        parts = [_declared(self.estimator, "estimate")]
        if self.transform is not None:
            parts.append(_declared(self.transform, "apply"))
        return Abilities(
            uses_unlabeled=True,
            takes_arrays=True,
            may_pad=all(part.may_pad for part in parts),
            may_narrow=all(part.may_narrow for part in parts),
            passes=sum(part.passes for part in parts),
        )

    def sized_for(self, data: Rows) -> Self:
        return self.replace(base=self.base.sized_for(data))  # It adds no label.

    def train(self, data: Rows, key: jax.Array) -> WeightedFit[M]:
        return self._train(data, key, self.base.train)

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> WeightedFit[M]:
        return self._train(data, key, lambda d, k: self.base.retrain(d, k, previous))

    def _train(
        self, data: Rows, key: jax.Array, train: Callable[[Rows, jax.Array], Fit[M]]
    ) -> WeightedFit[M]:
        domains = Domains.of(data)
        mass = domains.source[:, None] * data.targets
        labeled = mass.sum(1)
        log_weights, status = self.estimator.estimate(
            domains, jax.random.fold_in(key, 1)
        )
        # A wrapper that labels every row can leave no target to resemble.
        log_weights = jnp.where(domains.target.any(), log_weights, 0)
        weights = raw = with_mean_one(normalize(log_weights, domains.source), labeled)
        if self.transform is not None:
            occurs = matrix.map_entries(lambda v, _, __: v != 0, domains.x)
            sample = Sample(mass, (labeled @ occurs > 0).sum().astype(mass.dtype))
            weights = self.transform.apply(raw, sample)
            weights = with_mean_one(jnp.where(domains.source > 0, weights, 0), labeled)

        # The base gets the same key as it would alone, and never an empty source.
        is_usable = weights.any() & jnp.isfinite(weights).all()
        factor = jnp.where(is_usable & ~target_rows(data), weights, 1)
        fit = train(data.replace(weight=data.weight * factor), key)
        status = jnp.where(jnp.isfinite(weights).all(), status, Status.NONFINITE)
        status = jnp.where(is_usable | has_failed(status), status, Status.INVALID_INPUT)
        return WeightedFit(
            model=fit.model,
            targets=fit.targets,
            status=jnp.maximum(fit.status, status).astype(jnp.int32),
            num_steps=fit.num_steps,
            history=fit.history,
            base_results=fit.own_results(),
            weights=weights,
            effective_sample_size=effective_sample_size(labeled * weights),
            raw_effective_sample_size=effective_sample_size(labeled * raw),
        )


def _declared(part: WeightEstimator | Transform, method: str) -> Abilities:
    """Its abilities, unless a subclass has replaced the method that they speak of."""
    is_declared = is_declared_with(type(part), "abilities", method)
    return part.abilities if is_declared else Abilities()
