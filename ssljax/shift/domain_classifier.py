"""Importance weights from a classifier that tells the domains apart."""

import dataclasses
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax.core.abilities import Abilities, abilities_of
from ssljax.core.fit import Status, has_failed
from ssljax.core.folds import cross_fit
from ssljax.core.learner import Learner, check_base
from ssljax.estimate.calibration import calibrate
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import USUAL_PASSES, Estimate, WeightEstimator
from ssljax.supervised.logistic import LogisticRegression

_LOGISTIC = LogisticRegression(tol=1e-3, max_steps=100)
_MOST_LOG_ODDS = math.log(1e6 - 1)  # Keeps P(target | x) in [1e-6, 1 - 1e-6].


@pytree
class DomainClassifier(WeightEstimator):
    r"""Weight each source row by a classifier's odds that it is a target row.

    .. math:: w(x) = \frac{n_s}{n_t} \frac{p}{1 - p}, \qquad p = P(\text{target} | x)

    By Bayes's rule this is the density ratio, if the classifier is right. The default
    one is linear: it finds a change in the mean, but not one in the spread.

    Attributes:
        learner: Any learner; logistic regression by default.
        output: `"odds"`, or `"probability"` for :math:`w = p`, which is bounded but
            corrects only part of the shift.
        folds: Each row's :math:`p` comes from a fit without its fold. 1 fits all rows
            once, and a flexible learner then remembers which rows are the source.
        calibrate: Rescale the log-odds to fit the held-out rows, by Platt's method.
            A learner that is no better than chance then gives equal weights.

    Examples:
        >>> source, target = [[0], [0], [0], [1]] * 50, [[0], [1], [1], [1]] * 50
        >>> weights = DomainClassifier().weights(source, target)
        >>> round(float(weights[0]), 1), round(float(weights[3::4].mean()))
        (0.3, 3)

    References:
        Zadrozny (2004), Learning and evaluating classifiers under sample selection
        bias. Bickel and Scheffer (2007), Dirichlet-enhanced spam filtering based on
        biased samples.
    """

    learner: Learner = _LOGISTIC
    _: dataclasses.KW_ONLY
    output: str = settings.choice("odds", "probability")
    folds: int = settings.integer(5)
    calibrate: bool = settings.flag(True)

    def __post_init__(self) -> None:
        check_base("learner", self.learner)
        super().__post_init__()

    @property
    def abilities(self) -> Abilities:
        inner = abilities_of(self.learner)
        passes = USUAL_PASSES if math.isfinite(inner.passes) else math.inf
        return dataclasses.replace(inner, passes=passes)

    def requirements(self, domains: Domains) -> Iterable[Requirement]:
        return self.learner.requirements(domains.as_data())

    def estimate(self, domains: Domains, key: jax.Array) -> Estimate:
        log_weights, failed = self.log_odds(domains, key)
        if self.output == "probability":
            log_weights = jax.nn.log_sigmoid(log_weights + _prior_log_odds(domains))
        status = jnp.where(failed, Status.NONFINITE, Status.CONVERGED)
        return Estimate(log_weights, status)

    def log_odds(self, domains: Domains, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log density ratio at every row, `[n]`, and whether a fit failed."""
        data = domains.as_data()
        if self.folds == 1:
            fit = self.learner.train(data, key)
            log_proba = jax.nn.log_softmax(fit.model.logits(data.x))
            failed = has_failed(fit.status)
        else:
            log_proba, _, failed = cross_fit(self.learner, data, key, self.folds)
        if self.calibrate:
            log_proba = calibrate(log_proba, data).log_proba
        log_odds = log_proba[:, 1] - log_proba[:, 0]
        log_odds = jnp.clip(log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        has_target = domains.target.any()
        log_ratio = jnp.where(has_target, log_odds - _prior_log_odds(domains), 0)
        return log_ratio, failed & has_target


def _prior_log_odds(domains: Domains) -> jax.Array:
    return jnp.log(domains.target.sum() / domains.source.sum())
