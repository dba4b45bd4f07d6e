"""Tri-training: two classifiers that agree label rows for the third."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from operator import itemgetter
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree
from ssljax._base.types import Flag
from ssljax._linalg.matrix import Features
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities, abilities_of, usual_steps
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner
from ssljax.core.loop import Step
from ssljax.core.model import Model, check_part
from ssljax.core.rows import Rows
from ssljax.core.trainer import IterativeLearner, Trainer
from ssljax.semi.confidence import most_confident
from ssljax.semi.pseudo_labels import NO_LABEL, refit_if, with_pseudo_labels
from ssljax.semi.views import Bases, as_bases

A = TypeVar("A", jax.Array, np.ndarray)


@pytree
class VotingModel(Model):
    """A majority vote, with ties broken by the members' mean probability.

    A class's probability is (its votes + that mean) / (members + 1).

    Attributes:
        parts: The members' models, without the fit's status. `members` has it.
    """

    stored_as = "voting"

    parts: stored.Some[Model]

    may_pad = True

    @property
    def members(self) -> tuple[Model, ...]:
        """Each member's own model."""
        return tuple(map(self._as_own, self.parts))

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return [need for part in self.parts for need in part.requirements(x)]

    def logits(self, x: Features) -> jax.Array:
        return safe_log(_vote(jnp.stack([part.logits(x) for part in self.parts])))

    def widened(self, columns: np.ndarray, width: int) -> Self:
        parts = tuple(part.widened(columns, width) for part in self.parts)
        return self.replace(schema=self.schema.of_width(width), parts=parts)

    def check_stored(self) -> None:
        for part in self.parts:
            check_part(part, len(self.classes), self.schema.columns)


def _vote(logits: jax.Array) -> jax.Array:
    """The ensemble's probabilities, from the members' `[members, n, K]` logits."""
    votes = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1]).sum(0)
    return (votes + jax.nn.softmax(logits).mean(0)) / (len(logits) + 1)


class _Member(NamedTuple):
    model: Model
    logits: jax.Array  # [n, K]: its scores of the training rows.


class _Lesson(NamedTuple):
    """What Zhou and Li's conditions remember of the rows that a member last accepted.

    The error rate e is kept as `wrong / agreed`. Counts multiply exactly, whereas a
    rounded rate could tip the floor and the ceiling below.
    """

    wrong: jax.Array
    agreed: jax.Array
    size: jax.Array


class _Round(NamedTuple):
    members: list[_Member]
    lessons: _Lesson


def _judge(last: _Lesson, offer: _Lesson) -> tuple[jax.Array, _Lesson]:
    """Whether to accept an offer, and what to remember: if so, the size to take."""
    # e' and e over one denominator.
    old, new = last.wrong * offer.agreed, offer.wrong * last.agreed
    improves = new < old
    first_size = jnp.floor(new / (old - new)) + 1
    floor = jnp.where(improves & (last.size == 0), first_size, last.size)
    # The most rows whose expected number of wrong labels is below the last lesson's.
    size = jnp.minimum(offer.size, jnp.ceil(old * floor / new) - 1)
    accepted = improves & (size > floor)
    return accepted, jax.tree.map(
        lambda taken, kept: jnp.where(accepted, taken, kept),
        offer._replace(size=size),
        last._replace(size=floor),
    )


def agreed_labels(own: A, disagreement: bool) -> A:
    """The label that the other two offer each member, or `NO_LABEL`, `[3, n]`.

    With `disagreement` they offer none that the member has already.
    """
    xp = checks.namespace(own)
    votes = xp.roll(own, 1, axis=0)
    offered = votes == xp.roll(own, 2, axis=0)
    if disagreement:
        offered &= own != votes
    return xp.where(offered, votes, NO_LABEL)


def _bootstrap_copies(data: Rows, draws: jax.Array) -> jax.Array:
    """How often each row is drawn, resampling within each class; 1 if unlabeled."""
    present, count = data.labeled & (data.weight > 0), len(data.classes)
    classes = jnp.where(present, data.targets.argmax(1), count)
    sizes = jnp.bincount(classes, length=count + 1)
    place = (draws * sizes[classes]).astype(classes.dtype)
    drawn = jnp.argsort(classes)[(jnp.cumsum(sizes) - sizes)[classes] + place]
    return jnp.where(present, jnp.bincount(drawn, length=data.num_rows), 1)


