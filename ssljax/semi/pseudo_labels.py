"""The loop of self-training and co-training: label the surest rows, refit, repeat."""

import abc
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp

from ssljax._base.checks import Requirement
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import per_row, pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import S, Step, iterate
from ssljax.core.model import M, Model
from ssljax.core.refits import first_results, later_results
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements
from ssljax.semi.confidence import likeliest_of, log_odds, most_confident
from ssljax.semi.guide import Guide, progress_of, unlabeled_weights
from ssljax.semi.safeguard import Method, SafeLearner
from ssljax.semi.views import product_logits

NO_LABEL = -1
_THRESHOLD_WITHOUT_PACE = 0.75


@pytree
class PseudoLabelFit(Fit[M]):
    """A `Fit` that records which rows the learner labeled, and when.

    `targets` holds the labels that the model was last fitted on, and the model's
    probabilities for the rows that had none.

    Attributes:
        labeled_round: The round in which each row got its present label, `[n]`: 0 if
            it was given, and -1 if the row has none.
    """

    labeled_round: jax.Array = per_row(1)


def with_pseudo_labels(data: Rows, labels: jax.Array, factor: Real = 1.0) -> Rows:
    """Give rows the class indices `labels`, and multiply their weight by `factor`."""
    is_new = labels != NO_LABEL
    one_hot = jax.nn.one_hot(labels, len(data.classes), dtype=data.targets.dtype)
    return data.replace(
        targets=jnp.where(is_new[:, None], one_hot, data.targets),
        weight=data.weight * jnp.where(is_new, factor, 1),
    )


def row_sizes(data: Rows) -> tuple[jax.Array, jax.Array]:
    """The unlabeled rows' weights at a mean of 1, `[n]`, and their number."""
    weight = unlabeled_weights(data)
    count = (weight > 0).sum().astype(weight.dtype)
    return safe_divide(weight, safe_divide(weight.sum(), count)), count


def refit_if(
    is_needed: jax.Array, refit: Callable[[S], tuple[S, jax.Array]], state: S
) -> tuple[S, jax.Array]:
    """Return `refit(state)`, a new state and whether it failed; or skip the work."""

    def step(state: S, _: jax.Array) -> Step[S]:
        state, failed = refit(state)
        return Step(state, {}, failed=failed)

    # A loop of at most one step: under vmap, lax.cond would batch the data.
    fit = iterate(step, Step(state, {}, converged=~is_needed), max_steps=1)
    return fit.model, has_failed(fit.status)


class PseudoLabels(NamedTuple):
    """The state after a round."""

    model: Model
    voters: jax.Array  # [voters, n, K]: the logits of its parts.
    labels: jax.Array  # [n]: the pseudo-labels that `model` was fitted on.
    labeled_round: jax.Array
    proportions: jax.Array  # [K]: in which the classes grow, if by class.
    results: Fit | None  # The base's own.


