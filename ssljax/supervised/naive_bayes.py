"""Weighted naive Bayes for counts and for presence."""

import abc
from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from typing import Literal, Self, TypeVar

import jax
import jax.numpy as jnp

from ssljax._base import checks, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide, safe_log, times_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, choice, real
from ssljax._base.types import Flag
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features, Matrix
from ssljax._linalg.tally import Tally
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.model import JointModel, Model
from ssljax.core.refits import Refitter
from ssljax.core.rows import Rows, presence
from ssljax.features.scaling import damped, inverse_frequencies
from ssljax.objectives.em import complete_log_likelihood

J = TypeVar("J", bound=JointModel)

# Stands for log 0, since a model holds only finite numbers. Its exponential is 0.
_NEVER = -1e4


@pytree
class ClassConditionalModel(JointModel):
    """p(x, class) as a class prior times a likelihood.

    Attributes:
        prior: p(class), `[K]`; 0 for a class without rows, unless smoothed.
        prior_alpha: The pseudo-count that smoothed `prior`.
    """

    prior: jax.Array = stored.reals("K")
    prior_alpha: Real = stored.reals()

    may_pad = True

    @abc.abstractmethod
    def log_likelihood(self, x: Matrix) -> jax.Array:
        """log p(x | class), `[n, K]`."""

    def log_joint(self, x: Matrix) -> jax.Array:
        return self.log_likelihood(x) + safe_log(self.prior)

    def log_parameter_prior(self) -> jax.Array:
        return times_log(self.prior_alpha, safe_log(self.prior)).sum()


def class_mass(data: Rows) -> jax.Array:
    """The weight that each row gives each class, `[n, K]`."""
    return data.weight[:, None] * data.targets


def class_prior(mass: jax.Array, prior_alpha: Real) -> jax.Array:
    """Smoothed class frequencies, `[K]`."""
    totals = mass.sum(0) + prior_alpha
    return totals / totals.sum()


def joint_fit(model: J, data: Rows) -> Fit[J]:
    """The `Fit` of a closed-form estimate, with the loss that it minimizes."""
    likelihood = complete_log_likelihood(
        model.log_joint(data.x), data.targets, weight=data.weight
    )
    objective = -likelihood - model.log_parameter_prior()
    return supervised_fit(model, data).replace(history={"objective": objective[None]})


def _require_counts(x: Matrix) -> Requirement:
    return checks.nonnegative(
        "x",
        matrix.least(x),
        "Multinomial naive Bayes takes counts; use GaussianNaiveBayes for real values.",
    )


@pytree
class WordWeighting:
    """tf-idf for naive Bayes, as far as the training rows called for it.

    Attributes:
        applies: Whether counts are damped and rows scaled; if not, `idf` is all 1.
        idf: The factor of each column, `[d]`.
        length: The mean number of distinct words in a row that has any.
    """

    stored_as = "word_weighting"

    applies: jax.Array = stored.booleans()
    idf: jax.Array = stored.reals("d")
    length: jax.Array = stored.reals()

    @classmethod
    def of(cls, data: Rows, is_forced: bool) -> "WordWeighting":
        """From all the rows, labeled or not, but for empty ones."""
        present = presence(data) * matrix.has_entries(data.x)
        counts = matrix.occurrences(data.x, present)
        applies = is_forced | matrix.is_like_words(data.x, present)
        idf = jnp.where(applies, inverse_frequencies(present.sum(), counts), 1)
        return cls(applies, idf, safe_divide(counts.sum(), present.sum()))


@pytree
class _Counts(Refitter):
    """How some rows are read: damped, and with a factor for each row and column.

    Scaling the `[n, K]` and `[d, K]` arrays beside `x` is cheaper than scaling `x`.
    """

    weighting: WordWeighting | None
    of_rows: jax.Array | None  # [n, 1]
    tally: Tally | None = None  # The last fit's counts, if the next updates them.

    @classmethod
    def of(
        cls, x: Matrix, weighting: WordWeighting | None, length: Real | None
    ) -> "_Counts":
        if weighting is None:
            if length is None:
                return cls(None, None)
            return cls(None, safe_divide(length, x.sum(1))[:, None])
        totals = _damped(x, weighting) @ weighting.idf[:, None]
        if length is not None:
            return cls(weighting, safe_divide(length, totals))
        factors = jnp.where(weighting.applies, safe_divide(weighting.length, totals), 1)
        return cls(weighting, factors)

    def by_class(self, x: Matrix, mass: jax.Array) -> jax.Array:
        """Each word's count in each class, `[d, K]`."""
        if self.tally is not None:
            return self.tally.counts
        counts = _damped(x, self.weighting).T @ self._by_row(mass)
        if self.weighting is None:
            return counts
        counts = self._by_column(counts)
        totals = counts.sum(0)
        usual = safe_divide(totals.sum(), (totals > 0).sum())
        return counts * jnp.where(self.weighting.applies, safe_divide(usual, totals), 1)

    def log_likelihood(self, x: Matrix, log_word_proba: jax.Array) -> jax.Array:
        x = _damped(x, self.weighting)
        return self._by_row(x @ self._by_column(log_word_proba))

    def fit(self, base: Learner, data: Rows, key: jax.Array) -> tuple[Fit[Model], Self]:
        assert isinstance(base, NaiveBayes)
        later = self
        if self.tally is not None:
            mass = self._by_row(class_mass(data))
            later = replace(self, tally=self.tally.updated(data.x, mass, base.alpha))
        return base._estimate(data, later), later

    def scores(self, model: Model, x: Features) -> tuple[jax.Array, jax.Array]:
        assert isinstance(model, NaiveBayesModel)
        likelihood = self.log_likelihood(matrix.side_by_side(x), model.log_word_proba)
        return likelihood + safe_log(model.prior), jnp.zeros_like(likelihood[:, 0])

    def _by_row(self, values: jax.Array) -> jax.Array:
        return values if self.of_rows is None else self.of_rows * values

    def _by_column(self, values: jax.Array) -> jax.Array:
        weighting = self.weighting
        return values if weighting is None else weighting.idf[:, None] * values


