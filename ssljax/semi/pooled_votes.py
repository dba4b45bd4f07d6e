"""The default rounds of the Yarowsky learners: all of a row's features vote.

One strongest rule is a poor judge of a row once rules are learned from guesses, and a
plain vote ends in one class. Here a feature's vote is divided by the class's size, a
row has no say in the votes that it gets, and the classes are held to their shares. The
seeds' own decision list then has the more weight, the more the votes bear it out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.fit import Fit
from ssljax.core.learner import labeling
from ssljax.core.loop import Step
from ssljax.core.model import Model, check_part
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import hold_proportions
from ssljax.estimate.shares import best_classes
from ssljax.semi.discourse import group_totals, one_sense_per_discourse
from ssljax.semi.guide import Guide, progress_of, unlabeled_weights
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.semi.safeguard import Method
from ssljax.supervised.decision_list import DecisionList, DecisionListModel
from ssljax.supervised.naive_bayes import class_mass

ROUNDS = 10
# The held-out rows that the votes may lose, since they lean on the seeds' list already.
CREDIT = 0.75
_SHARPNESS = 2.0  # The deviation of the votes, as logits.
_LEAST_SPREAD = 1e-5  # Of the votes. Less is rounding.
_CANCELLED = 1e-4  # So small a remainder of a sum is rounding too.
_MOST_RULE_WEIGHT = 3.0
_NEVER = -1e4


@pytree
class PooledVoteModel(Model):
    """The votes of a row's features, added to the log-odds of the seeds' rules.

    Attributes:
        theta: Each feature's vote for each class, `[d, K]`. A row's are summed, and
            scaled to add up to 1.
        slope: What multiplies those.
        offsets: What holds the classes to their shares, `[K]`.
        seed_list: The `DecisionList` of the labeled rows.
        rule_weight: What multiplies the log-odds of each class's strongest rule.
    """

    stored_as = "pooled_vote"

    theta: jax.Array = stored.reals("d K")
    slope: jax.Array = stored.reals()
    offsets: jax.Array = stored.reals("K")
    seed_list: DecisionListModel
    rule_weight: jax.Array = stored.reals()

    may_pad = True

    def logits(self, x: Matrix) -> jax.Array:
        votes = _as_shares(matrix.binarize(x) @ self.theta, self.seed_list.prior)
        return self.pool(votes, _rule_odds(self.seed_list, x))

    def pool(self, votes: jax.Array, odds: jax.Array) -> jax.Array:
        return self.slope * votes + self.offsets + self.rule_weight * odds

    def check_stored(self) -> None:
        check_part(self.seed_list, len(self.classes), self.schema.columns)


class Votes(NamedTuple):
    """The state after a round. Round 0 has the classes of the seeds' list."""

    model: PooledVoteModel
    odds: jax.Array  # [n, K]: of the seeds' rules.
    phi: jax.Array  # [n, K]: the soft labels that the next round counts.
    logits: jax.Array  # [n, K]: the model's, less each unlabeled row's own vote.
    targets: jax.Array  # [n, K]: their softmax, with one sense per discourse.
    first_shares: jax.Array  # [K]
    labels: jax.Array  # [n]: the best class of each unlabeled row, unless tied.
    labeled_round: jax.Array


def survey(data: Rows, proportions: Proportions, key: jax.Array) -> Guide:
    """`Guide.of`, which also knows that the rows of seed rules are no random sample."""
    guide = Guide.of(data, proportions, None, key)
    return guide.replace(is_random=guide.is_random & (not data.is_seeded))