class PseudoLabeling(SafeLearner[PseudoLabels, M]):
    """The base of learners in which one or more voters claim rows for classes.

    A subclass declares these settings as its fields; `SelfTraining` describes them.
    """

    if TYPE_CHECKING:
        threshold: Real | None
        rows_per_round: Real | None
        class_proportions: Proportions
        revocable: bool | None
        unlabeled_weight: Real | None

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    @abc.abstractmethod
    def _voters(self, model: Model, data: Rows) -> jax.Array:
        """The logits of the voters in `model`, `[voters, n, K]`."""

    def _noise(self, model: Model, data: Rows) -> Real:
        """What divides the log odds before rows are ranked: `[voters, n, 1]`."""
        return 1

    def _with_threshold(self) -> Self:
        has_pace = self.rows_per_round is not None or self._is_by_class
        return self._filled(threshold=0.0 if has_pace else _THRESHOLD_WITHOUT_PACE)

    @property
    def _is_by_class(self) -> bool:
        return self.class_proportions is not None

    def _growing(
        self,
        base: Learner[M],
        data: Rows,
        key: jax.Array,
        guide: Guide,
        pool_size: Real | None = None,
    ) -> Method[PseudoLabels, M]:
        """The rounds. Voters see only `pool_size` rows beyond the labeled ones."""
        pool_key, base_key = jax.random.split(key)
        is_open = ~data.labeled & (data.weight > 0)
        follows_own_schedule = self._is_by_class and self.rows_per_round is None
        if pool_size is not None:
            queue = jnp.where(is_open, row_uniform(pool_key, is_open), jnp.inf)
            place = jnp.argsort(jnp.argsort(queue))

        def init() -> Step[PseudoLabels]:
            fit = base.train(data, base_key)
            nothing = jnp.full(data.num_rows, NO_LABEL, jnp.int32)
            when = jnp.where(data.labeled, 0, nothing)
            results = first_results(base, fit, data, base_key)
            voters = self._voters(fit.model, data)
            proportions = guide.first_shares(_joint_logits(voters), data)
            return Step(
                PseudoLabels(fit.model, voters, nothing, when, proportions, results),
                dict.fromkeys(["num_labeled", "num_changed"], jnp.zeros((), int)),
                converged=~is_open.any(),
                failed=has_failed(fit.status),
            )

        def step(previous: PseudoLabels, number: jax.Array) -> Step[PseudoLabels]:
            offered = is_open
            if pool_size is not None:
                offered &= place < pool_size + (previous.labels != NO_LABEL).sum()
            labels, is_held_back = self._propose(previous, data, offered, number)
            has_label, changed = labels != NO_LABEL, labels != previous.labels
            when = jnp.where(has_label, number, NO_LABEL)
            when = jnp.where(changed, when, previous.labeled_round)

            def refit(state: PseudoLabels) -> tuple[PseudoLabels, jax.Array]:
                progress = progress_of(number, self._rounds)
                weight = guide.unlabeled_weight(self.unlabeled_weight, progress)
                rows = with_pseudo_labels(data, labels, weight)
                fit = base.retrain(rows, base_key, state.model)
                state = state._replace(
                    model=fit.model,
                    voters=self._voters(fit.model, data),
                    results=later_results(fit, state.results),
                )
                return state, has_failed(fit.status)

            relabeled = previous._replace(labels=labels, labeled_round=when)
            current, failed = refit_if(changed.any(), refit, relabeled)
            converged = ~changed.any() & ~is_held_back
            converged |= follows_own_schedule & (number >= self._rounds)
            if not self.revocable:
                converged |= (has_label == is_open).all()
            return Step(
                current,
                {"num_labeled": has_label.sum(), "num_changed": changed.sum()},
                converged=converged,
                failed=failed | jnp.isnan(previous.voters).any(),
            )

        def finish(loop: Fit[PseudoLabels]) -> Fit[M]:
            last = loop.model
            rows = with_pseudo_labels(data, last.labels)
            fit = supervised_fit(last.model, rows, loop)
            fit = fit.replace(base_results=last.results)
            return PseudoLabelFit(**vars(fit), labeled_round=last.labeled_round)

        return Method(init, step, finish, lambda state: _joint_logits(state.voters))

    def _propose(
        self, previous: PseudoLabels, data: Rows, offered: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The labels of round `number`, and whether rows wait for a quota to grow."""
        labels, noise = previous.labels, self._noise(previous.model, data)
        kept = jnp.full_like(labels, NO_LABEL) if self.revocable else labels
        offered &= kept == NO_LABEL
        odds = log_odds(previous.voters)  # [voters, n, K]
        # The margin keeps a probability that equals the threshold, as 4 votes of 5
        # equal 0.8, from passing it through rounding.
        margin = 16 * jnp.finfo(odds.dtype).eps
        assert self.threshold is not None
        cutoff = jax.scipy.special.logit(self.threshold) + margin
        scores = jnp.where(offered[:, None] & (odds > cutoff), odds / noise, -jnp.inf)

        def choose(scores: jax.Array, size: jax.Array, quota: jax.Array) -> jax.Array:
            return jax.vmap(lambda s: most_confident(s, size, quota, data.num_shards))(
                scores
            )

        eligible = chosen = scores > -jnp.inf
        is_growing = jnp.array(False)
        if self._is_by_class:
            *limits, is_growing = self._class_quotas(previous, data, kept, number)
            chosen = choose(scores, *limits)
        elif self.rows_per_round is not None:
            quota = jnp.atleast_1d(self.rows_per_round)
            quota *= number if self.revocable else 1
            best = scores.max(-1, keepdims=True)
            chosen &= choose(best, jnp.ones_like(data.weight), quota)

        claims = likeliest_of(chosen, scores).any(0)
        proposal = jnp.where(claims.sum(-1) == 1, claims.argmax(-1), kept)
        return proposal.astype(jnp.int32), is_growing & (eligible & ~chosen).any()

    def _class_quotas(
        self, previous: PseudoLabels, data: Rows, kept: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each row's size, a voter's quota in each class, and whether it will grow."""
        size, count = row_sizes(data)
        # Permanent labels pile up, so the voters share the growth. Revocable ones are
        # all chosen afresh, by each voter.
        sharers = 1 if self.revocable else len(previous.voters)
        if self.rows_per_round is None:
            total = count * number / max(self._rounds, 1)
        else:
            total = self.rows_per_round * sharers * number
        wanted = jnp.minimum(total, count) * previous.proportions
        held = size @ jax.nn.one_hot(kept, len(data.classes), dtype=size.dtype)
        return size, (wanted - held) / sharers, total < count


def _joint_logits(voters: jax.Array) -> jax.Array:
    return voters[0] if len(voters) == 1 else product_logits(list(voters))