def _damped(x: Matrix, weighting: WordWeighting | None) -> Matrix:
    if weighting is None:
        return x
    applies = weighting.applies
    return matrix.map_entries(lambda v, _, __: jnp.where(applies, damped(v), v), x)


@pytree
class NaiveBayesModel(ClassConditionalModel):
    """A multinomial distribution over words for each class.

    Attributes:
        log_word_proba: log p(word | class), `[d, K]`.
        alpha: The pseudo-count that smoothed it.
        document_length: The total to which each row is scaled, or `None`.
        weighting: How counts become tf-idf, or `None`.
    """

    stored_as = "naive_bayes"

    log_word_proba: jax.Array = stored.reals("d K")
    alpha: Real = stored.reals()
    document_length: Real | None = stored.reals()
    weighting: WordWeighting | None = None

    @property
    def scales_rows(self) -> Flag:
        """Whether long rows count for no more than short ones."""
        if self.document_length is not None or self.weighting is None:
            return self.document_length is not None
        return self.weighting.applies

    def requirements(self, x: Matrix) -> Iterable[Requirement]:
        return [_require_counts(x)]

    def log_likelihood(self, x: Matrix) -> jax.Array:
        counts = _Counts.of(x, self.weighting, self.document_length)
        return counts.log_likelihood(x, self.log_word_proba)

    def log_parameter_prior(self) -> jax.Array:
        return super().log_parameter_prior() + self.alpha * self.log_word_proba.sum()

    def check_stored(self) -> None:
        if self.weighting is not None:
            stored.require(
                self.weighting.idf.shape == self.log_word_proba.shape[:-1],
                "weighting needs a factor for each column.",
            )


@pytree
class NaiveBayes(Learner[NaiveBayesModel]):
    r"""Multinomial naive Bayes, for word counts.

    .. math::
        \theta_{cv} \propto \alpha + \sum_i \beta_i t_{ic} x_{iv}, \qquad
        \pi_c \propto \alpha_\pi + \sum_i \beta_i t_{ic}

    Integer weights equal repeated rows, so scaling all weights changes how much the
    smoothing counts.

    Attributes:
        alpha: The pseudo-count :math:`\alpha` of each word in each class.
        document_length: If set, every nonempty row is scaled to this total, in fitting
            and in prediction, so that long documents do not drown short ones.
        prior_alpha: The pseudo-count :math:`\alpha_\pi` of each class.
        tf_idf: Read the counts as tf-idf, in rows of one length, and smooth each class
            in proportion to its size, so that the largest does not swallow the rest.
            `"auto"` does so if under a tenth of the entries are nonzero, as in texts.
            Left out, it is `"auto"` inside a semi-supervised learner, else `False`.

    Examples:
        >>> data = Data.from_labels([[3, 0], [0, 2]], ["spam", "ham"])
        >>> NaiveBayes().fit(data).model.predict([[2, 1]]).tolist()
        ['spam']

    References:
        McCallum and Nigam (1998), A comparison of event models for naive Bayes text
        classification. Rennie, Shih, Teevan and Karger (2003), Tackling the poor
        assumptions of naive Bayes text classifiers.
    """

    alpha: Real = real(1.0, above=0)
    _: KW_ONLY
    document_length: Real | None = real(None, above=0)
    prior_alpha: Real = real(0.0, at_least=0)
    tf_idf: bool | Literal["auto"] | None = choice(None, False, True, "auto")

    abilities = Abilities(can_shard=True, can_stream=True, may_pad=True, passes=1)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return [_require_counts(data.x)]

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    def for_unlabeled_rows(self) -> Self:
        return self.replace(tf_idf="auto") if self.tf_idf is None else self

    def train(self, data: Rows, key: jax.Array) -> Fit[NaiveBayesModel]:
        return self._estimate(data, self._refitter(data))

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> Fit[NaiveBayesModel]:
        if not isinstance(previous, NaiveBayesModel):
            return self.train(data, key)
        counts = _Counts.of(data.x, previous.weighting, self.document_length)
        return self._estimate(data, counts)

    def _refitter(self, data: Rows, settles: bool = False) -> _Counts:
        weighting = WordWeighting.of(data, self.tf_idf is True) if self.tf_idf else None
        counts = _Counts.of(data.x, weighting, self.document_length)
        if settles and weighting is None:
            return replace(counts, tally=Tally.empty(data.x, len(data.classes)))
        return counts

    def _estimate(self, data: Rows, reader: _Counts) -> Fit[NaiveBayesModel]:
        mass = class_mass(data)
        counts = reader.by_class(data.x, mass)
        totals = counts.sum(0) + len(counts) * self.alpha
        model = NaiveBayesModel(
            prior=class_prior(mass, self.prior_alpha),
            prior_alpha=self.prior_alpha,
            log_word_proba=jnp.log((counts + self.alpha) / totals),
            alpha=self.alpha,
            document_length=self.document_length,
            weighting=reader.weighting,
            schema=data.schema,
        )
        return joint_fit(model, data)


