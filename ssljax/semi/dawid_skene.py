"""Learning from the votes of rules, annotators and language models."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import safe_divide, safe_log, times_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner, check_base, labeling, refuse_graph
from ssljax.core.loop import Rounds, Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows, presence, truly_labeled
from ssljax.core.sums import SumModel, Term
from ssljax.core.votes import Votes
from ssljax.estimate.shares import are_equal_counts
from ssljax.objectives.em import em_loss
from ssljax.objectives.votes import vote_confusion, vote_log_likelihood
from ssljax.semi.guide import spread_of
from ssljax.semi.voters import screened, tally
from ssljax.supervised.logistic import LogisticRegression

# A vote is presumed to be this much more than a guess: by a few votes' worth, and by a
# share of the source's own, as sources that err together would seem too good or bad.
_PRESUMED_VOTES, _PRESUMED_SHARE = 4.0, 0.2
# One that chooses among classes gets more credit, or a weak base would overrule it.
_SKILL_OF_RULES, _SKILL_OF_CHOOSERS = 0.4, 0.65
# A base sees much of why the rules were silent, and that must not count twice.
_SILENCE_BESIDE_BASE = 0.3
# The true labels weigh as this share of all rows, but each as so many at most.
_ANCHOR_SHARE, _MOST_ANCHOR, _MOST_ANCHOR_IN_BASE = 0.35, 30.0, 3.0
# The spreads that the base's logits may be given. It has seen the votes that it is
# judged by, and would take any that it was allowed.
_SPREADS = tuple(2.8 * 2 ** (-step / 2) for step in range(10))


@pytree
class VotesFit(Fit[SumModel]):
    """A fit whose `targets` are from the votes and the rows together.

    Attributes:
        confusion: Given the true class, the chance of each vote and, last, of none,
            `[S, K, K + 1]`, in the order of `data.votes.names`.
        say: What each source counted for, `[S]`: less than 1 for copies, and 0 for one
            that could not be told from random votes.
    """

    confusion: jax.Array
    say: jax.Array


class _Round(NamedTuple):
    targets: jax.Array  # [n, K]
    sureness: jax.Array  # [n]: what each row counts for in the base's next fit.
    first: jax.Array  # The majority's targets, with which it began.
    say: jax.Array
    confusion: jax.Array
    model: SumModel | None


@pytree
class DawidSkene(Learner[SumModel]):
    r"""EM over each source's confusion matrix, and the base's view of each row.

    .. math:: p(c \mid x_i, v_i) \propto p(c \mid x_i) \prod_s \theta_{s c v_{is}}^{w_s}

    Abstaining is one of a source's answers. True labels are never overruled.
    `fit.targets` uses the votes, and the model labels new rows without any.
    `history["objective"]` is minus the log-likelihood. See :doc:`/labels`.

    By default, sources that cast the same votes share the say of one, and a source is
    ignored if it follows neither the others nor the rows better than chance. A vote is
    presumed somewhat better than a guess, so that rules which err together cannot run
    away, and an annotator better than a rule. An annotator's silence is judged once, by
    the majority, as it may only show who was given the row. In judging the sources, the
    true labels together weigh as a third of the rows.

    Attributes:
        base: Any learner that takes soft targets. With `None`, the labeling is from the
            votes alone, and the model is a logistic regression on it.
        max_steps: The most rounds: 6 with a base, and otherwise 100.
        tol: Stop when the labeling's mean change is at most this.
        silence: What an abstention counts for, beside a vote: 0.3 with a base, and 1
            without one or where it is all that speaks for a class.
        textbook: The sources' algorithm, in which every source has a full say, nothing
            is presumed of it, and the base's probabilities are taken as they are.
            Without a base, no round then raises the objective.

    Examples:
        >>> x = [[0], [1], [2], [7], [8], [9]]
        >>> low, high = ["low", "low", *[None] * 4], [*[None] * 4, "high", "high"]
        >>> data = Data.from_labels(x, None, votes={"small": low, "large": high})
        >>> model = DawidSkene(LogisticRegression()).fit(data).model
        >>> model.predict([[3], [6]]).tolist()
        ['low', 'high']

    References:
        Dawid and Skene (1979), Maximum likelihood estimation of observer error-rates
        using the EM algorithm. Raykar et al. (2010), Learning from crowds.
    """

    base: Learner | None = None
    _: dataclasses.KW_ONLY
    max_steps: int | None = settings.integer(None)
    tol: Real = settings.real(1e-5, at_least=0)
    silence: Real | None = settings.real(None, at_least=0, at_most=1)
    textbook: bool = settings.flag(False)

    def __post_init__(self) -> None:
        if self.base is not None:
            check_base("base", self.base)
        super().__post_init__()

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            uses_votes=True,
            takes_arrays=self.base is not None,
            may_pad=True,
            passes=30,
            refits=self._max_steps + 2,
        )

    def baseline(self) -> Learner:
        return LogisticRegression() if self.base is None else self.base.baseline()

    def train(self, data: Rows, key: jax.Array) -> Fit[SumModel]:
        return self.rounds(data, key).run(self._max_steps)

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[_Round, SumModel]:
        if (votes := data.votes) is None:
            raise ValueError(
                "data has no votes. Pass votes= to its constructor, or for labels and "
                "unlabeled rows alone, use ssljax.EM."
            )
        refuse_graph(self, data)
        data = data.with_labeled(truly_labeled(data))
        half_key, key = jax.random.split(key)

        def init() -> Step[_Round]:
            targets, sureness = _majority(data, votes, votes.say)
            model = view = None
            if self.base is not None:
                rows = self._taught(data, targets, sureness)
                model, view = _by_halves(self._base, rows, half_key)
            say = jnp.ones_like(votes.say) if self.textbook else screened(data, view)
            targets, sureness = _majority(data, votes, say)
            confusion, shares = self._confusion(data, votes, targets, targets)
            evidence = self._evidence(data, votes, confusion, say)
            objective = em_loss(
                evidence + safe_log(shares), data.targets, weight=data.weight
            )
            first = _Round(targets, sureness, targets, say, confusion, model)
            return Step(first, {"objective": objective})

        def step(last: _Round, _: jax.Array) -> Step[_Round]:
            confusion, shares = self._confusion(data, votes, last.targets, last.first)
            evidence = self._evidence(data, votes, confusion, last.say)
            model, view, failed = None, safe_log(shares), jnp.array(False)
            if last.model is not None:
                rows = self._taught(data, last.targets, last.sureness)
                fit = self._base.retrain(rows, key, last.model.members[0])
                model, view = self._view(fit.model, data, shares, evidence)
                failed = has_failed(fit.status)
            targets = labeling(view + evidence, data)
            targets = jnp.where(data.weight[:, None] > 0, targets, last.targets)
            loss = em_loss(view + evidence, data.targets, weight=data.weight)
            change = (
                data.weight @ abs(targets - last.targets).sum(1) / data.weight.sum()
            )
            kept = last.first, last.say
            state = _Round(targets, presence(data), *kept, confusion, model)
            return Step(state, {"objective": loss}, change <= self.tol, failed)

        def finish(loop: Fit[_Round]) -> VotesFit:
            targets, *_, say, confusion, model = loop.model
            if model is None:
                has_vote = tally(votes, say).any(1) | data.labeled
                weight = data.weight * (has_vote | _silent_class(data, votes).any())
                rows = data.replace(targets=targets, weight=weight)
                model = _as_sum(LogisticRegression().train(rows, key).model, data)
            results = model, targets, loop.status, loop.num_steps, loop.history
            return VotesFit(*results, confusion / confusion.sum(2, keepdims=True), say)

        return Rounds(init, step, finish)

    @property
    def _max_steps(self) -> int:
        return self.max_steps or (100 if self.base is None else 6)

    @property
    def _base(self) -> Learner:
        assert self.base is not None
        return self.base if self.textbook else self.base.for_unlabeled_rows()

    def _taught(self, data: Rows, targets: jax.Array, sureness: jax.Array) -> Rows:
        """The base's rows. With classes of one weight, its view has no prior."""
        weight = data.weight * sureness
        if not self.textbook:
            weight *= jnp.minimum(_anchors(data), _MOST_ANCHOR_IN_BASE)
            totals = weight @ targets
            targets *= safe_divide(totals.sum() / (totals > 0).sum(), totals)
            weight *= targets.sum(1)
            targets = safe_divide(targets, targets.sum(1, keepdims=True))
        # A row that does not count yet is unlabeled, and so still shapes the features.
        targets *= weight[:, None] > 0
        weight = jnp.where(weight > 0, weight, data.weight)
        return dataclasses.replace(data, targets=targets, weight=weight, votes=None)

    def _confusion(
        self, data: Rows, votes: Votes, targets: jax.Array, majority: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The M-step: the confusion matrices, and the class shares."""
        weight = data.weight / (data.weight.sum() / presence(data).sum())
        if not self.textbook:
            weight *= _anchors(data) * _fairness(data, targets)
        totals = weight @ targets
        shares = totals / totals.sum()
        counted = functools.partial(
            vote_confusion, votes.matrix, weight=weight, pseudo_counts=1e-6
        )
        if self.textbook:
            return counted(targets), shares
        is_chooser = ((votes.counts(data.weight) > 0).sum(1) > 1)[:, None, None]
        skill = jnp.where(is_chooser, _SKILL_OF_CHOOSERS, _SKILL_OF_RULES)
        found = _tempered(counted(targets), totals, skill)
        first = _tempered(counted(majority), totals, skill)
        # Annotators are silent on rows that they were not given. If EM could learn from
        # that, it would take who was given a row for its class.
        spoken, silent = found[..., :-1], first[..., -1:]
        spoken *= first[..., :-1].sum(2, keepdims=True) / spoken.sum(2, keepdims=True)
        pinned = jnp.maximum(jnp.concatenate([spoken, silent], 2), 1e-20)
        return jnp.where(is_chooser, pinned, found), shares

    def _evidence(
        self, data: Rows, votes: Votes, confusion: jax.Array, say: jax.Array
    ) -> jax.Array:
        silence = self.silence
        if silence is None:
            is_full = _silent_class(data, votes).any()
            is_full |= self.base is None or self.textbook
            silence = jnp.where(is_full, 1, _SILENCE_BESIDE_BASE).astype(say.dtype)
        return vote_log_likelihood(votes.matrix, confusion, say=say, silence=silence)

    def _view(
        self, model: Model, data: Rows, shares: jax.Array, evidence: jax.Array
    ) -> tuple[SumModel, jax.Array]:
        """The base's model at the slope that suits the votes, and its log p(c | x)."""
        logits = jnp.where(data.weight[:, None] > 0, model.logits(data.x), 0)
        if self.textbook:
            return _as_sum(model, data), jax.nn.log_softmax(logits)
        offsets = jnp.maximum(safe_log(shares), -1e4)

        def view(slope: jax.Array) -> jax.Array:
            return jax.nn.log_softmax(times_log(slope, logits) + offsets)

        def loss(slope: jax.Array) -> jax.Array:
            return em_loss(view(slope) + centered, data.targets, weight=presence(data))

        centered = evidence - evidence.max(1, keepdims=True)
        slopes = jnp.array(_SPREADS) / (spread_of(logits, data.weight) + 1e-4)
        slope = jax.nn.softmax(-jax.lax.map(loss, slopes)) @ slopes
        return _as_sum(model, data, slope, offsets), view(slope)


def _tempered(confusion: jax.Array, totals: jax.Array, skill: jax.Array) -> jax.Array:
    """With a presumption of the class given the answer, which keeps its frequency."""
    counts, count = confusion * totals[:, None], len(totals)
    sizes = counts.sum(1, keepdims=True)
    skill = skill.astype(counts.dtype) * (jnp.arange(count + 1) < count)
    shares = totals[:, None] / totals.sum()
    presumed = skill * jnp.eye(count, count + 1) + (1 - skill) * shares
    extra = _PRESUMED_VOTES + _PRESUMED_SHARE * sizes
    counts = (counts + extra * presumed) * sizes / (sizes + extra)
    return jnp.maximum(safe_divide(counts, totals[:, None]), 1e-20)


def _as_sum(
    model: Model, data: Rows, slope: Real = 1.0, offsets: jax.Array | None = None
) -> SumModel:
    zeros = jnp.zeros(len(data.classes), data.targets.dtype)
    term = Term(model, factor=slope + zeros)
    return SumModel.of([term], zeros if offsets is None else offsets, data.schema)


def _by_halves(base: Learner, rows: Rows, key: jax.Array) -> tuple[SumModel, jax.Array]:
    """A model of half of the labels, and each row's probabilities from the other's."""
    is_first = row_uniform(key, rows.weight > 0) < 0.5

    def one_half(half: jax.Array) -> tuple[Model, jax.Array]:
        is_whole = ((rows.weight * half) @ rows.targets > 0).sum() < 2  # Of few rows.
        model = base.train(rows.with_labeled(half | is_whole), key).model
        logits = jnp.where(rows.weight[:, None] > 0, model.logits(rows.x), 0)
        return model, jax.nn.softmax(logits / (spread_of(logits, rows.weight) + 1e-4))

    halves = jnp.stack([is_first, ~is_first])
    models, (first, second) = jax.lax.map(interruptible(one_half), halves)
    model = jax.tree.map(lambda pair: pair[0], models)
    return _as_sum(model, rows), jnp.where(is_first[:, None], second, first)


def _majority(data: Rows, votes: Votes, say: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first labeling, and how far each row has one."""
    counts = tally(votes, say)
    counts += _silent_class(data, votes) * ~counts.any(1, keepdims=True)
    counts = jnp.where(data.labeled[:, None], data.targets, counts)
    sureness = jnp.minimum(counts.sum(1), 1)
    targets = safe_divide(counts, counts.sum(1, keepdims=True))
    usual = (data.weight * sureness) @ targets
    return jnp.where(sureness[:, None] > 0, targets, usual / usual.sum()), sureness


def _silent_class(data: Rows, votes: Votes) -> jax.Array:
    """Marks the class, if any, that nothing but the sources' silence speaks for."""
    is_unvoted = votes.counts(data.weight).sum(0) == 0
    if data.other is not None:
        return is_unvoted & jnp.array([c == data.other.label for c in data.classes])
    return is_unvoted & (len(data.classes) == 2) & (is_unvoted.sum() == 1)


def _anchors(data: Rows) -> jax.Array:
    """The factor on each row's weight, `[n]`."""
    ratio = safe_divide(data.weight.sum(), data.weight @ data.labeled)
    return jnp.where(data.labeled, jnp.clip(_ANCHOR_SHARE * ratio, 1, _MOST_ANCHOR), 1)


def _fairness(data: Rows, targets: jax.Array) -> jax.Array:
    """Labels that were chosen in equal numbers are weighted to the class shares."""
    counts, totals = presence(data) @ data.targets, data.weight @ targets
    factors = safe_divide(totals / totals.sum() * counts.sum(), counts)
    return jnp.where(are_equal_counts(counts) & data.labeled, data.targets @ factors, 1)
