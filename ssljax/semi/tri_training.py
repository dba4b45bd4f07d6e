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
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._base.types import Flag
from ssljax._linalg.matrix import Features
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities, abilities_of
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner
from ssljax.core.loop import Step
from ssljax.core.model import Model, check_part
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements
from ssljax.semi.confidence import likeliest_of, log_odds, most_confident
from ssljax.semi.guide import Guide, progress_of
from ssljax.semi.pseudo_labels import NO_LABEL, refit_if, row_sizes, with_pseudo_labels
from ssljax.semi.safeguard import Method, SafeLearner
from ssljax.semi.views import Bases, as_bases, for_unlabeled_rows, product_logits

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
    proportions: jax.Array  # [K]: in which the classes grow, if any are held.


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
class TriTraining(SafeLearner[_Round, VotingModel]):
    r"""Fit three classifiers, and teach each the rows on which the other two agree.

    The three start from bootstrap samples, drawn within each class. In a round, each
    picks the surest rows of every class, as in `SelfTraining`, and is refitted on the
    labeled rows and those that both others picked for the same class. Settings that
    are left open follow the data, as :doc:`/defaults` describes.

    Without `class_proportions`, Zhou and Li's conditions set the pace. Let :math:`e`
    be the weighted error of the other two on the labeled rows where they agree, and
    :math:`L` the unlabeled rows where they agree. A member is refitted only if, beside
    its last lesson,

    .. math:: e < e', \qquad |L| > |L'|, \qquad e |L| < e' |L'|.

    :math:`L` is subsampled to meet the last condition, and the rounds end when no
    member accepts. Since :math:`e` is measured on training rows, a base that memorizes
    them accepts every row, once, and stops.

    `model.members` holds the three models, and `history["num_labeled"]` and
    `history["error"]` each member's latest :math:`|L|` and :math:`e`,
    `[max_steps + 1, 3]`. :math:`L` never accumulates.

    Attributes:
        base: Any learner, or a tuple of three.
        disagreement: Teach a member only the rows on which it differs from the others.
        class_proportions: As in `SelfTraining`, like `unlabeled_weight`.
        max_steps: The most rounds after the first fits: 4, or 30 with `textbook`.
        textbook: Zhou and Li's algorithm: a weight of 1, no shares unless given, the
            base as it is, and no safeguard. Otherwise a row that a bootstrap sample
            misses keeps half its weight, as few labels can spare none.
        safeguard: As in `EM`.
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
    class_proportions: Proportions = settings.proportions("auto")
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    max_steps: int | None = settings.integer(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            may_narrow=True,
            passes=0,
            refits=self._refits,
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

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from proportion_requirements(self.class_proportions, data)

    def _settled(self) -> Self:
        if self.textbook:
            return self._filled(
                class_proportions=None, unlabeled_weight=1.0, max_steps=30
            )
        return self._filled(max_steps=4).replace(base=for_unlabeled_rows(self.base))

    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        return Guide.of(data, self.class_proportions, self.bases()[0], key)

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[_Round, VotingModel]:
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
            copies = _bootstrap_copies(data, draws)
            copies = copies if self.textbook else (copies + 1) / 2
            rows = data.replace(weight=data.weight * copies)
            return outcome(base.train(rows, key), rows)

        def report(state: _Round, **flags: Flag) -> Step[_Round]:
            wrong, agreed, size = state.lessons
            if not guide.holds_shares:  # At first, a size is only a bound to exceed.
                size = jnp.where(2 * wrong < agreed, size, 0)
            error = safe_divide(wrong, agreed)
            return Step(
                state, {"num_labeled": size.astype(int), "error": error}, **flags
            )

        def logits(members: list[_Member]) -> jax.Array:
            return product_logits([member.logits for member in members])

        def init() -> Step[_Round]:
            members, failed = self._each(begin, base_keys, draws)
            half = _Lesson(wrong=jnp.ones(3), agreed=2 * jnp.ones(3), size=jnp.zeros(3))
            proportions = guide.first_shares(logits(members), data)
            return report(_Round(members, half, proportions), failed=failed)

        def step(state: _Round, number: jax.Array) -> Step[_Round]:
            progress = progress_of(number, self._rounds)
            weight = guide.unlabeled_weight(self.unlabeled_weight, progress)

            def learn(
                base: Learner, key: jax.Array, member: _Member, labels: jax.Array
            ) -> tuple[_Member, jax.Array]:
                def refit(member: _Member) -> tuple[_Member, jax.Array]:
                    rows = with_pseudo_labels(data, labels, weight)
                    return outcome(base.retrain(rows, key, member.model), rows)

                return refit_if((labels != NO_LABEL).any(), refit, member)

            offers, labels = self._offers(state.members, data)
            if guide.holds_shares:
                labels = self._picked(state, data, number)
                size = (labels != NO_LABEL).sum(1).astype(offers.size.dtype)
                lessons, is_last = offers._replace(size=size), number >= self._rounds
            else:
                accepted, lessons = _judge(state.lessons, offers)
                priority = jnp.where(labels == NO_LABEL, -jnp.inf, draws)
                sizes = jnp.where(accepted, lessons.size, 0)
                kept = most_confident(priority.T, jnp.ones_like(data.weight), sizes).T
                labels, is_last = jnp.where(kept, labels, NO_LABEL), ~accepted.any()
            members, failed = self._each(learn, base_keys, state.members, labels)
            state = state._replace(members=members, lessons=lessons)
            return report(state, converged=is_last, failed=failed)

        def finish(loop: Fit[_Round]) -> Fit[VotingModel]:
            parts, logits = zip(*loop.model.members, strict=True)
            voted = _vote(jnp.stack(logits))
            targets = jnp.where(data.labeled[:, None], data.targets, voted)
            return loop.with_model(VotingModel(parts, schema=data.schema), targets)

        return Method(init, step, finish, lambda state: logits(state.members))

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

    def _picked(self, state: _Round, data: Rows, number: jax.Array) -> jax.Array:
        """The labels for which both others pick a row in round `number`, `[3, n]`."""
        odds = log_odds(jnp.stack([member.logits for member in state.members]))
        size, count = row_sizes(data)
        rounds = max(self._rounds, 1)
        quota = count * state.proportions * jnp.minimum(number, rounds) / rounds
        chosen = jax.vmap(most_confident, (0, None, None))(odds, size, quota)
        claims = likeliest_of(chosen, odds)
        picks = jnp.where(claims.any(-1), claims.argmax(-1), NO_LABEL)
        labels = agreed_labels(picks, disagreement=False)
        is_new = labels != odds.argmax(-1) if self.disagreement else True
        return jnp.where(is_new, labels, NO_LABEL)
