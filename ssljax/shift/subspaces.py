"""Learners that fit their base on random subsets of the features."""

import dataclasses
from collections.abc import Iterable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp

from ssljax._base import settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, M
from ssljax.core.folds import cross_fit
from ssljax.core.learner import Learner, check_base, refuse_graph, supervised_fit
from ssljax.core.model import Model, check_part
from ssljax.core.rows import Rows
from ssljax.objectives.bregman import bregman_divergence, xlogx
from ssljax.shift import columns
from ssljax.shift.domains import Domains, ShiftLearner, source_labels_only
from ssljax.supervised.linear import LinearModel


@pytree
class SubspaceModel(Model):
    """The base's model, on rows whose other features are set to 0.

    Attributes:
        base: The base's model.
        mask: The features that are kept, `[d]`.
    """

    stored_as = "subspace"

    base: Model
    mask: jax.Array = stored.booleans("d")

    may_pad = True

    def logits(self, x: Features) -> jax.Array:
        return self.base.logits(columns.keep_columns(x, self.mask))

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return self.base.requirements(x)

    def check_stored(self) -> None:
        check_part(self.base, len(self.classes), self.schema.columns)


@pytree
class SubspaceEnsemble(Model):
    """The mean of several models' log-probabilities.

    Attributes:
        members: A `SubspaceModel` whose arrays have a leading axis of members.
    """

    stored_as = "subspace_ensemble"

    members: SubspaceModel

    may_pad = True

    def logits(self, x: Features) -> jax.Array:
        each = jax.lax.map(
            interruptible(lambda m: jax.nn.log_softmax(m.logits(x))), self.members
        )
        # A member's hard "no" would otherwise be a veto, and all classes could get one.
        floor = jnp.log(jnp.finfo(each.dtype).tiny)
        mean = jnp.where(jnp.isneginf(each), floor, each).mean(0)
        return jnp.where(jnp.isneginf(each).all(0), -jnp.inf, mean)

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return jax.tree.map(lambda leaf: leaf[0], self.members).requirements(x)

    def check_stored(self) -> None:
        check_part(self.members, len(self.classes), self.schema.columns)


@pytree
class SubspaceFit(Fit[M]):
    """The base's `Fit` in the chosen subspace, and the score of each candidate.

    Candidate 0 keeps every feature.

    Attributes:
        errors: The cross-validated error on the source, `[candidates + 1]`.
        divergences: The Jensen-Shannon divergence of the domains, likewise, in nats.
        chosen: The number of the candidate that was chosen.
    """

    errors: jax.Array
    divergences: jax.Array
    chosen: jax.Array


def _train_in(
    base: Learner, mask: jax.Array, data: Rows, key: jax.Array
) -> Fit[SubspaceModel]:
    fit = base.train(_masked(data, mask), key)
    model = SubspaceModel(fit.model, mask, schema=data.schema)
    return fit.with_model(model, fit.targets, fit.own_results())


def _masked(data: Rows, mask: jax.Array) -> Rows:
    return dataclasses.replace(data, x=columns.keep_columns(data.x, mask))


def _random_mask(
    key: jax.Array, number: jax.Array, data: Rows, drop: Real
) -> jax.Array:
    size = sum(data.schema.columns)
    return jax.random.uniform(jax.random.fold_in(key, number), (size,)) >= drop