def voting(
    base: DecisionList,
    data: Rows,
    key: jax.Array,
    guide: Guide,
    *,
    rounds: int,
    unlabeled_weight: Real | None = None,
) -> Method[Votes, PooledVoteModel]:
    """The rounds on these rows. `Yarowsky` gives the formulas."""
    x, unlabeled = matrix.binarize(data.x), unlabeled_weights(data)
    # A seed rule's feature is on its seeds by definition, and so says nothing of them.
    is_seed = np.isin(range(x.shape[1]), [column for column, _ in data.seed_rules])
    say = jnp.where(is_seed, 0, 1 / (x.T @ data.weight + 1))[:, None]
    own_say = x @ say

    def count(mass: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """θ from each row's mass, `[n, K]`; its votes; and those without its own."""
        counts, sizes = say * (x.T @ mass), mass.sum(0)
        totals = x @ counts
        rest = totals - own_say * mass
        rest = jnp.where(rest > _CANCELLED * totals, rest, 0)
        return (
            safe_divide(counts, sizes),
            _as_shares(safe_divide(totals, sizes), guide.labeled),
            _as_shares(safe_divide(rest, sizes - mass), guide.labeled),
        )

    def init() -> Step[Votes]:
        rules = base.train(data, key).model
        odds, zero = _rule_odds(rules, x), jnp.zeros((), data.weight.dtype)
        theta, offsets = jnp.zeros_like(rules.theta), jnp.zeros_like(rules.prior)
        model = PooledVoteModel(
            theta, zero, offsets, rules, zero + 1, schema=data.schema
        )
        nothing = jnp.full(data.num_rows, NO_LABEL, jnp.int32)
        state = Votes(
            model,
            odds,
            data.targets,
            odds,
            labeling(odds, data),
            guide.labeled,
            nothing,
            jnp.where(data.labeled, 0, nothing),
        )
        return Step(state, _metrics(state, state))

    def step(previous: Votes, number: jax.Array) -> Step[Votes]:
        progress = progress_of(number, rounds)
        factor = guide.unlabeled_weight(unlabeled_weight, progress)
        weight = data.weight * jnp.where(data.labeled, 1, factor)
        theta, votes, by_others = count(weight[:, None] * previous.phi)
        slope, offsets = _standardizing(by_others, data.weight)
        scores = slope * by_others + offsets
        first, shares = _shares(scores, previous, guide, data, number == 1, progress)
        if guide.holds_shares:
            offsets += hold_proportions(scores, data.weight, shares).offsets
        else:
            offsets += _centering(scores, data, guide)
        offsets = jnp.where(shares > 0, offsets, _NEVER)
        scores = slope * by_others + offsets

        trust = _kappa(scores, previous.odds, unlabeled)
        model = previous.model.replace(
            theta=theta,
            slope=(1 - trust) * slope,
            offsets=jnp.where(shares > 0, (1 - trust) * offsets, _NEVER),
            rule_weight=1 + (_MOST_RULE_WEIGHT - 1) * trust,
        )
        votes = jnp.where(data.labeled[:, None], votes, by_others)
        logits = model.pool(votes, previous.odds)
        if guide.given is not None:  # The seeds' odds have moved the shares again.
            held = hold_proportions(logits, unlabeled, guide.given).offsets
            held = jnp.where(guide.given > 0, held, _NEVER)
            model, logits = model.replace(offsets=model.offsets + held), logits + held
        phi, targets = (_soft_labels(each, data) for each in (scores, logits))
        is_clear = (unlabeled > 0) & (best_classes(targets).max(1) == 1)
        labels = jnp.where(is_clear, targets.argmax(1), NO_LABEL).astype(jnp.int32)
        when = labeled_round(labels, previous.labels, previous.labeled_round, number)
        state = Votes(model, previous.odds, phi, logits, targets, first, labels, when)
        return Step(state, _metrics(state, previous), converged=number >= rounds)

    def finish(loop: Fit[Votes]) -> Fit[PooledVoteModel]:
        return loop.with_model(loop.model.model, loop.model.targets)

    return Method(init, step, finish, lambda state: state.logits)


def labeled_round(
    labels: jax.Array, previous: jax.Array, rounds: jax.Array, number: jax.Array
) -> jax.Array:
    """`rounds`, `[n]`, once round `number` has changed `previous` to `labels`."""
    when = jnp.where(labels == NO_LABEL, NO_LABEL, number)
    return jnp.where(labels != previous, when, rounds)


def _as_shares(votes: jax.Array, prior: jax.Array) -> jax.Array:
    """A row without votes has as many for each class that has seeds."""
    votes = jnp.where(votes.any(1, keepdims=True), votes, prior > 0)
    return safe_divide(votes, votes.sum(1, keepdims=True))


def _rule_odds(rules: DecisionListModel, x: Matrix) -> jax.Array:
    eps = jnp.finfo(rules.theta.dtype).eps
    return jax.scipy.special.logit(jnp.exp(rules.logits(x)).clip(eps, 1 - eps))


def _standardizing(votes: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slope and offsets that center each class's votes, and give them a scale."""
    share = weight / weight.sum()
    mean = share @ votes
    variance = share @ jnp.square(votes - mean).sum(1) / (mean > 0).sum()
    slope = _SHARPNESS / jnp.sqrt(jnp.maximum(variance, _LEAST_SPREAD**2))
    return slope, -slope * mean


def _centering(scores: jax.Array, data: Rows, guide: Guide) -> jax.Array:
    """Offsets that put the boundaries between the labeled rows of the classes."""
    mass, seen = class_mass(data), guide.labeled > 0
    prior = jnp.where(guide.is_random, guide.labeled, seen / seen.sum())
    return safe_log(prior) - mass @ safe_divide(prior, mass.sum(0)) @ scores


def _shares(
    scores: jax.Array,
    previous: Votes,
    guide: Guide,
    data: Rows,
    is_first: jax.Array,
    progress: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The votes' first estimate for the unlabeled rows, and the shares of all rows."""
    centered, unlabeled = scores + _centering(scores, data, guide), ~data.labeled
    first = guide.first_shares(centered, data)
    if guide.given is None:
        # Votes for a class of one or two random labels are far too many.
        first = jnp.where(guide.is_random, guide.labeled, first)
    first = jnp.where(is_first, first, previous.first_shares)
    shares = guide.later_shares(first, centered, data, progress)
    trust = _kappa(scores, previous.odds, data.weight * unlabeled)
    shares += trust * (guide.first_shares(previous.odds, data) - shares)
    part = data.weight @ unlabeled / data.weight.sum()
    return first, part * shares + (1 - part) * guide.labeled


def _kappa(scores: jax.Array, others: jax.Array, weight: jax.Array) -> jax.Array:
    """Cohen's κ of the classes that two sets of scores give, from 0 to 1."""
    share = safe_divide(weight, weight.sum())
    ours, theirs = best_classes(scores), best_classes(others)
    chance = (share @ ours) @ (share @ theirs)
    beyond = share @ (ours * theirs).sum(1) - chance
    return jnp.clip(beyond / jnp.maximum(1 - chance, _CANCELLED), 0, 1)


def _soft_labels(logits: jax.Array, data: Rows) -> jax.Array:
    """A group's unlabeled rows share the label of its seeds, or else their mean."""
    soft = labeling(logits, data)
    if data.groups is None:
        return soft
    totals = group_totals(soft, data)
    mean = safe_divide(totals, totals.sum(1, keepdims=True))
    soft = jnp.where(totals.any(1, keepdims=True), mean, soft)
    given = one_sense_per_discourse(data.targets, data)
    return jnp.where(given.any(1, keepdims=True), given, soft)


def _metrics(state: Votes, previous: Votes) -> dict[str, jax.Array]:
    return {
        "num_labeled": (state.labels != NO_LABEL).sum(),
        "num_changed": (state.labels != previous.labels).sum(),
        "num_rules": state.model.theta.any(1).sum(),
    }