@pytree
class TriTraining(IterativeLearner[_Round, VotingModel]):
    r"""Fit three classifiers, and teach each the rows on which the other two agree.

    The three start from bootstrap samples, drawn within each class. In a round, let
    :math:`e` be the weighted error of the other two on the labeled rows where they
    agree, and :math:`L` the unlabeled rows where they agree. A member is refitted on
    the labeled rows and :math:`L` only if, beside its last lesson,

    .. math:: e < e', \qquad |L| > |L'|, \qquad e |L| < e' |L'|.

    :math:`L` is subsampled to meet the last condition, and never accumulates. The
    rounds end when no member accepts. `model.members` holds the three models, and
    `history["num_labeled"]` and `history["error"]` each member's latest :math:`|L|`
    and :math:`e`, `[max_steps + 1, 3]`.

    It needs neither views nor calibrated probabilities. But :math:`e` is measured on
    training rows, so a base that memorizes them accepts every row, once, and stops.

    Attributes:
        base: Any learner, or a tuple of three.
        disagreement: Teach a member only the rows on which it differs from the others.
        max_steps: The most rounds after the fit on the bootstrap samples.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> x = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 3, 0]]
        >>> data = Data.from_labels(x, ["a", "b", None, None])
        >>> TriTraining(NaiveBayes()).fit(data).model.predict([[0, 0, 2]]).tolist()
        ['a']

    References:
        Zhou and Li (2005), Tri-training: exploiting unlabeled data using three
        classifiers. Søgaard (2010), Simple semi-supervised training of part-of-speech
        taggers.
    """

    base: Bases
    _: KW_ONLY
    disagreement: bool = settings.flag(False)
    max_steps: int = settings.integer(30, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            may_narrow=True,
            passes=0,
            refits=usual_steps(self.max_steps),
        )

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", as_bases(self.base))
        if isinstance(self.base, tuple):
            if len(self.base) != 3:
                raise ValueError(
                    f"base has {len(self.base)} learners. Pass one for all three "
                    "members, or one for each."
                )
            if len({abilities_of(base).uses_views for base in self.base}) > 1:
                raise ValueError(
                    "base mixes learners that take views with learners that take one "
                    "matrix. The members see the same x, so pass three of one kind."
                )
        super().__post_init__()

    def _trainer(self, data: Rows, key: jax.Array) -> Trainer[_Round, VotingModel]:
        keys = jax.random.split(key, 4)
        # Labeled rows spend their draw on the bootstrap, and the others on subsampling.
        draws, base_keys = row_uniform(keys[3], data.weight > 0, (3,)).T, keys[:3]

        def outcome(fit: Fit[Model], rows: Rows) -> tuple[_Member, jax.Array]:
            logits = fit.model.logits(data.x)
            failed = has_failed(fit.status) | jnp.isnan(logits).any()
            return _Member(fit.model._fitted_on(rows), logits), failed

        def begin(
            base: Learner, key: jax.Array, draws: jax.Array
        ) -> tuple[_Member, jax.Array]:
            rows = data.replace(weight=data.weight * _bootstrap_copies(data, draws))
            return outcome(base.train(rows, key), rows)

        def learn(
            base: Learner, key: jax.Array, member: _Member, labels: jax.Array
        ) -> tuple[_Member, jax.Array]:
            def refit(member: _Member) -> tuple[_Member, jax.Array]:
                rows = with_pseudo_labels(data, labels)
                return outcome(base.retrain(rows, key, member.model), rows)

            return refit_if((labels != NO_LABEL).any(), refit, member)

        def report(
            members: list[_Member], lessons: _Lesson, **flags: Flag
        ) -> Step[_Round]:
            # Before its first lesson, a member's size is only a bound to exceed.
            size = jnp.where(2 * lessons.wrong < lessons.agreed, lessons.size, 0)
            error = lessons.wrong / lessons.agreed
            metrics = {"num_labeled": size.astype(int), "error": error}
            return Step(_Round(members, lessons), metrics, **flags)

        def init() -> Step[_Round]:
            members, failed = self._each(begin, base_keys, draws)
            half = _Lesson(wrong=jnp.ones(3), agreed=2 * jnp.ones(3), size=jnp.zeros(3))
            return report(members, half, failed=failed)

        def step(state: _Round, _: jax.Array) -> Step[_Round]:
            members, lessons = state
            offers, labels = self._offers(members, data)
            accepted, lessons = _judge(lessons, offers)
            priority = jnp.where(labels == NO_LABEL, -jnp.inf, draws)
            sizes = jnp.where(accepted, lessons.size, 0)
            kept = most_confident(priority.T, jnp.ones_like(data.weight), sizes).T
            labels = jnp.where(kept, labels, NO_LABEL)
            members, failed = self._each(learn, base_keys, members, labels)
            return report(members, lessons, converged=~accepted.any(), failed=failed)

        def finish(loop: Fit[_Round]) -> Fit[VotingModel]:
            parts, logits = zip(*loop.model.members, strict=True)
            voted = _vote(jnp.stack(logits))
            targets = jnp.where(data.labeled[:, None], data.targets, voted)
            return loop.with_model(VotingModel(parts, schema=data.schema), targets)

        return Trainer(init, step, finish)

    def _each(
        self,
        function: Callable[..., tuple[_Member, jax.Array]],
        *arguments: jax.Array | list[_Member],
    ) -> tuple[list[_Member], jax.Array]:
        """Map over each member's base and arguments; also say if any fit failed."""
        if isinstance(self.base, tuple):
            members, failed = zip(*map(function, self.base, *arguments), strict=True)
            return list(members), jnp.stack(failed).any()
        # One compiled copy of the base serves all three.
        stacked = [
            jax.tree.map(lambda *leaves: jnp.stack(leaves), *entries)
            if isinstance(entries, list)
            else entries
            for entries in arguments
        ]
        lanes, flags = jax.lax.map(
            interruptible(lambda args: function(self.base, *args)), stacked
        )
        return [jax.tree.map(itemgetter(i), lanes) for i in range(3)], flags.any()

    def _offers(self, members: list[_Member], data: Rows) -> tuple[_Lesson, jax.Array]:
        """What the other two would teach each member, and its labels, `[3, n]`."""
        own = jnp.stack([member.logits for member in members]).argmax(-1)
        votes = agreed_labels(own, disagreement=False)
        weight = jnp.where(data.labeled, data.weight, 0)
        weight = (votes != NO_LABEL) * (weight / weight.max())
        wrong = 1 - data.targets[jnp.arange(data.num_rows), votes]
        is_open = ~data.labeled & (data.weight > 0)
        labels = jnp.where(is_open, agreed_labels(own, self.disagreement), NO_LABEL)
        size = (labels != NO_LABEL).sum(1).astype(weight.dtype)
        return _Lesson((weight * wrong).sum(1), weight.sum(1), size), labels