@pytree
class SubspaceSelection(ShiftLearner[SubspaceModel]):
    r"""Choose features on which the source is learnable and the domains look alike.

    Among random subsets of the features, and the full set, it takes the least of

    .. math:: \text{cross-validated source error} + \gamma\, \mathrm{JS}(S, T),

    where :math:`S` and :math:`T` are the domains' totals of the kept features, as
    distributions. Negative values are totaled apart. It costs `candidates * folds`
    fits. Random subsets of thousands of features differ little: expect no gain on text.

    Attributes:
        base: Any learner.
        candidates: How many subsets to draw.
        drop: The probability that a subset leaves out a feature.
        divergence_weight: :math:`\gamma`.
        folds: How many folds measure the error.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> source, target = [[3, 0, 9], [0, 3, 9]] * 4, [[3, 0, 0], [0, 3, 0]] * 4
        >>> data = Data.from_domains(source=source, labels=[0, 1] * 4, target=target)
        >>> SubspaceSelection(NaiveBayes()).fit(data).model.mask.tolist()
        [True, True, False]

    References:
        Satpal and Sarawagi (2007), Domain adaptation of conditional probability models
        via feature subsetting.
    """

    base: Learner
    _: KW_ONLY
    candidates: int = settings.integer(100)
    drop: Real = settings.real(0.5, at_least=0, below=1)
    divergence_weight: Real = settings.real(1.0, at_least=0)
    folds: int = settings.integer(3, at_least=2)

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            may_pad=True,
            passes=0,
            refits=self.candidates * self.folds,
        )

    def train(self, data: Rows, key: jax.Array) -> SubspaceFit[SubspaceModel]:
        refuse_graph(self, data)
        mask_key, fold_key = jax.random.split(jax.random.fold_in(key, 1))
        source, totals = source_labels_only(data), _totals(Domains.of(data))
        mass = source.weight[:, None] * source.targets

        def candidate(number: jax.Array) -> jax.Array:
            return _random_mask(mask_key, number, data, self.drop) | (number == 0)

        @interruptible
        def score(number: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            mask = candidate(number)
            held = cross_fit(self.base, _masked(source, mask), fold_key, self.folds)
            # A tie shares the row, so that no class is favored by its name.
            best = held.log_proba >= held.log_proba.max(1, keepdims=True) - 1e-5
            right = (mass * safe_divide(best, best.sum(1, keepdims=True))).sum()
            kept = (totals * mask).reshape(2, -1)
            usable = kept.any(1).all() & ~held.failed
            return 1 - right / mass.sum(), _jensen_shannon(kept), usable

        errors, divergences, usable = jax.lax.map(
            score, jnp.arange(self.candidates + 1)
        )
        scores = errors + self.divergence_weight * divergences
        chosen = jnp.where(usable, scores, jnp.inf).argmin()
        fit = _train_in(self.base, candidate(chosen), data, key)
        return SubspaceFit(
            model=fit.model,
            targets=fit.targets,
            status=fit.status,
            num_steps=fit.num_steps,
            history=fit.history,
            base_results=fit.own_results(),
            errors=errors,
            divergences=divergences,
            chosen=chosen,
        )


def _totals(domains: Domains) -> jax.Array:
    """Each domain's total of the positive and of the negative values, `[2, 2, d]`."""
    x, shares = domains.x, jnp.stack(domains.shares)
    positive = shares @ matrix.map_entries(lambda v, _, __: jax.nn.relu(v), x)
    negative = shares @ matrix.map_entries(lambda v, _, __: jax.nn.relu(-v), x)
    return jnp.stack([positive, negative], 1)


def _jensen_shannon(totals: jax.Array) -> jax.Array:
    shares = safe_divide(totals, totals.sum(1, keepdims=True))
    return bregman_divergence(shares, shares.mean(0), xlogx).mean()


@pytree
class RandomSubspaces(Learner[LinearModel | SubspaceEnsemble]):
    """Average models that each lack some features, so that none is relied on alone.

    This guards against features that go missing in a domain of which there are no rows.
    The weights of a linear base are averaged into one linear model, a removed feature
    counting as 0. Of any other base, the members' log-probabilities are averaged.

    Attributes:
        base: Any learner.
        members: How many models to fit.
        drop: The probability that a member lacks a feature. 0 gives the base.

    Examples:
        >>> from ssljax import Perceptron
        >>> data = Data.from_labels([[1, 1, 0, 0], [0, 0, 1, 1]], ["a", "b"])
        >>> model = RandomSubspaces(Perceptron()).fit(data).model
        >>> model.predict([[0, 1, 0, 0]]).tolist()
        ['a']

    References:
        Søgaard and Johannsen (2012), Robust learning in random subspaces.
    """

    base: Learner
    _: KW_ONLY
    members: int = settings.integer(25)
    drop: Real = settings.real(0.1, at_least=0, below=1)

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            ignores_units=True, may_pad=True, passes=0, refits=self.members
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel | SubspaceEnsemble]:
        refuse_graph(self, data)

        def member(number: jax.Array) -> Fit[SubspaceModel]:
            mask = _random_mask(jax.random.fold_in(key, 1), number, data, self.drop)
            return _train_in(self.base, mask, data, key).replace(targets=None)

        fits = jax.lax.map(interruptible(member), jnp.arange(self.members))
        members = fits.model
        model: LinearModel | SubspaceEnsemble
        if type(members.base) is LinearModel:
            model = LinearModel(
                weights=(members.base.weights * members.mask[:, :, None]).mean(0),
                intercept=members.base.intercept.mean(0),
                sharpness=jnp.mean(members.base.sharpness),
                seen=members.base.seen[0],
                schema=data.schema,
            )
        else:
            model = SubspaceEnsemble(members, schema=data.schema)
        history = jax.tree.map(lambda values: values.mean(0), fits.history)
        loop = Fit.without_targets(
            None, fits.status.max(), fits.num_steps.max(), history
        )
        return supervised_fit(model, data, loop)