@pytree
class BernoulliNaiveBayesModel(ClassConditionalModel):
    """An independent coin for each feature and class.

    Attributes:
        log_present: log p(feature present | class), `[d, K]`.
        log_absent: log p(feature absent | class), `[d, K]`.
        alpha: The pseudo-count that smoothed them.
    """

    stored_as = "bernoulli_naive_bayes"

    log_present: jax.Array = stored.reals("d K")
    log_absent: jax.Array = stored.reals("d K")
    alpha: Real = stored.reals()

    def log_likelihood(self, x: Matrix) -> jax.Array:
        present = matrix.binarize(x)

        def total(if_present: jax.Array, if_absent: jax.Array) -> jax.Array:
            return present @ (if_present - if_absent) + if_absent.sum(0)

        logs = jnp.stack([self.log_present, self.log_absent])
        is_never = logs <= _NEVER
        possible = total(*jnp.where(is_never, 0, logs))

        def rule_out() -> jax.Array:
            is_out = total(*is_never.astype(logs.dtype)) > 0
            is_lost = (is_out | (self.prior == 0)).all(1, keepdims=True)
            return jnp.where(is_lost, 0, jnp.where(is_out, -jnp.inf, possible))

        return jax.lax.cond(is_never.any(), rule_out, lambda: possible)

    def log_parameter_prior(self) -> jax.Array:
        smoothing = self.alpha * (self.log_present + self.log_absent).sum()
        return super().log_parameter_prior() + smoothing


@pytree
class BernoulliNaiveBayes(Learner[BernoulliNaiveBayesModel]):
    r"""Bernoulli naive Bayes. Any positive value counts as present.

    .. math::
        \theta_{cv} = \frac{\alpha + \sum_i \beta_i t_{ic} [x_{iv} > 0]}
                           {2\alpha + \sum_i \beta_i t_{ic}}

    Attributes:
        alpha: The pseudo-count :math:`\alpha` of presence, and of absence. At 0, one
            feature can rule a class out; a row that no class allows gets the prior.
        prior_alpha: The pseudo-count of each class.

    Examples:
        >>> data = Data.from_labels([[1, 0], [0, 1]], ["spam", "ham"])
        >>> BernoulliNaiveBayes().fit(data).model.predict([[5, 0]]).tolist()
        ['spam']

    References:
        McCallum and Nigam (1998), A comparison of event models for naive Bayes text
        classification.
    """

    alpha: Real = real(1.0, at_least=0)
    _: KW_ONLY
    prior_alpha: Real = real(0.0, at_least=0)

    abilities = Abilities(
        can_shard=True, can_stream=True, ignores_units=True, may_pad=True, passes=1
    )

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    def train(self, data: Rows, key: jax.Array) -> Fit[BernoulliNaiveBayesModel]:
        mass = class_mass(data)
        present = matrix.binarize(data.x).T @ mass
        absent = mass.sum(0) - present
        # Unsmoothed, what rounding leaves of a count of 0 would pass for a chance.
        rounding = (self.alpha == 0) * 8 * jnp.finfo(mass.dtype).eps * present
        absent = jnp.where(absent > rounding, absent, 0)
        total = present + absent + 2 * self.alpha

        def log_share(count: jax.Array) -> jax.Array:
            return jnp.maximum(safe_log(safe_divide(count + self.alpha, total)), _NEVER)

        model = BernoulliNaiveBayesModel(
            prior=class_prior(mass, self.prior_alpha),
            prior_alpha=self.prior_alpha,
            log_present=log_share(present),
            log_absent=log_share(absent),
            alpha=self.alpha,
            schema=data.schema,
        )
        return joint_fit(model, data)
